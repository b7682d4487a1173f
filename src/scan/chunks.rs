//! Reads a table one key range at a time, for the snapshot of a change stream.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Field, Schema, SchemaRef};

use super::batch::BatchBuilder;
use super::condition::Condition;
use super::key::{Boundary, Key};
use super::select::{Output, Select};
use crate::client::{Connection, quote};
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::types::{Cell, ColumnType, Encoder, MySqlColumn, TableDef, TextKind, json_types};

/// With more, a statement could outgrow the server's stack or packet.
const KEYS_PER_QUESTION: usize = 500;

pub(crate) struct Chunks {
    select: Select,
    schema: SchemaRef,
    key: Option<Key>,
    is_lossless: bool,
}

impl Chunks {
    pub(crate) fn new(table: Arc<TableDef>, columns: &[usize], options: &MySqlOptions) -> Self {
        // A row's range is found from its key as we read it, so that must be the key as it is stored.
        let is_exact = |column: &MySqlColumn| match &column.column_type {
            ColumnType::Text(text) => text.is_lossless(),
            ColumnType::Date | ColumnType::DateTime { .. } => options.lossless || !options.invalid_dates_as_null,
            other => *other != ColumnType::Flag,
        };
        let key = Key::of(&table).filter(|key| key.columns.iter().all(is_exact));
        let columns: Vec<_> = columns.iter().map(|column| &table.columns[*column]).collect();
        let fields: Vec<Field> = columns.iter().map(|column| column.field().with_nullable(true)).collect();
        let output = |column: &MySqlColumn| match &column.column_type {
            ColumnType::Text(text) if text.kind == TextKind::Json && options.keeps_json_types => {
                Output::computed(json_types::build_selection(&column.quoted()), column)
            }
            _ => Output::of(column),
        };
        let select = Select {
            outputs: columns.into_iter().map(output).collect(),
            condition: Condition::Always,
            key_condition: Condition::Always,
            tail: String::new(),
            is_point: false,
            max_rows: None,
            divisible: true,
            table: Arc::clone(&table),
        };
        Self { select, schema: Arc::new(Schema::new(fields)), key, is_lossless: options.lossless }
    }

    /// Whether the table can be read in ranges.
    pub(crate) fn has_ranges(&self) -> bool {
        self.key.is_some()
    }

    /// The end of the range of about so many rows that begins after this key. The last range has none.
    pub(crate) async fn end_of_range(
        &self,
        connection: &mut Connection,
        after: Option<&Boundary>,
        rows: u64,
    ) -> Result<Option<Boundary>> {
        let select = self.build_select(connection);
        let Some(key) = self.find_key(&select) else { return Ok(None) };
        Ok(key.step(&select, connection, after, rows).await?.filter(|end| Some(end) != after))
    }

    pub(crate) async fn select(
        &self,
        connection: &mut Connection,
        after: Option<&Boundary>,
        up_to: Option<&Boundary>,
    ) -> Result<()> {
        let select = self.build_select(connection);
        let sql = self.find_key(&select).map(|key| select.sql_for_range(&key.index, key.range(after, up_to)));
        connection.select(&select.table.read_settings(), &sql.unwrap_or_else(|| select.sql())).await
    }

    /// A definition that was tracked through the binlog has no time zone, so this takes the connection's.
    fn build_select(&self, connection: &Connection) -> Select {
        let time_zone = connection.facts().time_zone.clone();
        let table = Arc::new(TableDef { time_zone, ..TableDef::clone(&self.select.table) });
        Select { table, ..self.select.clone() }
    }

    fn find_key(&self, select: &Select) -> Option<Key> {
        Key::of(&select.table).filter(|_| self.has_ranges())
    }

