//! What the row events of one statement say about foreign-key actions.
//!
//! A multi-table `DELETE` logs a child's row as it was read, even if an action has changed or deleted the row since.

use std::collections::{BTreeSet, HashMap};

use super::bytes::Read;
use super::event::{Operation, RowsEvent};
use super::image::ImageReader;

const STATEMENT_END: usize = 1;
/// The event was made without foreign-key checks, which also turns the actions off.
const NO_FOREIGN_KEY_CHECKS: usize = 2;
/// From MySQL 9.6: the actions of the statement are logged as row events.
const USE_SQL_FOREIGN_KEY: usize = 16;
/// The limit on the events of actions that are held until the end of their statement.
const MAX_ACTION_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct StatementObserver {
    /// Whether an update or a delete, of any table, has been logged without its actions.
    pub(super) has_unlogged_actions: bool,
    /// Tables with a delete that follows, in one statement, a delete of another table whose actions are not logged.
    pub(super) joined_deletes: BTreeSet<usize>,
    /// Tables with a delete that follows, in one statement, more logged actions than can be held.
    pub(super) uncorrected_deletes: BTreeSet<usize>,
    /// The rest describes the current statement.
    deleted_tables: Vec<usize>,
    actions: Vec<ActionEvent>,
    action_bytes: usize,
}

struct ActionEvent {
    table: usize,
    operation: Operation,
    images: Vec<u8>,
}

impl StatementObserver {
    /// `table` is `None` if the event's table is not followed. Observing an event twice in a row is harmless.
    pub(super) fn observe(&mut self, table: Option<usize>, event: &RowsEvent<'_>) {
        self.has_unlogged_actions |= event.operation != Operation::Insert && event.has_unlogged_actions();
        if let Some(table) = table.filter(|_| event.operation == Operation::Delete && event.has_unlogged_actions()) {
            if self.deleted_tables.iter().any(|other| *other != table) {
                self.joined_deletes.insert(table);
            }
            if !self.deleted_tables.contains(&table) {
                self.deleted_tables.push(table);
            }
        }
        if event.flags & STATEMENT_END != 0 {
            self.deleted_tables.clear();
            if table.is_none() {
                self.clear_actions();
            }
        }
    }

    /// Must be called once for each event that is decoded. For a delete of rows that a logged action has changed or
    /// deleted, it returns the images that replace the event's.
    pub(super) fn correct_images(
        &mut self,
        table: usize,
        event: &RowsEvent<'_>,
        reader: &ImageReader,
    ) -> Read<Option<Vec<u8>>> {
        let mut corrected = None;
        if event.is_logged_action() && event.is_full && matches!(event.operation, Operation::Update | Operation::Delete)
        {
            self.action_bytes += event.images.len();
            if self.action_bytes <= MAX_ACTION_BYTES {
                self.actions.push(ActionEvent { table, operation: event.operation, images: event.images.to_vec() });
            }
        } else if event.operation != Operation::Delete {
            // A row with the old values may exist again.
            self.actions.retain(|action| action.table != table);
        } else if event.is_full && self.actions.iter().any(|action| action.table == table) {
            corrected = Some(self.apply_actions(table, event.images, reader)?);
            self.uncorrected_deletes.extend((self.action_bytes > MAX_ACTION_BYTES).then_some(table));
        }
        if event.flags & STATEMENT_END != 0 {
            self.clear_actions();
        }
        Ok(corrected)
    }

    fn apply_actions(&self, table: usize, mut deleted_images: &[u8], reader: &ImageReader) -> Read<Vec<u8>> {
        // The image after each action, or `None` after a delete.
        let mut results = HashMap::new();
        for action in self.actions.iter().filter(|action| action.table == table) {
            let images = &mut action.images.as_slice();
            while !images.is_empty() {
                let before = reader.take_image(images)?;
                results.insert(
                    before,
                    (action.operation == Operation::Update).then(|| reader.take_image(images)).transpose()?,
                );
            }
        }
        let mut corrected = Vec::new();
        while !deleted_images.is_empty() {
            let mut image = Some(reader.take_image(&mut deleted_images)?);
            // Several keys may have changed the row. The bound guards against a cycle.
            for _ in 0..results.len() {
                let Some(result) = image.and_then(|image| results.get(image)) else { break };
                image = *result;
            }
            corrected.extend_from_slice(image.unwrap_or_default());
        }
        Ok(corrected)
    }

    fn clear_actions(&mut self) {
        self.actions.clear();
        self.action_bytes = 0;
    }
}

impl RowsEvent<'_> {
    /// Whether InnoDB has run the actions of the foreign keys that reference its rows, without logging them.
    pub(super) fn has_unlogged_actions(&self) -> bool {
        self.flags & (NO_FOREIGN_KEY_CHECKS | USE_SQL_FOREIGN_KEY) == 0
    }

    /// The events of a session without foreign-key checks look the same, but no checked event is in their statement.
    fn is_logged_action(&self) -> bool {
        self.flags & NO_FOREIGN_KEY_CHECKS != 0 && self.flags & USE_SQL_FOREIGN_KEY != 0
    }
}
