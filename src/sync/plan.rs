//! What a job is to do.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;

use super::checkpoint::Checkpoint;
use super::evolve::merged_shape;
use super::job::Job;
use super::literal_names::{LiteralName, require_matches};
use super::mapping::Mapping;
use super::query::Query;
use super::rule::Rule;
use super::shape::Shape;
use super::sink::Destination;
use crate::catalog::MySqlCatalog;
use crate::cdc::{TableSchema, is_working_table};
use crate::error::{Error, Result};
use crate::options::{MySqlOptions, StreamOptions};
use crate::types::{TableName, metadata, read_garbled_defaults};

/// One source, one destination and one checkpoint.
pub(crate) struct Plan {
    pub(crate) name: Option<String>,
    pub(crate) source: MySqlOptions,
    pub(crate) stream: StreamOptions,
    pub(crate) destination: Arc<dyn Destination>,
    pub(crate) work: Work,
    /// Whether to discard the checkpoint, and empty the targets.
    pub(crate) starts_over: bool,
    /// Whether the job only runs the checks of its start. It then takes no lock and writes nothing.
    pub(crate) is_dry_run: bool,
    /// For its functions and settings.
    pub(crate) state: SessionState,
}

pub(crate) enum Work {
    Queries(Vec<Query>),
    Copies(Vec<Arc<Rule>>),
}

impl Plan {
    /// Takes in the work of another plan, or gives that back if the two cannot share a feed and a checkpoint.
    pub(crate) fn absorb(&mut self, other: Self) -> Option<Self> {
        let reads_alike = |plan: &Self| {
            let (MySqlOptions { username, tinyint1_as_boolean, time_as_time64, invalid_dates_as_null, .. }, stream) =
                (&plan.source, &plan.stream);
            let values = (*tinyint1_as_boolean, *time_as_time64, *invalid_dates_as_null);
            (
                plan.source.address(),
                username.clone(),
                values,
                stream.startup.clone(),
                stream.bounded,
                stream.ignore_cascades,
                plan.destination.address(),
            )
        };
        let is_alike = reads_alike(self) == reads_alike(&other);
        match (&mut self.work, other.work) {
            (Work::Queries(ours), Work::Queries(theirs)) if is_alike => ours.extend(theirs),
            (Work::Copies(ours), Work::Copies(theirs)) if is_alike => ours.extend(theirs),
            (_, work) => return Some(Self { work, ..other }),
        }
        None
    }

    /// A catalog of the job's own, which the session can neither drop nor close.
    pub(super) fn source_catalog(&self) -> MySqlCatalog {
        MySqlCatalog::unconnected(if matches!(self.work, Work::Copies(_)) {
            if self.destination.traits().is_mysql { self.source.for_mysql_copies() } else { self.source.for_copies() }
        } else {
            self.source.clone()
        })
    }

    /// The tables that its rules select now.
    pub(super) async fn selected(&self, catalog: &MySqlCatalog) -> Result<Vec<TableName>> {
        let Work::Copies(rules) = &self.work else { return Ok(Vec::new()) };
        let all = catalog.base_tables(|database| rules.iter().any(|rule| rule.selection.may_be_in(database))).await?;
        let all: BTreeSet<TableName> = all.into_iter().collect();
        let is_ours = |rule: &Rule, name: &TableName| {
            rule.selection.has(name) && !is_working_table(name, |stem| all.contains(stem) && rule.selection.has(stem))
        };
        let selected: Vec<_> =
            all.iter().filter(|name| rules.iter().any(|rule| is_ours(rule, name))).cloned().collect();
        // Without a table the job has no target, and so no checkpoint to resume from.
        if selected.is_empty() {
            self.require_each_rule_used(&selected)?;
        }
        Ok(selected)
    }

    pub(super) async fn has_rows(&self, target: &TableName) -> Result<bool> {
        let Some(provider) = self.destination.provider(target).await? else { return Ok(false) };
        let context = SessionContext::new_with_state(self.state.clone());
        Ok(context.read_table(provider)?.limit(0, Some(1))?.count().await? > 0)
    }

