//! MySQL's binary JSON, printed as the server prints it.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::decimal;
use super::format::{packed_datetime, packed_time};
use crate::cdc::bytes::{Malformed, Read, little_endian, take, take_byte, take_number};
use crate::types::json_types::{TYPED_DOCUMENT, TYPED_VALUE};

/// The server allows 100.
const MAX_DEPTH: usize = 128;

#[derive(Debug, Clone)]
pub(super) enum Json {
    /// In the stored order: by the length of the key, and then by its bytes.
    Object(Vec<(String, Json)>),
    Array(Vec<Json>),
    Printed(String),
    /// A date, a time or a blob, printed as a string.
    Typed(String),
}

impl Json {
    pub(super) fn parse(stored: &[u8], marks_doubles: bool) -> Read<Self> {
        // A column that was added to existing rows holds nothing.
        let Some((kind, data)) = stored.split_first() else { return Ok(Self::Printed("null".to_owned())) };
        // Offsets could point to one value many times, so no more values are read than there are bytes.
        Parser { marks_doubles, budget: stored.len() }.value(*kind, data, 0)
    }

    /// With `keeps_types`, in the form of `types::json_types`.
    pub(super) fn print(&self, out: &mut Vec<u8>, keeps_types: bool) {
        let marks_types = keeps_types && self.has_typed_value();
        if marks_types {
            out.extend_from_slice(TYPED_DOCUMENT.as_bytes());
        }
        self.print_value(out, marks_types);
    }

    fn has_typed_value(&self) -> bool {
        match self {
            Self::Object(members) => members.iter().any(|(_, value)| value.has_typed_value()),
            Self::Array(items) => items.iter().any(Self::has_typed_value),
            Self::Printed(_) => false,
            Self::Typed(_) => true,
        }
    }

    fn print_value(&self, out: &mut Vec<u8>, marks_types: bool) {
        let separator = |index: usize| if index > 0 { b", ".as_slice() } else { b"" };
        match self {
            Self::Printed(text) => out.extend_from_slice(text.as_bytes()),
            Self::Typed(text) => {
                out.extend(marks_types.then_some(TYPED_VALUE as u8));
                out.extend_from_slice(text.as_bytes());
            }
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend_from_slice(separator(index));
                    item.print_value(out, marks_types);
                }
                out.push(b']');
            }
            Self::Object(members) => {
                out.push(b'{');
                for (index, (key, value)) in members.iter().enumerate() {
                    out.extend_from_slice(separator(index));
                    let _ = serde_json::to_writer(&mut *out, key);
                    out.extend_from_slice(b": ");
                    value.print_value(out, marks_types);
                }
                out.push(b'}');
            }
        }
    }
}

struct Parser {
    marks_doubles: bool,
    budget: usize,
}

impl Parser {
    fn value(&mut self, kind: u8, mut data: &[u8], depth: usize) -> Read<Json> {
        self.budget = self.budget.checked_sub(1).filter(|_| depth < MAX_DEPTH).ok_or(Malformed)?;
        let data = &mut data;
        let mut number = |length| take(data, length).map(little_endian);
        Ok(Json::Printed(match kind {
            0..=3 => return self.container(kind, data, depth),
            4 => (*["null", "true", "false"].get(number(1)? as usize).ok_or(Malformed)?).to_owned(),
            5 => (number(2)? as i16).to_string(),
            6 => number(2)?.to_string(),
            7 => (number(4)? as i32).to_string(),
            8 => number(4)?.to_string(),
            9 => number(8)?.cast_signed().to_string(),
            10 => number(8)?.to_string(),
            11 => double(f64::from_bits(number(8)?), self.marks_doubles),
            12 => quoted(text(take_sized(data)?)?),
            15 => {
                let text = opaque(take_byte(data)?, take_sized(data)?)?;
                return Ok(if text.starts_with('"') { Json::Typed(text) } else { Json::Printed(text) });
            }
            _ => return Err(Malformed),
        }))
    }

