//! Makes a job of a pipeline in Flink CDC's YAML.

mod patterns;
mod section;
mod transforms;
mod yaml;

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::execution::FunctionRegistry;

use self::section::{Section, Setting};
use self::yaml::mistake;
use super::catalogs::Catalog;
use super::definition::Definition;
use super::functions::functions;
use super::job_settings::ResetGuard;
use super::session::MySqlSession;
use super::statement::CatalogChange;
use crate::catalog::{MySqlCatalog, Name};
use crate::error::{Error, Result};
use crate::options::PASSWORD;
use crate::options::values::{self, Parsed};
use crate::sync::sink::{Destination, Print};
use crate::sync::{Behavior, ChangeKind, CopyOptions, Job, PatternRole, Plan, Policy, Rule, Selection, Work};

const CATALOG: &str = "using.built-in-catalog";

impl MySqlSession {
    /// Starts the job that a pipeline's YAML describes, as [`submit`](Self::submit) does that of a statement.
    pub async fn submit_pipeline(&self, yaml: &str) -> datafusion::error::Result<Job> {
        let plan = {
            let _reset_guard = ResetGuard::new(&self.job_settings);
            self.pipeline(yaml)?
        };
        self.start(vec![plan]).await
    }

    /// The tables that a pipeline matches, where each would go, and the DDL of those. It fails where the start
    /// of the job would, and writes nothing.
    pub async fn explain_pipeline(&self, yaml: &str) -> datafusion::error::Result<String> {
        let reset_guard = ResetGuard::new(&self.job_settings);
        let description = self.pipeline(yaml)?.explain().await?;
        reset_guard.disarm();
        Ok(description)
    }

    fn pipeline(&self, yaml: &str) -> Result<Plan> {
        let mut file = Section::new("the pipeline's file", yaml::parse(yaml)?)?;
        let mut section = |name| Section::new(name, file.node(name).ok_or_else(|| file.lacks(name))?);
        let (mut source, mut sink) = (section("source")?, section("sink")?);
        let mut settings = file
            .node("pipeline")
            .map(|node| Section::new("pipeline", node))
            .transpose()?
            .unwrap_or_else(|| Section::empty("pipeline"));
        let (routes, transforms) =
            (file.items("route").unwrap_or_default(), file.items("transform").unwrap_or_default());
        file.finish()?;

        let (tables, excluded) = (source.required("tables")?, source.setting("tables.exclude")?);
        let mut literal_names = Vec::new();
        let included = patterns::tables(&tables, PatternRole::Include, &mut literal_names)?;
        let excluded = match &excluded {
            Some(setting) => patterns::tables(setting, PatternRole::Exclude, &mut literal_names)?,
            None => Vec::new(),
        };
        let selection = Selection { included, excluded, text: tables.text };
        let new_tables = source.parsed("scan.binlog.newly-added-table.enabled", values::boolean)?;
        let is_zone = |zone: &str| {
            zone.parse::<Tz>().map(|_| zone.to_owned()).map_err(|_| "a zone such as Asia/Shanghai, UTC or +08:00")
        };
        let options = CopyOptions {
            keeps_comments: source.parsed("include-comments.enabled", values::boolean)?.unwrap_or(true),
            tinyint1_as_boolean: source.parsed("treat-tinyint1-as-boolean.enabled", values::boolean)?.unwrap_or(true),
            takes_new_tables: new_tables.unwrap_or(true),
            may_match_nothing: new_tables.unwrap_or(false),
            time_zone: settings.parsed("local-time-zone", is_zone)?.unwrap_or_else(|| "UTC".to_owned()),
        };
        let mut policy = Policy {
            behavior: settings.parsed("schema.change.behavior", behavior)?.unwrap_or_default(),
            included: kinds(&mut sink, "include.schema.changes")?,
            excluded: kinds(&mut sink, "exclude.schema.changes")?,
        };
        if source.parsed("schema-change.enabled", values::boolean)? == Some(false) {
            policy.behavior = Behavior::Ignore;
        }
        // Expressions can always read what it lists.
        source.setting("metadata.list")?;
        let (catalog, destination) = (self.source(source)?, self.sink(sink)?);

        let default_database = destination.default_database();
        let mut routes =
            each(routes, "a route", |route| patterns::route(route, default_database.as_deref(), &mut literal_names))?;
        patterns::join_routes(&mut routes);
        let takes_first_route = settings
            .parsed("route-mode", |mode| one_of(mode, ["ALL_MATCH", "FIRST_MATCH"], "ALL_MATCH or FIRST_MATCH"))?
            == Some(1);
        let clock = functions(&options.time_zone);
        let rule = Rule {
            selection,
            routes,
            takes_first_route,
            transforms: each(transforms, "a transform", |section| transforms::transform(section, &mut literal_names))?,
            policy,
            options,
            literal_names,
        };
        let mut plan = self.job_plan(
            catalog.options(),
            catalog.options().stream.clone(),
            destination,
            Work::Copies(vec![Arc::new(rule)]),
        );
        clock.into_iter().try_for_each(|function| plan.state.register_udf(Arc::new(function)).map(drop))?;
        plan.name = settings.setting("name")?.map(|name| name.text).filter(|name| !name.is_empty());
        plan.stream.bounded |= settings
            .parsed("execution.runtime-mode", |mode| one_of(mode, ["STREAMING", "BATCH"], "STREAMING or BATCH"))?
            == Some(1);
        // In Flink it is 1 by default, and here that would only slow the snapshot down.
        settings.parsed("parallelism", values::positive::<usize>)?;
        ["operator.uid.prefix", "schema.operator.uid", "schema-operator.rpc-timeout"]
            .into_iter()
            .for_each(|tuning| drop(settings.node(tuning)));
        if let Some((key, node)) =
            ["user-defined-function", "model"].into_iter().find_map(|key| Some((key, settings.node(key)?)))
        {
            return Err(mistake(
                node.line,
                format!("'{key}' needs Flink's runtime; use DataFusion's functions instead"),
            ));
        }
        settings.finish().map(|()| plan)
    }

