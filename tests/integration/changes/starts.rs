//! Where a stream begins and ends.

use super::{GTIDS, changes_since, follow};
use crate::support::{Database, Queries, Server, assert_contains, on_every_version, since, wait_until};

on_every_version!(each_mode_starts_where_it_says, undone_work_is_left_out, a_saved_position_resumes_after_its_row);

async fn each_mode_starts_where_it_says(version: &str) {
    let database = Database::on(&Server::private(version, &GTIDS), "modes").await;
    database
        .run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH LOGS; INSERT INTO t VALUES (2)")
        .await;
    let (position, gtids) =
        (database.position().await, database.value::<String>("SELECT @@global.gtid_executed").await);
    let now = "SELECT UNIX_TIMESTAMP()";
    let second = database.value::<u64>(now).await + 1;
    wait_until("the next second", async || database.value::<u64>(now).await >= second).await;
    database.run("DELETE FROM t WHERE id = 1").await;
    let (file, offset) = position.split_once(':').unwrap();
    let specific = "specific-offset&scan.startup.specific-offset";
    for (mode, expected) in [
        ("initial".to_owned(), &["+I|2"][..]),
        ("snapshot".to_owned(), &["+I|2"]),
        ("earliest-offset".to_owned(), &["+I|1", "+I|2", "-D|1"]),
        ("latest-offset".to_owned(), &[]),
        (format!("{specific}.file={file}&scan.startup.specific-offset.pos={offset}"), &["-D|1"]),
        (format!("{specific}.gtid-set={gtids}"), &["-D|1"]),
        (format!("timestamp&scan.startup.timestamp-millis={second}000"), &["-D|1"]),
    ] {
        let context = database.plain(&format!("scan.bounded.mode=latest-offset&scan.startup.mode={mode}")).await;
        assert_eq!(context.rows("SELECT _op_type, id FROM `t$changes`").await, expected, "{mode}");
    }

    let (first, last) =
        (since(&format!("{}000001:4", &file[..file.len() - 6])), format!("PURGE BINARY LOGS TO '{file}'"));
    wait_until("the first file is purged", async || {
        database.run(&last).await;
        database.plain(&first).await.try_batches("SELECT * FROM `t$changes`").await.is_err()
    })
    .await;
    assert_contains(database.plain(&first).await.error("SELECT * FROM `t$changes`").await, "purged");
}

async fn undone_work_is_left_out(version: &str) {
    let database = Database::on(&Server::private(version, &[]), "undone").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY)").await;
    let prepare = |id: u8| format!("XA START 'x'; INSERT INTO t VALUES ({id}); XA END 'x'; XA PREPARE 'x'");
    // This one is prepared before the stream starts.
    database.run(&prepare(1)).await;
    let mut follower = follow(&database, "id").await;
    database
        .run(&format!(
            "XA COMMIT 'x'; {}; XA ROLLBACK 'x';
             BEGIN; INSERT INTO t VALUES (3); SAVEPOINT s; INSERT INTO t VALUES (4); ROLLBACK TO s; COMMIT; {}; XA COMMIT 'x';
             XA START 'y'; INSERT INTO t VALUES (6); XA END 'y'; XA COMMIT 'y' ONE PHASE",
            prepare(2),
            prepare(5)
        ))
        .await;
    follower.expect(&["+I|1", "+I|3", "+I|5", "+I|6"]).await;
}

async fn a_saved_position_resumes_after_its_row(version: &str) {
    let database = Database::on(&Server::shared(version), "resumes").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0)").await;
    let snapshot = database.plain("scan.startup.mode=snapshot").await.rows("SELECT _position FROM `t$changes`").await;
    assert_eq!(snapshot[0], "NULL");
    database.run("UPDATE t SET v = 1; BEGIN; INSERT INTO t VALUES (3, 0); DELETE FROM t WHERE id < 3; COMMIT").await;
    let all = changes_since(&database, &snapshot[1], "id, v, _position").await;
    assert_eq!(all.len(), 7);
    for (index, row) in all.iter().enumerate() {
        let position = row.rsplit('|').next().unwrap();
        assert_eq!(changes_since(&database, position, "id, v, _position").await, all[index + 1..]);
    }
}
