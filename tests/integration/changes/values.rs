//! A value from the binlog equals the value from a scan. `round_trip.rs` has the edges of the common types.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{changes_since, follow};
use crate::support::{Database, Pair, Queries, Server, Sink, assert_contains, on_every_version, since};

on_every_version!(odd_values_equal_those_of_a_scan, every_character_set_equals_a_scan, random_json_equals_a_scan);

/// Runs the statements, which must leave each row of `t` changed once, and compares each column.
async fn assert_binlog_equals_scan(database: &Database, statements: &str) {
    let position = database.position().await;
    database.run(statements).await;
    let context = database.plain(&since(&position)).await;
    for field in context.table("t").await.unwrap().schema().fields() {
        let column = format!("SELECT `{}` FROM", field.name());
        let logged = context.rows(&format!("{column} `t$changes` WHERE _op_type IN ('+I', '+U') ORDER BY id")).await;
        let scanned = context.rows(&format!("{column} t ORDER BY id")).await;
        assert!(!scanned.is_empty() && logged.len() == scanned.len());
        logged.iter().zip(&scanned).for_each(|(logged, scanned)| assert_eq!(logged, scanned, "{}", field.name()));
    }
}

async fn odd_values_equal_those_of_a_scan(version: &str) {
    let database = Database::on(&Server::shared(version), "odd_values").await;
    let labels = |count: usize| (0..count).map(|n| format!("'l{n}'")).collect::<Vec<_>>().join(",");
    let mut columns = vec![
        ("TINYINT UNSIGNED".to_owned(), ["200", "0", "NULL"]),
        ("MEDIUMINT UNSIGNED ZEROFILL".to_owned(), ["16777215", "42", "0"]),
        ("BIT(12)".to_owned(), ["258", "4095", "0"]),
        ("DECIMAL(18,18)".to_owned(), ["-0.999999999999999999", "0.000000000000000001", "0"]),
        ("DECIMAL(18,0)".to_owned(), ["-999999999999999999", "1000000000", "0"]),
        ("FLOAT(7,3)".to_owned(), ["1234.567", "-0.001", "0"]),
        ("DATE NOT NULL".to_owned(), ["'0000-00-00'", "'0001-01-01'", "'2024-02-29'"]),
        ("BINARY(4)".to_owned(), ["x'ab000000'", "''", "x'20'"]),
        ("VARBINARY(300)".to_owned(), ["x'ab00'", "REPEAT('x', 300)", "''"]),
        ("CHAR(255)".to_owned(), ["'a '", "REPEAT('😀', 255)", "''"]),
        ("CHAR(3) CHARSET utf32".to_owned(), ["'a '", "'😀'", "''"]),
        ("TINYTEXT".to_owned(), ["' '", "REPEAT('x', 255)", "''"]),
        ("MEDIUMBLOB".to_owned(), ["REPEAT('x', 70000)", "x'ff00'", "''"]),
        (format!("ENUM({})", labels(300)), ["'l299'", "'nope'", "'l0'"]),
        (format!("SET({})", labels(64)), ["'l63,l0'", "''", "'l9'"]),
        ("GEOMETRY".to_owned(), ["ST_GeomFromText('POINT(10 20)', 4326)", "NULL", "POINT(1, 2)"]),
        (
            "JSON".to_owned(),
            [
                "JSON_ARRAY(1.50, TIMESTAMP '2020-01-02 03:04:05', TIME '-1:02:03', DATE '2020-01-02')",
                "JSON_ARRAY(x'ff00', REPEAT('x', 70000))",
                "'null'",
            ],
        ),
    ];
    for digits in 0..=6 {
        columns.extend([
            (format!("TIME({digits})"), ["'-00:00:00.251234'", "'-300:15:00.987654'", "'838:59:59'"]),
            (format!("DATETIME({digits})"), ["'0000-00-00'", "'2024-03-10 02:30:00.123456'", "'9999-12-31'"]),
            (format!("TIMESTAMP({digits}) NULL"), ["'0000-00-00'", "'2024-03-10 02:30:00.123456'", "NULL"]),
            (format!("DECIMAL({}, {})", 10 + digits * 7, digits * 4), ["-1234567890.0123456789", "0.5", "-0.000001"]),
        ]);
    }
    let declared: String = columns.iter().enumerate().map(|(n, (column, _))| format!(", c{n} {column}")).collect();
    database
        .run(&format!("SET sql_mode = '', time_zone = '+08:00'; CREATE TABLE t (id INT PRIMARY KEY{declared})"))
        .await;
    let row =
        |id: usize| format!("({id}, {})", columns.iter().map(|(_, values)| values[id]).collect::<Vec<_>>().join(", "));
    assert_binlog_equals_scan(&database, &format!("INSERT INTO t VALUES {}, {}, {}", row(0), row(1), row(2))).await;
}

