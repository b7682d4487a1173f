//! Delta Lake's types for MySQL's, and the actions that define a table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use serde_json::{Value, json};
use url::Url;

use crate::client::quote;
use crate::sync::shape::Shape;
use crate::types::MySqlColumn;

/// The property in which a table names its key.
pub(super) const KEY: &str = "datafusion-mysql.primary-key";
const COMMENT: &str = "comment";

/// Delta has no unsigned integer, no time and no decimal of over 38 digits.
pub(super) fn field(column: &MySqlColumn) -> Field {
    let data_type = match column.column_type.arrow() {
        DataType::UInt8 => DataType::Int16,
        DataType::UInt16 => DataType::Int32,
        DataType::UInt32 | DataType::Duration(_) | DataType::Time64(_) => DataType::Int64,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::Utf8View | DataType::Decimal256(..) => DataType::Utf8,
        DataType::List(_) => DataType::List(Arc::new(Field::new("element", DataType::Float32, true))),
        same => same,
    };
    let comment = (!column.comment.is_empty()).then(|| (COMMENT.to_owned(), column.comment.clone()));
    Field::new(&column.name, data_type, column.nullable).with_metadata(HashMap::from_iter(comment))
}

fn type_of(field: &Field) -> Value {
    json!(match field.data_type() {
        DataType::Boolean => "boolean",
        DataType::Int8 => "byte",
        DataType::Int16 => "short",
        DataType::Int32 => "integer",
        DataType::Int64 => "long",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(_, None) => "timestamp_ntz",
        DataType::Timestamp(..) => "timestamp",
        DataType::Binary => "binary",
        DataType::Decimal128(precision, scale) => return json!(format!("decimal({precision},{scale})")),
        DataType::List(element) =>
            return json!({"type": "array", "elementType": type_of(element), "containsNull": element.is_nullable()}),
        _ => "string",
    })
}

/// Whether we can write the type, and write it back into a definition.
pub(super) fn is_known(field: &Field) -> bool {
    match field.data_type() {
        DataType::List(element) => is_known(element),
        other => *other == DataType::Utf8 || type_of(field) != "string",
    }
}

pub(super) fn schema_string(schema: &Schema) -> String {
    let field = |field: &Arc<Field>| json!({"name": field.name(), "type": type_of(field), "nullable": field.is_nullable(), "metadata": field.metadata()});
    json!({"type": "struct", "fields": schema.fields().iter().map(field).collect::<Vec<_>>()}).to_string()
}

pub(super) fn needs_features(schema: &Schema) -> bool {
    schema.fields().iter().any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)))
}

/// Writer version 2 implies the first two. Version 7 must list them, and `NOT NULL` is an invariant.
pub(super) const WRITER_FEATURES: [&str; 3] = ["appendOnly", "invariants", "timestampNtz"];

pub(super) fn protocol(has_features: bool) -> Value {
    match has_features {
        true => {
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": ["timestampNtz"], "writerFeatures": WRITER_FEATURES})
        }
        false => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
    }
}

/// In Spark's words.
pub(super) fn definition(shape: &Shape, location: &Url) -> String {
    let column = |column: &MySqlColumn| {
        let data_type = type_of(&field(column)).as_str().unwrap_or("array<float>").to_uppercase();
        format!("{} {data_type}{}", column.quoted(), if column.nullable { "" } else { " NOT NULL" })
    };
    let columns: Vec<String> = shape.columns.iter().map(column).collect();
    format!(
        "CREATE TABLE {} (\n  {}\n) USING DELTA LOCATION {}",
        shape.name.quoted(),
        columns.join(",\n  "),
        quote::plain_text(location.as_str())
    )
}
