//! Turns the keys that a join has collected into filters for the scan of its other side.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::{disjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, ident, lit};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNullExpr, Literal,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use super::request::Request;
use super::select::Select;

/// The queries with the present state of the filters added, or `None` if that adds nothing.
pub(super) fn narrowed(request: &Request, filters: &[Arc<dyn PhysicalExpr>]) -> Option<Vec<Select>> {
    let current =
        filters.iter().filter_map(|filter| filter.downcast_ref::<DynamicFilterPhysicalExpr>()?.current().ok());
    let added = current.flat_map(|filter| split_conjunction_owned(superset(&filter)));
    let added: Vec<Expr> = added.filter(|filter| *filter != lit(true)).collect();
    if added.is_empty() {
        return None;
    }
    Request { filters: [request.filters.clone(), added].concat(), ..request.clone() }.selects()
}

/// A filter that keeps at least the rows that this one does.
fn superset(filter: &Arc<dyn PhysicalExpr>) -> Expr {
    let converted = if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
        match binary.op() {
            op @ (Operator::And | Operator::Or) => {
                Some(binary_expr(superset(binary.left()), *op, superset(binary.right())))
            }
            op => value(binary.left()).zip(value(binary.right())).map(|(left, right)| binary_expr(left, *op, right)),
        }
    } else if let Some(case) = filter.downcast_ref::<CaseExpr>() {
        // A partitioned join has a branch for the keys of each partition.
        disjunction(case.when_then_expr().iter().map(|(_, branch)| branch).chain(case.else_expr()).map(superset))
    } else if let Some(list) = filter.downcast_ref::<InListExpr>() {
        membership(list)
    } else if let Some(is_null) = filter.downcast_ref::<IsNullExpr>() {
        value(is_null.arg()).map(Expr::is_null)
    } else {
        value(filter)
    };
    converted.unwrap_or_else(|| lit(true))
}

fn membership(list: &InListExpr) -> Option<Expr> {
    let keys: Vec<&ScalarValue> =
        list.list().iter().map(|key| Some(key.downcast_ref::<Literal>()?.value())).collect::<Option<_>>()?;
    let among = |column: &Arc<dyn PhysicalExpr>, keys: Vec<ScalarValue>| {
        let mut seen = std::collections::HashSet::new();
        Some(value(column)?.in_list(keys.into_iter().filter(|key| seen.insert(key.clone())).map(lit).collect(), false))
    };
    match list.expr().downcast_ref::<ScalarFunctionExpr>() {
        _ if list.negated() => None,
        None => among(list.expr(), keys.into_iter().cloned().collect()),
        // A key of several columns: each is among its own values. One with a NULL among them is left out.
        Some(tuple) if tuple.name() == "struct" => {
            let columns = tuple.args().iter().enumerate().filter_map(|(index, column)| {
                let parts = keys.iter().map(|key| match key {
                    ScalarValue::Struct(key) => {
                        ScalarValue::try_from_array(key.columns().get(index)?, 0).ok().filter(|part| !part.is_null())
                    }
                    _ => None,
                });
                among(column, parts.collect::<Option<_>>()?)
            });
            columns.reduce(Expr::and)
        }
        Some(_) => None,
    }
}

fn value(expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        Some(ident(column.name()))
    } else if let Some(literal) = expr.downcast_ref::<Literal>() {
        Some(lit(literal.value().clone()))
    } else {
        let converted = expr.downcast_ref::<CastExpr>().filter(|converted| !converted.cast_options().safe)?;
        Some(cast(value(converted.expr())?, converted.cast_type().clone()))
    }
}
