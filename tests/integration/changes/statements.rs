//! Logged statements and session settings that must not stop a stream.

use super::{SYNC_TABLE, changes_since, create_pair, follow};
use crate::support::{Database, Follower, Queries, Server, assert_contains, on_every_version};

on_every_version!(database_takes_session_character_set, garbled_label_needs_no_row);

#[tokio::test]
async fn statements_without_table_are_ignored() {
    let database = Database::new("tableless").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY)").await;
    let mut follower = follow(&database, "id").await;
    let definition = r#"GEOGCS["g",DATUM["d",SPHEROID["s",6378137,298.257223563]],PRIMEM["p",0],UNIT["degree",0.017453292519943278],AXIS["Lat",NORTH],AXIS["Lon",EAST]]"#;
    database
        .run(&format!(
            "CREATE SPATIAL REFERENCE SYSTEM 70001 NAME 'dfm a' DEFINITION '{definition}';
             CREATE OR REPLACE SPATIAL REFERENCE SYSTEM 70001 NAME 'dfm b' DEFINITION '{definition}';
             DROP SPATIAL REFERENCE SYSTEM 70001;
             CREATE USER dfm_tableless; GRANT UPDATE ON t TO dfm_tableless; SET PASSWORD FOR dfm_tableless = 'p';
             ALTER USER dfm_tableless ACCOUNT LOCK; RENAME USER dfm_tableless TO dfm_renamed; DROP USER dfm_renamed;
             CREATE ROLE dfm_tableless; DROP ROLE dfm_tableless;
             CREATE TABLESPACE dfm_tableless; ALTER TABLESPACE dfm_tableless RENAME TO t; DROP TABLESPACE t;
             CREATE EVENT t ON SCHEDULE EVERY 1 YEAR DISABLE DO DELETE FROM t; ALTER EVENT t RENAME TO e; DROP EVENT e;
             CREATE PROCEDURE t() TRUNCATE t; ALTER PROCEDURE t COMMENT 'x'; DROP PROCEDURE t;
             CREATE VIEW v AS SELECT * FROM t; ALTER VIEW v AS SELECT 1; RENAME TABLE v TO w; DROP VIEW w;
             ALTER DATABASE READ ONLY = 0; ANALYZE TABLE t; FLUSH TABLES t; FLUSH PRIVILEGES; INSERT INTO t VALUES (1)"
        ))
        .await;
    follower.expect(&["+I|1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_drop_keeps_remaining_table() {
    let pair = create_pair(&Server::shared("5.7"), "failed_drop").await;
    let source = &pair.source;
    source
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE old (id INT);
             CREATE TABLE child (id INT, FOREIGN KEY (id) REFERENCES t (id)); INSERT INTO t VALUES (1)",
        )
        .await;
    pair.catch_up(SYNC_TABLE).await;
    let position = source.position().await;
    source.try_run("DROP TABLE old, t").await.unwrap_err();
    source.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(changes_since(source, &position, "id").await, ["+I|2"]);
    assert_eq!(pair.catch_up(SYNC_TABLE).await, 1);
    pair.assert_copied("@", "t").await;

    let mut follower = follow(source, "id").await;
    source.run("INSERT INTO t VALUES (3)").await;
    follower.expect(&["+I|3"]).await;
    source.try_run("DROP TABLE child, t, missing").await.unwrap_err();
    assert_contains(follower.error().await, "DROP TABLE");
}

async fn database_takes_session_character_set(version: &str) {
    let database = Database::on(&Server::shared(version), "charset_0").await;
    database.run("DROP DATABASE IF EXISTS dfm_charset_1; CREATE TABLE t (s TEXT); INSERT INTO t VALUES ('a')").await;
    let sql = "SELECT s FROM `dfm_charset_[0-9]`.`[tu]$changes`";
    let mut follower = Follower::start(&database.plain("").await, sql).await;
    follower.expect(&["a"]).await;
    database
        .run(
            "SET NAMES utf8mb4, character_set_server = cp1251; CREATE DATABASE dfm_charset_1;
             CREATE TABLE dfm_charset_1.t (s TEXT); INSERT INTO dfm_charset_1.t VALUES ('б')",
        )
        .await;
    follower.expect(&["б"]).await;
    if version == "5.7" {
        database.run("ALTER DATABASE CHARACTER SET DEFAULT; CREATE TABLE u (s TEXT); INSERT INTO u VALUES ('в')").await;
        follower.expect(&["в"]).await;
    }
}

async fn garbled_label_needs_no_row(version: &str) {
    let pair = create_pair(&Server::shared(version), &format!("labels_{version}")).await;
    let source = &pair.source;
    source
        .run("SET NAMES utf8mb4; CREATE TABLE t (id INT PRIMARY KEY, e ENUM('ok', 'why?', '😀'), s SET('a', '😀!'))")
        .await;
    let grants = [&format!("SELECT ON {}.*", source.name), "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"];
    let restricted = source.plain_at(source.create_account("", "pw", &grants).await.as_str()).await;
    assert_eq!(restricted.rows("SELECT count(*) FROM `t$live`").await, ["0"]);
    let position = source.position().await;
    source.run("BEGIN; INSERT INTO t VALUES (1, 2, 3), (2, 3, 0), (3, 1, 1); DELETE FROM t WHERE id < 3; COMMIT").await;
    assert_eq!(changes_since(source, &position, "e, s").await[..3], ["+I|why?|a,😀!", "+I|😀|", "+I|ok|a"]);
    // Without the privilege to create a temporary table, a live table or a sync job takes a new snapshot.
    assert_eq!(restricted.rows("SELECT id, e FROM `t$live`").await, ["3|ok"]);
}
