//! Follows the default collations of databases, which a new table may take.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::ddl::{Alteration, Effect, TableBody};
use crate::client::Position;

pub(super) struct Defaults {
    /// For new databases.
    of_server: String,
    pub(super) of_databases: Arc<BTreeMap<String, String>>,
    /// For a database whose default was altered before it was read, the last place where it was.
    altered_at: HashMap<String, Position>,
}

impl Defaults {
    pub(super) fn new(of_server: String, of_databases: BTreeMap<String, String>) -> Self {
        Self { of_server, of_databases: Arc::new(of_databases), altered_at: HashMap::new() }
    }

    pub(super) fn of(&self, database: &str) -> &str {
        self.of_databases.get(database).unwrap_or(&self.of_server)
    }

    /// If the statement `is_past`, the defaults that we have are already those after it.
    pub(super) fn follow(&mut self, effect: &Effect, at: &Position, is_past: bool) {
        match effect {
            Effect::AlterDatabase(name, _) | Effect::DropDatabase(name) if is_past => {
                let last = self.altered_at.entry(name.clone()).or_insert_with(|| at.clone());
                *last = at.max(last).clone();
            }
            _ if is_past => {}
            Effect::AlterDatabase(name, default) => {
                let default = default.as_ref().unwrap_or(&self.of_server);
                Arc::make_mut(&mut self.of_databases).insert(name.clone(), default.clone());
            }
            Effect::CreateDatabase(name, default) => {
                let default = default.as_ref().unwrap_or(&self.of_server);
                Arc::make_mut(&mut self.of_databases).entry(name.clone()).or_insert_with(|| default.clone());
            }
            Effect::DropDatabase(name) => drop(Arc::make_mut(&mut self.of_databases).remove(name)),
            _ => {}
        }
    }

    /// Whether it creates a table that takes a default which has been altered since, or was never visible.
    pub(super) fn is_unknown_for(&self, effect: &Effect, at: &Position) -> bool {
        let Effect::Create { table, body: Ok(TableBody::Listed(parts)), .. } = effect else { return false };
        let is_altered_later = self.altered_at.get(&table.database).is_some_and(|altered| altered > at);
        (is_altered_later || !self.of_databases.contains_key(&table.database))
            && !parts.iter().any(|part| matches!(part, Alteration::DefaultCharset(_)))
    }
}
