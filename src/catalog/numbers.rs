//! Chooses the type in which decimals and floats are combined, as MySQL does.
//!
//! In a session `0.15` is a decimal, and `15e-2` is a float. Where a decimal meets a float, both become floats.
//! DataFusion would cast the float to a decimal with 15 fraction digits, which changes it or overflows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::expr_schema::cast_subquery;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, Projection, Union, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::types::convert_numbers;

/// The functions whose arguments DataFusion casts to one type.
const UNIFYING_FUNCTIONS: [&str; 8] =
    ["coalesce", "nvl", "greatest", "least", "nullif", "make_array", "eager_coalesce", "eager_between"];

/// Arrow truncates a quotient four digits after the scale of its dividend.
const MIN_DIVIDEND_SCALE: i8 = 8;
/// The digits of the largest integer.
const INTEGER_PRECISION: u8 = 20;

/// Unifies the operands of an operator while SQL is planned, so that the type of its result is final.
#[derive(Debug)]
pub(crate) struct NumericOperatorPlanner;

impl ExprPlanner for NumericOperatorPlanner {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Divide, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Plus, Spaceship};
        if matches!(expr.op, Plus | Minus | Multiply | Divide | Modulo | Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship)
        {
            unify_pair(&mut expr.left, &mut expr.right, schema)?;
        }
        if expr.op == Divide && (has_decimal_literal(&expr.right)? || has_decimal_literal(&expr.left)?) {
            extend_dividend(&mut expr, schema);
        }
        Ok(PlannerResult::Original(expr))
    }
}

fn has_decimal_literal(expr: &Expr) -> Result<bool> {
    expr.exists(|part| Ok(part.as_literal().is_some_and(|value| value.data_type().is_decimal())))
}

/// Gives a quotient such as `total * 1.0 / count` at least 12 fraction digits.
fn extend_dividend(division: &mut RawBinaryExpr, schema: &DFSchema) {
    let (Ok(dividend), Ok(divisor)) = (division.left.get_type(schema), division.right.get_type(schema)) else { return };
    let dividend = match dividend {
        _ if !divisor.is_decimal() && !divisor.is_integer() => return,
        integer if integer.is_integer() && divisor.is_decimal() => DataType::Decimal128(INTEGER_PRECISION, 0),
        other => other,
    };
    if let Some(extended) = extend_scale(&dividend, MIN_DIVIDEND_SCALE) {
        division.left = cast(std::mem::take(&mut division.left), extended);
    }
}

pub(super) fn get_scale(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        _ => None,
    }
}

/// The decimal type with `min_scale` fraction digits. `None` for other types, and if it already has them.
fn extend_scale(data_type: &DataType, min_scale: i8) -> Option<DataType> {
    let extend = |precision: u8, scale: i8| precision.saturating_add(min_scale.abs_diff(scale));
    match *data_type {
        DataType::Decimal128(precision, scale) if scale < min_scale => {
            Some(DataType::Decimal128(extend(precision, scale).min(DECIMAL128_MAX_PRECISION), min_scale))
        }
        DataType::Decimal256(precision, scale) if scale < min_scale => {
            Some(DataType::Decimal256(extend(precision, scale).min(DECIMAL256_MAX_PRECISION), min_scale))
        }
        _ => None,
    }
}

/// Unifies the numbers in every node of `plan`. It must run before DataFusion's type coercion.
pub(crate) fn unify_plan_numbers(plan: LogicalPlan) -> Result<LogicalPlan> {
    // Once a type has changed, the schemas above it are stale.
    let mut has_changed = false;
    let unify_node = |mut node: LogicalPlan| {
        let schema = merge_schema(&node.inputs());
        match &mut node {
            LogicalPlan::Union(union) => has_changed |= unify_union(union, has_changed)?,
            LogicalPlan::Join(join) => {
                for (left, right) in &mut join.on {
                    has_changed |= unify_pair(left, right, &schema)?;
                }
            }
            _ => {}
        }
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| {
            if !expr.exists(|part| Ok(combines_values(part)))? {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(expr.transform_up(|part| unify_expr(part, &schema))?.update_data(|expr| name.restore(expr)))
        })?;
        has_changed |= node.transformed;
        if has_changed { node.data.recompute_schema().map(Transformed::yes) } else { Ok(node) }
    };
    plan.transform_up_with_subqueries(unify_node).data()
}

/// The same for one expression.
pub(crate) fn unify_numbers(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|part| unify_expr(part, schema)).data()
}

fn combines_values(expr: &Expr) -> bool {
    !matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Alias(_) | Expr::Cast(_))
}

