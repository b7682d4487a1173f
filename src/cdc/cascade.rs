//! The changes that foreign keys make, which the server does not log before 9.6.
//!
//! A logged change to a parent makes a trigger. The consumer finds the children in its own copy, and the changes to
//! those may make further triggers. So a table that an action passes through is copied before those that it reaches.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::ddl::Action;
use super::dependent_columns::GeneratedColumn;
use super::schema::TableSchema;
use super::state::Tables;
use super::text_key::TextKey;
use crate::error::Result;
use crate::types::{cast_exactly, comparable_rows};

pub(super) const ACCEPT_GAP: &str = "set the option 'scan.ignore-cascades' to true to skip that key's changes";

/// A foreign key with an action. Tables are named by their places in the feed, and columns by their ids.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Cascade {
    pub(crate) name: String,
    pub(crate) child: usize,
    pub(crate) columns: Vec<usize>,
    /// `None` if it is not followed. If it does not exist, no column is referenced.
    pub(crate) parent: Option<usize>,
    pub(crate) referenced: Vec<usize>,
    pub(super) on_delete: Action,
    pub(super) on_update: Action,
    /// The virtual columns that change with the key's columns.
    #[serde(default)]
    pub(super) generated: Vec<GeneratedColumn>,
}

impl Cascade {
    /// Whether it may give the children other values, rather than only delete them.
    pub(crate) fn updates(&self) -> bool {
        self.on_delete == Action::SetNull || self.on_update != Action::Nothing
    }

    /// Those that have not been dropped, each after those that it reads.
    pub(crate) fn list_generated_columns(&self, child: &TableSchema) -> Vec<&GeneratedColumn> {
        self.generated.iter().filter(|column| child.column(column.id).is_some()).collect()
    }

    /// The ids of the other columns that its generated columns read.
    pub(crate) fn list_generated_inputs(&self, child: &TableSchema) -> BTreeSet<usize> {
        let inputs = self.list_generated_columns(child).into_iter().flat_map(|column| &column.inputs).copied();
        inputs.filter(|id| !self.generated.iter().any(|column| column.id == *id)).collect()
    }

    /// Whether what it does to its children can set off a key that refers to them.
    pub(super) fn sets_off(&self, next: &Self) -> bool {
        (self.on_delete == Action::Cascade && next.on_delete != Action::Nothing) || self.updates_referenced(next)
    }

    /// Whether it can cause the `ON UPDATE` action of a key that refers to its children.
    pub(super) fn updates_referenced(&self, next: &Self) -> bool {
        self.updates()
            && self.columns.iter().any(|id| next.referenced.contains(id))
            && next.on_update != Action::Nothing
    }
}

/// What a row of a parent's changes means for its children. An update takes two rows, even if it changes the key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Act {
    Nothing,
    Delete,
    Update,
}

/// An action on the rows of a child that have one of the `old` values in the key's columns.
pub(crate) struct Trigger {
    pub(crate) cascade: Arc<Cascade>,
    pub(crate) old: Vec<ArrayRef>,
    pub(crate) outcome: Outcome,
}

pub(crate) enum Outcome {
    Delete,
    SetNull,
    /// It has one row, as the old values then have.
    Set(Vec<ArrayRef>),
}

/// For each table, the followed keys that refer to it and its own.
#[derive(Default)]
pub(crate) struct Cascades {
    pub(super) tables: Tables,
    referring: HashMap<usize, Vec<Arc<Cascade>>>,
    own: HashMap<usize, Vec<Arc<Cascade>>>,
}

impl Cascades {
    pub(crate) fn of(tables: &Tables) -> Self {
        let mut all = Self { tables: Arc::clone(tables), ..Self::default() };
        for cascade in tables.iter().filter_map(|table| table.schema.as_ref()).flat_map(|schema| &schema.cascades) {
            if let Some(parent) = cascade.parent {
                all.own.entry(cascade.child).or_default().push(Arc::clone(cascade));
                all.referring.entry(parent).or_default().push(Arc::clone(cascade));
            }
        }
        all
    }

    fn get_schema(&self, table: usize) -> Option<&TableSchema> {
        self.tables.get(table)?.schema.as_deref()
    }

