//! A table that may be written to.

use std::sync::Arc;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::scan::Source;
use crate::types::{MySqlColumn, TableDef};

#[derive(Debug, Clone)]
pub(crate) struct Target {
    pub(crate) source: Arc<Source>,
    pub(crate) table: Arc<TableDef>,
}

impl Target {
    pub(crate) fn new(source: Arc<Source>, table: Arc<TableDef>) -> Result<Self> {
        source.client.options().require_writable(&format!("write to {}", table.quoted()))?;
        Ok(Self { source, table })
    }

    pub(super) fn client(&self) -> &Arc<Client> {
        &self.source.client
    }

    /// The index of a column of the table. A metadata column has none.
    pub(super) fn column(&self, name: &str) -> Option<usize> {
        self.table.columns.iter().position(|column| column.name == name)
    }

    pub(super) fn problem(&self, column: &MySqlColumn, problem: impl Into<String>) -> Error {
        Error::Column { table: self.table.quoted(), column: column.name.clone(), problem: problem.into() }
    }

    pub(crate) fn refusal(&self, verb: &str, reason: impl Into<String>) -> Error {
        Error::refused(format!("{verb} {}", self.table.quoted()), reason)
    }

    /// DataFusion tells a provider only of the filters that it has kept, so none may mean all rows or no row.
    pub(crate) fn unchecked(&self, statement: &str) -> Error {
        self.refusal(
            &format!("run {statement} on"),
            "that takes the planner extension; install it with MySqlSession::new",
        )
    }
}
