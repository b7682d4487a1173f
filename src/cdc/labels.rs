//! Finds the labels of an `ENUM` or a `SET` that the server's metadata may have garbled, by storing
//! each in a temporary table or, without that privilege, in the rows that have them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::capture::Capture;
use super::ddl::labels_of;
use super::schema::TableSchema;
use crate::error::{Error, Result};
use crate::types::{ColumnType, MySqlColumn, TableName, TextKind};

/// A busy server always has a commit in flight, but ours is long done by then.
const COMMIT_PATIENCE: Duration = Duration::from_secs(2);

/// A change is in the binlog before a query can see it.
pub(super) async fn wait_for_commits(capture: &Capture) -> Result<()> {
    let (mut connection, start) = (capture.client.connection().await?, Instant::now());
    while connection.commits_in_flight().await? > 0 && start.elapsed() < COMMIT_PATIENCE {
        tokio::time::sleep(start.elapsed()).await;
    }
    Ok(())
}

pub(super) async fn recover_labels(capture: &Capture, table: &TableName, schema: &mut TableSchema) -> Result<()> {
    for column in schema.columns.iter_mut().filter(|column| capture.reads(&column.definition.name)) {
        let unknown: Vec<usize> = (0..column.labels.len()).filter(|index| column.labels[*index].is_none()).collect();
        if unknown.is_empty() {
            continue;
        }
        let found = match read_from_temporary_table(capture, table, &column.definition, &unknown).await {
            Err(error @ Error::Server { .. }) if !error.may_pass() => {
                read_from_rows(capture, table, &column.definition, &unknown).await?
            }
            outcome => outcome?,
        };
        // The table may have been altered since.
        let garbled = labels_of(&column.definition.declared_type).unwrap_or_default();
        for (index, label) in found {
            if garbled.get(index) == Some(&label.replace(|c| c > '\u{ffff}', "?")) {
                column.labels[index] = Some(label);
            }
        }
    }
    Ok(())
}

fn is_set(column: &MySqlColumn) -> bool {
    matches!(&column.column_type, ColumnType::Text(text) if text.kind == TextKind::Set)
}

/// The number that the server stores for the label at `index`.
fn get_stored_number(column: &MySqlColumn, index: usize) -> u64 {
    if is_set(column) { 1 << index.min(63) } else { index as u64 + 1 }
}

/// The temporary table is private to its session, and is not logged.
async fn read_from_temporary_table(
    capture: &Capture,
    table: &TableName,
    column: &MySqlColumn,
    indexes: &[usize],
) -> Result<HashMap<usize, String>> {
    let mut connection = capture.client.connection().await?;
    // MySQL 5.7 logs the drop of a temporary table also in row format.
    let setup = if connection.facts().is_mysql_from((8, 0, 0)) { "DO 0" } else { "SET sql_log_bin = 0" };
    let temporary = TableName::new(&table.database, "_datafusion_mysql_labels").quoted();
    let rows: Vec<_> =
        indexes.iter().map(|index| format!("({index}, {})", get_stored_number(column, *index))).collect();
    let sql = format!(
        "{setup}; CREATE TEMPORARY TABLE {temporary} (id INT PRIMARY KEY) SELECT 0 AS id, {} AS label FROM {} LIMIT 0; \
         INSERT INTO {temporary} (id, label) VALUES {}; SELECT id, label FROM {temporary}; DROP TEMPORARY TABLE {temporary}",
        column.quoted(),
        table.quoted(),
        rows.join(", ")
    );
    // After `begin` without a commit, the connection is closed instead of returning to the pool with this state.
    let results = connection.begin(&sql).await?;
    Ok(results.iter().flatten().filter_map(|row| Some((row.number(0)?, row.optional_text(1)?))).collect())
}

async fn read_from_rows(
    capture: &Capture,
    table: &TableName,
    column: &MySqlColumn,
    indexes: &[usize],
) -> Result<HashMap<usize, String>> {
    let (name, from) = (column.quoted(), table.quoted());
    let mut found = HashMap::new();
    for index in indexes {
        let number = get_stored_number(column, *index);
        let sql = match is_set(column) {
            // Among the labels of a value, it comes after as many as the value has lower bits.
            true => format!(
                "SELECT SUBSTRING_INDEX(SUBSTRING_INDEX({name}, ',', BIT_COUNT({name} & {})), ',', -1) FROM {from} WHERE {name} & {number} LIMIT 1",
                number | (number - 1)
            ),
            false => format!("SELECT {name} FROM {from} WHERE {name} + 0 = {number} LIMIT 1"),
        };
        found.extend(capture.client.rows(&sql).await?.pop().and_then(|row| Some((*index, row.optional_text(0)?))));
    }
    Ok(found)
}
