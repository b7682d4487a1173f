//! SQL for `TIMESTAMP` values in a session whose zone is not UTC.
//!
//! The server converts a `TIMESTAMP` to local time wherever an expression reads it, and a local time in the repeated
//! hour stands for two instants. Only `UNIX_TIMESTAMP` of a bare column reads the stored instant.
//!
//! # Invariants
//! - Each expression here has the same meaning in every session zone.
//! - The zero value is the instant 0, which no other `TIMESTAMP` can be.

use super::temporal::{self, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::client::quote;

pub(crate) const MIN_TIMESTAMP: i64 = MICROS_PER_SECOND;
pub(crate) const MAX_TIMESTAMP: i64 = (1 << 31) * MICROS_PER_SECOND - 1;

/// The column as a `DATETIME` in UTC.
pub(crate) fn build_utc_value(column: &str) -> String {
    build_utc_from_seconds(&format!("UNIX_TIMESTAMP({column})"))
}

/// As [`build_utc_value`] for a column that gives only its local time. If that is repeated, it is a second before
/// the epoch, which the decoder rejects.
pub(crate) fn build_checked_utc_value(column: &str) -> String {
    let seconds = format!("UNIX_TIMESTAMP({column})");
    let shifts = [-7_200, -3_600, -1_800, 1_800, 3_600, 7_200];
    let others = quote::list(shifts.map(|shift| format!("FROM_UNIXTIME({seconds} + {shift})")));
    build_utc_from_seconds(&format!("IF(FROM_UNIXTIME({seconds}) IN ({others}), -1, {seconds})"))
}

/// A Unix time as a `DATETIME` in UTC.
pub(crate) fn build_utc_from_seconds(seconds: &str) -> String {
    format!("(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL {seconds} SECOND)")
}

/// An instant that is not negative, as a Unix time with a fraction.
pub(crate) fn format_seconds(micros: i64) -> String {
    format!("{}.{:06}", micros / MICROS_PER_SECOND, micros % MICROS_PER_SECOND)
}

/// An exact comparison with an instant that can use an index. `operator` is `<`, `<=`, `=`, `>=` or `>`.
pub(crate) fn build_comparison(column: &str, operator: &str, micros: i64) -> String {
    let literal = quote::text(&temporal::datetime_text(micros).unwrap_or_default());
    let mut terms = Vec::new();
    terms.extend((!operator.starts_with('<') && micros >= MIN_TIMESTAMP).then(|| build_lower_bound(column, micros)));
    terms.extend((!operator.starts_with('>') && micros <= MAX_TIMESTAMP).then(|| build_upper_bound(column, micros)));
    terms.push(format!("{} {operator} {literal}", build_utc_value(column)));
    terms.join(" AND ")
}

/// Holds for every value from this instant on. It is wider only within a day before the clocks are set back.
pub(crate) fn build_lower_bound(column: &str, micros: i64) -> String {
    let micros = micros.clamp(MIN_TIMESTAMP, MAX_TIMESTAMP);
    format!("{column} >= LEAST({})", build_local_times(micros, MICROS_PER_DAY))
}

/// Holds for every value up to this instant. It is wider only within a day after the clocks are set back.
pub(crate) fn build_upper_bound(column: &str, micros: i64) -> String {
    let micros = micros.clamp(MIN_TIMESTAMP, MAX_TIMESTAMP);
    format!("{column} <= GREATEST({})", build_local_times(micros, -MICROS_PER_DAY))
}

/// The instant as a local time under two offsets: its own, and that of the instant `distance` microseconds later.
fn build_local_times(micros: i64, distance: i64) -> String {
    let other = (micros + distance).clamp(MIN_TIMESTAMP, MAX_TIMESTAMP);
    format!(
        "FROM_UNIXTIME({}), FROM_UNIXTIME({}) + INTERVAL {} MICROSECOND",
        format_seconds(micros),
        format_seconds(other),
        micros - other
    )
}
