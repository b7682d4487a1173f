//! `UPDATE` and `DELETE`, as one statement for the server or not at all.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;

use super::assignment::set_clause;
use super::sink::{Action, MySqlSink};
use super::target::Target;
use crate::error::Result;

/// A statement as it was written, before the optimizer could drop any part of it.
#[derive(Debug)]
pub(crate) struct Mutation {
    pub(crate) target: Target,
    pub(crate) filters: Vec<Expr>,
    /// `None` for a `DELETE`.
    pub(crate) assignments: Option<Vec<(String, Expr)>>,
}

impl Mutation {
    pub(crate) fn plan(&self, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = Arc::new(DFSchema::try_from(Arc::clone(&self.target.source.schema))?);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(session.config().options()))
            .with_query_execution_start_time(session.execution_props().query_execution_start_time);
        let simplifier = ExprSimplifier::new(context.build());
        let simplify = |expr: &Expr| simplifier.simplify(simplifier.coerce(unnormalize_col(expr.clone()), &schema)?);

        let verb = if self.assignments.is_some() { "update" } else { "delete from" };
        let filter = simplify(&self.filters.iter().cloned().reduce(Expr::and).unwrap_or_else(|| lit(true)))?;
        let Some(condition) = self.target.source.exact_condition(&filter) else {
            let parts = split_conjunction_owned(filter.clone());
            let part = parts.iter().find(|part| self.target.source.exact_condition(part).is_none()).unwrap_or(&filter);
            let reason = format!(
                "MySQL might not evaluate {part} as DataFusion does; select the keys first, and list them in the WHERE clause"
            );
            return Err(self.target.refusal(verb, reason));
        };
        let table = self.target.table.quoted();
        let sql = match &self.assignments {
            None => format!("DELETE FROM {table} WHERE {condition}"),
            Some(assignments) => {
                let simplified = assignments.iter().map(|(name, value)| Ok((name.as_str(), simplify(value)?)));
                format!(
                    "UPDATE {table} SET {} WHERE {condition}",
                    set_clause(&self.target, &schema, simplified.collect::<Result<_>>()?)?
                )
            }
        };
        Ok(MySqlSink::plan(&self.target, Action::Execute(sql), Arc::new(EmptyExec::new(Arc::new(Schema::empty())))))
    }
}
