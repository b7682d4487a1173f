//! Runs DDL on a job's target table in a time zone that keeps its values and indexes right.

use crate::client::{Connection, quote};
use crate::error::Result;
use crate::types::{ColumnDefault, MySqlColumn, TableDef};

/// `table` is the table before the statement, if it exists. `columns` are the definitions that `sql` may state, whose
/// `TIMESTAMP` defaults are in UTC.
pub(crate) async fn alter_table(
    connection: &mut Connection,
    table: Option<&TableDef>,
    columns: &[MySqlColumn],
    sql: &str,
) -> Result<()> {
    let evaluates_locally = |table: &&TableDef| !table.time_zone.is_utc() && table.has_generated_values();
    let Some(table) = table.filter(evaluates_locally) else { return connection.query(sql).await.map(drop) };
    // A rebuild computes generated columns and their indexes again.
    connection.query_in_server_zone(sql).await?;
    // That has read the defaults as local times. Setting one again changes only the metadata.
    for column in columns.iter().filter(|column| column.column_type.is_timestamp()) {
        let Some(ColumnDefault::Value(default)) = &column.default else { continue };
        let (name, literal) = (column.quoted(), quote::plain_text(default));
        if sql.contains(&format!("{name} {}", column.declared_type)) {
            connection
                .query(&format!("ALTER TABLE {} ALTER COLUMN {name} SET DEFAULT {literal}", table.quoted()))
                .await?;
        }
    }
    Ok(())
}
