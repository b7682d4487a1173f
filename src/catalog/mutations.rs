//! Takes hold of an `UPDATE` or a `DELETE` before the optimizer does.
//!
//! The optimizer turns subqueries into joins and a false filter into an empty relation, and DataFusion then tells
//! the provider of neither, nor of a limit. The statement would hit every row. So the table itself refuses both
//! statements, and this rule puts a provider in its place that holds the whole statement.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{DmlStatement, EmptyRelation, Expr, LogicalPlan, TableType, WriteOp};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::ExecutionPlan;

use super::MySqlTable;
use crate::write::{Mutation, Target};

#[derive(Debug)]
pub(crate) struct CheckMutations;

impl AnalyzerRule for CheckMutations {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_down(|plan| Ok(checked(&plan)?.map_or(Transformed::no(plan), Transformed::yes))).data()
    }

    fn name(&self) -> &str {
        "mysql_check_mutations"
    }
}

fn checked(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Dml(statement @ DmlStatement { op: WriteOp::Update | WriteOp::Delete, .. }) = plan else {
        return Ok(None);
    };
    let provider = source_as_provider(&statement.target).ok();
    let Some(table) = provider.as_ref().and_then(|provider| provider.downcast_ref::<MySqlTable>()) else {
        return Ok(None);
    };
    let target = table.target()?;
    let (assignments, rows) = match (&statement.op, statement.input.as_ref()) {
        (WriteOp::Update, LogicalPlan::Projection(projection)) => {
            let values = projection
                .schema
                .fields()
                .iter()
                .zip(&projection.expr)
                .map(|(field, value)| (field.name().clone(), value.clone().unalias()));
            let changed = values.filter(|(name, value)| value.try_as_col().is_none_or(|column| column.name != *name));
            (Some(changed.collect()), projection.input.as_ref())
        }
        (WriteOp::Update, rows) => (Some(Vec::new()), rows),
        (_, rows) => (None, rows),
    };
    let mutation = Mutation { filters: filters_of(rows, &target, table)?, target, assignments };
    let nothing = LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::clone(statement.input.schema()),
    });
    let checked = DmlStatement::new(
        statement.table_name.clone(),
        provider_as_source(Arc::new(Checked(mutation))),
        statement.op.clone(),
        Arc::new(nothing),
    );
    Ok(Some(LogicalPlan::Dml(checked)))
}

/// Fails unless the plan is nothing but filters on the table.
fn filters_of(mut plan: &LogicalPlan, target: &Target, table: &MySqlTable) -> Result<Vec<Expr>> {
    let mut filters = Vec::new();
    loop {
        plan = match plan {
            LogicalPlan::Filter(filter) => {
                filters.push(filter.predicate.clone());
                &filter.input
            }
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::TableScan(scan)
                if scan.fetch.is_none()
                    && source_as_provider(&scan.source)?
                        .downcast_ref()
                        .is_some_and(|read| std::ptr::eq(read, table)) =>
            {
                return Ok([filters, scan.filters.clone()].concat());
            }
            _ => {
                let reason = "a join or a limit cannot be sent to MySQL exactly; select the keys first, and list them in the WHERE clause";
                return Err(target.refusal("change rows of", reason).into());
            }
        };
    }
}

#[derive(Debug)]
struct Checked(Mutation);

#[async_trait]
impl TableProvider for Checked {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.target.source.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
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

    async fn delete_from(&self, session: &dyn Session, _: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.plan(session)?)
    }

    async fn update(
        &self,
        session: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.plan(session)?)
    }
}
