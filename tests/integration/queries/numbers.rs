//! Numbers keep their digits, and are rounded as MySQL rounds them.

use crate::support::{Database, Queries, assert_contains, metric};

async fn create_database(name: &str) -> Database {
    let database = Database::new(name).await;
    database
        .run(
            "CREATE TABLE t (id BIGINT PRIMARY KEY, i INT, price DECIMAL(10, 2), wide DECIMAL(65, 30), f DOUBLE, s VARCHAR(30));
             INSERT INTO t VALUES (1, 2, 65.50, 129.95, 0.1, '1.54'), (2, 3, 129.95, 0.1, 1e300, '100'), (3, 5, 0.10, 7, 129.95, '1.5')",
        )
        .await;
    database
}

#[tokio::test]
async fn literals_are_exact_in_expressions() {
    let database = create_database("exact_literals").await;
    let session = database.session("").await;
    for (expression, expected) in [
        ("ROUND(price * 0.15, 2)", "9.83"),
        ("ROUND(ifnull(price, 0) * 0.15, 2)", "9.83"),
        ("ROUND(nvl2(s, price, 0) * 0.15, 2)", "9.83"),
        ("ROUND(price * CASE WHEN i = 2 THEN 0.15 ELSE 0.2 END, 2)", "9.83"),
        ("0.1 + 0.2 = 0.3", "true"),
        ("ROUND(i / 7.0, 8)", "0.28571429"),
        ("CAST(wide * 0.15 * 1.2 AS DECIMAL(9, 4))", "23.3910"),
        ("f * 0.5", "0.05"),
        ("price * 1e0", "65.5"),
        ("coalesce(f, 0.5)", "0.1"),
        ("1e300", "1e300"),
        ("ifnull(i, 'none')", "2"),
        ("99999999999999999999 + 1", "100000000000000000000"),
    ] {
        assert_eq!(session.rows(&format!("SELECT {expression} FROM t WHERE id = 1")).await, [expected], "{expression}");
    }
    assert_eq!(session.rows("SELECT * FROM (VALUES (0.5), (1e300))").await, ["0.5", "1e300"]);
    assert_eq!(session.rows("SELECT median(n) FROM (VALUES (1.5), (2.2)) v (n)").await, ["1.85"]);
    let union = "SELECT 0.5 AS n UNION ALL SELECT f FROM t ORDER BY n";
    assert_eq!(session.rows(union).await, ["0.1", "0.5", "129.95", "1e300"]);
}

