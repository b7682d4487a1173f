//! Converts numbers between integers, decimals and floats as MySQL does when it stores them.
//!
//! Arrow's casts truncate a fraction, and convert between floats and decimals with float arithmetic.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Float64Type};
use datafusion::arrow::error::ArrowError;

use super::cast_exactly;

/// A float of less magnitude is zero in each decimal of MySQL, and has too many digits for Arrow's parser.
const MIN_DECIMAL_MAGNITUDE: f64 = 1e-40;

/// Whether [`convert_numbers`] can differ from Arrow's cast between these types.
pub(crate) fn needs_number_conversion(from: &DataType, to: &DataType) -> bool {
    (from.is_decimal() && (to.is_integer() || to.is_floating()))
        || (from.is_floating() && (to.is_integer() || to.is_decimal()))
}

/// Casts `array` to `to`. A value out of range is an error.
///
/// For an integer, a decimal is rounded half away from zero and a float half to even. Between a float and a decimal, a
/// value keeps its shortest decimal digits.
pub(crate) fn convert_numbers(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let from = array.data_type();
    if !needs_number_conversion(from, to) {
        return cast_exactly(array, to);
    }
    let intermediate: ArrayRef = match (from.is_decimal(), to.is_integer()) {
        (true, true) => cast_exactly(array, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, 0))?,
        (true, false) => cast_exactly(array, &DataType::Utf8)?,
        (false, true) => {
            let floats = cast_exactly(array, &DataType::Float64)?;
            Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even))
        }
        (false, false) => Arc::new(format_floats(array)?),
    };
    cast_exactly(&intermediate, to)
}

/// The shortest digits of each float, without an exponent.
fn format_floats(array: &ArrayRef) -> Result<StringArray, ArrowError> {
    let is_double = *array.data_type() == DataType::Float64;
    let format_float = |value: f64| match value {
        _ if value.abs() < MIN_DECIMAL_MAGNITUDE => "0".to_owned(),
        _ if is_double => value.to_string(),
        _ => (value as f32).to_string(),
    };
    let floats = cast_exactly(array, &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().iter().map(|value| value.map(format_float)).collect())
}
