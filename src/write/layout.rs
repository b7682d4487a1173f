//! Maps batches onto a table, and chooses the statements for them by its keys.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};

use super::fold::{Folded, HeldChanges};
use super::rows::Rows;
use super::statements::ER_DUP_ENTRY;
use super::target::Target;
use super::transaction::Transaction;
use crate::error::{Error, Result};

/// How the fields of a batch go into the table.
pub(super) struct Layout {
    pub(super) target: Target,
    given: Fields,
    /// The fields that are written, and the table's column for each.
    fields: Vec<usize>,
    /// Their schema, which is the same whatever each batch says of NULLs.
    written: SchemaRef,
    columns: Vec<usize>,
    /// Fields for generated columns, which may only be NULL.
    generated: Vec<(usize, usize)>,
    /// Positions in `fields` of the first unique key that is written in full.
    key: Option<Vec<usize>>,
    /// Whether a row can clash with one whose key differs: by another unique key, or by one on a prefix.
    has_other_keys: bool,
}

impl Layout {
    pub(super) fn new(target: &Target, schema: &Schema) -> Result<Self> {
        let (mut written, mut generated) = (Vec::new(), Vec::new());
        for (field, name) in schema.fields().iter().map(|field| field.name()).enumerate() {
            match target.column(name) {
                Some(column) if target.table.columns[column].is_generated() => generated.push((field, column)),
                Some(column) => written.push((field, column)),
                // A metadata column tells where a row came from, and is not stored.
                None if target.source.schema.column_with_name(name).is_some() => {}
                None => return Err(Error::not_found("column", name, format!(" in {}", target.table.quoted()))),
            }
        }
        let (fields, columns): (Vec<_>, Vec<_>) = written.into_iter().unzip();
        let positions =
            |key: Vec<usize>| key.iter().map(|part| columns.iter().position(|column| column == part)).collect();
        let unique = target.table.indexes.iter().filter(|index| index.unique);
        let mut keys =
            target.table.keys().map(|(_, key)| key).chain(unique.clone().filter_map(|index| index.columns()));
        let key = keys.find_map(positions);
        let written = fields
            .iter()
            .map(|field| schema.field(*field))
            .map(|field| Field::new(field.name(), field.data_type().clone(), true));
        let written = Arc::new(Schema::new(written.collect::<Fields>()));
        Ok(Self {
            target: target.clone(),
            given: schema.fields().clone(),
            written,
            fields,
            columns,
            generated,
            key,
            has_other_keys: unique.clone().count() > 1
                || unique.flat_map(|index| &index.parts).any(|part| part.prefix.is_some()),
        })
    }

    /// The part of a batch that is stored.
    pub(super) fn written(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (given, fields) = (&self.given, batch.schema_ref().fields());
        if given.len() != fields.len()
            || given.iter().zip(fields).any(|(a, b)| a.name() != b.name() || a.data_type() != b.data_type())
        {
            return Err(self
                .target
                .refusal("write to", "the batch does not have the schema that the writer was opened with"));
        }
        if let Some((_, column)) =
            self.generated.iter().find(|(field, _)| batch.column(*field).logical_null_count() < batch.num_rows())
        {
            return Err(self.target.problem(
                &self.target.table.columns[*column],
                "the server computes it; leave it out of the list of columns",
            ));
        }
        if self.fields.is_empty() {
            return Err(self.target.refusal("write to", "no column is given that can be written"));
        }
        self.stored(batch)
    }

    /// As [`Self::written`], but the values of generated columns are simply left to the server.
    pub(super) fn stored(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        Ok(RecordBatch::try_new(Arc::clone(&self.written), batch.project(&self.fields)?.columns().to_vec())?)
    }

    pub(super) fn width(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn stored_positions(&self, fields: &[usize]) -> Vec<usize> {
        fields.iter().filter_map(|field| self.fields.iter().position(|stored| stored == field)).collect()
    }

    /// Whether each row has a key that names it. NULL is equal to nothing, so a key that allows it does not.
    pub(super) fn has_key(&self) -> bool {
        self.key
            .as_ref()
            .is_some_and(|key| key.iter().all(|part| !self.target.table.columns[self.columns[*part]].nullable))
    }

    pub(super) fn rows(&self, written: &RecordBatch) -> Result<Rows<'_>> {
        Rows::try_new(&self.target, &self.columns, written)
    }

    pub(super) async fn upsert(&self, transaction: &mut Transaction, written: &RecordBatch) -> Result<()> {
        match &self.key {
            Some(key) => transaction.upsert(&mut self.rows(written)?, key, self.has_other_keys).await,
            None if self.target.table.is_view => {
                Err(self.target.refusal("upsert into", "a view has no key; write to its table"))
            }
            None => transaction.insert(&mut self.rows(written)?).await,
        }
    }

    pub(super) async fn send(&self, transaction: &mut Transaction, changes: HeldChanges) -> Result<()> {
        if changes.rows == 0 {
            return Ok(());
        }
        let Some(key) = self.key.as_ref().filter(|_| self.has_key()) else {
            let Folded { removed, added } = changes.by_count(self.fields.len())?;
            transaction.delete_equal(&mut self.rows(&removed)?).await?;
            return transaction.insert(&mut self.rows(&added)?).await;
        };
        if !self.has_other_keys {
            return self.send_net_effect(transaction, &changes, key).await;
        }
        // Rows may have swapped their values of another unique key, and then the net effect has a conflict.
        let stored_count = self.target.table.columns.iter().filter(|column| !column.is_generated()).count();
        let writes_all_columns = self.columns.len() == stored_count;
        // A sync job runs without foreign-key checks, so deleting a row and inserting it again loses nothing.
        let is_reinsert_harmless = writes_all_columns && self.target.client().options().lossless;
        let outcome = match is_reinsert_harmless {
            true => self.send_net_effect(transaction, &changes, key).await,
            false => self.send_in_order(transaction, &changes, key).await,
        };
        if !matches!(outcome, Err(Error::Server { code: ER_DUP_ENTRY, .. })) {
            return outcome;
        }
        // Changes that are applied a second time may conflict in any order.
        let may_reinsert = self.target.client().options().lossless
            || (writes_all_columns && transaction.find_cascading_child().await?.is_none());
        if !may_reinsert {
            return outcome;
        }
        let Folded { removed, added } = changes.by_key(key)?;
        transaction.delete_keys(&mut self.rows(&removed)?, key).await?;
        transaction.delete_keys(&mut self.rows(&added)?, key).await?;
        transaction.insert(&mut self.rows(&added)?).await
    }

    async fn send_net_effect(&self, transaction: &mut Transaction, changes: &HeldChanges, key: &[usize]) -> Result<()> {
        let Folded { removed, added } = changes.by_key(key)?;
        transaction.delete_keys(&mut self.rows(&removed)?, key).await?;
        self.upsert(transaction, &added).await
    }

    /// Bisects the changes until the net effect of each part has no conflict in another unique key.
    async fn send_in_order(&self, transaction: &mut Transaction, changes: &HeldChanges, key: &[usize]) -> Result<()> {
        let mut pending = vec![changes.clone()];
        while let Some(part) = pending.pop() {
            transaction.fetch_rows("SAVEPOINT changes").await?;
            match self.send_net_effect(transaction, &part, key).await {
                Err(conflict @ Error::Server { code: ER_DUP_ENTRY, .. }) => {
                    let [first, second] = part.split().ok_or(conflict)?;
                    transaction.fetch_rows("ROLLBACK TO changes").await?;
                    pending.extend([second, first]);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
