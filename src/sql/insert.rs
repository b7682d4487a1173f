//! Lets an `INSERT` take what MySQL's does, where DataFusion would refuse it by the table's schema for reading:
//! NULL for an `AUTO_INCREMENT` column, `DEFAULT`, a `TIME` as text, and no values for metadata columns.

use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{ResolvedTableReference, Result, internal_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    self, Ident, Insert, ObjectName, Query, SetExpr, Statement, TableObject, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::literals::number_for_time;
use super::query::Known;
use super::walk::standard;
use crate::catalog::{MySqlTable, get_field};
use crate::error::Error;
use crate::types::ColumnType;
use crate::write::{ServerDefaults, Target};

/// The catalog under which a plan shows the table that it writes, apart from the same table if it reads it.
const WRITTEN: &str = "(written)";

pub(super) fn is_written(name: &ObjectName) -> bool {
    name.0.first().and_then(|part| part.as_ident()).is_some_and(|catalog| catalog.value == WRITTEN)
}

type Named = (ResolvedTableReference, Arc<dyn TableProvider>);

/// Points the statement to providers of its own, and returns those with their names.
pub(super) async fn retarget_insert(
    statement: &mut DataFusionStatement,
    known: &Known,
    planner: &SessionState,
) -> Result<Vec<Named>> {
    let Some(Statement::Insert(insert)) = standard(statement) else { return Ok(Vec::new()) };
    let TableObject::TableName(name) = &insert.table else { return Ok(Vec::new()) };
    let Some(table) = known.get(name).and_then(|table| table.downcast_ref::<MySqlTable>()) else {
        return Ok(Vec::new());
    };
    let target = table.target()?;
    if insert.columns.is_empty() {
        insert.columns = target.table.columns.iter().map(|column| quoted([&column.name])).collect();
    }
    drop_defaults(insert)?;

    let given = given_types(insert, &target, planner).await;
    let fields = target.table.columns.iter().map(|column| {
        let position = insert.columns.iter().position(|listed| *listed == quoted([&column.name]));
        let given = position.and_then(|position| given.get(position));
        let is_time =
            |given: &&DataType| given.is_string() || matches!(given, DataType::Time32(_) | DataType::Time64(_));
        if given.is_some_and(DataType::is_numeric) && column.column_type.arrow().is_temporal() {
            return Err(number_for_time(&column.name));
        }
        Ok(match given.filter(is_time).filter(|_| matches!(column.column_type, ColumnType::Time { .. })) {
            Some(given) => Field::new(&column.name, given.clone(), true),
            None => get_field(column).with_nullable(true),
        })
    });
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>, _>>()?));

    let name = [WRITTEN, &target.table.database, &target.table.name].map(str::to_owned);
    insert.table = TableObject::TableName(quoted(&name));
    let mut providers = nested_values(insert, planner).await?;
    providers.push((resolved(name), Arc::new(Written { defaults: ServerDefaults::new(&schema), schema, target })));
    Ok(providers)
}

fn resolved([catalog, schema, table]: [String; 3]) -> ResolvedTableReference {
    ResolvedTableReference { catalog: catalog.into(), schema: schema.into(), table: table.into() }
}

/// DataFusion casts every `VALUES` in the statement to the table's columns, also one deep inside a query, where
/// that changes the result. So those become views.
async fn nested_values(insert: &mut Insert, planner: &SessionState) -> Result<Vec<Named>> {
    let Some(source) = insert.source.as_mut().filter(|source| !matches!(*source.body, SetExpr::Values(_))) else {
        return Ok(Vec::new());
    };
    let mut extractor = ValuesExtractor(Vec::new());
    if let ControlFlow::Break(error) = source.visit(&mut extractor) {
        return Err(error.into());
    }
    let mut views = Vec::new();
    for (name, values) in extractor.0 {
        views.push((resolved(name), Arc::new(ViewTable::new(plan_query(planner, values).await?, None)) as _));
    }
    Ok(views)
}

struct ValuesExtractor(Vec<([String; 3], Box<Query>)>);

impl VisitorMut for ValuesExtractor {
    type Break = ParserError;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<ParserError> {
        if matches!(*query.body, SetExpr::Values(_)) {
            let name = [WRITTEN.to_owned(), "(values)".to_owned(), self.0.len().to_string()];
            let reading = Parser::new(&GenericDialect)
                .try_with_sql(&format!("SELECT * FROM {}", quoted(&name)))
                .and_then(|mut sql| sql.parse_query());
            match reading {
                Ok(reading) => self.0.push((name, Box::new(std::mem::replace(query, *reading)))),
                Err(error) => return ControlFlow::Break(error),
            }
        }
        ControlFlow::Continue(())
    }
}

async fn plan_query(planner: &SessionState, query: Box<Query>) -> Result<LogicalPlan> {
    planner.statement_to_plan(DataFusionStatement::Statement(Box::new(Statement::Query(query)))).await
}

pub(super) fn quoted<T: AsRef<str>>(parts: impl IntoIterator<Item = T>) -> ObjectName {
    parts.into_iter().map(|part| Ident::with_quote('"', part.as_ref())).collect::<Vec<_>>().into()
}

/// A column that is `DEFAULT` in every row is as good as left out.
fn drop_defaults(insert: &mut Insert) -> Result<(), Error> {
    let Some(SetExpr::Values(values)) = insert.source.as_mut().map(|source| source.body.as_mut()) else {
        return Ok(());
    };
    if let Some(row) = values.rows.iter().find(|row| row.content.len() != insert.columns.len()) {
        let reason = format!("a row has {} value(s) for {} column(s)", row.content.len(), insert.columns.len());
        return Err(Error::refused("insert", reason));
    }
    let is_default = |value: &ast::Expr| matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"));
    for position in (0..insert.columns.len()).rev() {
        if insert.columns.len() > 1 && values.rows.iter().all(|row| row.content.get(position).is_some_and(is_default)) {
            insert.columns.remove(position);
            values.rows.iter_mut().for_each(|row| _ = row.content.remove(position));
        }
    }
    if values.rows.iter().flat_map(|row| &row.content).any(is_default) {
        let reason = "it must stand in every row of its column, beside another column; split the statement";
        return Err(Error::refused("insert DEFAULT", reason));
    }
    Ok(())
}

/// The types of the source's columns, as far as they matter. A fault in it is reported by the real planning.
async fn given_types(insert: &Insert, target: &Target, planner: &SessionState) -> Vec<DataType> {
    let is_values = insert.source.as_ref().is_some_and(|source| matches!(*source.body, SetExpr::Values(_)));
    let matters = |column: &ColumnType| matches!(column, ColumnType::Time { .. }) || (column.has_date() && !is_values);
    let is_needed = target.table.columns.iter().any(|column| matters(&column.column_type));
    let Some(source) = insert.source.as_ref().filter(|_| is_needed).cloned() else { return Vec::new() };
    let plan = plan_query(planner, source).await;
    plan.map(|plan| plan.schema().fields().iter().map(|field| field.data_type().clone()).collect()).unwrap_or_default()
}

#[derive(Debug)]
pub(super) struct Written {
    pub(super) target: Target,
    schema: SchemaRef,
    defaults: ServerDefaults,
}

#[async_trait]
impl TableProvider for Written {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.defaults.get(column)
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        internal_err!("the target of a statement is not read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.target.plan_insert(input, operation)
    }
}
