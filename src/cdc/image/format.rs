//! How one column is stored in a row image.

use chrono::{DateTime, Datelike, Timelike};
use mysql_async::Value;

use super::charset::{Charset, Charsets};
use super::decimal;
use super::json::Json;
use crate::cdc::bytes::{Malformed, Read, big_endian, little_endian, take, take_number};
use crate::cdc::column::Column;
use crate::options::MySqlOptions;
use crate::types::{ColumnType, Decoder, Problem, TextKind, decoder, unscaled_decoder};

/// How to find the end of a value.
#[derive(Clone, Copy)]
pub(super) enum Extent {
    Fixed(usize),
    /// So many bytes before it hold its length.
    Prefixed(usize),
}

impl Extent {
    #[inline]
    pub(super) fn take<'a>(self, data: &mut &'a [u8]) -> Read<&'a [u8]> {
        let length = match self {
            Self::Fixed(length) => length,
            Self::Prefixed(bytes) => take_number(data, bytes)?,
        };
        take(data, length)
    }

    /// Takes the column's part of a table map's metadata. `None` if the map does not show a column of this type.
    pub(super) fn of(column: &Column, logged_type: u8, metadata: &mut &[u8], charsets: &Charsets) -> Option<Self> {
        let size = match logged_type {
            4 | 5 | 17..=19 | 242 | 245 | 252 | 255 => 1,
            15 | 16 | 246 | 254 => 2,
            _ => 0,
        };
        let metadata = take(metadata, size).ok()?;
        let (first, second) =
            (usize::from(metadata.first().copied().unwrap_or(0)), usize::from(metadata.get(1).copied().unwrap_or(0)));
        let with_fraction =
            |whole: usize, digits: u8| (first == usize::from(digits)).then(|| Self::Fixed(whole + first.div_ceil(2)));
        // A CHAR keeps the high bits of its length in those of its type, inverted.
        let length = if logged_type == 15 { first | second << 8 } else { (first & 0x30 ^ 0x30) << 4 | second };
        let string = |bytes: u64| (length as u64 == bytes).then_some(Self::Prefixed(if length > 255 { 2 } else { 1 }));
        match (&column.definition.column_type, logged_type) {
            (ColumnType::Integer { bits: 8, .. } | ColumnType::Flag, 1) | (ColumnType::Year, 13) => {
                Some(Self::Fixed(1))
            }
            (ColumnType::Integer { bits: 16, .. }, 2) => Some(Self::Fixed(2)),
            (ColumnType::Integer { bits: 24, .. }, 9) | (ColumnType::Date, 10) => Some(Self::Fixed(3)),
            (ColumnType::Integer { bits: 32, .. }, 3) | (ColumnType::Float { double: false, .. }, 4) => {
                Some(Self::Fixed(4))
            }
            (ColumnType::Integer { bits: 64, .. }, 8) | (ColumnType::Float { double: true, .. }, 5) => {
                Some(Self::Fixed(8))
            }
            (ColumnType::Bit { bits }, 16) => {
                (first + 8 * second == usize::from(*bits)).then(|| Self::Fixed(usize::from(*bits).div_ceil(8)))
            }
            (ColumnType::Decimal { precision, scale, .. }, 246) => (metadata == [*precision, scale.cast_unsigned()])
                .then(|| Self::Fixed(decimal::stored_size(first, second))),
            (ColumnType::Timestamp { digits }, 17) => with_fraction(4, *digits),
            (ColumnType::DateTime { digits }, 18) => with_fraction(5, *digits),
            (ColumnType::Time { digits, .. }, 19) => with_fraction(3, *digits),
            (ColumnType::Text(text), _) => match (text.kind, logged_type, first) {
                (TextKind::Json, 245, _) | (TextKind::Plain, 252, _) => Some(Self::Prefixed(first)),
                (TextKind::Enum, 254, 247) | (TextKind::Set, 254, 248) => Some(Self::Fixed(second)),
                (TextKind::Plain, 15 | 254, _) => string(text.max_chars * charsets.width(&text.charset)? as u64),
                _ => None,
            },
            (ColumnType::Binary { max_bytes }, 15 | 254) => string(*max_bytes),
            (ColumnType::Binary { .. }, 252) | (ColumnType::Geometry, 255) | (ColumnType::Vector, 242) => {
                Some(Self::Prefixed(first))
            }
            _ => None,
        }
    }
}

