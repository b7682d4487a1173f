//! The narrowest Arrow type that holds the values of two columns without loss.

use datafusion::arrow::datatypes::{DECIMAL256_MAX_PRECISION, DataType, Field};

use super::decimal::arrow_decimal;

/// `None` if there is no such type.
pub(crate) fn common_field(first: &Field, second: &Field) -> Option<Field> {
    let data_type = common_type(first.data_type(), second.data_type())?;
    let field = Field::new(first.name(), data_type, first.is_nullable() || second.is_nullable());
    Some(if first.metadata() == second.metadata() { field.with_metadata(first.metadata().clone()) } else { field })
}

/// Whether a cast from the one type to the other loses nothing.
pub(crate) fn widens_to(narrow: &DataType, wide: &DataType) -> bool {
    common_type(narrow, wide).as_ref() == Some(wide)
}

fn common_type(first: &DataType, second: &DataType) -> Option<DataType> {
    use DataType::{Date32, Float32, Float64, Timestamp};
    let fits_a_double =
        |other: &DataType| other.is_floating() || (other.is_integer() && other.primitive_width() < Some(8));
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Date32, Timestamp(_, None)) => Some(second.clone()),
        (Timestamp(_, None), Date32) => Some(first.clone()),
        (Float32 | Float64, other) | (other, Float32 | Float64) => fits_a_double(other).then_some(Float64),
        _ => common_integer(first, second).or_else(|| common_decimal(first, second)),
    }
}

fn common_integer(first: &DataType, second: &DataType) -> Option<DataType> {
    use DataType::{Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64};
    let holds = |wide: &DataType, narrow: &DataType| match (wide.is_signed_integer(), narrow.is_signed_integer()) {
        _ if !narrow.is_integer() => false,
        (false, true) => false,
        (true, false) => wide.primitive_width() > narrow.primitive_width(),
        _ => wide.primitive_width() >= narrow.primitive_width(),
    };
    [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64]
        .into_iter()
        .find(|wide| holds(wide, first) && holds(wide, second))
}

fn common_decimal(first: &DataType, second: &DataType) -> Option<DataType> {
    let ((first_whole, first_scale), (second_whole, second_scale)) = (digits(first)?, digits(second)?);
    let scale = first_scale.max(second_scale);
    let precision = first_whole.max(second_whole) + scale;
    (precision <= DECIMAL256_MAX_PRECISION).then(|| arrow_decimal(precision, scale.cast_signed()))
}

/// The digits before and after the point.
fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    match data_type {
        DataType::Int8 | DataType::UInt8 => Some((3, 0)),
        DataType::Int16 | DataType::UInt16 => Some((5, 0)),
        DataType::Int32 | DataType::UInt32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::UInt64 => Some((20, 0)),
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            let scale = u8::try_from(*scale).ok()?;
            Some((precision.checked_sub(scale)?, scale))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use DataType::*;

    use super::*;

    #[test]
    fn types_widen_without_loss_or_clash() {
        for (first, second, common) in [
            (Int8, Int32, Some(Int32)),
            (UInt8, UInt32, Some(UInt32)),
            (UInt32, Int8, Some(Int64)),
            (UInt64, Int8, Some(Decimal128(20, 0))),
            (Decimal128(38, 0), Decimal128(4, 2), Some(Decimal256(40, 2))),
            (Decimal256(65, 0), Decimal256(65, 30), None),
            (Int32, Float32, Some(Float64)),
            (Int64, Float64, None),
            (Decimal128(4, 2), Float64, None),
            (Int32, Utf8View, None),
            (Utf8View, Binary, None),
        ] {
            assert_eq!(common_type(&first, &second), common, "{first} and {second}");
            assert_eq!(common_type(&second, &first), common, "{second} and {first}");
        }
    }
}
