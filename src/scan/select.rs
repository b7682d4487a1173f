//! One `SELECT` on one table.

use std::sync::Arc;

use datafusion::common::ScalarValue;

use super::condition::Condition;
use crate::client::quote;
use crate::types::{ColumnType, MySqlColumn, TableDef, timestamp_sql};

#[derive(Debug, Clone)]
pub(super) struct Select {
    pub(super) table: Arc<TableDef>,
    /// One for each column of the answer.
    pub(super) outputs: Vec<Output>,
    pub(super) condition: Condition,
    /// The part of the condition that reads only the first column of the key.
    pub(super) key_condition: Condition,
    /// What follows the `WHERE` clause.
    pub(super) tail: String,
    /// Whether the condition fixes a whole key.
    pub(super) is_point: bool,
    /// The most rows that it returns, if that is known.
    pub(super) max_rows: Option<u64>,
    /// Whether reading it in key ranges can be faster.
    pub(super) divisible: bool,
}

#[derive(Debug, Clone)]
pub(super) enum Output {
    Selected(Selected),
    Constant(ScalarValue),
}

#[derive(Debug, Clone)]
pub(super) struct Selected {
    pub(super) sql: String,
    pub(super) column_type: ColumnType,
    /// For error messages.
    pub(super) column_name: String,
    /// A sum, which wraps around in the answer's type as DataFusion's does.
    pub(super) wraps: bool,
}

impl Output {
    pub(super) fn of(column: &MySqlColumn) -> Self {
        Self::computed(column.selected(), column)
    }

    /// An expression that has the column's type.
    pub(super) fn computed(sql: String, column: &MySqlColumn) -> Self {
        Self::Selected(Selected {
            sql,
            column_type: column.column_type.clone(),
            column_name: column.name.clone(),
            wraps: false,
        })
    }
}

impl Select {
    pub(super) fn selected(&self) -> impl Iterator<Item = &Selected> {
        self.outputs.iter().filter_map(|output| match output {
            Output::Selected(selected) => Some(selected),
            Output::Constant(_) => None,
        })
    }

    pub(super) fn sql(&self) -> String {
        self.render("", &self.condition)
    }

    /// The query for one range of an index.
    pub(super) fn sql_for_range(&self, index: &str, range: Condition) -> String {
        self.render(&format!(" FORCE INDEX ({})", quote::identifier(index)), &range.and(self.condition.clone()))
    }

    fn render(&self, hint: &str, condition: &Condition) -> String {
        let from = format!("{}{hint}{}{}", self.table.quoted(), condition.clause(), self.tail);
        let is_local = !self.table.read_time_zone().is_utc();
        let needs_conversion = |selected: &Selected| {
            is_local && selected.column_type.is_timestamp() && selected.sql == quote::identifier(&selected.column_name)
        };
        let is_ambiguous = self.table.has_ambiguous_timestamps();
        // MySQL 8.0 fills a temporary table through local time.
        let can_materialize = !((8, 0, 0)..(8, 4, 2)).contains(&self.table.mysql_version);
        let build_output = |selected: &Selected, sql: &str| match needs_conversion(selected) {
            true if is_ambiguous && !can_materialize => timestamp_sql::build_checked_utc_value(sql),
            true => timestamp_sql::build_utc_value(sql),
            // On 5.7 the maximum of a converted value is a string.
            false if is_local && selected.column_type.is_timestamp() => format!("CAST({sql} AS DATETIME(6))"),
            false => sql.to_owned(),
        };
        if is_ambiguous && can_materialize && self.selected().any(needs_conversion) {
            // A `LIMIT` makes the server copy the stored instants into a temporary table, where they can be read.
            let limit = if self.tail.is_empty() { format!(" LIMIT {}", i64::MAX) } else { String::new() };
            let numbered = || self.selected().enumerate();
            let inner = quote::list(numbered().map(|(index, selected)| format!("{} AS c{index}", selected.sql)));
            let outer = quote::list(numbered().map(|(index, selected)| build_output(selected, &format!("c{index}"))));
            return format!("SELECT {outer} FROM (SELECT {inner} FROM {from}{limit}) AS materialized");
        }
        let list = quote::list(self.selected().map(|selected| build_output(selected, &selected.sql)));
        format!("SELECT {} FROM {from}", if list.is_empty() { "1" } else { &list })
    }
}
