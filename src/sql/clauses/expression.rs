//! The clauses of an expression.

use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    Array, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, Interval, LambdaFunction, LambdaFunctionParameter, TypedString,
    UnaryOperator, Value, VisitorMut, WindowSpec, WindowType,
};

use super::{break_on_error, reject_any, reject_if, unsupported};
use crate::error::{Error, Result};
use crate::sql::walk::walk;

const USE_DATAFUSION_SYNTAX: &str = "use DataFusion's functions and operators";

pub(super) fn check_expression(expr: &Expr) -> Result<()> {
    match expr {
        Expr::Function(function) => check_function(function),
        Expr::Trim { trim_where: _, trim_what: _, expr: _, trim_characters } => {
            let has_several = trim_characters.as_ref().is_some_and(|characters| characters.len() > 1);
            reject_if(has_several, "TRIM with more than two arguments", "put all characters in one string")
        }
        Expr::Lambda(LambdaFunction { params, body: _, syntax: _ }) => {
            let has_type = params.iter().any(|LambdaFunctionParameter { name: _, data_type }| data_type.is_some());
            reject_if(has_type, "the type of a lambda parameter", "use CAST")
        }
        Expr::Interval(Interval {
            value: _,
            leading_field: _,
            leading_precision,
            last_field,
            fractional_seconds_precision,
        }) if leading_precision.is_some() || last_field.is_some() || fractional_seconds_precision.is_some() => {
            Err(unsupported(expr, "write the units in the text, as in INTERVAL '1 hour 30 minutes'"))
        }
        Expr::Value(literal) => match literal.value {
            Value::Number(..)
            | Value::SingleQuotedString(_)
            | Value::DoubleQuotedString(_)
            | Value::DollarQuotedString(_)
            | Value::EscapedStringLiteral(_)
            | Value::HexStringLiteral(_)
            | Value::Boolean(_)
            | Value::Null
            | Value::Placeholder(_) => Ok(()),
            _ => Err(unsupported("the prefix of a string literal", "write the text in single quotes")),
        },
        Expr::RLike { .. } => Err(unsupported("REGEXP or RLIKE", "use the operator ~ or regexp_like")),
        Expr::Collate { .. } => Err(unsupported("COLLATE", "text is compared by its bytes, so use lower or ILIKE")),
        Expr::Convert { .. } => Err(unsupported("CONVERT", "use CAST")),
        Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::CompoundFieldAccess { root: _, access_chain: _ }
        | Expr::JsonAccess { value: _, path: _ }
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsUnknown(_)
        | Expr::IsNotUnknown(_)
        | Expr::IsDistinctFrom(_, _)
        | Expr::IsNotDistinctFrom(_, _)
        | Expr::InList { expr: _, list: _, negated: _ }
        | Expr::InSubquery { expr: _, subquery: _, negated: _ }
        | Expr::Between { expr: _, negated: _, low: _, high: _ }
        | Expr::BinaryOp { left: _, op: _, right: _ }
        | Expr::Like { negated: _, any: _, expr: _, pattern: _, escape_char: _ }
        | Expr::ILike { negated: _, any: _, expr: _, pattern: _, escape_char: _ }
        | Expr::SimilarTo { negated: _, expr: _, pattern: _, escape_char: _ }
        | Expr::AnyOp { left: _, compare_op: _, right: _, is_some: _ }
        | Expr::AllOp { left: _, compare_op: _, right: _ }
        | Expr::UnaryOp { op: UnaryOperator::Not | UnaryOperator::Plus | UnaryOperator::Minus, expr: _ }
        | Expr::Cast { kind: _, expr: _, data_type: _, array: _, format: _ }
        | Expr::AtTimeZone { timestamp: _, time_zone: _ }
        | Expr::Extract { field: _, syntax: _, expr: _ }
        | Expr::Ceil { expr: _, field: _ }
        | Expr::Floor { expr: _, field: _ }
        | Expr::Position { expr: _, r#in: _ }
        | Expr::Substring { expr: _, substring_from: _, substring_for: _, special: _, shorthand: _ }
        | Expr::Overlay { expr: _, overlay_what: _, overlay_from: _, overlay_for: _ }
        | Expr::Nested(_)
        | Expr::TypedString(TypedString { data_type: _, value: _, uses_odbc_syntax: _ })
        | Expr::Case { case_token: _, end_token: _, operand: _, conditions: _, else_result: _ }
        | Expr::Exists { subquery: _, negated: _ }
        | Expr::Subquery(_)
        | Expr::GroupingSets(_)
        | Expr::Cube(_)
        | Expr::Rollup(_)
        | Expr::Tuple(_)
        | Expr::Struct { values: _, fields: _ }
        | Expr::Named { expr: _, name: _ }
        | Expr::Dictionary(_)
        | Expr::Map(_)
        | Expr::Array(Array { elem: _, named: _ })
        | Expr::Interval(_)
        | Expr::Wildcard(_)
        | Expr::QualifiedWildcard(_, _) => Ok(()),
        other => Err(unsupported(other, USE_DATAFUSION_SYNTAX)),
    }
}

/// The fields that depend on the kind of function are left to [`check_function_modifiers`].
fn check_function(function: &Function) -> Result<()> {
    let Function { name, uses_odbc_syntax: _, parameters, args, filter: _, null_treatment: _, over, within_group: _ } =
        function;
    reject_any([(*parameters != FunctionArguments::None, "a second argument list")])?;
    match args {
        FunctionArguments::None => {}
        FunctionArguments::Subquery(_) => {
            return Err(unsupported(format_args!("{name}(SELECT ...)"), "use array_agg in a subquery"));
        }
        FunctionArguments::List(FunctionArgumentList { duplicate_treatment: _, args, clauses: _ }) => {
            let has_options =
                |arg: &FunctionArg| matches!(arg, FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(_)));
            reject_if(args.iter().any(has_options), "* with options as an argument", "list the columns")?;
        }
    }
    match over {
        Some(WindowType::WindowSpec(window)) => check_window(window),
        Some(WindowType::NamedWindow(_)) | None => Ok(()),
    }
}

