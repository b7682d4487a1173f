//! A position is accepted only in the binlog history that it came from.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::{GTIDS, SYNC_TABLE, changes_since, create_pair, follow};
use crate::support::{
    DEFAULT_VERSION, Database, Follower, Link, Pair, Queries, Server, assert_contains, on_every_version, since,
    start_job, wait_until,
};

on_every_version!(reset_binlog_is_rejected);

const ALL_CHANGES: &str = "SELECT id FROM `t$changes`";
const MISMATCH: &str = "is not one of this server's";

async fn create_table_pair(source: &Arc<Server>, name: &str) -> Pair {
    let pair = create_pair(source, name).await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY)").await;
    pair
}

/// Inserts each id in a transaction of its own. All have the same size.
async fn insert_rows(database: &Database, ids: std::ops::Range<u32>) {
    database.run(&ids.map(|id| format!("INSERT INTO t VALUES ({id});")).collect::<String>()).await;
}

async fn reset_binlog(database: &Database) {
    let is_old = database.value::<bool>("SELECT @@version < '8.2'").await;
    database.run(if is_old { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" }).await;
}

async fn assert_sync_fails(pair: &Pair, message: &str) {
    let error = pair.try_catch_up(&[SYNC_TABLE]).await.expect_err("the job resumed");
    assert_contains(&error, message);
    assert_contains(error, "--start-over");
}

async fn reset_binlog_is_rejected(version: &str) {
    let pair = create_table_pair(&Server::private(version, &[]), &format!("reset_{version}")).await;
    let source = &pair.source;
    // Every file and event then has the same timestamp, as if all happened within one second.
    source.run("SET timestamp = 1700000000").await;
    reset_binlog(source).await;
    insert_rows(source, 0..3).await;
    pair.catch_up(SYNC_TABLE).await;
    let snapshot = source.plain("scan.startup.mode=snapshot").await.rows("SELECT _position FROM `t$changes`").await;
    let row_positions = changes_since(source, "binlog.000001:4", "_position").await;
    let row_position = row_positions[1].strip_prefix("+I|").unwrap();
    assert_eq!(changes_since(source, row_position, "id").await, ["+I|2"]);
    let (without_fingerprint, _) = row_position.rsplit_once(':').unwrap();
    assert_eq!(changes_since(source, without_fingerprint, "id").await, ["+I|2"]);

    // The new binlog is as long as the old one, and then longer.
    reset_binlog(source).await;
    for ids in [10..13, 13..16] {
        insert_rows(source, ids).await;
        assert_sync_fails(&pair, MISMATCH).await;
        for position in [row_position, &snapshot[2]] {
            assert_contains(source.plain(&since(position)).await.error(ALL_CHANGES).await, MISMATCH);
        }
    }
    let before_reset = source.plain("scan.startup.mode=timestamp&scan.startup.timestamp-millis=1600000000000").await;
    assert_contains(before_reset.error(ALL_CHANGES).await, "the binlog of that time is purged");
}

#[tokio::test(flavor = "multi_thread")]
async fn running_readers_detect_reset() {
    let pair = create_table_pair(&Server::private(DEFAULT_VERSION, &[]), "running_reset").await;
    let source = &pair.source;
    let link = Link::to(&source.server).await;
    let linked_url = format!("mysql://root@127.0.0.1:{}/{}", link.port, source.name);

    // The server keeps the binlog connection open, and sends nothing or continues with the next file.
    for (ids, statement) in [(0..2, "DO 0"), (2..4, "FLUSH BINARY LOGS")] {
        reset_binlog(source).await;
        let mut follower = follow(source, "id").await;
        insert_rows(source, ids.start..ids.start + 1).await;
        follower.expect(&[&format!("+I|{}", ids.start)]).await;
        reset_binlog(source).await;
        insert_rows(source, ids.start + 1..ids.end).await;
        source.run(statement).await;
        assert_contains(follower.error().await, MISMATCH);
    }

    // A reconnect finds a transaction boundary at its offset.
    source.run("DELETE FROM t").await;
    reset_binlog(source).await;
    let context = source.plain_at(&format!("{linked_url}?scan.startup.mode=latest-offset")).await;
    let mut follower = Follower::start(&context, ALL_CHANGES).await;
    let job = start_job(&pair.session("").await, &pair.expand(SYNC_TABLE)).await;
    insert_rows(source, 10..11).await;
    follower.expect(&["10"]).await;
    pair.wait_for(&job, "SELECT id FROM t.@.t", &["10"]).await;
    let live = source.plain_at(&linked_url).await;
    assert_eq!(live.rows("SELECT id FROM `t$live`").await, ["10"]);
    link.set_stalled(true);
    reset_binlog(source).await;
    insert_rows(source, 11..14).await;
    link.cut();
    link.set_stalled(false);
    assert_contains(follower.error().await, MISMATCH);
    assert_contains(job.wait().await.unwrap_err().to_string(), MISMATCH);
    assert_eq!(live.rows("SELECT id FROM `t$live` ORDER BY id").await, ["10", "11", "12", "13"]);
}

/// A file system snapshot of a server's data directory.
struct Backup {
    data_directory: PathBuf,
    copy: TempDir,
}

impl Backup {
    async fn create(database: &Database) -> Self {
        database.run("FLUSH ENGINE LOGS").await;
        let data_directory = PathBuf::from(database.value::<String>("SELECT @@datadir").await);
        let backup = Self { data_directory, copy: TempDir::new().unwrap() };
        database.server.signal("STOP");
        copy_directory(&backup.data_directory, backup.copy.path());
        database.server.signal("CONT");
        backup
    }

    async fn restore(&self, database: &Database) {
        database.server.signal("STOP");
        std::fs::remove_dir_all(&self.data_directory).unwrap();
        copy_directory(self.copy.path(), &self.data_directory);
        database.restart_server().await;
    }
}

fn copy_directory(source: &Path, target: &Path) {
    assert!(Command::new("cp").arg("-R").arg(source.join(".")).arg(target).status().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn restored_server_is_rejected() {
    let server = Server::private(DEFAULT_VERSION, &GTIDS);
    let same_file = create_table_pair(&server, "restored_same_file").await;
    let next_file = create_table_pair(&server, "restored_next_file").await;
    let missing_file = create_table_pair(&server, "restored_missing_file").await;
    let before_backup = create_table_pair(&server, "restored_before_backup").await;
    before_backup.catch_up(SYNC_TABLE).await;
    let backup = Backup::create(&same_file.source).await;
    for pair in [&same_file, &next_file, &missing_file] {
        insert_rows(&pair.source, 0..2).await;
        pair.catch_up(SYNC_TABLE).await;
        pair.source.run("FLUSH BINARY LOGS").await;
    }

    // The first file loses its tail, as in a crash, and the new transactions reuse the GTIDs.
    backup.restore(&same_file.source).await;
    insert_rows(&same_file.source, 10..30).await;
    for pair in [&same_file, &next_file, &missing_file] {
        assert_sync_fails(pair, MISMATCH).await;
    }
    before_backup.on_source("INSERT INTO t VALUES (1)").await;
    before_backup.catch_up(SYNC_TABLE).await;
    before_backup.assert_copied("@", "t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failover_requires_same_transactions() {
    const UUID: &str = "11111111-1111-1111-1111-111111111111";
    let insert_with_gtid = async |database: &Database, number: u32| {
        let insert = format!("INSERT INTO t VALUES ({number})");
        database.run(&format!("SET gtid_next = '{UUID}:{number}'; {insert}; SET gtid_next = AUTOMATIC")).await;
    };
    let mut pair = create_table_pair(&Server::private(DEFAULT_VERSION, &GTIDS), "failover").await;
    reset_binlog(&pair.source).await;
    pair.catch_up(SYNC_TABLE).await;
    pair.source.run("SET original_commit_timestamp = 1700000000000000").await;
    insert_with_gtid(&pair.source, 1).await;
    pair.catch_up(SYNC_TABLE).await;
    pair.source = Database::on(&Server::private(DEFAULT_VERSION, &GTIDS), "failover_mysql").await;
    let source = &pair.source;
    source.run("CREATE TABLE t (id INT PRIMARY KEY)").await;

    // It was loaded from a dump that is newer than the checkpoint.
    reset_binlog(source).await;
    let now = "SELECT UNIX_TIMESTAMP()";
    let second = source.value::<u64>(now).await + 1;
    wait_until("the next second", async || source.value::<u64>(now).await >= second).await;
    source.run(&format!("SET GLOBAL gtid_purged = '{UUID}:1-2'")).await;
    insert_with_gtid(source, 3).await;
    assert_sync_fails(&pair, &format!("{UUID}:2 are purged")).await;
    for mode in [
        format!("specific-offset&scan.startup.specific-offset.gtid-set={UUID}:1"),
        format!("timestamp&scan.startup.timestamp-millis={second}000"),
    ] {
        assert_contains(source.plain(&format!("scan.startup.mode={mode}")).await.error(ALL_CHANGES).await, "purged");
    }

    // It has another transaction under the checkpoint's GTID.
    source.run("DELETE FROM t").await;
    reset_binlog(source).await;
    insert_with_gtid(source, 1).await;
    assert_sync_fails(&pair, MISMATCH).await;

    // It was loaded from a dump of the checkpoint's state.
    reset_binlog(source).await;
    source.run(&format!("SET GLOBAL gtid_purged = '{UUID}:1'")).await;
    insert_with_gtid(source, 2).await;
    pair.catch_up(SYNC_TABLE).await;
    pair.assert_copied("@", "t").await;
}
