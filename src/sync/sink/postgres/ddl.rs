//! PostgreSQL's types for MySQL's, and its statements for the steps of a target.

use datafusion::arrow::datatypes::DataType;

use super::table::Table;
use crate::catalog::SHARD_COLUMNS;
use crate::client::quote::list;
use crate::error::{Error, Result};
use crate::sync::checkpoint::digest;
use crate::sync::shape::{Shape, Step, TargetIndex};
use crate::types::{ColumnType, MySqlColumn, TableName, TextKind};

/// PostgreSQL would cut a longer one short in silence.
const MAX_NAME_BYTES: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
/// An entry of an index must fit a third of a page.
const MAX_INDEXED_BYTES: u64 = 2_600;

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn table(name: &TableName) -> String {
    format!("{}.{}", identifier(&name.database), identifier(&name.table))
}

/// Our sessions have no backslash escapes.
fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''").replace('\0', ""))
}

pub(super) fn shard_condition(shard: &TableName) -> String {
    let [database_column, table_column] = SHARD_COLUMNS;
    format!("{database_column} = {} AND {table_column} = {}", text(&shard.database), text(&shard.table))
}

/// Frees the name of an index, such as the generated `t_pkey`, for a table.
pub(super) fn rename_index(index: &TableName) -> String {
    format!("ALTER INDEX {} RENAME TO {}", table(index), index_name(&Shape::unknown(index.clone()), "index"))
}

pub(super) fn check_name(name: &str, place: &TableName) -> Result<()> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    let reason = format!(
        "PostgreSQL keeps only {MAX_NAME_BYTES} bytes of a name, and `{name}` has {}; rename it, in the source or with a route or a projection",
        name.len()
    );
    Err(Error::refused(format!("create {}", place.quoted()), reason))
}

pub(super) fn check_names(shape: &Shape) -> Result<()> {
    if let Some(column) = shape.columns.iter().find(|column| SYSTEM_COLUMNS.contains(&column.name.as_str())) {
        let reason = format!(
            "PostgreSQL keeps the name `{}` for itself; rename the column, in the source or in a projection",
            column.name
        );
        return Err(Error::refused(format!("create {}", shape.name.quoted()), reason));
    }
    [&shape.name.database, &shape.name.table]
        .into_iter()
        .chain(shape.columns.iter().map(|column| &column.name))
        .try_for_each(|name| check_name(name, &shape.name))
}

/// A type that holds every value of the column, and what that reads as.
pub(super) fn column_type(column: &MySqlColumn) -> (String, DataType) {
    let (own, digits) = (column.column_type.arrow(), column.column_type.second_digits());
    let (name, read_as) = match (&column.column_type, &own) {
        (ColumnType::Text(text), _) if text.kind == TextKind::Json => ("jsonb", own),
        (ColumnType::Text(text), _) if text.kind == TextKind::Plain && !column.is_long() && text.max_chars > 0 => {
            return (format!("character varying({})", text.max_chars), own);
        }
        (_, DataType::Utf8View) => ("text", own),
        (_, DataType::Boolean) => ("boolean", own),
        (_, DataType::Int8 | DataType::UInt8 | DataType::Int16) => ("smallint", DataType::Int16),
        (_, DataType::UInt16 | DataType::Int32) => ("integer", DataType::Int32),
        (_, DataType::UInt32 | DataType::Int64) => ("bigint", DataType::Int64),
        (_, DataType::UInt64) => ("numeric(20,0)", DataType::Decimal128(20, 0)),
        (_, DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) => {
            return (format!("numeric({precision},{scale})"), own);
        }
        (_, DataType::Float32) => ("real", own),
        (_, DataType::Float64) => ("double precision", own),
        (_, DataType::Date32) => ("date", own),
        (_, DataType::Timestamp(_, zone)) => {
            return (format!("timestamp({digits}) {} time zone", if zone.is_some() { "with" } else { "without" }), own);
        }
        (ColumnType::Time { .. }, _) => ("interval", own),
        (ColumnType::Vector, _) => ("real[]", own),
        _ => ("bytea", own),
    };
    (name.to_owned(), read_as)
}

fn column(column: &MySqlColumn) -> String {
    format!("{} {}{}", identifier(&column.name), column_type(column).0, if column.nullable { "" } else { " NOT NULL" })
}

fn comment(shape: &Shape, column: &MySqlColumn) -> String {
    format!("COMMENT ON COLUMN {}.{} IS {}", table(&shape.name), identifier(&column.name), text(&column.comment))
}