async fn every_character_set_equals_a_scan(version: &str) {
    let database = Database::on(&Server::shared(version), "charsets").await;
    let charsets: Vec<String> =
        database.values("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS").await;
    let declared: String = charsets.iter().map(|charset| format!(", `{charset}` TEXT CHARSET `{charset}`")).collect();
    database.run(&format!("SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY{declared})")).await;
    let random = &mut StdRng::seed_from_u64(5);
    let ranges = ['\u{20}'..='\u{5ff}', '\u{e00}'..='\u{10ff}', '\u{2000}'..='\u{ac99}', '\u{ff00}'..='\u{1f6ff}'];
    for (id, range) in ranges.iter().enumerate() {
        let text: String = (0..2000).map(|_| random.random_range(range.clone())).collect();
        let hex: String = text.bytes().map(|byte| format!("{byte:02x}")).collect();
        database.run(&format!("SET @text{id} = CONVERT(x'{hex}' USING utf8mb4)")).await;
    }
    let rows: Vec<_> = (0..4).map(|id| format!("({id}{})", format!(", @text{id}").repeat(charsets.len()))).collect();
    assert_binlog_equals_scan(&database, &format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
}

fn document(random: &mut StdRng, depth: usize) -> String {
    let (kind, count) = (random.random_range(0..if depth == 0 { 4 } else { 6 }), random.random_range(0..5));
    let words =
        ["null", "true", "1.0", "1e15", "1e14", "18446744073709551615", r#""é😀\"\\\/\n\b\u0001\u007f""#, r#""""#];
    match kind {
        0 => (*words.choose(random).unwrap()).to_owned(),
        1 => (random.random::<i64>() >> random.random_range(0..64)).to_string(),
        2 => format!("{}e{}", random.random_range(-999..999), random.random_range(-25..25)),
        3 => format!("{:e}", random.random::<f64>() * 10_f64.powi(random.random_range(-20..20))),
        4 => format!("[{}]", (0..count).map(|_| document(random, depth - 1)).collect::<Vec<_>>().join(",")),
        _ => {
            let member = |n: usize| format!(r#""{}{n}": {}"#, "k".repeat(5 - n), document(random, depth - 1));
            format!("{{{}}}", (0..count).map(member).collect::<Vec<_>>().join(","))
        }
    }
}

async fn random_json_equals_a_scan(version: &str) {
    let database = Database::on(&Server::shared(version), "random_json").await;
    database.run("SET sql_mode = 'NO_BACKSLASH_ESCAPES'; CREATE TABLE t (id INT PRIMARY KEY, j JSON)").await;
    let random = &mut StdRng::seed_from_u64(6);
    let padding = "x".repeat(200);
    let row =
        |id| format!(r#"({id}, '{{"a": {}, "n": 1, "b c": [1, 2, 3], "pad": "{padding}"}}')"#, document(random, 3));
    let rows: Vec<_> = (0..500).map(row).collect();
    assert_binlog_equals_scan(&database, &format!("INSERT INTO t VALUES {}", rows.join(", "))).await;
    if version == "5.7" {
        return;
    }
    database.run("SET binlog_row_value_options = 'PARTIAL_JSON'").await;
    for (compression, change) in [
        ("OFF", "JSON_SET(j, '$.n', 2)"),
        ("ON", r#"JSON_REMOVE(JSON_REPLACE(j, '$.pad', 'short'), '$."b c"[1]')"#),
        ("ON", r#"JSON_SET(j, '$."b c"[last]', 'x', '$.new', 1)"#),
    ] {
        let update = format!("SET binlog_transaction_compression = {compression}; UPDATE t SET j = {change}");
        assert_binlog_equals_scan(&database, &update).await;
    }
}

#[tokio::test]
async fn an_impossible_date_fails_only_a_query_that_reads_it() {
    let database = Database::new("impossible_date").await;
    database.run("SET sql_mode = 'ALLOW_INVALID_DATES'; CREATE TABLE t (id INT PRIMARY KEY, born DATE)").await;
    let (mut follower, position) = (follow(&database, "born").await, database.position().await);
    database.run("INSERT INTO t VALUES (1, '2021-02-30')").await;
    assert_contains(follower.error().await, "born");
    assert_eq!(changes_since(&database, &position, "id").await, ["+I|1"]);
}

#[tokio::test]
async fn a_transaction_too_large_to_hold_arrives_whole_and_without_its_undone_part() {
    let database = Database::new("huge_event").await;
    database
        .run("CREATE TABLE t (id INT PRIMARY KEY, body LONGTEXT); CREATE TABLE other (id INT) ENGINE = MyISAM")
        .await;
    let position = database.position().await;
    database
        .run(
            "BEGIN; INSERT INTO t VALUES (1, REPEAT('x', 40000000)); SAVEPOINT s; INSERT INTO t VALUES (2, '');
             INSERT INTO other VALUES (1); ROLLBACK TO s; UPDATE t SET id = 3; COMMIT",
        )
        .await;
    let changes = changes_since(&database, &position, "id, octet_length(body)").await;
    assert_eq!(changes, ["+I|1|40000000", "-D|1|40000000", "+I|3|40000000"]);
}

#[tokio::test]
async fn a_label_that_the_metadata_garbles_is_found_at_its_first_use() {
    let database = Database::new("late_labels").await;
    database.run("CREATE TABLE t (e ENUM('yes', 'why?', 'a😀'))").await;
    let mut follower = follow(&database, "e").await;
    for label in ["yes", "why?", "a😀"] {
        database.run(&format!("INSERT INTO t VALUES ('yes'), ('{label}')")).await;
        follower.expect(&["+I|yes", &format!("+I|{label}")]).await;
    }
}

on_every_version!(typed_json_values_reach_a_mysql_target);

async fn typed_json_values_reach_a_mysql_target(version: &str) {
    let server = Server::shared(version);
    let pair = Pair::between(&server, Sink::MySql, &server, "typed_json").await;
    let mut values = vec![
        "DATE '2020-01-02'",
        "'2020-01-02'",
        "TIMESTAMP '2020-01-02 03:04:05.5'",
        "TIME '-03:04:05'",
        "CAST(REPEAT('a', 60) AS BINARY)",
        "'base64:type15:YQ=='",
        "x'00ff'",
        "1.50",
        "small_blob",
        "medium_blob",
        "long_blob",
        "bits",
    ];
    values.extend(["tiny_blob", "fixed"].into_iter().filter(|_| version != "5.7"));
    let documents = values.iter().map(|value| format!("JSON_OBJECT('', 1, 'a b', JSON_ARRAY('2020-01-02', {value}))"));
    let documents: Vec<_> = documents.chain(["CAST(DATE '2020-01-02' AS JSON)".to_owned()]).collect();
    let insert = |first_id: usize| -> String {
        let rows = documents.iter().enumerate();
        rows.map(|(index, json)| format!("INSERT INTO t SELECT {}, {json} FROM blobs;", first_id + index)).collect()
    };
    pair.source
        .run(&format!(
            "CREATE TEMPORARY TABLE blobs (tiny_blob TINYBLOB, small_blob BLOB, medium_blob MEDIUMBLOB, long_blob LONGBLOB, bits BIT(9), fixed BINARY(2));
             INSERT INTO blobs VALUES (x'ff', x'ff', x'ff', x'ff', 5, x'ff'); CREATE TABLE t (id INT, j JSON); {}",
            insert(0)
        ))
        .await;
    let sync = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";
    pair.catch_up(sync).await;
    let position = pair.source.position().await;
    pair.source.run(&insert(100)).await;
    let streamed = pair.source.session(&since(&position)).await.rows("SELECT j FROM `t$changes`").await;
    let session = pair.source.session("").await;
    for table in ["t", "`t$live`"] {
        assert_eq!(session.rows(&format!("SELECT j FROM {table} WHERE id >= 100 ORDER BY id")).await, streamed);
    }
    pair.source.run("DELETE FROM t WHERE id IN (0, 104)").await;
    pair.catch_up(sync).await;
    pair.assert_copied("@", "t").await;
    let different = "SELECT s.j FROM #.t s JOIN @.t c USING (id) WHERE s.j <> c.j";
    assert_eq!(pair.on_target(different).await, Vec::<String>::new());
}
