//! Plans DataFusion's own statements, after finding their tables as they are spelled.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::catalog::{
    CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, MemorySchemaProvider, TableProvider,
};
use datafusion::common::{ResolvedTableReference, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    self, GroupByExpr, ObjectName, Select, SetExpr, TableFactor, TableObject, VisitorMut,
};
use futures::future::try_join_all;

use super::assignments::ExactNumbers;
use super::changelog::show_row_kinds;
use super::clauses::check_function_modifiers;
use super::columns::respell_columns;
use super::copy::{check_copy_format, normalize_copy};
use super::dependencies::plan_statement;
use super::file_types::{Inspection, correct_file_types, find_column_targets, scans_text_table};
use super::hints::{AS_OF, Hints, Use, single_out};
use super::insert::{is_written, retarget_insert};
use super::insertion::Insertion;
use super::literals::keep_values_exact;
use super::resolve::Found;
use super::respelling::Respelling;
use super::session::MySqlSession;
use super::walk::{standard, walk};
use crate::catalog::{LookupTable, MySqlTable, StreamForm, StreamTable, any_node, plan_lookups};
use crate::error::Error;
use crate::options::StreamOptions;

/// The tables that a statement names, as it spells them.
pub(super) type Known = HashMap<ObjectName, Arc<dyn TableProvider>>;

/// A plan that still has its changelogs and lookup joins as they were written.
pub(super) struct Draft {
    pub(super) plan: LogicalPlan,
    /// If it inserts from a stream.
    pub(super) insertion: Option<Insertion>,
}

