//! The writer, given rows with kinds.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use datafusion_mysql::RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
use datafusion_mysql::{MySqlTable, MySqlWriter, RowKind};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Database, Queries, Server, assert_contains, on_every_version};

on_every_version!(any_batching_of_a_changelog_gives_the_same_table);

type Change = (RowKind, String, Option<i32>);

fn batch(changes: &[Change]) -> RecordBatch {
    let keys: ArrayRef = Arc::new(StringArray::from_iter_values(changes.iter().map(|change| &change.1)));
    let values: ArrayRef = Arc::new(changes.iter().map(|change| change.2).collect::<Int32Array>());
    RecordBatch::try_from_iter([("k", keys), ("v", values)]).unwrap()
}

async fn open(database: &Database) -> MySqlWriter {
    let table = database.plain("").await.table_provider("t").await.unwrap();
    table.downcast_ref::<MySqlTable>().unwrap().writer(&batch(&[]).schema()).await.unwrap()
}

async fn apply(writer: &mut MySqlWriter, changes: &[Change]) {
    writer.apply(&batch(changes), &changes.iter().map(|change| change.0).collect::<Vec<_>>()).await.unwrap();
}

/// Changes to a few rows, whose keys change letter case and whose unique values pass from one row to another.
fn history(random: &mut StdRng) -> (Vec<Change>, Vec<String>) {
    let (mut rows, mut changes) = (BTreeMap::<u8, (String, Option<i32>)>::new(), Vec::new());
    for _ in 0..400 {
        let slot = random.random_range(0..6);
        let old = rows.remove(&slot);
        let key = char::from(b"aA"[random.random_range(0..2)] + slot).to_string();
        let value = Some(random.random_range(0..8)).filter(|value| rows.values().all(|row| row.1 != Some(*value)));
        let new = (old.is_none() || random.random_bool(0.7)).then_some((key, value));
        let kinds = if old.is_some() && new.is_some() { (UpdateBefore, UpdateAfter) } else { (Delete, Insert) };
        changes.extend(old.map(|(key, value)| (kinds.0, key, value)));
        changes.extend(new.clone().map(|(key, value)| (kinds.1, key, value)));
        rows.extend(new.map(|row| (slot, row)));
    }
    let mut rows: Vec<_> = rows
        .values()
        .map(|(key, value)| format!("{key}|{}", value.map_or("NULL".into(), |value| value.to_string())))
        .collect();
    rows.sort();
    (changes, rows)
}

async fn any_batching_of_a_changelog_gives_the_same_table(version: &str) {
    let database = Database::on(&Server::shared(version), "changelog").await;
    let random = &mut StdRng::seed_from_u64(7);
    for keys in [", PRIMARY KEY (k)", ", PRIMARY KEY (k), UNIQUE (v)", ", one INT DEFAULT 1, UNIQUE (v)", ""] {
        for longest_run in [1, 7, 1_000] {
            database.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k CHAR(1) NOT NULL, v INT{keys})")).await;
            let ((changes, expected), mut writer) = (history(random), open(&database).await);
            let mut rest = changes.as_slice();
            while !rest.is_empty() {
                let run = rest.split_off(..random.random_range(1..=longest_run).min(rest.len())).unwrap();
                apply(&mut writer, run).await;
                if random.random_bool(0.5) {
                    writer.commit().await.unwrap();
                }
            }
            writer.commit().await.unwrap();
            assert_eq!(
                database.plain("").await.rows("SELECT k, v FROM t ORDER BY k").await,
                expected,
                "{keys}, {longest_run}"
            );
        }
    }
}

#[tokio::test]
async fn changes_show_at_the_commit_and_not_before() {
    let database = Database::new("commits").await;
    database.run("CREATE TABLE t (k CHAR(1), v INT, PRIMARY KEY (k, v), kept INT DEFAULT 0); INSERT INTO t VALUES ('a', 1, 5), ('b', 1, 5)").await;
    let rows = async || database.values::<String>("SELECT CONCAT(k, v, kept) FROM t ORDER BY k").await;
    let change = |kind, key: &str| (kind, key.to_owned(), Some(1));
    let mut writer = open(&database).await;

    // A changelog's insert of a key that exists replaces the row.
    apply(&mut writer, &[change(Insert, "a"), change(Delete, "b"), change(Delete, "z")]).await;
    writer.insert(&batch(&[change(Insert, "b")])).await.unwrap();
    assert_eq!(rows().await, ["a15", "b15"]);
    writer.commit().await.unwrap();
    assert_eq!(rows().await, ["a15", "b10"]);

    apply(&mut writer, &[change(Delete, "a"), change(Insert, "too long")]).await;
    assert_contains(writer.commit().await.unwrap_err().to_string(), "too long for column 'k'");
    assert_contains(writer.commit().await.unwrap_err().to_string(), "open another");
    open(&database).await.insert(&batch(&[change(Insert, "c")])).await.unwrap();
    assert_eq!(rows().await, ["a15", "b10"]);
}

