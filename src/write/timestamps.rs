//! Writes exact `TIMESTAMP` values from a session that is in the server's zone.
//!
//! The session must be in that zone, since defaults, triggers and generated columns are evaluated in it. But a local
//! time in the repeated hour stands for two instants, and the server always takes the same one. MySQL 8.4 stores a
//! literal with an offset exactly. On older servers the other instant is written in the first way that is possible:
//!
//! 1. The rows go into a temporary table in UTC. `INSERT ... SELECT` then copies the instants without conversion.
//! 2. The statement runs at the zone's current offset, if the table has no expression that converts other instants.
//! 3. Otherwise the write fails.

use std::collections::BTreeSet;

use super::rows::Rows;
use super::transaction::Transaction;
use crate::client::{SessionSettings, TimeZone, quote};
use crate::error::{Error, Result};
use crate::types::temporal::MICROS_PER_SECOND;
use crate::types::timestamp_sql::{self, MAX_TIMESTAMP};
use crate::types::{ColumnDefault, MySqlColumn, TableDef};

/// It ends the transaction, so no other way of writing may be tried after it.
const ER_LOCK_DEADLOCK: u16 = 1213;
const SECONDS_PER_DAY: i64 = 86_400;
const TESTS_PER_QUERY: usize = 2_000;
/// An `UPDATE` assigns this text, and so fails, in place of an instant that it cannot store.
const AMBIGUOUS_VALUE: &str = "time in the repeated hour";
const STAGING_TABLE: &str = "_datafusion_mysql_staged";
const STAGING_KEY: &str = "_datafusion_mysql_row";

/// How a statement gives a `TIMESTAMP`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TimestampSyntax {
    /// A literal, in a session in UTC.
    Utc,
    /// A literal that ends in `+00:00`.
    Offset,
    /// `FROM_UNIXTIME` of a Unix time.
    UnixTime,
}

impl TimestampSyntax {
    pub(super) fn for_table(table: &TableDef) -> Self {
        match table.time_zone {
            TimeZone::Utc => Self::Utc,
            _ if table.mysql_version >= (8, 4, 2) => Self::Offset,
            _ => Self::UnixTime,
        }
    }
}

/// The value that an `UPDATE` outside UTC assigns to a `TIMESTAMP`, given an expression for its Unix time.
pub(super) fn build_assigned_value(table: &TableDef, column: &MySqlColumn, seconds: &str) -> String {
    let seconds = format!("ROUND({seconds}, {})", column.column_type.second_digits());
    if TimestampSyntax::for_table(table) == TimestampSyntax::Offset {
        return format!("CONCAT({}, '+00:00')", timestamp_sql::build_utc_from_seconds(&seconds));
    }
    format!("IF({}, '{AMBIGUOUS_VALUE}', FROM_UNIXTIME({seconds}))", build_ambiguity_test(&seconds))
}

/// The value that an upsert assigns to a `TIMESTAMP` under [`TimestampSyntax::Offset`], given `VALUES(column)`.
/// With `ALLOW_INVALID_DATES`, the server would copy it through local time.
pub(super) fn build_upserted_value(inserted: &str) -> String {
    let utc = timestamp_sql::build_utc_value(inserted);
    format!("IF(UNIX_TIMESTAMP({inserted}) = 0, '0000-00-00', CONCAT({utc}, '+00:00'))")
}

/// Holds if the server would take the instant's local time for another instant.
fn build_ambiguity_test(seconds: &str) -> String {
    format!("UNIX_TIMESTAMP(FROM_UNIXTIME({seconds})) <> {seconds}")
}

/// Holds if the clocks are set back on this day or the one before.
fn build_transition_test(day: i64) -> String {
    let seconds = |day: i64| (day * SECONDS_PER_DAY).clamp(1, MAX_TIMESTAMP / MICROS_PER_SECOND);
    let (start, end) = (seconds(day - 1), seconds(day + 1));
    format!("TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({start}), FROM_UNIXTIME({end})) < {}", end - start)
}

impl Transaction {
    /// Whether some value of the rows is an instant that no literal or expression can store in the session's zone.
    pub(super) async fn has_ambiguous_instants(&mut self, rows: &Rows<'_>) -> Result<bool> {
        if rows.timestamp_syntax != TimestampSyntax::UnixTime || !self.settings.time_zone.may_repeat_times() {
            return Ok(false);
        }
        let mut seconds = BTreeSet::new();
        for field in (0..rows.width()).filter(|field| rows.is_local_timestamp(*field)) {
            for row in 0..rows.count {
                seconds.extend(rows.get_local_instant(row, field)?.map(|micros| micros / MICROS_PER_SECOND));
            }
        }
        let days = seconds.iter().map(|second| second / SECONDS_PER_DAY).collect();
        let transition_days = self.filter_on_server(days, build_transition_test).await?;
        seconds.retain(|second| transition_days.contains(&(second / SECONDS_PER_DAY)));
        let ambiguous = self.filter_on_server(seconds, |second| build_ambiguity_test(&second.to_string())).await?;
        Ok(!ambiguous.is_empty())
    }

