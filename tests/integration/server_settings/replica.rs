//! A replica whose applier has begun a transaction and waits.

use mysql_async::prelude::Queryable;

use crate::support::{BOUNDED, DEFAULT_VERSION, Database, Queries, Server, metric, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn blocked_applier_does_not_delay_snapshots() {
    let source = Database::on(&Server::private(DEFAULT_VERSION, &[]), "blocked_applier").await;
    let replica = Database::on(&Server::private(DEFAULT_VERSION, &["--server-id=2"]), "blocked_applier").await;
    let position = source.position().await;
    let (file, offset) = position.split_once(':').unwrap();
    replica
        .run(&format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root',
               SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}; START REPLICA",
            source.server.port()
        ))
        .await;
    source.create_numbers(100).await;
    source.run("CREATE TABLE other (a INT)").await;
    wait_until("the replica has the tables", async || replica.try_run("SELECT * FROM other").await.is_ok()).await;

    let mut reader = replica.connection().await;
    reader.query_drop("BEGIN; SELECT * FROM other").await.unwrap();
    source.run("ALTER TABLE other ADD b INT").await;
    let waiting = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE STATE = 'Waiting for table metadata lock'";
    wait_until("the applier waits", async || replica.value::<u64>(waiting).await == 1).await;

    let session = replica.session(&format!("{BOUNDED}&scan.split.min-rows=5")).await;
    let (_, plan) = session.analyze("SELECT n FROM numbers").await;
    assert!(metric(&plan, "connections") > 1);
    assert_eq!(session.rows("SELECT n FROM `numbers$changes`").await.len(), 100);
}
