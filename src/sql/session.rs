//! A DataFusion context with our planner rules and statements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::catalog::{SchemaProvider, TableProvider, UrlTableFactory};
use datafusion::common::TableReference;
use datafusion::config::OptimizerOptions;
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::error::Result;
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::join_all;
use parking_lot::Mutex;

use super::cancellation::materialize_joins;
use super::catalogs::{Catalog, Catalogs};
use super::definition::Definition;
use super::functions::functions;
use super::job_settings::{JobSettings, ResetGuard};
use super::jobs::{Jobs, Prepared};
use super::parser;
use super::rules::install_rules;
use super::statement::{DatabaseName, Statement};
use super::store::CatalogStore;
use super::targets::spelled_in;
use crate::catalog::{MySqlCatalog, MySqlTable, Name};
use crate::error::Error;
use crate::live::LiveTableStatus;
use crate::options::MySqlOptions;
use crate::sync::Job;

/// A join sends up to this many keys to the scan of its other side. DataFusion's default suits files, at 150.
const MAX_JOIN_KEYS: usize = 10_000;

/// A [`SessionContext`] with all that needs the planner, and with Flink's catalog statements.
///
/// The rules are installed in the context itself, so they also serve its own `sql` and its data frames. The
/// statements, and names in any letter case, take [`MySqlSession::sql`].
///
/// A clone is the same client, with the same `USE` and `SET` state. [`new_client`](Self::new_client) makes another.
///
/// ```no_run
/// use datafusion::prelude::SessionContext;
/// use datafusion_mysql::MySqlSession;
///
/// # async fn example() -> datafusion::error::Result<()> {
/// let session = MySqlSession::new(SessionContext::new());
/// session.sql("CREATE CATALOG prod WITH ('type' = 'mysql', 'hostname' = 'localhost', 'username' = 'app')").await?;
/// session.sql("SELECT status, count(*) FROM prod.shop.orders GROUP BY status").await?.show().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MySqlSession {
    // Shared by all clients.
    pub(super) catalogs: Arc<Catalogs>,
    pub(super) jobs: Arc<Mutex<Jobs>>,
    /// The context's first default catalog and schema, which keep file tables and views while MySQL is the default.
    local: (String, String),
    /// DataFusion's catalogs of files hold a weak reference to the first client's state.
    first_context: SessionContext,

    // The state of one client.
    pub(super) context: SessionContext,
    /// Whether `execution.runtime-mode` is `streaming`, in which every table is read as a changelog.
    pub(super) is_streaming: Arc<AtomicBool>,
    pub(super) job_settings: Arc<Mutex<JobSettings>>,
}

impl MySqlSession {
    /// The stack that each thread of the runtime needs for the longest statement that [`sql`](Self::sql) takes.
    ///
    /// DataFusion recurses over expressions, and a few hundred terms can overflow tokio's default. Only the part that
    /// is used takes memory.
    pub const STACK_BYTES: usize = 128 << 20;

    /// How long the runtime should keep an idle thread. Each has a heap of its own, and a job that commits to Delta Lake
    /// every second would keep dozens alive.
    pub const THREAD_KEEP_ALIVE: Duration = Duration::from_millis(300);

    /// Extends the context. Catalogs that statements create last as long as it does.
    pub fn new(context: SessionContext) -> Self {
        Self::install(context, None)
    }

    /// Extends the context, and keeps catalogs in the store.
    pub fn with_store(context: SessionContext, store: CatalogStore) -> Self {
        Self::install(context, Some(store))
    }

    pub(super) fn install(context: SessionContext, store: Option<CatalogStore>) -> Self {
        let mut state = context.state();
        let catalogs = Arc::new(Catalogs::new(Arc::clone(state.catalog_list()), store));
        let defaults = &state.config_options().catalog;
        let local = (defaults.default_catalog.clone(), defaults.default_schema.clone());

        let optimizer = &mut state.config_mut().options_mut().optimizer;
        if optimizer.hash_join_inlist_pushdown_max_distinct_values
            == OptimizerOptions::default().hash_join_inlist_pushdown_max_distinct_values
        {
            optimizer.hash_join_inlist_pushdown_max_distinct_values = MAX_JOIN_KEYS;
            optimizer.hash_join_inlist_pushdown_max_size =
                optimizer.hash_join_inlist_pushdown_max_size.max(64 * MAX_JOIN_KEYS);
        }
        // Building a state would otherwise replace the default catalog with an empty one.
        state.config_mut().options_mut().catalog.create_default_catalog_and_schema = false;
        *context.state_ref().write() = install_rules(state)
            .with_session_id(context.session_id())
            .with_catalog_list(Arc::clone(&catalogs) as _)
            .build();
        let zone = context.state_ref().read().config_options().execution.time_zone.clone();
        functions(zone.as_deref().unwrap_or("UTC")).into_iter().for_each(|function| context.register_udf(function));
        Self {
            catalogs,
            jobs: Arc::default(),
            local,
            first_context: context.clone(),
            context,
            is_streaming: Arc::default(),
            job_settings: Arc::default(),
        }
    }

