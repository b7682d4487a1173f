//! Lays one or more tables under one schema.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::options::MetadataColumn;
use crate::scan::{Binding, Shard, Source};
use crate::types::{MySqlColumn, TableDef, common_field};

/// The first two columns of a sharded table.
pub(crate) const SHARD_COLUMNS: [&str; 2] = ["_db_name", "_table_name"];

pub(super) fn single(client: &Arc<Client>, table: TableDef) -> Source {
    let fields = table.columns.iter().map(get_field).collect();
    let bindings = (0..table.columns.len()).map(Binding::Column).collect();
    with_metadata_columns(client, fields, vec![Shard { table: Arc::new(table), bindings }])
}

/// The field under which queries read and write `column`.
pub(crate) fn get_field(column: &MySqlColumn) -> Field {
    if column.is_binary_text() { column.field().with_data_type(DataType::Utf8View) } else { column.field() }
}

/// Matches the columns by name, in any letter case as MySQL does.
pub(super) fn merged(client: &Arc<Client>, tables: Vec<TableDef>) -> Result<Source> {
    let mut fields: Vec<Field> =
        SHARD_COLUMNS.iter().map(|name| Field::new(*name, DataType::Utf8View, false)).collect();
    let mut positions: HashMap<String, usize> = HashMap::new();
    let mut columns_of_shards = Vec::with_capacity(tables.len());
    for table in &tables {
        let mut columns = HashMap::new();
        for (index, column) in table.columns.iter().enumerate() {
            let name = column.name.to_lowercase();
            if SHARD_COLUMNS.contains(&name.as_str()) {
                let reason = format!("it has a column `{name}` of its own; narrow the pattern to leave it out");
                return Err(Error::refused(format!("read {} as a shard", table.quoted()), reason));
            }
            let position = *positions.entry(name).or_insert(fields.len());
            match fields.get_mut(position) {
                Some(field) => {
                    *field = common_field(field, &get_field(column)).ok_or_else(|| clash(&tables, table, column))?
                }
                None => fields.push(get_field(column)),
            }
            columns.insert(position, index);
        }
        columns_of_shards.push(columns);
    }

    let mut shards = Vec::with_capacity(tables.len());
    for (table, columns) in tables.into_iter().zip(columns_of_shards) {
        let mut bindings = vec![Binding::Constant(text(&table.database)), Binding::Constant(text(&table.name))];
        for (position, field) in fields.iter_mut().enumerate().skip(SHARD_COLUMNS.len()) {
            bindings.push(match columns.get(&position) {
                Some(column) => Binding::Column(*column),
                None => {
                    field.set_nullable(true);
                    Binding::Constant(ScalarValue::try_from(field.data_type())?)
                }
            });
        }
        shards.push(Shard { table: Arc::new(table), bindings });
    }
    Ok(with_metadata_columns(client, fields, shards))
}

/// Names the shard whose column does not go with this one. Where only several together do not, it is the first.
fn clash(tables: &[TableDef], table: &TableDef, column: &MySqlColumn) -> Error {
    let name = column.name.to_lowercase();
    let namesakes =
        tables.iter().filter_map(|other| Some((other, other.columns.iter().find(|c| c.name.to_lowercase() == name)?)));
    let other = namesakes
        .clone()
        .find(|(_, other)| common_field(&get_field(other), &get_field(column)).is_none())
        .or_else(|| namesakes.clone().next());
    let describe =
        |(table, column): (&TableDef, &MySqlColumn)| format!("{} in {}", column.declared_type, table.quoted());
    Error::ShardClash {
        column: column.name.clone(),
        first: other.map(describe).unwrap_or_default(),
        second: describe((table, column)),
    }
}

/// A table's own column wins over a metadata column of the same name.
fn with_metadata_columns(client: &Arc<Client>, mut fields: Vec<Field>, mut shards: Vec<Shard>) -> Source {
    for column in &client.options().metadata_columns {
        if fields.iter().any(|field| field.name().eq_ignore_ascii_case(column.name())) {
            continue;
        }
        let value = |table: &TableDef| match column {
            MetadataColumn::DatabaseName => text(&table.database),
            MetadataColumn::TableName => text(&table.name),
            MetadataColumn::OpTs => ScalarValue::TimestampMillisecond(Some(0), Some("UTC".into())),
            MetadataColumn::RowKind => text("+I"),
        };
        fields.extend(shards.first().map(|shard| Field::new(column.name(), value(&shard.table).data_type(), false)));
        for shard in &mut shards {
            shard.bindings.push(Binding::Constant(value(&shard.table)));
        }
    }
    Source { client: Arc::clone(client), schema: Arc::new(Schema::new(fields)), shards }
}

fn text(value: &str) -> ScalarValue {
    ScalarValue::Utf8View(Some(value.to_owned()))
}
