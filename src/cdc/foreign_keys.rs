//! Reads the foreign keys of the tracker's tables, and decides which of them are followed.
//!
//! # Invariant
//! While the server may omit actions from the binlog, each key with an action on a table that is read is followed,
//! or has been passed to [`Tracker::reject_cascade`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::capture::Capture;
use super::cascade::{ACCEPT_GAP, Cascade};
use super::ddl::{Alteration, Effect, ForeignKey, foreign_keys};
use super::dependent_columns::{GeneratedColumn, find_dependent_columns};
use super::schema::TableSchema;
use super::state::Role;
use super::tracker::{START_AGAIN, Tracker, not_understood};
use crate::client::TextRow;
use crate::error::{Error, Result};
use crate::types::{ColumnType, TableName, same_name};

/// The account lacks a privilege on a database, a table or a column.
const ACCESS_DENIED_CODES: [u16; 3] = [1044, 1142, 1143];

/// The keys with an action on one table, as the server describes them now.
#[derive(Default)]
pub(super) struct TableKeys {
    pub(super) keys: Vec<ForeignKey>,
    create_statement: String,
}

/// Why an action cannot be followed.
pub(super) struct Obstacle {
    reason: String,
    hint: String,
}

impl Obstacle {
    pub(super) fn new(reason: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { reason: reason.into(), hint: hint.into() }
    }
}

fn is_access_denied(error: &Error) -> bool {
    error.server_code().is_some_and(|code| ACCESS_DENIED_CODES.contains(&code))
}

/// Whether a stream may have to retain rows. An error is left for the start of the stream to report.
pub(super) async fn may_have_cascades(capture: &Capture) -> bool {
    let sql: String = capture.tables.iter().map(to_show_statement).collect();
    let results = capture.client.query(&sql).await.unwrap_or_default();
    let mut all_keys = capture.tables.iter().zip(&results).map(|(table, rows)| TableKeys::parse(table, rows));
    all_keys.any(|keys| keys.is_ok_and(|keys| !keys.keys.is_empty()))
}

fn to_show_statement(table: &TableName) -> String {
    format!("SET sql_quote_show_create = 1; SHOW CREATE TABLE {};", table.quoted())
}

impl TableKeys {
    fn parse(table: &TableName, rows: &[TextRow]) -> Result<Self> {
        let create_statement = rows.first().map(|row| row.text(1)).unwrap_or_default();
        let keys = foreign_keys(&create_statement, &table.database).map_err(|near| not_understood(&near))?;
        Ok(Self { keys, create_statement })
    }
}

impl Tracker {
    /// Fails, or logs a warning under `scan.ignore-cascades`.
    pub(super) fn reject_cascade(&self, table: usize, key_name: &str, obstacle: &Obstacle) -> Result<()> {
        let problem = format!(
            "the foreign key `{key_name}` changes rows of {} without logging them, and {}",
            self.tables[table].name.quoted(),
            obstacle.reason
        );
        if !self.capture.options.ignore_cascades {
            return Err(Error::binlog(problem, format!("{}, or {ACCEPT_GAP}", obstacle.hint)));
        }
        log::warn!("ignoring a cascade under 'scan.ignore-cascades': {problem}");
        Ok(())
    }

    /// Rejects all followed keys of a table, and stops following them.
    pub(super) fn reject_all_cascades(&mut self, table: usize, obstacle: &Obstacle) -> Result<()> {
        for cascade in self.cascades.of_table(table) {
            self.reject_cascade(table, &cascade.name, obstacle)?;
        }
        self.edit_cascades(table, |cascades| {
            cascades.iter_mut().for_each(|cascade| Arc::make_mut(cascade).parent = None)
        });
        self.link();
        Ok(())
    }

    /// The caller must then call `link`.
    fn edit_cascades(&mut self, table: usize, edit: impl FnOnce(&mut Vec<Arc<Cascade>>)) {
        if let Some(schema) = &mut self.state_mut(table).schema {
            edit(&mut Arc::make_mut(schema).cascades);
        }
    }

