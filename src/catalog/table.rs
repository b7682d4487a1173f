//! A table, a view or a set of shards, as DataFusion sees it.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Constraint, Constraints, Statistics};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::MySqlCatalog;
use super::float_literals::{has_float_literal, restore_float_literals};
use super::shards::{self, SHARD_COLUMNS};
use crate::cdc::ShardPattern;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::live::LiveTables;
use crate::scan::{Shard, Source, fields_to_read};
use crate::types::{ColumnType, MySqlColumn, TableDef};
use crate::write::{MySqlWriter, ServerDefaults, Target};

/// A table or view of a [`MySqlCatalog`](super::MySqlCatalog), or the union of the tables that a pattern matches.
///
/// Downcast a provider to it for what Arrow's schema does not tell.
///
/// ```no_run
/// # async fn example(ctx: datafusion::prelude::SessionContext) -> datafusion::error::Result<()> {
/// let provider = ctx.table_provider("mysql.shop.orders").await?;
/// if let Some(table) = provider.downcast_ref::<datafusion_mysql::MySqlTable>() {
///     println!("{}: key {:?}, about {:?} rows", table.comment(), table.primary_key(), table.row_estimate());
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MySqlTable {
    pub(crate) source: Arc<Source>,
    /// The name and what it matches, if it is a pattern.
    pub(crate) pattern: Option<(String, ShardPattern)>,
    keys: Vec<Key>,
    constraints: Constraints,
    defaults: OnceLock<ServerDefaults>,
    pub(super) live: Arc<LiveTables>,
    /// Whether scans read its live copy.
    pub(super) is_live: bool,
    /// Whether it was asked for as `$live`.
    pub(crate) is_copy: bool,
}

/// Fields whose values no two rows share, by the server's way of comparing.
#[derive(Debug, Clone)]
pub(crate) struct Key {
    pub(crate) is_primary: bool,
    pub(crate) fields: Vec<usize>,
}

impl MySqlTable {
    pub(super) fn plain(catalog: &MySqlCatalog, table: TableDef) -> Self {
        let unique = table.indexes.iter().filter(|index| index.unique);
        let keys =
            unique.filter_map(|index| Some(Key { is_primary: index.is_primary(), fields: index.columns()? })).collect();
        Self::new(catalog, shards::single(&catalog.client, table), None, keys)
    }

    pub(super) fn sharded(
        catalog: &MySqlCatalog,
        pattern: (String, ShardPattern),
        tables: Vec<TableDef>,
    ) -> Result<Self> {
        let source = shards::merged(&catalog.client, tables)?;
        let mut keys = source.shards.iter().map(primary_key_fields);
        let shared = keys.next().flatten().filter(|first| keys.all(|key| key.as_ref() == Some(first)));
        let joint = shared.map(|key| Key { is_primary: true, fields: (0..SHARD_COLUMNS.len()).chain(key).collect() });
        Ok(Self::new(catalog, source, Some(pattern), joint.into_iter().collect()))
    }

    fn new(catalog: &MySqlCatalog, source: Source, pattern: Option<(String, ShardPattern)>, keys: Vec<Key>) -> Self {
        // The optimizer trusts a key, and drops DISTINCT and GROUP BY on the strength of it.
        let stays_unique = |field: &usize| {
            let mut columns =
                source.shards.iter().filter_map(|shard| Some(&shard.table.columns[shard.column_of(*field)?]));
            columns.all(|column| reads_one_to_one(column, source.client.options().invalid_dates_as_null))
        };
        let trusted = keys.iter().filter(|key| key.fields.iter().all(stays_unique));
        let constraints = trusted
            .map(|key| if key.is_primary { Constraint::PrimaryKey } else { Constraint::Unique }(key.fields.clone()));
        let constraints = Constraints::new_unverified(constraints.collect());
        let is_served = |shard: &Shard| {
            !shard.table.is_view && catalog.options().live.serves(&shard.table.database, &shard.table.name)
        };
        let (live, is_live) = (Arc::clone(&catalog.live), source.shards.iter().all(is_served));
        Self {
            source: Arc::new(source),
            pattern,
            keys,
            constraints,
            defaults: OnceLock::new(),
            live,
            is_live,
            is_copy: false,
        }
    }

    pub(super) fn as_live(&self) -> Self {
        Self { is_live: true, is_copy: true, ..self.clone() }
    }

    /// The table's comment, which may be empty. Shards have the first one's.
    pub fn comment(&self) -> &str {
        self.source.shards.first().map_or("", |shard| &shard.table.comment)
    }

    /// The server's description of a column. For shards it is that of the first one which has the column.
    pub fn column(&self, name: &str) -> Option<&MySqlColumn> {
        let field = self.source.schema.index_of(name).ok()?;
        self.source.shards.iter().find_map(|shard| shard.table.columns.get(shard.column_of(field)?))
    }

    /// The columns of the primary key, if there is one. That of shards begins with `_db_name` and `_table_name`.
    pub fn primary_key(&self) -> Vec<&str> {
        let fields = self.keys.iter().filter(|key| key.is_primary).flat_map(|key| &key.fields);
        fields.map(|field| self.source.schema.field(*field).name().as_str()).collect()
    }