#[tokio::test]
async fn comparisons_match_mysql() {
    let database = create_database("exact_comparisons").await;
    let session = database.session("").await;
    let pushed = [
        "price = 129.95",
        "price IN (129.95, 0.1, 7, 8.5)",
        "price > 65.499999999999999999",
        "price = 12995e-2",
        "wide = 129.95",
        "f = 0.1",
        "f BETWEEN 0.1 AND 129.95",
        "f IN (0.1, 129.95, 1.5, 2.5)",
        "i > 2.5",
        "i = 2.0",
    ];
    let local =
        ["s = 1.5", "f IN (SELECT price FROM t)", "price IN (SELECT f FROM t)", "CASE f WHEN 0.1 THEN true END"];
    for condition in pushed.iter().chain(&local) {
        let sql = format!("SELECT id FROM t WHERE {condition} ORDER BY id");
        let expected: Vec<String> = database.values(&sql).await;
        let (rows, plan) = session.analyze(&sql).await;
        assert_eq!(rows, expected, "{condition}");
        assert!(local.contains(condition) || metric(&plan, "rows_received") == rows.len(), "{condition} is not pushed");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn plain_context_finds_decimals() {
    let database = create_database("plain_decimals").await;
    let context = database.plain("scan.startup.mode=snapshot").await;
    for table in ["t", "`t$live`", "`t+`", "`t$changes`"] {
        for condition in [
            "price = 129.95",
            "129.95 >= price",
            "price <> 129.95",
            "price BETWEEN 65.5 AND 129.95",
            "price IN (129.95, 0.1, 7.7, 8.8)",
            "price = 129.95 OR id % 3 = 0",
            "price * 2 = 259.9",
            "wide = 129.95",
        ] {
            let expected: Vec<String> =
                database.values(&format!("SELECT id FROM t WHERE {condition} ORDER BY id")).await;
            let sql = format!("SELECT id FROM {table} WHERE {condition} ORDER BY id");
            assert_eq!(context.rows(&sql).await, expected, "{sql}");
        }
    }
    assert_contains(context.explain("SELECT id FROM t WHERE price = 129.95").await, "`price` = 129.95");
    database.run("CREATE TABLE big (d DECIMAL(20, 2))").await;
    assert_contains(context.error("SELECT * FROM big WHERE d = 12345678901234567.89").await, "parse_float_as_decimal");
}

#[tokio::test]
async fn writes_match_mysql() {
    let database = create_database("exact_writes").await;
    database.run("CREATE TABLE actual LIKE t; CREATE TABLE expected LIKE t").await;
    let session = database.session("").await;
    for statement in [
        "INSERT INTO {} (id, i) VALUES (1, 2.7), (2, -2.5), (3, 2.5), (4, 25e-1), (5, 27e-1), (6, 1.3 + 1.3)",
        "INSERT INTO {} (id, price, wide) VALUES (7, 1.005, 12345678901234567.891), (8, 1005e-3, 12995e-2)",
        "INSERT INTO {} (id, f, s) VALUES (9, 0.1234567890123456789, 1.10), (10, 1e300, 12345678901234567890.5)",
        "INSERT INTO {} (id, i, wide, f) SELECT id + 10, price, f, wide FROM t WHERE id <> 2",
        "INSERT INTO {} (id, i) SELECT id + 20, CASE WHEN id = 1 THEN id ELSE 2.7 END FROM t",
        "INSERT INTO {} (id, i) SELECT 31, 1 UNION ALL SELECT 32, 2.7",
        "UPDATE {} SET i = 6.5, price = 2.675 WHERE id = 7",
        "UPDATE {} SET i = i * 1.5 WHERE id = 1",
        "UPDATE {} SET f = i * 1.1 WHERE id = 2",
        "UPDATE {} SET price = price * 0.15, f = f * 1.1 WHERE id IN (8, 9)",
    ] {
        database.run(&statement.replace("{}", "expected")).await;
        session.rows(&statement.replace("{}", "actual")).await;
        let select_all = async |table: &str| session.rows(&format!("SELECT * FROM {table} ORDER BY id")).await;
        assert_eq!(select_all("actual").await, select_all("expected").await, "{statement}");
    }
    session.rows("INSERT INTO t (id, wide) SELECT * FROM (VALUES (4, 12345678901234567.891)) v").await;
    assert_eq!(database.values::<u64>("SELECT id FROM t WHERE wide = 12345678901234567.891").await, [4]);
    for value in ["-9223372036854775809", "9223372036854775807.5", "1e19"] {
        assert_contains(session.error(&format!("INSERT INTO t (id) VALUES ({value})")).await, "Int64");
    }
}

#[tokio::test]
async fn created_tables_and_views_keep_digits() {
    let database = create_database("exact_definitions").await;
    let session = database.session("").await;
    let query =
        "SELECT id, CASE WHEN id = 1 THEN 1.5 ELSE 10.25 END AS c, price * 0.15 AS tax, coalesce(f, 0.5) AS f FROM t";
    session.rows(&format!("CREATE TABLE copied AS {query}")).await;
    session.rows(&format!("CREATE VIEW viewed AS {query}")).await;
    for table in ["copied", "viewed"] {
        assert_eq!(session.rows(&format!("SELECT * FROM {table} WHERE id = 2")).await, ["2|10.25|19.4925|1e300"]);
    }
}

#[tokio::test]
async fn prepared_arguments_keep_digits() {
    let database = create_database("exact_arguments").await;
    let session = database.session("").await;
    session.rows("PREPARE find AS SELECT id, price * $2 FROM t WHERE i = $1").await;
    assert_eq!(session.rows("EXECUTE find(2, 0.155)").await, ["1|10.15250"]);
    assert!(session.rows("EXECUTE find(2.7, 1)").await.is_empty());
    assert_contains(session.error("EXECUTE find(2)").await, "2 parameter(s)");
    assert_contains(session.error("EXECUTE find(i, 1)").await, "must be constants");
    assert_contains(session.error("PREPARE find AS SELECT 1").await, "already exists");
    session.rows("DEALLOCATE find").await;
    assert_contains(session.error("EXECUTE find(2, 1)").await, "does not exist");

    session.rows("PREPARE store AS INSERT INTO t (id, i, wide) VALUES ($1, $2, $3)").await;
    session.rows("EXECUTE store(4, 2.7, 12345678901234567.891)").await;
    assert_eq!(database.values::<u64>("SELECT i FROM t WHERE wide = 12345678901234567.891").await, [3]);
}
