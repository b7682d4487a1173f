//! Where jobs write.

#[cfg(feature = "delta")]
mod delta;
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod print;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use futures::stream::BoxStream;

pub(crate) use self::mysql::MySql;
pub(crate) use self::print::Print;
use super::shape::{IndexColumn, Shape, Step};
use crate::error::{Error, Result};
use crate::options::PasswordSource;
use crate::options::values::Given;
use crate::types::{MySqlColumn, TableName, same_name};
use crate::write::HeldChanges;

/// A place that tables can be kept in.
#[async_trait]
pub(crate) trait Destination: Debug + Send + Sync {
    fn traits(&self) -> Traits;

    /// It is the same for two that lead to the same place in the same way.
    fn address(&self) -> String;

    fn default_database(&self) -> Option<String>;

    /// Itself, with the options of one statement or pipeline.
    fn with_options(self: Arc<Self>, options: &[(String, String)]) -> Result<Arc<dyn Destination>>;

    /// `is_copy` if it will be given whole tables, in the lossless form where it takes that.
    async fn open(&self, is_copy: bool) -> Result<Box<dyn Sink>>;

    /// What would create the table. Fails on a name that would not be kept as it is, or on a type.
    fn definition(&self, shape: &Shape) -> Result<String>;

    /// The type that it describes a column as, once it has created it.
    fn stored_type(&self, column: &MySqlColumn) -> DataType {
        column.column_type.arrow()
    }

    /// Fails on a value that none of its columns could hold. It depends on nothing but each row.
    fn prepare(&self, _table: &TableName, rows: RecordBatch) -> Result<RecordBatch> {
        Ok(rows)
    }

    async fn databases(&self) -> Result<Vec<String>>;

    async fn tables(&self, database: &str) -> Result<Vec<String>>;

    /// What is committed in a table.
    async fn provider(&self, table: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;
}

#[derive(Clone, Copy)]
pub(crate) struct Traits {
    /// Whether it takes the form of `types::lossless`, and compares text by MySQL's collations.
    pub(crate) is_mysql: bool,
    /// Whether it keeps tables. If not, it takes each change as it comes.
    pub(crate) is_stored: bool,
    /// Whether it can go by any columns for a key, in a table that declares none.
    pub(crate) takes_any_key: bool,
    /// Changes are held until they are so many, or a commit is due.
    pub(crate) rows_at_once: usize,
    /// The least time between two commits.
    pub(crate) commit_pause: Duration,
}

/// One connection of a job to its destination.
///
/// Calls take effect in their order. What `write` does is seen by `matching` at once, by others only after `commit`,
/// and is undone if the sink is dropped before. After an error or a cancelled call, the sink is dropped.
#[async_trait]
pub(crate) trait Sink: Send {
    /// That of the server, if it is MySQL.
    fn identity(&self) -> Option<String> {
        None
    }

    /// Whether table names that differ only in letter case denote the same table.
    fn ignores_name_case(&self) -> bool {
        false
    }

    /// The name of each job that has a checkpoint in the database, and its part [`HEADER`].
    async fn jobs(&mut self, database: &str) -> Result<Vec<(String, String)>>;

    /// Takes the job's lock until the sink is dropped or its process dies. `false` if another has it.
    ///
    /// A server may not notice for hours that a machine or a link is gone. So a holder that has been silent for
    /// [`ABANDONED_AFTER`] is ended, and a later call gets the lock.
    async fn try_lock(&mut self, job: &JobId) -> Result<bool>;

    /// Breaks the silence of the lock's holder.
    async fn ping(&mut self) -> Result<()> {
        Ok(())
    }

    /// The last checkpoint. If the sink holds the job's lock, it completes an interrupted commit. It writes nothing else.
    async fn load(&mut self, job: &JobId) -> Result<Stored>;

