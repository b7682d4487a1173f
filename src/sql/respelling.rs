//! Rewrites the expressions of MySQL and Flink that DataFusion lacks, reads differently, or plans slowly.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    self, CaseWhen, CastKind, CharacterLength, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArgumentList, FunctionArguments, Ident, SetExpr, TableFactor, Value, VisitorMut, visit_expressions_mut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::flatten::{balance_chain, flatten_conditional};
use super::literals::{DOUBLE, read_float_literal, unify_float_literals};

#[derive(Default)]
pub(super) struct Respelling {
    /// In a job, DataFusion's clock would stand still at the start.
    pub(super) is_job: bool,
    /// In a pipeline, `LIKE` searches for a regular expression, and a comparison with NULL is false.
    pub(super) is_pipeline: bool,
}

pub(super) fn cast(value: Expr, data_type: ast::DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(value), data_type, array: false, format: None }
}

/// The arguments of a call, unless one is named or is a wildcard.
pub(super) fn get_plain_arguments(function: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else { return Some(Vec::new()) };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value),
        _ => None,
    });
    arguments.collect()
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(ast::Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(super) fn build_case(condition: Expr, then: &Expr, otherwise: Option<&Expr>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: vec![CaseWhen { condition, result: then.clone() }],
        else_result: otherwise.cloned().map(Box::new),
    }
}

/// The `n` of `CHAR(n)` or `VARCHAR(n)`.
fn get_text_length(data_type: &ast::DataType) -> Option<u64> {
    match data_type {
        ast::DataType::Char(Some(CharacterLength::IntegerLength { length, unit: _ }))
        | ast::DataType::Varchar(Some(CharacterLength::IntegerLength { length, unit: _ })) => Some(*length),
        _ => None,
    }
}

/// Flink CDC's functions in DataFusion's words, with the number of their arguments.
const IN_PIPELINES: [(&str, usize, &str); 10] = [
    ("regexp_replace", 3, "regexp_replace($1, $2, $3, 'g')"),
    ("year", 1, "date_part('year', $1)"),
    ("quarter", 1, "date_part('quarter', $1)"),
    ("month", 1, "date_part('month', $1)"),
    ("week", 1, "date_part('week', $1)"),
    ("dayofmonth", 1, "date_part('day', $1)"),
    ("hour", 1, "date_part('hour', $1)"),
    ("minute", 1, "date_part('minute', $1)"),
    ("second", 1, "date_part('second', $1)"),
    ("unix_timestamp", 0, "to_unixtime(proctime())"),
];

fn filled(template: &str, arguments: &[Expr]) -> Option<Expr> {
    let mut filled = Parser::new(&GenericDialect).try_with_sql(template).ok()?.parse_expr().ok()?;
    let _ = visit_expressions_mut(&mut filled, |expr| {
        if let Expr::Value(ast::ValueWithSpan { value: Value::Placeholder(name), .. }) = expr
            && let Some(argument) = name[1..].parse::<usize>().ok().and_then(|number| arguments.get(number - 1))
        {
            *expr = Expr::Nested(Box::new(argument.clone()));
        }
        ControlFlow::<()>::Continue(())
    });
    Some(filled)
}

impl Respelling {
    fn function(&self, function: &ast::Function) -> Option<Expr> {
        let name = function.name.to_string().to_ascii_lowercase();
        let is_ours = [
            "if",
            "nvl2",
            "date_format",
            "timestampdiff",
            "now",
            "current_timestamp",
            "localtimestamp",
            "current_date",
        ]
        .contains(&name.as_str());
        let template = IN_PIPELINES.iter().find(|(own, ..)| self.is_pipeline && *own == name);
        if !is_ours && template.is_none() {
            return None;
        }
        let arguments: Vec<Expr> = get_plain_arguments(function)?.into_iter().cloned().collect();
        let clock = || call("proctime", Vec::new());
        Some(match (name.as_str(), arguments.as_slice()) {
            ("if", [condition, then, otherwise]) => build_case(condition.clone(), then, Some(otherwise)),
            ("nvl2", [tested, then, otherwise]) => {
                build_case(Expr::IsNotNull(Box::new(Expr::Nested(Box::new(tested.clone())))), then, Some(otherwise))
            }
            // DataFusion's own patterns have a percent sign.
            ("date_format", [_, Expr::Value(pattern)]) if !pattern.to_string().contains('%') => {
                call("java_date_format", arguments)
            }
            ("timestampdiff", [Expr::Identifier(unit), from, to]) => call(
                "timestampdiff",
                vec![Expr::value(Value::SingleQuotedString(unit.value.clone())), from.clone(), to.clone()],
            ),
            ("now" | "current_timestamp" | "localtimestamp", []) if self.is_job => clock(),
            ("current_date", []) if self.is_job => cast(clock(), ast::DataType::Date),
            _ => return filled(template.filter(|(_, count, _)| *count == arguments.len())?.2, &arguments),
        })
    }
}

impl VisitorMut for Respelling {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Derived { subquery, .. } = factor
            && let SetExpr::Values(values) = subquery.body.as_mut()
        {
            unify_float_literals(values);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        balance_chain(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        use ast::BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, PGRegexMatch, PGRegexNotMatch};
        let is_true = |test: Expr| Expr::Nested(Box::new(Expr::IsTrue(Box::new(Expr::Nested(Box::new(test))))));
        let respelled = match &*expr {
            Expr::Function(function) => self.function(function),
            Expr::Substring { expr: text, substring_from: Some(start), substring_for: length, .. }
                if self.is_pipeline =>
            {
                let length = length
                    .as_deref()
                    .cloned()
                    .unwrap_or_else(|| Expr::value(Value::Number(i64::MAX.to_string(), false)));
                Some(call("flink_substring", vec![*text.clone(), *start.clone(), length]))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } if self.is_pipeline => {
                Some(is_true(Expr::BinaryOp {
                    left: expr.clone(),
                    op: if *negated { PGRegexNotMatch } else { PGRegexMatch },
                    right: pattern.clone(),
                }))
            }
            Expr::BinaryOp { op: Eq | NotEq | Lt | LtEq | Gt | GtEq, .. } if self.is_pipeline => {
                Some(is_true(expr.clone()))
            }
            // DataFusion ignores the length. So does Flink CDC, and a job must trace its keys through the cast.
            Expr::Cast { data_type, .. }
                if !self.is_job
                    && let Some(length) = get_text_length(data_type) =>
            {
                Some(call("left", vec![expr.clone(), Expr::value(Value::Number(length.to_string(), false))]))
            }
            _ => None,
        };
        respelled.into_iter().for_each(|respelled| *expr = respelled);
        // DataFusion ignores the precision.
        if let Expr::Cast { data_type, .. } = expr
            && matches!(data_type, ast::DataType::Float(ExactNumberInfo::Precision(bits)) if *bits > f32::MANTISSA_DIGITS.into())
        {
            *data_type = DOUBLE;
        }
        read_float_literal(expr);
        flatten_conditional(expr);
        ControlFlow::Continue(())
    }
}
