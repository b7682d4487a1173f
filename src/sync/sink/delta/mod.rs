//! Delta Lake as a destination: a folder for each database, and one in it for each table.

mod alter;
mod history;
mod journal;
mod publish;
mod rebase;
mod schema;
mod session;
mod sought;
mod staged;

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use deltalake_core::logstore::{
    LogStore, LogStoreFactory, ObjectStoreFactory, ObjectStoreRef, StorageConfig, default_logstore, logstore_factories,
    object_store_factories,
};
use deltalake_core::{DeltaResult, DeltaTable, DeltaTableBuilder, DeltaTableError};
use object_store::ObjectStore;
use object_store::path::Path;
use url::Url;

use self::session::Session;
use super::{Destination, Sink, Traits, require_known};
use crate::cdc::CHECKPOINTS;
use crate::error::{Error, Result};
use crate::options::values::Given;
use crate::sync::shape::Shape;
use crate::types::{MySqlColumn, TableName};

#[derive(Debug, Clone)]
pub(super) struct Delta {
    root: Url,
    store: Arc<dyn ObjectStore>,
    /// Of the root, in the store.
    prefix: Path,
}

/// Opens the stores of the clouds, with the credentials that the environment has.
struct Clouds;

fn open_store(url: &Url) -> object_store::Result<(ObjectStoreRef, Path)> {
    let is_setting = |name: &String| ["aws_", "azure_", "google_"].iter().any(|cloud| name.starts_with(cloud));
    let settings = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.to_str()?.to_ascii_lowercase(), value.into_string().ok()?)));
    object_store::parse_url_opts(url, settings.filter(|(name, _)| is_setting(name)))
        .map(|(store, prefix)| (store.into(), prefix))
}

impl ObjectStoreFactory for Clouds {
    fn parse_url_opts(&self, url: &Url, _: &StorageConfig) -> DeltaResult<(ObjectStoreRef, Path)> {
        Ok(open_store(url)?)
    }
}

impl LogStoreFactory for Clouds {
    fn with_options(
        &self,
        prefixed: ObjectStoreRef,
        root: ObjectStoreRef,
        location: &Url,
        options: &StorageConfig,
    ) -> DeltaResult<Arc<dyn LogStore>> {
        Ok(default_logstore(prefixed, root, location, options))
    }
}

const LOG_DIRECTORY: &str = "_delta_log";
/// The directory of a table or database named [`LOG_DIRECTORY`], which readers would take for a transaction log.
const ESCAPED_LOG_DIRECTORY: &str = "_delta_log.escaped";

fn to_directory_name<'a>(name: &&'a str) -> &'a str {
    if *name == LOG_DIRECTORY { ESCAPED_LOG_DIRECTORY } else { name }
}

const CLOUDS: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

impl Delta {
    pub(super) fn from_pairs(pairs: &[(String, String)]) -> Result<Self> {
        static REGISTERED: Once = Once::new();
        // A program that has registered its own keeps those.
        REGISTERED.call_once(|| {
            for scheme in CLOUDS.iter().filter_map(|scheme| Url::parse(&format!("{scheme}://")).ok()) {
                object_store_factories().entry(scheme.clone()).or_insert_with(|| Arc::new(Clouds));
                logstore_factories().entry(scheme).or_insert_with(|| Arc::new(Clouds));
            }
        });
        require_known(pairs, &["type", "path"])?;
        let given = Given(pairs);
        let path =
            given.text("path").filter(|path| !path.is_empty()).ok_or_else(|| Error::option("path", "is required"))?;
        let root = match path.contains("://") {
            true => Url::parse(path)
                .ok()
                .filter(|url| (url.scheme() == "file" || CLOUDS.contains(&url.scheme())) && url.password().is_none()),
            false => std::path::absolute(path)
                .ok()
                .and_then(|path| Url::parse(Url::from_directory_path(path).ok()?.as_str()).ok()),
        };
        let root = root.ok_or_else(|| {
            Error::option("path", "must be a folder, or the URL of one in S3, Google Cloud Storage or Azure")
        })?;
        let (store, prefix) =
            open_store(&root).map_err(|error| Error::option("path", format!("cannot be opened: {error}")))?;
        Ok(Self { root, store, prefix })
    }

