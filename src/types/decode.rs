//! Decoders from the binary protocol's values to Arrow arrays, chosen once for each column.
//!
//! A table can be altered between planning and reading, so a value that does not fit is an error, never a cast.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Float32Builder, ListBuilder, PrimitiveBuilder,
};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type,
    Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType, UInt8Type,
    UInt16Type, UInt32Type, UInt64Type, i256,
};
use mysql_async::Value;

use super::temporal::{self, MICROS_PER_DAY};
use super::text_builder::TextBuilder;
use super::{ColumnType, TextKind, decimal, json_types, lossless};
use crate::options::MySqlOptions;

/// What is wrong with a value. The caller adds the column and the table.
pub(crate) type Problem = Box<str>;

/// A geometry is stored as its SRID and then its WKB.
pub(super) const SRID_BYTES: usize = 4;

const REPEATED_TIME: &str = "a value is in the hour that repeats when daylight saving time ends, which MySQL 8.0 \
    cannot read exactly through a view; read the view's table, or set the option 'server-time-zone' to UTC";

static ZERO_DATE: Value = Value::Date(0, 0, 0, 0, 0, 0, 0);

pub(crate) trait Decoder: Send {
    fn push(&mut self, value: &Value) -> Result<(), Problem>;

    /// Lets a caller that has only borrowed bytes save a copy.
    fn push_bytes(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        self.push(&Value::Bytes(bytes.to_vec()))
    }

    fn finish(&mut self) -> ArrayRef;
}

/// For a short decimal that is given as an integer, without its point.
pub(crate) fn unscaled_decoder(column_type: &ColumnType, capacity: usize) -> Box<dyn Decoder> {
    Target { data_type: column_type.arrow(), capacity }
        .of::<Decimal128Type>(|value| Ok(integer::<i64>(value)?.map(i128::from)))
}

/// A decoder with room for `capacity` rows, or `None` for a type that we cannot read.
pub(crate) fn decoder(column_type: &ColumnType, options: &MySqlOptions, capacity: usize) -> Option<Box<dyn Decoder>> {
    let (lenient, is_lossless) = (options.invalid_dates_as_null, options.lossless);
    let arrow = column_type.arrow();
    let target = Target { data_type: arrow.clone(), capacity };
    Some(match (column_type, arrow) {
        (ColumnType::Unsupported, _) => return None,
        (ColumnType::Geometry, _) if !is_lossless => {
            Box::new(Bytes { builder: BinaryBuilder::with_capacity(capacity, 0), skipped: SRID_BYTES })
        }
        (ColumnType::Vector, _) => Box::new(ListBuilder::with_capacity(Float32Builder::new(), capacity)),
        (_, DataType::Binary) => Box::new(Bytes { builder: BinaryBuilder::with_capacity(capacity, 0), skipped: 0 }),
        (ColumnType::Text(text), _) if text.kind == TextKind::Json => {
            Box::new(Json(TextBuilder::with_capacity(capacity)))
        }
        (_, DataType::Utf8View) => Box::new(TextBuilder::with_capacity(capacity)),
        (_, DataType::Boolean) => Box::new(BooleanBuilder::with_capacity(capacity)),
        (_, DataType::Int8) => target.of::<Int8Type>(integer),
        (_, DataType::Int16) => target.of::<Int16Type>(integer),
        (_, DataType::Int32) => target.of::<Int32Type>(integer),
        (_, DataType::Int64) => target.of::<Int64Type>(integer),
        (_, DataType::UInt8) => target.of::<UInt8Type>(integer),
        (_, DataType::UInt16) => target.of::<UInt16Type>(integer),
        (_, DataType::UInt32) => target.of::<UInt32Type>(integer),
        (_, DataType::UInt64) => target.of::<UInt64Type>(integer),
        (_, DataType::Float32) => target.of::<Float32Type>(float),
        (_, DataType::Float64) => target.of::<Float64Type>(double),
        (_, DataType::Decimal128(precision, scale)) => {
            let (limit, scale) = (10_u128.pow(precision.into()), scale.unsigned_abs().into());
            target.of::<Decimal128Type>(move |value| {
                let text = bytes(value)?;
                let unscaled = decimal::parse_short(text, scale).or_else(|| decimal::parse(text, scale)?.to_i128());
                unscaled.filter(|unscaled| unscaled.unsigned_abs() < limit).map(Some).ok_or_else(changed_type)
            })
        }
        (_, DataType::Decimal256(precision, scale)) => {
            let (limit, scale) = (i256::from(10).wrapping_pow(precision.into()), scale.unsigned_abs().into());
            target.of::<Decimal256Type>(move |value| {
                let unscaled = decimal::parse(bytes(value)?, scale);
                unscaled.filter(|unscaled| unscaled.wrapping_abs() < limit).map(Some).ok_or_else(changed_type)
            })
        }
        (_, DataType::Date32) => {
            target.of::<Date32Type>(move |value| match date_and_time(value, lenient, is_lossless)? {
                Some((_, 1..)) => Err(changed_type()),
                moment => Ok(moment.map(|(days, _)| days)),
            })
        }
        (ColumnType::Timestamp { .. }, _) => target.of::<TimestampMicrosecondType>(move |value| {
            if matches!(value, Value::Date(1969, 12, 31, 23, 59, 59, 0)) {
                return Err(REPEATED_TIME.into());
            }
            // `timestamp_sql` reads the zero value as the epoch.
            let is_epoch = matches!(value, Value::Date(1970, 1, 1, 0, 0, 0, 0));
            decode_micros(if is_epoch { &ZERO_DATE } else { value }, lenient, is_lossless)
        }),
        (_, DataType::Timestamp(..)) => {
            target.of::<TimestampMicrosecondType>(move |value| decode_micros(value, lenient, is_lossless))
        }
        (_, DataType::Duration(_)) => target.of::<DurationMicrosecondType>(|value| duration(value).map(Some)),
        (_, DataType::Time64(_)) => {
            target.of::<Time64MicrosecondType>(|value| require_time_of_day(duration(value)?).map(Some))
        }
        _ => return None,
    })
}

