//! A column inside SQL, written so that the server sees the value that we would read.

use super::condition::Condition;
use crate::client::TimeZone;
use crate::options::MySqlOptions;
use crate::types::{ColumnType, MySqlColumn, TableDef, TextKind, timestamp_sql};

/// The server sorts and groups by the first `max_sort_length` (1,024) bytes, of which it takes some for the length.
const LONGEST_SORT_KEY: u64 = 1020;

#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub(super) column: &'a MySqlColumn,
    pub(super) in_view: bool,
    /// Whether it is a `TIMESTAMP` in a session whose zone is not UTC.
    pub(super) is_local_timestamp: bool,
    /// Whether conditions on it can only compare local times, which may repeat.
    pub(super) is_ambiguous: bool,
    invalid_dates_as_null: bool,
}

impl<'a> Operand<'a> {
    /// For a statement that reads the table.
    pub(super) fn new(table: &'a TableDef, column: usize, options: &MySqlOptions) -> Self {
        Self::in_zone(table, column, options, table.read_time_zone())
    }

    pub(super) fn in_zone(table: &'a TableDef, column: usize, options: &MySqlOptions, time_zone: &TimeZone) -> Self {
        let column = &table.columns[column];
        Self {
            column,
            in_view: table.is_view,
            is_local_timestamp: column.column_type.is_timestamp() && !time_zone.is_utc(),
            is_ambiguous: column.column_type.is_timestamp() && table.has_ambiguous_timestamps(),
            invalid_dates_as_null: options.invalid_dates_as_null,
        }
    }

    fn min_timestamp(&self) -> &'static str {
        if self.is_local_timestamp { "FROM_UNIXTIME(1)" } else { "'1970-01-01 00:00:01'" }
    }

    /// The rows where the column does not read as NULL.
    pub(super) fn present(&self) -> Condition {
        let name = self.column.quoted();
        match self.column.column_type {
            ColumnType::Timestamp { .. } => Condition::Sql(format!("{name} >= {}", self.min_timestamp())),
            // The zero date sorts before every real one.
            ColumnType::Date | ColumnType::DateTime { .. } => {
                Condition::Sql(format!("{name} >= '0000-01-01'")).and(self.possible_date())
            }
            _ if self.column.nullable => Condition::Sql(format!("{name} IS NOT NULL")),
            _ => Condition::Always,
        }
    }

    /// The rows where the column reads as NULL.
    pub(super) fn absent(&self) -> Condition {
        let name = self.column.quoted();
        let null = Condition::Sql(format!("{name} IS NULL"));
        match self.column.column_type {
            _ if self.possible_date() != Condition::Always => self.present().complement(),
            ColumnType::Timestamp { .. } => {
                Condition::any([null, Condition::Sql(format!("{name} < {}", self.min_timestamp()))])
            }
            ColumnType::Date | ColumnType::DateTime { .. } => {
                Condition::any([null, Condition::Sql(format!("{name} < '0000-01-01'"))])
            }
            _ if self.column.nullable => null,
            _ => Condition::Never,
        }
    }

    /// Drops the impossible dates, where they read as NULL.
    pub(super) fn possible_date(&self) -> Condition {
        let name = self.column.quoted();
        match self.column.column_type {
            ColumnType::Date | ColumnType::DateTime { .. } if self.invalid_dates_as_null => {
                Condition::Sql(format!("DAY({name}) BETWEEN 1 AND DAY(LAST_DAY({name}))"))
            }
            _ => Condition::Always,
        }
    }

    /// An expression that compares as the Arrow value does, wherever that is [`Self::present`].
    pub(super) fn comparable(&self) -> Option<String> {
        let name = self.column.quoted();
        match &self.column.column_type {
            _ if self.is_ambiguous => None,
            _ if self.is_local_timestamp => Some(timestamp_sql::build_utc_value(&name)),
            // A view compares the unrounded result of an expression such as `1 / 3`, and sends the rounded one.
            ColumnType::Decimal { .. } | ColumnType::Float { .. } if self.in_view => None,
            ColumnType::Float { rounded: true, .. }
            | ColumnType::Geometry
            | ColumnType::Vector
            | ColumnType::Unsupported => None,
            ColumnType::Flag => Some(format!("({name} <> 0)")),
            // DataFusion compares the bytes of UTF-8, whatever the collation.
            ColumnType::Text(text)
                if text.charset.starts_with("utf8") || (text.charset == "binary" && text.kind != TextKind::Json) =>
            {
                Some(format!("CAST({name} AS BINARY)"))
            }
            ColumnType::Text(_) => Some(format!("CAST(CONVERT({name} USING utf8mb4) AS BINARY)")),
            _ => Some(name),
        }
    }

    /// As [`Self::comparable`], if the server can also sort and group by the whole of it.
    pub(super) fn sortable(&self) -> Option<String> {
        let value = self.comparable().filter(|_| self.column.column_type.max_bytes() <= LONGEST_SORT_KEY)?;
        // A bare column is sorted by its stored instant, and can use an index.
        Some(if self.is_local_timestamp { self.column.quoted() } else { value })
    }

    /// `sql`, made NULL where the column reads as NULL.
    pub(super) fn or_null(&self, sql: String) -> String {
        // `IF` would convert a bare column to local time.
        let is_bare_timestamp = self.is_local_timestamp && sql == self.column.quoted();
        let sql = if is_bare_timestamp { timestamp_sql::build_utc_value(&sql) } else { sql };
        match self.present() {
            Condition::Sql(present) if self.column.column_type.has_date() => format!("IF({present}, {sql}, NULL)"),
            _ => sql,
        }
    }
}
