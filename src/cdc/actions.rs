//! Runs the action of a foreign key on a copy of the child table, with the source's collations and expressions.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{interleave, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::internal_datafusion_err;
use futures::stream::BoxStream;

use super::cascade::{Act, Cascades, Outcome, Trigger};
use super::changes::Changes;
use super::collation::Collator;
use super::dependent_columns::Evaluation;
use super::text_key::TextKey;
use super::variants::VariantIndex;
use crate::client::Client;
use crate::error::Result;
use crate::types::{RowKind, TextType, cast_exactly, comparable_rows, named_columns};

/// A column of one of the consumer's tables. The consumer chooses both numbers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StoredColumn {
    pub(crate) table: usize,
    pub(crate) column: usize,
}

/// A consumer's copy of a child table. Columns are named by their ids in the source.
#[async_trait]
pub(crate) trait ChildCopy: Send {
    fn locate_column(&self, id: usize) -> Result<StoredColumn>;

    /// Every value of a text column, in any order. Repeated and deleted values are harmless.
    async fn scan_column<'a>(&'a mut self, id: usize) -> Result<BoxStream<'a, Result<ArrayRef>>>;
}

/// What an action does to some children.
pub(crate) struct ActionResult {
    /// The changes, in the columns of the children.
    pub(crate) batch: RecordBatch,
    pub(crate) kinds: Vec<RowKind>,
    /// The actions that those changes cause.
    pub(crate) next_triggers: Vec<Trigger>,
}

/// The consumer must pass it every value that it writes to a text column of a foreign key, other than by an action.
pub(crate) struct ActionEvaluator {
    client: Arc<Client>,
    /// By character set and collation.
    collators: HashMap<[String; 2], Arc<Collator>>,
    indexes: HashMap<StoredColumn, VariantIndex>,
}

/// One key of a child: a row of the trigger, with the values that replace its text columns.
#[derive(Clone)]
struct ChildKey {
    trigger_row: u32,
    texts: Vec<String>,
}

impl ActionEvaluator {
    pub(crate) fn new(client: Arc<Client>) -> Self {
        Self { client, collators: HashMap::new(), indexes: HashMap::new() }
    }

    pub(crate) fn observe_values(&mut self, column: StoredColumn, values: &ArrayRef) -> Result<()> {
        let Some(index) = self.indexes.get_mut(&column) else { return Ok(()) };
        index.insert(values)?;
        if index.is_over_limit() {
            self.indexes.remove(&column);
        }
        Ok(())
    }

    /// For a consumer that numbers its tables and columns as the feed does.
    pub(crate) fn observe_changes(&mut self, changes: &Changes) -> Result<()> {
        for (id, values) in changes.columns.iter().filter(|_| !changes.kinds.is_empty()) {
            self.observe_values(StoredColumn { table: changes.table, column: *id }, values)?;
        }
        Ok(())
    }

    /// Must be called when a table's columns are renumbered, or get values that were not observed.
    pub(crate) fn forget_table(&mut self, table: usize) {
        self.indexes.retain(|column, _| column.table != table);
    }

