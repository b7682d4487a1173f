//! Translates the `SET` clause of an `UPDATE`.
//!
//! An expression is sent only if the server computes DataFusion's value or fails. The exception is an integer that
//! DataFusion would wrap around: the server gets the true result, and fails if the column cannot hold it.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator};

use super::rows::Rows;
use super::target::Target;
use super::timestamps::build_assigned_value;
use crate::client::quote;
use crate::error::Result;
use crate::types::{ColumnType, TextKind, decimal_text, timestamp_sql, widens_to};

/// The most digits after the point that MySQL computes with.
const MAX_SCALE: i8 = 30;
const MAX_DEPTH: usize = 64;

pub(super) fn set_clause(target: &Target, schema: &DFSchema, mut pending: Vec<(&str, Expr)>) -> Result<String> {
    let refusal = |reason: String| {
        target.refusal("update", format!("{reason}; use REPLACE INTO with a SELECT that computes the new values"))
    };
    let mut terms = Vec::new();
    // The server lets each assignment see those before it, so a column is assigned after all that read it.
    // A view may have one column under two names.
    while !pending.is_empty() {
        let is_read = |name: &str| {
            pending.iter().any(|(other, value)| {
                *other != name && value.column_refs().iter().any(|column| column.name == name || target.table.is_view)
            })
        };
        let next = pending
            .iter()
            .position(|(name, _)| !is_read(name))
            .ok_or_else(|| refusal("MySQL cannot swap columns, nor compute two of a view".to_owned()))?;
        let (name, value) = pending.remove(next);
        let column =
            target.column(name).ok_or_else(|| target.refusal("update", format!("`{name}` is a metadata column")))?;
        let sql = match value.as_literal() {
            Some(literal) => {
                let mut rows =
                    Rows::try_new(target, &[column], &RecordBatch::try_from_iter([(name, literal.to_array()?)])?)?;
                match rows.get_local_instant(0, 0)?.filter(|_| rows.is_unix_time(0)) {
                    Some(micros) => {
                        build_assigned_value(&target.table, rows.column(0), &timestamp_sql::format_seconds(micros))
                    }
                    None => rows.literal(0, 0)?,
                }
            }
            None if value.try_as_col().is_some_and(|source| source.name == name) => quote::identifier(name),
            None => {
                let computed = Translator { target, schema }.stored(&value, column);
                computed.ok_or_else(|| refusal(format!("MySQL might not compute {value} as DataFusion does")))?
            }
        };
        terms.push(format!("{} = {sql}", quote::identifier(name)));
    }
    // `SET a = a` changes nothing, but counts the rows.
    let unchanged = target
        .table
        .columns
        .iter()
        .find(|column| !column.is_generated())
        .map(|column| format!("{0} = {0}", column.quoted()));
    Ok(if terms.is_empty() { unchanged.unwrap_or_default() } else { quote::list(terms) })
}

struct Translator<'a> {
    target: &'a Target,
    schema: &'a DFSchema,
}

