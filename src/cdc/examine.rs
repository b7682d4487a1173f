//! Asks the server what tables are like, once the feed has caught up.
//!
//! The answer holds at a position after the question, if the binlog has no statement on the table from a position
//! before the question up to there.

use std::collections::{BTreeMap, HashMap};

use super::capture::Capture;
use super::feed::Feed;
use super::foreign_keys::TableKeys;
use super::generated::read_generated_inputs;
use super::labels::recover_labels;
use super::schema::TableSchema;
use super::state::{Role, TableState};
use super::tracker::{Tracker, not_understood};
use crate::client::{Connection, Position, quote};
use crate::error::Result;
use crate::types::{TableName, metadata, read_garbled_defaults};

/// A table as the server describes it, unless it does not exist.
pub(super) type Found = Option<(TableSchema, TableKeys)>;

/// DDL holds its table's lock from before it takes effect until after it is logged, so opening the table waits it out.
pub(super) async fn position_after_ddl(capture: &Capture, tables: &[TableName]) -> Result<Position> {
    async fn open(connection: &mut Connection, tables: &[TableName]) -> Result<()> {
        let statement = |table: &TableName| quote::to_open_statement(&table.quoted());
        match connection.query(&tables.iter().map(statement).chain(["DO 0".to_owned()]).collect::<String>()).await {
            Err(error) if error.is_absent() => {}
            outcome => return outcome.map(drop),
        }
        for table in tables {
            connection
                .query(&statement(table))
                .await
                .map(drop)
                .or_else(|error| if error.is_absent() { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }
    let mut connection = capture.client.connection().await?;
    let before = connection.position().await?;
    open(&mut connection, tables).await?;
    let after = connection.position().await?;
    // Whatever was logged before the first position has taken effect, and whatever has is logged before the second.
    if before == after { Ok(after) } else { open(&mut connection, tables).await.map(|()| after) }
}

/// The schemas of those of the tables that exist.
pub(super) async fn describe(tracker: &Tracker, tables: &[TableName]) -> Result<HashMap<usize, TableSchema>> {
    let (capture, mut found) = (&tracker.capture, HashMap::new());
    let mut loaded = metadata::load(&capture.client, tables).await?;
    for table in loaded.iter_mut().filter(|table| !table.is_view) {
        let Some(place) = tracker.find(&table.table_name()) else { continue };
        if capture.copies.is_some() {
            read_garbled_defaults(&capture.client, table).await?;
        }
        let mut schema = TableSchema::of(table).map_err(|near| not_understood(&near))?;
        recover_labels(capture, &table.table_name(), &mut schema).await?;
        read_generated_inputs(capture, &table.table_name(), &mut schema).await?;
        found.insert(place, schema);
    }
    Ok(found)
}

impl Feed {
    fn is_in_doubt(&self, state: &TableState) -> bool {
        let needs_exact =
            state.role == Role::Read && (self.follower.tracker.capture.copies.is_some() || state.is_copying());
        state.is_lost || (needs_exact && state.schema.as_ref().is_some_and(|schema| !schema.is_exact))
    }

    pub(super) fn must_examine(&self) -> bool {
        !self.unlisted.is_empty() || self.follower.tracker.tables.iter().any(|state| self.is_in_doubt(state))
    }

    /// Tables that are altered meanwhile stay in doubt.
    pub(super) async fn examine(&mut self) -> Result<()> {
        self.catch_up().await?;
        for name in std::mem::take(&mut self.unlisted) {
            self.follower.tracker.select(&name, Role::Read);
        }
        self.note_progress();
        let (mut found, after) = match self.ask().await {
            Ok(answer) => answer,
            Err(error) if error.is_absent() || error.is_lock_timeout() => return Ok(()),
            Err(error) => return self.retry.after(error).await,
        };
        self.retry.succeeded();
        let versions = self.follower.tracker.versions.clone();
        self.follow_to(&after).await?;
        let tracker = &self.follower.tracker;
        let is_stale = |table: usize| tracker.versions.get(table) != versions.get(table);
        let keys = found.iter().filter_map(|(table, found)| Some((*table, &found.as_ref()?.1.keys)));
        let linked =
            keys.flat_map(|(table, keys)| keys.iter().flat_map(move |key| [Some(table), tracker.find(&key.parent)]));
        if linked.flatten().any(is_stale) {
            return Ok(());
        }
        found.retain(|table, _| !is_stale(*table));
        let changes = self.follower.tracker.adopt(found)?;
        self.announce(changes).await
    }

    /// The tables in doubt, with the parents of their foreign keys, and the position after the question.
    async fn ask(&mut self) -> Result<(BTreeMap<usize, Found>, Position)> {
        let (mut found, mut asked) = (BTreeMap::new(), Vec::new());
        loop {
            let states = self.follower.tracker.tables.iter().enumerate();
            let wanted: Vec<usize> = states
                .filter(|(table, state)| self.is_in_doubt(state) && !found.contains_key(table))
                .map(|(table, _)| table)
                .collect();
            let tracker = &mut self.follower.tracker;
            if wanted.is_empty() {
                return Ok((found, position_after_ddl(&tracker.capture, &asked).await?));
            }
            let names =
                |tables: &[usize]| tables.iter().map(|table| tracker.tables[*table].name.clone()).collect::<Vec<_>>();
            asked.extend(names(&wanted));
            position_after_ddl(&tracker.capture, &names(&wanted)).await?;
            let mut schemas = describe(tracker, &names(&wanted)).await?;
            let new: Vec<usize> = wanted
                .iter()
                .copied()
                .filter(|table| tracker.tables[*table].is_lost && schemas.contains_key(table))
                .collect();
            let mut keys = tracker.load_keys(&new).await?;
            for table in wanted {
                let keys = keys.remove(&table).unwrap_or_default();
                if tracker.tables[table].role == Role::Read {
                    tracker.watch_parents(&keys).await?;
                }
                found.insert(table, schemas.remove(&table).map(|schema| (schema, keys)));
            }
        }
    }
}
