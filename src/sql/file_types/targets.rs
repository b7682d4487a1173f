//! Finds the columns of files that an `INSERT` writes unchanged to a text or an integer column.

use datafusion::common::Column;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, WriteOp};

use super::profile::TargetKind;
use super::{as_text_table, get_location};

/// A column of a file, and the kind of column that it is written to.
#[derive(Debug)]
pub(in crate::sql) struct ColumnTarget {
    pub(super) location: String,
    pub(super) column: String,
    pub(super) kind: TargetKind,
}

pub(in crate::sql) fn find_column_targets(plan: &LogicalPlan) -> Vec<ColumnTarget> {
    let mut targets = Vec::new();
    match plan {
        LogicalPlan::Explain(explain) => return find_column_targets(&explain.plan),
        LogicalPlan::Analyze(analyze) => return find_column_targets(&analyze.input),
        LogicalPlan::Dml(statement) if matches!(statement.op, WriteOp::Insert(_)) => {
            let LogicalPlan::Projection(row) = statement.input.as_ref() else { return targets };
            for (expr, field) in row.expr.iter().zip(row.schema.fields()) {
                let kind = match field.data_type() {
                    data_type if data_type.is_string() || data_type.is_binary() => TargetKind::Text,
                    data_type if data_type.is_integer() => TargetKind::Integer,
                    _ => continue,
                };
                // The planner has cast the value to the column's type.
                let value = match expr.clone().unalias() {
                    Expr::Cast(cast) => *cast.expr,
                    other => other,
                };
                trace_expr(&value, &row.input, kind, &mut targets);
            }
        }
        _ => {}
    }
    targets
}

fn trace_expr(expr: &Expr, input: &LogicalPlan, kind: TargetKind, targets: &mut Vec<ColumnTarget>) {
    match expr {
        Expr::Alias(alias) => trace_expr(&alias.expr, input, kind, targets),
        Expr::Cast(cast) if cast.field.data_type().is_string() => trace_expr(&cast.expr, input, kind, targets),
        Expr::Column(column) => {
            if let Some(index) = input.schema().maybe_index_of_column(column) {
                trace_column(input, index, kind, targets);
            }
        }
        _ => {}
    }
}

fn trace_column(plan: &LogicalPlan, index: usize, kind: TargetKind, targets: &mut Vec<ColumnTarget>) {
    let column = Column::from(plan.schema().qualified_field(index));
    match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok();
            let location = provider.as_deref().and_then(as_text_table).map(get_location);
            targets.extend(location.map(|location| ColumnTarget { location, column: column.name, kind }));
        }
        LogicalPlan::Projection(projection) => trace_expr(&projection.expr[index], &projection.input, kind, targets),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().for_each(|input| trace_column(input, index, kind, targets));
        }
        // These pass a column on under its name.
        _ => {
            let column = Expr::Column(column);
            plan.inputs().into_iter().for_each(|input| trace_expr(&column, input, kind, targets));
        }
    }
}