impl MySqlSession {
    /// Plans a part of `CREATE TABLE ... AS`. A query is also analyzed, so that its schema has the final types.
    pub(super) async fn plan(&self, mut statement: Statement, hints: Hints) -> Result<LogicalPlan> {
        if !matches!(standard(&mut statement), Some(ast::Statement::Query(_))) {
            return self.runnable(self.draft(statement, hints).await?.plan);
        }
        let plan = self.runnable(self.draft_statement(statement, hints, Inspection::AllRows(&[])).await?.plan)?;
        let state = self.context.state();
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})
    }

    pub(super) fn runnable(&self, draft: LogicalPlan) -> Result<LogicalPlan> {
        let plan = show_row_kinds(draft)?;
        if any_node(&plan, |node| matches!(node, LogicalPlan::Join(join) if LookupTable::of(join).is_some()))? {
            plan_lookups(plan, &self.context.state())
        } else {
            Ok(plan)
        }
    }

    pub(super) async fn draft(&self, mut statement: Statement, mut hints: Hints) -> Result<Draft> {
        if self.manage_prepared(&statement, &hints).await? {
            return Ok(Draft { plan: self.nothing()?.into_unoptimized_plan(), insertion: None });
        }
        self.expand_execute(&mut statement, &mut hints)?;
        if !stores_query_result(&mut statement) {
            return self.draft_statement(statement, hints, Inspection::Sample).await;
        }
        // The types of a file depend on the columns that it is written to, which only a plan shows.
        let draft = match self.draft_statement(statement.clone(), hints.clone(), Inspection::Skipped).await {
            Ok(draft) => draft,
            // The statement may name a JSON key that DataFusion's sample lacks.
            Err(_) => self.draft_statement(statement.clone(), hints.clone(), Inspection::AllRows(&[])).await?,
        };
        if !any_node(&draft.plan, scans_text_table)? {
            return Ok(draft);
        }
        self.draft_statement(statement, hints, Inspection::AllRows(&find_column_targets(&draft.plan))).await
    }

    pub(super) async fn draft_statement(
        &self,
        mut statement: Statement,
        hints: Hints,
        inspection: Inspection<'_>,
    ) -> Result<Draft> {
        let state = self.context.state();
        check_function_modifiers(&mut statement, &state)?;
        check_copy_format(&statement, &state)?;
        let (options, references) = (Arc::clone(state.config_options()), state.resolve_table_references(&statement)?);
        if options.catalog.information_schema
            && hints.is_empty()
            && references.iter().any(|name| name.schema() == Some("information_schema"))
        {
            for (_, catalog) in self.catalogs.open_catalogs() {
                catalog.refresh().await?;
            }
            let _ = walk(&mut statement, &mut Respelling::default());
            return Ok(Draft { plan: state.statement_to_plan(statement).await?, insertion: None });
        }

        let mut relations = Relations::default();
        let _ = walk(&mut statement, &mut relations);
        let normalizes = options.sql_parser.enable_ident_normalization;
        let reference = |name: &ObjectName| object_name_to_table_reference(name.clone(), normalizes);
        // The others are common table expressions.
        relations.names.retain(|name| reference(name).is_ok_and(|reference| references.contains(&reference)));
        let found = try_join_all(relations.names.iter().map(|name| self.find_table(name))).await?;
        let mut named: Vec<(ObjectName, Found)> = relations.names.into_iter().zip(found).collect();
        self.add_streams(&mut statement, hints, &mut named)?;

        let (tables, mut known, mut misses) = (Arc::new(MemoryCatalogProviderList::new()), HashMap::new(), Vec::new());
        for (name, found) in named {
            let reference =
                reference(&name)?.resolve(&options.catalog.default_catalog, &options.catalog.default_schema);
            match found {
                Ok(table) => {
                    #[cfg(feature = "cli")]
                    super::files::check_parquet_columns(table.as_ref(), &state).await?;
                    let table = correct_file_types(table, inspection, &state).await?;
                    known.insert(name, Arc::clone(&table));
                    register(&tables, &reference, table).await?;
                }
                Err(explanation) => misses.push((format!("table '{reference}' not found"), explanation)),
            }
        }
        let mut insertion = Insertion::of(&mut statement, &known);
        let _ = walk(&mut statement, &mut Respelling { is_job: insertion.is_some(), is_pipeline: false });
        if normalizes {
            let schemas = known.iter().map(|(name, table)| (name.clone(), table.schema())).collect();
            respell_columns(&mut statement, &schemas);
        }
        let planner = SessionContext::new_with_state(state);
        planner.register_catalog_list(Arc::clone(&tables) as _);
        let planner = planner.state();
        keep_values_exact(&mut statement, &known)?;
        for (name, table) in retarget_insert(&mut statement, &known, &planner).await? {
            register(&tables, &name, table).await?;
        }
        if let Some(ast::Statement::Insert(insert)) = standard(&mut statement) {
            // In streaming mode Flink upserts, whatever the rows come from.
            let is_ours = matches!(&insert.table, TableObject::TableName(name) if is_written(name));
            insert.replace_into |= is_ours && !insert.overwrite && self.is_streaming.load(Ordering::Relaxed);
            insertion.iter_mut().for_each(|insertion| insertion.columns.clone_from(&insert.columns));
        }
        let planned = plan_statement(&planner, statement, relations.has_group_by).await;
        let mut plan = planned.map_err(|error| explain_miss(error, misses))?;
        if let LogicalPlan::Copy(copy) = &mut plan {
            normalize_copy(copy)?;
        }
        // A job is analyzed without its INSERT node, and a view is coerced when it is created.
        if insertion.is_some() || matches!(plan, LogicalPlan::Ddl(DdlStatement::CreateView(_))) {
            plan = ExactNumbers.analyze(plan, &options)?;
        }
        Ok(Draft { plan, insertion })
    }

    /// Adds a provider for each use of a table that a hint, or the streaming mode, makes a stream or a lookup table.
    fn add_streams(&self, statement: &mut Statement, hints: Hints, named: &mut Vec<(ObjectName, Found)>) -> Result<()> {
        let is_streaming = self.is_streaming.load(Ordering::Relaxed);
        let is_plain = |found: &Found| {
            found.as_ref().is_ok_and(|table| table.downcast_ref::<MySqlTable>().is_some_and(|table| !table.is_copy))
        };
        let is_mysql = |name: &ObjectName| named.iter().any(|(known, found)| known == name && is_plain(found));
        for Use { table, renamed, options: mut hint } in
            single_out(statement, hints, &|name| is_streaming && is_mysql(name))?
        {
            let unhintable =
                || Error::refused(format!("apply an OPTIONS hint to {table}"), "it is no table of MySQL's");
            let place = named.iter().position(|(known, _)| *known == table).ok_or_else(unhintable)?;
            let Ok(provider) = &named[place].1 else { return named.swap_remove(place).1.map(drop).map_err(Into::into) };
            let time = hint.extract_if(.., |(name, _)| name == AS_OF).next().map(|(_, time)| time);
            let stream = match MySqlTable::of(Arc::clone(provider)) {
                Ok(looked_up) if let Some(time) = &time => {
                    let tables = named.iter().filter_map(|(_, found)| found.as_ref().ok());
                    let is_column = tables
                        .map(|table| table.schema())
                        .any(|schema| schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(time)));
                    if is_column && !time.to_ascii_lowercase().replace('_', "").contains("proctime") {
                        let reason = "a table's past cannot be read; for the table as it is when a row is processed, write AS OF proctime";
                        return Err(Error::refused(format!("join {table} as of `{time}`"), reason).into());
                    }
                    let options = looked_up.client().options().lookup.clone().with_hint(&hint)?;
                    Arc::new(LookupTable::new(looked_up, options))
                }
                Err(_) if time.is_some() => {
                    return Err(Error::refused(
                        format!("look rows up in {table}"),
                        "it is no table of MySQL's; use a plain join",
                    )
                    .into());
                }
                Ok(copy) if copy.is_copy => {
                    return Err(Error::refused(
                        format!("apply an OPTIONS hint to {table}"),
                        "a live table takes its options from its catalog",
                    )
                    .into());
                }
                Ok(table) => {
                    let options = table.client().options().stream.clone().with_hint(&hint)?;
                    let form = if options.append_only { StreamForm::AppendOnly } else { StreamForm::Changelog };
                    if is_streaming || StreamOptions::is_asked_for(&hint) {
                        Arc::new(StreamTable::try_new(table, options, form)?)
                    } else {
                        table as Arc<dyn TableProvider>
                    }
                }
                Err(other) => {
                    let changes = other.downcast_ref::<StreamTable>().ok_or_else(unhintable)?;
                    Arc::new(StreamTable::try_new(
                        Arc::clone(&changes.table),
                        changes.options.clone().with_hint(&hint)?,
                        changes.form,
                    )?)
                }
            };
            named.push((renamed, Ok(stream)));
        }
        Ok(())
    }
}

