//! A table as PostgreSQL describes it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use tokio_postgres::types::{Kind, Type};

use super::connect::Connection;
use crate::error::Result;
use crate::sync::shape::IndexColumn;
use crate::sync::sink::{Described, DescribedColumn};
use crate::types::{TableName, arrow_decimal};

#[derive(Debug)]
pub(super) struct Table {
    pub(super) name: TableName,
    pub(super) columns: Vec<Column>,
    pub(super) keys: Vec<Vec<String>>,
    /// That of one of its rows, and of an array of them.
    pub(super) row_type: u32,
    pub(super) array_type: Type,
    /// Whether the account has the `SELECT` privilege on it.
    pub(super) is_readable: bool,
}

#[derive(Debug)]
pub(super) struct Column {
    pub(super) name: String,
    pub(super) oid: u32,
    pub(super) declared: String,
    /// `None` for a type that we cannot write.
    pub(super) known: Option<Type>,
    pub(super) data_type: DataType,
    pub(super) is_generated: bool,
    is_required: bool,
    digits: u8,
    nondeterministic_collation: Option<String>,
}

/// A `name` finds the table by an index, but is cut short at 63 bytes. So it is compared as text too.
const COLUMNS: &str = "SELECT attname::text, atttypid::text, format_type(atttypid, atttypmod), atttypmod::text, \
    (attnotnull AND NOT atthasdef AND attidentity = '')::text, t.typtype::text, reltype::text, r.typarray::text, \
    coalesce(to_jsonb(a) ->> 'attgenerated', ''), has_table_privilege(c.oid, 'SELECT')::text, \
    (SELECT collname::text FROM pg_collation l WHERE l.oid = attcollation AND to_jsonb(l) ->> 'collisdeterministic' = 'false') \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_type r ON r.oid = reltype \
    JOIN pg_attribute a ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid \
    WHERE nspname::text = $1 AND relname = $2::name AND relname::text = $2 AND relkind IN ('r', 'p') AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

const KEYS: &str = "SELECT json_agg(attname ORDER BY array_position(indkey::int2[], attnum))::text \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_index ON indrelid = c.oid \
    JOIN pg_attribute ON attrelid = c.oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]) \
    WHERE nspname::text = $1 AND relname = $2::name AND relname::text = $2 AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL \
    GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull) ORDER BY indisprimary DESC, indexrelid";

impl Table {
    pub(super) async fn load(connection: &Connection, name: &TableName) -> Result<Option<Self>> {
        let parameters = [name.database.as_str(), &name.table];
        let (rows, keys) =
            futures::try_join!(connection.texts(COLUMNS, &parameters), connection.texts(KEYS, &parameters))?;
        let Some([row_type, array_type]) = rows.first().map(|row| [6, 7].map(|cell| row[cell].parse().unwrap_or(0)))
        else {
            return Ok(None);
        };
        Ok(Some(Self {
            name: name.clone(),
            columns: rows.iter().map(|row| Column::of(row)).collect(),
            keys: keys.concat().iter().filter_map(|names| serde_json::from_str(names).ok()).collect(),
            row_type,
            array_type: Type::new("rows".to_owned(), array_type, Kind::Simple, name.database.clone()),
            is_readable: rows[0][9] == "true",
        }))
    }

    pub(super) fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            self.columns
                .iter()
                .map(|column| Field::new(&column.name, column.data_type.clone(), true))
                .collect::<Vec<_>>(),
        ))
    }

    pub(super) fn described(&self) -> Described {
        let column = |column: &Column| DescribedColumn {
            name: column.name.clone(),
            data_type: column.data_type.clone(),
            is_required: column.is_required,
            digits: column.digits,
            collation: column.nondeterministic_collation.clone(),
            is_uuid: column.known == Some(Type::UUID),
            reshaping: match column.known {
                Some(Type::JSONB) => Some("json".to_owned()),
                Some(Type::BPCHAR) => Some(column.declared.clone()),
                _ => None,
            },
            max_chars: column
                .declared
                .strip_prefix("character varying(")
                .and_then(|rest| rest.trim_end_matches(')').parse().ok()),
        };
        let keys = self.keys.iter().map(|key| key.iter().map(|name| IndexColumn::whole(name)).collect());
        Described { columns: self.columns.iter().map(column).collect(), keys: keys.collect() }
    }
}

impl Column {
    fn of(row: &[String]) -> Self {
        let (oid, modifier) = (row[1].parse().unwrap_or(0), row[3].parse::<i32>().unwrap_or(-1));
        // An enum travels as its label.
        let known = if row[5] == "e" { Some(Type::TEXT) } else { Type::from_oid(oid) };
        let micros = TimeUnit::Microsecond;
        let data_type = known.as_ref().and_then(|known| {
            Some(match *known {
                Type::BOOL => DataType::Boolean,
                Type::INT2 => DataType::Int16,
                Type::INT4 => DataType::Int32,
                Type::INT8 => DataType::Int64,
                Type::FLOAT4 => DataType::Float32,
                Type::FLOAT8 => DataType::Float64,
                Type::NUMERIC => match ((modifier - 4) >> 16, (modifier - 4) & 0xffff) {
                    (precision @ 1..=76, scale @ 0..=76) => arrow_decimal(precision as u8, scale as i8),
                    _ => DataType::Decimal256(76, 30),
                },
                Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::JSON | Type::JSONB | Type::UUID => DataType::Utf8View,
                Type::BYTEA => DataType::Binary,
                Type::DATE => DataType::Date32,
                Type::TIMESTAMP => DataType::Timestamp(micros, None),
                Type::TIMESTAMPTZ => DataType::Timestamp(micros, Some("UTC".into())),
                Type::TIME => DataType::Time64(micros),
                Type::INTERVAL => DataType::Duration(micros),
                Type::FLOAT4_ARRAY => DataType::new_list(DataType::Float32, true),
                _ => return None,
            })
        });
        Self {
            name: row[0].clone(),
            oid,
            declared: row[2].clone(),
            known: known.filter(|_| data_type.is_some()),
            data_type: data_type.unwrap_or(DataType::Utf8View),
            is_generated: !row[8].is_empty(),
            is_required: row[4] == "true",
            digits: (modifier & 0xffff).min(6) as u8,
            nondeterministic_collation: Some(row[10].clone()).filter(|name| !name.is_empty()),
        }
    }
}