    /// Selects the rows for which a condition holds, or so many of them.
    pub(crate) async fn select_where(
        &self,
        connection: &mut Connection,
        condition: String,
        limit: Option<usize>,
    ) -> Result<()> {
        let tail = limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
        let select = Select { condition: Condition::Sql(condition), tail, ..self.select.clone() };
        connection.select(&select.table.read_settings(), &select.sql()).await
    }

    /// The next rows of the range that was selected, and whether more may follow.
    pub(crate) async fn read(
        &self,
        connection: &mut Connection,
        options: &MySqlOptions,
        max_rows: usize,
    ) -> Result<(RecordBatch, bool)> {
        let mut builder = BatchBuilder::try_new(&self.select, options, max_rows, 0)?;
        let more = connection.read(&mut builder).await?;
        Ok((builder.finish(&self.schema)?, more))
    }

    /// For each row, whether its key lies past the boundary, if the key is of integers.
    pub(crate) fn are_integers_past(&self, keys: &[ArrayRef], boundary: &Boundary) -> Option<Vec<bool>> {
        let key = self
            .key
            .as_ref()
            .filter(|key| key.columns.iter().all(|column| matches!(column.column_type, ColumnType::Integer { .. })))?;
        let boundary: Vec<i128> = boundary.iter().map(|literal| literal.parse().ok()).collect::<Option<_>>()?;
        let widened = keys.iter().take(key.columns.len()).map(|array| cast(array, &DataType::Decimal128(20, 0)).ok());
        let keys: Vec<ArrayRef> = widened.collect::<Option<_>>()?;
        let values = |row| keys.iter().map(move |array| array.as_primitive::<Decimal128Type>().value(row));
        Some((0..keys.first()?.len()).map(|row| values(row).gt(boundary.iter().copied())).collect())
    }

    /// The same for any key. Only the server can tell, as it may be collated.
    pub(crate) async fn are_past(
        &self,
        connection: &mut Connection,
        keys: &[ArrayRef],
        boundary: &Boundary,
    ) -> Result<Vec<bool>> {
        let Some(key) = &self.key else { return Ok(Vec::new()) };
        let problem = |column: &MySqlColumn, problem| Error::Column {
            table: self.select.table.quoted(),
            column: column.name.clone(),
            problem,
        };
        let encoders = key.columns.iter().zip(keys).map(|(column, array)| {
            Encoder::try_new(column, array, self.is_lossless).map_err(|cause| problem(column, cause))
        });
        let mut encoders: Vec<Encoder<'_>> = encoders.collect::<Result<_>>()?;
        let (count, mut answers) = (keys.first().map_or(0, |array| array.len()), Vec::new());
        for first in (0..count).step_by(KEYS_PER_QUESTION) {
            let mut tests = Vec::new();
            for row in first..count.min(first + KEYS_PER_QUESTION) {
                let values = key.columns.iter().zip(&mut encoders).zip(keys).map(|((column, encoder), array)| {
                    match array.is_null(row) {
                        true => Ok(typed_literal(column, &Cell::Text("0000-00-00"))),
                        false => encoder
                            .cell(row)
                            .map(|cell| typed_literal(column, &cell))
                            .map_err(|cause| problem(column, cause)),
                    }
                });
                tests.push(Key::compare(&values.collect::<Result<Vec<_>>>()?, boundary, ">", ">").sql());
            }
            let row = connection.rows(&format!("SELECT {}", quote::list(&tests))).await?.pop();
            answers.extend((0..tests.len()).map(|test| row.as_ref().and_then(|row| row.number(test)) == Some(1)));
        }
        Ok(answers)
    }
}

/// A literal that compares as it would in the column.
fn typed_literal(column: &MySqlColumn, cell: &Cell<'_>) -> String {
    let literal = cell.literal();
    match &column.column_type {
        ColumnType::Text(text) => text.converted(&literal),
        ColumnType::Time { .. } => format!("TIME {literal}"),
        dated if dated.has_date() => format!("CAST({literal} AS DATETIME(6))"),
        _ => literal,
    }
}
