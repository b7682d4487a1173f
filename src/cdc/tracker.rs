//! Follows the schemas of the captured tables through the statements in the binlog.

use std::collections::HashMap;
use std::sync::Arc;

use super::capture::{Capture, is_working_table};
use super::cascade::Cascades;
use super::ddl::{Alteration, Effect, FAILED_DROP, NotUnderstood, REPAIR, TableBody};
use super::defaults::Defaults;
use super::engines::require_followable;
use super::schema::TableSchema;
use super::state::{Progress, Role, TableState, Tables};
use super::view::Bound;
use crate::client::{Position, quote};
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::types::TableName;

pub(super) const START_AGAIN: &str = "start the query again with a new snapshot";

/// What is known of the server that the meaning of DDL depends on.
pub(super) struct Server {
    pub(super) folds_names: bool,
    /// Whether the binlog has the rows that a foreign key changes.
    pub(super) logs_cascades: bool,
    pub(super) defaults: Defaults,
}

pub(super) struct Tracker {
    pub(super) capture: Arc<Capture>,
    pub(super) server: Server,
    pub(super) tables: Tables,
    /// For each table, the views that read it.
    pub(super) views: Vec<Vec<(usize, Bound)>>,
    /// For each table, a count of the statements that concerned it.
    pub(super) versions: Vec<u64>,
    pub(super) cascades: Cascades,
    by_name: HashMap<TableName, usize>,
    /// The tables were listed here, so one that is selected is new only if it is created later.
    listed_at: Position,
    /// From here on, no table that matches a view's pattern may be missed.
    pub(super) resumed_at: Option<Position>,
}

impl Tracker {
    pub(super) fn new(capture: Arc<Capture>, server: Server, listed_at: Position) -> Self {
        Self {
            capture,
            server,
            tables: Tables::default(),
            views: Vec::new(),
            versions: Vec::new(),
            cascades: Cascades::default(),
            by_name: HashMap::new(),
            listed_at,
            resumed_at: None,
        }
    }

    /// Follows a table that does not exist yet.
    pub(super) fn add(&mut self, name: TableName, role: Role) -> usize {
        let state =
            TableState { name, role, schema: None, is_lost: false, progress: Progress::Done, is_refreshed: false };
        self.restore(Arc::new(state))
    }

    pub(super) fn restore(&mut self, state: Arc<TableState>) -> usize {
        let (table, views) = (self.tables.len(), self.capture.views.iter().enumerate());
        let covering = views.filter(|(_, view)| view.covers(&state.name));
        self.views.push(covering.map(|(index, view)| (index, vec![None; view.parts.len()])).collect());
        self.versions.push(0);
        self.by_name.insert(self.folded(&state.name), table);
        state.schema.iter().for_each(|schema| self.bind(table, schema));
        Arc::make_mut(&mut self.tables).push(state);
        table
    }

    pub(super) fn state_mut(&mut self, table: usize) -> &mut TableState {
        Arc::make_mut(&mut Arc::make_mut(&mut self.tables)[table])
    }

    pub(super) fn schema(&self, table: usize) -> Result<&Arc<TableSchema>> {
        self.tables[table].schema.as_ref().ok_or_else(|| unknown_schema(&self.tables[table].name))
    }

    pub(super) fn bind(&mut self, table: usize, schema: &TableSchema) {
        self.views[table].iter_mut().for_each(|(view, bound)| self.capture.views[*view].bind(bound, schema));
    }

    /// The tables whose changes are decoded.
    pub(super) fn list_followed(&self) -> impl Iterator<Item = &Arc<TableState>> {
        self.tables.iter().filter(|state| state.role != Role::Ignored && state.schema.is_some())
    }

    /// Fails unless the binlog has the changes of the table, and the views can hold every value of it.
    pub(super) fn require_fit(&self, table: usize) -> Result<()> {
        let (name, schema) = (&self.tables[table].name, self.schema(table)?);
        require_followable(&self.capture, name, &schema.engine)?;
        self.views[table]
            .iter()
            .try_for_each(|(view, bound)| self.capture.views[*view].require_fit(bound, name, schema))
    }