    /// Returns another client of the same catalogs, views, live tables and jobs.
    ///
    /// It starts with a copy of this client's `USE` and `SET` state and prepared statements, except for
    /// `pipeline.name` and `pipeline.start-over`. From then on, neither client changes that state for the other.
    pub fn new_client(&self) -> Self {
        Self {
            context: SessionContext::new_with_state(self.context.state()),
            is_streaming: Arc::new(AtomicBool::new(self.is_streaming.load(Ordering::Relaxed))),
            job_settings: Arc::default(),
            ..self.clone()
        }
    }

    /// The context that it extends.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Adds a temporary catalog from a URL, without connecting. Its values may refer to secrets.
    pub fn add_catalog(&self, name: &str, url: &str) -> Result<MySqlCatalog> {
        Ok(self.catalogs.add_temporary(Definition::new(name.to_owned(), None, MySqlOptions::pairs_of_url(url)?))?)
    }

    /// The MySQL catalog of this name, be it stored or temporary.
    pub fn catalog(&self, name: &str) -> Result<MySqlCatalog> {
        match self.catalogs.get(&Name::in_any_case(name))? {
            Catalog::MySql(catalog) => Ok(catalog),
            _ => Err(Error::not_found("MySQL catalog", name, "; the catalog of that name is of another type").into()),
        }
    }