    fn source(&self, mut section: Section) -> Result<MySqlCatalog> {
        let kind = section.required("type")?;
        match self.connector(section, &kind)? {
            Catalog::MySql(catalog) => Ok(catalog),
            _ => Err(kind.mistake("of the source must be mysql")),
        }
    }

    fn sink(&self, mut section: Section) -> Result<Arc<dyn Destination>> {
        let kind = section.required("type")?;
        if one_of(&kind.text, ["print", "values"], "").is_ok() {
            section.setting("name")?;
            return section.finish().map(|()| Arc::new(Print::default()) as _);
        }
        self.connector(section, &kind)?.destination().ok_or_else(|| kind.mistake("names no sink"))
    }

    /// The catalog that a source or a sink names, with its other keys for further options.
    fn connector(&self, mut section: Section, kind: &Setting) -> Result<Catalog> {
        section.setting("name")?;
        let (named, rest) = (section.setting(CATALOG)?, section.rest()?);
        let pairs = rest.iter().map(|setting| (setting.key.clone(), setting.text.clone())).collect::<Vec<_>>();
        let opened = match &named {
            None => self.catalogs.opened(&Definition::new(
                String::new(),
                None,
                [pairs, vec![("type".to_owned(), kind.text.clone())]].concat(),
            )),
            Some(named) => {
                let name = self
                    .catalogs
                    .spelling(&Name::in_any_case(named.text.trim()))
                    .map_err(|error| named.mistake(format!("is wrong: {error}")))?;
                let definition = self.catalogs.definition(&name)?;
                let family = |kind: &str| {
                    kind.trim().to_ascii_lowercase().replace("hologres", "postgres").replace("postgresql", "postgres")
                };
                let own = definition
                    .as_ref()
                    .and_then(|definition| definition.options.get("type"))
                    .map_or("mysql", String::as_str);
                if family(own) != family(&kind.text) {
                    return Err(kind.mistake(format!("is {}, and the catalog '{name}' has the type {own}", kind.text)));
                }
                match (definition, self.catalogs.get(&Name::exact(&name))?) {
                    (Some(definition), _) => {
                        let has_password = pairs.iter().any(|(key, _)| key.trim().eq_ignore_ascii_case(PASSWORD));
                        let store = self.catalogs.store_of(&name).filter(|_| !has_password);
                        self.catalogs.open_with_store(&definition.changed(CatalogChange::Set(pairs)), store)
                    }
                    (None, Catalog::MySql(catalog)) => {
                        let options = catalog.options().clone();
                        options
                            .stream
                            .clone()
                            .with_hint(&pairs)
                            .map(|stream| Catalog::MySql(MySqlCatalog::unconnected(options.with_stream(stream))))
                    }
                    (None, other) => Ok(other),
                }
            }
        };
        let line_of = |name: &str| {
            rest.iter()
                .chain([kind])
                .find(|setting| setting.key.eq_ignore_ascii_case(name))
                .map_or(section.line, |setting| setting.line)
        };
        opened.map_err(|error| match &error {
            Error::UnknownOption { name, nearest } => section.unknown(name, line_of(name), Some(nearest)),
            Error::Option { name, .. } => mistake(line_of(name), error.to_string()),
            Error::Secret { name, .. } => mistake(
                rest.iter().find(|setting| setting.text.contains(name)).map_or(section.line, |setting| setting.line),
                error.to_string(),
            ),
            _ => error,
        })
    }
}

fn each<T>(
    items: Vec<yaml::Node>,
    name: &'static str,
    mut read: impl FnMut(&mut Section) -> Result<T>,
) -> Result<Vec<T>> {
    let one = |node| {
        let mut section = Section::new(name, node)?;
        read(&mut section).and_then(|item| section.finish().map(|()| item))
    };
    items.into_iter().map(one).collect()
}

fn one_of<const N: usize>(value: &str, known: [&str; N], expected: &'static str) -> Parsed<usize> {
    known.iter().position(|known| known.eq_ignore_ascii_case(value.trim())).ok_or(expected)
}

/// Each of our sinks can take every change, so to try one is to make it.
fn behavior(value: &str) -> Parsed<Behavior> {
    let position = one_of(
        value,
        ["lenient", "evolve", "try_evolve", "ignore", "exception"],
        "lenient, evolve, try_evolve, ignore or exception",
    )?;
    Ok([Behavior::Lenient, Behavior::Evolve, Behavior::Evolve, Behavior::Ignore, Behavior::Exception][position])
}

fn kinds(sink: &mut Section, key: &'static str) -> Result<Option<Vec<ChangeKind>>> {
    let Some(items) = sink.items(key) else { return Ok(None) };
    let mut all = Vec::new();
    for setting in items.into_iter().map(|item| section::setting(key.to_owned(), item)).collect::<Result<Vec<_>>>()? {
        for name in setting.text.split(',').map(|name| name.trim().to_lowercase()) {
            let kinds = Some(ChangeKind::named(&name)).filter(|kinds| !kinds.is_empty());
            all.extend(kinds.ok_or_else(|| {
                setting.mistake(format!("has '{name}', which is no schema change such as add.column or truncate.table"))
            })?);
        }
    }
    Ok(Some(all))
}
