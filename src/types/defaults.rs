//! The defaults that `information_schema` garbles.

use std::sync::{Arc, LazyLock};

use regex::Regex;

use super::{ColumnDefault, ColumnType, MySqlColumn, TableDef};
use crate::client::{Client, Connection, TextRow, quote};
use crate::error::{Error, Result};

static SHOWN_DEFAULT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"^[ \w]*? DEFAULT (?:0x([0-9A-F]+)|'((?:[^'\\]|''|\\.)*)')").ok());

/// Asks the server itself for the defaults that its metadata garbles.
pub(crate) async fn read_garbled_defaults(client: &Arc<Client>, table: &mut TableDef) -> Result<()> {
    let quoted = table.quoted();
    let garbled: Vec<_> =
        table.columns.iter_mut().filter(|column| column.default == Some(ColumnDefault::Unreadable)).collect();
    if garbled.is_empty() {
        return Ok(());
    }
    let defaults = quote::list(garbled.iter().map(|column| match column.column_type {
        ColumnType::Binary { .. } => format!("CONCAT('0x', HEX(DEFAULT(t.{})))", column.quoted()),
        _ => format!("DEFAULT(t.{})", column.quoted()),
    }));
    let asked = format!("SELECT {defaults} FROM (SELECT 1) AS one LEFT JOIN {quoted} AS t ON TRUE LIMIT 1");
    let mut connection = client.connection().await?;
    let asked = first_row(&mut connection, &asked).await?;
    let answers: Vec<_> = (0..garbled.len()).map(|index| asked.as_ref()?.optional_text(index)).collect();
    // Without a row, the default of a NOT NULL column is NULL too.
    let shown = match answers.contains(&None) {
        true => first_row(&mut connection, &format!("SHOW CREATE TABLE {quoted}")).await?.map(|row| row.text(1)),
        false => None,
    };
    let has_hexadecimal = connection.facts().is_mysql_from((8, 4, 0));
    for (column, answer) in garbled.into_iter().zip(answers) {
        if let Some(default) = answer.or_else(|| shown_default(shown.as_deref()?, column, has_hexadecimal)) {
            column.default = Some(ColumnDefault::Value(default));
        }
    }
    Ok(())
}

/// An account with grants on columns may be refused one statement and not the other.
async fn first_row(connection: &mut Connection, sql: &str) -> Result<Option<TextRow>> {
    match connection.rows(sql).await {
        Err(Error::Server { .. }) => Ok(None),
        rows => rows.map(|mut rows| rows.pop()),
    }
}

/// In the text of `SHOW CREATE TABLE`. A server has either hexadecimal or `?` for what it cannot print.
fn shown_default(create_table: &str, column: &MySqlColumn, has_hexadecimal: bool) -> Option<String> {
    let (_, rest) = create_table.split_once(&format!("\n  {} {}", column.quoted(), column.declared_type))?;
    let found = SHOWN_DEFAULT.as_ref()?.captures(rest)?;
    let bytes: Vec<u8> = match (found.get(1), found.get(2)) {
        (Some(digits), _) => quote::from_hexadecimal(digits.as_str())?,
        (_, text) => unescaped(text?.as_str())
            .into_bytes()
            .into_iter()
            .map(|byte| Some(byte).filter(|byte| has_hexadecimal || *byte != b'?'))
            .collect::<Option<_>>()?,
    };
    match &column.column_type {
        ColumnType::Text(text) => {
            String::from_utf8(bytes).ok().filter(|_| found.get(1).is_none() || text.charset == "utf8mb4")
        }
        ColumnType::Timestamp { .. } => String::from_utf8(bytes).ok(),
        _ => Some(bytes.iter().fold("0x".to_owned(), |digits, byte| format!("{digits}{byte:02X}"))),
    }
}

fn unescaped(text: &str) -> String {
    let parts = text
        .split(r"\\")
        .map(|part| part.replace(r"\0", "\0").replace(r"\n", "\n").replace(r"\r", "\r").replace("''", "'"));
    parts.collect::<Vec<_>>().join(r"\")
}
