//! Virtual columns that depend on the columns of a foreign key, and so change with its action.
//!
//! The source evaluates their expressions on the changed rows. Stored columns need nothing: MySQL permits no action
//! on their base columns.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::{concat_batches, sort_to_indices, take};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::internal_datafusion_err;
use serde::{Deserialize, Serialize};

use super::collation::{convert_text, split_by_size};
use super::schema::TableSchema;
use crate::client::{Client, SessionSettings, quote};
use crate::error::{Error, Result};
use crate::scan::Chunks;
use crate::types::{ColumnType, Encoder, MySqlColumn, TableName, TextKind, cast_exactly, comparable_rows};

const ROW_NUMBER: &str = "`(row number)`";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct GeneratedColumn {
    pub(crate) id: usize,
    /// The ids of the columns that its expression reads.
    pub(crate) inputs: Vec<usize>,
    /// It is SQL for the source, so it is always read from the source, and never from a checkpoint.
    #[serde(skip)]
    expression: String,
}

impl GeneratedColumn {
    /// Whether its expression, its inputs and its result can be reproduced in a query.
    pub(super) fn can_evaluate(&self, schema: &TableSchema) -> bool {
        let can_cast = |id: &usize| schema.column(*id).is_some_and(|column| cast_to(&column.definition, "").is_some());
        let is_timestamp = |id: &usize| {
            schema
                .column(*id)
                .is_some_and(|column| matches!(column.definition.column_type, ColumnType::Timestamp { .. }))
        };
        // The server prints a character of four bytes as four question marks.
        !self.expression.contains("????")
            && can_cast(&self.id)
            && self.inputs.iter().all(|id| can_cast(id) || is_timestamp(id))
    }
}

/// The generated columns that depend on `key_columns`, each after those that it reads.
pub(super) fn find_dependent_columns(
    create_table: &str,
    schema: &TableSchema,
    key_columns: &[usize],
) -> Vec<GeneratedColumn> {
    let mut dependents: Vec<GeneratedColumn> = Vec::new();
    for column in &schema.columns {
        let Some(expression) = parse_expression(create_table, &column.definition.name) else { continue };
        let positions = expression.identifiers.iter().filter_map(|name| schema.named(name));
        let inputs: Vec<usize> = positions.map(|position| schema.columns[position].id).collect();
        if inputs.iter().any(|id| key_columns.contains(id) || dependents.iter().any(|other| other.id == *id)) {
            dependents.push(GeneratedColumn { id: column.id, inputs, expression: expression.text.to_owned() });
        }
    }
    dependents
}

#[derive(Debug, PartialEq)]
struct Expression<'a> {
    text: &'a str,
    identifiers: Vec<String>,
}

/// Finds a column's expression in the output of `SHOW CREATE TABLE`, which has one line for each column.
fn parse_expression<'a>(create_table: &'a str, column_name: &str) -> Option<Expression<'a>> {
    let (_, definition) = create_table.split_once(&format!("\n  {} ", quote::identifier(column_name)))?;
    let mut characters = definition.char_indices().peekable();
    let mut identifiers = Vec::new();
    let mut start = None;
    let mut depth = 0;
    while let Some((index, character)) = characters.next() {
        match character {
            '\n' => break,
            '`' | '\'' => {
                let mut content = String::new();
                while let Some((_, next)) = characters.next() {
                    if next == '\\' && character == '\'' {
                        characters.next();
                    } else if next == character && characters.next_if(|(_, after)| *after == character).is_none() {
                        break;
                    } else {
                        content.push(next);
                    }
                }
                identifiers.extend((character == '`').then_some(content));
            }
            '(' if start.is_some() || definition[..index].ends_with(" GENERATED ALWAYS AS ") => {
                start.get_or_insert(index);
                depth += 1;
            }
            ')' if depth > 1 => depth -= 1,
            ')' if depth == 1 => return Some(Expression { text: &definition[start?..=index], identifiers }),
            _ => {}
        }
    }
    None
}

