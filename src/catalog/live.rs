//! A table that is read from its live copy.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_plan::ExecutionPlan;

use super::changes::require_fit_server;
use super::shards::SHARD_COLUMNS;
use super::{MySqlCatalog, MySqlTable};
use crate::cdc::require_logged_table;
use crate::error::{Error, Result};
use crate::live::{LiveTableStatus, MySqlLiveExec, Reader};
use crate::lookup::Finder;
use crate::types::TableName;

/// The end of the name under which a table is live.
pub(super) const LIVE_SUFFIX: &str = "$live";
/// For more keys, a scan is as fast.
const MAX_KEYS: usize = 100_000;

impl MySqlCatalog {
    /// The tables that are in memory.
    pub fn live_tables(&self) -> Vec<LiveTableStatus> {
        self.live.status()
    }

    /// Frees the memory of a live table, once no query reads it. The next query loads it again.
    pub async fn release_live_table(&self, database: &str, table: &str) {
        self.live.release(vec![TableName::new(database, table)]).await;
    }
}

impl MySqlTable {
    pub(crate) async fn release(&self) {
        self.live.release(self.source.shards.iter().map(|shard| shard.table.table_name()).collect()).await;
    }

    /// The fields that the index of each shard's copy is on.
    fn indexed_fields(&self) -> Vec<usize> {
        let first = self.source.shards.first().and_then(|shard| Some((shard, shard.table.keys().next()?.1)));
        let is_key = |field: &usize| {
            first
                .as_ref()
                .is_some_and(|(shard, key)| shard.column_of(*field).is_some_and(|column| key.contains(&column)))
        };
        (if self.pattern.is_some() { SHARD_COLUMNS.len() } else { 0 }..self.source.schema.fields().len())
            .filter(is_key)
            .collect()
    }

    pub(super) fn may_use_index(&self, filter: &Expr) -> bool {
        let indexed = self.indexed_fields();
        filter
            .column_refs()
            .iter()
            .all(|column| self.source.schema.index_of(&column.name).is_ok_and(|field| indexed.contains(&field)))
    }

    /// Loading as the query is planned lets the planner know the table's size.
    async fn loaded(&self, fields: Vec<usize>) -> Result<Reader> {
        if self.table_type() == TableType::View {
            return Err(Error::refused(
                format!("keep {} live", self.quoted_name()),
                "it is a view, and the binlog has only tables; query those",
            ));
        }
        let reader = Reader::new(&self.live, &self.source, fields)?;
        if !reader.is_loaded() {
            // In the feed, this error would drop the other live tables too.
            for shard in &self.source.shards {
                require_logged_table(&shard.table.table_name(), &shard.table.engine)?;
            }
            require_fit_server(self.client()).await?;
            reader.load().await?;
        }
        Ok(reader)
    }

    pub(super) async fn scan_live(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reader = self
            .loaded(projection.cloned().unwrap_or_else(|| (0..self.source.schema.fields().len()).collect()))
            .await?;
        let filter = conjunction(filters.iter().cloned())
            .map(|filter| session.create_physical_expr(filter, &DFSchema::try_from(self.schema())?));
        let guarantees = filter.transpose()?.map(|filter| LiteralGuarantee::analyze(&filter)).unwrap_or_default();
        Ok(Arc::new(MySqlLiveExec::new(reader, self.listed_keys(&guarantees), session.config().target_partitions())))
    }

    /// Every key that the filter allows, if it lists the values of each of its fields.
    fn listed_keys(&self, guarantees: &[LiteralGuarantee]) -> Option<(Vec<usize>, Vec<ArrayRef>)> {
        let fields = Some(self.indexed_fields()).filter(|fields| !fields.is_empty())?;
        let listed = |field: &usize| {
            // Floats are equal in more ways than their bits are.
            let field = Some(self.source.schema.field(*field)).filter(|field| !field.data_type().is_floating())?;
            let list =
                guarantees.iter().find(|list| list.guarantee == Guarantee::In && list.column.name == *field.name())?;
            Some(list.literals.iter().collect::<Vec<_>>())
                .filter(|values| values.iter().all(|value| value.data_type() == *field.data_type()))
        };
        let lists: Vec<Vec<&ScalarValue>> = fields.iter().map(listed).collect::<Option<_>>()?;
        let count = lists
            .iter()
            .try_fold(1_usize, |count, list| count.checked_mul(list.len()))
            .filter(|count| (1..=MAX_KEYS).contains(count))?;
        let mut repeats = count;
        let values = lists.iter().map(|list| {
            repeats /= list.len();
            ScalarValue::iter_to_array((0..count).map(|key| list[key / repeats % list.len()].clone())).ok()
        });
        Some((fields, values.collect::<Option<_>>()?))
    }

    pub(super) async fn live_finder(&self, fields: &[usize], key: &[usize]) -> Result<Arc<dyn Finder>> {
        Ok(Arc::new(LiveFinder { reader: self.loaded(fields.to_vec()).await?, key: key.to_vec() }))
    }
}

#[derive(Debug)]
struct LiveFinder {
    reader: Reader,
    key: Vec<usize>,
}

#[async_trait]
impl Finder for LiveFinder {
    async fn find(&self, keys: &[ArrayRef]) -> Result<Vec<RecordBatch>> {
        self.reader.find(&self.key, keys).await
    }

    fn limits(&self) -> (usize, usize) {
        (usize::MAX, usize::MAX)
    }
}
