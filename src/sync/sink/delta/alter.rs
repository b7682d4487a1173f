//! Stages the steps that create, alter and clear a Delta table.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Schema};
use serde_json::json;

use super::sought::Sought;
use super::staged::Staged;
use super::{Delta, schema};
use crate::catalog::SHARD_COLUMNS;
use crate::error::{Error, Result};
use crate::sync::shape::{IndexColumn, Shape, Step};
use crate::sync::sink::{Described, DescribedColumn};
use crate::types::{filled, named_columns};

pub(super) fn describe_table(table: &Staged) -> Described {
    let describe_column = |field: &Arc<Field>| DescribedColumn {
        name: field.name().clone(),
        data_type: field.data_type().clone(),
        is_required: !field.is_nullable(),
        digits: 6,
        collation: None,
        is_uuid: false,
        reshaping: None,
        max_chars: None,
    };
    let key: Vec<IndexColumn> = table.key().iter().map(|name| IndexColumn::whole(name)).collect();
    Described {
        columns: table.schema.fields().iter().map(describe_column).collect(),
        keys: if key.is_empty() { Vec::new() } else { vec![key] },
    }
}

/// Stages a new table. If another job has created it meanwhile, adds the columns that it lacks.
pub(super) async fn create_table(delta: &Delta, shape: &Shape) -> Result<Staged> {
    delta.make_folder(&[&shape.name.database, &shape.name.table])?;
    let table = delta.table(&shape.name).await?;
    if table.version().is_some() {
        let mut existing = Staged::from_version(delta, &shape.name, table).await?;
        apply_step(&mut existing, shape, &Step::Create).await?;
        return Ok(existing);
    }
    let schema = Schema::new(shape.columns.iter().map(schema::field).collect::<Vec<_>>());
    let mut table = Staged::create(delta, &shape.name, table, schema);
    table.set_key(shape.key.iter().map(|part| part.name.clone()));
    table.metadata["description"] = json!(Some(&shape.comment).filter(|comment| !comment.is_empty()));
    Ok(table)
}

pub(super) async fn apply_step(table: &mut Staged, shape: &Shape, step: &Step) -> Result<()> {
    let mut fields: Vec<Field> = table.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
    let position = |fields: &[Field], name: &str| {
        fields
            .iter()
            .position(|field| field.name() == name)
            .ok_or_else(|| Error::not_found("column", name, format!(" in {}", shape.name.quoted())))
    };
    match step {
        Step::Clear(None) => table.clear().await,
        Step::Clear(Some(shard)) => {
            let names =
                [&shard.database, &shard.table].map(|name| Arc::new(StringArray::from(vec![name.as_str()])) as _);
            table.delete(&mut Sought::new(&[named_columns(SHARD_COLUMNS.into_iter().zip(names), 1)?], false)?).await
        }
        Step::Add { column, fill } => {
            fields.push(schema::field(column));
            let fill_in = |rows: RecordBatch| {
                with_column(
                    &rows,
                    "",
                    &column.name,
                    filled(fill.as_deref(), &column.column_type.arrow(), rows.num_rows())?,
                )
            };
            table.redefine(fields, fill.is_some().then_some(&fill_in)).await
        }
        Step::Change { column, keeps_values } => {
            let (position, new) = (position(&fields, &column.name)?, schema::field(column));
            let old = std::mem::replace(&mut fields[position], new.clone());
            let convert = |rows: RecordBatch| match keeps_values {
                true => Ok(rows),
                false => {
                    with_column(&rows, &column.name, &column.name, filled(None, new.data_type(), rows.num_rows())?)
                }
            };
            let is_rewritten = old.data_type() != new.data_type() || !keeps_values;
            if old == new && !is_rewritten {
                Ok(())
            } else {
                table.redefine(fields, is_rewritten.then_some(&convert)).await
            }
        }
        Step::Rename { from, to } => {
            let position = position(&fields, from)?;
            fields[position].set_name(to);
            table.set_key(table.key().into_iter().map(|name| if name == *from { to.clone() } else { name }));
            table.redefine(fields, Some(&|rows| with_column(&rows, from, to, Arc::clone(rows.column(position))))).await
        }
        // Its values would come back with a new column of its name.
        Step::Remove(name) => {
            fields.remove(position(&fields, name)?);
            table.redefine(fields, Some(&Ok)).await
        }
        Step::Arrange => {
            fields.sort_by_key(|field| shape.position(field.name()).unwrap_or(usize::MAX));
            table.metadata["description"] = json!(shape.comment);
            table.redefine(fields, None).await
        }
        // Another job may have created the merged table from shards that have other columns.
        Step::Create => {
            let missing = shape.columns.iter().filter(|column| table.schema.index_of(&column.name).is_err());
            fields.extend(missing.map(|column| schema::field(column).with_nullable(true)));
            if fields.len() > table.schema.fields().len() { table.redefine(fields, None).await } else { Ok(()) }
        }
        Step::Drop | Step::AddIndexes(_) | Step::DropIndex(_) => Ok(()),
    }
}

/// The rows with a column put in, or in the place of the one that has the name `instead`.
fn with_column(rows: &RecordBatch, instead: &str, name: &str, values: ArrayRef) -> Result<RecordBatch> {
    let columns =
        rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().iter().cloned());
    Ok(named_columns(columns.filter(|(own, _)| *own != instead).chain([(name, values)]), rows.num_rows())?)
}
