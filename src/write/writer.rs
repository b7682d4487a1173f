//! The one writer of rows, for bounded statements and for changelogs.

use std::fmt;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use super::fold::HeldChanges;
use super::layout::Layout;
use super::target::Target;
use super::transaction::Transaction;
use crate::error::{Error, Result};
use crate::types::RowKind;

/// Changes are folded and sent once so many are held. They stay uncommitted.
const MAX_HELD_ROWS: usize = 100_000;
const MAX_HELD_BYTES: usize = 32 << 20;

/// Writes Arrow batches to one table. [`MySqlTable::writer`](crate::MySqlTable::writer) opens one.
///
/// Calls take effect in their order, and nobody else sees any of it before [`commit`](Self::commit). An error, or
/// dropping the writer, rolls back to the last commit. After an error or a cancelled call, open another writer.
///
/// ```no_run
/// # use datafusion::arrow::array::RecordBatch;
/// # use datafusion_mysql::{MySqlTable, RowKind};
/// # async fn example(table: &MySqlTable, old_and_new: RecordBatch) -> datafusion_mysql::Result<()> {
/// let mut writer = table.writer(&old_and_new.schema()).await?;
/// writer.apply(&old_and_new, &[RowKind::UpdateBefore, RowKind::UpdateAfter]).await?;
/// writer.commit().await?;
/// # Ok(())
/// # }
/// ```
pub struct MySqlWriter {
    layout: Layout,
    /// `None` after an error. It is taken out for each call, so that one which is cancelled ends it too.
    transaction: Option<Transaction>,
    is_committed: bool,
    changes: HeldChanges,
}

impl MySqlWriter {
    pub(crate) async fn open(target: &Target, schema: &Schema) -> Result<Self> {
        let layout = Layout::new(target, schema)?;
        Ok(Self {
            layout,
            transaction: Some(Transaction::begin(target).await?),
            is_committed: false,
            changes: HeldChanges::default(),
        })
    }

    /// Adds rows. A key that exists is an error.
    pub async fn insert(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut transaction = self.resume().await?;
        let outcome = async { transaction.insert(&mut self.layout.rows(&self.layout.written(batch)?)?).await }.await;
        self.settle(transaction, outcome).await
    }

    /// Updates the written columns of the rows whose key exists, and adds the others.
    pub async fn upsert(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut transaction = self.resume().await?;
        let outcome = async { self.layout.upsert(&mut transaction, &self.layout.written(batch)?).await }.await;
        self.settle(transaction, outcome).await
    }

    /// Applies a changelog, with a kind for each row.
    ///
    /// With a key, the last change of each key wins, so applying changes again does no harm. Without one, a
    /// retraction deletes one row that has the same values.
    pub async fn apply(&mut self, batch: &RecordBatch, kinds: &[RowKind]) -> Result<()> {
        let is_full = self.changes.rows >= MAX_HELD_ROWS || self.changes.bytes >= MAX_HELD_BYTES;
        // Half an update would be sent as a delete, and could cascade.
        if is_full && kinds.first() == Some(&RowKind::UpdateAfter) && kinds.len() == batch.num_rows() {
            let rest = batch.slice(1, kinds.len() - 1);
            self.hold(&batch.slice(0, 1), &kinds[..1]).await?;
            self.transaction = Some(self.resume().await?);
            return self.hold(&rest, &kinds[1..]).await;
        }
        if is_full {
            self.transaction = Some(self.resume().await?);
        }
        self.hold(batch, kinds).await
    }

    async fn hold(&mut self, batch: &RecordBatch, kinds: &[RowKind]) -> Result<()> {
        let transaction = self.take_transaction()?;
        let outcome = match self.layout.written(batch) {
            Ok(_) if kinds.len() != batch.num_rows() => {
                Err(self.layout.target.refusal("write to", "each row needs one kind"))
            }
            written => written.map(|batch| self.changes.push(batch, kinds)),
        };
        self.settle(transaction, outcome).await
    }

    /// Makes all since the last commit durable. The writer can then be used again.
    pub async fn commit(&mut self) -> Result<()> {
        let mut transaction = self.resume().await?;
        transaction.commit().await?;
        (self.transaction, self.is_committed) = (Some(transaction), true);
        Ok(())
    }

    /// Runs a statement in the transaction, and returns the rows that it matched.
    pub(super) async fn execute(&mut self, sql: &str) -> Result<u64> {
        let mut transaction = self.resume().await?;
        transaction.size_limit().check(sql.len())?;
        let outcome = transaction.execute_mutation(sql).await;
        self.settle(transaction, outcome).await
    }

    pub(super) async fn delete_all_rows(&mut self) -> Result<()> {
        let mut transaction = self.resume().await?;
        let outcome = transaction.delete_all_rows().await;
        self.settle(transaction, outcome).await
    }

    /// Rolls back for a reason that lies outside the writer.
    pub(super) async fn abort(mut self, cause: Error) -> Error {
        match self.transaction.take() {
            Some(transaction) => transaction.abort(cause).await,
            None => cause,
        }
    }

    /// The open transaction, with all held changes sent.
    async fn resume(&mut self) -> Result<Transaction> {
        let mut transaction = self.take_transaction()?;
        if std::mem::take(&mut self.is_committed) {
            transaction.restart().await?;
        }
        match self.layout.send(&mut transaction, std::mem::take(&mut self.changes)).await {
            Ok(()) => Ok(transaction),
            Err(cause) => Err(transaction.abort(cause).await),
        }
    }

    fn take_transaction(&mut self) -> Result<Transaction> {
        self.transaction.take().ok_or_else(|| {
            self.layout.target.refusal("write to", "this writer has failed or was cancelled; open another")
        })
    }

    async fn settle<T>(&mut self, transaction: Transaction, outcome: Result<T>) -> Result<T> {
        match outcome {
            Ok(value) => {
                self.transaction = Some(transaction);
                Ok(value)
            }
            Err(cause) => Err(transaction.abort(cause).await),
        }
    }
}

impl fmt::Debug for MySqlWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MySqlWriter").field(&self.layout.target.table.quoted()).finish()
    }
}
