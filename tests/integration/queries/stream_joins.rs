//! A query on an unbounded stream emits each row as it arrives, or is an error.

use crate::support::{Database, Follower, Queries, assert_contains};

async fn create_database(name: &str) -> Database {
    let database = Database::new(name).await;
    database
        .run(
            "CREATE TABLE customers (id INT PRIMARY KEY, name TEXT); INSERT INTO customers VALUES (1, 'ann'), (2, 'bob');
             CREATE TABLE orders (id INT PRIMARY KEY, customer_id INT); INSERT INTO orders VALUES (1, 1), (2, 9)",
        )
        .await;
    database
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_emit_each_row_on_arrival() {
    let database = create_database("stream_joins").await;
    let session = database.session("").await;
    let join = |from: &str| format!("SELECT o.id, c.name FROM {from}");
    let filter = |condition: &str| format!("SELECT o.id FROM `orders$changes` o WHERE {condition}");
    // Each query, its rows from the snapshot, and its rows from two later orders.
    let cases: [(String, &[&str], &[&str]); 15] = [
        (join("`orders$changes` o JOIN customers c ON c.id = o.customer_id"), &["1|ann"], &["3|bob"]),
        (join("customers c JOIN `orders$changes` o ON c.id = o.customer_id"), &["1|ann"], &["3|bob"]),
        (join("`orders$changes` o JOIN `customers$live` c ON c.id = o.customer_id"), &["1|ann"], &["3|bob"]),
        (
            join("`orders$changes` o LEFT JOIN customers c ON c.id = o.customer_id"),
            &["1|ann", "2|NULL"],
            &["3|bob", "4|NULL"],
        ),
        (
            join("customers c RIGHT JOIN `orders$changes` o ON c.id = o.customer_id"),
            &["1|ann", "2|NULL"],
            &["3|bob", "4|NULL"],
        ),
        (
            join("`orders$changes` o LEFT JOIN customers c ON c.id - o.customer_id = 0"),
            &["1|ann", "2|NULL"],
            &["3|bob", "4|NULL"],
        ),
        (join("`orders$changes` o, customers c WHERE c.id = 1"), &["1|ann", "2|ann"], &["3|ann", "4|ann"]),
        (join("`orders$changes` o JOIN `customers$changes` c ON c.id = o.customer_id"), &["1|ann"], &["3|bob"]),
        (
            join("`orders$changes` o LEFT JOIN customers c ON c.id = o.customer_id LIMIT 100"),
            &["1|ann", "2|NULL"],
            &["3|bob", "4|NULL"],
        ),
        (filter("customer_id IN (SELECT id FROM customers)"), &["1"], &["3"]),
        (filter("customer_id NOT IN (SELECT id FROM customers)"), &["2"], &["4"]),
        (filter("NOT EXISTS (SELECT 1 FROM customers c WHERE c.id = customer_id)"), &["2"], &["4"]),
        (filter("id = 4 OR customer_id IN (SELECT id FROM customers)"), &["1"], &["3", "4"]),
        (filter("customer_id > (SELECT max(id) FROM customers)"), &["2"], &["4"]),
        ("SELECT unnest([id]) FROM `orders$changes`".to_owned(), &["1", "2"], &["3", "4"]),
    ];
    let mut streams = Vec::new();
    for (sql, snapshot_rows, _) in &cases {
        let mut stream = Follower::start(&session, sql).await;
        stream.expect(snapshot_rows).await;
        streams.push(stream);
    }
    database.run("INSERT INTO orders VALUES (3, 2); INSERT INTO orders VALUES (4, 8)").await;
    for (stream, (_, _, later_rows)) in streams.iter_mut().zip(&cases) {
        stream.expect(later_rows).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn blocking_operators_are_readable_errors() {
    let database = create_database("stream_errors").await;
    let session = database.session("").await;
    for (sql, expected) in [
        ("SELECT * FROM `orders$changes` ORDER BY id", "a sort"),
        ("SELECT * FROM `orders$changes` ORDER BY id LIMIT 1", "a sort"),
        ("EXPLAIN ANALYZE SELECT * FROM `orders$changes`", "EXPLAIN ANALYZE"),
        ("COPY `orders$changes` TO 'unwritten.csv'", "a write"),
        ("SELECT count(*) FROM `orders$changes`", "an aggregate"),
        ("SELECT DISTINCT id FROM `orders$changes`", "an aggregate"),
        ("SELECT sum(id) OVER () FROM `orders$changes`", "a window function"),
        ("SELECT rank() OVER (ORDER BY id) FROM `orders$changes`", "a window with ORDER BY"),
        ("SELECT * FROM customers c LEFT JOIN `orders$changes` o ON c.id = customer_id", "an outer join"),
        ("SELECT * FROM `orders$changes` o FULL JOIN customers c ON c.id = customer_id", "an outer join"),
        ("SELECT * FROM customers WHERE id IN (SELECT customer_id FROM `orders$changes`)", "a subquery"),
        ("SELECT * FROM `orders$changes` o JOIN `customers$changes` c ON c.id < customer_id", "this join"),
    ] {
        let message = session.error(sql).await;
        assert_contains(&message, expected);
        assert_contains(&message, "$live");
        assert!(!message.contains('{'), "{message}");
    }
}
