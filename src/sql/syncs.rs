//! Makes a job of `CREATE TABLE ... AS TABLE` or `CREATE DATABASE ... AS DATABASE`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::TableType;
use regex::Regex;

use super::catalogs::Catalog;
use super::session::MySqlSession;
use super::statement::{DatabaseName, SyncStatement, SyncSubject};
use crate::catalog::{MySqlTable, Name, pattern};
use crate::error::Error;
use crate::options::values::whole_names;
use crate::sync::{CopyOptions, PatternOrigin, PatternRole, Piece, Plan, Policy, Route, Rule, Selection, Work};

fn compiled(pattern: &str) -> Result<Regex, Error> {
    whole_names(pattern, false).map_err(|problem| Error::refused("select tables", problem))
}

fn no_target(name: &str) -> Error {
    Error::refused(
        format!("copy into {name}"),
        "a job can write only to a catalog of the type mysql, postgres, hologres or delta",
    )
}

impl MySqlSession {
    pub(super) async fn sync_plan(&self, statement: SyncStatement) -> Result<Plan> {
        let may_match_nothing = matches!(statement.subject, SyncSubject::Database { including: None, .. });
        let included_clause = match &statement.subject {
            SyncSubject::Database { including: Some(_), .. } => "INCLUDING TABLE",
            _ => "the source",
        };
        let (source, destination, selection, route, transform) = match statement.subject {
            SyncSubject::Table { target, source, transform } => {
                let table = MySqlTable::of(self.find_table(&source).await??)
                    .ok()
                    .filter(|table| table.table_type() == TableType::Base);
                let table = table.ok_or_else(|| {
                    Error::refused(format!("copy {source}"), "only a table of MySQL's has changes to follow")
                })?;
                let first = table.source.shards[0].table.table_name();
                let included = match &table.pattern {
                    Some((_, shards)) => (shards.database.clone(), shards.table.clone()),
                    None => (compiled(&regex::escape(&first.database))?, compiled(&regex::escape(&first.table))?),
                };
                let (destination, name) =
                    self.target_table(&target).await?.ok_or_else(|| no_target(&target.to_string()))?;
                let route = Route {
                    source: None,
                    database: vec![Piece::Text(name.database)],
                    table: vec![Piece::Text(name.table)],
                    merges: table.pattern.is_some(),
                };
                let selection = Selection { text: table.quoted_name(), included: vec![included], excluded: Vec::new() };
                (table.client().options().clone(), destination, selection, route, Some(*transform))
            }
            SyncSubject::Database { target, source, including, excluding } => {
                let Catalog::MySql(catalog) = self.catalog_of(&source)? else {
                    return Err(Error::refused(
                        format!("copy {}", source.database.text),
                        "only a database of MySQL's has changes to follow",
                    )
                    .into());
                };
                let (databases, name) = (catalog.databases().await?, &source.database);
                let shards = pattern(&name.text).ok().flatten().filter(|shards| {
                    name.find(&databases).is_none() && databases.iter().any(|name| shards.is_match(name))
                });
                let (merges, database) = match shards {
                    Some(shards) => (true, shards),
                    None => (false, compiled(&regex::escape(name.require("database", &databases)?))?),
                };
                let excluded = excluding.as_deref().map(compiled).transpose()?.map(|tables| (database.clone(), tables));
                let text = format!("{}.{}", name.text, including.as_deref().unwrap_or("*"));
                let selection = Selection {
                    text,
                    included: vec![(database, compiled(including.as_deref().unwrap_or("(?s).*"))?)],
                    excluded: Vec::from_iter(excluded),
                };
                let destination =
                    self.catalog_of(&target)?.destination().ok_or_else(|| no_target(&target.database.text))?;
                let name =
                    target.database.find(&destination.databases().await?).unwrap_or(&target.database.text).clone();
                (
                    catalog.options().clone(),
                    destination,
                    selection,
                    Route { source: None, database: vec![Piece::Text(name)], table: vec![Piece::Table], merges },
                    None,
                )
            }
        };
        let options = CopyOptions {
            keeps_comments: true,
            tinyint1_as_boolean: source.tinyint1_as_boolean,
            takes_new_tables: true,
            may_match_nothing,
            time_zone: self
                .context
                .state_ref()
                .read()
                .config_options()
                .execution
                .time_zone
                .clone()
                .unwrap_or_else(|| "UTC".to_owned()),
        };
        let transforms = Vec::from_iter(transform.map(|transform| (selection.clone(), transform)));
        let inclusion = PatternOrigin::in_statement(included_clause, PatternRole::Include);
        let exclusion = PatternOrigin::in_statement("EXCLUDING TABLE", PatternRole::Exclude);
        let mut literal_names = inclusion.find_literal_names(&selection.included);
        literal_names.extend(exclusion.find_literal_names(&selection.excluded));
        let rule = Rule {
            selection,
            routes: vec![route],
            takes_first_route: true,
            transforms,
            policy: Policy::default(),
            options,
            literal_names,
        };
        let (stream, destination) = (
            source.stream.clone().with_hint(&statement.source_options)?,
            destination.with_options(&statement.sink_options)?,
        );
        Ok(self.job_plan(&source, stream, destination, Work::Copies(vec![Arc::new(rule)])))
    }

    pub(super) fn catalog_of(&self, name: &DatabaseName) -> Result<Catalog, Error> {
        self.catalogs.get(&name.catalog.clone().unwrap_or_else(|| Name::exact(&self.current().0)))
    }
}