impl Translator<'_> {
    /// The value for a column. The server checks its range as it stores it, so a narrowing cast need not be sent.
    fn stored(&self, value: &Expr, column: usize) -> Option<String> {
        let column = &self.target.table.columns[column];
        let uncast = if let Expr::Cast(cast) = value { cast.expr.as_ref() } else { value };
        let source = uncast.get_type(self.schema).ok()?;
        match &column.column_type {
            ColumnType::Integer { .. } if source.is_integer() => self.value(uncast, 0),
            ColumnType::Integer { .. } if source.is_decimal() => Some(format!("ROUND({})", self.value(uncast, 0)?)),
            ColumnType::Float { double: true, .. } if source.is_decimal() => {
                Some(format!("({} * 1e0)", self.value(uncast, 0)?))
            }
            // Both round halves away from zero.
            ColumnType::Decimal { scale, .. } if source.is_integer() || source.is_decimal() => {
                Some(format!("ROUND({}, {scale})", self.value(uncast, 0)?))
            }
            // The server has its own reading of numbers in the first three, and of NULL in the last.
            ColumnType::Year | ColumnType::Flag => None,
            ColumnType::Text(text) if text.kind != TextKind::Plain => None,
            // It would cut white space off in silence, and fails once that is followed by more.
            ColumnType::Text(text) => {
                let value = self.value(value, 0)?;
                let kept =
                    if column.declared_type.starts_with("char") { format!("RTRIM({value})") } else { value.clone() };
                let length = if column.is_limited_in_utf8_bytes() { "LENGTH" } else { "CHAR_LENGTH" };
                Some(format!("IF({length}({kept}) > {}, CONCAT({value}, '.'), {value})", text.max_chars))
            }
            ColumnType::Timestamp { .. } if !column.nullable => None,
            ColumnType::Timestamp { .. } if !self.target.table.time_zone.is_utc() => {
                Some(build_assigned_value(&self.target.table, column, &self.value(value, 0)?))
            }
            _ => self.value(value, 0),
        }
    }

    fn value(&self, expr: &Expr, depth: usize) -> Option<String> {
        let data_type = expr.get_type(self.schema).ok().filter(|_| depth < MAX_DEPTH)?;
        let nested = |inner: &Expr| self.value(inner, depth + 1);
        match expr {
            Expr::Column(column) => self.column(expr, &column.name),
            Expr::Literal(value, _) => literal(value),
            Expr::Negative(inner) if data_type.is_numeric() => Some(format!("(-({}))", nested(inner)?)),
            Expr::Cast(Cast { expr: inner, .. }) => {
                let from = inner.get_type(self.schema).ok()?;
                match widens_to(&from, &data_type) {
                    true if data_type == DataType::Float64 => Some(format!("({} * 1e0)", nested(inner)?)),
                    true if data_type.is_numeric() => nested(inner),
                    _ => nested(inner).filter(|_| from.is_string() && data_type.is_string()),
                }
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) if data_type.is_string() => {
                Some(format!("CONCAT({}, {})", nested(left)?, nested(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                Some(format!("({} {} {})", nested(left)?, arithmetic(*op, &data_type, right)?, nested(right)?))
            }
            Expr::Case(Case { expr: None, when_then_expr, else_expr }) => {
                let branch = |(when, then): &(Box<Expr>, Box<Expr>)| {
                    Some(format!("WHEN {} THEN {} ", self.target.source.exact_condition(when)?, nested(then)?))
                };
                let branches: String = when_then_expr.iter().map(branch).collect::<Option<_>>()?;
                Some(format!(
                    "CASE {branches}ELSE {} END",
                    else_expr.as_deref().map_or(Some("NULL".to_owned()), nested)?
                ))
            }
            _ => None,
        }
    }

    fn column(&self, expr: &Expr, name: &str) -> Option<String> {
        let column = &self.target.table.columns[self.target.column(name)?];
        let name = column.quoted();
        match &column.column_type {
            // Or a difference below zero would be an error.
            ColumnType::Integer { unsigned: true, .. } => Some(format!("CAST({name} AS DECIMAL(20))")),
            // A view's expression has more digits than it shows.
            ColumnType::Decimal { .. } | ColumnType::Float { .. } if self.target.table.is_view => None,
            ColumnType::Integer { .. } | ColumnType::Decimal { .. } | ColumnType::Float { rounded: false, .. } => {
                Some(name)
            }
            ColumnType::Binary { .. } | ColumnType::Time { .. } => Some(name),
            ColumnType::Text(_) => Some(format!("CONVERT({name} USING utf8mb4)")),
            ColumnType::Timestamp { .. } if self.target.table.has_ambiguous_timestamps() => None,
            // Outside UTC, an expression of this type is a Unix time.
            ColumnType::Timestamp { .. } if !self.target.table.time_zone.is_utc() => {
                Some(format!("NULLIF(UNIX_TIMESTAMP({name}), 0)"))
            }
            dated if dated.has_date() => {
                Some(format!("IF({}, {name}, NULL)", self.target.source.exact_condition(&expr.clone().is_not_null())?))
            }
            _ => None,
        }
    }
}

/// MySQL's operator for a result of this type.
fn arithmetic(operator: Operator, result: &DataType, right: &Expr) -> Option<&'static str> {
    // By zero, the server's quotient is NULL.
    let is_safe_divisor = right
        .as_literal()
        .and_then(|divisor| divisor.cast_to(&DataType::Float64).ok())
        .is_some_and(|divisor| matches!(divisor, ScalarValue::Float64(Some(divisor)) if divisor != 0.0));
    let is_exact =
        result.is_integer() || *result == DataType::Float64 || matches!(result, DataType::Decimal128(_, ..=MAX_SCALE));
    match operator {
        Operator::Plus if is_exact => Some("+"),
        Operator::Minus if is_exact => Some("-"),
        Operator::Multiply if is_exact => Some("*"),
        Operator::Divide if is_safe_divisor && result.is_integer() => Some("DIV"),
        Operator::Divide if is_safe_divisor && *result == DataType::Float64 => Some("/"),
        Operator::Modulo if is_safe_divisor && result.is_integer() => Some("%"),
        _ => None,
    }
}

fn literal(value: &ScalarValue) -> Option<String> {
    match value {
        _ if value.is_null() => Some("NULL".to_owned()),
        // With a point it is a decimal, and never unsigned.
        ScalarValue::UInt64(Some(large)) if i64::try_from(*large).is_err() => Some(format!("{large}.0")),
        _ if value.data_type().is_integer() => Some(value.to_string()),
        ScalarValue::Decimal128(Some(unscaled), _, scale @ 0..=MAX_SCALE) => {
            Some(decimal_text(i256::from_i128(*unscaled), *scale))
        }
        ScalarValue::Float64(Some(number)) => number.is_finite().then(|| format!("{number:e}")),
        text => Some(quote::text(text.try_as_str()??)),
    }
}