    async fn filter_on_server(&mut self, values: BTreeSet<i64>, test: fn(i64) -> String) -> Result<BTreeSet<i64>> {
        let mut passed = BTreeSet::new();
        for values in Vec::from_iter(values).chunks(TESTS_PER_QUERY) {
            let tests = quote::list(values.iter().map(|value| format!("IF({}, {value}, NULL)", test(*value))));
            for row in self.fetch_rows(&format!("SELECT {tests}")).await? {
                passed.extend((0..values.len()).filter_map(|index| row.number::<i64>(index)));
            }
        }
        Ok(passed)
    }

    /// Inserts rows that have ambiguous instants. `tail` follows the rows, and may name them by `VALUES()`.
    pub(super) async fn insert_ambiguous(&mut self, rows: &mut Rows<'_>, tail: &str) -> Result<()> {
        let table = self.target.table.quoted();
        let staging = quote::table(&self.target.table.database, STAGING_TABLE);
        let names = rows.list_columns();
        // The outer join makes each column nullable. The key keeps the order of the rows.
        let create = format!(
            "CREATE TEMPORARY TABLE {staging} ({STAGING_KEY} BIGINT AUTO_INCREMENT PRIMARY KEY) ENGINE = InnoDB \
             SELECT {names} FROM (SELECT 1 AS {STAGING_TABLE}) AS one LEFT JOIN {table} ON FALSE LIMIT 0"
        );
        let drop_staging = format!("DROP TEMPORARY TABLE IF EXISTS {staging}");
        // An earlier failure on this connection may have left the table.
        match self.fetch_rows(&format!("{drop_staging}; {create}")).await {
            Ok(_) => self.has_temporary_table = true,
            Err(Error::Server { code, .. }) if code != ER_LOCK_DEADLOCK => {
                let settings = self.find_fixed_offset_settings().await?;
                let previous = std::mem::replace(&mut self.settings, settings);
                let outcome = self.insert_values(&table, rows, tail).await;
                self.settings = previous;
                return outcome;
            }
            Err(error) => return Err(error),
        }
        let previous = std::mem::take(&mut self.settings);
        let outcome = self.insert_values(&staging, rows, "").await;
        self.settings = previous;
        outcome?;
        let copy = format!("INSERT INTO {table} ({names}) SELECT {names} FROM {staging} ORDER BY {STAGING_KEY}{tail}");
        let previous = std::mem::replace(&mut self.settings.uses_server_date_modes, true);
        let outcome = self.execute(copy.as_bytes(), None).await;
        self.settings.uses_server_date_modes = previous;
        outcome?;
        self.fetch_rows(&drop_staging).await.map(drop)
    }

    /// Runs an `UPDATE` or a `DELETE` whose values come from [`build_assigned_value`]. Returns the matched rows.
    pub(super) async fn execute_mutation(&mut self, sql: &str) -> Result<u64> {
        match self.execute(sql.as_bytes(), None).await {
            Err(Error::Server { message, .. }) if message.contains(AMBIGUOUS_VALUE) => {}
            outcome => return outcome,
        }
        // Another engine may have kept part of the first attempt.
        if !self.target.table.is_innodb() {
            return Err(self.build_ambiguity_error());
        }
        let settings = self.find_fixed_offset_settings().await?;
        let previous = std::mem::replace(&mut self.settings, settings);
        let outcome = self.execute(sql.as_bytes(), None).await;
        self.settings = previous;
        outcome
    }

    /// The zone's current offset, at which the clock reads the same. Fails if the table may convert other instants.
    pub(super) async fn find_fixed_offset_settings(&mut self) -> Result<SessionSettings> {
        let table = &self.target.table;
        let has_computed_default = table
            .columns
            .iter()
            .any(|column| matches!(&column.default, Some(ColumnDefault::Expression(sql)) if sql.contains('`')));
        if table.is_view || table.has_generated_values() || has_computed_default {
            return Err(self.build_ambiguity_error());
        }
        let (database, name) = (quote::text(&table.database), quote::text(&table.name));
        let sql = format!(
            "SELECT TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW()) FROM DUAL \
             WHERE NOT EXISTS (SELECT 1 FROM information_schema.TRIGGERS \
             WHERE EVENT_OBJECT_SCHEMA = {database} AND EVENT_OBJECT_TABLE = {name}) \
             AND NOT EXISTS (SELECT 1 FROM information_schema.TABLE_CONSTRAINTS \
             WHERE TABLE_SCHEMA = {database} AND TABLE_NAME = {name} AND CONSTRAINT_TYPE = 'CHECK')"
        );
        let offset_minutes = self.fetch_rows(&sql).await?.pop().and_then(|row| row.number(0));
        let offset_minutes = offset_minutes.ok_or_else(|| self.build_ambiguity_error())?;
        Ok(SessionSettings::in_zone(TimeZone::from_offset_minutes(offset_minutes)))
    }

    fn build_ambiguity_error(&self) -> Error {
        self.target.refusal(
            "write to",
            "a TIMESTAMP value is in the hour that repeats when daylight saving time ends, which MySQL before 8.4 \
             can store in this table only from a temporary table; write whole rows with INSERT or REPLACE INTO, \
             from an account with the privileges SELECT and CREATE TEMPORARY TABLES \
             (on MySQL 5.7 also with enforce_gtid_consistency = OFF)",
        )
    }
}
