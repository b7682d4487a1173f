//! Runs the handlers' statements.

use datafusion::logical_expr::LogicalPlan;
use datafusion_mysql::{MySqlSession, Script, ScriptStatement, Submitted, split_script};
use futures::FutureExt;
use serde::Deserialize;

use super::cells::{Cells, Row};
use crate::failure::{Failure, Outcome};

/// What an editor of the page holds.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Source {
    Sql(String),
    Yaml(String),
}

/// The statements of one request, in the session of its tab.
pub(super) struct Statements(pub(super) Script);

impl Statements {
    pub(super) fn session(&self) -> &MySqlSession {
        self.0.session()
    }

    pub(super) async fn submit(&self, sql: &str) -> Outcome<Submitted> {
        Ok(self.session().submit(sql).boxed().await?)
    }

    /// All rows of a statement that has few. Fails on `EXPLAIN ANALYZE`.
    pub(super) async fn rows(&self, sql: &str) -> Outcome<Vec<Row>> {
        let Submitted::Rows(rows) = self.submit(sql).await? else { return Ok(Vec::new()) };
        // `EXPLAIN ANALYZE` runs its statement as soon as the rows are read.
        if matches!(rows.logical_plan(), LogicalPlan::Analyze(_)) {
            return Err(Failure::message("ANALYZE runs the statement; remove it, or use Run with EXPLAIN ANALYZE"));
        }
        let (cells, mut all) = (Cells::of(&rows), Vec::new());
        for batch in rows.collect().await? {
            all.extend(cells.rows(&batch)?);
        }
        Ok(all)
    }

    /// The first cell of each row.
    pub(super) async fn names(&self, sql: &str) -> Outcome<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().filter_map(|row| row.into_iter().next()?).collect())
    }
}

pub(super) fn script(text: &str) -> Outcome<Vec<ScriptStatement<'_>>> {
    Some(split_script(text))
        .filter(|statements| !statements.is_empty())
        .ok_or_else(|| Failure::message("there is no statement to run; write one in the editor"))
}

/// Says which statement it was, if there are several.
pub(super) fn placed(failure: Failure, statement: &ScriptStatement, script: &[ScriptStatement]) -> Failure {
    if script.len() > 1 { failure.at(|| format!("line {}", statement.line)) } else { failure }
}

/// A dotted name in the session's SQL.
pub(super) fn quoted(parts: &[&str]) -> String {
    parts.iter().map(|part| format!("`{}`", part.replace('`', "``"))).collect::<Vec<_>>().join(".")
}