fn table_comment(shape: &Shape) -> String {
    format!("COMMENT ON TABLE {} IS {}", table(&shape.name), text(&shape.comment))
}

pub(super) fn create(shape: &Shape) -> String {
    let key = (!shape.key.is_empty())
        .then(|| format!("PRIMARY KEY ({})", list(shape.key.iter().map(|part| identifier(&part.name)))));
    let elements: Vec<_> = shape.columns.iter().map(column).chain(key).collect();
    let mut statements = vec![format!("CREATE TABLE {} (\n  {}\n)", table(&shape.name), elements.join(",\n  "))];
    statements.extend((!shape.comment.is_empty()).then(|| table_comment(shape)));
    statements
        .extend(shape.columns.iter().filter(|column| !column.comment.is_empty()).map(|column| comment(shape, column)));
    statements.join(";\n")
}

/// The indexes of a schema share their names with its tables.
fn index_name(shape: &Shape, index: &str) -> String {
    let readable = format!("{}_{index}", shape.name.table);
    identifier(&format!(
        "{}_{}",
        &readable[..readable.floor_char_boundary(MAX_NAME_BYTES - 9)],
        &digest(&[&shape.name.table, index])[..8]
    ))
}

fn create_index(shape: &Shape, index: &TargetIndex) -> Option<String> {
    let columns: Vec<&MySqlColumn> =
        index.columns.iter().map(|part| Some(&shape.columns[shape.position(&part.name)?])).collect::<Option<_>>()?;
    let bytes = columns.iter().map(|column| column.column_type.max_bytes()).fold(0, u64::saturating_add);
    let (unique, names) =
        (if index.unique { "UNIQUE " } else { "" }, list(columns.iter().map(|column| identifier(&column.name))));
    (index.method == "BTREE" && bytes <= MAX_INDEXED_BYTES).then(|| {
        format!(
            "CREATE {unique}INDEX IF NOT EXISTS {} ON {} ({names})",
            index_name(shape, &index.name),
            table(&shape.name)
        )
    })
}

/// `existing` is the target as it is.
pub(super) fn step(shape: &Shape, step: &Step, existing: Option<&Table>) -> String {
    let (name, alter) = (table(&shape.name), |clause: String| format!("ALTER TABLE {} {clause};", table(&shape.name)));
    match step {
        Step::Create => create(shape),
        Step::Drop => format!("DROP TABLE IF EXISTS {name}"),
        Step::Clear(None) => format!("TRUNCATE {name}"),
        Step::Clear(Some(shard)) => format!("DELETE FROM {name} WHERE {}", shard_condition(shard)),
        Step::Add { column: added, fill } => {
            let default = fill.as_deref().map(|value| format!(" DEFAULT {}", text(value))).unwrap_or_default();
            alter(format!("ADD COLUMN {}{default}", column(added)))
                + &alter(format!("ALTER COLUMN {} DROP DEFAULT", identifier(&added.name)))
                + &comment(shape, added)
        }
        Step::Change { column, keeps_values } => {
            let (quoted, new) = (identifier(&column.name), column_type(column).0);
            let old = existing
                .and_then(|table| table.columns.iter().find(|known| known.name == column.name))
                .map_or("", |known| &known.declared);
            let value = match (old, new.as_str()) {
                _ if !keeps_values => " USING NULL".to_owned(),
                ("boolean", _) => format!(" USING {quoted}::integer"),
                _ => String::new(),
            };
            let retype = if old != new || !keeps_values {
                alter(format!("ALTER COLUMN {quoted} TYPE {new}{value}"))
            } else {
                String::new()
            };
            let nulls =
                alter(format!("ALTER COLUMN {quoted} {} NOT NULL", if column.nullable { "DROP" } else { "SET" }));
            nulls + &retype + &comment(shape, column)
        }
        Step::Rename { from, to } => alter(format!("RENAME COLUMN {} TO {}", identifier(from), identifier(to))),
        Step::Remove(column) => alter(format!("DROP COLUMN {}", identifier(column))),
        Step::Arrange => table_comment(shape),
        Step::AddIndexes(indexes) => {
            indexes.iter().filter_map(|index| create_index(shape, index)).collect::<Vec<_>>().join(";")
        }
        Step::DropIndex(index) => {
            format!("DROP INDEX IF EXISTS {}.{}", identifier(&shape.name.database), index_name(shape, index))
        }
    }
}