    pub(crate) fn referring_to(&self, table: usize) -> &[Arc<Cascade>] {
        self.referring.get(&table).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn of_table(&self, table: usize) -> &[Arc<Cascade>] {
        self.own.get(&table).map_or(&[], Vec::as_slice)
    }

    pub(super) fn involve(&self, table: usize) -> bool {
        self.referring.contains_key(&table) || self.own.contains_key(&table)
    }

    /// Whether changes to its parent that are not logged can set it off.
    pub(crate) fn is_indirect(&self, cascade: &Cascade) -> bool {
        let parent = cascade.parent.and_then(|parent| self.get_schema(parent));
        parent.is_some_and(|parent| parent.cascades.iter().any(|upper| upper.sets_off(cascade)))
    }

    /// Whether an action can pass through the table's rows to those of a child.
    pub(crate) fn is_intermediate(&self, table: usize) -> bool {
        self.referring_to(table).iter().any(|cascade| self.is_indirect(cascade))
    }

    /// The keys whose actions this key's action can cause, directly or not.
    pub(super) fn list_reached_keys<'a>(&'a self, first: &'a Cascade) -> Vec<&'a Cascade> {
        let mut reached: Vec<&Cascade> = Vec::new();
        let mut unvisited = vec![first];
        while let Some(cascade) = unvisited.pop() {
            for next in self.referring_to(cascade.child).iter().map(Arc::as_ref) {
                if cascade.sets_off(next) && !reached.iter().any(|known| std::ptr::eq(*known, next)) {
                    reached.push(next);
                    unvisited.push(next);
                }
            }
        }
        reached
    }

    /// Whether the action changes a column of the child's primary key.
    pub(super) fn updates_row_key(&self, cascade: &Cascade) -> bool {
        self.get_schema(cascade.child).is_some_and(|child| child.key.iter().any(|id| cascade.columns.contains(id)))
    }

    /// Whether the column is needed to run the actions of the table's own keys on its rows.
    pub(super) fn reads_column(&self, table: usize, schema: &TableSchema, id: usize) -> bool {
        self.of_table(table).iter().any(|cascade| {
            let is_generated = |column: &GeneratedColumn| column.id == id || column.inputs.contains(&id);
            schema.key.contains(&id) || cascade.columns.contains(&id) || cascade.generated.iter().any(is_generated)
        })
    }

    /// For each column of the key, how its text is matched, unless that is by its bytes.
    pub(super) fn list_text_keys(&self, cascade: &Cascade) -> Vec<Option<TextKey>> {
        let to_text_key = |(id, referenced_id): (&usize, &usize)| {
            let parent = self.get_schema(cascade.parent?)?.column(*referenced_id)?;
            TextKey::new(&parent.definition, &self.get_schema(cascade.child)?.column(*id)?.definition)
        };
        cascade.columns.iter().zip(&cascade.referenced).map(to_text_key).collect()
    }

    /// Whether MySQL's `=` finds the children in a table whose columns have the collations that `get_collation` returns.
    pub(crate) fn matches_by_equality(
        &self,
        cascade: &Cascade,
        get_collation: impl Fn(usize) -> Option<String>,
    ) -> bool {
        self.list_text_keys(cascade).iter().zip(&cascade.columns).all(|(text_key, id)| {
            text_key.as_ref().is_none_or(|key| {
                !key.has_mixed_padding() && get_collation(*id).as_ref() == Some(&key.text_type.collation)
            })
        })
    }

    /// The values that `ON UPDATE CASCADE` gives the children of one row of a parent.
    fn get_new_key(&self, cascade: &Cascade, parent_values: &[ArrayRef], row: usize) -> Result<Vec<ArrayRef>> {
        let convert = |(values, text_key): (&ArrayRef, Option<TextKey>)| {
            let value = values.slice(row, 1);
            let Some(text_key) = text_key else { return Ok(value) };
            let text = cast_exactly(&value, &DataType::Utf8View)?;
            let converted = text.as_string_view().iter().map(|text| Some(text_key.to_child_value(text?)));
            Ok(cast_exactly(&(Arc::new(converted.collect::<StringViewArray>()) as _), value.data_type())?)
        };
        parent_values.iter().zip(self.list_text_keys(cascade)).map(convert).collect()
    }

    /// Whether a change to the table can come back to it.
    fn is_cyclic(&self, table: usize) -> bool {
        let (mut reached, mut next) = (vec![table], 0);
        while let Some(&parent) = reached.get(next) {
            for cascade in self.referring_to(parent) {
                if cascade.child == table {
                    return true;
                }
                reached.extend(Some(cascade.child).filter(|child| !reached.contains(child)));
            }
            next += 1;
        }
        false
    }

    /// The triggers in their order, each with the number of rows that must be applied before it.
    pub(super) fn triggers(&self, changes: &Changes) -> Result<Vec<(usize, Trigger)>> {
        let (acts, mut triggers) = (&changes.acts, Vec::new());
        if acts.iter().all(|act| *act == Act::Nothing) {
            return Ok(triggers);
        }
        let is_cyclic = self.is_cyclic(changes.table);
        for cascade in self.referring_to(changes.table) {
            let values = changes.columns(&cascade.referenced);
            if values.is_empty() || values.len() < cascade.referenced.len() {
                continue;
            }
            let (keys, mut runs, mut row) = (comparable_rows(&values)?, Vec::<(Act, Vec<u32>)>::new(), 0);
            while let Some(&act) = acts.get(row) {
                let is_moved = || cascade.on_update != Action::Nothing && keys.row(row) != keys.row(row + 1);
                let follows = |rows: &[u32]| !is_cyclic || rows.last().is_some_and(|last| *last as usize + 1 == row);
                match (act, runs.last_mut()) {
                    _ if values.iter().any(|value| value.is_null(row)) => {}
                    (Act::Update, _) if is_moved() => runs.push((act, vec![row as u32])),
                    (Act::Nothing | Act::Update, _) => {}
                    _ if cascade.on_delete == Action::Nothing => {}
                    (_, Some((Act::Delete, rows))) if follows(rows) => rows.push(row as u32),
                    _ => runs.push((act, vec![row as u32])),
                }
                row += if act == Act::Update { 2 } else { 1 };
            }
            for (act, rows) in runs {
                let (last, rows) = (rows.last().map_or(0, |last| *last as usize), UInt32Array::from(rows));
                let outcome = match (act, if act == Act::Update { cascade.on_update } else { cascade.on_delete }) {
                    (Act::Update, Action::Cascade) => Outcome::Set(self.get_new_key(cascade, &values, last + 1)?),
                    (_, Action::Cascade) => Outcome::Delete,
                    _ => Outcome::SetNull,
                };
                let old = values.iter().map(|value| take(value, &rows, None)).collect::<Result<_, _>>()?;
                let end = last + if act == Act::Update { 2 } else { 1 };
                triggers.push((end, Trigger { cascade: Arc::clone(cascade), old, outcome }));
            }
        }
        triggers.sort_by_key(|(end, _)| *end);
        triggers.iter_mut().filter(|_| !is_cyclic).for_each(|(end, _)| *end = acts.len());
        Ok(triggers)
    }
}
