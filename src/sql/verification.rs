//! Finds the tables that `verify` compares.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::ident;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use futures::{StreamExt, TryStreamExt, stream};

use super::catalogs::Catalog;
use super::resolve::Found;
use super::session::MySqlSession;
use super::statement::{DatabaseName, name_of};
use crate::catalog::{Lookup, MySqlCatalog, MySqlTable, Name, SHARD_COLUMNS};
use crate::cdc::is_working_table;
use crate::error::Error;
use crate::sync::{Comparison, PatternOrigin, PatternRole, compare, require_matches};
use crate::types::TableName;

const TABLES_AT_ONCE: usize = 4;

/// Without quotes, a part may have any character but a dot.
fn parsed(name: &str) -> Result<ObjectName> {
    match name.contains(['`', '"']) {
        true => Ok(Parser::new(&GenericDialect).try_with_sql(name)?.parse_object_name(false)?),
        false => Ok(name.split('.').map(Ident::new).collect::<Vec<_>>().into()),
    }
}

/// Between two MySQL tables, also the values that a query cannot see are compared.
fn for_comparing(catalog: &MySqlCatalog, is_exact: bool) -> MySqlCatalog {
    let options =
        if is_exact { catalog.options().for_copies() } else { catalog.options().clone().with_time_as_time64(false) };
    MySqlCatalog::unconnected(
        options.with_metadata_columns(Vec::new()).with_live(Default::default()).with_tinyint1_as_boolean(false),
    )
}

impl MySqlSession {
    /// Compares a MySQL table with its copy, or each table of a database with the one of its name in another.
    ///
    /// The names are written as in SQL. A change that the copy has yet to get counts as a difference.
    pub async fn verify(&self, source: &str, target: &str) -> Result<Vec<Comparison>> {
        let (source, target) = (parsed(source)?, parsed(target)?);
        let (catalog, database) = match (self.find_table(&source).await?, self.database_named(&source).await) {
            (Ok(_), _) => return Ok(vec![self.verify_table(&source, &target).await?]),
            (_, Some(Ok(database))) => database,
            // Without a current database, a name of one part can only be that of a database.
            (_, Some(Err(missing))) if source.0.len() == 1 && self.current().1.is_empty() => return Err(missing),
            (Err(missing), _) => return Err(missing.into()),
        };
        let no_database =
            || Error::refused(format!("compare the database {source} with {target}"), "that is no name of a database");
        self.verify_database((catalog, database), self.database_named(&target).await.ok_or_else(no_database)??).await
    }

    /// Each is a catalog and a database, as they are spelled.
    async fn verify_database(&self, source: (String, String), target: (String, String)) -> Result<Vec<Comparison>> {
        let theirs = self.catalogs.get(&Name::exact(&target.0))?;
        let (is_exact, destination) = (matches!(theirs, Catalog::MySql(_)), theirs.destination());
        let no_copy = || Error::refused(format!("compare with {}", target.0), "no job can write to that catalog");
        let (ours, destination) =
            (for_comparing(&self.catalog(&source.0)?, is_exact), destination.ok_or_else(no_copy)?);
        let all: BTreeSet<_> = ours.base_tables(|name| name == source.1).await?.into_iter().collect();
        let names: Vec<_> =
            all.iter().filter(|name| !is_working_table(name, |stem| all.contains(stem))).cloned().collect();
        if names.is_empty() {
            let action = format!("verify {}.{}", source.0, source.1);
            return Err(Error::refused(action, "the database has no base table that the account may see").into());
        }
        let copy_of = |table: &String| TableName::new(&target.1, table);
        let mut loaded: HashMap<String, Arc<dyn TableProvider>> = HashMap::new();
        if let Catalog::MySql(catalog) = &theirs {
            let names: Vec<_> = names.iter().map(|name| copy_of(&name.table)).collect();
            let tables = for_comparing(catalog, true).exact_tables(&names).await?;
            loaded.extend(tables.into_iter().map(|table| (table.shard_names()[0].1.to_owned(), Arc::new(table) as _)));
        }
        let mut comparisons = Vec::new();
        for table in ours.exact_tables(&names).await? {
            let name = table.shard_names()[0].1.to_owned();
            let (copy, destination) = (copy_of(&name), &destination);
            let shown = |(catalog, database): &(String, String)| format!("{catalog}.{database}.{name}");
            let (report, known) = (Comparison::of(shown(&source), shown(&target)), loaded.get(&copy.table).cloned());
            comparisons.push(async move {
                let theirs = if known.is_some() { known } else { destination.provider(&copy).await? };
                self.compare_tables(report, Arc::new(table), theirs, is_exact).await
            });
        }
        stream::iter(comparisons).buffered(TABLES_AT_ONCE).try_collect().await
    }

