//! The rows of a batch as SQL, and as the file of a `LOAD DATA`.

use datafusion::arrow::array::{AsArray, RecordBatch};

use super::target::Target;
use super::timestamps::TimestampSyntax;
use crate::client::quote;
use crate::error::Result;
use crate::types::timestamp_sql::{self, MAX_TIMESTAMP, MIN_TIMESTAMP};
use crate::types::{Cell, ColumnType, Encoder, MySqlColumn, TextKind, json_literal, temporal};

pub(super) struct Rows<'a> {
    target: &'a Target,
    encoders: Vec<(Encoder<'a>, &'a MySqlColumn)>,
    pub(super) count: usize,
    /// In a copy, the `ENUM` columns in which some row has the value for no label.
    pub(super) blanked: Vec<String>,
    /// In a copy, the JSON fields in which some row needs an expression.
    pub(super) built: Vec<usize>,
    pub(super) timestamp_syntax: TimestampSyntax,
    /// The buffer for the cell of a `TIMESTAMP` outside UTC.
    timestamp_text: String,
}

impl<'a> Rows<'a> {
    /// `columns` has the table's column for each of the batch's.
    pub(super) fn try_new(target: &'a Target, columns: &[usize], batch: &RecordBatch) -> Result<Self> {
        let encoders = columns.iter().zip(batch.columns()).map(|(column, array)| {
            let column = &target.table.columns[*column];
            Encoder::try_new(column, array, target.client().options().lossless)
                .map(|encoder| (encoder, column))
                .map_err(|problem| target.problem(column, problem))
        });
        let mut rows = Self {
            target,
            encoders: encoders.collect::<Result<_>>()?,
            count: batch.num_rows(),
            blanked: Vec::new(),
            built: Vec::new(),
            timestamp_syntax: TimestampSyntax::for_table(&target.table),
            timestamp_text: String::new(),
        };
        for (field, array) in batch.columns().iter().enumerate().filter(|_| target.client().options().lossless) {
            let (column, mut values) = (rows.column(field), array.as_string_view_opt().into_iter().flatten().flatten());
            match &column.column_type {
                ColumnType::Text(text) if text.kind == TextKind::Enum && values.any(str::is_empty) => {
                    rows.blanked.push(column.name.clone())
                }
                ColumnType::Text(text) if text.kind == TextKind::Json && values.any(json_literal::needs_expression) => {
                    rows.built.push(field)
                }
                _ => {}
            }
        }
        Ok(rows)
    }

