//! Keeps a statement's numbers and assignments from changing their meaning on the way through DataFusion's planner.

use datafusion::arrow::datatypes::{DECIMAL256_MAX_PRECISION, Field, Schema};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, DataType, ExactNumberInfo, Expr, ObjectName, SelectItem, SetExpr, Statement,
    TableFactor, TableObject, Value, Values,
};

use super::query::Known;
use super::respelling::{build_case, cast};
use super::walk::standard;
use crate::catalog::MySqlTable;
use crate::error::{Error, Result};

pub(super) const DOUBLE: DataType = DataType::Double(ExactNumberInfo::None);

pub(super) fn keep_values_exact(statement: &mut DataFusionStatement, known: &Known) -> Result<()> {
    let schema_of =
        |name: &ObjectName| known.get(name).filter(|table| table.is::<MySqlTable>()).map(|table| table.schema());
    match standard(statement) {
        Some(Statement::Insert(insert)) => {
            let TableObject::TableName(name) = &insert.table else { return Ok(()) };
            let (Some(schema), Some(source)) = (schema_of(name), &mut insert.source) else { return Ok(()) };
            let fields: Vec<_> = match insert.columns.as_slice() {
                [] => schema.fields().iter().map(|field| Some(field.as_ref())).collect(),
                listed => listed.iter().map(|column| field_of(&schema, column)).collect(),
            };
            fit_rows(&mut source.body, &fields)
        }
        Some(Statement::Update(update)) => {
            let TableFactor::Table { name, .. } = &update.table.relation else { return Ok(()) };
            let Some(schema) = schema_of(name) else { return Ok(()) };
            for Assignment { target, value } in &mut update.assignments {
                if let AssignmentTarget::ColumnName(column) = target {
                    fit(value, field_of(&schema, column))?;
                    keep_assigned(value);
                }
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// DataFusion would take the number for a count of days or microseconds, and MySQL for digits such as 20240131.
pub(super) fn number_for_time(column: &str) -> Error {
    Error::refused(format!("write a number to `{column}`"), "give the date or time as text, or use to_timestamp")
}

fn field_of<'a>(schema: &'a Schema, column: &ObjectName) -> Option<&'a Field> {
    schema.field_with_name(&column.0.last()?.as_ident()?.value).ok()
}

fn fit_rows(source: &mut SetExpr, fields: &[Option<&Field>]) -> Result<()> {
    match source {
        SetExpr::Values(values) => {
            let mut cells = values.rows.iter_mut().flat_map(|row| row.content.iter_mut().zip(fields));
            cells.try_for_each(|(value, field)| fit(value, *field))
        }
        SetExpr::Select(select) => {
            let before_wildcard = select.projection.iter_mut().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                _ => None,
            });
            // Any other expression may have to match one in GROUP BY.
            let mut numbers = before_wildcard.zip(fields).filter(|(value, _)| digits_of(value).is_some());
            numbers.try_for_each(|(value, field)| fit(value, *field))
        }
        SetExpr::SetOperation { left, right, .. } => fit_rows(left, fields).and(fit_rows(right, fields)),
        SetExpr::Query(query) => fit_rows(&mut query.body, fields),
        _ => Ok(()),
    }
}

fn fit(value: &mut Expr, field: Option<&Field>) -> Result<()> {
    match field {
        Some(field) if field.data_type().is_temporal() && digits_of(value).is_some() => {
            Err(number_for_time(field.name()))
        }
        _ => Ok(()),
    }
}

/// `SET a = a` stops `ON UPDATE CURRENT_TIMESTAMP`, but in a plan it looks like a column that is not assigned.
fn keep_assigned(value: &mut Expr) {
    if matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
        *value = build_case(Expr::value(Value::Boolean(true)), value, None);
    }
}

fn digits_of(value: &Expr) -> Option<&str> {
    match value {
        Expr::Value(literal) => match &literal.value {
            Value::Number(digits, _) => Some(digits),
            _ => None,
        },
        Expr::UnaryOp { expr, .. } | Expr::Nested(expr) => digits_of(expr),
        _ => None,
    }
}

/// Turns a number with an exponent, or with more digits than a decimal has, into a float, which it is in MySQL.
pub(super) fn read_float_literal(expr: &mut Expr) {
    if matches!(expr, Expr::Value(_)) && digits_of(expr).is_some_and(is_float_literal) {
        let text = Expr::value(Value::SingleQuotedString(expr.to_string().replace('_', "")));
        *expr = cast(text, DOUBLE);
    }
}

fn is_float_literal(digits: &str) -> bool {
    digits.contains(['e', 'E']) || digits.bytes().filter(u8::is_ascii_digit).count() > DECIMAL256_MAX_PRECISION.into()
}

/// Turns each number into a float if another in its column of `values` is one. DataFusion would do the reverse.
pub(super) fn unify_float_literals(values: &mut Values) {
    for index in 0..values.rows.first().map_or(0, |row| row.content.len()) {
        let mut column = values.rows.iter().filter_map(|row| row.content.get(index));
        if column.any(|value| digits_of(value).is_some_and(is_float_literal)) {
            let column = values.rows.iter_mut().filter_map(|row| row.content.get_mut(index));
            for value in column.filter(|value| digits_of(value).is_some()) {
                *value = cast(value.clone(), DOUBLE);
            }
        }
    }
}
