//! Streams across schema changes.

use super::{changes_since, follow};
use crate::support::{
    DEFAULT_VERSION, Database, Follower, Queries, Server, assert_contains, on_every_version, since, wait_until,
};

on_every_version!(a_query_reads_on_through_changes_that_it_survives, old_rows_are_read_with_their_own_schema);

async fn a_query_reads_on_through_changes_that_it_survives(version: &str) {
    let database = Database::on(&Server::shared(version), "survives").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, e ENUM('x', 'y'), unread INT)").await;
    let mut follower = follow(&database, "id, a, b, e").await;
    let statements = [
        "DO 0",
        "ALTER TABLE t MODIFY b INT AFTER id, MODIFY e ENUM('y', 'x')",
        "/* deploy 12 */ alter table t add `a b` INT COMMENT 'x, drop' FIRST, ALGORITHM=INPLACE, LOCK=NONE",
        r#"SET sql_mode = 'ANSI_QUOTES'; ALTER TABLE "t" /*!50700 ADD "c" INT AFTER "id" */"#,
        "CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW SET NEW.c = 1; CREATE TABLE u AS SELECT * FROM t; ANALYZE TABLE t; DROP TRIGGER g",
        "USE mysql; ALTER TABLE dfm_survives.t DROP unread, ADD INDEX (a); USE dfm_survives",
        "OPTIMIZE TABLE t; CREATE INDEX i ON t (b); FLUSH LOGS",
        "ALTER TABLE t CHANGE a renamed INT; ALTER TABLE t CHANGE renamed a INT",
    ];
    for (id, statement) in statements.iter().enumerate() {
        database.run(&format!("{statement}; INSERT INTO t (id, a, b, e) VALUES ({id}, 10, 20, 'x')")).await;
        follower.expect(&[&format!("+I|{id}|10|20|x")]).await;
    }
}

async fn old_rows_are_read_with_their_own_schema(version: &str) {
    let database = Database::on(&Server::private(version, &[]), "old_rows").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, e ENUM('x', 'y'))").await;
    let position = database.position().await;
    database
        .run(
            "INSERT INTO t VALUES (1, 10, 20, 'x'); ALTER TABLE t MODIFY b INT AFTER id, MODIFY e ENUM('y', 'x');
             INSERT INTO t (id, a, b, e) VALUES (2, 10, 20, 'x')",
        )
        .await;
    assert_eq!(changes_since(&database, &position, "id, a, b, e").await, ["+I|1|10|20|x", "+I|2|10|20|x"]);

    // Without the CREATE TABLE, nothing says what the columns were.
    database.run("FLUSH LOGS").await;
    let position = database.position().await;
    database.run("INSERT INTO t (id, a, b) VALUES (3, 10, 20); ALTER TABLE t MODIFY a INT AFTER id").await;
    let purge = format!("PURGE BINARY LOGS TO '{}'", position.split(':').next().unwrap());
    wait_until("the first file is purged", async || {
        database.run(&purge).await;
        database.plain(&since(&position)).await.try_batches("SELECT a FROM `t$changes`").await.is_err()
    })
    .await;
    let error = database.plain(&since(&position)).await.error("SELECT a FROM `t$changes`").await;
    assert_contains(error, "does not show what its columns were");
}

#[tokio::test]
async fn a_query_stops_at_a_change_that_it_does_not_survive() {
    let database = Database::new("stops").await;
    for (statement, message) in [
        ("ALTER TABLE t DROP a", "`a`"),
        ("CREATE TABLE _t_new LIKE t; RENAME TABLE t TO _t_old, _t_new TO t", "RENAME TABLE"),
        ("ALTER TABLE t MODIFY a VARCHAR(9)", "`a`"),
        ("ALTER TABLE t MODIFY a INT AS (id * 2) STORED", "may change its values"),
        ("SET sql_mode = ''; ALTER TABLE t MODIFY a TINYINT", "may change its values"),
        ("SET sql_mode = ''; ALTER TABLE t MODIFY a INT NOT NULL", "may change its values"),
        ("ALTER TABLE t MODIFY a INT AUTO_INCREMENT, ADD KEY (a)", "may change its values"),
        ("ALTER TABLE t ENGINE = BLACKHOLE REMOVE PARTITIONING", "BLACKHOLE"),
        ("TRUNCATE t", "TRUNCATE"),
        ("ALTER TABLE t DROP PARTITION p0", "without logging them"),
        ("DROP TABLE t", "is dropped"),
        ("SET binlog_row_image = MINIMAL; UPDATE t SET a = 2", "binlog_row_image"),
        ("SET binlog_format = STATEMENT; UPDATE t SET a = 2", "binlog_format"),
    ] {
        database
            .run(
                "SET sql_mode = DEFAULT, binlog_row_image = FULL, binlog_format = ROW; DROP TABLE IF EXISTS t; CREATE TABLE t (id INT PRIMARY KEY, a INT)
                 PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN (10), PARTITION p1 VALUES LESS THAN MAXVALUE)",
            )
            .await;
        let mut follower = follow(&database, "a").await;
        database.run("INSERT INTO t VALUES (1, 1)").await;
        follower.expect(&["+I|1"]).await;
        database.run(statement).await;
        assert_contains(follower.error().await, message);
    }
}

