//! DDL in the catalogs that jobs write to.

use crate::support::{Pair, Queries, Sink, assert_contains, on_every_sink};

on_every_sink!(ddl_takes_effect_or_fails);

async fn ddl_takes_effect_or_fails(sink: Sink) {
    let pair = Pair::new(sink, "target_ddl").await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1)").await;
    let sync = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";
    pair.catch_up(sync).await;
    let session = pair.session("").await;
    for (sql, expected) in [
        ("DROP TABLE t.@.a, t.@.typo", "typo' not found"),
        ("DROP VIEW IF EXISTS t.@.a", "cannot drop"),
        ("DROP TEMPORARY TABLE IF EXISTS t.@.a", "the name belongs to"),
        ("DROP DATABASE IF EXISTS t.@", "cannot drop the database"),
        ("CREATE DATABASE t.@", "already exists"),
        ("CREATE VIEW t.@.v AS SELECT 1", "datafusion.public.v"),
    ] {
        assert_contains(session.error(&pair.expand(sql)).await, expected);
    }
    pair.assert_copied("@", "a").await;

    for sql in ["CREATE DATABASE IF NOT EXISTS t.@", "USE t.@", "CREATE VIEW v AS SELECT id FROM a"] {
        session.rows(&pair.expand(sql)).await;
    }
    assert_eq!(session.rows("SELECT * FROM v").await, ["1"]);
    for sql in ["DROP VIEW v", "DROP TABLE A", "DROP TABLE IF EXISTS a, t.@.b"] {
        session.rows(&pair.expand(sql)).await;
    }
    assert!(session.rows("SHOW TABLES LIKE '_'").await.is_empty());
    assert_eq!(pair.catch_up(sync).await, 1);
    pair.assert_copied("@", "a").await;
}