    /// A count and a size, an entry for each key, an entry for each value, and then the keys and values.
    fn container(&mut self, kind: u8, data: &[u8], depth: usize) -> Read<Json> {
        let (is_object, width, mut entries) = (kind < 2, if kind.is_multiple_of(2) { 2 } else { 4 }, data);
        let (count, _size) = (take_number(&mut entries, width)?, take_number(&mut entries, width)?);
        let mut keys = Vec::new();
        for _ in 0..if is_object { count } else { 0 } {
            let (offset, length) = (take_number(&mut entries, width)?, take_number(&mut entries, 2)?);
            keys.push(text(data.get(offset..offset + length).ok_or(Malformed)?)?.to_owned());
        }
        let mut values = Vec::new();
        for _ in 0..count {
            let (kind, entry) = (take_byte(&mut entries)?, take(&mut entries, width)?);
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
            let stored = if is_inline { entry } else { data.get(little_endian(entry) as usize..).ok_or(Malformed)? };
            values.push(self.value(kind, stored, depth + 1)?);
        }
        Ok(if is_object { Json::Object(keys.into_iter().zip(values).collect()) } else { Json::Array(values) })
    }
}

/// Bytes after their length, which has seven bits to a byte.
fn take_sized<'a>(data: &mut &'a [u8]) -> Read<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = take_byte(data)?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return take(data, length);
        }
    }
    Err(Malformed)
}

fn text(bytes: &[u8]) -> Read<&str> {
    std::str::from_utf8(bytes).map_err(|_| Malformed)
}

/// serde escapes the same characters in the same way.
fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// The shortest digits that read back, with an exponent outside 1e-15 to 1e15.
fn double(number: f64, is_marked: bool) -> String {
    // Up to 15 digits there is only one shortest form, and no exponent.
    let plain = number.to_string();
    if plain.len() <= 15 {
        return if is_marked && !plain.contains('.') { plain + ".0" } else { plain };
    }
    // Of two shortest forms that are equally near, the server takes the even one, as Rust does only for a given precision.
    let decimals = |text: &str| text.split('e').next().and_then(|digits| digits.split('.').nth(1)).map_or(0, str::len);
    let or_even = |shortest: String, even: String| if even.parse() == Ok(number) { even } else { shortest };
    let scientific = format!("{number:e}");
    let (even_plain, even_scientific) =
        (format!("{number:.*}", decimals(&plain)), format!("{number:.*e}", decimals(&scientific)));
    let (plain, scientific) = (or_even(plain, even_plain), or_even(scientific, even_scientific));
    let exponent: i32 = scientific.rsplit('e').next().and_then(|exponent| exponent.parse().ok()).unwrap_or(0);
    match exponent {
        -15.. if plain.contains('.') => plain,
        -15..15 if is_marked => plain + ".0",
        -15..15 => plain,
        _ => scientific,
    }
}

/// A value of one of MySQL's own types.
fn opaque(column_type: u8, mut data: &[u8]) -> Read<String> {
    let mut out = String::new();
    let _ = match column_type {
        246 => {
            let (precision, scale, mut digits) = (take_number(&mut data, 1)?, take_number(&mut data, 1)?, Vec::new());
            decimal::append_text(&mut digits, data, precision, scale)?;
            out.write_str(text(&digits)?)
        }
        7 | 10 | 12 => {
            let packed = little_endian(take(&mut data, 8)?);
            let (year, month, day, hour, minute, second) = packed_datetime(packed >> 24);
            let time = format!(" {hour:02}:{minute:02}:{second:02}.{:06}", packed & 0xff_ffff);
            write!(out, "\"{year:04}-{month:02}-{day:02}{}\"", if column_type == 10 { "" } else { &time })
        }
        11 => {
            let (is_negative, hours, minutes, seconds, micros) =
                packed_time(little_endian(take(&mut data, 8)?).cast_signed());
            write!(out, "\"{}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}\"", if is_negative { "-" } else { "" })
        }
        _ => write!(
            out,
            "\"base64:type{column_type}:{}\"",
            data.chunks(57).map(|line| STANDARD.encode(line)).collect::<Vec<_>>().join("\\n")
        ),
    };
    Ok(out)
}
