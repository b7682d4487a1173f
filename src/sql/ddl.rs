//! `CREATE DATABASE`, `CREATE TABLE` and `DROP TABLE` in a catalog of the type mysql, postgres or delta.

use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{DFParser, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::{
    CreateTable, Ident, ObjectName, ObjectType, Query, SchemaName, Statement, TableObject,
};

use super::cancellation::collect_cancellable;
use super::catalogs::Catalog;
use super::hints::Hints;
use super::insert::quoted;
use super::resolve::QualifiedName;
use super::session::MySqlSession;
use super::statement::name_of;
use super::table_spec::table_spec;
use super::targets::{self, spelled_in};
use super::walk::standard;
use crate::catalog::{MySqlCatalog, MySqlTable, Name};
use crate::client::{Client, quote};
use crate::error::Error;
use crate::sync::sink::Destination;
use crate::sync::{Shape, Step};
use crate::types::TableName;
use crate::write::{NewTable, run_definition};

impl MySqlSession {
    /// Runs the statement, unless it is none of these or is for another kind of catalog.
    pub(super) async fn define_on_server(
        &self,
        statement: &DataFusionStatement,
        hints: &Hints,
    ) -> Result<Option<DataFrame>> {
        let DataFusionStatement::Statement(statement) = statement else { return Ok(None) };
        match statement.as_ref() {
            Statement::CreateTable(create) => {
                let name = self.qualify(&create.name)?;
                match self.catalogs.get(&name.catalog)? {
                    Catalog::MySql(catalog) => self.create_table(&catalog, &name, create, hints).await.map(Some),
                    Catalog::Target(destination) => {
                        self.create_target(destination.as_ref(), &name, create).await.map(Some)
                    }
                    Catalog::Other(_) => Ok(None),
                }
            }
            Statement::CreateDatabase { db_name: name, if_not_exists, .. }
            | Statement::CreateSchema { schema_name: SchemaName::Simple(name), if_not_exists, .. } => {
                self.create_database(name, *if_not_exists, statement.to_string().ends_with(&name.to_string())).await
            }
            Statement::Drop {
                object_type: kind @ (ObjectType::Table | ObjectType::View),
                names,
                if_exists,
                temporary: false,
                ..
            } => self.drop_tables(names, *kind, *if_exists).await,
            Statement::Drop { object_type: ObjectType::Database | ObjectType::Schema, names, .. } => {
                for name in names {
                    if let Some((Catalog::MySql(_) | Catalog::Target(_), _)) = self.resolve_database_name(name)? {
                        let reason = "only its tables can be dropped here; use a client of that server or storage";
                        return Err(Error::refused(format!("drop the database {name}"), reason).into());
                    }
                }
                Ok(None)
            }
            _ => Ok(None),
        }
    }

    /// Returns the catalog and the last part of `[catalog.]database`, or `None` for a name of another form.
    fn resolve_database_name<'a>(&self, name: &'a ObjectName) -> Result<Option<(Catalog, &'a Ident)>> {
        let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        let (catalog, database) = match parts[..] {
            [database] => (Name::exact(&self.current().0), database),
            [catalog, database] => (name_of(catalog), database),
            _ => return Ok(None),
        };
        Ok(Some((self.catalogs.get(&catalog)?, database)))
    }

    async fn create_database(
        &self,
        name: &ObjectName,
        if_not_exists: bool,
        is_plain: bool,
    ) -> Result<Option<DataFrame>> {
        let Some((catalog @ (Catalog::MySql(_) | Catalog::Target(_)), database)) = self.resolve_database_name(name)?
        else {
            return Ok(None);
        };
        let action = format!("create the database {}", quote::identifier(&database.value));
        if let Catalog::MySql(catalog) = &catalog {
            catalog.options().require_writable(&action)?;
        }
        if !is_plain {
            return Err(Error::refused(action, "it takes no options; in MySQL its character set is utf8mb4").into());
        }
        let exists = !name_of(database).matches(&catalog.databases().await?).is_empty();
        match catalog {
            _ if exists && !if_not_exists => return Err(Error::refused(action, "it already exists").into()),
            Catalog::MySql(catalog) if !exists => {
                let condition = if if_not_exists { "IF NOT EXISTS " } else { "" };
                let sql =
                    format!("CREATE DATABASE {condition}{} CHARACTER SET utf8mb4", quote::identifier(&database.value));
                run_definition(&catalog.client, &sql).await?;
            }
            Catalog::Target(destination) if !exists => {
                destination.open(false).await?.create_database(&database.value).await?;
            }
            _ => {}
        }
        self.nothing().map(Some)
    }

    async fn create_table(
        &self,
        catalog: &MySqlCatalog,
        name: &QualifiedName,
        create: &CreateTable,
        hints: &Hints,
    ) -> Result<DataFrame> {
        let action = format!("create the table {}", create.name);
        catalog.options().require_writable(&action)?;
        if name.database.text.is_empty() {
            return Err(
                Error::refused(action, "no database is selected; write database.table, or run USE database").into()
            );
        }
        let (database, table) = (catalog.database(&name.database).await?, &name.table.text);
        if !name.table.matches(&catalog.tables(&database).await?).is_empty() {
            return if create.if_not_exists {
                self.nothing()
            } else {
                Err(Error::refused(action, "it already exists").into())
            };
        }
        let spec = |selected| table_spec(create, selected).map_err(|reason| Error::refused(&action, reason));
        let Some(query) = &create.query else {
            spec(None)?.create(&catalog.client, &database, table).await?;
            return self.nothing();
        };

        let selected =
            self.plan(DataFusionStatement::Statement(Box::new(Statement::Query(query.clone()))), hints.clone()).await?;
        let mut new = NewTable::create(&catalog.client, &database, &spec(Some(selected.schema().as_arrow()))?).await?;
        let working = quoted([&self.catalogs.spelling(&name.catalog)?, &database, &new.working_name]);
        let filling = async {
            let insert = self.plan(insert_into(working, query)?, hints.clone()).await?;
            self.require_current_catalogs(&insert)?;
            let count = collect_cancellable(self.context.execute_logical_plan(insert).await?).await?;
            new.publish(table).await?;
            self.context.read_batches(count)
        };
        let outcome = filling.await;
        if outcome.is_err() {
            new.discard().await;
        }
        outcome
    }

    async fn create_target(
        &self,
        destination: &dyn Destination,
        name: &QualifiedName,
        create: &CreateTable,
    ) -> Result<DataFrame> {
        let (name, refusal) = (spelled_in(destination, &name.database, &name.table).await?, |reason: String| {
            Error::refused(format!("create the table {}", create.name), reason)
        });
        match destination.provider(&name).await? {
            Some(_) if create.if_not_exists => {}
            Some(_) => return Err(refusal("it already exists".to_owned()).into()),
            None if create.query.is_some() => {
                return Err(refusal(
                    "only jobs fill a table of this catalog; write AS TABLE, or list its columns".to_owned(),
                )
                .into());
            }
            None => targets::create_table(destination, name, &table_spec(create, None).map_err(refusal)?).await?,
        }
        self.nothing()
    }

    /// Drops nothing unless all the names can be dropped.
    async fn drop_tables(&self, names: &[ObjectName], kind: ObjectType, if_exists: bool) -> Result<Option<DataFrame>> {
        let mut drops = Vec::new();
        for name in names {
            let qualified = self.qualify(name)?;
            let catalog = match self.catalogs.get(&qualified.catalog) {
                Ok(Catalog::Other(_)) | Err(Error::NotFound { .. }) => return Ok(None),
                catalog => catalog?,
            };
            let found = self.find_table(name).await?;
            let planned = match (catalog, found) {
                (Catalog::Target(destination), found) => {
                    let table = spelled_in(destination.as_ref(), &qualified.database, &qualified.table).await?;
                    let exists = destination.provider(&table).await?.is_some();
                    match found {
                        // A view or a file table of the session.
                        Ok(_) if !exists => return Ok(None),
                        _ if kind == ObjectType::View => {
                            let reason = "this catalog has only tables; use DROP TABLE, or the server's own client";
                            return Err(Error::refused(format!("drop the view {name}"), reason).into());
                        }
                        found => found.map(|_| PlannedDrop::Target { destination, table }),
                    }
                }
                (_, Ok(table)) => {
                    let Some(table) = table.downcast_ref::<MySqlTable>() else { return Ok(None) };
                    let target = table.target()?;
                    if target.table.is_view != (kind == ObjectType::View) {
                        return Err(target.refusal("drop", format!("it is not a {kind}")).into());
                    }
                    let sql = format!("DROP {kind} {}", target.table.quoted());
                    Ok(PlannedDrop::MySql { client: Arc::clone(table.client()), sql })
                }
                (_, Err(missing)) => Err(missing),
            };
            match planned {
                Err(_) if if_exists => {}
                planned => drops.push(planned?),
            }
        }
        for planned in drops {
            planned.execute().await?;
        }
        self.nothing().map(Some)
    }
}

enum PlannedDrop {
    MySql { client: Arc<Client>, sql: String },
    Target { destination: Arc<dyn Destination>, table: TableName },
}

impl PlannedDrop {
    async fn execute(self) -> Result<(), Error> {
        match self {
            Self::MySql { client, sql } => run_definition(&client, &sql).await,
            Self::Target { destination, table } => {
                let mut sink = destination.open(false).await?;
                sink.alter(&Shape::unknown(table), &Step::Drop).await?;
                sink.commit(None).await
            }
        }
    }
}

fn insert_into(table: ObjectName, query: &Query) -> Result<DataFusionStatement> {
    let mut template = DFParser::parse_sql("INSERT INTO t SELECT 1")?.pop_front();
    if let Some(Statement::Insert(insert)) = template.as_mut().and_then(standard) {
        (insert.table, insert.source) = (TableObject::TableName(table), Some(Box::new(query.clone())));
    }
    template.map_or_else(|| internal_err!("the template of INSERT is empty"), Ok)
}