/// Whether `statement` writes the rows of a query, or defines a view from which they can be written.
fn stores_query_result(statement: &mut Statement) -> bool {
    if matches!(statement, Statement::CopyTo(_)) {
        return true;
    }
    match standard(statement) {
        Some(ast::Statement::Insert(insert)) => {
            insert.source.as_ref().is_some_and(|source| !matches!(*source.body, SetExpr::Values(_)))
        }
        Some(ast::Statement::CreateTable(_) | ast::Statement::CreateView(_)) => true,
        _ => false,
    }
}

async fn register(
    tables: &MemoryCatalogProviderList,
    name: &ResolvedTableReference,
    table: Arc<dyn TableProvider>,
) -> Result<()> {
    let catalog = tables.catalog(&name.catalog).unwrap_or_else(|| Arc::new(MemoryCatalogProvider::new()));
    let schema = catalog.schema(&name.schema).unwrap_or_else(|| Arc::new(MemorySchemaProvider::new()));
    let identity = |table: &Arc<dyn TableProvider>| Some(table.downcast_ref::<MySqlTable>()?.definition()?.quoted());
    match schema.table(&name.table).await? {
        None => schema.register_table(name.table.to_string(), table).map(drop)?,
        Some(known) if identity(&known) == identity(&table) => {}
        Some(_) => {
            return plan_err!(
                "two tables that differ only in letter case are both called {name} here; quote their names"
            );
        }
    }
    catalog.register_schema(&name.schema, schema)?;
    tables.register_catalog(name.catalog.to_string(), catalog);
    Ok(())
}

fn explain_miss(error: DataFusionError, misses: Vec<(String, Error)>) -> DataFusionError {
    let message = error.to_string();
    misses
        .into_iter()
        .find(|(symptom, _)| message.contains(symptom))
        .map_or(error, |(_, explanation)| explanation.into())
}

/// Collects the names of tables, without those of table functions.
#[derive(Default)]
struct Relations {
    names: Vec<ObjectName>,
    in_function: bool,
    has_group_by: bool,
}

impl VisitorMut for Relations {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        self.has_group_by |= matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if !keys.is_empty());
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { args, .. } = factor {
            self.in_function = args.is_some();
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> ControlFlow<()> {
        if !std::mem::take(&mut self.in_function) && !self.names.contains(name) {
            self.names.push(name.clone());
        }
        ControlFlow::Continue(())
    }
}
