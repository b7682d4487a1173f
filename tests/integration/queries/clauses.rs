//! Each clause takes effect or is an error.

use crate::support::{Database, Queries, assert_contains};

async fn create_database(name: &str) -> Database {
    let database = Database::new(name).await;
    database
        .run("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9)); INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'bcd')")
        .await;
    database
}

#[tokio::test]
async fn supported_clauses_take_effect() {
    let database = create_database("effective_clauses").await;
    let session = database.session("").await;
    for key in ["s", "1", "label"] {
        let sql = format!("SELECT s AS label, sum(id) FROM t GROUP BY {key} WITH ROLLUP ORDER BY 1");
        assert_eq!(session.rows(&sql).await, ["a|3", "bcd|3", "NULL|6"], "{sql}");
    }
    assert_eq!(session.rows("SELECT s, id FROM t GROUP BY s, id WITH CUBE").await.len(), 9);
    let casts = "SELECT CAST(s AS CHAR(2)), CAST(16777217 AS FLOAT(53)) FROM t WHERE id = 3";
    assert_eq!(session.rows(casts).await, ["bc|16777217.0"]);
}

#[tokio::test]
async fn unsupported_clauses_are_errors() {
    let database = create_database("rejected_clauses").await;
    let session = database.session("").await;
    for (sql, expected) in [
        ("DELETE FROM t TABLESAMPLE (1 ROWS)", "TABLESAMPLE"),
        ("DELETE FROM t PARTITION (p0)", "a partition"),
        ("DELETE FROM t (1)", "the target of a write"),
        ("DELETE FROM t AS x (s, id) WHERE id = 1", "a column list"),
        ("UPDATE t TABLESAMPLE (1 ROWS) SET s = 'x'", "TABLESAMPLE"),
        ("UPDATE t SET s = 'x', S = 'y'", "twice"),
        ("UPDATE t SET other.s = 'x'", "the statement updates t"),
        ("INSERT INTO t SELECT id + 9, s FROM t TABLESAMPLE (1 ROWS)", "TABLESAMPLE"),
        ("COPY (SELECT * FROM t TABLESAMPLE (1 ROWS)) TO 'unwritten.csv'", "TABLESAMPLE"),
        ("COPY t TO 'unwritten.csv' STORED AS ORC", "STORED AS ORC"),
        ("SELECT * FROM (SELECT * FROM t) x TABLESAMPLE (1 ROWS)", "TABLESAMPLE"),
        ("SELECT * FROM t FOR UPDATE", "FOR UPDATE"),
        ("SELECT * FROM t PREWHERE id = 1", "PREWHERE"),
        ("SELECT * FROM t START WITH id = 1 CONNECT BY id = 2", "CONNECT BY"),
        ("SELECT * FROM t SETTINGS a = 1", "SETTINGS"),
        ("SELECT * FROM t FORMAT JSON", "FORMAT"),
        ("SELECT * FROM t WITH (NOLOCK)", "WITH (...)"),
        ("SELECT * FROM generate_series(1, 2) WITH ORDINALITY", "WITH ORDINALITY"),
        ("SELECT * FROM t x (a INT, b INT)", "a type in the column list"),
        ("SELECT * ILIKE 'i%' FROM t", "ILIKE"),
        ("FROM t", "FROM without SELECT"),
        ("SELECT s FROM t GROUP BY s WITH TOTALS", "WITH TOTALS"),
        ("SELECT s FROM t GROUP BY ALL WITH ROLLUP", "GROUP BY ALL"),
        ("SELECT s FROM t GROUP BY s GROUPING SETS ((s), ())", "GROUPING SETS"),
        ("SELECT id INTO x FROM t UNION SELECT 1", "SELECT INTO"),
        ("WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 FROM r WHERE n < 9 LIMIT 2) SELECT * FROM r", "LIMIT"),
        ("SELECT sum(id) OVER (w ORDER BY id) FROM t WINDOW w AS (PARTITION BY s)", "extends a named window"),
        ("SELECT upper(DISTINCT s) FROM t", "DISTINCT in a call of upper"),
        ("SELECT abs(id) FILTER (WHERE id > 1) FROM t", "FILTER in a call of abs"),
        ("SELECT abs(id) OVER () FROM t", "OVER in a call of abs"),
        ("SELECT lag(DISTINCT s) OVER (ORDER BY id) FROM t", "DISTINCT in a call of lag"),
        ("SELECT sum(1)(id) FROM t", "a second argument list"),
        ("SELECT trim(s, 'a', 'b') FROM t", "TRIM"),
        ("SELECT s REGEXP 'a' FROM t", "regexp_like"),
        ("SELECT s COLLATE utf8mb4_bin FROM t", "COLLATE"),
        ("SELECT * FROM t WHERE MATCH (s) AGAINST ('a')", "MATCH (s) AGAINST ('a') is not supported"),
        ("SELECT * FROM t a CROSS APPLY t b", "CROSS APPLY t b is not supported"),
        ("SELECT * FROM t PIVOT (sum(id) FOR s IN ('a'))", "FROM accepts"),
        ("SELECT id FROM t WHERE rank() OVER (ORDER BY s) = 1", "QUALIFY"),
        ("SELECT * FROM t a, LATERAL (SELECT s FROM t b WHERE b.id > a.id LIMIT 1) x", "rewrite it as a join"),
        ("SELECT 1 DIV 2", "unsupported operator at Line: 1, Column: 10"),
        ("SET NAMES utf8mb4", "this form of SET"),
        ("BEGIN", "each statement is a transaction"),
        ("DROP TABLE t CASCADE", "CASCADE"),
        ("CREATE DATABASE IF NOT EXISTS dfm_rejected_clauses LOCATION 'x'", "it takes no options"),
        ("CREATE TABLE n (a INT, UNIQUE NULLS NOT DISTINCT (a))", "NULLS NOT DISTINCT"),
        ("CREATE TABLE n (a INT UNIQUE DEFERRABLE)", "DEFERRABLE"),
        ("CREATE TABLE n (a INT, KEY (a) COMMENT 'c')", "COMMENT in a key"),
        ("CREATE TABLE datafusion.public.n (a INT, b INT GENERATED ALWAYS AS (a + 1))", "the column b"),
        ("CREATE SQL SECURITY INVOKER VIEW v AS SELECT 1", "SQL SECURITY"),
    ] {
        assert_contains(session.error(sql).await, expected);
    }
    assert_eq!(database.values::<String>("SELECT s FROM t ORDER BY id").await, ["a", "a", "bcd"]);
}