    /// The ids of the columns that must be decoded.
    pub(super) fn wanted(&self, table: usize) -> Result<Vec<usize>> {
        let (state, schema) = (&self.tables[table], self.schema(table)?);
        let is_wanted = |id: &usize| {
            (self.capture.copies.is_some() && state.role == Role::Read)
                || self.views[table].iter().any(|(_, bound)| bound.contains(&Some(*id)))
                || (state.progress != Progress::Done && schema.key.contains(id))
                || (state.role == Role::Read && self.cascades.reads_column(table, schema, *id))
                || self.cascades.referring_to(table).iter().any(|cascade| cascade.referenced.contains(id))
        };
        Ok(schema.columns.iter().map(|column| column.id).filter(is_wanted).collect())
    }

    fn folded(&self, name: &TableName) -> TableName {
        let fold = |name: &String| if self.server.folds_names { name.to_lowercase() } else { name.clone() };
        TableName { database: fold(&name.database), table: fold(&name.table) }
    }

    /// The place of a table, even if it is ignored.
    pub(super) fn place_of(&self, name: &TableName) -> Option<usize> {
        self.by_name.get(&self.folded(name)).copied()
    }

    pub(super) fn find(&self, name: &TableName) -> Option<usize> {
        self.place_of(name).filter(|table| self.tables[*table].role != Role::Ignored)
    }

    fn takes_new(&self, name: &TableName) -> bool {
        let exists = |name: &TableName| self.find(name).is_some();
        let name = self.folded(name);
        self.capture.selects(&name)
            && self
                .capture
                .copies
                .as_ref()
                .is_none_or(|copies| copies.takes_new_tables && !is_working_table(&name, exists))
    }

    /// Fails on a shard that was there at the start and is gone, since its rows could not be read or counted.
    fn check_for_lost_shard(&self, effect: &Effect, at: &Position) -> Result<()> {
        let lost = match effect {
            _ if *at >= self.listed_at || self.resumed_at.as_ref().is_none_or(|start| at < start) => None,
            Effect::Drop(table) | Effect::Replace(table, "RENAME TABLE" | FAILED_DROP) => {
                (self.find(table).is_none() && self.takes_new(table)).then(|| table.quoted())
            }
            Effect::DropDatabase(name) => {
                let mut patterns = self.capture.views.iter().filter_map(|view| view.pattern.as_ref());
                patterns.any(|pattern| pattern.database.is_match(name)).then(|| quote::identifier(name))
            }
            _ => None,
        };
        lost.map_or(Ok(()), |name| Err(Error::binlog(format!("{name} is dropped or renamed"), START_AGAIN)))
    }

    /// Returns those of `effects` that concern captured tables, each with its table.
    pub(super) fn route_effects(&mut self, effects: Vec<Effect>, at: &Position) -> Result<Vec<(usize, Effect)>> {
        let mut ours = Vec::new();
        for mut effect in effects {
            if let Effect::CreateDatabase(database, _)
            | Effect::AlterDatabase(database, _)
            | Effect::DropDatabase(database)
            | Effect::Create { table: TableName { database, .. }, .. } = &mut effect
                && self.server.folds_names
            {
                *database = database.to_lowercase();
            }
            self.check_for_lost_shard(&effect, at)?;
            self.server.defaults.follow(&effect, at, *at < self.listed_at);
            match &effect {
                Effect::CreateDatabase(..)
                | Effect::AlterDatabase(..)
                | Effect::Execute(_)
                | Effect::DropProgram(_) => {}
                // InnoDB does not support it.
                Effect::Replace(table, REPAIR)
                    if self.find(table).is_none_or(|table| self.tables[table].has_engine("InnoDB")) => {}
                Effect::DropDatabase(database) => {
                    let tables = self.tables.iter().enumerate();
                    let inside = tables.filter(|(table, state)| {
                        self.find(&TableName::new(database, &state.name.table)) == Some(*table)
                    });
                    ours.extend(inside.map(|(table, state)| (table, Effect::Drop(state.name.clone()))));
                }
                Effect::Create { table, .. }
                | Effect::Replace(table, _)
                | Effect::Write(table)
                | Effect::Alter(table, _)
                | Effect::Drop(table) => {
                    let brings_table = matches!(effect, Effect::Create { .. } | Effect::Replace(..));
                    let is_new = brings_table
                        && *at >= self.listed_at
                        && self.place_of(table).is_none()
                        && self.takes_new(table);
                    let table = if is_new { Some(self.add(self.folded(table), Role::Read)) } else { self.find(table) };
                    ours.extend(table.map(|table| (table, effect)));
                }
            }
        }
        Ok(ours)
    }

