//! The text keys of a created table differ if their bytes do.

use crate::support::{Database, Queries, Server, assert_contains, on_every_version};

on_every_version!(text_keys_compare_bytes);

async fn text_keys_compare_bytes(version: &str) {
    let database = Database::on(&Server::shared(version), "text_keys").await;
    let session = database.session("scan.startup.mode=snapshot").await;
    let expected = ["A|2", "a|5", "a |3", "á|4"];
    for definition in [
        "(k STRING PRIMARY KEY, x INT)",
        "(k TEXT NOT NULL UNIQUE COMMENT 'it''s', x INT)",
        "(k VARCHAR, x INT, PRIMARY KEY (K) NOT ENFORCED)",
        "(k VARCHAR(9), x INT, CONSTRAINT named UNIQUE KEY (k))",
        "(PRIMARY KEY (k)) AS SELECT 'a' AS k, 0 AS x",
    ] {
        session.rows("DROP TABLE IF EXISTS t").await;
        session.rows(&format!("CREATE TABLE t {definition}")).await;
        session.rows("REPLACE INTO t VALUES ('a', 1), ('A', 2), ('a ', 3), ('á', 4), ('a', 5)").await;
        assert_eq!(session.rows("SELECT k, x FROM t ORDER BY k").await, expected, "{definition}");
    }
    for table in ["t", "`t$live`", "`t$changes`", "`t+`"] {
        assert_eq!(session.rows(&format!("SELECT k, x FROM {table} ORDER BY k LIMIT 9")).await, expected, "{table}");
        assert_eq!(session.rows(&format!("SELECT x FROM {table} WHERE k = 'a '")).await, ["3"], "{table}");
    }
    assert_contains(session.explain("SELECT x FROM t WHERE k = 'a '").await, "WHERE");
    session.rows("UPDATE t SET k = 'b ' WHERE k = 'a '").await;
    session.rows("DELETE FROM t WHERE k IN ('a', 'A')").await;
    session.rows("INSERT INTO t VALUES (7, 7)").await;
    assert_eq!(session.rows("SELECT k, count(*) FROM t GROUP BY k ORDER BY k").await, ["7|1", "b |1", "á|1"]);
}