/// How a stored value becomes the one that the server would send.
pub(super) enum Format {
    Signed,
    Unsigned,
    Bit,
    Float,
    Year,
    Date,
    DateTime,
    Timestamp,
    Time,
    Decimal {
        precision: usize,
        scale: usize,
    },
    /// It becomes an integer and not text. These are the digits in each of its groups.
    ShortDecimal(Vec<usize>),
    Text(Charset),
    /// The binlog drops the trailing zeros of a `BINARY`, which is padded to this length.
    Bytes(usize),
    Enum(Vec<Option<String>>),
    Set(Vec<Option<String>>),
    Json {
        marks_doubles: bool,
        keeps_types: bool,
    },
}

impl Format {
    pub(super) async fn of(
        column: &Column,
        logged_type: u8,
        options: &MySqlOptions,
        charsets: &mut Charsets,
    ) -> crate::Result<Self> {
        Ok(match &column.definition.column_type {
            ColumnType::Integer { unsigned: false, .. } | ColumnType::Flag => Self::Signed,
            ColumnType::Integer { .. } => Self::Unsigned,
            ColumnType::Bit { .. } => Self::Bit,
            ColumnType::Float { .. } => Self::Float,
            ColumnType::Year => Self::Year,
            ColumnType::Date => Self::Date,
            ColumnType::DateTime { .. } => Self::DateTime,
            ColumnType::Timestamp { .. } => Self::Timestamp,
            ColumnType::Time { .. } => Self::Time,
            ColumnType::Decimal { precision, scale, .. } => {
                match (usize::from(*precision), usize::from(scale.unsigned_abs())) {
                    (short @ ..=decimal::MAX_SHORT_DIGITS, scale) => {
                        Self::ShortDecimal(decimal::group_sizes(short, scale))
                    }
                    (precision, scale) => Self::Decimal { precision, scale },
                }
            }
            ColumnType::Text(text) => match text.kind {
                TextKind::Plain => Self::Text(charsets.get(&text.charset).await?),
                TextKind::Enum => Self::Enum(column.labels.clone()),
                TextKind::Set => Self::Set(column.labels.clone()),
                TextKind::Json => {
                    Self::Json { marks_doubles: charsets.marks_doubles, keeps_types: options.keeps_json_types }
                }
            },
            ColumnType::Binary { max_bytes } if logged_type == 254 => Self::Bytes(*max_bytes as usize),
            _ => Self::Bytes(0),
        })
    }

    pub(super) fn decoder(&self, column: &ColumnType, options: &MySqlOptions, rows: usize) -> Option<Box<dyn Decoder>> {
        match self {
            Self::ShortDecimal(_) => Some(unscaled_decoder(column, rows)),
            _ => decoder(column, options, rows),
        }
    }

    /// The value, unless it is bytes. Those are appended to `out`.
    #[inline]
    pub(super) fn read(&self, stored: &[u8], out: &mut Vec<u8>) -> Result<Option<Value>, Problem> {
        let malformed = |Malformed| Problem::from("its value in the binlog is malformed");
        let fraction = |whole: usize| big_endian(&stored[whole..]) as u32 * [1, 10_000, 100, 1][stored.len() - whole];
        Ok(Some(match self {
            Self::Signed => {
                let unused = 64 - 8 * stored.len();
                Value::Int((little_endian(stored) << unused).cast_signed() >> unused)
            }
            Self::Unsigned => Value::UInt(little_endian(stored)),
            Self::ShortDecimal(sizes) => Value::Int(decimal::unscaled(stored, sizes).map_err(malformed)?),
            Self::Bit => Value::UInt(big_endian(stored)),
            Self::Float if stored.len() == 4 => Value::Float(f32::from_bits(little_endian(stored) as u32)),
            Self::Float => Value::Double(f64::from_bits(little_endian(stored))),
            Self::Year => {
                Value::UInt(Some(little_endian(stored)).filter(|year| *year > 0).map_or(0, |year| year + 1900))
            }
            Self::Date => {
                let packed = little_endian(stored);
                Value::Date((packed >> 9) as u16, (packed >> 5 & 15) as u8, (packed & 31) as u8, 0, 0, 0, 0)
            }
            Self::DateTime => {
                let (year, month, day, hour, minute, second) = packed_datetime(big_endian(&stored[..5]));
                Value::Date(year, month, day, hour, minute, second, fraction(5))
            }
            Self::Timestamp => match DateTime::from_timestamp(big_endian(&stored[..4]).cast_signed(), 0)
                .filter(|at| at.timestamp() > 0)
            {
                Some(at) => Value::Date(
                    at.year() as u16,
                    at.month() as u8,
                    at.day() as u8,
                    at.hour() as u8,
                    at.minute() as u8,
                    at.second() as u8,
                    fraction(4),
                ),
                None => Value::Date(0, 0, 0, 0, 0, 0, 0),
            },
            Self::Time => {
                // Whole and fraction make one number, offset so that its bytes sort.
                let (fraction_bits, offset) = (8 * (stored.len() - 3), 1 << (8 * stored.len() - 1));
                let number = big_endian(stored).cast_signed() - offset;
                let (whole, micros) = (
                    number.abs() >> fraction_bits,
                    number.abs() % (1 << fraction_bits) * [1, 10_000, 100, 1][stored.len() - 3],
                );
                let (_, hours, minutes, seconds, _) = packed_time(whole << 24);
                Value::Time(number < 0, hours / 24, (hours % 24) as u8, minutes, seconds, micros as u32)
            }
            _ => {
                match self {
                    Self::Decimal { precision, scale } => {
                        decimal::append_text(out, stored, *precision, *scale).map_err(malformed)?
                    }
                    Self::Text(charset) => charset.append(out, stored),
                    Self::Enum(labels) => {
                        append_labels(out, labels, (little_endian(stored) as usize).checked_sub(1).into_iter())?
                    }
                    Self::Set(labels) => {
                        append_labels(out, labels, (0..64).filter(|bit| little_endian(stored) >> bit & 1 == 1))?
                    }
                    Self::Json { marks_doubles, keeps_types } => {
                        Json::parse(stored, *marks_doubles).map_err(malformed)?.print(out, *keeps_types)
                    }
                    _ => out.extend_from_slice(stored),
                }
                if let Self::Bytes(length) = self {
                    out.resize(out.len().max(*length), 0);
                }
                return Ok(None);
            }
        }))
    }
}

