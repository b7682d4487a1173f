//! That pushdown happens, and uses indexes. `differential` checks its answers.

use std::io::Write;

use crate::support::{Database, Queries, Server, assert_contains, metric, on_every_version};

on_every_version!(point_and_range_queries_use_the_index);

async fn create_people(database: &Database) {
    database.create_numbers(60_000).await;
    database
        .run(
            "SET time_zone = '+00:00';
             CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(20), old VARCHAR(20) CHARSET latin1, code VARCHAR(20) COLLATE utf8mb4_bin,
               uuid BINARY(32), price DECIMAL(9,2), score DOUBLE, born DATE, seen TIMESTAMP NULL, team ENUM('red','blue'),
               KEY (name), KEY (old), KEY (code), KEY (uuid), KEY (price), KEY (score), KEY (born), KEY (seen))
             SELECT n AS id, CONCAT('user', n) AS name, CONCAT('é', n) AS old, CONCAT('c', n) AS code, UNHEX(SHA2(n, 256)) AS uuid, n / 4 AS price,
               n / 4 AS score, '1900-01-01' + INTERVAL n DAY AS born, '2020-01-01' + INTERVAL n HOUR AS seen, IF(n % 3, 'red', 'blue') AS team
             FROM numbers;
             ANALYZE TABLE people",
        )
        .await;
}

async fn point_and_range_queries_use_the_index(version: &str) {
    let database = Database::on(&Server::shared(version), "indexes").await;
    create_people(&database).await;
    let context = database.plain("").await;
    let fetched = "SELECT SUM(COUNT_FETCH) FROM performance_schema.table_io_waits_summary_by_table WHERE OBJECT_SCHEMA = DATABASE()";
    for (clause, expected) in [
        ("WHERE id = 7", 1),
        ("WHERE id IN (1, 2, 3, 99999999999) OR id BETWEEN 10 AND 19", 13),
        ("WHERE id < 2.5", 3),
        ("WHERE name = 'user7'", 1),
        ("WHERE name IN ('user7', 'USER8', 'user9', 'x')", 2),
        ("WHERE name LIKE 'user1234%'", 11),
        ("WHERE name BETWEEN 'user12340' AND 'user12345'", 6),
        ("WHERE old = 'é7'", 1),
        ("WHERE code > 'c9990'", 9),
        ("WHERE uuid = sha256('7')", 1),
        ("WHERE price > 14999.1", 3),
        ("WHERE score <= 0.5", 3),
        ("WHERE born < '1900-01-05'", 4),
        ("WHERE born IS NULL", 0),
        ("WHERE seen >= TIMESTAMP '2020-01-02 00:00:00' AND seen < '2020-01-02 05:00:00'", 5),
        ("WHERE CAST(seen AS DATE) = DATE '2020-02-01'", 24),
        ("ORDER BY id DESC LIMIT 5", 5),
        ("ORDER BY seen DESC LIMIT 5", 5),
        ("WHERE id > 100 ORDER BY id LIMIT 5", 5),
    ] {
        let before: u64 = database.value(fetched).await;
        assert_eq!(context.rows(&format!("SELECT * FROM people {clause}")).await.len(), expected, "{clause}");
        let read = database.value::<u64>(fetched).await - before;
        assert!(
            read < 200,
            "the server read {read} rows for: {}",
            context.explain(&format!("SELECT * FROM people {clause}")).await
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_extension_cuts_the_rows_sent() {
    let database = Database::new("extension").await;
    create_people(&database).await;
    let session = database.session("").await;
    let mut keys = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    writeln!(keys, "k,label\n{}", (0..500).map(|n| format!("{0},user{0}\n", n * 100)).collect::<String>()).unwrap();
    let file = format!("'{}'", keys.path().display());

    for (sql, answer, most_rows) in [
        ("SELECT count(*) FROM people".to_owned(), "60000", 1),
        (
            "SELECT count(born), sum(price), min(name), max(seen) FROM people WHERE id < 4".to_owned(),
            "4|1.50|user0|2020-01-01T03:00:00Z",
            1,
        ),
        ("SELECT team, sum(id) FROM people GROUP BY team ORDER BY 1 LIMIT 1".to_owned(), "blue|599970000", 32),
        ("SELECT count(DISTINCT team) FROM people".to_owned(), "2", 32),
        ("SELECT id * 2, name AS who FROM people ORDER BY who DESC LIMIT 1".to_owned(), "19998|user9999", 2),
        (format!("SELECT count(name) FROM {file} f JOIN people p ON p.id = f.k"), "500", 500),
        (format!("SELECT count(name) FROM people p JOIN {file} f ON p.id = f.k"), "500", 500),
        (format!("SELECT count(id) FROM people p JOIN {file} f ON p.name = f.label"), "500", 500),
        (format!("SELECT count(born) FROM people p JOIN {file} f ON p.name = f.label AND p.id = f.k"), "500", 500),
        (format!("SELECT count(born) FROM people WHERE id IN (SELECT k FROM {file})"), "500", 500),
        ("SELECT a.id FROM people a JOIN people b ON a.id = b.id WHERE b.name = 'user7'".to_owned(), "7", 2),
    ] {
        let (rows, plan) = session.analyze(&sql).await;
        assert_eq!(rows, [answer], "{sql}");
        let received = metric(&plan, "rows_received");
        assert!(received <= most_rows, "{received} rows for {sql}\n{}", session.explain(&sql).await);
    }
    // An outer join needs every row, and a group for each row would cut nothing.
    assert_eq!(
        session.rows(&format!("SELECT count(*) FROM people p LEFT JOIN {file} f ON p.id = f.k")).await,
        ["60000"]
    );
    assert!(!session.explain("SELECT name, count(*) FROM people GROUP BY name").await.contains("GROUP BY"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_context_keeps_a_top_n_that_it_cannot_push() {
    let database = Database::new("plain_top_n").await;
    database.create_numbers(100_000).await;
    let context = database.plain("").await;
    assert_contains(
        context.explain("SELECT n FROM numbers ORDER BY n DESC LIMIT 2").await,
        "ORDER BY `n` DESC LIMIT 2",
    );
    let computed = "SELECT n * 2, n FROM numbers ORDER BY n DESC LIMIT 2";
    assert_contains(context.explain(computed).await, "TopK(fetch=2)");
    assert_eq!(context.rows(computed).await, ["199998|99999", "199996|99998"]);
    let sorted: Vec<String> = (0..100_000).rev().map(|n| n.to_string()).collect();
    assert!(context.rows("SELECT n FROM numbers ORDER BY n DESC").await == sorted);
}

#[tokio::test(flavor = "multi_thread")]
async fn long_and_repeated_filters_work() {
    let database = Database::new("long_filters").await;
    database.create_numbers(100).await;
    let session = database.session("").await;
    let list = (0..20_000).map(|n| (3 * n).to_string()).collect::<Vec<_>>().join(", ");
    assert_eq!(session.rows(&format!("SELECT count(*) FROM numbers WHERE n IN ({list})")).await, ["34"]);
    let chain = (0..300).map(|n| format!("n BETWEEN {} AND {}", 10 * n, 10 * n + 1)).collect::<Vec<_>>().join(" OR ");
    assert_eq!(session.rows(&format!("SELECT count(*) FROM numbers WHERE {chain}")).await, ["20"]);
    // Each round runs the scan again, with other keys.
    let recursive = "WITH RECURSIVE r AS (SELECT 0 AS k UNION ALL SELECT n + 1 FROM r JOIN numbers ON n = k WHERE n < 20) SELECT max(k) FROM r";
    assert_eq!(session.rows(recursive).await, ["20"]);
}
