//! MySQL's calendar fields and Arrow's counts of days and microseconds.

use chrono::{DateTime, Datelike, NaiveDateTime};

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// 0000-01-01 and 9999-12-31.
pub(crate) const FIRST_DAY: i64 = -719_528;
pub(crate) const LAST_DAY: i64 = 2_932_896;
/// 838:59:59, the longest `TIME`.
pub(crate) const MAX_TIME: i64 = 3_020_399 * MICROS_PER_SECOND;

/// Days since 1970, or `None` for an impossible date. For MySQL the year 0 is no leap year.
///
/// This is several times as fast as going through chrono, which showed in the profile of a scan.
#[inline]
pub(super) fn days(year: u16, month: u8, day: u8) -> Option<i32> {
    const DAYS_BEFORE_MONTH: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let (year, month, day) = (u32::from(year), usize::from(month), u32::from(day));
    let (start, end) = (*DAYS_BEFORE_MONTH.get(month.checked_sub(1)?)?, *DAYS_BEFORE_MONTH.get(month)?);
    let is_leap_day = || (month, day) == (2, 29) && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0) && year > 0;
    if day == 0 || (day > end - start && !is_leap_day()) {
        return None;
    }
    // The years whose February lies before the date.
    let years = year + u32::from(month > 2);
    let leap_days = years.div_ceil(4) - years.div_ceil(100) + years.div_ceil(400);
    Some((365 * year + leap_days + start + day - 1).cast_signed() + FIRST_DAY as i32)
}

#[inline]
pub(super) fn micros(hours: i64, minutes: u8, seconds: u8, micros: u32) -> i64 {
    ((hours * 60 + i64::from(minutes)) * 60 + i64::from(seconds)) * MICROS_PER_SECOND + i64::from(micros)
}

/// `None` outside the years 0 to 9999.
pub(crate) fn date_text(days: i64) -> Option<String> {
    moment(days.checked_mul(MICROS_PER_DAY)?).map(|at| at.date().to_string())
}

/// `None` outside the years 0 to 9999.
pub(crate) fn datetime_text(micros: i64) -> Option<String> {
    moment(micros).map(|at| at.to_string())
}

/// The inverse of [`datetime_text`].
pub(crate) fn parse_datetime(text: &str) -> Option<i64> {
    Some(NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f").ok()?.and_utc().timestamp_micros())
}

fn moment(micros: i64) -> Option<NaiveDateTime> {
    DateTime::from_timestamp_micros(micros).map(|at| at.naive_utc()).filter(|at| (0..=9999).contains(&at.year()))
}

pub(crate) fn time_text(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, fraction_text(micros.unsigned_abs() % 1_000_000));
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn fraction_text(micros: u64) -> String {
    if micros == 0 { String::new() } else { format!(".{micros:06}") }
}

#[cfg(test)]
mod tests {
    use chrono::NaiveDate;

    use super::*;

    #[test]
    fn days_agree_with_chrono() {
        for year in (0..=4).chain(1896..=2104).chain([9999]) {
            for (month, day) in (0..=13).flat_map(|month| (0..=32).map(move |day| (month, day))) {
                let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())
                    .filter(|_| (year, month, day) != (0, 2, 29));
                assert_eq!(days(year, month, day), date.map(|date| date.to_epoch_days()), "{year}-{month}-{day}");
            }
        }
    }
}
