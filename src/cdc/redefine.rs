//! What DDL means for a copy of a table.
//!
//! What can be reproduced exactly is told to the consumer. Anything else makes the table lost: the feed passes over
//! its changes, and copies it again once it has caught up.

use std::sync::Arc;

use super::cascade::Cascades;
use super::column::Column;
use super::ddl::{Alteration, Effect};
use super::engines::is_logged_engine;
use super::schema::TableSchema;
use super::state::{Progress, Role};
use super::tracker::Tracker;
use crate::client::Position;
use crate::error::Result;
use crate::types::{ColumnType, TableName};

/// A change to a table other than to single rows. The new schema is in the table's state.
pub(crate) struct Redefinition {
    pub(crate) table: usize,
    pub(crate) cause: Cause,
}

pub(crate) enum Cause {
    /// It is empty, and all its rows will come as changes.
    Created,
    /// It has been looked up on the server, and will be copied. Its columns have new ids.
    Found,
    /// The columns with these ids may have other values now.
    Altered {
        rewritten: Vec<usize>,
    },
    /// Its schema has become exact.
    Described,
    Truncated,
    Dropped,
}

/// What a consumer needs to have read again after a redefinition.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Reread {
    /// It keeps its rows and takes all changes, but some values are out of date.
    Values,
    /// It has dropped its rows.
    Rows,
    /// It could not take the change, and needs to be told of the table as it is now.
    Table,
}

impl Tracker {
    /// Moves a copied table past an effect. `is_alone` if the statement is a transaction by itself.
    pub(super) fn redefine(
        &mut self,
        table: usize,
        effect: &Effect,
        at: &Position,
        is_alone: bool,
    ) -> Result<Option<Redefinition>> {
        let state = Arc::clone(&self.tables[table]);
        self.versions[table] += 1;
        let new = self.after(state.schema.as_deref(), &state.name, effect);
        let (cause, schema) = match (effect, state.schema.as_ref(), new) {
            _ if state.is_lost => return Ok(None),
            (Effect::Write(_), _, Err(unlogged)) => return Err(unlogged),
            (Effect::Create { if_not_exists: true, .. }, Some(_), _) | (Effect::Drop(_), None, _) => return Ok(None),
            _ if !is_alone => (None, None),
            (Effect::Drop(_), ..) => (Some(Cause::Dropped), None),
            (Effect::Replace(_, "TRUNCATE"), Some(old), _) => (Some(Cause::Truncated), Some(Arc::clone(old))),
            (Effect::Create { .. }, _, Ok(Some(new)))
                if is_logged_engine(&new.engine) && self.can_create(table, effect, at) =>
            {
                (Some(Cause::Created), Some(Arc::new(new)))
            }
            (Effect::Alter(..), Some(old), Ok(Some(new))) => {
                (self.alteration(table, old, effect, &new), Some(Arc::new(new)))
            }
            _ => (None, None),
        };
        let Some(cause) = cause else {
            if let Effect::Replace(_, statement) = effect {
                log::info!("{} requires a new snapshot after {}", state.name.quoted(), statement.trim_end_matches(','));
            }
            self.lose(table);
            return Ok(None);
        };
        let changed = self.state_mut(table);
        changed.schema = schema;
        if !matches!(cause, Cause::Altered { .. }) {
            changed.progress = Progress::Done;
        }
        if matches!(cause, Cause::Dropped) && self.cascades.involve(table) {
            self.link();
        }
        Ok((state.role == Role::Read).then_some(Redefinition { table, cause }))
    }

    fn can_create(&self, table: usize, effect: &Effect, at: &Position) -> bool {
        !self.adds_cascade(effect)
            && !self.cascades.involve(table)
            && !self.server.defaults.is_unknown_for(effect, at)
            && !effect.alterations().iter().any(|part| matches!(part, Alteration::KeyDetail))
    }