fn unify_expr(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let has_changed = match &mut expr {
        Expr::BinaryExpr(binary) if is_numeric_operator(binary.op) => {
            unify_pair(&mut binary.left, &mut binary.right, schema)?
        }
        Expr::Between(between) => unify(vec![&mut *between.expr, &mut *between.low, &mut *between.high], schema)?,
        Expr::InList(list) => unify([&mut *list.expr].into_iter().chain(&mut list.list).collect(), schema)?,
        Expr::ScalarFunction(call) if UNIFYING_FUNCTIONS.contains(&call.func.name()) => {
            unify(call.args.iter_mut().collect(), schema)?
        }
        // The mean of the two middle values has one more digit, which DataFusion would truncate.
        Expr::AggregateFunction(call) if call.func.name() == "median" => {
            let extend = |value: &mut Expr| {
                let data_type = value.get_type(schema).ok()?;
                let extended = extend_scale(&data_type, get_scale(&data_type)?.saturating_add(1))?;
                *value = cast(std::mem::take(value), extended);
                Some(())
            };
            call.params.args.first_mut().and_then(extend).is_some()
        }
        Expr::Case(case) => {
            let (mut tests, mut results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
            results.extend(case.else_expr.as_deref_mut());
            // Beside a text result, DataFusion prints a number.
            results.retain(|result| result.get_type(schema).is_ok_and(|data_type| data_type.is_numeric()));
            let has_changed_tests = match case.expr.as_deref_mut() {
                Some(operand) => {
                    tests.push(operand);
                    unify(tests, schema)?
                }
                None => false,
            };
            unify(results, schema)? || has_changed_tests
        }
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. }) => {
            let selected = subquery.subquery.schema().fields().first().map(|field| field.data_type().clone());
            match (expr.get_type(schema), selected) {
                (Ok(own), Some(selected)) if own.is_floating() && selected.is_decimal() => {
                    *subquery = cast_subquery(subquery.clone(), &DataType::Float64)?;
                    true
                }
                (Ok(own), Some(selected)) if own.is_decimal() && selected.is_floating() => {
                    convert_operand(expr, DataType::Float64)?;
                    true
                }
                _ => false,
            }
        }
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, has_changed))
}

fn is_numeric_operator(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    operator.is_numerical_operators()
        || matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn unify_pair(left: &mut Expr, right: &mut Expr, schema: &DFSchema) -> Result<bool> {
    // The type of the left operand costs as much as a chain of operators is long.
    let can_matter = |data_type: DataType| data_type.is_decimal() || data_type.is_floating() || data_type.is_string();
    if right.get_type(schema).is_ok_and(can_matter) { unify(vec![left, right], schema) } else { Ok(false) }
}

/// Converts the decimals among `operands`, which get one type. Returns whether any has changed.
fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> Result<bool> {
    // DataFusion reports an operand without a type.
    let types: Vec<DataType> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    let has_float = types.iter().any(DataType::is_floating);
    let has_decimal_256 = types.iter().any(|data_type| matches!(data_type, DataType::Decimal256(..)));
    // Text would be rounded to the scale of a decimal literal.
    let mut typed_operands = operands.iter().zip(&types);
    let has_text_value =
        typed_operands.any(|(operand, data_type)| data_type.is_string() && operand.as_literal().is_none());
    let mut has_changed = false;
    for (operand, data_type) in operands.into_iter().zip(types) {
        let target = match data_type {
            _ if !data_type.is_decimal() => continue,
            _ if has_float || (has_text_value && operand.as_literal().is_some()) => DataType::Float64,
            // DataFusion would also give it the other operand's scale, which a product then has twice.
            DataType::Decimal128(precision, scale) if has_decimal_256 => DataType::Decimal256(precision, scale),
            _ => continue,
        };
        convert_operand(operand, target)?;
        has_changed = true;
    }
    Ok(has_changed)
}

fn convert_operand(operand: &mut Expr, target: DataType) -> Result<()> {
    *operand = match std::mem::take(operand) {
        Expr::Literal(value, metadata) => {
            Expr::Literal(ScalarValue::try_from_array(&convert_numbers(&value.to_array()?, &target)?, 0)?, metadata)
        }
        other => cast(other, target),
    };
    Ok(())
}

/// Converts each decimal column of which another input has a float. `is_stale` says that an input may have changed.
fn unify_union(union: &mut Union, is_stale: bool) -> Result<bool> {
    let has_float = |index: usize| {
        let mut fields = union.inputs.iter().filter_map(|input| input.schema().fields().get(index));
        fields.any(|field| field.data_type().is_floating())
    };
    let float_columns: Vec<bool> = (0..union.schema.fields().len()).map(has_float).collect();
    let mut has_changed = false;
    for input in &mut union.inputs {
        let fields = input.schema().fields().iter().zip(&float_columns);
        let is_converted: Vec<bool> =
            fields.map(|(field, is_float)| *is_float && field.data_type().is_decimal()).collect();
        if is_converted.contains(&true) {
            let exprs = input.schema().columns().into_iter().zip(is_converted).map(|(column, is_converted)| {
                let expr = Expr::Column(column.clone());
                if is_converted {
                    cast(expr, DataType::Float64).alias_qualified(column.relation, column.name)
                } else {
                    expr
                }
            });
            *input = Arc::new(LogicalPlan::Projection(Projection::try_new(exprs.collect(), Arc::clone(input))?));
            has_changed = true;
        }
    }
    if has_changed || is_stale {
        // DataFusion coerces the inputs to a type that also holds the one in this schema.
        let first_types = union.inputs.first().into_iter().flat_map(|input| input.schema().fields());
        let fields = union.schema.iter().zip(first_types).map(|((relation, field), first)| {
            (relation.cloned(), Arc::new(field.as_ref().clone().with_data_type(first.data_type().clone())))
        });
        union.schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
    }
    Ok(has_changed)
}
