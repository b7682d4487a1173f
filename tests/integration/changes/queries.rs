//! Streams in queries and in the shell.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::{Database, Follower, Queries, Shell, wait_until};

#[tokio::test]
async fn a_hint_makes_one_use_of_a_table_a_changelog() {
    let database = Database::new("hints").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 0)").await;
    let session = database.session("catalog.table.metadata-columns=table_name;row_kind").await;
    let sql = "SELECT id * 10, table_name, row_kind FROM t /*+ OPTIONS('server-id' = '6000-6008') */ AS e WHERE v > 0";
    let mut follower = Follower::start(&session, sql).await;
    follower.expect(&["+I|10|t|+I"]).await;
    database.run("UPDATE t SET v = 1 - v").await;
    follower.expect(&["-U|10|t|-U", "+U|20|t|+U"]).await;

    let hint =
        "/*+ OPTIONS('scan.startup.mode' = 'snapshot', 'scan.read-changelog-as-append-only.enabled' = 'true') */";
    let both = format!("SELECT e.id, s.id FROM t {hint} AS e JOIN t AS s ON e.v = s.id");
    assert_eq!(session.rows(&both).await, ["2|1"]);
}

#[tokio::test]
async fn one_row_passes_a_filter_without_waiting_for_more() {
    let database = Database::new("one_row").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, s TEXT)").await;
    let sql = "SELECT upper(s) FROM `t$changes` WHERE length(s) = 3 AND _op_type = '+I'";
    let options = "scan.startup.mode=latest-offset";
    let mut plain = Follower::start(&database.plain(options).await, sql).await;
    let mut extended = Follower::start(&database.session(options).await, sql).await;
    database.run("INSERT INTO t VALUES (1, 'no'), (2, 'yes')").await;
    plain.expect(&["YES"]).await;
    extended.expect(&["YES"]).await;
}

#[tokio::test]
async fn a_dropped_stream_frees_its_server_id() {
    let database = Database::new("dropped_stream").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)").await;
    let context = database.plain("server-id=7100").await;
    for _ in 0..2 {
        assert_eq!(context.rows("SELECT id FROM `t$changes` LIMIT 1").await, ["1"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_shell_prints_each_row_as_it_arrives_until_interrupted() {
    let (database, shell) = (Database::new("shell_stream").await, Shell::new());
    for format in ["table", "csv", "tsv", "json", "nd-json"] {
        database
            .run("DROP TABLE IF EXISTS t; CREATE TABLE t (s CHAR(9) PRIMARY KEY); INSERT INTO t VALUES ('first')")
            .await;
        let mut command =
            shell.command(&["--url", &database.url(""), "--format", format, "-c", "SELECT s FROM `t$changes`"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("first")), "{format}");
        database.run("INSERT INTO t VALUES ('second')").await;
        assert!(lines.any(|line| line.unwrap().contains("second")), "{format}");
        assert!(Command::new("sh").args(["-c", "kill -s INT $0", &child.id().to_string()]).status().unwrap().success());
        wait_until("the shell ends", async || child.try_wait().unwrap().is_some()).await;
        assert_eq!(child.wait().unwrap().code(), Some(130));
    }
}
