//! Parsers of option values. Each error says what was expected.

use std::str::FromStr;
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::{MetadataColumn, SslMode};
use crate::error::{Error, Result};

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 10 << 20;

pub(crate) type Parsed<T> = Result<T, &'static str>;

/// Options as they are given. A name matches in any letter case, and the last value counts.
pub(crate) struct Given<'a>(pub(crate) &'a [(String, String)]);

impl Given<'_> {
    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().rev().find(|(given, _)| given.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub(crate) fn parse<T>(&self, name: &str, parse: fn(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.text(name).map(parse).transpose().map_err(|expected| Error::option(name, format!("must be {expected}")))
    }
}

/// A pattern that matches whole names, or what is wrong with it.
pub(crate) fn whole_names(pattern: &str, in_any_case: bool) -> Result<Regex, String> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(format!(
            "a pattern may have at most {MAX_PATTERN_BYTES} bytes; match names by what they share, as in t_[0-9]+"
        ));
    }
    let build =
        |text: &str| RegexBuilder::new(text).case_insensitive(in_any_case).size_limit(MAX_COMPILED_BYTES).build();
    // Alone first: `a)|(b` would be valid inside the anchors, and escape them.
    build(pattern).and_then(|_| build(&format!("^(?:{pattern})$"))).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("'{pattern:.200}' is not a valid pattern: {cause}")
    })
}

pub(crate) fn boolean(value: &str) -> Parsed<bool> {
    value.trim().to_ascii_lowercase().parse().map_err(|_| "true or false")
}

pub(crate) fn count<T: FromStr>(value: &str) -> Parsed<T> {
    value.trim().parse().map_err(|_| "a whole number")
}

pub(crate) fn positive<T: FromStr + Default + PartialOrd>(value: &str) -> Parsed<T> {
    count(value).ok().filter(|number| *number > T::default()).ok_or("a whole number above 0")
}

/// Flink's form: a whole number and a unit, which is bytes if left out.
pub(crate) fn size(value: &str) -> Parsed<u64> {
    const EXPECTED: &str = "a size such as 512mb or 4gb";
    let (amount, unit) = amount_and_unit(value).ok_or(EXPECTED)?;
    let power = match unit.as_str() {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kib" | "kibibytes" => 1,
        "m" | "mb" | "mib" | "mebibytes" => 2,
        "g" | "gb" | "gib" | "gibibytes" => 3,
        "t" | "tb" | "tib" | "tebibytes" => 4,
        _ => return Err(EXPECTED),
    };
    amount.checked_mul(1024_u64.pow(power)).ok_or(EXPECTED)
}

fn amount_and_unit(value: &str) -> Option<(u64, String)> {
    let value = value.trim();
    let (digits, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len()));
    Some((digits.parse().ok()?, unit.trim().to_lowercase()))
}

/// Flink's form: a whole number and a unit, which is milliseconds if left out.
pub(crate) fn duration(value: &str) -> Parsed<Duration> {
    const EXPECTED: &str = "a duration such as 500ms, 30s or 5 minutes";
    let (amount, unit) = amount_and_unit(value).ok_or(EXPECTED)?;
    let unit = match unit.as_str() {
        "d" | "day" | "days" => Duration::from_secs(86_400),
        "h" | "hour" | "hours" => Duration::from_secs(3_600),
        "m" | "min" | "minute" | "minutes" => Duration::from_secs(60),
        "s" | "sec" | "secs" | "second" | "seconds" => Duration::from_secs(1),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Duration::from_millis(1),
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => Duration::from_micros(1),
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Duration::from_nanos(1),
        _ => return Err(EXPECTED),
    };
    amount.try_into().ok().and_then(|amount| unit.checked_mul(amount)).ok_or(EXPECTED)
}

/// Rewrites Java's forms of an offset, such as `UTC+8` and `Z`, as MySQL's. Returns `None` for an empty value.
pub(crate) fn normalize_time_zone(value: &str) -> Option<String> {
    let value = Some(value.trim()).filter(|value| !value.is_empty())?;
    let offset = ["UTC", "GMT", "UT", "Z"].iter().find_map(|prefix| value.strip_prefix(prefix)).unwrap_or(value);
    let parse_offset = || {
        let (sign, digits) = offset.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
        let (hours, minutes) = match digits.split_once(':') {
            Some(parts) => parts,
            None if digits.len() == 4 => digits.split_at_checked(2)?,
            None => (digits, "0"),
        };
        Some(format!("{sign}{:02}:{:02}", hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?))
    };
    Some(match parse_offset() {
        _ if offset.is_empty() => "+00:00".to_owned(),
        Some(offset) => offset.replace("-00:00", "+00:00"),
        None => value.to_owned(),
    })
}

pub(crate) fn ssl_mode(value: &str) -> Parsed<SslMode> {
    match value.trim().to_ascii_uppercase().replace('-', "_").as_str() {
        "DISABLED" => Ok(SslMode::Disabled),
        "PREFERRED" => Ok(SslMode::Preferred),
        "REQUIRED" => Ok(SslMode::Required),
        "VERIFY_CA" => Ok(SslMode::VerifyCa),
        "VERIFY_IDENTITY" => Ok(SslMode::VerifyIdentity),
        _ => Err("DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY"),
    }
}

pub(crate) fn metadata_columns(value: &str) -> Parsed<Vec<MetadataColumn>> {
    use MetadataColumn::{DatabaseName, OpTs, RowKind, TableName};
    let names = value.split(';').map(str::trim).filter(|name| !name.is_empty());
    names
        .map(|name| {
            [DatabaseName, TableName, OpTs, RowKind]
                .into_iter()
                .find(|column| column.name().eq_ignore_ascii_case(name))
                .ok_or("any of database_name, table_name, op_ts and row_kind, separated by ;")
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_zones_take_javas_forms() {
        for (text, expected) in [
            ("UTC+8", "+08:00"),
            ("GMT-03:30", "-03:30"),
            ("+0545", "+05:45"),
            ("Z", "+00:00"),
            ("UTC", "+00:00"),
            (" Asia/Shanghai", "Asia/Shanghai"),
            ("Zulu", "Zulu"),
        ] {
            assert_eq!(normalize_time_zone(text).as_deref(), Some(expected));
        }
        assert_eq!(normalize_time_zone(" "), None);
    }

    #[test]
    fn durations_take_flinks_units() {
        for (text, millis) in
            [("250", 250), ("3s", 3_000), ("30 Minutes", 1_800_000), (" 1 d", 86_400_000), ("2000µs", 2)]
        {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "1.5s", "-1s", "3 weeks", "99999999999999999999"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
