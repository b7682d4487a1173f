//! The conditions that reach an index on text lose no row, under any of the server's collations.

use std::sync::Arc;

use datafusion::datasource::MemTable;

use crate::support::{Database, Queries, Server, on_every_version};

on_every_version!(no_collation_loses_a_row);

const STEMS: [&str; 9] = ["a", "c", "Z", "i", "0", "9", "é-l", "s_", "数"];
/// What sorts first or last, what is ignored, and what joins the letter before it.
const ENDINGS: [&str; 18] = [
    "",
    "\0",
    "\t",
    " ",
    "a",
    "h",
    "z",
    "?",
    "\\",
    "~",
    "ÿ",
    "·",
    "\u{301}",
    "龥",
    "\u{fffd}",
    "\u{ffff}",
    "😀",
    "\u{10ffff}",
];

async fn no_collation_loses_a_row(version: &str) {
    let database = Database::on(&Server::shared(version), "collations").await;
    // Of the many that tailor Unicode for a language, those that move or join ASCII letters stand for the rest.
    let chosen = "SELECT COLLATION_NAME FROM information_schema.COLLATIONS WHERE CHARACTER_SET_NAME <> 'binary' AND (IS_DEFAULT = 'Yes' \
                  OR COLLATION_NAME REGEXP '^(utf8(mb.)?|latin1|ascii|gb.*)_(bin|general_ci|unicode.*|0900.*|czech_ci|estonian_ci)$')";
    let collations: Vec<String> = database.values(chosen).await;
    let hex = |text: String| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let values: Vec<_> = STEMS
        .iter()
        .flat_map(|stem| ENDINGS.map(|ending| format!("(_utf8mb4 x'{}')", hex(format!("{stem}{ending}")))))
        .collect();

    let mut filters =
        vec!["s IN ('a?', 'c\\', 'Zÿ', '数', 'a😀', 'i ')".to_owned(), "s > 'Z'".into(), "s <= 'c'".into()];
    filters.extend(["s BETWEEN 'a' AND 'i'".into(), "s >= 'ca' AND s < 'cz'".into()]);
    filters.extend(STEMS.map(|stem| format!("s LIKE '{}%'", stem.replace('_', "\\_"))));
    let context = database.plain("").await;
    for collation in collations {
        let table = format!("DROP TABLE IF EXISTS t; CREATE TABLE t (s VARCHAR(4) COLLATE {collation}, KEY (s))");
        database.run(&format!("SET sql_mode = ''; {table}; INSERT INTO t VALUES {}", values.join(", "))).await;
        let rows = context.try_batches("SELECT s FROM t").await.unwrap();
        let memory = datafusion::prelude::SessionContext::new();
        memory.register_table("t", Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap())).unwrap();
        for filter in &filters {
            let sql = format!("SELECT s FROM t WHERE {filter}");
            let (mut ours, mut expected) = (context.rows(&sql).await, memory.rows(&sql).await);
            ours.sort();
            expected.sort();
            assert_eq!(ours, expected, "{collation}: {filter}");
        }
    }
}
