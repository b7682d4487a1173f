//! Applies changes to one table within a transaction that spans many.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use super::fold::{Folded, HeldChanges};
use super::layout::Layout;
use super::statements::{ER_DUP_ENTRY, KEYS_PER_DELETE};
use super::target::Target;
use super::transaction::Transaction;
use crate::client::Connection;
use crate::error::{Error, Result};
use crate::scan::Chunks;

pub(crate) struct Applier {
    pub(crate) target: Target,
    /// Until a new row has met one with its key, inserts are sent the fast way.
    has_clashed: bool,
}

impl Applier {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, has_clashed: false }
    }

    /// Changes go by the table's key. With `groups`, a retraction removes all rows that match it in those fields.
    /// After an error the connection is gone, and its transaction with it.
    pub(crate) async fn apply(
        &mut self,
        connection: Connection,
        may_load: bool,
        changes: &HeldChanges,
        groups: Option<&[usize]>,
    ) -> Result<Connection> {
        let layout = Layout::new(&self.target, changes.schema().as_deref().unwrap_or(&Schema::empty()))?;
        let mut transaction = Transaction::joining(&self.target, connection, may_load);
        if let Some(rows) = changes.only_inserts()?.filter(|_| !self.has_clashed) {
            match transaction.insert(&mut layout.rows(&layout.stored(&rows)?)?).await {
                // Writing all of them again by key does no harm to those that got in.
                Err(Error::Server { code: ER_DUP_ENTRY, .. }) if layout.has_key() => self.has_clashed = true,
                outcome => return outcome.map(|()| transaction.connection),
            }
        }
        match groups {
            None => {
                let mut stored = HeldChanges::default();
                for (batch, kinds) in &changes.batches {
                    stored.push(layout.stored(batch)?, kinds);
                }
                layout.send(&mut transaction, stored).await?;
            }
            Some(fields) => {
                let Folded { removed, added } = changes.by_group(fields)?;
                transaction
                    .delete_keys(&mut layout.rows(&layout.stored(&removed)?)?, &layout.stored_positions(fields))
                    .await?;
                layout.upsert(&mut transaction, &layout.stored(&added)?).await?;
            }
        }
        Ok(transaction.connection)
    }

    /// The rows that match one of these in the columns that it has, as the server compares. It may stop at the limit.
    pub(crate) async fn matching(
        &self,
        connection: &mut Connection,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        self.find_rows(connection, keys, limit, false).await
    }

    /// As [`Self::matching`], but text must also have the same bytes.
    pub(crate) async fn matching_bytes(
        &self,
        connection: &mut Connection,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        self.find_rows(connection, keys, limit, true).await
    }

    async fn find_rows(
        &self,
        connection: &mut Connection,
        keys: &RecordBatch,
        limit: Option<usize>,
        compares_bytes: bool,
    ) -> Result<Vec<RecordBatch>> {
        let (layout, table, options) =
            (Layout::new(&self.target, &keys.schema())?, &self.target.table, self.target.client().options());
        let chunks = Chunks::new(Arc::clone(table), &(0..table.columns.len()).collect::<Vec<_>>(), options);
        let (mut keys, mut found) = (layout.rows(&layout.stored(keys)?)?, Vec::new());
        for first in (0..keys.count).step_by(KEYS_PER_DELETE) {
            let mut terms = Vec::new();
            for row in first..keys.count.min(first + KEYS_PER_DELETE) {
                let equation = |field: usize| {
                    let equation = keys.build_equality(row, field)?;
                    let (name, literal) = (keys.column(field).quoted(), keys.literal(row, field)?);
                    Ok(match compares_bytes && keys.column(field).charset().is_some() {
                        true => format!(
                            "{equation} AND CAST(CONVERT({name} USING utf8mb4) AS BINARY) = CAST({literal} AS BINARY)"
                        ),
                        false => equation,
                    })
                };
                terms.push((0..layout.width()).map(equation).collect::<Result<Vec<_>>>()?.join(" AND "));
            }
            chunks.select_where(connection, terms.join(" OR "), limit).await?;
            let mut more = true;
            while more {
                let rows;
                (rows, more) = chunks.read(connection, options, usize::MAX).await?;
                found.push(rows);
            }
            if limit.is_some_and(|limit| found.iter().map(RecordBatch::num_rows).sum::<usize>() >= limit) {
                break;
            }
        }
        Ok(found)
    }
}
