//! Asks the server what a reference in a statement leads to: the triggers and cascading children of a table, the
//! tables of a view or a `MERGE` table, and the body of a routine.

use super::ddl::{Dialect, Reference, References, find_merged_tables, find_references, foreign_keys};
use crate::client::{Connection, TextRow, quote};
use crate::error::Result;
use crate::types::TableName;

const ER_NO_DB_ERROR: u16 = 1046;
const ER_SP_DOES_NOT_EXIST: u16 = 1305;
/// Access is denied to a database, a table, a column or a routine, or for lack of a global privilege.
const ACCESS_DENIED_ERRORS: [u16; 5] = [1044, 1142, 1143, 1370, 1227];

#[derive(Clone)]
pub(super) enum Dependencies {
    /// Empty if the object does not exist.
    Known(References),
    /// The account lacks these privileges, in the syntax of `GRANT`.
    Hidden(String),
}

pub(super) async fn read_dependencies(connection: &mut Connection, reference: &Reference) -> Result<Dependencies> {
    let name = reference.name();
    let outcome = match reference {
        Reference::Target(_) => read_table_dependencies(connection, name, true).await,
        Reference::Source(_) => read_table_dependencies(connection, name, false).await,
        Reference::BareFunction(_) if is_built_in(connection, &name.table).await? => {
            Ok(Dependencies::Known(References::new()))
        }
        Reference::BareFunction(_) | Reference::Function(_) => read_routine(connection, "FUNCTION", name).await,
        Reference::Procedure(_) => read_routine(connection, "PROCEDURE", name).await,
    };
    match outcome {
        Err(error) if error.server_code().is_some_and(|code| ACCESS_DENIED_ERRORS.contains(&code)) => {
            Ok(Dependencies::Hidden(format!("SELECT, SHOW VIEW, TRIGGER ON {}", name.quoted())))
        }
        // A word that is taken for a name may also be too long or otherwise invalid.
        Err(error) if error.is_absent() || matches!(error.server_code(), Some(1059 | 1102 | 1103 | 1109)) => {
            Ok(Dependencies::Known(References::new()))
        }
        outcome => outcome,
    }
}

/// The underlying tables of `table`, which are none unless it is a `MERGE` table. `None` if it is hidden or dropped.
pub(super) async fn read_merged_tables(
    connection: &mut Connection,
    table: &TableName,
) -> Result<Option<Vec<TableName>>> {
    match show_create(connection, "TABLE", table).await {
        Ok(row) => Ok(row.map(|row| find_merged_tables(&row.text(1), &table.database))),
        Err(error) if error.server_code().is_some() && !error.may_pass() => Ok(None),
        Err(error) => Err(error),
    }
}

async fn show_create(connection: &mut Connection, kind: &str, name: &TableName) -> Result<Option<TextRow>> {
    Ok(connection.rows(&format!("SHOW CREATE {kind} {}", name.quoted())).await?.pop())
}

async fn read_table_dependencies(
    connection: &mut Connection,
    table: &TableName,
    is_written: bool,
) -> Result<Dependencies> {
    let Some(row) = show_create(connection, "TABLE", table).await? else {
        return Ok(Dependencies::Known(References::new()));
    };
    let definition = row.text(1);
    if row.bytes(row.column("Create View")).is_some() {
        let references = find_references(&definition, &table.database, Dialect::default());
        let resolve = |reference| match reference {
            Reference::Source(name) if is_written => Reference::Target(name),
            other => other,
        };
        return Ok(Dependencies::Known(references.into_iter().map(resolve).collect()));
    }
    if !is_written {
        return Ok(Dependencies::Known(References::new()));
    }
    // Without the privilege, the server lists no trigger and reports no error.
    if !connection.read_grants().await?.has_on_table("TRIGGER", &table.database, &table.table) {
        return Ok(Dependencies::Hidden(format!("TRIGGER ON {}", table.quoted())));
    }
    let mut references = read_trigger_references(connection, table).await?;
    references.extend(find_merged_tables(&definition, &table.database).into_iter().map(Reference::Target));
    references.extend(read_cascading_children(connection, table).await?.into_iter().map(Reference::Target));
    Ok(Dependencies::Known(references))
}

async fn read_trigger_references(connection: &mut Connection, table: &TableName) -> Result<References> {
    let sql = format!(
        "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE EVENT_OBJECT_SCHEMA = {} AND EVENT_OBJECT_TABLE = {}",
        quote::text(&table.database),
        quote::text(&table.table)
    );
    let mut references = References::new();
    for trigger in connection.rows(&sql).await? {
        let row = show_create(connection, "TRIGGER", &TableName::new(&table.database, trigger.text(0))).await?;
        references.extend(row.and_then(|row| parse_program(&row, &table.database)).unwrap_or_default());
    }
    Ok(references)
}

/// Even a server that logs the rows of a foreign key's action does not log them for a statement-format write.
async fn read_cascading_children(connection: &mut Connection, parent: &TableName) -> Result<Vec<TableName>> {
    let sql = format!(
        "SELECT DISTINCT TABLE_SCHEMA, TABLE_NAME FROM information_schema.KEY_COLUMN_USAGE \
         WHERE REFERENCED_TABLE_SCHEMA = {} AND REFERENCED_TABLE_NAME = {}",
        quote::text(&parent.database),
        quote::text(&parent.table)
    );
    let mut children = Vec::new();
    for row in connection.rows(&sql).await? {
        let child = TableName::new(row.text(0), row.text(1));
        let definition = show_create(connection, "TABLE", &child).await?.map(|row| row.text(1)).unwrap_or_default();
        let keys = foreign_keys(&definition, &child.database);
        if keys.map_or(true, |keys| keys.iter().any(|key| key.parent.table.eq_ignore_ascii_case(&parent.table))) {
            children.push(child);
        }
    }
    Ok(children)
}

async fn read_routine(connection: &mut Connection, kind: &str, name: &TableName) -> Result<Dependencies> {
    let references = match show_create(connection, kind, name).await {
        Ok(row) => row.and_then(|row| parse_program(&row, &name.database)),
        // The server gives the same error for a routine that the account may not see.
        Err(error) if error.server_code() == Some(ER_SP_DOES_NOT_EXIST) => {
            let grants = connection.read_grants().await?;
            (grants.has_global("SELECT") || grants.has_global("SHOW_ROUTINE")).then(References::new)
        }
        Err(error) => return Err(error),
    };
    Ok(references.map_or_else(|| Dependencies::Hidden("SELECT ON *.*".to_owned()), Dependencies::Known))
}

/// Parses a row of `SHOW CREATE TRIGGER`, `FUNCTION` or `PROCEDURE`. `None` if it omits the definition.
fn parse_program(row: &TextRow, database: &str) -> Option<References> {
    Some(find_references(&row.optional_text(2)?, database, Dialect::from_sql_mode_names(&row.text(1))))
}

/// Whether the server resolves `word(...)` as anything but a stored function. Nothing is executed.
async fn is_built_in(connection: &mut Connection, word: &str) -> Result<bool> {
    let probe = format!("PREPARE probe FROM {}; DEALLOCATE PREPARE probe", quote::text(&format!("DO {word}()")));
    match connection.query(&probe).await {
        Ok(_) => Ok(true),
        Err(error) => match error.server_code().filter(|_| !error.may_pass()) {
            Some(code) => {
                Ok(![ER_NO_DB_ERROR, ER_SP_DOES_NOT_EXIST].contains(&code) && !ACCESS_DENIED_ERRORS.contains(&code))
            }
            None => Err(error),
        },
    }
}
