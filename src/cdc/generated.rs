//! The inputs of generated columns. DDL that redefines an input recomputes the column without logging any row.

use super::capture::Capture;
use super::column::Column;
use super::ddl::{Alteration, Dialect, Effect, effects};
use super::schema::TableSchema;
use crate::error::{Error, Result};
use crate::types::{ColumnType, TableName, same_name};

/// Sets [`Column::inputs`] from `SHOW CREATE TABLE`. `information_schema` garbles the expressions.
pub(super) async fn read_generated_inputs(
    capture: &Capture,
    table: &TableName,
    schema: &mut TableSchema,
) -> Result<()> {
    if !schema.columns.iter().any(Column::is_generated) {
        return Ok(());
    }
    let create_table = match capture.client.rows(&format!("SHOW CREATE TABLE {}", table.quoted())).await {
        Ok(rows) => rows.first().map(|row| row.text(1)).unwrap_or_default(),
        // The inputs stay unknown, so every column counts as one.
        Err(error @ Error::Server { .. }) if !error.may_pass() => return Ok(()),
        Err(error) => return Err(error),
    };
    let parsed = effects(&create_table, &table.database, Dialect::default()).unwrap_or_default();
    for alteration in parsed.iter().flat_map(Effect::alterations) {
        if let Alteration::Add(definition) = alteration
            && let Some(index) = schema.named(&definition.name)
        {
            schema.columns[index].inputs.clone_from(&definition.inputs);
        }
    }
    Ok(())
}

/// Sets [`Column::is_recomputed`] in `new`, which `alterations` made of `old`.
pub(super) fn mark_recomputed_columns(old: &TableSchema, alterations: &[Alteration], new: &mut TableSchema) {
    let is_changed = |column: &&Column| alterations.iter().any(|alteration| changes_input(alteration, column));
    let mut changed: Vec<String> =
        old.columns.iter().filter(is_changed).map(|column| column.definition.name.clone()).collect();
    // An expression can use only the generated columns that precede it.
    for column in &mut new.columns {
        let is_input = |name: &String| {
            column.inputs.as_ref().is_none_or(|inputs| inputs.iter().any(|input| same_name(input, name)))
        };
        column.is_recomputed = column.is_generated() && changed.iter().any(is_input);
        changed.extend(column.is_recomputed.then(|| column.definition.name.clone()));
    }
}

/// Whether an expression on `column` may have another result after `alteration`.
fn changes_input(alteration: &Alteration, column: &Column) -> bool {
    let definition = &column.definition;
    match (alteration, &definition.column_type) {
        (Alteration::Change(name, _), _) if same_name(name, &definition.name) => true,
        (Alteration::ConvertTo(_), ColumnType::Text(_)) => true,
        // A table copy evaluates the expression again, in the time zone of the session that runs the DDL.
        (Alteration::DropIndex(_) | Alteration::DropForeignKey(_) | Alteration::Rename(..), _) => false,
        (_, column_type) => matches!(column_type, ColumnType::Timestamp { .. }),
    }
}
