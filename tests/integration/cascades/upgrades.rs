//! MySQL 9.6 logs the actions of foreign keys, but not for events that an older server wrote.

use super::{Changelog, SYNC_ALL, assert_equals_source, assert_synced};
use crate::support::{Database, Pair, Server, Sink, wait_until};

const TABLES: &str = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3), (4);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO c VALUES (1, 1), (2, 2), (3, 3), (4, 4)";

#[tokio::test(flavor = "multi_thread")]
async fn replica_of_older_source_has_actions() {
    let replica = Server::private("9.6", &["--server-id=2", "--gtid-mode=OFF"]);
    let pair = Pair::between(&replica, Sink::Postgres, &Server::shared(Sink::Postgres.version()), "old_source").await;
    let primary = Database::on(&Server::private("8.4", &[]), "old_source_postgres").await;
    primary.run(TABLES).await;
    pair.source.run(TABLES).await;
    let position = primary.position().await;
    let (file, offset) = position.split_once(':').unwrap();
    let wait_for_replica = async || {
        let expected: Vec<u32> = primary.values("SELECT id FROM p ORDER BY id").await;
        wait_until("the replica has caught up", async || {
            pair.source.values::<u32>("SELECT id FROM p ORDER BY id").await == expected
        })
        .await;
    };

    // The job starts before the server is a replica, and so expects the actions in the binlog.
    let job = pair.start(SYNC_ALL).await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.c", &["4"]).await;
    let source = format!(
        "SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root', SOURCE_SSL = 0",
        primary.server.port()
    );
    pair.source.run(&format!("CHANGE REPLICATION SOURCE TO {source}, SOURCE_LOG_FILE = '{file}', SOURCE_LOG_POS = {offset}; START REPLICA")).await;
    primary.run("DELETE FROM p WHERE id = 1").await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.c", &["3"]).await;
    job.stop().await.unwrap();

    let context = pair.source.plain("").await;
    let mut changelog = Changelog::start(&context, "c", 1).await;
    for step in ["DO 0", "DELETE FROM p WHERE id = 2; UPDATE p SET id = 9 WHERE id = 3"] {
        primary.run(step).await;
        wait_for_replica().await;
        pair.catch_up(SYNC_ALL).await;
        assert_synced(&pair, "@", &["c"]).await;
        changelog.catch_up(&pair.source).await;
        assert_equals_source(&context, "`c$live`", &pair.source, "c").await;
    }
    drop(changelog);

    // After a promotion, as after an upgrade, the server logs actions but the backlog lacks them.
    primary.run("DELETE FROM p WHERE id = 4").await;
    wait_for_replica().await;
    pair.source.run("STOP REPLICA; RESET REPLICA ALL").await;
    // The row counts show that there is no new snapshot.
    for (step, row_count) in [("UPDATE p SET id = 3", 5), ("DELETE FROM p", 2)] {
        pair.source.run(step).await;
        assert_eq!(pair.catch_up(SYNC_ALL).await, row_count);
        assert_synced(&pair, "@", &["c"]).await;
    }
}