/// SQL that converts a value as storing it in the column would.
fn cast_to(column: &MySqlColumn, value: &str) -> Option<String> {
    let type_name = match &column.column_type {
        ColumnType::Integer { unsigned: true, .. } | ColumnType::Bit { .. } => "UNSIGNED".to_owned(),
        ColumnType::Integer { .. } | ColumnType::Flag | ColumnType::Year => "SIGNED".to_owned(),
        ColumnType::Decimal { precision, scale, .. } => format!("DECIMAL({precision}, {scale})"),
        ColumnType::Float { rounded: false, .. } => return Some(format!("({value} + 0e0)")),
        ColumnType::Date => "DATE".to_owned(),
        ColumnType::DateTime { digits } => format!("DATETIME({digits})"),
        ColumnType::Time { digits, .. } => format!("TIME({digits})"),
        ColumnType::Text(text) if text.kind == TextKind::Json => "JSON".to_owned(),
        ColumnType::Text(text) if column.declared_type.starts_with("char") => {
            return Some(format!("RTRIM({})", convert_text(text, value)));
        }
        ColumnType::Text(text) => return Some(convert_text(text, value)),
        ColumnType::Binary { max_bytes } if column.declared_type.starts_with("binary") => {
            format!("BINARY({max_bytes})")
        }
        ColumnType::Binary { .. } => "BINARY".to_owned(),
        _ => return None,
    };
    Some(format!("CAST({value} AS {type_name})"))
}

/// One evaluation of a table's generated columns.
pub(super) struct Evaluation<'a> {
    pub(super) client: &'a Arc<Client>,
    pub(super) table: &'a TableName,
    pub(super) schema: &'a TableSchema,
    /// Each must be in the schema.
    pub(super) columns: Vec<&'a GeneratedColumn>,
}

