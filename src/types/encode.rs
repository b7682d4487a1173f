//! Encoders from Arrow arrays to the text that MySQL reads, chosen once for each column of a batch.
//!
//! Strict mode catches most values that do not fit. These encoders refuse the few that it would change in silence.

use std::fmt::Write;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, ListArray, PrimitiveArray, StringViewArray};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal256Type, Float32Type, Float64Type, Int64Type, TimeUnit, UInt64Type,
};

use super::decimal::write_decimal;
use super::json_types::{TYPED_DOCUMENT, remove_marks};
use super::temporal::MICROS_PER_DAY;
use super::{ColumnType, MySqlColumn, TextKind, TextType, cast_exactly, lossless, temporal};
use crate::client::quote;

/// What is wrong with a value. The caller adds the column and the table.
type Problem = String;

#[derive(Debug, PartialEq)]
pub(crate) enum Cell<'a> {
    Null,
    /// Needs no quotes and no escapes.
    Number(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl Cell<'_> {
    pub(crate) fn literal(&self) -> String {
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Number(digits) => (*digits).to_owned(),
            Self::Text(text) => quote::text(text),
            Self::Bytes(bytes) => quote::bytes(bytes),
        }
    }
}

pub(crate) struct Encoder<'a> {
    column: &'a MySqlColumn,
    array: ArrayRef,
    values: Values<'a>,
    is_lossless: bool,
    text: String,
    bytes: Vec<u8>,
}

/// The array in the widest type of its kind.
enum Values<'a> {
    Signed(PrimitiveArray<Int64Type>),
    Unsigned(PrimitiveArray<UInt64Type>),
    Decimal(PrimitiveArray<Decimal256Type>),
    Float(PrimitiveArray<Float64Type>),
    Date(PrimitiveArray<Date32Type>),
    /// Microseconds.
    Moment(PrimitiveArray<Int64Type>),
    Time(PrimitiveArray<Int64Type>),
    Text(StringViewArray, Option<&'a TextType>),
    Bytes(BinaryViewArray),
    Vector(ListArray),
}

impl<'a> Encoder<'a> {
    /// An array of another type is cast to the column's, as in SQL.
    pub(crate) fn try_new(column: &'a MySqlColumn, array: &ArrayRef, is_lossless: bool) -> Result<Self, Problem> {
        let column_type = &column.column_type;
        // Arrow casts neither a time of day nor text to a duration. The server reads the text.
        let own_type = match (column_type, array.data_type()) {
            (ColumnType::Time { .. }, DataType::Time32(_) | DataType::Time64(_)) => {
                DataType::Time64(TimeUnit::Microsecond)
            }
            (ColumnType::Time { .. }, text) if text.is_string() => DataType::Utf8View,
            _ => column_type.arrow(),
        };
        let array = super::convert_numbers(array, &own_type).map_err(|error| error.to_string())?;
        let values = match column_type {
            ColumnType::Unsupported => {
                return Err(format!("its type {} is not supported; leave the column out", column.declared_type));
            }
            ColumnType::Text(text) => Values::Text(array.as_string_view().clone(), Some(text)),
            ColumnType::Time { .. } if own_type.is_string() => Values::Text(array.as_string_view().clone(), None),
            ColumnType::Integer { unsigned: false, .. } | ColumnType::Year => Values::Signed(widened(&array)?),
            ColumnType::Integer { .. } | ColumnType::Bit { .. } | ColumnType::Flag => {
                Values::Unsigned(widened(&array)?)
            }
            ColumnType::Decimal { scale, .. } => {
                Values::Decimal(cast(&array, &DataType::Decimal256(76, *scale))?.as_primitive().clone())
            }
            ColumnType::Float { .. } => Values::Float(widened(&array)?),
            ColumnType::Date => Values::Date(widened(&array)?),
            ColumnType::DateTime { .. } | ColumnType::Timestamp { .. } => Values::Moment(widened(&array)?),
            ColumnType::Time { .. } => Values::Time(widened(&array)?),
            ColumnType::Binary { .. } | ColumnType::Geometry => {
                Values::Bytes(cast(&array, &DataType::BinaryView)?.as_binary_view().clone())
            }
            ColumnType::Vector => Values::Vector(array.as_list().clone()),
        };
        Ok(Self { column, array, values, is_lossless, text: String::new(), bytes: Vec::new() })
    }

    /// The microseconds of a `TIMESTAMP`, unless it is NULL or the zero value.
    pub(crate) fn get_instant(&self, row: usize) -> Option<i64> {
        let Values::Moment(values) = &self.values else { return None };
        let micros = (self.column.column_type.is_timestamp() && values.is_valid(row)).then(|| values.value(row))?;
        let is_zero_value = self.is_lossless && lossless::odd_text(micros.div_euclid(MICROS_PER_DAY), None).is_some();
        (!is_zero_value).then_some(micros)
    }

