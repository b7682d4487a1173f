//! Whether a target's columns can hold a source's, and which would.

use datafusion::arrow::datatypes::DataType;

use super::key_fit::KeyColumn;
use super::shape::Shape;
use super::sink::{Described, Destination};
use crate::cdc::column_of_type;
use crate::client::quote;
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::types::{ColumnType, MySqlColumn, TableName, TextKind, common_field, declaration_for, same_name, widens_to};

/// Whether two columns differ in more than what a definition from DDL leaves unknown.
pub(super) fn is_retyped(first: &MySqlColumn, second: &MySqlColumn) -> bool {
    let kind = |column: &MySqlColumn| column.declared_type.split(['(', ' ']).next().map(str::to_owned);
    match (&first.column_type, &second.column_type) {
        (ColumnType::Text(a), ColumnType::Text(b)) => {
            let is_same_collation = a.collation.is_empty() || b.collation.is_empty() || a.collation == b.collation;
            first.declared_type != second.declared_type || first.charset() != second.charset() || !is_same_collation
        }
        (ColumnType::Binary { .. }, ColumnType::Binary { .. }) => first.declared_type != second.declared_type,
        (a, b) => a != b || (*a != ColumnType::Geometry && kind(first) != kind(second)),
    }
}

/// A column of a merged target that also holds the values of a shard's.
pub(super) fn widened(
    current: &MySqlColumn,
    shard: &MySqlColumn,
    source: &TableName,
    shape: &Shape,
) -> Result<MySqlColumn> {
    use ColumnType::{Binary, DateTime, Text, Time, Timestamp};
    let (is_key, digits) =
        (shape.is_key(&current.name), current.column_type.second_digits().max(shard.column_type.second_digits()));
    let as_text = |column: &MySqlColumn| match &column.column_type {
        Text(text) if !column.is_long() || is_key => Some(text.max_chars.min(u16::MAX.into())),
        Text(_) => Some(u64::MAX),
        other => (other.arrow().is_integer() || other.arrow().is_decimal()).then_some(70),
    };
    let declared = match (&current.column_type, &shard.column_type) {
        _ if !is_retyped(current, shard) => return Ok(current.clone()),
        (Binary { max_bytes: a }, Binary { max_bytes: b }) => {
            Some(if a.max(b) <= &3_072 { format!("VARBINARY({})", a.max(b)) } else { "LONGBLOB".to_owned() })
        }
        (DateTime { .. }, DateTime { .. } | ColumnType::Date) | (ColumnType::Date, DateTime { .. }) => {
            Some(format!("DATETIME({digits})"))
        }
        (Timestamp { .. }, Timestamp { .. }) => Some(format!("TIMESTAMP({digits})")),
        (Time { .. }, Time { .. }) => Some(format!("TIME({digits})")),
        (Text(_), _) | (_, Text(_)) => as_text(current).zip(as_text(shard)).map(|(a, b)| {
            let collation = match (&current.column_type, &shard.column_type) {
                (Text(a), Text(b))
                    if a.collation == b.collation && a.kind != TextKind::Json && !a.collation.is_empty() =>
                {
                    &a.collation
                }
                _ => "utf8mb4_0900_bin",
            };
            let length = a.max(b).max(1);
            format!(
                "{} COLLATE {collation}",
                if length <= 4_096 { format!("VARCHAR({length})") } else { "LONGTEXT".to_owned() }
            )
        }),
        (ColumnType::Flag, other) | (other, ColumnType::Flag) if other.arrow().is_integer() => {
            Some("BIGINT".to_owned())
        }
        _ => common_field(&current.field(), &shard.field()).and_then(|field| declaration_for(&field, is_key)),
    };
    let column = declared.and_then(|declared| column_of_type(&current.name, &declared, &MySqlOptions::new("", "")));
    let column = column.ok_or_else(|| Error::ShardClash {
        column: current.name.clone(),
        first: format!("{} in {}", current.declared_type, shape.name.quoted()),
        second: format!("{} in {}", shard.declared_type, source.quoted()),
    })?;
    let column = MySqlColumn { nullable: current.nullable, comment: current.comment.clone(), ..column };
    Ok(if is_retyped(current, &column) { column } else { current.clone() })
}

/// Why a table that is there already cannot stand for the shape, if it cannot.
pub(super) fn misfit(shape: &Shape, table: &Described, destination: &dyn Destination) -> Option<String> {
    let target_key = table.keys.first().map_or(&[][..], Vec::as_slice);
    // A key that the server generates does not restrict the rows of a source without one.
    let is_surrogate = shape.key.is_empty() && target_key.iter().all(|part| shape.position(&part.name).is_none());
    let is_free = is_surrogate || (target_key.is_empty() && destination.traits().takes_any_key);
    if !is_free && (shape.key.len() != target_key.len() || !target_key.iter().all(|part| shape.is_key(&part.name))) {
        let [actual, expected] = [target_key, &shape.key].map(|key| quote::list(key.iter().map(|part| &part.name)));
        return Some(format!("its key is ({actual}), and must be ({expected})"));
    }
    let key_columns = KeyColumn::from_key(table, target_key);
    if let Some(extra) =
        table.columns.iter().find(|column| column.is_required && shape.position(&column.name).is_none())
    {
        return Some(format!("its column `{}` needs a value, and the source has none for it", extra.name));
    }
    shape.columns.iter().find_map(|column| {
        let Some(found) = table.column(&column.name) else {
            return Some(format!("it lacks the column `{}`", column.name));
        };
        let (own, stored) = (column.column_type.arrow(), destination.stored_type(column));
        let is_alike = |kind: fn(&DataType) -> bool| kind(&own) && kind(&found.data_type);
        let holds = stored == found.data_type
            || widens_to(&own, &found.data_type)
            || is_alike(DataType::is_string)
            || is_alike(DataType::is_binary);
        let is_reshaped = |declared: &String| {
            *declared != column.declared_type
                && !(declared.starts_with("char(") && column.declared_type.starts_with("char("))
        };
        let is_shorter = |length: u64| matches!(&column.column_type, ColumnType::Text(text) if text.max_chars > length);
        let problem = match () {
            () if !holds => format!("is read as {}, and cannot hold {}", found.data_type, column.declared_type),
            () if found.digits < column.column_type.second_digits() => {
                "has fewer digits for a second than the source's".to_owned()
            }
            () if found.reshaping.as_ref().is_some_and(is_reshaped) || found.max_chars.is_some_and(is_shorter) => {
                format!("has a type that could change a value of {}", column.declared_type)
            }
            () => {
                let part = shape.key.iter().find(|part| same_name(&part.name, &column.name))?;
                let key_column = key_columns.iter().find(|key_column| key_column.column.name == found.name)?;
                return key_column.check(column, part.prefix).err();
            }
        };
        Some(format!("its column `{}` {problem}", column.name))
    })
}
