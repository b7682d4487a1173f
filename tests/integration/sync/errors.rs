//! An error about a row gives the row's key, and its hint fits its cause.

use super::COPY_ALL;
use crate::support::{Pair, Server, Sink, assert_contains};

#[tokio::test(flavor = "multi_thread")]
async fn tinyint_outside_boolean_range_names_row_and_option() {
    let pair = Pair::new(Sink::Postgres, "tinyint").await;
    let pipeline = "'#.t'\nroute: [{source-table: '#.t', sink-table: '@.t'}]";
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, flag TINYINT(1)); INSERT INTO t VALUES (1, 1)").await;
    // The first row is in the snapshot, and the second in the binlog.
    for id in [7, 8] {
        pair.source.run(&format!("INSERT INTO t VALUES ({id}, 2)")).await;
        let error = pair.try_pipeline(pipeline).await.unwrap_err();
        assert_contains(&error, &format!("row (id = {id})"));
        assert_contains(&error, "'treat-tinyint1-as-boolean.enabled'");
        pair.source.run("UPDATE t SET flag = 1").await;
        pair.try_pipeline(pipeline).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn row_that_target_server_rejects_is_identified() {
    for sink in [Sink::MySql, Sink::Postgres] {
        let pair = Pair::new(sink, "rejected_row").await;
        pair.source.create_numbers(300).await;
        pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)").await;
        pair.catch_up(COPY_ALL).await;
        pair.on_target("ALTER TABLE @.t ADD CONSTRAINT positive CHECK (v > 0)").await;
        pair.source.run("INSERT INTO t SELECT n, IF(n = 123, 0, 1) FROM numbers").await;
        let error = pair.try_catch_up(&[COPY_ALL]).await.unwrap_err();
        assert_contains(&error, "row (id = 123)");
        assert_contains(&error, "Alter the target table");
        pair.on_target("ALTER TABLE @.t DROP CONSTRAINT positive").await;
        assert_eq!(pair.catch_up(COPY_ALL).await, 300);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn full_target_advises_restart() {
    let options = ["--innodb-data-file-path=ibdata1:12M:autoextend:max:12M", "--innodb-file-per-table=OFF"];
    let pair = Pair::between(&Server::shared("8.4"), Sink::MySql, &Server::private("8.4", &options), "full").await;
    pair.source.create_numbers(20).await;
    pair.source
        .run("CREATE TABLE t (id INT PRIMARY KEY, v LONGBLOB) SELECT n AS id, REPEAT('x', 1e6) AS v FROM numbers")
        .await;
    let error = pair.try_catch_up(&[COPY_ALL]).await.unwrap_err();
    assert_contains(&error, "is full");
    assert_contains(&error, "resumes from its checkpoint");
    assert!(!error.contains("start-over"), "{error}");
    pair.on_target("ALTER TABLE @.t TABLESPACE = innodb_file_per_table").await;
    pair.catch_up(COPY_ALL).await;
    assert_eq!(pair.on_target("SELECT COUNT(*) FROM @.t").await, ["20"]);
}