    /// Makes all since the last commit durable together with the checkpoint, or none of it. Fails unless the stored
    /// checkpoint is the one that this follows.
    async fn commit(&mut self, checkpoint: Option<&Commit<'_>>) -> Result<()>;

    async fn create_database(&mut self, database: &str) -> Result<()>;

    /// Says that these tables will be described or written, so that it can look them up together.
    async fn prefetch(&mut self, _tables: &[TableName]) -> Result<()> {
        Ok(())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Described>>;

    /// For each scope, whether it has a row, including uncommitted writes. `None` if that cannot be read now.
    /// Fails with [`Error::TargetChanged`] if a table does not exist.
    async fn has_rows(&mut self, scopes: &[Scope], _mode: ProbeMode) -> Result<Vec<Option<bool>>> {
        Ok(vec![None; scopes.len()])
    }

    /// Whether the table's history shows that it no longer has the job's commits. Each replacement is reported once,
    /// and the next commit acknowledges it. `expects_rows` if the checkpoint says that the table has rows.
    async fn is_replaced(&mut self, _table: &TableName, _expects_rows: bool) -> Result<bool> {
        Ok(false)
    }

    /// It follows a commit, and may take effect at once or with the next. A step that adds, renames or removes is
    /// asked for only if it is not done. Any other must be safe to repeat.
    async fn alter(&mut self, shape: &Shape, step: &Step) -> Result<()>;

    /// The batches name their columns. A column that they lack keeps its value, or gets its default or NULL.
    /// An addition replaces the row that has its key, and a retraction of a key that is not there does nothing.
    async fn write(&mut self, rows: &Rows) -> Result<()>;

    /// The rows that match one of `keys` in the columns that it has. It may stop at the limit.
    async fn matching(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>>;

    /// As `matching`, but text is compared by its bytes.
    async fn matching_bytes(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        self.matching(table, keys, limit).await
    }

    /// The values of a text column in any order, including uncommitted writes. A value may repeat.
    async fn scan_text_column<'a>(
        &'a mut self,
        table: &TableName,
        column: &str,
    ) -> Result<BoxStream<'a, Result<ArrayRef>>>;
}

/// The batch size of [`Sink::scan_text_column`].
const SCAN_BATCH_ROWS: usize = 8_192;

/// A target table, or the rows of one shard in a merged table whose key begins with the shard columns.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Scope {
    pub(crate) table: TableName,
    pub(crate) shard: Option<TableName>,
}

impl Scope {
    pub(crate) fn of_table(table: &TableName) -> Self {
        Self { table: table.clone(), shard: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ProbeMode {
    Plain,
    /// The probe begins the transaction, and protects its result from a concurrent truncation until the commit.
    BeforeWrite,
    /// The probe waits for a table lock for at most a second.
    Idle,
}

fn missing_table(table: &TableName) -> Error {
    Error::target_changed(format!("{} does not exist", table.quoted()))
}

pub(super) const HEARTBEAT: Duration = Duration::from_secs(4);
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// The part of a checkpoint that says what the job is.
pub(crate) const HEADER: &str = "job";
/// The part that every commit writes.
pub(crate) const PLACE: &str = "place";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JobId {
    /// Where its checkpoint is.
    pub(crate) database: String,
    pub(crate) name: String,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Stored {
    /// The number of commits so far.
    pub(crate) sequence: i64,
    pub(crate) parts: BTreeMap<String, String>,
}

pub(crate) struct Commit<'a> {
    pub(crate) job: &'a JobId,
    /// The sequence of the checkpoint before.
    pub(crate) follows: i64,
    /// Those that have changed.
    pub(crate) parts: BTreeMap<String, String>,
    /// Whether all other parts are to go.
    pub(crate) is_whole: bool,
}

impl Commit<'_> {
    fn overtaken(&self) -> Error {
        Error::refused(
            format!("go on with the job '{}'", self.job.name),
            "another copy of it has committed meanwhile, or its checkpoint was deleted",
        )
    }

    fn apply_to(&self, stored: &mut Stored) {
        stored.parts.retain(|_, _| !self.is_whole);
        stored.parts.extend(self.parts.clone());
        stored.sequence = self.follows + 1;
    }
}

/// A table that exists.
pub(crate) struct Described {
    pub(crate) columns: Vec<DescribedColumn>,
    /// Its unique keys without NULLs, the primary one first.
    pub(crate) keys: Vec<Vec<IndexColumn>>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct DescribedColumn {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    /// Whether a new row must be given a value for it.
    pub(crate) is_required: bool,
    /// Those that it keeps of a fraction of a second.
    pub(crate) digits: u8,
    /// The collation of a text column, unless the target compares it by its bytes. MySQL always names it.
    pub(crate) collation: Option<String>,
    /// Whether it parses text as a UUID.
    pub(crate) is_uuid: bool,
    /// Its type, if that pads, rounds or respells values without complaint.
    pub(crate) reshaping: Option<String>,
    /// Past this length it drops trailing spaces.
    pub(crate) max_chars: Option<u64>,
}

impl Described {
    pub(crate) fn column(&self, name: &str) -> Option<&DescribedColumn> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| same_name(&column.name, name)))
    }

