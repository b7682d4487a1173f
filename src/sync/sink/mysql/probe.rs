//! Asks MySQL whether target tables have rows.

use super::ddl::shard_condition;
use crate::client::Connection;
use crate::error::{Error, Result};
use crate::sync::sink::{ProbeMode, Scope, missing_table};

/// The account may not read the table or a column, or `MAX_EXECUTION_TIME` has passed.
const UNREADABLE_ERRORS: [u16; 3] = [1142, 1143, 3024];

pub(super) async fn has_rows(
    connection: &mut Connection,
    scopes: &[Scope],
    mode: ProbeMode,
) -> Result<Vec<Option<bool>>> {
    let statements: Vec<String> = scopes.iter().map(|scope| format_probe(scope, mode)).collect();
    let is_unreadable = |error: &Error| error.server_code().is_some_and(|code| UNREADABLE_ERRORS.contains(&code));
    match connection.query(&statements.join("; ")).await {
        Ok(results) => return Ok(results.iter().map(|rows| Some(!rows.is_empty())).collect()),
        Err(error) if error.is_absent() || is_unreadable(&error) => {}
        Err(error) => return Err(error),
    }
    // The first error ends a batch of statements, so each runs alone.
    let mut results = Vec::new();
    for (scope, sql) in scopes.iter().zip(&statements) {
        results.push(match connection.rows(sql).await {
            Ok(rows) => Some(!rows.is_empty()),
            Err(error) if error.is_absent() => return Err(missing_table(&scope.table)),
            Err(error) if is_unreadable(&error) => None,
            Err(error) => return Err(error),
        });
    }
    Ok(results)
}

fn format_probe(scope: &Scope, mode: ProbeMode) -> String {
    let table = scope.table.quoted();
    let hint = if mode == ProbeMode::Idle { "/*+ MAX_EXECUTION_TIME(1000) */ " } else { "" };
    match &scope.shard {
        // A locking read would also lock the gap into which another job appends the preceding shard's rows.
        Some(shard) => format!("SELECT {hint}1 FROM {table} WHERE {} LIMIT 1", shard_condition(shard)),
        // The lock orders the transaction before or after a concurrent DELETE of all rows.
        None if mode == ProbeMode::BeforeWrite => format!("SELECT 1 FROM {table} LIMIT 1 LOCK IN SHARE MODE"),
        None => format!("SELECT {hint}1 FROM {table} LIMIT 1"),
    }
}
