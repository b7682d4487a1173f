//! Scans that are large, abandoned, interrupted or short of connections.

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::SessionContext;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};

use crate::support::{DEADLINE, DEFAULT_VERSION, Database, Queries, Server, assert_contains, metric};

/// Creates the view `endless`, whose rows no socket buffer can hold.
async fn create_endless(database: &Database) {
    database.create_numbers(2_000).await;
    database
        .run("CREATE VIEW endless AS SELECT a.n, REPEAT('x', 100) AS pad FROM numbers a, numbers b, numbers c")
        .await;
}

async fn begun(context: &SessionContext, sql: &str) -> SendableRecordBatchStream {
    let mut stream = context.sql(sql).await.unwrap().execute_stream().await.unwrap();
    stream.next().await.unwrap().unwrap();
    stream
}

async fn count_rest(stream: SendableRecordBatchStream) -> Result<usize> {
    let counting = stream.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
    tokio::time::timeout(DEADLINE, counting).await.expect("the scan hangs")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_stream_stops_its_query() {
    let database = Database::new("dropped").await;
    create_endless(&database).await;
    database.create_slow_view().await;
    let context = database.plain("connection.pool.size=1").await;

    let stream = begun(&context, "SELECT * FROM endless").await;
    database.wait_for_statements("endless", 1).await;
    drop(stream);
    database.wait_for_statements("endless", 0).await;

    // This one sends nothing, so the server would not notice a closed socket.
    tokio::select! {
        _ = context.rows("SELECT * FROM slow") => panic!("it should sleep"),
        () = database.wait_for_statements("slow", 1) => {}
    }
    database.wait_for_statements("slow", 0).await;
    assert_eq!(context.rows("SELECT n FROM endless WHERE n % 2 = 1 LIMIT 2").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn projections_and_limits_go_to_the_server() {
    let database = Database::new("projection").await;
    create_endless(&database).await;
    let context = database.plain("").await;
    let sql = "SELECT n FROM endless LIMIT 3 OFFSET 2";
    assert_contains(context.explain(sql).await, "sql=SELECT `n` FROM `dfm_projection`.`endless` LIMIT 5");
    let (rows, plan) = context.analyze(sql).await;
    assert_eq!((rows.len(), metric(&plan, "rows_received")), (3, 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn large_values_come_in_small_batches() {
    let database = Database::new("blobs").await;
    database.create_numbers(60).await;
    database.run("CREATE VIEW blobs AS SELECT CAST(REPEAT('x', 1000000) AS BINARY) AS body FROM numbers").await;
    let batches = database.plain("").await.try_batches("SELECT * FROM blobs").await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 60);
    assert!(batches.iter().all(|batch| batch.num_rows() <= 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_larger_than_max_allowed_packet_is_read() {
    let database = Database::on(&Server::shared("5.7"), "large_row").await;
    database.run("CREATE TABLE t (a LONGBLOB, b LONGBLOB); INSERT INTO t VALUES (REPEAT('a', 3000000), '')").await;
    database.run("UPDATE t SET b = a").await;
    let batches = database.plain("").await.try_batches("SELECT * FROM t").await.unwrap();
    assert!(batches[0].get_array_memory_size() > 6_000_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_dies_or_freezes_gives_an_error() {
    for signal in ["KILL", "STOP"] {
        let database = Database::on(&Server::private(DEFAULT_VERSION, &[]), "dying").await;
        create_endless(&database).await;
        let stream = begun(&database.plain("connect.timeout=2s").await, "SELECT * FROM endless").await;
        database.server.signal(signal);
        assert_contains(count_rest(stream).await.unwrap_err().to_string(), "lost the connection to MySQL");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_query_gives_an_error() {
    let database = Database::new("killed_query").await;
    create_endless(&database).await;
    let stream = begun(&database.plain("").await, "SELECT * FROM endless").await;
    let id: u64 = database
        .value("SELECT ID FROM information_schema.PROCESSLIST WHERE INFO LIKE 'SELECT `n`%`dfm_killed_query`%'")
        .await;
    database.run(&format!("KILL QUERY {id}")).await;
    assert_contains(count_rest(stream).await.unwrap_err().to_string(), "interrupted");
}

#[tokio::test(flavor = "multi_thread")]
async fn more_scans_than_connections_queue() {
    let database = Database::new("small_pool").await;
    database.create_numbers(100_000).await;
    for size in [1, 2] {
        let context = database.plain(&format!("connection.pool.size={size}")).await;
        let join = "SELECT count(*) FROM numbers a JOIN numbers b ON a.n = b.n + 1 JOIN numbers c ON c.n = a.n";
        let answers =
            tokio::time::timeout(DEADLINE, join_all([0; 3].map(|_| context.rows(join)))).await.expect("deadlock");
        assert_eq!(answers, [["99999"]; 3]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_scan_gives_up_its_connection() {
    let database = Database::new("stalled").await;
    database.create_numbers(300_000).await;
    let context = database.plain("connection.pool.size=1").await;
    let mut stalled = context.sql("SELECT n FROM numbers").await.unwrap().execute_stream().await.unwrap();
    let first = stalled.next().await.unwrap().unwrap().num_rows();
    let other =
        tokio::time::timeout(DEADLINE, context.rows("SELECT n FROM numbers WHERE n = 7")).await.expect("deadlock");
    assert_eq!(other, ["7"]);
    assert_eq!(first + count_rest(stalled).await.unwrap(), 300_000);
}
