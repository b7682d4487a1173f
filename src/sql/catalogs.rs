//! The catalogs of a session: those that its statements made or its store holds, over those of the context.
//!
//! # Invariants
//! - Each lookup reads the stored definition and its secrets again, since another process may have changed them.
//! - A catalog keeps its connections and live tables for as long as its resolved options stay the same.
//! - A catalog that a job still holds reads its current password for each new connection.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Weak};

use datafusion::catalog::{CatalogProvider, CatalogProviderList};
use parking_lot::{Mutex, RwLock};

use super::definition::Definition;
use super::secrets::Secrets;
use super::statement::CatalogChange;
use super::store::CatalogStore;
use super::targets::Provider;
use crate::catalog::{MySqlCatalog, Name};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::options::{MySqlOptions, PASSWORD, PasswordSource};
use crate::sync::sink::{self, Destination};

/// It replaces the context's list, which cannot drop a catalog.
pub(super) struct Catalogs {
    others: Arc<dyn CatalogProviderList>,
    store: Option<CatalogStore>,
    /// A stored catalog comes here on first use, so that a broken one troubles only those who use it.
    open: RwLock<BTreeMap<String, Open>>,
    /// The MySQL clients that definitions have been opened as, for as long as a catalog or a plan holds them.
    clients: Mutex<Vec<NamedClient>>,
}

struct NamedClient {
    catalog_name: String,
    client: Weak<Client>,
}

#[derive(Clone)]
struct Open {
    catalog: Catalog,
    /// `None` if a program made the catalog.
    definition: Option<Definition>,
    is_stored: bool,
    /// A hash of the resolved options that `catalog` was opened with.
    fingerprint: u64,
}

#[derive(Clone)]
pub(super) enum Catalog {
    MySql(MySqlCatalog),
    /// PostgreSQL or Delta Lake.
    Target(Arc<dyn Destination>),
    Other(Arc<dyn CatalogProvider>),
}

