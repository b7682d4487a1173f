//! The time zone in which the server evaluates defaults, triggers, views and generated columns.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Offset, TimeZone as _};
use datafusion::arrow::array::timezone::Tz;

use super::{TextRow, quote};

const SECONDS_PER_DAY: i64 = 86_400;
const UTC_NAMES: [&str; 4] = ["+00:00", "UTC", "Etc/UTC", "Coordinated Universal Time"];

/// A value of the session variable `time_zone`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum TimeZone {
    #[default]
    Utc,
    /// An offset such as `+08:00`. Each local time is exactly one instant.
    Fixed(String),
    /// A named zone, or `SYSTEM`. Its clocks may be set back, so a local time may be two instants.
    Named(String),
}

impl TimeZone {
    pub(crate) fn from_offset_minutes(minutes: i64) -> Self {
        let sign = if minutes < 0 { '-' } else { '+' };
        Self::from_name(&format!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60))
    }

    fn from_name(name: &str) -> Self {
        if UTC_NAMES.iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
            Self::Utc
        } else if name.starts_with(['+', '-']) {
            Self::Fixed(name.to_owned())
        } else {
            Self::Named(name.to_owned())
        }
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Utc => "+00:00",
            Self::Fixed(name) | Self::Named(name) => name,
        }
    }

    pub(crate) fn is_utc(&self) -> bool {
        *self == Self::Utc
    }

    pub(crate) fn may_repeat_times(&self) -> bool {
        matches!(self, Self::Named(_))
    }
}

/// Finds the zone of a new session: the option `server-time-zone` if set, else the server's default.
pub(super) struct TimeZoneProbe<'a> {
    option: Option<&'a str>,
    /// Unix times, one in each of the next four quarters, at which offsets are compared.
    instants: [i64; 4],
}

impl<'a> TimeZoneProbe<'a> {
    pub(super) fn new(option: Option<&'a str>) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_secs().cast_signed());
        Self { option, instants: [0, 91, 182, 273].map(|days| now + days * SECONDS_PER_DAY) }
    }

    /// A query to run before the session's zone is changed.
    pub(super) fn to_sql(&self) -> String {
        let offset = |instant| format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({instant})) - {instant}");
        format!(
            "SELECT @@session.time_zone, @@system_time_zone, CONVERT_TZ('2000-01-01', '+00:00', {}), {}",
            quote::text(self.option.unwrap_or("+00:00")),
            quote::list(self.instants.map(offset))
        )
    }

    /// Returns `None` if the server cannot evaluate in the option's zone.
    pub(super) fn resolve(&self, row: &TextRow) -> Option<TimeZone> {
        let default_offsets: [Option<i32>; 4] = std::array::from_fn(|index| row.number(3 + index));
        // `TZ=UTC-8` also has the abbreviation UTC.
        let is_system_utc = TimeZone::from_name(&row.text(1)).is_utc() && default_offsets == [Some(0); 4];
        let default = match row.text(0).as_str() {
            "SYSTEM" if is_system_utc => TimeZone::Utc,
            name => TimeZone::from_name(name),
        };
        let Some(name) = self.option else { return Some(default) };
        let zone = TimeZone::from_name(name);
        let is_known_to_server = row.bytes(2).is_some();
        if is_known_to_server || zone.is_utc() {
            return Some(zone);
        }
        // Many servers have no time zone tables, and take their zone from the operating system.
        let rules: Tz = name.parse().ok().filter(|_| zone.may_repeat_times())?;
        let offsets = self.instants.map(|instant| {
            let utc = DateTime::from_timestamp(instant, 0)?.naive_utc();
            Some(rules.offset_from_utc_datetime(&utc).fix().local_minus_utc())
        });
        if offsets == default_offsets {
            return Some(default);
        }
        let constant_offset = offsets[0].filter(|_| offsets == [offsets[0]; 4])?;
        Some(TimeZone::from_offset_minutes(i64::from(constant_offset) / 60))
    }
}
