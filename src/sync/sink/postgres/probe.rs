//! Asks PostgreSQL whether target tables have rows.

use std::sync::Arc;

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::error::SqlState;

use super::connect::Connection;
use super::ddl::{self, identifier};
use super::table::Table;
use crate::client::quote::list;
use crate::error::{Error, Result};
use crate::sync::sink::{ProbeMode, Scope};

/// `tables` has the table of each scope.
pub(super) async fn has_rows(
    connection: &Connection,
    scopes: &[Scope],
    tables: &[Arc<Table>],
    mode: ProbeMode,
) -> Result<Vec<Option<bool>>> {
    let setup = if mode == ProbeMode::Idle { "SET LOCAL lock_timeout = '1s'; " } else { "" };
    let statements: String = scopes.iter().zip(tables).map(|(scope, table)| format_probe(scope, table)).collect();
    let messages = match connection.client.simple_query(&format!("{setup}{statements}")).await {
        Ok(messages) => messages,
        Err(error) => {
            let cause = connection.options.explain(&error);
            return match error.code() {
                Some(&SqlState::LOCK_NOT_AVAILABLE) if mode == ProbeMode::Idle => Ok(vec![None; scopes.len()]),
                Some(&SqlState::UNDEFINED_TABLE | &SqlState::UNDEFINED_OBJECT | &SqlState::INVALID_SCHEMA_NAME) => {
                    Err(Error::target_changed(cause.to_string()))
                }
                _ => Err(cause),
            };
        }
    };
    let rows = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    rows.zip(tables)
        .map(|(row, table)| {
            if row.get(0) != Some(table.row_type.to_string().as_str()) {
                return Err(Error::target_changed(format!("{} was recreated", table.name.quoted())));
            }
            Ok(table.is_readable.then(|| row.get(1).is_some()))
        })
        .collect()
}

/// Selects the OID of the table's row type, and a value that is NULL if the scope is empty.
fn format_probe(scope: &Scope, table: &Table) -> String {
    let name = ddl::table(&table.name);
    let filter = scope.shard.as_ref().map(|shard| format!(" WHERE {}", ddl::shard_condition(shard)));
    // A sequential scan would pass over the dead tuples and the other shards that precede the first match.
    let order = table.keys.first().map(|key| format!(" ORDER BY {}", list(key.iter().map(|name| identifier(name)))));
    let first_row = match table.is_readable {
        true => format!("(SELECT 1 FROM {name}{}{} LIMIT 1)", filter.unwrap_or_default(), order.unwrap_or_default()),
        false => "NULL".to_owned(),
    };
    format!("SELECT pg_typeof(NULL::{name})::oid, {first_row};")
}
