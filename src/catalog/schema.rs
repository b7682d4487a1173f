//! One database of the catalog.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::TableType;

use super::{Lookup, MySqlCatalog, Name};
use crate::error::Error;

/// A database of a [`MySqlCatalog`], or the databases that a pattern matches.
#[derive(Debug)]
pub struct MySqlSchema {
    catalog: MySqlCatalog,
    database: String,
}

impl MySqlSchema {
    pub(super) fn new(catalog: MySqlCatalog, database: &str) -> Self {
        Self { catalog, database: database.to_owned() }
    }
}

#[async_trait]
impl SchemaProvider for MySqlSchema {
    fn table_names(&self) -> Vec<String> {
        self.catalog.names.tables(&self.database)
    }

    /// A miss is `None` even for a malformed pattern, since DataFusion also asks about functions and file names.
    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(match self.catalog.lookup(&Name::normalized(&self.database), &Name::normalized(name)).await? {
            Lookup::Found(table) => Some(table),
            Lookup::Missing(explanation) => {
                log::debug!("{explanation}");
                None
            }
        })
    }

    /// From memory: `SHOW TABLES` asks about every table.
    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        Ok(self
            .catalog
            .names
            .is_view(&self.database, name)
            .map(|is_view| if is_view { TableType::View } else { TableType::Base }))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.names.is_view(&self.database, name).is_some()
    }

    fn register_table(&self, name: String, _: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        let reason = "to create a table in MySQL use MySqlSession::sql; any other table belongs in another catalog, such as datafusion.public";
        Err(Error::refused(format!("register '{name}'"), reason).into())
    }
}
