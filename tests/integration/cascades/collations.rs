//! Text keys, which match their parents by a collation.

use super::{SYNC_ALL, assert_equals_source, assert_synced};
use crate::support::{Database, Pair, Server, Sink, on_every_sink};

on_every_sink!(text_keys_are_followed);

/// The values are equal in various combinations, depending on the collation.
const VALUES: [&str; 30] = [
    "a",
    "A",
    "a ",
    "á",
    "ä",
    "ae",
    "AE",
    "å",
    "aa",
    "Aa",
    "ss",
    "ß",
    "s",
    "ch",
    "CH",
    "Ch",
    "i",
    "I",
    "ı",
    "İ",
    "j",
    "u",
    "ü",
    "y",
    "a\u{a0}",
    "a\u{200b}",
    "a-1",
    "A-1",
    "я",
    "Я",
];

async fn create_tables(database: &Database, suffix: usize, parent_type: &str, child_type: &str) {
    let values = VALUES.map(|value| format!("('{value}')")).join(", ");
    let rows: Vec<_> = VALUES.iter().enumerate().map(|(id, value)| format!("({id}, '{value}')")).collect();
    let sql = format!(
        "CREATE TABLE p{suffix} (id {parent_type} PRIMARY KEY);
         CREATE TABLE c{suffix} (id INT PRIMARY KEY, p {child_type}, FOREIGN KEY (p) REFERENCES p{suffix} (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT IGNORE INTO p{suffix} VALUES {values};
         SET foreign_key_checks = 0; INSERT IGNORE INTO c{suffix} VALUES {}; SET foreign_key_checks = 1",
        rows.join(", ")
    );
    database.run(&sql).await;
}

/// Gives each parent a distinct new key, which shows exactly which children it has.
fn rename_parents(suffix: usize) -> String {
    format!("SET @n = 0; UPDATE p{suffix} SET id = (@n := @n + 1) ORDER BY id")
}

async fn text_keys_are_followed(sink: Sink) {
    let pair = Pair::new(sink, "text_keys").await;
    let types = [
        ("CHAR(36)", "CHAR(36)"),
        ("VARCHAR(9) COLLATE utf8mb4_bin", "VARCHAR(9) COLLATE utf8mb4_bin"),
        ("CHAR(5) COLLATE utf8mb4_general_ci", "VARCHAR(9) COLLATE utf8mb4_general_ci"),
        ("CHAR(5)", "VARCHAR(9)"),
        ("VARCHAR(5)", "CHAR(9)"),
    ];
    for (suffix, (parent_type, child_type)) in types.into_iter().enumerate() {
        create_tables(&pair.source, suffix, parent_type, child_type).await;
    }
    pair.catch_up(SYNC_ALL).await;
    for suffix in 0..types.len() {
        // The first delete builds the index of variants, and the insert must then extend it.
        let sql = format!(
            "DELETE FROM p{suffix} WHERE id = 'a'; INSERT IGNORE INTO c{suffix} VALUES (100, 'cH'), (101, 'ch  ');
             DELETE FROM p{suffix} WHERE id = 'ch'; UPDATE IGNORE p{suffix} SET id = 'Ü' WHERE id = 'u'"
        );
        pair.source.run(&format!("{sql}; {}", rename_parents(suffix))).await;
    }
    pair.catch_up(SYNC_ALL).await;
    assert_synced(&pair, "@", &["c0", "c1", "c2", "c3", "c4"]).await;
}

/// `COLLATION_PATTERN=.` tests every collation of the server.
#[tokio::test(flavor = "multi_thread")]
async fn live_tables_match_under_each_collation() {
    let default_pattern = "^(utf8mb4_(0900_as_c.|0900_bin|unicode_ci|turkish_ci|danish_ci|roman_ci|cs_0900_ai_ci)|latin1_(german2|swedish)_ci|(latin2|cp1250)_czech_cs|gbk_chinese_ci|utf16_general_ci)$";
    let pattern = std::env::var("COLLATION_PATTERN").unwrap_or_else(|_| default_pattern.to_owned());
    let database = Database::on(&Server::shared("8.4"), "cascade_collations").await;
    let sql = format!(
        "SELECT COLLATION_NAME FROM information_schema.COLLATIONS WHERE COLLATION_NAME REGEXP '{pattern}' AND COLLATION_NAME <> 'binary'"
    );
    let collations: Vec<String> = database.values(&sql).await;
    assert!(!collations.is_empty());
    let context = database.plain("").await;
    for (suffix, collation) in collations.iter().enumerate() {
        let (column_type, table) = (format!("VARCHAR(9) COLLATE {collation}"), format!("c{suffix}"));
        create_tables(&database, suffix, &column_type, &column_type).await;
        let live_table = format!("`{table}$live` /* {collation} */");
        assert_equals_source(&context, &live_table, &database, &table).await;
        database.run(&rename_parents(suffix)).await;
        assert_equals_source(&context, &live_table, &database, &table).await;
    }
}
