//! Restores the digits of a literal that a plain context has read as a float and then cast to a decimal.
//!
//! There `price = 129.95` reaches a provider as `CAST(price AS DECIMAL(30, 15)) = 129.949999999999984`. Such a value is
//! recognized as the cast of a float with few digits, and is replaced with those digits.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable};

use super::numbers::get_scale;
use crate::error::Error;

/// The least scale of the decimal to which DataFusion casts a float.
const FLOAT_CAST_SCALE: i8 = 15;
/// From this scale on, a decimal equals the cast of a short float by chance in fewer than one in a billion cases.
const UNAMBIGUOUS_SCALE: i8 = 24;
/// A float preserves this many significant digits.
const FLOAT_DIGITS: usize = f64::DIGITS as usize;

/// Whether [`restore_float_literals`] may change or reject `filter`, so that the provider must apply it.
pub(super) fn has_float_literal(filter: &Expr) -> bool {
    filter.exists(|expr| Ok(expr.as_literal().and_then(find_float).is_some())).unwrap_or(false)
}

/// Returns `filters` with the literals as they were written. Fails where their digits cannot be known.
pub(super) fn restore_float_literals(filters: &[Expr], schema: &SchemaRef, session: &dyn Session) -> Result<Vec<Expr>> {
    if session.config_options().sql_parser.parse_float_as_decimal || !filters.iter().any(has_float_literal) {
        return Ok(filters.to_vec());
    }
    let schema = &DFSchema::try_from(Arc::clone(schema))?;
    let restore_comparison = |mut expr: Expr| {
        let (operand, literals): (&Expr, Vec<&mut Expr>) = match &mut expr {
            Expr::BinaryExpr(binary) if binary.op.swap().is_some() => match binary.left.as_literal() {
                Some(_) => (&binary.right, vec![&mut *binary.left]),
                None => (&binary.left, vec![&mut *binary.right]),
            },
            Expr::InList(list) => (&list.expr, list.list.iter_mut().collect()),
            _ => return Ok(Transformed::no(expr)),
        };
        literals.into_iter().try_for_each(|literal| restore_literal(literal, operand, schema))?;
        Ok(Transformed::yes(expr))
    };
    filters.iter().map(|filter| filter.clone().transform_up(restore_comparison).data()).collect()
}

fn restore_literal(literal: &mut Expr, operand: &Expr, schema: &DFSchema) -> Result<()> {
    let Expr::Literal(value, _) = literal else { return Ok(()) };
    let Some(float) = find_float(value) else { return Ok(()) };
    let uncast = if let Expr::Cast(cast) = operand { &cast.expr } else { operand };
    let Some(operand_scale) = get_scale(&uncast.get_type(schema)?) else { return Ok(()) };
    let is_recoverable = match operand_scale {
        // A float of that magnitude must tell two adjacent values of the operand apart.
        ..FLOAT_CAST_SCALE => {
            count_digits(float) <= FLOAT_DIGITS
                || float.abs() < 10_f64.powi(FLOAT_DIGITS as i32 - i32::from(operand_scale))
        }
        // The literal may be an exact value of the operand's type.
        _ if count_digits(float) > FLOAT_DIGITS => return Ok(()),
        _ => operand_scale >= UNAMBIGUOUS_SCALE,
    };
    if !is_recoverable {
        let hint = "this context reads a number with a fraction as a float, which changes its digits; \
                    run SET datafusion.sql_parser.parse_float_as_decimal = true, or use MySqlSession";
        return Err(Error::refused(format!("compare the decimal {uncast} with {float} exactly"), hint).into());
    }
    *value = ScalarValue::from(float.to_string()).cast_to(&value.data_type())?;
    Ok(())
}

/// The float with the fewest digits whose cast is `value`, unless its digits are those of `value`.
fn find_float(value: &ScalarValue) -> Option<f64> {
    let data_type = value.data_type();
    get_scale(&data_type).filter(|scale| *scale >= FLOAT_CAST_SCALE)?;
    let ScalarValue::Utf8(Some(digits)) = value.cast_to(&DataType::Utf8).ok()? else { return None };
    let nearest: f64 = digits.parse().ok()?;
    let (below, above) = (nearest.next_down(), nearest.next_up());
    let casts_to_value = |source: ScalarValue| source.cast_to(&data_type).is_ok_and(|cast| cast == *value);
    let candidates = [nearest, below, above, below.next_down(), above.next_up()].into_iter();
    let float = candidates.filter(|float| casts_to_value((*float).into())).min_by_key(|float| count_digits(*float))?;
    (!casts_to_value(float.to_string().into())).then_some(float)
}

fn count_digits(float: f64) -> usize {
    format!("{float:e}").bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count()
}