struct Target {
    data_type: DataType,
    capacity: usize,
}

impl Target {
    /// `convert` is not called for NULL.
    fn of<T: ArrowPrimitiveType>(
        self,
        convert: impl Fn(&Value) -> Result<Option<T::Native>, Problem> + Send + 'static,
    ) -> Box<dyn Decoder> {
        Box::new(Primitive {
            builder: PrimitiveBuilder::<T>::with_capacity(self.capacity).with_data_type(self.data_type),
            convert,
        })
    }
}

struct Primitive<T: ArrowPrimitiveType, F> {
    builder: PrimitiveBuilder<T>,
    convert: F,
}

impl<T: ArrowPrimitiveType, F: Fn(&Value) -> Result<Option<T::Native>, Problem> + Send> Decoder for Primitive<T, F> {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        self.builder.append_option(unless_null(value, &self.convert)?.flatten());
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(self.builder.finish())
    }
}

impl Decoder for BooleanBuilder {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        self.append_option(unless_null(value, integer::<i64>)?.flatten().map(|number| number != 0));
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(Self::finish(self))
    }
}

impl Decoder for TextBuilder {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        match unless_null(value, bytes)? {
            Some(bytes) => self.push_bytes(bytes)?,
            None => self.push_null(),
        }
        Ok(())
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) -> Result<(), Problem> {
        Self::push(self, bytes)
            .map_err(|_| "it holds text that is not valid Unicode; repair the row, or leave the column out".into())
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(Self::finish(self))
    }
}

/// Reads the text of a document, or what [`json_types::build_selection`] selects.
struct Json(TextBuilder);

impl Decoder for Json {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        match unless_null(value, bytes)? {
            Some(text) => self.push_bytes(text),
            None => Decoder::push(&mut self.0, value),
        }
    }

    fn push_bytes(&mut self, text: &[u8]) -> Result<(), Problem> {
        // MySQL 5.7 prints Base64 with raw line feeds, which JSON does not allow.
        let escaped = text.contains(&b'\n').then(|| String::from_utf8_lossy(text).replace('\n', "\\n"));
        let text = escaped.as_ref().map_or(text, String::as_bytes);
        let marked = json_types::mark_selected(text);
        self.0.push_bytes(marked.as_ref().map_or(text, String::as_bytes))
    }

    fn finish(&mut self) -> ArrayRef {
        Decoder::finish(&mut self.0)
    }
}

struct Bytes {
    builder: BinaryBuilder,
    skipped: usize,
}

