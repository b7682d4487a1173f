//! Finds the table that a name stands for, in a catalog of any type or among the files.

use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};

use super::catalogs::Catalog;
use super::session::MySqlSession;
use super::statement::name_of;
use super::targets::spelled_in;
use crate::catalog::{Lookup, Name};
use crate::error::Error;

/// A table, or the error to show if its absence matters.
pub(super) type Found = Result<Arc<dyn TableProvider>, Error>;

/// A table's name with the current catalog and database filled in.
pub(super) struct QualifiedName {
    pub(super) catalog: Name,
    pub(super) database: Name,
    pub(super) table: Name,
}

impl MySqlSession {
    /// A name in single quotes is a file. A bare name that MySQL lacks may be a local table, view or file.
    pub(super) async fn find_table(&self, name: &ObjectName) -> Result<Found> {
        let QualifiedName { catalog, database, table } = self.qualify(name)?;
        let only_part = name.0.first().filter(|_| name.0.len() == 1).and_then(|part| part.as_ident());
        let found = match self.catalogs.get(&catalog) {
            _ if only_part.is_some_and(|part| part.quote_style == Some('\'')) => Err(Error::not_found(
                "file",
                &table.text,
                "; check the path, and that it ends as a Parquet, CSV or JSON file does",
            )),
            Err(missing @ Error::NotFound { .. }) => Err(missing),
            Err(error) => return Err(error.into()),
            Ok(Catalog::MySql(_)) if database.text.is_empty() => Err(Error::not_found(
                "table",
                &table.text,
                ": no database is selected; write database.table, or run USE database",
            )),
            Ok(Catalog::MySql(catalog)) => match catalog.lookup(&database, &table).await? {
                Lookup::Found(table) => Ok(table),
                Lookup::Missing(explanation) => Err(explanation),
            },
            Ok(Catalog::Target(destination)) => {
                let name = spelled_in(destination.as_ref(), &database, &table).await?;
                destination.provider(&name).await?.ok_or_else(|| Error::not_found("table", &name.to_string(), ""))
            }
            Ok(Catalog::Other(catalog)) => {
                let databases = catalog.schema_names();
                let schema = catalog.schema(database.find(&databases).unwrap_or(&database.text));
                let missing = || Error::not_found("table", &format!("{}.{}", database.text, table.text), "");
                return Ok(self.table_in(schema, &table).await?.ok_or_else(missing));
            }
        };
        match found {
            Err(explanation) if only_part.is_some() => match self.table_in(self.local_schema(), &table).await {
                // It was not meant as a file, so what is wrong with it as one would mislead.
                Err(_) if only_part.is_some_and(|part| part.quote_style == Some('`')) => Ok(Err(explanation)),
                local => Ok(local?.ok_or(explanation)),
            },
            found => Ok(found),
        }
    }

    pub(super) fn qualify(&self, name: &ObjectName) -> Result<QualifiedName> {
        let (catalog, database) = self.current();
        let parts: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (catalog, database, table) = match parts.as_slice() {
            [table] => (Name::exact(&catalog), Name::exact(&database), table),
            [database, table] => (Name::exact(&catalog), name_of(database), table),
            [catalog, database, table] => (name_of(catalog), name_of(database), table),
            _ => return plan_err!("a table's name has at most three parts, catalog.database.table, unlike {name}"),
        };
        Ok(QualifiedName { catalog, database, table: name_of(table) })
    }

    async fn table_in(
        &self,
        schema: Option<Arc<dyn SchemaProvider>>,
        table: &Name,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(schema) = schema else { return Ok(None) };
        self.load_table(schema.as_ref(), table.find(&schema.table_names()).unwrap_or(&table.text)).await
    }
}