#[tokio::test]
async fn a_pattern_follows_shards_that_are_created_later() {
    let database = Database::new("later_shards").await;
    database.run("CREATE TABLE s1 (id INT PRIMARY KEY); CREATE TABLE s2 (id BIGINT PRIMARY KEY); INSERT INTO s1 VALUES (1); INSERT INTO s2 VALUES (2)").await;
    let sql = "SELECT _op_type, _table_name, id FROM `s[0-9]$changes`";
    let mut follower = Follower::start(&database.plain("").await, sql).await;
    follower.expect(&["+I|s1|1", "+I|s2|2"]).await;
    database.run("CREATE TABLE s3 LIKE s1; CREATE TABLE other LIKE s1; INSERT INTO other VALUES (9); INSERT INTO s3 VALUES (3); DELETE FROM s1").await;
    follower.expect(&["+I|s3|3", "-D|s1|1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_in_the_past_misses_nothing_that_has_happened_since() {
    let server = Server::private(DEFAULT_VERSION, &[]);
    let cascading = "CREATE TABLE t (id INT, CONSTRAINT k FOREIGN KEY (id) REFERENCES p (id) ON DELETE CASCADE)";
    for (before, after, table, message) in [
        ("CREATE TABLE t (id INT)", "DROP TABLE t; CREATE TABLE t (id INT)", "t", "is dropped"),
        ("CREATE TABLE t1 (id INT); CREATE TABLE t2 (id INT)", "DROP TABLE t1", "t[0-9]", "`t1` is dropped"),
        (cascading, "ALTER TABLE t DROP FOREIGN KEY k", "t", "`k`"),
        ("DO 0", "CREATE TABLE t (s TEXT); ALTER DATABASE DEFAULT CHARSET latin1", "t", "has been altered since"),
    ] {
        let database = Database::on(&server, "past").await;
        database.run(&format!("CREATE TABLE p (id INT PRIMARY KEY); {before}")).await;
        let position = database.position().await;
        database.run(after).await;
        let context = database.plain(&since(&position)).await;
        assert_contains(context.error(&format!("SELECT * FROM `{table}$changes`")).await, message);
    }

    let database = Database::on(&server, "past_text").await;
    database.run("CREATE TABLE t (id INT PRIMARY KEY, v INT)").await;
    let position = database.position().await;
    database
        .run(
            "ALTER TABLE t ADD s TEXT; INSERT INTO t VALUES (1, 1, 'é'); ALTER TABLE t DEFAULT CHARSET latin1;
             ALTER TABLE t MODIFY v INT PARTITION BY KEY (id) PARTITIONS 2; UPDATE t SET v = 2",
        )
        .await;
    assert_eq!(changes_since(&database, &position, "v, s").await, ["+I|1|é", "-U|1|é", "+U|2|é"]);
}

#[tokio::test]
async fn a_new_shard_takes_the_default_that_its_database_has_by_then() {
    let database = Database::new("new_default").await;
    database.run("CREATE TABLE s1 (s TEXT); INSERT INTO s1 VALUES ('first')").await;
    let mut follower = Follower::start(&database.plain("").await, "SELECT s FROM `s[0-9]$changes`").await;
    follower.expect(&["first"]).await;
    database
        .run("ALTER DATABASE dfm_new_default CHARSET utf16; CREATE TABLE s2 (s TEXT); INSERT INTO s2 VALUES ('ab')")
        .await;
    follower.expect(&["ab"]).await;
}
