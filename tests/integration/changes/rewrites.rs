//! DDL that changes values, rows or the order of columns without logging any row.

use super::{SYNC_DATABASE, follow};
use crate::support::{Database, Pair, Queries, Server, Sink, assert_contains, on_every_sink};

on_every_sink!(sync_follows_rewriting_ddl);

/// The definition of a table, its rows, and statements on it. `$` stands for its name.
const REWRITES: [[&str; 3]; 13] = [
    [
        "(id INT PRIMARY KEY) PARTITION BY LIST (id) (PARTITION p0 VALUES IN (1, 2), PARTITION p1 VALUES IN (3))",
        "VALUES (1), (2), (3)",
        "ALTER TABLE $ REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES IN (1))",
    ],
    [
        "(id INT PRIMARY KEY, v ENUM('Zurich', 'Bern'))",
        "VALUES (1, 'Zurich')",
        "ALTER TABLE $ MODIFY v ENUM('Zürich', 'Bern')",
    ],
    ["(id INT PRIMARY KEY, v SET('a', 'e'))", "VALUES (1, 'a,e')", "ALTER TABLE $ MODIFY v SET('a', 'é')"],
    ["(id INT PRIMARY KEY, v ENUM('x', 'y', '1'))", "VALUES (1, 3)", "ALTER TABLE $ MODIFY v ENUM('x', 'y')"],
    [
        "(id INT PRIMARY KEY, price DECIMAL(6,1), label VARCHAR(20) AS (CONCAT(price, ' EUR')) STORED, v INT AS (LENGTH(label)))",
        "(id, price) VALUES (1, 1.5)",
        "ALTER TABLE $ MODIFY price DECIMAL(8,2)",
    ],
    [
        "(id INT PRIMARY KEY, s VARCHAR(9) CHARSET latin1, v INT AS (LENGTH(s)) STORED)",
        "(id, s) VALUES (1, 'é')",
        "ALTER TABLE $ CONVERT TO CHARACTER SET utf8mb4",
    ],
    ["(id INT PRIMARY KEY, v TEXT)", "VALUES (1, 'abc   ')", "ALTER TABLE $ MODIFY v VARCHAR(4)"],
    [
        "(id INT PRIMARY KEY, v CHAR(5))",
        "VALUES (1, 'a')",
        "SET sql_mode = 'STRICT_ALL_TABLES,PAD_CHAR_TO_FULL_LENGTH'; ALTER TABLE $ MODIFY v VARCHAR(9); SET sql_mode = DEFAULT",
    ],
    ["(id INT PRIMARY KEY, v JSON)", r#"VALUES (1, '{"a": 1e20}')"#, "ALTER TABLE $ MODIFY v LONGTEXT"],
    ["(id INT PRIMARY KEY, v DECIMAL(40,0))", "VALUES (1, 1)", "ALTER TABLE $ MODIFY v DECIMAL(50,2)"],
    [
        "(id INT, v JSON)",
        r#"VALUES (1, '{"a": 1e20}'), (2, '1')"#,
        "ALTER TABLE $ MODIFY v LONGTEXT; DELETE FROM $ WHERE id = 1",
    ],
    [
        "(id INT, v DECIMAL(38,0))",
        "VALUES (1, 1), (2, 2)",
        "ALTER TABLE $ MODIFY v DECIMAL(50,2); DELETE FROM $ WHERE id = 1",
    ],
    [
        "(id INT, a FLOAT, b DATE, c INT, d ENUM('x'), e CHAR(3))",
        "VALUES (1, 1.1, '2024-01-02', 3, 'x', 'y')",
        "ALTER TABLE $ MODIFY a DOUBLE, MODIFY b DATETIME(3), MODIFY c DECIMAL(12,2), MODIFY d TEXT, MODIFY e VARCHAR(9); DELETE FROM $",
    ],
];

async fn sync_follows_rewriting_ddl(sink: Sink) {
    let pair = Pair::new(sink, "rewrites").await;
    for (index, [definition, rows, _]) in REWRITES.iter().enumerate() {
        pair.source.run(&format!("CREATE TABLE t{index} {definition}; INSERT INTO t{index} {rows}")).await;
    }
    pair.catch_up(SYNC_DATABASE).await;
    for (index, [.., statements]) in REWRITES.iter().enumerate() {
        pair.source.run(&statements.replace('$', &format!("t{index}"))).await;
    }
    pair.catch_up(SYNC_DATABASE).await;
    for index in 0..REWRITES.len() {
        pair.assert_copied("@", &format!("t{index}")).await;
    }
}

#[tokio::test]
async fn stream_stops_when_ddl_may_change_its_column() {
    let database = Database::new("rewritten_column").await;
    for (columns, statement) in [
        ("v ENUM('Zurich')", "ALTER TABLE t MODIFY v ENUM('Zürich')"),
        ("p DECIMAL(6,1), v TEXT AS (CONCAT(p))", "ALTER TABLE t MODIFY p DECIMAL(8,2)"),
        ("at TIMESTAMP NULL, v DATE AS (DATE(at)) STORED", "ALTER TABLE t FORCE, ALGORITHM = COPY"),
        (
            "v TIMESTAMP NULL",
            "SET sql_mode = '', explicit_defaults_for_timestamp = OFF; ALTER TABLE t MODIFY v TIMESTAMP",
        ),
        ("v INT", "SET sql_mode = ''; ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, v)"),
        ("v DATE", "SET sql_mode = 'NO_ZERO_IN_DATE'; ALTER TABLE t MODIFY v DATETIME"),
        ("v VARCHAR(9)", "ALTER TABLE t MODIFY v VARCHAR(9) CHARSET sjis"),
    ] {
        database.run("SET sql_mode = DEFAULT, explicit_defaults_for_timestamp = ON; DROP TABLE IF EXISTS t").await;
        database.run(&format!("CREATE TABLE t (id INT PRIMARY KEY, {columns})")).await;
        let mut follower = follow(&database, "v").await;
        database.run("INSERT INTO t (id) VALUES (1)").await;
        follower.expect(&["+I|NULL"]).await;
        database.run(statement).await;
        assert_contains(follower.error().await, "the column `v`");
    }
}

#[tokio::test]
async fn stream_continues_after_harmless_ddl() {
    let database = Database::new("harmless_ddl").await;
    database
        .run(
            "CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 2, g INT AS (n * 2), e ENUM('x', 'y') DEFAULT 'x',
             s VARCHAR(9), at TIMESTAMP NULL) PARTITION BY RANGE (id) (PARTITION p0 VALUES LESS THAN MAXVALUE)",
        )
        .await;
    let mut follower = follow(&database, "g, e, s, at").await;
    let statements = [
        "DO 0",
        "ALTER TABLE t REORGANIZE PARTITION p0 INTO (PARTITION p0 VALUES LESS THAN (5), PARTITION p1 VALUES LESS THAN MAXVALUE)",
        "ALTER TABLE t MODIFY e ENUM('w', 'y', 'x', 'z') DEFAULT 'x'",
        "ALTER TABLE t MODIFY s VARCHAR(5), MODIFY at TIMESTAMP(3)",
        "ALTER TABLE t MODIFY s TEXT, ADD engine INT, ENGINE = InnoDB",
        "REPAIR TABLE t",
    ];
    for (id, statement) in statements.iter().enumerate() {
        database.run(&format!("{statement}; INSERT INTO t (id) VALUES ({id})")).await;
        follower.expect(&["+I|4|x|NULL|NULL"]).await;
    }
}

#[tokio::test]
async fn generated_invisible_key_stays_first() {
    let database = Database::on(&Server::shared("8.4"), "invisible_key").await;
    database.run("SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (a BIGINT)").await;
    let mut follower = follow(&database, "my_row_id, a").await;
    let live = database.plain("").await;
    assert_eq!(live.rows("SELECT count(*) FROM `t$live`").await, ["0"]);
    database.run("ALTER TABLE t ADD c BIGINT FIRST; INSERT INTO t (c, a) VALUES (70, 2)").await;
    database.run("ALTER TABLE t ALTER my_row_id SET VISIBLE; ALTER TABLE t MODIFY a BIGINT FIRST").await;
    database.run("INSERT INTO t (c, a) VALUES (80, 3)").await;
    follower.expect(&["+I|1|2", "+I|2|3"]).await;
    assert_eq!(live.rows("SELECT my_row_id, a FROM `t$live` ORDER BY a").await, ["1|2", "2|3"]);
}
