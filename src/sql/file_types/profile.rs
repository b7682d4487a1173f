//! Chooses the type of a file's column from the text of its values.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};

/// The length of `2024-01-31`.
const DATE_LENGTH: usize = 10;

/// The type of the table column that a column of a file is written to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::sql) enum TargetKind {
    Text,
    Integer,
}

/// What the values of one column require of its type.
#[derive(Debug)]
pub(super) struct ColumnProfile {
    inferred_type: DataType,
    /// A value has leading zeros, or is not of the inferred kind.
    needs_text: bool,
    /// A value has an exponent or is not finite, so the column was written from floats.
    has_float_syntax: bool,
    exceeds_float: bool,
    exceeds_integer: bool,
    has_time_of_day: bool,
    whole_digits: usize,
    fraction_digits: usize,
}

impl ColumnProfile {
    /// `None` if DataFusion's reader cannot change a value of `inferred_type`.
    pub(super) fn new(inferred_type: &DataType) -> Option<Self> {
        let is_profiled = inferred_type.is_numeric() || inferred_type.is_temporal() || inferred_type.is_null();
        is_profiled.then(|| Self {
            inferred_type: inferred_type.clone(),
            needs_text: false,
            has_float_syntax: false,
            exceeds_float: false,
            exceeds_integer: false,
            has_time_of_day: false,
            whole_digits: 0,
            fraction_digits: 0,
        })
    }

    pub(super) fn add_value(&mut self, text: &str) {
        match &self.inferred_type {
            DataType::Null => self.needs_text = true,
            DataType::Date32 | DataType::Timestamp(..) => self.add_time(text),
            _ => self.add_number(text),
        }
    }

    fn add_time(&mut self, text: &str) {
        self.has_time_of_day |= text.len() > DATE_LENGTH;
        let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
        self.fraction_digits = self.fraction_digits.max(fraction.bytes().take_while(u8::is_ascii_digit).count());
    }

    fn add_number(&mut self, text: &str) {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digit_count = whole.len() + fraction.len();
        if digit_count == 0 || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
            let is_float = !text.starts_with('+') && text.parse::<f64>().is_ok();
            self.has_float_syntax |= is_float;
            self.needs_text |= !is_float;
            return;
        }
        self.needs_text |= whole.len() > 1 && whole.starts_with('0');
        self.exceeds_integer = self.exceeds_integer || text.parse::<i64>().is_err();
        self.exceeds_float =
            self.exceeds_float || (digit_count > f64::DIGITS as usize && !survives_float(whole, fraction));
        self.whole_digits = self.whole_digits.max(whole.len());
        self.fraction_digits = self.fraction_digits.max(fraction.len());
    }

    /// The inferred type, unless that would change a value.
    pub(super) fn choose_type(&self, target: Option<TargetKind>) -> DataType {
        match &self.inferred_type {
            _ if self.needs_text => DataType::Utf8,
            DataType::Null => DataType::Null,
            DataType::Date32 if !self.has_time_of_day => DataType::Date32,
            DataType::Date32 | DataType::Timestamp(..) => self.choose_timestamp(),
            _ if self.has_float_syntax => DataType::Float64,
            DataType::Int64 if !self.exceeds_integer => DataType::Int64,
            // MySQL rounds the text 2.5 to 3, but the float to 2.
            _ if self.exceeds_float || target == Some(TargetKind::Integer) => self.choose_decimal(),
            _ => DataType::Float64,
        }
    }

    fn choose_timestamp(&self) -> DataType {
        let unit = match self.fraction_digits {
            0 => TimeUnit::Second,
            1..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        };
        DataType::Timestamp(unit, None)
    }

    fn choose_decimal(&self) -> DataType {
        let precision = u8::try_from((self.whole_digits + self.fraction_digits).max(1));
        match (precision, i8::try_from(self.fraction_digits)) {
            (Ok(precision @ ..=DECIMAL128_MAX_PRECISION), Ok(scale)) => DataType::Decimal128(precision, scale),
            (Ok(precision @ ..=DECIMAL256_MAX_PRECISION), Ok(scale)) => DataType::Decimal256(precision, scale),
            _ => DataType::Utf8,
        }
    }

    pub(super) fn keeps_inferred_type(&self) -> bool {
        self.choose_type(None) == self.inferred_type
    }
}

/// Whether these digits are the shortest digits of the nearest float.
fn survives_float(whole: &str, fraction: &str) -> bool {
    let digits = format!("{whole}.{}", fraction.trim_end_matches('0'));
    let significant = |digits: &str| digits.trim_start_matches('0').trim_end_matches('.').to_owned();
    digits.parse::<f64>().is_ok_and(|float| significant(&float.to_string()) == significant(&digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chooses_type_that_keeps_every_value() {
        for (inferred, values, expected) in [
            (DataType::Int64, ["0", "-12"], DataType::Int64),
            (DataType::Int64, ["1", "01234"], DataType::Utf8),
            (DataType::Int64, ["1", "+4930123"], DataType::Utf8),
            (DataType::Int64, ["1", "2.7"], DataType::Float64),
            (DataType::Int64, ["1", "18446744073709551615"], DataType::Decimal128(20, 0)),
            (DataType::Float64, ["0.30000000000000004", "1.500000000000000000"], DataType::Float64),
            (DataType::Float64, ["12345678901234567.89", "0.125"], DataType::Decimal128(20, 3)),
            (DataType::Float64, ["0.10000000000000001", "1e-7"], DataType::Float64),
            (
                DataType::Date32,
                ["2024-01-01", "2024-01-01 10:00:00.5"],
                DataType::Timestamp(TimeUnit::Millisecond, None),
            ),
            (DataType::Null, ["a", "1"], DataType::Utf8),
        ] {
            let mut profile = ColumnProfile::new(&inferred).unwrap();
            values.iter().for_each(|value| profile.add_value(value));
            assert_eq!(profile.choose_type(None), expected, "{values:?}");
        }
    }
}
