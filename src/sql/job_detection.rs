//! Tells from their syntax which statements of a script start jobs, before any of them runs.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering;

use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{self, ObjectName, visit_relations};

use super::session::MySqlSession;
use super::settings::RUNTIME_MODE;
use super::statement::Statement;
use crate::options::StreamOptions;

impl MySqlSession {
    /// Returns how many of `statements` would start a job if they ran in order. It does not connect.
    pub fn count_jobs<'a>(&self, statements: impl IntoIterator<Item = &'a str>) -> usize {
        let mut is_streaming = self.is_streaming.load(Ordering::Relaxed);
        let mut job_count = 0;
        for statement in statements.into_iter().filter_map(|sql| self.parse(sql).ok()) {
            match statement {
                Statement::Set { key, value } if key.as_deref().is_none_or(|key| key == RUNTIME_MODE) => {
                    is_streaming = value.is_some_and(|mode| mode.eq_ignore_ascii_case("streaming"));
                }
                statement => job_count += usize::from(is_job(&statement, is_streaming)),
            }
        }
        job_count
    }
}

fn is_job(statement: &Statement, is_streaming: bool) -> bool {
    match statement {
        Statement::Sync(_) => true,
        Statement::JobSet(members) => members.iter().any(|member| is_job(member, is_streaming)),
        Statement::DataFusion(statement, hints) => {
            let DataFusionStatement::Statement(statement) = statement.as_ref() else { return false };
            let ast::Statement::Insert(insert) = statement.as_ref() else { return false };
            let has_stream_hint = hints.values().any(|options| StreamOptions::is_asked_for(options));
            let find_stream = |name: &ObjectName| match is_streaming || has_stream_hint || is_changes_table(name) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            };
            visit_relations(&insert.source, find_stream).is_break()
        }
        _ => false,
    }
}

fn is_changes_table(name: &ObjectName) -> bool {
    let table = name.0.last().and_then(|part| part.as_ident());
    table.is_some_and(|table| table.value.to_ascii_lowercase().ends_with("$changes"))
}