impl Evaluation<'_> {
    /// Returns the values of each generated column. `inputs` has the id and the values of each other column that they read.
    pub(super) async fn run(&self, inputs: &[(usize, ArrayRef)]) -> Result<Vec<ArrayRef>> {
        // Often only the key is read, and it is the same in all rows.
        let rows = comparable_rows(&inputs.iter().map(|(_, values)| Arc::clone(values)).collect::<Vec<_>>())?;
        let mut distinct_rows = Vec::new();
        let mut row_numbers = HashMap::new();
        let mut result_indices = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            result_indices.push(*row_numbers.entry(row).or_insert_with(|| {
                distinct_rows.push(index);
                distinct_rows.len() as u32 - 1
            }));
        }
        let mut selects: Vec<String> =
            (0..distinct_rows.len()).map(|number| format!("SELECT {number} AS {ROW_NUMBER}")).collect();
        let mut input_list = vec![ROW_NUMBER.to_owned()];
        for (id, values) in inputs {
            let column = self.get_column(*id)?;
            let name = column.quoted();
            // A UNION may lose the type, as that of JSON on MySQL 5.7.
            input_list.push(cast_to(column, &name).map_or_else(|| name.clone(), |value| format!("{value} AS {name}")));
            for (select, literal) in selects.iter_mut().zip(self.render_literals(column, values, &distinct_rows)?) {
                select.push_str(&format!(", {literal} AS {name}"));
            }
        }
        let results = self.query(&selects, &quote::list(input_list)).await?;
        let indices = UInt32Array::from(result_indices);
        results.iter().map(|values| Ok(take(values, &indices, None)?)).collect()
    }

    fn get_column(&self, id: usize) -> Result<&MySqlColumn> {
        let column = self.schema.column(id).map(|column| &column.definition);
        column.ok_or_else(|| internal_datafusion_err!("{} has no column with the id {id}", self.table.quoted()).into())
    }

    fn cast(&self, column: &MySqlColumn, value: &str) -> Result<String> {
        let unsupported =
            || format!("the type {} is not supported in a generated column's expression", column.declared_type);
        cast_to(column, value).ok_or_else(|| self.column_error(column, unsupported()))
    }

    fn column_error(&self, column: &MySqlColumn, problem: String) -> Error {
        Error::Column { table: self.table.quoted(), column: column.name.clone(), problem }
    }

    fn render_literals(&self, column: &MySqlColumn, values: &ArrayRef, rows: &[usize]) -> Result<Vec<String>> {
        if let ColumnType::Timestamp { digits } = column.column_type {
            let micros = cast_exactly(values, &DataType::Int64)?;
            let micros = micros.as_primitive::<Int64Type>();
            let render = |row: &usize| {
                let value = if micros.is_null(*row) { "NULL".to_owned() } else { micros.value(*row).to_string() };
                format!("CAST(FROM_UNIXTIME({value} * 0.000001) AS DATETIME({digits}))")
            };
            return Ok(rows.iter().map(render).collect());
        }
        let to_error = |problem| self.column_error(column, problem);
        let mut encoder = Encoder::try_new(column, values, self.client.options().lossless).map_err(to_error)?;
        let render = |row: &usize| match values.is_null(*row) {
            true => self.cast(column, "NULL"),
            false => self.cast(column, &encoder.cell(*row).map_err(to_error)?.literal()),
        };
        rows.iter().map(render).collect()
    }

    /// Returns the values of each generated column, in the order of `selects`.
    async fn query(&self, selects: &[String], input_list: &str) -> Result<Vec<ArrayRef>> {
        let mut result = self.schema.definition(self.table);
        result.indexes.clear();
        result.columns =
            self.columns.iter().map(|column| self.get_column(column.id).cloned()).collect::<Result<_>>()?;
        let select_list = quote::list(result.columns.iter().map(MySqlColumn::quoted));
        for column in &mut result.columns {
            // MySQL 5.7 cannot cast to FLOAT.
            if let ColumnType::Float { double, .. } = &mut column.column_type {
                *double = true;
            }
        }
        result.columns.extend(super::ddl::column_of_type("row_number", "BIGINT", self.client.options()));
        let positions: Vec<usize> = (0..result.columns.len()).collect();
        let decoder = Chunks::new(Arc::new(result), &positions, self.client.options());

        let mut connection = self.client.connection().await?;
        let settings = SessionSettings::in_zone(connection.facts().time_zone.clone());
        let mut batches = Vec::new();
        for group in split_by_size(selects) {
            let mut source = format!("SELECT {input_list} FROM ({}) AS t", group.join(" UNION ALL "));
            for generated in &self.columns {
                let column = self.get_column(generated.id)?;
                let value = self.cast(column, &generated.expression)?;
                source = format!("SELECT t.*, {value} AS {} FROM ({source}) AS t", column.quoted());
            }
            connection.select(&settings, &format!("SELECT {select_list}, {ROW_NUMBER} FROM ({source}) AS t")).await?;
            loop {
                let (batch, has_more) = decoder.read(&mut connection, self.client.options(), usize::MAX).await?;
                batches.push(batch);
                if !has_more {
                    break;
                }
            }
        }
        let Some(first) = batches.first() else { return Ok(Vec::new()) };
        let mut results = concat_batches(&first.schema(), &batches)?;
        let order = sort_to_indices(&results.remove_column(self.columns.len()), None, None)?;
        results.columns().iter().map(|values| Ok(take(values, &order, None)?)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expression_is_found_outside_quotes() {
        let create_table = "CREATE TABLE `t` (\n  `a` int COMMENT ' GENERATED ALWAYS AS (1)',\n  \
            `b` varchar(9) GENERATED ALWAYS AS (concat(`a`,'\\')`',`x``)`)) VIRTUAL COMMENT '`c`',\n  `c` enum('(')\n)";
        let expected = Expression { text: "(concat(`a`,'\\')`',`x``)`))", identifiers: vec!["a".into(), "x`)".into()] };
        assert_eq!(parse_expression(create_table, "b"), Some(expected));
        for name in ["a", "c", "missing"] {
            assert_eq!(parse_expression(create_table, name), None);
        }
    }
}
