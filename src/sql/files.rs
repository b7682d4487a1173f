//! Files and object stores, by way of datafusion-cli.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::object_store::ObjectStore;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::{CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::Value;
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::cli_context::CliSessionContext;
use datafusion_cli::exec::exec_from_commands;
use datafusion_cli::functions::ParquetMetadataFunc;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use url::Url;

use super::show::string;
use super::{CatalogStore, MySqlSession};

impl MySqlSession {
    /// A session as the shell has it: a path or an object store's URL is a table, and statements that name an object
    /// store set it up.
    pub fn with_files(
        config: SessionConfig,
        object_stores: Arc<InstrumentedObjectStoreRegistry>,
        store: Option<CatalogStore>,
    ) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::clone(&object_stores) as _);
        let config = config.with_information_schema(true).with_extension(object_stores);
        let context = SessionContext::new_with_config_rt(config, runtime.build_arc()?).enable_url_table();
        let catalogs = Arc::clone(context.state().catalog_list());
        context.register_catalog_list(Arc::new(DynamicObjectStoreCatalog::new(catalogs, context.state_weak_ref())));
        context.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
        Ok(Self::install(context, store))
    }

    /// datafusion-cli sets up an object store only while it runs a statement that names one. Returns whether that was
    /// all that the statement had to do.
    pub(super) async fn prepare_object_store(&self, statement: &Statement, sql: &str) -> Result<bool> {
        let object_stores = self.context.state_ref().read().config().get_extension();
        let Some(instrumented_registry) = object_stores else { return Ok(false) };
        let (sql, is_done) = match statement {
            Statement::CreateExternalTable(_) => (sql.to_owned(), true),
            Statement::CopyTo(copy) if copy.target.contains("://") => (copy_of_nothing(copy), false),
            _ => return Ok(false),
        };
        let (format, maxrows) = (PrintFormat::Table, MaxRows::Unlimited);
        let silent = PrintOptions { format, quiet: true, maxrows, color: false, instrumented_registry };
        run_in_stock_shell(self.clone(), sql, silent).await.map(|()| is_done)
    }
}

/// Fails if `provider` is a Parquet table whose first file repeats a column name. DataFusion would drop that column.
pub(super) async fn check_parquet_columns(provider: &dyn TableProvider, state: &SessionState) -> Result<()> {
    let table = provider.downcast_ref::<ListingTable>().filter(|table| table.options().format.is::<ParquetFormat>());
    let Some((table, path)) = table.and_then(|table| Some((table, table.table_paths().first()?))) else {
        return Ok(());
    };
    let store = state.runtime_env().object_store(path)?;
    let mut files = path.list_all_files(state, store.as_ref(), &table.options().file_extension).await?;
    let Some(file) = files.try_next().await?.filter(|file| file.size > 0) else { return Ok(()) };
    let cache = state.runtime_env().cache_manager.get_file_metadata_cache();
    let metadata = DFParquetMetadata::new(store.as_ref(), &file).with_file_metadata_cache(Some(cache));
    // A footer that needs options, such as an encrypted one, is left to the scan.
    let Ok(schema) = metadata.fetch_schema().await else { return Ok(()) };
    let mut names = HashSet::new();
    match schema.fields().iter().map(|field| field.name()).find(|name| !names.insert(*name)) {
        Some(name) => plan_err!("{} has two columns named {name}; write it again with unique names", file.location),
        None => Ok(()),
    }
}

/// Its future is not `Send`, so it gets a thread, which ends when this future is dropped.
async fn run_in_stock_shell(session: MySqlSession, sql: String, print: PrintOptions) -> Result<()> {
    let ((_wanted, abandoned), runtime) = (oneshot::channel::<()>(), Handle::current());
    #[expect(clippy::disallowed_methods, reason = "the thread is its own")]
    let thread = SpawnedTask::spawn_blocking(move || {
        runtime.block_on(async {
            let shell = StockShell(&session);
            tokio::select! {
                outcome = exec_from_commands(&shell, vec![sql], &print) => outcome,
                _ = abandoned => Ok(()),
            }
        })
    });
    thread.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}

/// The same target and options, with a query that the stock planner is sure to know.
fn copy_of_nothing(copy: &CopyToStatement) -> String {
    let format = copy.stored_as.as_ref().map(|format| format!(" STORED AS {format}")).unwrap_or_default();
    let value = |value: &Value| string(&value.clone().into_string().unwrap_or_else(|| value.to_string()));
    let options: Vec<_> = copy.options.iter().map(|(key, given)| format!("{} {}", string(key), value(given))).collect();
    let options = if options.is_empty() { String::new() } else { format!(" OPTIONS ({})", options.join(", ")) };
    format!("COPY (SELECT 1) TO {}{format}{options}", string(&copy.target))
}

/// Our session as datafusion-cli sees it. It plans a `COPY` but does not run it.
struct StockShell<'a>(&'a MySqlSession);

#[async_trait]
impl CliSessionContext for StockShell<'_> {
    fn task_ctx(&self) -> Arc<TaskContext> {
        self.0.context().task_ctx()
    }

    fn session_state(&self) -> SessionState {
        self.0.context().state()
    }

    fn register_object_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.context().register_object_store(url, store)
    }

    fn register_table_options_extension_from_scheme(&self, scheme: &str) {
        self.0.context().register_table_options_extension_from_scheme(scheme);
    }

    async fn execute_logical_plan(&self, plan: LogicalPlan) -> Result<DataFrame> {
        match plan {
            LogicalPlan::Copy(_) => self.0.context().read_empty()?.limit(0, Some(0)),
            plan => self.0.execute_logical_plan(plan).await,
        }
    }
}