    fn rules(&self) -> &[Arc<Rule>] {
        if let Work::Copies(rules) = &self.work { rules } else { &[] }
    }

    /// Returns the keys of the literal names in its patterns, for the checkpoint.
    pub(super) fn list_literal_names(&self) -> Vec<String> {
        self.rules().iter().flat_map(|rule| &rule.literal_names).map(LiteralName::to_key).collect()
    }

    /// Fails on a pattern or a literal name that matches nothing, unless it did match when `saved` was written.
    pub(super) async fn validate_names(
        &self,
        source: &MySqlCatalog,
        selected: &[TableName],
        saved: Option<&Checkpoint>,
    ) -> Result<()> {
        let validated: BTreeSet<&String> = match saved.map(|saved| &saved.header.literal_names) {
            Some(Some(keys)) => keys.iter().collect(),
            // This checkpoint cannot tell a dropped table from a typo.
            Some(None) => return Ok(()),
            None => {
                self.require_each_rule_used(selected)?;
                BTreeSet::new()
            }
        };
        let names = self.rules().iter().flat_map(|rule| &rule.literal_names);
        let new_names: Vec<_> = names.filter(|name| !validated.contains(&name.to_key())).collect();
        require_matches(&new_names, source, selected).await
    }

    /// A misspelled route or transform would let rows through that it was to move or to mask.
    fn require_each_rule_used(&self, selected: &[TableName]) -> Result<()> {
        for rule in self.rules().iter().filter(|rule| !rule.options.may_match_nothing) {
            if !selected.iter().any(|name| rule.selection.has(name)) {
                let detail = "; the pattern matches no table that the account may see";
                return Err(Error::not_found("table", &rule.selection.text, detail));
            }
            if let Some(part) = rule.unused_part(selected) {
                let hint = "check its 'source-table', which is case-sensitive in a route";
                return Err(Error::refused(
                    "start the job",
                    format!("{part} matches none of the source's tables; {hint}"),
                ));
            }
        }
        Ok(())
    }

    /// Describes the job, and fails where its start would. It writes nothing.
    pub(crate) async fn explain(mut self) -> Result<String> {
        let description = self.describe().await?;
        self.is_dry_run = true;
        // MySQL disconnects a running job whose server id a new connection uses.
        self.stream.server_ids = None;
        Job::start(0, vec![self]).await?.wait().await?;
        Ok(description)
    }

    /// The tables that it would read, where each would go, and what would create those.
    async fn describe(&self) -> Result<String> {
        let rules = match &self.work {
            Work::Copies(rules) => rules,
            Work::Queries(queries) => return Ok(queries.iter().map(|query| query.explain()).collect()),
        };
        let (catalog, mut text, mut shapes) = (self.source_catalog(), String::new(), Vec::new());
        let selected = self.selected(&catalog).await?;
        let tables = metadata::load(&catalog.client, &selected).await?;
        for mut table in tables.into_iter().filter(|table| selected.binary_search(&table.table_name()).is_ok()) {
            read_garbled_defaults(&catalog.client, &mut table).await?;
            let (name, schema) =
                (table.table_name(), TableSchema::of(&table).map_err(|near| Error::refused("read a type", near))?);
            for rule in rules.iter().filter(|rule| rule.selection.has(&name)) {
                for (target, is_merged) in rule.routes_of(&name) {
                    let _ = writeln!(text, "-- {name} -> {target}");
                    let mapping = Mapping::new(self, rule, &name, &schema, is_merged)?;
                    match shapes.iter_mut().find(|shape: &&mut Shape| shape.name == target) {
                        Some(shape) => *shape = merged_shape(shape, &name, &mapping)?,
                        None => shapes.push(mapping.shape(target)),
                    }
                }
            }
        }
        for shape in &shapes {
            let _ = writeln!(text, "\n{};", self.destination.definition(shape)?);
        }
        Ok(text)
    }
}