impl Catalogs {
    pub(super) fn new(others: Arc<dyn CatalogProviderList>, store: Option<CatalogStore>) -> Self {
        Self { others, store, open: RwLock::default(), clients: Mutex::default() }
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let mut names = self.store.as_ref().map(CatalogStore::names).transpose()?.unwrap_or_default();
        self.open.write().retain(|name, open| !open.is_stored || names.contains(name));
        names.extend(self.open.read().keys().cloned().chain(self.others.catalog_names()));
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// The spelling of a catalog that must exist.
    pub(super) fn spelling(&self, name: &Name) -> Result<String> {
        let is_stored = self.open.read().get(&name.text).map(|open| open.is_stored);
        let is_in_store = || self.store.as_ref().is_some_and(|store| store.contains(&name.text));
        if is_stored.is_some_and(|is_stored| !is_stored || is_in_store()) {
            return Ok(name.text.clone());
        }
        name.require("catalog", &self.names()?).cloned()
    }

    pub(super) fn get(&self, name: &Name) -> Result<Catalog> {
        let name = self.spelling(name)?;
        match self.open.read().get(&name) {
            Some(open) if open.definition.is_none() => return Ok(open.catalog.clone()),
            Some(_) => {}
            None => {
                if let Some(other) = self.others.catalog(&name) {
                    return Ok(other.downcast_ref().cloned().map_or(Catalog::Other(other), Catalog::MySql));
                }
            }
        }
        // An `ALTER CATALOG` in another process may delete a secret between the reads of the definition and of it.
        self.refresh_catalog(&name).or_else(|_| self.refresh_catalog(&name))
    }

    /// Returns the catalog for the current definition of `name`, and opens it if that has changed.
    fn refresh_catalog(&self, name: &str) -> Result<Catalog> {
        let is_stored = self.store_of(name).is_some();
        let definition = self.definition(name)?.ok_or_else(|| Error::not_found("catalog", name, ""))?;
        let options = definition.resolve(&self.secrets())?;
        let fingerprint = compute_fingerprint(&options);
        let mut catalogs = self.open.write();
        // Another statement may have altered or dropped a temporary catalog since `definition` was read.
        let is_altered = |open: &Open| {
            !open.is_stored && open.definition.as_ref().is_none_or(|own| own.options != definition.options)
        };
        match catalogs.get(name) {
            Some(open) if open.fingerprint == fingerprint || is_altered(open) => return Ok(open.catalog.clone()),
            None if !is_stored => return Err(Error::not_found("catalog", name, "")),
            _ => {}
        }
        let open = self.create_entry(definition, options, is_stored)?;
        catalogs.insert(name.to_owned(), open.clone());
        Ok(open.catalog)
    }

    /// `options` are the resolved options of `definition`. It does not connect.
    fn create_entry(&self, definition: Definition, options: Vec<(String, String)>, is_stored: bool) -> Result<Open> {
        let fingerprint = compute_fingerprint(&options);
        let store = self.store.as_ref().filter(|_| is_stored);
        let catalog = Catalog::from_options(options, self.create_password_source(&definition, store))?;
        if let Catalog::MySql(catalog) = &catalog {
            let mut clients = self.clients.lock();
            clients.retain(|named| named.client.strong_count() > 0);
            clients
                .push(NamedClient { catalog_name: definition.name.clone(), client: Arc::downgrade(&catalog.client) });
        }
        Ok(Open { catalog, definition: Some(definition), is_stored, fingerprint })
    }

    /// Reads the password's secret again, or the password in `store` while that has the same server and account.
    fn create_password_source(&self, definition: &Definition, store: Option<&CatalogStore>) -> PasswordSource {
        let (definition, store, secrets) = (definition.clone(), store.cloned(), self.secrets());
        PasswordSource(Arc::new(move || {
            let stored = store.as_ref().and_then(|store| store.load(&definition.name).ok().flatten());
            let current = stored.as_ref().filter(|stored| stored.has_same_account(&definition)).unwrap_or(&definition);
            secrets.substitute(current.options.get(PASSWORD)?).ok().map(Into::into)
        }))
    }

    /// Returns the name of the catalog that `client` was opened for, if that has since been changed or dropped.
    pub(super) fn find_changed_catalog(&self, client: &Arc<Client>) -> Option<String> {
        let is_match = |named: &&NamedClient| named.client.as_ptr() == Arc::as_ptr(client);
        let name = self.clients.lock().iter().find(is_match)?.catalog_name.clone();
        let current = self.get(&Name::exact(&name));
        let is_current = matches!(current, Ok(Catalog::MySql(catalog)) if Arc::ptr_eq(&catalog.client, client));
        (!is_current).then_some(name)
    }

    /// The catalog that a definition stands for. It does not connect.
    pub(super) fn opened(&self, definition: &Definition) -> Result<Catalog> {
        self.open_with_store(definition, None)
    }

    /// As [`opened`](Self::opened), for a `definition` whose password is that of its catalog in `store`.
    pub(super) fn open_with_store(&self, definition: &Definition, store: Option<&CatalogStore>) -> Result<Catalog> {
        Catalog::from_options(definition.resolve(&self.secrets())?, self.create_password_source(definition, store))
    }

    /// `None` for a catalog that no statement made.
    pub(super) fn definition(&self, name: &str) -> Result<Option<Definition>> {
        match self.store_of(name) {
            Some(store) => store.load(name),
            None => Ok(self.open.read().get(name).and_then(|open| open.definition.clone())),
        }
    }

    /// The store, unless the name is that of a catalog which lives in memory.
    pub(super) fn store_of(&self, name: &str) -> Option<&CatalogStore> {
        let is_stored =
            self.open.read().get(name).map_or_else(|| self.others.catalog(name).is_none(), |open| open.is_stored);
        self.store.as_ref().filter(|_| is_stored)
    }

    pub(super) async fn create(&self, definition: Definition, temporary: bool, if_not_exists: bool) -> Result<()> {
        if definition.name.is_empty() {
            return Err(Error::refused("create a catalog", "its name is empty"));
        }
        if self.names()?.contains(&definition.name) {
            let exists = Error::refused(
                format!("create catalog '{}'", definition.name),
                "it already exists; drop it, or use ALTER CATALOG",
            );
            return if if_not_exists { Ok(()) } else { Err(exists) };
        }
        self.install(definition, self.store.as_ref().filter(|_| !temporary), true).await
    }

    pub(super) async fn alter(&self, name: &str, change: CatalogChange) -> Result<()> {
        self.install(self.own_definition(name, "alter")?.changed(change), self.store_of(name), false).await
    }

    /// Queries that are running keep the catalog that they began with.
    pub(super) fn drop_catalog(&self, name: &str) -> Result<()> {
        if !self.open.read().contains_key(name) {
            self.own_definition(name, "drop")?;
        }
        self.store_of(name).map(|store| store.remove(name)).transpose()?;
        self.open.write().remove(name);
        Ok(())
    }

    /// Nothing changes unless the server lets us in with the new options.
    pub(super) async fn install(
        &self,
        definition: Definition,
        store: Option<&CatalogStore>,
        is_new: bool,
    ) -> Result<()> {
        let probe = self.opened(&definition)?;
        probe.default_database().await?;
        let definition = store.map(|store| store.save(&definition, is_new)).transpose()?.unwrap_or(definition);
        let options = definition.resolve(&self.secrets())?;
        let name = definition.name.clone();
        let mut entry = self.create_entry(definition, options, store.is_some())?;
        {
            let mut catalogs = self.open.write();
            if let Some(unchanged) = catalogs.get(&name).filter(|open| open.fingerprint == entry.fingerprint) {
                entry.catalog = unchanged.catalog.clone();
            }
            catalogs.insert(name, entry);
        }
        if let Catalog::MySql(probe) = probe {
            probe.close().await;
        }
        Ok(())
    }

    /// Adds a catalog for this session, in front of a stored one of the same name. It does not connect.
    pub(super) fn add_temporary(&self, definition: Definition) -> Result<MySqlCatalog> {
        let options = definition.resolve(&self.secrets())?;
        let name = definition.name.clone();
        let entry = self.create_entry(definition, options, false)?;
        let Catalog::MySql(catalog) = entry.catalog.clone() else {
            return Err(Error::option("type", "must be mysql in a URL"));
        };
        self.open.write().insert(name, entry);
        Ok(catalog)
    }

    /// The MySQL catalogs that have been used, with their names.
    pub(super) fn open_catalogs(&self) -> Vec<(String, MySqlCatalog)> {
        let theirs = self
            .others
            .catalog_names()
            .into_iter()
            .filter_map(|name| Some((name.clone(), self.others.catalog(&name)?.downcast_ref().cloned()?)));
        let ours = |(name, open): (&String, &Open)| {
            if let Catalog::MySql(catalog) = &open.catalog { Some((name.clone(), catalog.clone())) } else { None }
        };
        theirs.chain(self.open.read().iter().filter_map(ours)).collect()
    }

    pub(super) fn own_definition(&self, name: &str, verb: &str) -> Result<Definition> {
        self.definition(name)?
            .ok_or_else(|| Error::refused(format!("{verb} catalog '{name}'"), "it was not made by CREATE CATALOG"))
    }

    fn secrets(&self) -> Secrets {
        self.store.as_ref().map_or(Secrets { folder: None }, CatalogStore::secrets)
    }
}

impl CatalogProviderList for Catalogs {
    fn register_catalog(&self, name: String, catalog: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        let replaced = self.open.write().remove(&name).map(|open| open.catalog.provider());
        // The context's list may wrap what it is given, which would hide that it is ours.
        let Some(catalog) = catalog.downcast_ref().cloned() else {
            return self.others.register_catalog(name, catalog).or(replaced);
        };
        self.open.write().insert(
            name,
            Open { catalog: Catalog::MySql(catalog), definition: None, is_stored: false, fingerprint: 0 },
        );
        replaced
    }