    pub(crate) fn cell(&mut self, row: usize) -> Result<Cell<'_>, Problem> {
        if self.array.is_null(row) {
            return match self.column.column_type {
                // Unless explicit_defaults_for_timestamp is on, the server would store the current time.
                ColumnType::Timestamp { .. } if !self.column.nullable => Err("it cannot be NULL".to_owned()),
                _ => Ok(Cell::Null),
            };
        }
        let (text, beyond_calendar) = (&mut self.text, || "a date is outside the years 0 to 9999".to_owned());
        let odd_text = |days, micros| lossless::odd_text(days, micros).filter(|_| self.is_lossless);
        text.clear();
        match &self.values {
            Values::Signed(values) if self.column.column_type == ColumnType::Year => match values.value(row) {
                year @ 1..=99 => return Err(format!("the server would change the year {year} to one of four digits")),
                // As text, 0 is the year 2000.
                year => _ = write!(text, "{year:04}"),
            },
            Values::Signed(values) => text.push_str(itoa::Buffer::new().format(values.value(row))),
            Values::Unsigned(values) => text.push_str(itoa::Buffer::new().format(values.value(row))),
            Values::Decimal(values) => write_decimal(text, values.value(row), values.scale()),
            Values::Float(values) => _ = write!(text, "{:e}", finite(values.value(row))?),
            Values::Date(values) => {
                let days = values.value(row).into();
                *text = temporal::date_text(days).or_else(|| odd_text(days, None)).ok_or_else(beyond_calendar)?
            }
            Values::Moment(values) => {
                let micros = values.value(row);
                let odd = || odd_text(micros.div_euclid(MICROS_PER_DAY), Some(micros.rem_euclid(MICROS_PER_DAY)));
                *text = temporal::datetime_text(micros).or_else(odd).ok_or_else(beyond_calendar)?
            }
            Values::Time(values) => *text = temporal::time_text(values.value(row)),
            // A sync job may write a JSON column to a column of plain text.
            Values::Text(values, Some(text_type))
                if self.is_lossless
                    && text_type.kind != TextKind::Json
                    && values.value(row).starts_with(TYPED_DOCUMENT) =>
            {
                text.push_str(&remove_marks(values.value(row)));
                return Ok(Cell::Text(text));
            }
            Values::Text(values, text_type) => {
                text_type.map(|text_type| check_text(self.column, text_type, values.value(row))).transpose()?;
                return Ok(Cell::Text(values.value(row)));
            }
            Values::Bytes(values) if self.is_lossless || self.column.column_type != ColumnType::Geometry => {
                return Ok(Cell::Bytes(values.value(row)));
            }
            Values::Bytes(values) => {
                self.bytes = [&self.column.srid.to_le_bytes(), values.value(row)].concat();
                return Ok(Cell::Bytes(&self.bytes));
            }
            Values::Vector(values) => {
                self.bytes.clear();
                for element in values.value(row).as_primitive::<Float32Type>() {
                    let element = element.ok_or("a vector cannot hold NULL")?;
                    self.bytes.extend(finite(element.into()).map(|_| element.to_le_bytes())?);
                }
                return Ok(Cell::Bytes(&self.bytes));
            }
        }
        let is_number = !matches!(self.values, Values::Date(_) | Values::Moment(_) | Values::Time(_));
        Ok(if is_number { Cell::Number(text) } else { Cell::Text(text) })
    }
}

fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Problem> {
    cast_exactly(array, to).map_err(|error| error.to_string())
}

fn widened<T: ArrowPrimitiveType>(array: &ArrayRef) -> Result<PrimitiveArray<T>, Problem> {
    Ok(cast(array, &T::DATA_TYPE)?.as_primitive().clone())
}

fn finite(number: f64) -> Result<f64, Problem> {
    if number.is_finite() {
        Ok(number)
    } else {
        Err(format!("MySQL cannot store {number}; filter the row out, or write NULL"))
    }
}

fn check_text(column: &MySqlColumn, text: &TextType, value: &str) -> Result<(), Problem> {
    let is_number = || value.trim().parse::<i128>().is_ok();
    // A CHAR never keeps its trailing spaces.
    let kept = if column.declared_type.starts_with("char") { value.trim_end_matches(' ') } else { value };
    let counts_bytes = column.is_limited_in_utf8_bytes();
    let is_too_long = || (if counts_bytes { kept.len() } else { kept.chars().count() }) as u64 > text.max_chars;
    match text.kind {
        // The server would take the number for the position of a label.
        TextKind::Enum | TextKind::Set if is_number() && !column.declared_type.contains(&format!("'{value}'")) => {
            Err(format!("'{value}' is not a label of {}", column.declared_type))
        }
        // The server would cut white space off.
        TextKind::Plain if kept.ends_with(char::is_whitespace) && is_too_long() => {
            Err(format!("a value is too long for {}", column.declared_type))
        }
        _ => Ok(()),
    }
}