    /// The schema after an effect, or the reason why the rows that were read no longer make the table.
    pub(super) fn after(
        &self,
        schema: Option<&TableSchema>,
        name: &TableName,
        effect: &Effect,
    ) -> Result<Option<TableSchema>> {
        let table = name.quoted();
        let altered = |schema: &TableSchema, alterations: &[Alteration]| {
            let unknown =
                || Error::binlog(format!("DDL names a column of {table} that we did not know it to have"), START_AGAIN);
            schema.altered(alterations, self.capture.client.options()).map(Some).ok_or_else(unknown)
        };
        match (schema, effect) {
            (_, Effect::Write(_)) => Err(Error::binlog(
                format!("a write to {table} is logged as a statement, without its rows"),
                format!("have every session use binlog_format = ROW, and {START_AGAIN}"),
            )),
            (_, Effect::Replace(_, statement)) => {
                Err(Error::binlog(format!("{statement} changes the rows of {table} without logging them"), START_AGAIN))
            }
            (
                _,
                Effect::CreateDatabase(..) | Effect::AlterDatabase(..) | Effect::Execute(_) | Effect::DropProgram(_),
            ) => Ok(schema.cloned()),
            (None, Effect::Drop(_) | Effect::DropDatabase(_)) => Ok(None),
            (Some(_), Effect::Drop(_) | Effect::DropDatabase(_)) => {
                Err(Error::binlog(format!("{table} is dropped"), START_AGAIN))
            }
            (Some(schema), Effect::Create { if_not_exists: true, .. }) => Ok(Some(schema.clone())),
            (_, Effect::Create { body: Err(near), .. } | Effect::Alter(_, Err(near))) => Err(not_understood(near)),
            (_, Effect::Create { body: Ok(TableBody::Listed(columns)), .. }) => {
                altered(&TableSchema::empty(self.server.defaults.of(&name.database)), columns)
            }
            (_, Effect::Create { body: Ok(TableBody::Like(model)), .. }) => {
                let model = self.find(model).and_then(|model| self.tables[model].schema.as_ref());
                let unknown = || {
                    Error::binlog(
                        format!("{table} is created like a table that the stream does not follow"),
                        START_AGAIN,
                    )
                };
                model.map(|model| Some(model.without_cascades())).ok_or_else(unknown)
            }
            (Some(schema), Effect::Alter(_, Ok(alterations))) => altered(schema, alterations),
            (None, Effect::Alter(..)) => Err(unknown_schema(name)),
        }
    }

    /// Moves a table that views read past an effect, if their columns survive it.
    pub(super) fn apply(&mut self, table: usize, effect: &Effect, at: &Position) -> Result<()> {
        let state = Arc::clone(&self.tables[table]);
        let (name, has_snapshot) = (&state.name, self.capture.options.startup == Startup::Initial);
        self.versions[table] += 1;
        if state.is_lost {
            return Ok(());
        }
        if self.server.defaults.is_unknown_for(effect, at) {
            return Err(unknown_schema(name));
        }
        let Some(new) = self.after(state.schema.as_deref(), name, effect)? else { return Ok(()) };
        if let Some(old) = &state.schema {
            for (view, bound) in &self.views[table] {
                self.capture.views[*view].require_same_values(bound, name, (old, effect, &new), has_snapshot)?;
            }
            if matches!(state.progress, Progress::UpTo(_)) && old.typed_key() != new.typed_key() {
                return Err(Error::binlog(
                    format!("the key of {} changes during its snapshot", name.quoted()),
                    START_AGAIN,
                ));
            }
        }
        self.bind(table, &new);
        self.state_mut(table).schema = Some(Arc::new(new));
        self.require_fit(table)
    }

    /// Whether the effect gives a table a foreign key whose action is not logged.
    pub(super) fn adds_cascade(&self, effect: &Effect) -> bool {
        !self.server.logs_cascades && effect.alterations().iter().any(|part| matches!(part, Alteration::Cascade(_)))
    }
}

pub(super) fn not_understood(near: &NotUnderstood) -> Error {
    Error::binlog(format!("DDL is not understood near \"{near}\""), START_AGAIN)
}

pub(super) fn unknown_schema(name: &TableName) -> Error {
    let problem =
        format!("{} has been altered since, and the binlog does not show what its columns were", name.quoted());
    Error::binlog(problem, "start after the change, or with a new snapshot")
}