    /// Runs one statement. As with [`SessionContext::sql`], a query runs only once the data frame is collected.
    ///
    /// So does a job, which then runs until it ends or is dropped. [`submit`](Self::submit) gives a handle instead.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        match self.prepare(sql).await? {
            Prepared::Rows(rows) => Ok(*rows),
            Prepared::Job(plans) => self.in_foreground(plans),
        }
    }

    pub(super) fn parse(&self, sql: &str) -> Result<Statement> {
        let options = self.context.state_ref().read().config_options().sql_parser.clone();
        parser::parse(sql, &options)
    }

    /// Plans a statement. A job uses up the job settings, and a failure resets them.
    pub(super) async fn prepare(&self, sql: &str) -> Result<Prepared> {
        let reset_guard = ResetGuard::new(&self.job_settings);
        let prepared = self.dispatch_statement(sql).await?;
        if matches!(prepared, Prepared::Rows(_)) {
            reset_guard.disarm();
        }
        Ok(prepared)
    }

    async fn dispatch_statement(&self, sql: &str) -> Result<Prepared> {
        let rows = |rows: DataFrame| Prepared::Rows(Box::new(rows));
        match self.parse(sql)? {
            Statement::DataFusion(statement, hints) => {
                #[cfg(feature = "cli")]
                if self.prepare_object_store(&statement, sql).await? {
                    return self.nothing().map(rows);
                }
                return match self.define_on_server(&statement, &hints).await? {
                    Some(result) => Ok(rows(result)),
                    None => self.prepare_standard(*statement, hints).await,
                };
            }
            Statement::Show { subject, filter } => return self.show(subject, filter).await.map(rows),
            sync @ Statement::Sync(_) => return self.prepare_set(vec![sync]).await,
            Statement::JobSet(statements) => return self.prepare_set(statements).await,
            Statement::Explain(job) => return self.explain_job(*job).await.map(rows),
            Statement::StopJob(job) => self.stop_job(&job).await?,
            Statement::ReleaseLiveTable(name) => {
                let table = MySqlTable::of(self.find_table(&name).await??);
                table
                    .map_err(|_| Error::refused(format!("release {name}"), "it is no table of MySQL's"))?
                    .release()
                    .await
            }
            Statement::CreateCatalog { definition, temporary, if_not_exists } => {
                self.catalogs.create(definition, temporary, if_not_exists).await?
            }
            Statement::AlterCatalog { name, change } => {
                self.catalogs.alter(&self.catalogs.spelling(&name)?, change).await?
            }
            Statement::DropCatalog { name, if_exists } => self.drop_catalog(&name, if_exists)?,
            Statement::UseCatalog(name) => {
                let database = self.catalogs.get(&name)?.default_database().await?;
                self.set_current(self.catalogs.spelling(&name)?, database.unwrap_or_default());
            }
            Statement::UseDatabase(name) => {
                let (catalog, database) = self.existing_database(&name).await?;
                self.set_current(catalog, database);
            }
            Statement::Set { key, value } => self.set(key.as_deref(), value.as_deref()).await?,
        }
        self.nothing().map(rows)
    }

    /// As [`SessionContext::execute_logical_plan`], but a view or a file table with a bare name stays local
    /// while the current catalog is of the type mysql, postgres or delta.
    pub async fn execute_logical_plan(&self, mut plan: LogicalPlan) -> Result<DataFrame> {
        let (name, is_new) = match &mut plan {
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => (&mut create.name, true),
            LogicalPlan::Ddl(DdlStatement::CreateView(create)) => (&mut create.name, true),
            LogicalPlan::Ddl(DdlStatement::DropView(drop)) => (&mut drop.name, false),
            LogicalPlan::Ddl(DdlStatement::DropTable(drop)) => (&mut drop.name, false),
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => {
                create.input = materialize_joins(&self.context, Arc::clone(&create.input)).await?;
                return self.context.execute_logical_plan(plan).await;
            }
            _ => return self.context.execute_logical_plan(plan).await,
        };
        let (current_catalog, current_database) = self.current();
        let catalog = self.catalogs.get(&Name::normalized(name.catalog().unwrap_or(&current_catalog)));
        let database = Name::normalized(name.schema().unwrap_or(&current_database));
        let table = Name::normalized(name.table());
        let is_in_catalog = match &catalog {
            Ok(Catalog::MySql(catalog)) => catalog.lookup(&database, &table).await?.is_found(),
            Ok(Catalog::Target(destination)) => {
                let spelled = spelled_in(destination.as_ref(), &database, &table).await?;
                destination.provider(&spelled).await?.is_some()
            }
            Ok(Catalog::Other(_)) | Err(_) => return self.context.execute_logical_plan(plan).await,
        };
        let local_name = TableReference::full(self.local.0.as_str(), self.local.1.as_str(), name.table());
        if is_in_catalog || (is_new && name.schema().is_some()) {
            let action = format!("{} '{name}'", if is_new { "create" } else { "drop" });
            let owner = if matches!(catalog, Ok(Catalog::MySql(_))) { "MySQL" } else { "PostgreSQL or Delta Lake" };
            let reason =
                format!("the name belongs to {owner}; a view or file table of this session can be {local_name}");
            return Err(Error::refused(action, reason).into());
        }
        if name.schema().is_none() {
            *name = local_name;
        }
        self.context.execute_logical_plan(plan).await
    }

    /// The live tables of all catalogs, each with the name of its catalog.
    pub fn live_tables(&self) -> Vec<(String, LiveTableStatus)> {
        let catalogs = self.catalogs.open_catalogs().into_iter();
        catalogs
            .flat_map(|(name, catalog)| catalog.live_tables().into_iter().map(move |table| (name.clone(), table)))
            .collect()
    }

    /// Stops every job at a checkpoint, and closes every MySQL catalog: see [`MySqlCatalog::close`].
    pub async fn close(&self) {
        join_all(self.jobs().iter().map(Job::stop)).await;
        join_all(self.catalogs.open_catalogs().iter().map(|(_, catalog)| catalog.close())).await;
    }

    /// The current catalog and database. The latter is empty if there is none.
    pub fn current(&self) -> (String, String) {
        let state = self.context.state_ref();
        let state = state.read();
        let defaults = &state.config_options().catalog;
        (defaults.default_catalog.clone(), defaults.default_schema.clone())
    }

    fn set_current(&self, catalog: String, database: String) {
        let state = self.context.state_ref();
        let mut state = state.write();
        let defaults = &mut state.config_mut().options_mut().catalog;
        (defaults.default_catalog, defaults.default_schema) = (catalog, database);
    }

    pub(super) fn local_schema(&self) -> Option<Arc<dyn SchemaProvider>> {
        self.context.catalog(&self.local.0)?.schema(&self.local.1)
    }

    /// Returns the table `name` of `schema`. A file gets the columns that this client's settings give it.
    pub(super) async fn load_table(
        &self,
        schema: &dyn SchemaProvider,
        name: &str,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let table = schema.table(name).await?;
        if table.is_none() || schema.table_exist(name) || self.has_first_file_options() {
            return Ok(table);
        }
        let factory = DynamicListTableFactory::default();
        factory.session_store().with_state(self.context.state_weak_ref());
        Ok(factory.try_new(name).await?.or(table))
    }

    fn has_first_file_options(&self) -> bool {
        let [own, first] =
            [&self.context, &self.first_context].map(|context| Arc::clone(context.state_ref().read().config_options()));
        own.catalog.has_header == first.catalog.has_header
            && own.catalog.newlines_in_values == first.catalog.newlines_in_values
            && own.execution.parquet == first.execution.parquet
    }

    /// The spellings of the catalog and the database.
    pub(super) async fn existing_database(&self, name: &DatabaseName) -> Result<(String, String)> {
        let catalog = name.catalog.clone().unwrap_or_else(|| Name::exact(&self.current().0));
        let databases = self.catalogs.get(&catalog)?.databases().await?;
        Ok((self.catalogs.spelling(&catalog)?, name.database.require("database", &databases)?.clone()))
    }

    /// The result of a statement that has none.
    pub(super) fn nothing(&self) -> Result<DataFrame> {
        self.context.read_empty()?.limit(0, Some(0))
    }

    fn drop_catalog(&self, name: &Name, if_exists: bool) -> Result<(), Error> {
        match self.catalogs.spelling(name) {
            Err(Error::NotFound { .. }) if if_exists => Ok(()),
            Ok(name) if name == self.current().0 => Err(Error::refused(
                format!("drop catalog '{name}'"),
                format!("it is the current one; run USE CATALOG {} first", self.local.0),
            )),
            name => self.catalogs.drop_catalog(&name?),
        }
    }
}

impl std::fmt::Debug for MySqlSession {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MySqlSession").field("catalogs", &self.catalogs).finish_non_exhaustive()
    }
}