    fn failure(&self, error: impl Into<DeltaTableError>) -> Error {
        let error = error.into();
        let may_pass = self.root.scheme() != "file"
            && matches!(error, DeltaTableError::ObjectStore { source: object_store::Error::Generic { .. } });
        Error::Sink { target: format!("Delta Lake at {}", self.root), problem: error.to_string(), may_pass }
    }

    /// No name leads out of the root.
    fn url(&self, names: &[&str]) -> Result<Url> {
        let is_odd = |name: &&&str| {
            name.is_empty()
                || **name == ESCAPED_LOG_DIRECTORY
                || name.starts_with('.')
                || name.contains(|c: char| c.is_control() || r"/\%".contains(c))
        };
        let (mut url, odd) = (self.root.clone(), names.iter().find(is_odd));
        if let Some(name) = odd {
            let reason =
                r"a folder cannot have a name with /, \ or % in it, or a dot at its start; choose another with a route";
            return Err(Error::refused(format!("keep `{name}` in Delta Lake"), reason));
        }
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(names.iter().map(to_directory_name)).push("");
        }
        Ok(url)
    }

    fn path(&self, names: &[&str]) -> Result<Path> {
        self.url(names)?;
        let directories = [self.prefix.as_ref()].into_iter().chain(names.iter().map(to_directory_name));
        Path::parse(directories.collect::<Vec<_>>().join("/"))
            .map_err(|error| self.failure(object_store::Error::from(error)))
    }

    /// The table with no version loaded.
    fn build_table(&self, name: &TableName) -> Result<DeltaTable> {
        let url = self.url(&[&name.database, &name.table])?;
        DeltaTableBuilder::from_url(url).and_then(DeltaTableBuilder::build).map_err(|error| self.failure(error))
    }

    /// With no version if it does not exist.
    async fn table(&self, name: &TableName) -> Result<DeltaTable> {
        let log = self.path(&[&name.database, &name.table])?.join(LOG_DIRECTORY);
        let mut table = self.build_table(name)?;
        if !self.store.list_with_delimiter(Some(&log)).await.map_err(|error| self.failure(error))?.objects.is_empty() {
            table.load().await.map_err(|error| self.failure(error))?;
        }
        Ok(table)
    }

    async fn folders(&self, names: &[&str]) -> Result<Vec<String>> {
        let listed =
            self.store.list_with_delimiter(Some(&self.path(names)?)).await.map_err(|error| self.failure(error))?;
        Ok(listed
            .common_prefixes
            .iter()
            .filter_map(Path::filename)
            .filter(|name| *name != CHECKPOINTS && !name.starts_with('.'))
            .map(|name| if name == ESCAPED_LOG_DIRECTORY { LOG_DIRECTORY } else { name }.to_owned())
            .collect())
    }

    /// Only a local folder can be empty.
    fn make_folder(&self, names: &[&str]) -> Result<Option<std::path::PathBuf>> {
        let folder = self.url(names)?.to_file_path().ok().filter(|_| self.root.scheme() == "file");
        folder.iter().try_for_each(std::fs::create_dir_all).map_err(|error| self.failure(error))?;
        Ok(folder)
    }
}

#[async_trait]
impl Destination for Delta {
    fn traits(&self) -> Traits {
        Traits {
            is_mysql: false,
            is_stored: true,
            takes_any_key: true,
            rows_at_once: 262_144,
            commit_pause: Duration::from_secs(1),
        }
    }

    fn address(&self) -> String {
        self.root.to_string()
    }

    fn default_database(&self) -> Option<String> {
        Some("default".to_owned())
    }

    fn with_options(self: Arc<Self>, options: &[(String, String)]) -> Result<Arc<dyn Destination>> {
        require_known(options, &[]).map(|()| self as _)
    }

    async fn open(&self, _: bool) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Session::new(self.clone())))
    }

    fn definition(&self, shape: &Shape) -> Result<String> {
        Ok(schema::definition(shape, &self.url(&[&shape.name.database, &shape.name.table])?))
    }

    fn stored_type(&self, column: &MySqlColumn) -> DataType {
        schema::field(column).data_type().clone()
    }

    async fn databases(&self) -> Result<Vec<String>> {
        self.folders(&[]).await
    }

    async fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.folders(&[database]).await
    }

    async fn provider(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let table = self.table(name).await?;
        match table.version() {
            Some(_) => Ok(Some(table.table_provider().await?)),
            None => Ok(None),
        }
    }
}
