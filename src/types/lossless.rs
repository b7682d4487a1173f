//! The form in which a copy carries its values. It has the usual Arrow types, and keeps what a query cannot see.
//!
//! - A date that no calendar has, the zero date among them, is a number far below that of any real one.
//! - A geometry keeps its SRID.
//! - A JSON document marks its [dates and blobs](super::json_types).
//! - A `TINYINT(1)` is a number, and a `TIME` a duration, whatever the options say.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringViewArray};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, DurationMicrosecondType, Int8Type, Time64MicrosecondType,
    TimestampMicrosecondType,
};

use super::decode::{Problem, SRID_BYTES, impossible_date, require_time_of_day};
use super::json_types::{TYPED_DOCUMENT, remove_marks};
use super::temporal::{self, MICROS_PER_DAY};
use crate::options::MySqlOptions;
use crate::types::{ColumnType, TextKind};

/// The days of the zero date. Times in microseconds can go this far back.
const ZERO_DATE: i32 = -100_000_000;
/// Nine bits for the month and the day, and fourteen for the year.
const ODD_DATES: i32 = 1 << 23;

pub(super) fn odd_days(year: u16, month: u8, day: u8) -> i32 {
    ZERO_DATE + (i32::from(year) << 9 | i32::from(month) << 5 | i32::from(day))
}

/// The year, month and day that these days stand for, unless they are a real date.
fn odd_date(days: i64) -> Option<(u16, u8, u8)> {
    let packed = Some(days - i64::from(ZERO_DATE)).filter(|packed| (0..ODD_DATES.into()).contains(packed))?;
    Some(((packed >> 9) as u16, (packed >> 5 & 15) as u8, (packed & 31) as u8))
}

/// The server's text for a date that no calendar has.
pub(super) fn odd_text(days: i64, micros: Option<i64>) -> Option<String> {
    let (year, month, day) = odd_date(days)?;
    let time = micros.map(|micros| format!(" {}", temporal::time_text(micros))).unwrap_or_default();
    Some(format!("{year:04}-{month:02}-{day:02}{time}"))
}

/// The values of a column as a scan gives them in the type `to`.
pub(crate) fn readable(
    column_type: &ColumnType,
    array: &ArrayRef,
    to: &DataType,
    options: &MySqlOptions,
) -> Result<ArrayRef, Problem> {
    let lenient = options.invalid_dates_as_null;
    let array: ArrayRef = match (column_type, array.data_type(), to) {
        (ColumnType::Geometry, DataType::Binary, _) => {
            let values = array.as_binary::<i32>().iter();
            Arc::new(values.map(|value| Some(value?.get(SRID_BYTES..).unwrap_or_default())).collect::<BinaryArray>())
        }
        (ColumnType::Text(text), DataType::Utf8View, _) if text.kind == TextKind::Json => {
            let documents = array.as_string_view();
            match documents.iter().flatten().any(|document| document.starts_with(TYPED_DOCUMENT)) {
                true => {
                    Arc::new(documents.iter().map(|document| document.map(remove_marks)).collect::<StringViewArray>())
                }
                false => Arc::clone(array),
            }
        }
        (_, DataType::Date32, _) => real_dates::<Date32Type>(array, lenient, |days| (days.into(), 0))?,
        (_, DataType::Timestamp(..), _) => real_dates::<TimestampMicrosecondType>(array, lenient, |micros| {
            (micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY))
        })?,
        (_, DataType::Int8, DataType::Boolean) => {
            Arc::new(BooleanArray::from_unary(array.as_primitive::<Int8Type>(), |number| number != 0))
        }
        (_, DataType::Duration(_), DataType::Time64(_)) => Arc::new(
            array
                .as_primitive::<DurationMicrosecondType>()
                .try_unary::<_, Time64MicrosecondType, _>(require_time_of_day)?,
        ),
        _ => Arc::clone(array),
    };
    if array.data_type() == to { Ok(array) } else { cast(&array, to).map_err(|error| error.to_string().into()) }
}

fn real_dates<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    lenient: bool,
    days_and_time: impl Fn(T::Native) -> (i64, i64),
) -> Result<ArrayRef, Problem> {
    let values = array.as_primitive::<T>();
    if min(values).is_none_or(|least| odd_date(days_and_time(least).0).is_none()) {
        return Ok(Arc::clone(array));
    }
    let real = |value: T::Native| match (odd_date(days_and_time(value).0), days_and_time(value).1) {
        (None, _) => Ok(Some(value)),
        (Some((0, 0, 0)), 0) => Ok(None),
        (Some(_), _) if lenient => Ok(None),
        (Some((year, month, day)), _) => Err(impossible_date(year, month, day)),
    };
    let real: PrimitiveArray<T> = values.iter().map(|value| value.map_or(Ok(None), real)).collect::<Result<_, _>>()?;
    Ok(Arc::new(real.with_data_type(array.data_type().clone())))
}
