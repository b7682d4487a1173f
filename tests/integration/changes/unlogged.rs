//! Changes for which the binlog has no row events.

use super::{SYNC_DATABASE, SYNC_TABLE, create_pair, follow};
use crate::support::{
    DEFAULT_VERSION, Database, Follower, Pair, Queries, Server, Sink, assert_contains, on_every_version,
};

on_every_version!(indirect_statement_writes_are_repaired, unrelated_statement_writes_are_ignored);

fn in_statement_format(sql: &str) -> String {
    format!("SET binlog_format = STATEMENT; {sql}; SET binlog_format = ROW")
}

async fn indirect_statement_writes_are_repaired(version: &str) {
    let server = Server::shared(version);
    let pair = create_pair(&server, &format!("indirect_{version}")).await;
    let other = Database::on(&server, "indirect_other").await;
    let (source, name) = (&pair.source, &pair.source.name);
    source
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0);
             CREATE VIEW inner_view AS SELECT * FROM t; CREATE VIEW outer_view AS SELECT * FROM inner_view;
             CREATE PROCEDURE increment() BEGIN SET @text = 'it''s'; UPDATE t SET v = v + 1; END;
             CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN CALL increment(); RETURN 1; END;
             CREATE VIEW calling_view AS SELECT f() AS n; CREATE TABLE plain (n INT); CREATE TABLE audited (n INT)",
        )
        .await;
    other.run("CREATE TABLE u (n INT)").await;
    other.run(&format!("CREATE TRIGGER g AFTER INSERT ON u FOR EACH ROW UPDATE {name}.t SET v = v + 1")).await;
    let live = source.plain("").await;
    pair.catch_up(SYNC_TABLE).await;
    let writes = [
        "UPDATE outer_view SET v = v + 1",
        "DO f()",
        "INSERT INTO plain VALUES (f())",
        "INSERT INTO plain SELECT n FROM calling_view",
        "INSERT INTO dfm_indirect_other.u VALUES (1)",
        // These definitions no longer exist when the job reads the write.
        "CREATE TRIGGER h AFTER INSERT ON audited FOR EACH ROW UPDATE t SET v = v + 1; INSERT INTO audited VALUES (1); DROP TRIGGER h",
        "UPDATE inner_view SET v = v + 1; CREATE OR REPLACE VIEW inner_view AS SELECT * FROM plain",
    ];
    for (index, write) in writes.iter().enumerate() {
        assert_eq!(live.rows("SELECT v FROM `t$live`").await, [index.to_string()], "before {write}");
        let mut follower = follow(source, "v").await;
        source.run(&in_statement_format(write)).await;
        assert_contains(follower.error().await, "binlog_format = STATEMENT");
        pair.catch_up(SYNC_TABLE).await;
        assert_eq!(pair.stored("@.t", "v").await, [(index + 1).to_string()], "{write}");
    }
}

async fn unrelated_statement_writes_are_ignored(version: &str) {
    let server = Server::shared(version);
    let database = Database::on(&server, "unrelated").await;
    let tools = Database::on(&server, "unrelated_tools").await;
    tools.run("CREATE TABLE heartbeat (n INT); CREATE TABLE checksums (this_cnt INT, this_crc CHAR(40))").await;
    database
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE heartbeat (n INT); CREATE TABLE audit (n INT);
             CREATE TRIGGER g AFTER INSERT ON heartbeat FOR EACH ROW INSERT INTO audit SELECT COUNT(*) FROM t",
        )
        .await;
    let grants = ["SELECT ON dfm_unrelated.*", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"];
    let mut url = database.create_account("", "pw", &grants).await;
    url.set_query(Some("scan.startup.mode=latest-offset"));
    let mut restricted = Follower::start(&database.plain_at(url.as_str()).await, "SELECT id FROM `t$changes`").await;
    let mut privileged = follow(&database, "id").await;

    let in_other_database = "INSERT INTO dfm_unrelated_tools.heartbeat VALUES (1);
        REPLACE INTO dfm_unrelated_tools.checksums (this_cnt, this_crc) SELECT COUNT(*), BIT_XOR(CRC32(id)) FROM t";
    database.run(&in_statement_format(in_other_database)).await;
    database
        .run(&in_statement_format("CREATE TABLE staging (n INT); INSERT INTO staging VALUES (1); DROP TABLE staging"))
        .await;
    database.run("INSERT INTO t VALUES (1)").await;
    restricted.expect(&["1"]).await;

    let in_same_database =
        "INSERT INTO heartbeat VALUES (ABS(-1)); UPDATE heartbeat h JOIN t ON t.id = h.n SET h.n = 2;
        CREATE TEMPORARY TABLE scratch SELECT * FROM t; DELETE FROM scratch; DROP TEMPORARY TABLE scratch";
    database.run(&in_statement_format(in_same_database)).await;
    database.run("INSERT INTO t VALUES (2)").await;
    privileged.expect(&["+I|1", "+I|2"]).await;
    assert_contains(restricted.error().await, "GRANT TRIGGER ON `dfm_unrelated`.`heartbeat`");
}