on_every_version!(keyless_retractions_delete_one_equal_row_each);

async fn keyless_retractions_delete_one_equal_row_each(version: &str) {
    let database = Database::on(&Server::shared(version), "keyless_retractions").await;
    database.create_numbers(3_000).await;
    // Row n is there 1 + n % 4 times, and so are others that differ from it only in a NULL or in letter case.
    database
        .run(
            "CREATE TABLE t (k VARCHAR(9), v INT);
             INSERT INTO t SELECT CONCAT(ELT(variant.n + 1, 'a', 'A', 'a'), a.n), IF(variant.n = 2, NULL, 0)
               FROM numbers a JOIN numbers variant ON variant.n < 3 JOIN numbers copy ON copy.n < 4 AND copy.n <= a.n % 4",
        )
        .await;
    let retract = |n: usize| vec![(Delete, format!("a{n}"), Some(0)); (1 + n % 4).min(3)];
    let mut writer = open(&database).await;
    apply(&mut writer, &(0..3_000).flat_map(retract).collect::<Vec<_>>()).await;
    writer.commit().await.unwrap();
    let counts = "SELECT CONCAT_WS('|', SUM(v = 0 AND ASCII(k) = 97), SUM(ASCII(k) = 65), SUM(v IS NULL),
                  SUM(v = 0 AND ASCII(k) = 97 AND SUBSTRING(k, 2) % 4 = 3)) FROM t";
    assert_eq!(database.value::<String>(counts).await, "750|7500|7500|750");

    apply(&mut writer, &[3, 4, 7].map(|n| (Delete, format!("a{n}"), Some(0)))).await;
    assert_contains(writer.commit().await.unwrap_err().to_string(), "no row with the same values: `k` = 'a4', `v` = 0");
    assert_eq!(database.value::<String>(counts).await, "750|7500|7500|750");
}

#[tokio::test(flavor = "multi_thread")]
async fn keyless_retractions_do_not_scan_the_table_for_each_row() {
    const ROW_COUNT: u64 = 20_000;
    let database = Database::on(&Server::private("8.4", &[]), "keyless_scans").await;
    database.create_numbers(ROW_COUNT).await;
    database.run("CREATE TABLE t (k VARCHAR(9), v INT) SELECT 'a' AS k, n AS v FROM numbers").await;
    let changes: Vec<Change> = (0..2_000).map(|n| (Delete, "a".to_owned(), Some(10 * n))).collect();
    for (index, changes, max_reads) in
        [("", &changes[1..], 2 * ROW_COUNT), ("CREATE INDEX v ON t (v)", &changes[..1], 100)]
    {
        database.run(&format!("DO 0; {index}")).await;
        let mut writer = open(&database).await;
        let reads_before = database.status("Innodb_rows_read").await;
        apply(&mut writer, changes).await;
        writer.commit().await.unwrap();
        assert!(database.status("Innodb_rows_read").await - reads_before < max_reads);
    }
    assert_eq!(database.value::<u64>("SELECT COUNT(*) FROM t WHERE v % 10 <> 0").await, 18_000);
    assert_eq!(database.value::<u64>("SELECT COUNT(*) FROM t").await, 18_000);
}

#[tokio::test(flavor = "multi_thread")]
async fn swapping_unique_values_keeps_children_and_unwritten_columns() {
    let database = Database::new("swapped_values").await;
    database
        .run(
            "CREATE TABLE t (k CHAR(1) PRIMARY KEY, v INT UNIQUE, note INT); INSERT INTO t VALUES ('a', 1, 10), ('b', 2, 20);
             CREATE TABLE child (k CHAR(1), FOREIGN KEY (k) REFERENCES t (k) ON DELETE CASCADE); INSERT INTO child VALUES ('a'), ('b')",
        )
        .await;
    let update = |(key, old, new): (&str, i32, i32)| {
        [(UpdateBefore, key.to_owned(), Some(old)), (UpdateAfter, key.to_owned(), Some(new))]
    };
    let mut writer = open(&database).await;
    apply(&mut writer, &[("a", 1, 3), ("b", 2, 1), ("a", 3, 2)].map(update).concat()).await;
    writer.commit().await.unwrap();
    let joined = "SELECT CONCAT_WS('|', k, v, note) FROM t JOIN child USING (k) ORDER BY k";
    assert_eq!(database.values::<String>(joined).await, ["a|2|10", "b|1|20"]);

    apply(&mut writer, &[("a", 2, 1), ("b", 1, 2)].map(update).concat()).await;
    assert_contains(writer.commit().await.unwrap_err().to_string(), "Duplicate entry");
    assert_eq!(database.values::<String>(joined).await, ["a|2|10", "b|1|20"]);
}
