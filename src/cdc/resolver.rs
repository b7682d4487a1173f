//! Resolves the effects of logged statements that their text does not determine: which tables a statement-format
//! write reached through views, triggers and routines, and which tables a failed `DROP TABLE` dropped.
//!
//! # Invariants
//! - The server shows only current definitions. They hold for an earlier statement unless the binlog drops or
//!   replaces them in between, so the binlog is read ahead for such DDL.
//! - A write is ignored only if it is proved unrelated. If the account may not see a definition, that is an error.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;

use super::ddl::{Alteration, DroppedProgram, Effect, FAILED_DROP, Reference, References};
use super::dependencies::{Dependencies, read_dependencies, read_merged_tables};
use super::engines::{MYISAM, is_logged_engine};
use super::event::{Kind, kind};
use super::image::Charsets;
use super::log::Entry;
use super::logged::LoggedStatement;
use super::tracker::Tracker;
use super::transactions::Binlog;
use crate::client::Position;
use crate::error::{Error, Result};
use crate::types::{TableName, same_name};

const INDIRECT_WRITE: &str =
    "a write with binlog_format = STATEMENT, through a view, a trigger, a function or a foreign key,";
pub(super) const MERGE_WRITE: &str = "a write to a MERGE table";
/// Statements with generated names would otherwise grow a cache without limit.
const MAX_CACHE_ENTRIES: usize = 10_000;

pub(super) struct Resolver {
    binlog: Binlog,
    /// The caches are cleared at each statement that is not a write.
    dependencies: HashMap<Reference, Dependencies>,
    merged_tables: HashMap<TableName, Option<Vec<TableName>>>,
    /// The tables that the binlog shows to have no triggers or cascading children, because it created them since.
    new_tables: HashSet<TableName>,
    /// The DDL between the current statement and `read_ahead_to` that creates or removes an object.
    later_ddl: Vec<LaterDdl>,
    read_ahead_to: Option<Position>,
}

struct LaterDdl {
    position: Position,
    effect: Effect,
}

impl LaterDdl {
    /// Whether what the server now shows for `reference` may omit something that it led to before this DDL.
    fn invalidates(&self, reference: &Reference) -> bool {
        let name = reference.name();
        let is_in = |database: &str| same_name(database, &name.database);
        let is_named = |other: &TableName| is_in(&other.database) && same_name(&other.table, &name.table);
        match &self.effect {
            Effect::DropProgram(DroppedProgram::Trigger { database }) => {
                matches!(reference, Reference::Target(_)) && is_in(database)
            }
            Effect::DropProgram(DroppedProgram::Named(program)) => is_named(program),
            // A table that is only read leads to nothing. A view is dropped by `DROP VIEW`.
            Effect::Drop(table) => matches!(reference, Reference::Target(_)) && is_named(table),
            Effect::Replace(table, "RENAME TABLE") => is_named(table),
            Effect::DropDatabase(database) => is_in(database),
            _ => false,
        }
    }
}

impl Resolver {
    pub(super) fn new(binlog: Binlog) -> Self {
        Self {
            binlog,
            dependencies: HashMap::new(),
            merged_tables: HashMap::new(),
            new_tables: HashSet::new(),
            later_ddl: Vec::new(),
            read_ahead_to: None,
        }
    }

    /// The effects of `statement`, which is logged at `position`, including the indirect ones.
    pub(super) async fn resolve_effects(
        &mut self,
        statement: &LoggedStatement,
        position: &Position,
        tracker: &Tracker,
        charsets: &mut Charsets,
    ) -> Result<Vec<Effect>> {
        self.later_ddl.retain(|ddl| ddl.position > *position);
        let is_write = statement.effects.iter().any(|effect| matches!(effect, Effect::Execute(_)));
        if !is_write || self.dependencies.len() + self.merged_tables.len() > MAX_CACHE_ENTRIES {
            self.dependencies.clear();
            self.merged_tables.clear();
        }
        self.track_new_tables(&statement.effects);
        let mut resolved = Vec::new();
        for effect in &statement.effects {
            match effect {
                Effect::Execute(references) => {
                    let tables = self.find_written_tables(statement, references, position, tracker, charsets).await;
                    // A cached definition is valid only with the read-ahead that follows its query.
                    let tables = tables.inspect_err(|_| self.dependencies.clear())?;
                    resolved.extend(tables.into_iter().map(|table| Effect::Replace(table, INDIRECT_WRITE)));
                }
                Effect::Replace(table, FAILED_DROP) => {
                    resolved.extend(self.resolve_failed_drop(table, position, tracker, charsets).await?);
                }
                Effect::Replace(table, "TRUNCATE") if tracker.list_followed().any(|state| state.has_engine(MYISAM)) => {
                    let merged = self.get_merged_tables(table).await?.unwrap_or_default();
                    resolved.extend(merged.into_iter().map(|table| Effect::Replace(table, MERGE_WRITE)));
                    resolved.push(effect.clone());
                }
                _ => resolved.push(effect.clone()),
            }
        }
        Ok(resolved)
    }

    fn track_new_tables(&mut self, effects: &[Effect]) {
        // `CREATE TRIGGER` and `CREATE VIEW` have no effects.
        if effects.is_empty() || self.new_tables.len() > MAX_CACHE_ENTRIES {
            self.new_tables.clear();
        }
        for effect in effects {
            let may_link_tables = |alteration: &Alteration| match alteration {
                Alteration::Engine(engine) => !is_logged_engine(engine),
                other => matches!(other, Alteration::Cascade(_)),
            };
            match effect {
                _ if effect.alterations().iter().any(may_link_tables) => self.new_tables.clear(),
                Effect::Create { table, if_not_exists: false, .. } if !effect.alterations().is_empty() => {
                    self.new_tables.insert(table.clone());
                }
                Effect::Write(_) | Effect::Execute(_) | Effect::Drop(_) | Effect::Alter(_, Ok(_)) => {}
                _ => self.new_tables.clear(),
            }
        }
    }