    /// The exact values that the trigger's children can have in the key's columns. No child has one after the action.
    pub(crate) async fn list_child_keys(
        &mut self,
        cascades: &Cascades,
        trigger: &Trigger,
        copy: &mut dyn ChildCopy,
    ) -> Result<Vec<ArrayRef>> {
        let text_keys = cascades.list_text_keys(&trigger.cascade);
        if text_keys.iter().all(Option::is_none) {
            return Ok(trigger.old.clone());
        }
        let row_count = trigger.old.first().map_or(0, |values| values.len());
        let mut keys: Vec<_> =
            (0..row_count as u32).map(|trigger_row| ChildKey { trigger_row, texts: Vec::new() }).collect();
        for (part, text_key) in text_keys.iter().enumerate() {
            let Some(text_key) = text_key else { continue };
            let id = trigger.cascade.columns[part];
            let matches = self.list_matching_values(text_key, &trigger.old[part], id, copy).await?;
            if let Outcome::Set(new_values) = &trigger.outcome {
                self.observe_values(copy.locate_column(id)?, &new_values[part])?;
            }
            let extend_key = |key: &ChildKey, value: &String| {
                let mut key = key.clone();
                key.texts.push(value.clone());
                key
            };
            let extended = keys
                .iter()
                .flat_map(|key| matches[key.trigger_row as usize].iter().map(|value| extend_key(key, value)));
            keys = extended.collect();
        }

        let trigger_rows = UInt32Array::from_iter_values(keys.iter().map(|key| key.trigger_row));
        let mut columns = Vec::new();
        let mut text_index = 0;
        for (old_values, text_key) in trigger.old.iter().zip(&text_keys) {
            if text_key.is_some() {
                let texts: ArrayRef =
                    Arc::new(StringViewArray::from_iter_values(keys.iter().map(|key| &key.texts[text_index])));
                columns.push(cast_exactly(&texts, old_values.data_type())?);
                text_index += 1;
            } else {
                columns.push(take(old_values, &trigger_rows, None)?);
            }
        }
        match &trigger.outcome {
            Outcome::Set(new_key) => remove_key(&columns, new_key),
            _ => Ok(columns),
        }
    }

    /// For each of a parent's values, the values that match it and that the copy may have.
    async fn list_matching_values(
        &mut self,
        text_key: &TextKey,
        parent_values: &ArrayRef,
        id: usize,
        copy: &mut dyn ChildCopy,
    ) -> Result<Vec<Vec<String>>> {
        let collator = self.get_collator(&text_key.text_type).await?;
        let parent_values = cast_exactly(parent_values, &DataType::Utf8View)?;
        let parent_values: Vec<&str> = parent_values.as_string_view().iter().map(Option::unwrap_or_default).collect();
        let group_keys = collator.compute_group_keys(&parent_values).await?;

        let column = copy.locate_column(id)?;
        let mut index = match self.indexes.remove(&column).filter(|index| Arc::ptr_eq(&index.collator, &collator)) {
            Some(index) => index,
            None => VariantIndex::build(Arc::clone(&collator), copy.scan_column(id).await?, &group_keys).await?,
        };
        let candidates = index.list_candidates(&group_keys).await?;
        if !index.is_over_limit() {
            self.indexes.insert(column, index);
        }

        let mut pairs = Vec::new();
        for (parent_value, values) in parent_values.iter().zip(&candidates) {
            pairs.extend(values.iter().map(|value| [(*parent_value).to_owned(), text_key.to_compared_value(value)]));
        }
        let mut are_equal = collator.compare_pairs(&pairs).await?.into_iter();
        let mut matches = Vec::new();
        for values in candidates {
            matches.push(values.into_iter().filter(|_| are_equal.next() == Some(true)).collect());
        }
        Ok(matches)
    }

    async fn get_collator(&mut self, text_type: &TextType) -> Result<Arc<Collator>> {
        let name = [text_type.charset.clone(), text_type.collation.clone()];
        if let Some(collator) = self.collators.get(&name) {
            return Ok(Arc::clone(collator));
        }
        let collator = Arc::new(Collator::load(&self.client, text_type).await?);
        self.collators.insert(name, Arc::clone(&collator));
        Ok(collator)
    }

