//! The session variables under which statements run.
//!
//! # Invariants
//! - No global setting limits a statement, or changes how its own text is parsed and its values are checked.
//! - Settings that only affect expressions stored on the server keep the server's values.
//! - A statement runs in UTC unless it names other [`SessionSettings`]. The connection switches on demand.

use super::{ServerFacts, TimeZone, quote};
use crate::options::MySqlOptions;

/// Eight hours, MySQL's default `wait_timeout`. A consumer may pause for this long.
pub(super) const IDLE_SECONDS: usize = 28_800;

const BASE_MODES: &str = "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";
/// They decide the values of generated columns, check constraints and views, so an index may depend on them.
const ARITHMETIC_MODES: [&str; 3] =
    ["NO_UNSIGNED_SUBTRACTION", "ERROR_FOR_DIVISION_BY_ZERO", "TIME_TRUNCATE_FRACTIONAL"];
/// Under any of these, MySQL 8 copies a `TIMESTAMP` between columns through local time, which may repeat.
const DATE_MODES: [&str; 3] = ["ALLOW_INVALID_DATES", "NO_ZERO_DATE", "NO_ZERO_IN_DATE"];

/// The variables that differ between statements.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SessionSettings {
    pub(crate) time_zone: TimeZone,
    /// Whether the server's `sql_mode` decides which dates are valid, as a view's expressions require.
    /// Otherwise all are, so that a key with an invalid date can be compared and copied.
    /// In a named zone `true` sets no date mode at all, which keeps a copied `TIMESTAMP` exact.
    pub(crate) uses_server_date_modes: bool,
}

impl SessionSettings {
    pub(crate) fn in_zone(time_zone: TimeZone) -> Self {
        Self { time_zone, uses_server_date_modes: false }
    }

    /// The statement that gives a session these settings, or `None` if it has them. `current` is `None` if unknown.
    pub(super) fn to_set_statement(&self, current: Option<&Self>, facts: &ServerFacts) -> Option<String> {
        if current == Some(self) {
            return None;
        }
        let mut assignments = Vec::new();
        if current.is_none_or(|current| current.time_zone != self.time_zone) {
            assignments.push(format!("time_zone = {}", quote::text(self.time_zone.name())));
        }
        let sql_mode = self.build_sql_mode(&facts.sql_mode);
        if current.is_none_or(|current| current.build_sql_mode(&facts.sql_mode) != sql_mode) {
            assignments.push(format!("sql_mode = '{sql_mode}'"));
        }
        (!assignments.is_empty()).then(|| format!("SET {}", quote::list(assignments)))
    }

    fn build_sql_mode(&self, server_modes: &str) -> String {
        let inherits_date_modes = self.uses_server_date_modes && !self.time_zone.may_repeat_times();
        let is_inherited =
            |mode: &&str| ARITHMETIC_MODES.contains(mode) || (inherits_date_modes && DATE_MODES.contains(mode));
        let mut modes = vec![BASE_MODES];
        modes.extend(server_modes.split(',').filter(is_inherited));
        modes.extend((!self.uses_server_date_modes).then_some("ALLOW_INVALID_DATES"));
        modes.join(",")
    }
}

/// The statements that set the variables which are the same for all statements.
pub(super) fn build_session_setup(options: &MySqlOptions) -> String {
    let lock_wait = options.lock_wait_seconds.map(|seconds| format!(", lock_wait_timeout = {seconds}"));
    // Without notes, every warning of a write is a fault. MariaDB skips the comments for MySQL 5.7 and later.
    format!(
        "SET NAMES utf8mb4, autocommit = 1, completion_type = 0, sql_notes = 0, \
         sql_auto_is_null = 0, sql_quote_show_create = 1, unique_checks = 1, \
         sql_safe_updates = 0, sql_select_limit = {unlimited}, max_join_size = {unlimited}, sql_big_selects = 1, \
         max_sort_length = CAST(GREATEST(@@max_sort_length, 1024) AS UNSIGNED), \
         wait_timeout = {IDLE_SECONDS}, net_write_timeout = {IDLE_SECONDS}{lock_wait} \
         /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */ \
         /*!80003 , information_schema_stats_expiry = 0 */ \
         /*!80030 , show_gipk_in_create_table_and_information_schema = ON */; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        unlimited = u64::MAX,
        lock_wait = lock_wait.unwrap_or_default(),
    )
}