impl Decoder for Bytes {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        // A NOT NULL geometry that was added to existing rows is empty, without even an SRID.
        self.builder
            .append_option(unless_null(value, bytes)?.map(|bytes| bytes.get(self.skipped..).unwrap_or_default()));
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(self.builder.finish())
    }
}

impl Decoder for ListBuilder<Float32Builder> {
    fn push(&mut self, value: &Value) -> Result<(), Problem> {
        let vector = unless_null(value, bytes)?;
        let (floats, []) = vector.unwrap_or_default().as_chunks() else { return Err(changed_type()) };
        self.values().extend(floats.iter().map(|float| Some(f32::from_le_bytes(*float))));
        self.append(vector.is_some());
        Ok(())
    }

    fn finish(&mut self) -> ArrayRef {
        Arc::new(Self::finish(self))
    }
}

#[inline]
fn unless_null<'a, T>(
    value: &'a Value,
    convert: impl Fn(&'a Value) -> Result<T, Problem>,
) -> Result<Option<T>, Problem> {
    if matches!(value, Value::NULL) { Ok(None) } else { convert(value).map(Some) }
}

#[inline]
fn bytes(value: &Value) -> Result<&[u8], Problem> {
    match value {
        Value::Bytes(bytes) => Ok(bytes),
        _ => Err(changed_type()),
    }
}

#[inline]
fn integer<N: TryFrom<i64> + TryFrom<u64>>(value: &Value) -> Result<Option<N>, Problem> {
    let number = match value {
        Value::Int(number) => N::try_from(*number).ok(),
        Value::UInt(number) => N::try_from(*number).ok(),
        _ => None,
    };
    number.map(Some).ok_or_else(changed_type)
}

fn float(value: &Value) -> Result<Option<f32>, Problem> {
    match value {
        Value::Float(number) => Ok(Some(*number)),
        // A view's expression over a FLOAT can be declared FLOAT and still be sent as a DOUBLE.
        Value::Double(number) if f64::from(*number as f32) == *number => Ok(Some(*number as f32)),
        _ => Err(changed_type()),
    }
}

fn double(value: &Value) -> Result<Option<f64>, Problem> {
    match value {
        Value::Double(number) => Ok(Some(*number)),
        Value::Float(number) => Ok(Some(f64::from(*number))),
        _ => Err(changed_type()),
    }
}

#[inline]
fn decode_micros(value: &Value, lenient: bool, is_lossless: bool) -> Result<Option<i64>, Problem> {
    Ok(date_and_time(value, lenient, is_lossless)?.map(|(days, micros)| i64::from(days) * MICROS_PER_DAY + micros))
}

/// Days since 1970 and microseconds since midnight, or `None` for a value that reads as NULL.
#[inline]
fn date_and_time(value: &Value, lenient: bool, is_lossless: bool) -> Result<Option<(i32, i64)>, Problem> {
    let Value::Date(year, month, day, hour, minute, second, micros) = *value else { return Err(changed_type()) };
    let time = temporal::micros(hour.into(), minute, second, micros);
    match temporal::days(year, month, day) {
        Some(days) => Ok(Some((days, time))),
        None if is_lossless => Ok(Some((lossless::odd_days(year, month, day), time))),
        None if lenient || (year, month, day, time) == (0, 0, 0, 0) => Ok(None),
        None => Err(impossible_date(year, month, day)),
    }
}

pub(super) fn impossible_date(year: u16, month: u8, day: u8) -> Problem {
    format!(
        "{year:04}-{month:02}-{day:02} is not a possible date; repair the row, \
         or set the option 'catalog.table.treat-invalid-dates-as-null' to true"
    )
    .into()
}

fn duration(value: &Value) -> Result<i64, Problem> {
    let Value::Time(negative, days, hours, minutes, seconds, micros) = *value else { return Err(changed_type()) };
    let length = temporal::micros(i64::from(days) * 24 + i64::from(hours), minutes, seconds, micros);
    Ok(if negative { -length } else { length })
}

pub(super) fn require_time_of_day(micros: i64) -> Result<i64, Problem> {
    match micros {
        0..MICROS_PER_DAY => Ok(micros),
        _ => Err(format!(
            "{} is not a time of day; turn off the option 'catalog.table.treat-time-as-time64'",
            temporal::time_text(micros)
        )
        .into()),
    }
}

#[cold]
fn changed_type() -> Problem {
    "a value does not fit the type that the column had when the query was planned; if the table was altered, run the query again".into()
}