    /// The server's estimate of the number of rows. A view has none.
    pub fn row_estimate(&self) -> Option<u64> {
        self.source.shards.iter().map(|shard| shard.table.rows).sum()
    }

    /// The database and the name of each table behind it. Only a pattern has several.
    pub fn shard_names(&self) -> Vec<(&str, &str)> {
        self.source.shards.iter().map(|shard| (shard.table.database.as_str(), shard.table.name.as_str())).collect()
    }

    /// Opens a writer for batches of this schema, whose fields name the columns to write.
    pub async fn writer(&self, schema: &Schema) -> Result<MySqlWriter> {
        MySqlWriter::open(&self.target()?, schema).await
    }

    /// Fails if the catalog is read-only, or the name is a pattern or that of a live copy.
    pub(crate) fn target(&self) -> Result<Target> {
        if self.is_copy {
            let cure = "write to the table by its own name, or free the copy with RELEASE LIVE TABLE";
            return Err(Error::refused(format!("change or drop the live copy of {}", self.quoted_name()), cure));
        }
        let is_pattern = || {
            Error::refused(
                format!("write to {}", self.quoted_name()),
                "the name is a pattern of shards; write to each table by its own name",
            )
        };
        Target::new(Arc::clone(&self.source), Arc::clone(self.definition().ok_or_else(is_pattern)?))
    }

    pub(crate) fn quoted_name(&self) -> String {
        self.definition()
            .map(|table| table.quoted())
            .or_else(|| self.pattern.as_ref().map(|(name, _)| name.clone()))
            .unwrap_or_default()
    }

    /// The provider as one of ours, or else back.
    pub(crate) fn of(provider: Arc<dyn TableProvider>) -> Result<Arc<Self>, Arc<dyn TableProvider>> {
        (Arc::clone(&provider) as Arc<dyn Any + Send + Sync>).downcast().map_err(|_| provider)
    }

    pub(crate) fn keys(&self) -> &[Key] {
        &self.keys
    }

    /// The keys whose values are never NULL and stay distinct once read.
    ///
    /// They are not the provider's `constraints`, from which DataFusion alone derives wrong results.
    pub(crate) fn unique_constraints(&self) -> &Constraints {
        &self.constraints
    }

    /// The one table or view behind it, unless its name is a pattern.
    pub(crate) fn definition(&self) -> Option<&Arc<TableDef>> {
        self.source.shards.first().filter(|_| self.pattern.is_none()).map(|shard| &shard.table)
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.source.client
    }
}

fn primary_key_fields(shard: &Shard) -> Option<Vec<usize>> {
    let columns = shard.table.indexes.iter().find(|index| index.is_primary())?.columns()?;
    columns
        .iter()
        .map(|column| (0..shard.bindings.len()).find(|field| shard.column_of(*field) == Some(*column)))
        .collect()
}

/// Whether values that differ on the server always differ once read.
fn reads_one_to_one(column: &MySqlColumn, invalid_dates_as_null: bool) -> bool {
    !column.nullable
        && match &column.column_type {
            ColumnType::Flag => false,
            ColumnType::Date | ColumnType::DateTime { .. } => !invalid_dates_as_null,
            ColumnType::Text(text) => text.is_lossless(),
            _ => true,
        }
}

#[async_trait]
impl TableProvider for MySqlTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.source.schema)
    }

    fn table_type(&self) -> TableType {
        if self.definition().is_some_and(|table| table.is_view) { TableType::View } else { TableType::Base }
    }

    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(self.row_estimate()?.try_into().ok()?);
        Some(Statistics::new_unknown(&self.source.schema).with_num_rows(rows))
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.is_live {
            _ if has_float_literal(filter) => TableProviderFilterPushDown::Exact,
            true if self.may_use_index(filter) => TableProviderFilterPushDown::Inexact,
            false if self.source.can_use(filter) => TableProviderFilterPushDown::Exact,
            _ => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let restored = restore_float_literals(filters, &self.source.schema, session)?;
        if !self.is_live {
            return self.source.scan(session, projection, &restored, limit).await;
        }
        let exact_filters = filters.iter().zip(&restored).filter(|(filter, _)| has_float_literal(filter));
        let local_filter = conjunction(exact_filters.map(|(_, restored)| restored.clone()));
        let (fields, projected_count) = fields_to_read(&self.source.schema, projection, local_filter.as_ref())?;
        let scan = self.scan_live(session, Some(&fields), &restored).await?;
        Source::apply_local_filter(scan, local_filter, projected_count, session)
    }

    /// A marker that tells `insert_into` to leave the column to the server. [`MySqlColumn::default`] has the value.
    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get_or_init(|| ServerDefaults::new(&self.source.schema)).get(column)
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        self.target()?.plan_insert(input, operation)
    }

    async fn delete_from(&self, _: &dyn Session, _: Vec<Expr>) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Err(self.target()?.unchecked("DELETE").into())
    }

    async fn update(
        &self,
        _: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Err(self.target()?.unchecked("UPDATE").into())
    }
}

impl fmt::Debug for MySqlTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.source.shards.iter().map(|shard| shard.table.quoted())).finish()
    }
}
