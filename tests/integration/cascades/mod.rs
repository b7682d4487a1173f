//! Foreign-key actions that the binlog does not show, in streams, jobs and live tables.

mod collations;
mod crashes;
mod graphs;
mod jobs;
mod streams;
mod upgrades;

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{Database, Follower, Pair, Queries};

const SYNC_ALL: &str = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";

/// A table's rows as the driver reads them: sorted, with cells joined by `|`.
async fn read_source_rows(database: &Database, table: &str) -> Vec<String> {
    let columns = "SELECT CONCAT('IFNULL(CONVERT(`', COLUMN_NAME, '` USING utf8mb4) COLLATE utf8mb4_bin, ''NULL'')') FROM information_schema.COLUMNS";
    let condition = format!("TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{table}' ORDER BY ORDINAL_POSITION");
    let cells: Vec<String> = database.values(&format!("{columns} WHERE {condition}")).await;
    sort_rows(database.values(&format!("SELECT CONCAT_WS('|', {}) FROM {table}", cells.join(", "))).await)
}

fn sort_rows(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// Checks that `copy`, a table name in `context`, has the rows of the source's `table`.
async fn assert_equals_source(context: &impl Queries, copy: &str, database: &Database, table: &str) {
    let actual = sort_rows(context.rows(&format!("SELECT * FROM {copy}")).await);
    assert_eq!(actual, read_source_rows(database, table).await, "{copy}");
}

async fn assert_synced(pair: &Pair, target_database: &str, tables: &[&str]) {
    let session = pair.session("").await;
    for table in tables {
        assert_equals_source(&session, &pair.expand(&format!("t.{target_database}.{table}")), &pair.source, table)
            .await;
    }
}

/// Replays a table's `$changes`, and checks that the changelog is strict.
struct Changelog {
    table: String,
    stream: Follower,
    row_counts: BTreeMap<String, usize>,
    /// The number of leading columns that are the primary key.
    key_length: usize,
    keys: BTreeSet<String>,
    is_in_update: bool,
}

impl Changelog {
    async fn start(context: &impl Queries, table: &str, key_length: usize) -> Self {
        let sql = format!("SELECT * EXCEPT (_op_ts, _position) FROM `{table}$changes`");
        let stream = Follower::start(context, &sql).await;
        Self {
            table: table.to_owned(),
            stream,
            row_counts: BTreeMap::new(),
            key_length,
            keys: BTreeSet::new(),
            is_in_update: false,
        }
    }

    fn list_rows(&self) -> Vec<String> {
        self.row_counts.iter().flat_map(|(row, count)| vec![row.clone(); *count]).collect()
    }

    /// Reads changes until the replayed rows are those of the source.
    async fn catch_up(&mut self, database: &Database) {
        let expected = read_source_rows(database, &self.table).await;
        while self.list_rows() != expected {
            let mut cells = self.stream.next().await.unwrap();
            let operation = cells.pop().unwrap();
            let (row, key) = (cells.join("|"), cells[..self.key_length].join("|"));
            let context = format!("{operation} {row} in {}", self.table);
            assert_eq!(self.is_in_update, operation == "+U", "{context}");
            self.is_in_update = operation == "-U";
            let count = self.row_counts.entry(row).or_default();
            if operation.starts_with('+') {
                assert!(self.keys.insert(key) || self.key_length == 0, "duplicate key: {context}");
                *count += 1;
            } else {
                self.keys.remove(&key);
                *count = count.checked_sub(1).unwrap_or_else(|| panic!("unknown row: {context}"));
            }
        }
    }
}

/// The rows that remain of a history table's changes, each of which is `operation|row`.
fn replay_history(changes: &[String]) -> Vec<String> {
    let mut counts = BTreeMap::<&str, isize>::new();
    for change in changes {
        *counts.entry(&change[3..]).or_default() += if change.starts_with('+') { 1 } else { -1 };
    }
    let repeat_row = |(row, count): (&str, isize)| vec![row.to_owned(); count.try_into().expect(row)];
    counts.into_iter().flat_map(repeat_row).collect()
}