    /// See [`read_merged_tables`].
    pub(super) async fn get_merged_tables(&mut self, table: &TableName) -> Result<Option<Vec<TableName>>> {
        if !self.merged_tables.contains_key(table) {
            let merged = read_merged_tables(&mut self.binlog.connection().await?, table).await?;
            self.merged_tables.insert(table.clone(), merged);
        }
        Ok(self.merged_tables[table].clone())
    }

    /// MySQL 5.7 logs a `DROP TABLE` with all its tables even if it dropped only some.
    async fn resolve_failed_drop(
        &mut self,
        table: &TableName,
        position: &Position,
        tracker: &Tracker,
        charsets: &mut Charsets,
    ) -> Result<Option<Effect>> {
        if tracker.find(table).is_none() {
            return Ok(None);
        }
        let exists = self.get_merged_tables(table).await?.is_some();
        self.read_ahead(position, tracker, charsets).await?;
        let reference = Reference::Target(table.clone());
        let is_replaced = self.later_ddl.iter().any(|ddl| match &ddl.effect {
            Effect::Create { table: created, .. } => tracker.find(created) == tracker.find(table),
            Effect::DropProgram(_) => false,
            _ => ddl.invalidates(&reference),
        });
        Ok((is_replaced || !exists).then(|| Effect::Replace(table.clone(), FAILED_DROP)))
    }

    /// The followed tables that `statement` may have written indirectly.
    async fn find_written_tables(
        &mut self,
        statement: &LoggedStatement,
        references: &References,
        position: &Position,
        tracker: &Tracker,
        charsets: &mut Charsets,
    ) -> Result<Vec<TableName>> {
        let is_followed_target = |reference: &Reference| match reference {
            Reference::Target(table) => tracker.find(table).is_some_and(|table| !tracker.tables[table].is_lost),
            _ => false,
        };
        let followed = tracker.list_followed().map(|state| &state.name);
        let candidates: Vec<_> = followed.filter(|table| statement.may_access(&table.database)).cloned().collect();
        // A direct write to a followed table is an error of its own.
        if candidates.is_empty() || references.iter().any(is_followed_target) {
            return Ok(Vec::new());
        }
        let cached_count = self.dependencies.len();
        let reachable = self.find_reachable(references).await?;
        if self.dependencies.len() > cached_count {
            self.read_ahead(position, tracker, charsets).await?;
        }
        let is_outdated = |reference: &Reference| self.later_ddl.iter().any(|ddl| ddl.invalidates(reference));
        if reachable.iter().any(is_outdated) {
            return Ok(candidates);
        }
        for reference in reachable.iter().filter(|_| !statement.is_table_checksum) {
            if let Some(Dependencies::Hidden(privileges)) = self.dependencies.get(reference) {
                return Err(Error::binlog(
                    format!(
                        "a write is logged as a statement, and the account may not see whether it changes a followed \
                         table through {}",
                        reference.name().quoted()
                    ),
                    format!("GRANT {privileges} to the account and start again"),
                ));
            }
        }
        Ok(reachable.into_iter().filter(is_followed_target).map(|target| target.name().clone()).collect())
    }

    /// The transitive closure of `references`.
    async fn find_reachable(&mut self, references: &References) -> Result<References> {
        let mut reachable = references.clone();
        reachable.retain(|reference| !matches!(reference, Reference::Target(table) if self.new_tables.contains(table)));
        let mut pending = Vec::from_iter(reachable.iter().cloned());
        while let Some(reference) = pending.pop() {
            if !self.dependencies.contains_key(&reference) {
                let dependencies = read_dependencies(&mut self.binlog.connection().await?, &reference).await?;
                self.dependencies.insert(reference.clone(), dependencies);
            }
            if let Dependencies::Known(next) = &self.dependencies[&reference] {
                pending.extend(next.iter().filter(|next| reachable.insert((*next).clone())).cloned());
            }
        }
        Ok(reachable)
    }

    /// Extends `later_ddl` to the end of the binlog. No part of the binlog is read ahead twice.
    async fn read_ahead(&mut self, current: &Position, tracker: &Tracker, charsets: &mut Charsets) -> Result<()> {
        let end = self.binlog.position().await?;
        let mut position = self.read_ahead_to.as_ref().map_or(current, |read| read.max(current)).clone();
        let mut log = self.binlog.read(position.clone(), end.clone(), tracker.capture.options.reconnect_timeout);
        while let Some(entry) = log.try_next().await? {
            match entry {
                Entry::Begin { start, .. } => position = start,
                Entry::Event(event) if position > *current && matches!(kind(&event)?, Kind::Query) => {
                    let effects = LoggedStatement::parse(&event, &tracker.capture, charsets).await?.effects.into_iter();
                    let ddl = effects
                        .filter(|effect| !matches!(effect, Effect::Execute(_) | Effect::Write(_) | Effect::Alter(..)));
                    self.later_ddl.extend(ddl.map(|effect| LaterDdl { position: position.clone(), effect }));
                }
                _ => {}
            }
        }
        self.read_ahead_to = Some(end);
        Ok(())
    }
}