    /// Leaves out stored catalogs that cannot be opened: DataFusion expects to get each one that is listed.
    fn catalog_names(&self) -> Vec<String> {
        self.names().unwrap_or_default().into_iter().filter(|name| self.get(&Name::exact(name)).is_ok()).collect()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        self.get(&Name::normalized(name)).inspect_err(|error| log::debug!("{error}")).ok().map(Catalog::provider)
    }
}

impl fmt::Debug for Catalogs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.open.read().keys()).entry(&self.others).finish()
    }
}

fn compute_fingerprint(options: &[(String, String)]) -> u64 {
    let mut hasher = DefaultHasher::new();
    options.hash(&mut hasher);
    hasher.finish()
}

impl Catalog {
    fn from_options(options: Vec<(String, String)>, password_source: PasswordSource) -> Result<Self> {
        match sink::destination_with_password_source(&options, Some(password_source.clone()))? {
            Some(destination) => Ok(Self::Target(destination)),
            None => {
                let mut options = MySqlOptions::from_pairs(options)?;
                options.password_source = Some(password_source);
                Ok(Self::MySql(MySqlCatalog::unconnected(options)))
            }
        }
    }

    fn provider(self) -> Arc<dyn CatalogProvider> {
        match self {
            Self::MySql(catalog) => Arc::new(catalog),
            Self::Target(destination) => Arc::new(Provider(destination, String::new())),
            Self::Other(catalog) => catalog,
        }
    }

    pub(super) async fn databases(&self) -> Result<Vec<String>> {
        match self {
            Self::MySql(catalog) => catalog.databases().await,
            Self::Target(destination) => destination.databases().await,
            Self::Other(catalog) => Ok(catalog.schema_names()),
        }
    }

    pub(super) async fn tables(&self, database: &str) -> Result<Vec<String>> {
        match self {
            Self::MySql(catalog) => catalog.tables(database).await,
            Self::Target(destination) => destination.tables(database).await,
            Self::Other(catalog) => Ok(catalog.schema(database).map(|schema| schema.table_names()).unwrap_or_default()),
        }
    }

    pub(super) async fn default_database(&self) -> Result<Option<String>> {
        match self {
            Self::MySql(catalog) => catalog.default_database().await,
            Self::Target(destination) => destination.databases().await.map(|_| destination.default_database()),
            Self::Other(catalog) => {
                Ok(catalog.schema_names().into_iter().min_by_key(|name| (name != "public", name.clone())))
            }
        }
    }
}