    async fn database_named(&self, name: &ObjectName) -> Option<Result<(String, String)>> {
        let (catalog, database) =
            match name.0.iter().filter_map(|part| part.as_ident()).map(name_of).collect::<Vec<_>>().as_slice() {
                [database] => (None, database.clone()),
                [catalog, database] => (Some(catalog.clone()), database.clone()),
                _ => return None,
            };
        Some(self.existing_database(&DatabaseName { catalog, database }).await)
    }

    async fn table_to_compare(&self, name: &ObjectName, is_exact: bool) -> Result<Found> {
        let parts = self.qualify(name)?;
        let Catalog::MySql(catalog) = self.catalogs.get(&parts.catalog)? else { return self.find_table(name).await };
        Ok(match for_comparing(&catalog, is_exact).lookup(&parts.database, &parts.table).await? {
            Lookup::Found(table) => Ok(table),
            Lookup::Missing(missing) => Err(missing),
        })
    }

    async fn verify_table(&self, source: &ObjectName, target: &ObjectName) -> Result<Comparison> {
        let shown = |name: &ObjectName| {
            name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".")
        };
        let is_exact = matches!(self.catalogs.get(&self.qualify(target)?.catalog)?, Catalog::MySql(_));
        let ours = MySqlTable::of(self.table_to_compare(source, is_exact).await??);
        let ours =
            ours.map_err(|_| Error::refused(format!("verify {source}"), "the source must be a table of MySQL's"))?;
        self.require_named_shards(source, &ours).await?;
        let theirs = self.table_to_compare(target, is_exact).await?.ok();
        self.compare_tables(Comparison::of(shown(source), shown(target)), ours, theirs, is_exact).await
    }

    /// Fails if `table` is a pattern of shards with a literal name that matches nothing.
    async fn require_named_shards(&self, name: &ObjectName, table: &MySqlTable) -> Result<()> {
        let Some((_, shards)) = &table.pattern else { return Ok(()) };
        let Catalog::MySql(catalog) = self.catalogs.get(&self.qualify(name)?.catalog)? else { return Ok(()) };
        let origin = PatternOrigin::in_statement("the source", PatternRole::Include);
        let literal_names = origin.find_literal_names(&[(shards.database.clone(), shards.table.clone())]);
        Ok(require_matches(&Vec::from_iter(&literal_names), &catalog, &[]).await?)
    }

    async fn compare_tables(
        &self,
        mut report: Comparison,
        ours: Arc<MySqlTable>,
        theirs: Option<Arc<dyn TableProvider>>,
        is_exact: bool,
    ) -> Result<Comparison> {
        let Some(theirs) = theirs else {
            report.differences.push("the target lacks the table".to_owned());
            return Ok(report);
        };
        let (schema, is_merged) = (ours.schema(), theirs.schema().index_of(SHARD_COLUMNS[0]).is_ok());
        let is_compared =
            |name: &&String| is_merged || ours.pattern.is_none() || !SHARD_COLUMNS.contains(&name.as_str());
        let names = |fields: &[usize]| {
            fields.iter().map(|field| schema.field(*field).name()).filter(is_compared).cloned().collect::<Vec<_>>()
        };
        let key = ours.keys().first().map(|key| names(&key.fields)).unwrap_or_default();
        let rows = self
            .context
            .read_table(ours.clone())?
            .select(names(&Vec::from_iter(0..schema.fields().len())).iter().map(ident))?;
        Ok(compare(report, rows, self.context.read_table(theirs)?, &key, is_exact).await?)
    }
}
