//! What cannot be followed says why.

use crate::support::{DEFAULT_VERSION, Database, Follower, Queries, Server, assert_contains, since};

const ALL: &str = "SELECT * FROM `t$changes`";

#[tokio::test]
async fn an_unfit_server_is_named_with_its_cure() {
    let database = Database::on(&Server::private(DEFAULT_VERSION, &["--skip-log-bin"]), "no_binlog").await;
    database.run("CREATE TABLE t (id INT)").await;
    assert_contains(database.plain("").await.error(ALL).await, "log_bin");

    let database = Database::on(&Server::private(DEFAULT_VERSION, &[]), "unfit").await;
    database.run("CREATE TABLE t (id INT)").await;
    for (setting, wrong, right) in [("binlog_format", "MIXED", "ROW"), ("binlog_row_image", "MINIMAL", "FULL")] {
        database.run(&format!("SET GLOBAL {setting} = {wrong}")).await;
        assert_contains(database.plain("").await.error(ALL).await, setting);
        database.run(&format!("SET GLOBAL {setting} = {right}")).await;
    }
}

#[tokio::test]
async fn a_bad_request_is_named_with_its_cure() {
    let database = Database::new("bad_requests").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY); CREATE VIEW v AS SELECT * FROM t").await;
    let url = database.create_account("", "pw", &["SELECT ON t"]).await;
    assert_contains(database.plain_at(url.as_str()).await.error(ALL).await, "GRANT REPLICATION");
    assert_contains(database.plain("").await.error("SELECT * FROM `v$changes`").await, "it is a view");
    assert_contains(database.plain(&since("nowhere.000001:4")).await.error(ALL).await, "position");
    assert_contains(database.plain(&since("nonsense")).await.error(ALL).await, "position");
    let session = database.session("").await;
    assert_contains(session.error("INSERT INTO t SELECT id FROM `t$changes`").await, "its own writes");
    assert_contains(session.error("SELECT count(*) FROM t /*+ OPTIONS('server-id' = '5') */").await, "changelog");
}

#[tokio::test]
async fn a_server_id_in_use_is_refused_and_its_reader_goes_on() {
    let database = Database::new("server_ids").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let (context, sql) = (database.plain("server-id=7001-7002").await, "SELECT id FROM `t$changes`");
    let mut followers = Vec::new();
    for _ in 0..2 {
        followers.push(Follower::start(&context, sql).await);
        followers.last_mut().unwrap().expect(&["1"]).await;
    }
    assert_contains(context.error(sql).await, "server-id 7001-7002 is in use");
    database.run("INSERT INTO t VALUES (2)").await;
    for follower in &mut followers {
        follower.expect(&["2"]).await;
    }
}