#[tokio::test]
async fn statement_write_survives_rollback_in_myisam() {
    let database = Database::new("rolled_back_statement").await;
    database.run("CREATE TABLE t (id INT) ENGINE = MyISAM; CREATE TABLE u (id INT)").await;
    let mut follower = follow(&database, "id").await;
    database.run(&in_statement_format("BEGIN; INSERT INTO u VALUES (1); INSERT INTO t VALUES (1); ROLLBACK")).await;
    assert_contains(follower.error().await, "logged as a statement");
}

#[tokio::test]
async fn statement_write_to_parent_reaches_child() {
    let database = Database::on(&Server::shared("9.6"), "statement_cascade").await;
    database
        .run(
            "CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE t (id INT, FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE);
             INSERT INTO p VALUES (1); INSERT INTO t VALUES (1)",
        )
        .await;
    let mut follower = follow(&database, "id").await;
    database.run(&in_statement_format("DELETE FROM p")).await;
    assert_contains(follower.error().await, "binlog_format");
}

#[tokio::test(flavor = "multi_thread")]
async fn unlogged_tables_are_rejected() {
    let pair = Pair::new(Sink::MySql, "unlogged_engines").await;
    let source = &pair.source;
    source.run("CREATE TABLE part (id INT) ENGINE = MyISAM; INSERT INTO part VALUES (1)").await;
    pair.catch_up(SYNC_DATABASE).await;
    source.run("CREATE TABLE t (id INT) ENGINE = MERGE UNION = (part)").await;
    assert_contains(pair.try_catch_up(&[SYNC_DATABASE]).await.unwrap_err(), "its engine is MRG_MYISAM");
    source.run("CREATE TABLE discarded (id INT) ENGINE = BLACKHOLE").await;
    let context = source.plain("").await;
    for (table, message) in [
        ("`t$changes`", "its engine is MRG_MYISAM"),
        ("`t$live`", "its engine is MRG_MYISAM"),
        ("`discarded$live`", "its engine is BLACKHOLE"),
        ("mysql.`user$live`", "system table"),
        ("mysql.`db$changes`", "system table"),
        ("performance_schema.`users$live`", "its engine is PERFORMANCE_SCHEMA"),
    ] {
        assert_contains(context.error(&format!("SELECT * FROM {table}")).await, message);
    }
    assert_eq!(source.plain("scan.startup.mode=snapshot").await.rows("SELECT id FROM `t$changes`").await, ["1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_through_merge_table_are_repaired() {
    let pair = Pair::new(Sink::MySql, "merge_writes").await;
    pair.source
        .run(
            "CREATE TABLE t (id INT) ENGINE = MyISAM; CREATE TABLE sibling LIKE t;
             CREATE TABLE merged (id INT) ENGINE = MERGE UNION = (t) INSERT_METHOD = LAST",
        )
        .await;
    pair.catch_up(SYNC_TABLE).await;
    for write in ["INSERT INTO merged VALUES (1), (2)", "UPDATE merged SET id = id + 1", "TRUNCATE merged"] {
        pair.source.run(write).await;
        pair.catch_up(SYNC_TABLE).await;
        pair.assert_copied("@", "t").await;
    }
    let mut follower = follow(&pair.source, "id").await;
    pair.source.run("LOCK TABLES t WRITE, sibling WRITE; INSERT INTO sibling VALUES (1); UNLOCK TABLES").await;
    pair.source.run("INSERT INTO t VALUES (7)").await;
    follower.expect(&["+I|7"]).await;
    pair.source.run("REPAIR TABLE t").await;
    assert_contains(follower.error().await, "REPAIR TABLE");
}

#[tokio::test(flavor = "multi_thread")]
async fn restart_empties_memory_table() {
    for version in ["5.7", DEFAULT_VERSION] {
        let pair = create_pair(&Server::private(version, &[]), &format!("memory_{version}")).await;
        pair.source.run("CREATE TABLE t (id INT PRIMARY KEY) ENGINE = MEMORY; INSERT INTO t VALUES (1)").await;
        pair.catch_up(SYNC_TABLE).await;
        let live = pair.source.plain("").await;
        assert_eq!(live.rows("SELECT count(*) FROM `t$live`").await, ["1"]);
        pair.source.run("FLUSH ENGINE LOGS").await;
        pair.source.restart_server().await;
        assert_eq!(live.rows("SELECT count(*) FROM `t$live`").await, ["0"]);
        pair.catch_up(SYNC_TABLE).await;
        pair.assert_copied("@", "t").await;
    }
}