    pub(super) fn column(&self, field: usize) -> &'a MySqlColumn {
        self.encoders[field].1
    }

    pub(super) fn width(&self) -> usize {
        self.encoders.len()
    }

    pub(super) fn list_columns(&self) -> String {
        quote::list(self.encoders.iter().map(|(_, column)| column.quoted()))
    }

    /// Whether the field is a `TIMESTAMP` that is written in a zone other than UTC.
    pub(super) fn is_local_timestamp(&self, field: usize) -> bool {
        self.timestamp_syntax != TimestampSyntax::Utc && self.column(field).column_type.is_timestamp()
    }

    /// The microseconds of a `TIMESTAMP`, unless it is NULL or the zero value. They are rounded to the column's
    /// digits here, since the server would round the local time, which may cross a change of the offset.
    pub(super) fn get_instant(&self, row: usize, field: usize) -> Result<Option<i64>> {
        let (encoder, column) = &self.encoders[field];
        let Some(micros) = encoder.get_instant(row) else { return Ok(None) };
        let step = 10_i64.pow(u32::from(6 - column.column_type.second_digits()));
        let rounded = micros.saturating_add(step / 2) / step * step;
        if !(MIN_TIMESTAMP..=MAX_TIMESTAMP).contains(&rounded) {
            let value = temporal::datetime_text(micros).unwrap_or_else(|| "a value".to_owned());
            let problem =
                format!("{value} is outside the range of a TIMESTAMP, 1970-01-01 00:00:01 to 2038-01-19 03:14:07 UTC");
            return Err(self.target.problem(column, problem));
        }
        Ok(Some(rounded))
    }

    /// As [`Self::get_instant`], but `None` in UTC.
    pub(super) fn get_local_instant(&self, row: usize, field: usize) -> Result<Option<i64>> {
        if self.is_local_timestamp(field) { self.get_instant(row, field) } else { Ok(None) }
    }

    /// Whether a [`Cell::Number`] of the field must be passed to `FROM_UNIXTIME`.
    pub(super) fn is_unix_time(&self, field: usize) -> bool {
        self.timestamp_syntax == TimestampSyntax::UnixTime && self.is_local_timestamp(field)
    }

    pub(super) fn cell(&mut self, row: usize, field: usize) -> Result<Cell<'_>> {
        if let Some(micros) = self.get_local_instant(row, field)? {
            if self.is_unix_time(field) {
                self.timestamp_text = timestamp_sql::format_seconds(micros);
                return Ok(Cell::Number(&self.timestamp_text));
            }
            self.timestamp_text = temporal::datetime_text(micros).unwrap_or_default() + "+00:00";
            return Ok(Cell::Text(&self.timestamp_text));
        }
        let (encoder, column) = &mut self.encoders[field];
        encoder.cell(row).map_err(|problem| self.target.problem(column, problem))
    }

    pub(super) fn append_literal(&mut self, out: &mut Vec<u8>, row: usize, field: usize) -> Result<()> {
        let (is_built, is_unix_time) = (self.built.contains(&field), self.is_unix_time(field));
        let mysql_version = self.target.table.mysql_version;
        match self.cell(row, field)? {
            Cell::Text(json) if is_built && json_literal::needs_expression(json) => {
                out.extend_from_slice(json_literal::expression(json, mysql_version).as_bytes())
            }
            Cell::Number(seconds) if is_unix_time => {
                out.extend_from_slice(format!("FROM_UNIXTIME({seconds})").as_bytes())
            }
            Cell::Null => out.extend_from_slice(b"NULL"),
            Cell::Number(digits) => out.extend_from_slice(digits.as_bytes()),
            Cell::Text(text) => quote::append_string(out, text.as_bytes()),
            Cell::Bytes(bytes) => {
                out.extend_from_slice(b"_binary");
                quote::append_string(out, bytes);
            }
        }
        Ok(())
    }

    /// `(1,'a')`
    pub(super) fn append_tuple(&mut self, out: &mut Vec<u8>, row: usize) -> Result<()> {
        for field in 0..self.width() {
            out.push(if field == 0 { b'(' } else { b',' });
            self.append_literal(out, row, field)?;
        }
        out.push(b')');
        Ok(())
    }

    /// `a = 1, b = 'x'`
    pub(super) fn append_assignments(&mut self, out: &mut Vec<u8>, row: usize) -> Result<()> {
        for field in 0..self.width() {
            let separator = if field == 0 { "" } else { ", " };
            out.extend_from_slice(format!("{separator}{} = ", self.column(field).quoted()).as_bytes());
            self.append_literal(out, row, field)?;
        }
        Ok(())
    }

    /// `a = 1 AND b = 'x'`
    pub(super) fn append_equalities(&mut self, out: &mut Vec<u8>, row: usize, fields: &[usize]) -> Result<()> {
        let terms: Vec<String> = fields.iter().map(|field| self.build_equality(row, *field)).collect::<Result<_>>()?;
        out.extend_from_slice(terms.join(" AND ").as_bytes());
        Ok(())
    }

    /// A condition that the column has this value. It is valid in UTC and in the server's zone.
    pub(super) fn build_equality(&mut self, row: usize, field: usize) -> Result<String> {
        let name = self.column(field).quoted();
        if self.is_local_timestamp(field) && self.cell(row, field)? != Cell::Null {
            return Ok(timestamp_sql::build_comparison(&name, "=", self.get_instant(row, field)?.unwrap_or(0)));
        }
        Ok(format!("{name} = {}", self.literal(row, field)?))
    }

    pub(super) fn append_line(&mut self, out: &mut Vec<u8>, row: usize) -> Result<()> {
        for field in 0..self.width() {
            match self.cell(row, field)? {
                Cell::Null => out.extend_from_slice(b"\\N"),
                Cell::Number(digits) => out.extend_from_slice(digits.as_bytes()),
                Cell::Text(text) => quote::append_field(out, text.as_bytes()),
                Cell::Bytes(bytes) => quote::append_field(out, bytes),
            }
            out.push(if field + 1 == self.width() { b'\n' } else { b'\t' });
        }
        Ok(())
    }

    /// One value as a literal that `EXPLAIN` can show.
    pub(super) fn literal(&mut self, row: usize, field: usize) -> Result<String> {
        Ok(self.cell(row, field)?.literal())
    }
}