fn append_labels(
    out: &mut Vec<u8>,
    labels: &[Option<String>],
    chosen: impl Iterator<Item = usize>,
) -> Result<(), Problem> {
    for index in chosen {
        let Some(Some(label)) = labels.get(index) else {
            return Err("the server's metadata garbles one of its labels, and no row has that label any more; GRANT CREATE TEMPORARY TABLES on its database to the account, or start the query again with a new snapshot".into());
        };
        out.extend((!out.is_empty()).then_some(b','));
        out.extend_from_slice(label.as_bytes());
    }
    Ok(())
}

/// 17 bits for year × 13 + month, then 5 for the day, 5 for the hour, and 6 each for minute and second.
pub(super) fn packed_datetime(packed: u64) -> (u16, u8, u8, u8, u8, u8) {
    let (months, field) = (packed >> 22 & 0x1_ffff, |shift: u32, mask: u64| (packed >> shift & mask) as u8);
    ((months / 13) as u16, (months % 13) as u8, field(17, 31), field(12, 31), field(6, 63), field(0, 63))
}

/// 10 bits for the hours, 6 each for minutes and seconds, and 24 for microseconds.
pub(super) fn packed_time(packed: i64) -> (bool, u32, u8, u8, u32) {
    let size = packed.unsigned_abs();
    (
        packed < 0,
        (size >> 36 & 1023) as u32,
        (size >> 30 & 63) as u8,
        (size >> 24 & 63) as u8,
        (size & 0xff_ffff) as u32,
    )
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::super::json_diff;
    use super::*;

    /// `FUZZ_ROUNDS` runs it for longer.
    #[test]
    fn no_bytes_make_a_format_panic() {
        let formats = [
            (Format::Signed, 1..=8),
            (Format::Date, 3..=3),
            (Format::DateTime, 5..=8),
            (Format::Timestamp, 4..=7),
            (Format::Time, 3..=6),
            (Format::Decimal { precision: 20, scale: 11 }, 0..=12),
            (Format::ShortDecimal(decimal::group_sizes(18, 4)), 0..=9),
            (Format::Text(Charset::Utf16 { is_little_endian: false }), 0..=9),
            (Format::Set(vec![Some("a".into()), None]), 1..=8),
            (Format::Json { marks_doubles: true, keeps_types: true }, 0..=40),
        ];
        let (random, mut accepted) = (&mut StdRng::seed_from_u64(6), 0);
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(30_000, |rounds| rounds.parse().unwrap()) {
            for (format, lengths) in &formats {
                // Small bytes are the ones that make sense as types, counts and offsets.
                let limit = [3, 16, 255][random.random_range(0..3)];
                let stored: Vec<u8> =
                    (0..random.random_range(lengths.clone())).map(|_| random.random_range(0..=limit)).collect();
                accepted += usize::from(format.read(&stored, &mut Vec::new()).is_ok());
                let path = [b"$[0]".as_slice(), b"$.a", b"$", b"$[last-1]", b"$.\"a"][random.random_range(0..5)];
                let difference = [&[random.random_range(0..3), path.len() as u8], path, &stored].concat();
                let _ = json_diff::apply(&mut Json::Array(Vec::new()), &difference, true);
            }
        }
        assert!(accepted > 10_000);
    }
}