pub(super) fn check_window(window: &WindowSpec) -> Result<()> {
    let WindowSpec { window_name, partition_by: _, order_by: _, window_frame: _ } = window;
    reject_if(window_name.is_some(), "a window that extends a named window", "write OVER name, or the whole window")
}

/// Fails if a function has a clause that only an aggregate or a window function of `state` can have.
pub(in crate::sql) fn check_function_modifiers(statement: &mut Statement, state: &SessionState) -> Result<()> {
    walk(statement, &mut ModifierChecker(Some(state))).continue_ok()
}

/// Without a state, every function is scalar.
pub(super) struct ModifierChecker<'a>(pub(super) Option<&'a SessionState>);

impl ModifierChecker<'_> {
    fn check_modifiers(&self, function: &Function) -> Result<()> {
        let (is_distinct, clauses) = match &function.args {
            FunctionArguments::List(list) => {
                (list.duplicate_treatment == Some(DuplicateTreatment::Distinct), list.clauses.as_slice())
            }
            _ => (false, [].as_slice()),
        };
        let is_null_treatment = |clause| matches!(clause, &FunctionArgumentClause::IgnoreOrRespectNulls(_));
        let aggregate_modifiers = [
            (is_distinct, "DISTINCT"),
            (function.filter.is_some(), "FILTER"),
            (!function.within_group.is_empty(), "WITHIN GROUP"),
            (!clauses.iter().all(is_null_treatment), "a clause after the arguments"),
        ];
        let window_modifiers = [
            (function.over.is_some(), "OVER"),
            (function.null_treatment.is_some() || clauses.iter().any(is_null_treatment), "IGNORE or RESPECT NULLS"),
        ];
        let Some((_, modifier)) = aggregate_modifiers.iter().chain(&window_modifiers).find(|(is_used, _)| *is_used)
        else {
            return Ok(());
        };
        let name = function.name.0.last().and_then(|part| part.as_ident()).map_or("", |name| &name.value);
        let is_allowed = |state: &SessionState, name: &str| {
            let is_window_call = function.over.is_some() && aggregate_modifiers.iter().all(|(is_used, _)| !is_used);
            state.aggregate_functions().contains_key(name)
                || (is_window_call && state.window_functions().contains_key(name))
        };
        if self.0.is_some_and(|state| is_allowed(state, name) || is_allowed(state, &name.to_lowercase())) {
            return Ok(());
        }
        Err(unsupported(format_args!("{modifier} in a call of {name}"), "that is not an aggregate function"))
    }
}

impl VisitorMut for ModifierChecker<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(function) => break_on_error(self.check_modifiers(function)),
            _ => ControlFlow::Continue(()),
        }
    }
}