    /// Whether the table shows that the step has been applied, where repeating it would fail.
    pub(crate) fn reflects(&self, step: &Step) -> bool {
        match step {
            Step::Create => true,
            Step::Add { column, .. } => self.column(&column.name).is_some(),
            Step::Remove(name) => self.column(name).is_none(),
            Step::Rename { from, .. } => self.columns.iter().all(|column| column.name != *from),
            _ => false,
        }
    }
}

/// Changes to one table, all with one schema.
pub(crate) struct Rows {
    pub(crate) table: TableName,
    pub(crate) changes: HeldChanges,
    pub(crate) identity: Identity,
    /// For a sink that keeps no tables: the time of each change, unless they are rows of a snapshot.
    pub(crate) micros: Option<ArrayRef>,
}

/// The fields by which changes find their rows.
#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    /// If it is empty, a retraction removes one row that has all its values.
    pub(crate) key: Vec<usize>,
    /// If it is given, a retraction removes all rows that match it in these fields, which are part of the key.
    pub(crate) group: Option<Vec<usize>>,
}

impl Rows {
    /// The net effect, and the fields by which its removed rows are found.
    #[cfg(any(feature = "delta", feature = "postgres"))]
    fn folded(&self) -> Result<(crate::write::Folded, Vec<usize>)> {
        let width = self.changes.schema().map_or(0, |schema| schema.fields().len());
        Ok(match &self.identity {
            Identity { group: Some(group), .. } => (self.changes.by_group(group)?, group.clone()),
            Identity { key, .. } if key.is_empty() => (self.changes.by_count(width)?, (0..width).collect()),
            Identity { key, .. } => (self.changes.by_key(key)?, key.clone()),
        })
    }
}

/// The destination that the options of a catalog or of a pipeline's sink stand for, unless its type is `mysql`.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables, reason = "only PostgreSQL has a password"))]
pub(crate) fn destination_with_password_source(
    options: &[(String, String)],
    password_source: Option<PasswordSource>,
) -> Result<Option<Arc<dyn Destination>>> {
    match Given(options).text("type").map(str::to_ascii_lowercase).as_deref() {
        None => Err(Error::option("type", "is required; add 'type' = 'mysql'")),
        Some("mysql") => Ok(None),
        #[cfg(feature = "postgres")]
        Some("postgres" | "postgresql" | "hologres") => {
            Ok(Some(Arc::new(postgres::Postgres::from_pairs(options, password_source)?)))
        }
        #[cfg(feature = "delta")]
        Some("delta") => Ok(Some(Arc::new(delta::Delta::from_pairs(options)?))),
        Some(_) => Err(Error::option("type", "must be mysql or, where they are built in, postgres, hologres or delta")),
    }
}

/// Fails on an option that is not among the known ones, unless it only tunes one of Flink's sinks.
fn require_known(options: &[(String, String)], known: &[&'static str]) -> Result<()> {
    let is_tuning = |name: &str| crate::options::is_sink_tuning(name.trim());
    let unknown = options
        .iter()
        .find(|(name, _)| !is_tuning(name) && !known.iter().any(|known| known.eq_ignore_ascii_case(name.trim())));
    unknown
        .map_or(Ok(()), |(name, _)| Err(Error::unknown_option(name, known.iter().copied().chain(["sink.parallelism"]))))
}