    /// `None` if it changes how rows are told apart, or what foreign keys do.
    fn alteration(&self, table: usize, old: &TableSchema, effect: &Effect, new: &TableSchema) -> Option<Cause> {
        let kept = || old.columns.iter().filter_map(|column| Some((column, new.column(column.id)?)));
        let rewritten: Vec<usize> = kept()
            .filter(|(before, after)| {
                before.is_changed_by(effect, after) || before.is_converted_inexactly(after, !old.key.is_empty())
            })
            .map(|(old, _)| old.id)
            .collect();
        let is_reordered = |id: &usize| {
            let types = [old, new].map(|schema| schema.column(*id).map(|column| &column.definition.column_type));
            let is_recollated = matches!(types, [Some(ColumnType::Text(old)), Some(ColumnType::Text(new))] if old.collation != new.collation);
            is_recollated || rewritten.contains(id)
        };
        let own = self.cascades.of_table(table);
        let referenced = self.cascades.referring_to(table).iter().flat_map(|cascade| &cascade.referenced);
        let drops_key = effect.alterations().iter().any(|part| matches!(part, Alteration::DropForeignKey(_)));
        let is_unknown = |column: &Column| column.definition.column_type == ColumnType::Unsupported;
        // A key of the same columns may have other prefixes.
        let has_text_key = old
            .key
            .iter()
            .filter_map(|id| old.column(*id))
            .any(|column| matches!(column.definition.column_type, ColumnType::Text(_) | ColumnType::Binary { .. }));
        let is_plain = old.key == new.key
            && !(has_text_key && effect.alterations().iter().any(|part| matches!(part, Alteration::PrimaryKey(_))))
            && kept().all(|(old, new)| is_unknown(old) || !is_unknown(new))
            && kept().all(|(old, new)| old.labels.contains(&None) || !new.labels.contains(&None))
            && !old
                .key
                .iter()
                .chain(own.iter().flat_map(|cascade| &cascade.columns))
                .chain(referenced)
                .any(is_reordered)
            && (own.is_empty() || !drops_key)
            && !self.adds_cascade(effect);
        is_plain.then_some(Cause::Altered { rewritten })
    }

    /// The tables that its changes reach through foreign keys are lost with it.
    pub(super) fn lose(&mut self, table: usize) {
        let mut lost = vec![table];
        while let Some(table) = lost.pop() {
            self.versions[table] += 1;
            if !self.tables[table].is_lost {
                let state = self.state_mut(table);
                (state.is_lost, state.schema, state.progress) = (true, None, Progress::Done);
                lost.extend(self.cascades.referring_to(table).iter().map(|cascade| cascade.child));
            }
        }
        if self.cascades.involve(table) {
            self.link();
        }
    }

    pub(super) fn link(&mut self) {
        self.cascades = Cascades::of(&self.tables);
    }

    pub(super) fn reread(&mut self, table: usize, what: Reread) {
        if what == Reread::Table || self.tables[table].is_lost {
            return self.lose(table);
        }
        let state = self.state_mut(table);
        state.is_refreshed = what == Reread::Values && (state.progress == Progress::Done || state.is_refreshed);
        // Values can be read again only where all rows are there to be overwritten.
        if what == Reread::Values && !state.is_refreshed && state.progress != Progress::Pending {
            return self.lose(table);
        }
        state.progress = Progress::Pending;
        if what == Reread::Rows {
            let referring = self
                .cascades
                .referring_to(table)
                .iter()
                .filter(|cascade| cascade.child != table && self.cascades.is_indirect(cascade));
            for child in referring.map(|cascade| cascade.child).collect::<Vec<_>>() {
                self.lose(child);
            }
        }
    }

    /// Begins to follow a table that exists, unless it is followed in that role already.
    pub(super) fn select(&mut self, name: &TableName, role: Role) -> usize {
        let known = self.place_of(name);
        let table = known.unwrap_or_else(|| self.add(name.clone(), role));
        let old = self.tables[table].role;
        if known.is_none() || old == Role::Ignored || (old, role) == (Role::Watched, Role::Read) {
            self.state_mut(table).role = role;
            self.lose(table);
        }
        table
    }

    /// Stops reading a table, as far as foreign keys allow.
    pub(super) fn release(&mut self, table: usize) {
        let has_children = self.cascades.referring_to(table).iter().any(|cascade| cascade.child != table);
        let is_between = self
            .cascades
            .referring_to(table)
            .iter()
            .any(|cascade| cascade.child != table && self.cascades.is_indirect(cascade));
        let state = self.state_mut(table);
        (state.role, state.progress) = (Role::Watched, Progress::Done);
        if !has_children {
            (state.role, state.schema, state.is_lost) = (Role::Ignored, None, false);
        } else if is_between {
            self.lose(table);
        }
        self.link();
    }
}
