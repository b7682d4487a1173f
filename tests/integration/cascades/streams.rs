//! Streams of the children of foreign keys.

use super::Changelog;
use crate::support::{Database, Follower, Queries, Server, assert_contains, on_every_version, since};

on_every_version!(latest_offset_has_actions, multi_table_delete_is_strict, generated_columns_are_evaluated);

const TABLES: &str = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3);
    CREATE TABLE t (id INT PRIMARY KEY, p INT, CONSTRAINT to_p FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE SET NULL);
    INSERT INTO t VALUES (1, 1), (2, 2), (3, 2), (4, 3)";
const CHANGES: &str = "SELECT _op_type, id, p FROM `t$changes`";

async fn latest_offset_has_actions(version: &str) {
    let database = Database::on(&Server::shared(version), "cascade_latest_stream").await;
    database.run(TABLES).await;
    let mut stream = Follower::start(&database.plain("scan.startup.mode=latest-offset").await, CHANGES).await;
    database.run("DELETE FROM p WHERE id = 2; UPDATE p SET id = 9 WHERE id = 1").await;
    stream.expect(&["-D|2|2", "-D|3|2", "-U|1|1", "+U|1|NULL"]).await;
}

async fn multi_table_delete_is_strict(version: &str) {
    let database = Database::on(&Server::shared(version), "cascade_joined_stream").await;
    let context = database.plain("").await;
    for (table, action, key) in
        [("a", "SET NULL", ""), ("b", "SET NULL", "PRIMARY KEY"), ("c", "CASCADE", "PRIMARY KEY")]
    {
        let setup = format!(
            "CREATE TABLE p{table} (id INT PRIMARY KEY); INSERT INTO p{table} VALUES (1);
             CREATE TABLE {table} (id INT {key}, p INT, FOREIGN KEY (p) REFERENCES p{table} (id) ON DELETE {action});
             INSERT INTO {table} VALUES (10, 1)"
        );
        database.run(&setup).await;
        let mut changelog = Changelog::start(&context, table, usize::from(!key.is_empty())).await;
        changelog.catch_up(&database).await;
        let delete = format!("DELETE p, t FROM p{table} p LEFT JOIN {table} t ON t.p = p.id WHERE p.id = 1");
        database.run(&format!("{delete}; INSERT INTO {table} VALUES (20, NULL)")).await;
        changelog.catch_up(&database).await;
    }
}

async fn generated_columns_are_evaluated(version: &str) {
    let database = Database::on(&Server::shared(version), "cascade_generated").await;
    let setup = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE t (id INT PRIMARY KEY, p INT, price DECIMAL(6, 2), day DATE, doc JSON,
            share DECIMAL(6, 1) AS (price / p), rounded INT AS (share * 1.5), due DATE AS (day + INTERVAL p DAY),
            label CHAR(20) AS (CONCAT('it''s é', p, doc->>'$.a', ' ')), quarter FLOAT AS (p / 4), wrapped JSON AS (JSON_ARRAY(p, doc)),
            FOREIGN KEY (p) REFERENCES p (id) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO t (id, p, price, day, doc) VALUES (1, 1, 10, '2024-02-28', '{\"a\": 1}'), (2, 1, NULL, NULL, NULL), (3, 2, 1, NULL, '2')";
    database.run(setup).await;
    let context = database.plain("").await;
    let mut changelog = Changelog::start(&context, "t", 1).await;
    for step in ["DO 0", "UPDATE p SET id = 3 WHERE id = 1; DELETE FROM p WHERE id = 2"] {
        database.run(step).await;
        changelog.catch_up(&database).await;
        super::assert_equals_source(&context, "`t$live`", &database, "t").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn hinted_changelog_follows_actions_and_ddl() {
    let database = Database::new("cascade_changelog").await;
    database.run(TABLES).await;
    let sql = "SELECT id FROM t /*+ OPTIONS('scan.startup.mode' = 'initial') */ WHERE id > 2";
    let mut stream = Follower::start(&database.session("").await, sql).await;
    stream.expect(&["+I|3", "+I|4"]).await;
    database.run("ALTER TABLE t ADD n INT FIRST; ALTER TABLE p ADD n INT FIRST; DELETE FROM p WHERE id = 2").await;
    stream.expect(&["-D|3"]).await;
    database.run("ALTER TABLE t DROP FOREIGN KEY to_p; DELETE FROM p; INSERT INTO t (id) VALUES (5)").await;
    stream.expect(&["+I|5"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn position_resumes_after_a_whole_action() {
    let database = Database::new("cascade_position").await;
    let before_tables = database.position().await;
    database.run(TABLES).await;
    let before_delete = database.position().await;
    database.run("DELETE FROM p WHERE id = 2; INSERT INTO t VALUES (5, 3)").await;

    // The binlog has every row of the table.
    let deletes = "SELECT _position FROM `t$changes` WHERE _op_type = '-D'";
    let positions = database.plain(&since(&before_tables)).await.rows(deletes).await;
    let [first, last] = positions.try_into().unwrap();
    assert_eq!(first, "NULL");
    assert_eq!(database.plain(&since(&last)).await.rows(CHANGES).await, ["+I|5|3"]);

    assert_contains(database.plain(&since(&before_delete)).await.error(CHANGES).await, "`to_p`");
    let ignoring = database.plain(&format!("{}&scan.ignore-cascades=true", since(&before_delete))).await;
    assert_eq!(ignoring.rows(CHANGES).await, ["+I|5|3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn obstacles_are_errors_unless_ignored() {
    let database = Database::new("cascade_obstacles").await;
    database.run(TABLES).await;
    let limited = "scan.startup.mode=snapshot&scan.cascades.memory-limit=100";
    assert_contains(database.plain(limited).await.error(CHANGES).await, "scan.cascades.memory-limit");
    assert_eq!(database.plain(&format!("{limited}&scan.ignore-cascades=true")).await.rows(CHANGES).await.len(), 4);

    let mut url =
        database.create_account("", "pw", &["SELECT ON t", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"]).await;
    url.query_pairs_mut().append_pair("scan.startup.mode", "snapshot");
    assert_contains(database.plain_at(url.as_str()).await.error(CHANGES).await, "grant SELECT on");
    url.query_pairs_mut().append_pair("scan.ignore-cascades", "true");
    assert_eq!(database.plain_at(url.as_str()).await.rows(CHANGES).await.len(), 4);
}