    /// The keys of each table that exists. They are empty where the server logs their actions.
    pub(super) async fn load_keys(&self, tables: &[usize]) -> Result<BTreeMap<usize, TableKeys>> {
        if tables.is_empty() || self.server.logs_cascades {
            return Ok(tables.iter().map(|table| (*table, TableKeys::default())).collect());
        }
        let get_name = |table: &usize| &self.tables[*table].name;
        let to_statement = |table: &usize| to_show_statement(get_name(table));
        let mut results = BTreeMap::new();
        match self.capture.client.query(&tables.iter().map(to_statement).collect::<String>()).await {
            Ok(all) => results.extend(tables.iter().zip(all)),
            Err(error) if error.is_absent() || is_access_denied(&error) => {
                for table in tables {
                    match self.capture.client.rows(&to_statement(table)).await {
                        Ok(rows) => _ = results.insert(table, rows),
                        Err(error) if error.is_absent() => {}
                        Err(error) if is_access_denied(&error) && self.capture.options.ignore_cascades => {
                            log::warn!(
                                "ignoring all cascades of {} under 'scan.ignore-cascades': {error}",
                                get_name(table).quoted()
                            );
                        }
                        Err(error) if is_access_denied(&error) => {
                            let name = get_name(table).quoted();
                            let problem = format!("the account cannot read the foreign keys of {name}");
                            return Err(Error::binlog(
                                problem,
                                format!("GRANT SELECT ON {name} for all its columns, or {ACCEPT_GAP}"),
                            ));
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
            Err(error) => return Err(error),
        }
        results.into_iter().map(|(table, rows)| Ok((*table, TableKeys::parse(get_name(table), &rows)?))).collect()
    }

    /// Fails unless the table exists and the account can read it.
    async fn probe_table(&self, name: &TableName) -> Result<()> {
        self.capture.client.query(&format!("SELECT * FROM {} LIMIT 0", name.quoted())).await.map(drop)
    }

    /// Watches the parents of a table that is read.
    pub(super) async fn watch_parents(&mut self, keys: &TableKeys) -> Result<()> {
        for key in &keys.keys {
            let probe = if self.find(&key.parent).is_some() { Ok(()) } else { self.probe_table(&key.parent).await };
            match probe {
                Err(error) if is_access_denied(&error) => {}
                Err(error) if !error.is_absent() => return Err(error),
                _ => _ = self.select(&key.parent, Role::Watched),
            }
        }
        Ok(())
    }

    /// Adds all readable ancestors of the tables as watched tables, and returns the keys of every table.
    pub(super) async fn add_ancestors(&mut self) -> Result<BTreeMap<usize, TableKeys>> {
        let mut all_keys = BTreeMap::new();
        let mut loaded_count = 0;
        while loaded_count < self.tables.len() {
            let tables: Vec<usize> = (loaded_count..self.tables.len()).collect();
            loaded_count = self.tables.len();
            let mut loaded = self.load_keys(&tables).await?;
            let parents: BTreeSet<&TableName> =
                loaded.values().flat_map(|keys| &keys.keys).map(|key| &key.parent).collect();
            for parent in parents {
                if self.find(parent).is_none() {
                    match self.probe_table(parent).await {
                        Ok(()) => _ = self.add(parent.clone(), Role::Watched),
                        Err(error) if error.is_absent() || is_access_denied(&error) => {}
                        Err(error) => return Err(error),
                    }
                }
            }
            all_keys.append(&mut loaded);
        }
        Ok(all_keys)
    }

    /// Attaches the result of [`Self::add_ancestors`], and reads each ancestor that an action passes through.
    pub(super) fn attach_ancestor_keys(&mut self, all_keys: &BTreeMap<usize, TableKeys>) -> Result<()> {
        let mut tables: Vec<usize> = all_keys.keys().copied().collect();
        while !tables.is_empty() {
            for (table, keys) in tables.iter().filter_map(|table| all_keys.get_key_value(table)) {
                self.attach_keys(*table, keys)?;
            }
            self.link();
            let is_intermediate =
                |table: &usize| self.tables[*table].role == Role::Watched && self.cascades.is_intermediate(*table);
            tables = (0..self.tables.len()).filter(is_intermediate).collect();
            tables.iter().for_each(|table| self.state_mut(*table).role = Role::Read);
        }
        // A table that the binlog has yet to create may need any of the ancestors.
        if self.tables.iter().all(|state| state.schema.is_some()) {
            self.release_unused_tables();
        }
        Ok(())
    }

    /// Stops following each table that is neither selected nor needed for a foreign key.
    pub(super) fn release_unused_tables(&mut self) {
        let is_unused = |tracker: &Self, table: usize| {
            let state = &tracker.tables[table];
            let mut children = tracker.cascades.referring_to(table).iter().filter(|cascade| cascade.child != table);
            match state.role {
                Role::Read if tracker.capture.serves_requests() || tracker.capture.selects(&state.name) => false,
                Role::Read => !children.any(|cascade| {
                    tracker.cascades.is_indirect(cascade) && tracker.tables[cascade.child].role == Role::Read
                }),
                Role::Watched => children.next().is_none(),
                Role::Ignored => false,
            }
        };
        while let Some(table) = (0..self.tables.len()).find(|table| is_unused(self, *table)) {
            self.release(table);
        }
    }

    /// Replaces the keys of a table, if it has a schema. The caller must then call `link`.
    pub(super) fn attach_keys(&mut self, child: usize, keys: &TableKeys) -> Result<()> {
        let Some(schema) = self.tables[child].schema.clone() else { return Ok(()) };
        let is_read = self.tables[child].role == Role::Read;
        let mut cascades = Vec::new();
        for key in &keys.keys {
            let parent = self.find(&key.parent).filter(|_| is_read);
            let parent_schema = parent.and_then(|parent| self.tables[parent].schema.as_deref());
            let mut cascade = Cascade {
                name: key.name.clone(),
                child,
                columns: resolve_columns(&schema, &key.columns),
                parent,
                referenced: parent_schema.map(|schema| resolve_columns(schema, &key.referenced)).unwrap_or_default(),
                on_delete: key.on_delete,
                on_update: key.on_update,
                generated: Vec::new(),
            };
            cascade.generated = self.find_generated_columns(&cascade, &schema, keys);
            if let Some(obstacle) = find_obstacle(&cascade, key, &schema, parent_schema).filter(|_| is_read) {
                self.reject_cascade(child, &key.name, &obstacle)?;
                cascade.parent = None;
            }
            cascades.push(Arc::new(cascade));
        }
        if !cascades.is_empty() || !schema.cascades.is_empty() {
            self.edit_cascades(child, |old| *old = cascades);
        }
        Ok(())
    }

    /// Empty unless the consumer reads one of them.
    fn find_generated_columns(
        &self,
        cascade: &Cascade,
        schema: &TableSchema,
        keys: &TableKeys,
    ) -> Vec<GeneratedColumn> {
        let columns = find_dependent_columns(&keys.create_statement, schema, &cascade.columns);
        let is_read = |generated: &GeneratedColumn| {
            schema.column(generated.id).is_some_and(|column| self.capture.reads(&column.definition.name))
        };
        if cascade.updates() && columns.iter().any(is_read) { columns } else { Vec::new() }
    }

    /// Compares the recorded keys with the server's, and restores their expressions. A key may be unrecorded because
    /// it was ignored, or because the server was expected to log its action.
    pub(super) async fn reconcile_keys(&mut self) -> Result<()> {
        let is_read = |table: &usize| self.tables[*table].role == Role::Read && self.tables[*table].schema.is_some();
        let tables: Vec<usize> = (0..self.tables.len()).filter(is_read).collect();
        for (table, keys) in self.load_keys(&tables).await? {
            let Some(schema) = self.tables[table].schema.clone().filter(|_| !keys.keys.is_empty()) else { continue };
            let mut cascades = schema.cascades.clone();
            let mut is_outdated = false;
            for cascade in cascades.iter_mut().filter(|cascade| cascade.parent.is_some()) {
                let generated = self.find_generated_columns(cascade, &schema, &keys);
                is_outdated |=
                    !generated.iter().map(|column| column.id).eq(cascade.generated.iter().map(|column| column.id));
                Arc::make_mut(cascade).generated = generated;
            }
            for key in &keys.keys {
                let recorded = cascades.iter().find(|cascade| same_name(&cascade.name, &key.name));
                if recorded.is_some_and(|cascade| cascade.parent.is_some()) {
                    continue;
                }
                if self.capture.copies.is_some() && (recorded.is_none() || !self.capture.options.ignore_cascades) {
                    is_outdated = true;
                } else {
                    let obstacle = Obstacle::new("it has not been followed up to this position", START_AGAIN);
                    self.reject_cascade(table, &key.name, &obstacle)?;
                }
            }
            if is_outdated && self.capture.copies.is_some() {
                log::warn!("{} gets a new snapshot, to follow its foreign keys", self.tables[table].name.quoted());
                self.lose(table);
            } else if cascades.iter().any(|cascade| !cascade.generated.is_empty()) || is_outdated {
                self.edit_cascades(table, |old| *old = cascades);
            }
        }
        self.link();
        Ok(())
    }

    /// Forgets all keys, once the rest of the binlog has their actions.
    pub(super) fn detach_all_keys(&mut self) {
        self.server.logs_cascades = true;
        for table in 0..self.tables.len() {
            if self.tables[table].schema.as_ref().is_some_and(|schema| !schema.cascades.is_empty()) {
                self.edit_cascades(table, Vec::clear);
            }
        }
        self.link();
        self.release_unused_tables();
    }

    /// Whether DDL on a copied table may change which generated columns depend on its keys.
    pub(super) fn changes_generated_columns(&self, table: usize, effect: &Effect) -> bool {
        let is_generated = |alteration: &Alteration| matches!(alteration, Alteration::Add(column) | Alteration::Change(_, column) if column.inputs.is_some());
        self.cascades.of_table(table).iter().any(|cascade| cascade.updates())
            && effect.alterations().iter().any(is_generated)
    }

    /// Follows the keys that DDL adds to a stream's table or drops from it. The schema is already the new one.
    pub(super) async fn update_stream_keys(&mut self, table: usize, effect: &Effect) -> Result<()> {
        let mut added_names = Vec::new();
        for alteration in effect.alterations().iter().filter(|_| !self.server.logs_cascades).collect::<Vec<_>>() {
            match alteration {
                Alteration::DropForeignKey(name) => {
                    self.edit_cascades(table, |cascades| cascades.retain(|cascade| !same_name(&cascade.name, name)));
                    self.link();
                }
                Alteration::Cascade(name) => added_names.push(name),
                _ => {}
            }
        }
        let Some(schema) = self.tables[table].schema.clone().filter(|_| !added_names.is_empty()) else { return Ok(()) };
        let keys = self.load_keys(&[table]).await?.remove(&table).unwrap_or_default();
        let is_new = |key: &&ForeignKey| !schema.cascades.iter().any(|cascade| same_name(&cascade.name, &key.name));
        let new_keys: Vec<&ForeignKey> = keys.keys.iter().filter(is_new).collect();
        // Only the current definitions of the keys are known, and only the past rows of tables that are followed.
        let has_known_parent = |key: &&ForeignKey| {
            self.find(&key.parent).map(|parent| &self.tables[parent]).is_some_and(|parent| {
                parent.schema.as_ref().is_some_and(|schema| parent.role == Role::Read || schema.cascades.is_empty())
            })
        };
        if new_keys.len() != added_names.len() || !new_keys.iter().all(has_known_parent) {
            let obstacle = Obstacle::new("it is added while the stream runs", START_AGAIN);
            return added_names.into_iter().try_for_each(|name| self.reject_cascade(table, name, &obstacle));
        }
        // An action may now pass through a watched table.
        self.state_mut(table).role = Role::Read;
        self.attach_keys(table, &keys)?;
        self.link();
        Ok(())
    }
}

/// Empty unless the schema has all the columns.
fn resolve_columns(schema: &TableSchema, names: &[String]) -> Vec<usize> {
    let ids = names.iter().map(|name| Some(schema.columns[schema.named(name)?].id));
    ids.collect::<Option<_>>().unwrap_or_default()
}

/// `parent` is `None` while the parent does not exist.
fn find_obstacle(
    cascade: &Cascade,
    key: &ForeignKey,
    child: &TableSchema,
    parent: Option<&TableSchema>,
) -> Option<Obstacle> {
    if cascade.parent.is_none() {
        let name = key.parent.quoted();
        return Some(Obstacle::new(format!("its parent {name} cannot be read"), format!("grant SELECT on {name}")));
    }
    if cascade.columns.is_empty() || (parent.is_some() && cascade.referenced.is_empty()) {
        return Some(Obstacle::new("one of its columns had another name at this position", START_AGAIN));
    }
    for (id, referenced_id) in cascade.columns.iter().zip(&cascade.referenced) {
        let (column, referenced) = child.column(*id).zip(parent?.column(*referenced_id))?;
        let name = &column.definition.name;
        // InnoDB matches an ENUM or a SET by its number.
        if column.labels.iter().zip(&referenced.labels).any(|(label, other)| label != other) {
            return Some(Obstacle::new(
                format!("`{name}` has other labels than its parent's column"),
                "give both the same labels",
            ));
        }
        if [column, referenced].iter().any(|column| column.definition.column_type == ColumnType::Flag) {
            return Some(Obstacle::new(format!("`{name}` is read as a boolean"), "read TINYINT(1) as a number"));
        }
    }
    let unsupported = cascade.generated.iter().find(|generated| !generated.can_evaluate(child))?;
    let name = &child.column(unsupported.id)?.definition.name;
    let reason =
        format!("the generated column `{name}` depends on it, with an expression or a type that cannot be evaluated");
    Some(Obstacle::new(reason, "drop that column"))
}