    /// Runs the action on children. `ids` has the source's id for each of their columns that has one.
    pub(crate) async fn run_action(
        &self,
        cascades: &Cascades,
        trigger: &Trigger,
        children: &RecordBatch,
        ids: &[Option<usize>],
    ) -> Result<ActionResult> {
        let row_count = children.num_rows();
        let (columns, kinds, act) = match trigger.outcome {
            Outcome::Delete => (children.columns().to_vec(), vec![RowKind::Delete; row_count], Act::Delete),
            Outcome::SetNull | Outcome::Set(_) => {
                let mut updated = assign_key(trigger, children, ids)?;
                if row_count > 0 {
                    self.update_generated_columns(cascades, trigger, &mut updated, ids).await?;
                }
                let indices: Vec<_> = (0..row_count).flat_map(|row| [(0, row), (1, row)]).collect();
                let pairs = children.columns().iter().zip(&updated);
                let columns = pairs.map(|(old, new)| interleave(&[old.as_ref(), new.as_ref()], &indices));
                let kinds = match cascades.updates_row_key(&trigger.cascade) {
                    true => [RowKind::Delete, RowKind::Insert],
                    false => [RowKind::UpdateBefore, RowKind::UpdateAfter],
                };
                (columns.collect::<Result<_, _>>()?, kinds.repeat(row_count), Act::Update)
            }
        };
        let changes = Changes {
            table: trigger.cascade.child,
            columns: ids.iter().zip(&columns).filter_map(|(id, column)| Some(((*id)?, Arc::clone(column)))).collect(),
            acts: vec![act; kinds.len()],
            ..Changes::default()
        };
        let next_triggers = cascades.triggers(&changes)?.into_iter().map(|(_, trigger)| trigger).collect();
        let names = children.schema_ref().fields().iter().map(|field| field.name().as_str());
        Ok(ActionResult { batch: named_columns(names.zip(columns), kinds.len())?, kinds, next_triggers })
    }

    async fn update_generated_columns(
        &self,
        cascades: &Cascades,
        trigger: &Trigger,
        columns: &mut [ArrayRef],
        ids: &[Option<usize>],
    ) -> Result<()> {
        let cascade = &trigger.cascade;
        let child = &cascades.tables[cascade.child];
        let has_generated = cascade.generated.iter().any(|column| ids.contains(&Some(column.id)));
        let Some(schema) = child.schema.as_deref().filter(|_| has_generated) else { return Ok(()) };
        let mut inputs = Vec::new();
        for id in cascade.list_generated_inputs(schema) {
            let position = ids.iter().position(|other| *other == Some(id));
            let missing =
                || internal_datafusion_err!("the copy of {} lacks the column with the id {id}", child.name.quoted());
            inputs.push((id, Arc::clone(&columns[position.ok_or_else(missing)?])));
        }
        let generated = cascade.list_generated_columns(schema);
        let evaluation = Evaluation { client: &self.client, table: &child.name, schema, columns: generated };
        let results = evaluation.run(&inputs).await?;
        for (generated, values) in evaluation.columns.iter().zip(results) {
            for (column, _) in columns.iter_mut().zip(ids).filter(|(_, id)| **id == Some(generated.id)) {
                *column = cast_exactly(&values, column.data_type())?;
            }
        }
        Ok(())
    }
}

/// The columns of the children, with the new values of the foreign key.
fn assign_key(trigger: &Trigger, children: &RecordBatch, ids: &[Option<usize>]) -> Result<Vec<ArrayRef>> {
    let first_row = UInt32Array::from_value(0, children.num_rows());
    let assign = |(old, id): (&ArrayRef, &Option<usize>)| {
        let part = trigger.cascade.columns.iter().position(|column| Some(*column) == *id);
        Ok(match (&trigger.outcome, part) {
            (_, None) => Arc::clone(old),
            (Outcome::Set(values), Some(part)) => {
                take(&cast_exactly(&values[part], old.data_type())?, &first_row, None)?
            }
            (_, Some(_)) => new_null_array(old.data_type(), old.len()),
        })
    };
    children.columns().iter().zip(ids).map(assign).collect()
}

/// The rows of `keys` that differ from the one row of `removed_key`.
fn remove_key(keys: &[ArrayRef], removed_key: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let (rows, removed) = (comparable_rows(keys)?, comparable_rows(removed_key)?);
    let kept = (0..rows.num_rows()).filter(|row| rows.row(*row).data() != removed.row(0).data());
    let kept = UInt32Array::from_iter_values(kept.map(|row| row as u32));
    keys.iter().map(|values| Ok(take(values, &kept, None)?)).collect()
}
