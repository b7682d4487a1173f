//! Translates DataFusion's filters for one shard.
//!
//! A translation holds for every row that the filter keeps. It is exact if it holds for no other. What cannot be
//! translated becomes "always, not exact", which is safe under `AND` and `OR`. It would not be under `NOT`, so each
//! step is told which outcome is `wanted`, true or false, and finds the rows with that outcome.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Between, BinaryExpr, Cast, Expr, Like, Operator};
use datafusion::physical_expr::create_physical_expr;

use super::condition::Condition;
use super::domain::Domain;
use super::operand::Operand;
use super::source::{Binding, Shard};
use super::text::Strings;
use crate::client::TimeZone;
use crate::options::MySqlOptions;

/// Deeper nesting stays local, so that the server's parser keeps within its stack.
const MAX_DEPTH: usize = 32;
/// A longer condition stays local, so that a query keeps within `max_allowed_packet` (4 MiB on 5.7).
const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Clone)]
pub(super) struct Translation {
    pub(super) condition: Condition,
    pub(super) exact: bool,
}

const LOCAL: Translation = Translation { condition: Condition::Always, exact: false };

pub(super) struct Translator<'a> {
    schema: &'a SchemaRef,
    shard: &'a Shard,
    options: &'a MySqlOptions,
    /// The zone of the session that evaluates the conditions.
    time_zone: &'a TimeZone,
}

/// A column of the table under casts, innermost first.
struct Reference<'a> {
    column: usize,
    operand: Operand<'a>,
    casts: Vec<DataType>,
}

impl<'a> Translator<'a> {
    pub(super) fn new(schema: &'a SchemaRef, shard: &'a Shard, options: &'a MySqlOptions) -> Self {
        Self { schema, shard, options, time_zone: shard.table.read_time_zone() }
    }

    /// For the conditions of an `UPDATE` or a `DELETE`, which always run in the server's zone.
    pub(super) fn for_write(self) -> Self {
        Self { time_zone: &self.shard.table.time_zone, ..self }
    }

    pub(super) fn translate(&self, filter: &Expr) -> Translation {
        match self.rows_where(filter, true, 0) {
            Translation { condition: Condition::Sql(sql), .. } if sql.len() > MAX_BYTES => LOCAL,
            translation => translation,
        }
    }

    /// The condition for the rows that pass all the filters.
    pub(super) fn conjunction<'e>(&self, filters: impl Iterator<Item = &'e Expr> + Clone) -> Condition {
        let conditions = filters.clone().map(|filter| self.translate(filter).condition);
        self.text_ranges(filters).and(Condition::all(conditions))
    }

    /// Whether the filter reads this column of the table and no other.
    pub(super) fn reads_only(&self, filter: &Expr, column: usize) -> bool {
        let is_column =
            |name: &str| self.schema.index_of(name).is_ok_and(|field| self.shard.column_of(field) == Some(column));
        filter.column_refs().iter().all(|reference| is_column(&reference.name))
    }

    /// The column that the filter sets equal to a literal.
    pub(super) fn equated_column(&self, filter: &Expr) -> Option<usize> {
        let (reference, operator, _) = self.column_and_literal(filter)?;
        (operator == Operator::Eq && reference.casts.is_empty()).then_some(reference.column)
    }

    fn rows_where(&self, expr: &Expr, wanted: bool, depth: usize) -> Translation {
        let nested = |inner: &Expr, wanted| self.rows_where(inner, wanted, depth + 1);
        // `IS TRUE` and its kin are never NULL: they are false for all the other rows.
        let two_valued = |inner: Translation, holds: bool| match inner {
            _ if holds == wanted => inner,
            Translation { condition, exact: true } => exact(condition.complement()),
            _ => LOCAL,
        };
        match expr {
            _ if depth > MAX_DEPTH => LOCAL,
            Expr::Not(inner) => nested(inner, !wanted),
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let terms = flatten(expr, *op);
                let (conditions, exacts): (Vec<_>, Vec<_>) =
                    terms.iter().map(|term| nested(term, wanted)).map(|t| (t.condition, t.exact)).unzip();
                let condition = match (op, wanted) {
                    (Operator::And, true) => self.text_ranges(terms.iter().copied()).and(Condition::all(conditions)),
                    (Operator::Or, false) => Condition::all(conditions),
                    _ => Condition::any(conditions),
                };
                Translation { exact: condition == Condition::Never || exacts.iter().all(|exact| *exact), condition }
            }
            Expr::Between(Between { expr, negated, low, high }) => {
                let (value, low, high) = (expr.as_ref().clone(), low.as_ref().clone(), high.as_ref().clone());
                nested(&value.clone().gt_eq(low).and(value.lt_eq(high)), wanted != *negated)
            }
            Expr::IsTrue(inner) => two_valued(nested(inner, true), true),
            Expr::IsNotTrue(inner) => two_valued(nested(inner, true), false),
            Expr::IsFalse(inner) => two_valued(nested(inner, false), true),
            Expr::IsNotFalse(inner) => two_valued(nested(inner, false), false),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::IsDistinctFrom | Operator::IsNotDistinctFrom),
                right,
            }) => {
                let same = match right.as_literal() {
                    Some(literal) if literal.is_null() => left.as_ref().clone().is_null(),
                    Some(_) => left.as_ref().clone().eq(right.as_ref().clone()),
                    None => return LOCAL,
                };
                two_valued(nested(&same, true), *op == Operator::IsNotDistinctFrom)
            }
            _ => match self.test(expr, wanted).or_else(|| self.constant(expr, wanted)) {
                Some(condition) => Translation { condition, exact: !self.compares_local_times(expr) },
                None => LOCAL,
            },
        }
    }

    fn compares_local_times(&self, test: &Expr) -> bool {
        let is_ambiguous = |column: &Column| {
            self.reference(&Expr::Column(column.clone())).is_some_and(|reference| reference.operand.is_ambiguous)
        };
        self.shard.table.has_ambiguous_timestamps()
            && !matches!(test, Expr::IsNull(_) | Expr::IsNotNull(_))
            && test.column_refs().into_iter().any(is_ambiguous)
    }

    /// A single test on a column of the table.
    fn test(&self, expr: &Expr, wanted: bool) -> Option<Condition> {
        match expr {
            Expr::Column(_) => self.compare(&self.reference(expr)?, Operator::Eq, &wanted.into()),
            Expr::IsNull(inner) | Expr::IsNotNull(inner) => {
                let Reference { operand, casts, .. } = self.reference(inner)?;
                let is_plain = casts.is_empty()
                    || Domain::new(operand, &casts).is_some()
                    || Strings::new(operand, &casts).is_some();
                is_plain.then(|| {
                    if wanted == matches!(expr, Expr::IsNull(_)) { operand.absent() } else { operand.present() }
                })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let outcome = |operator: Operator| if wanted { Some(operator) } else { operator.negate() };
                match self.column_and_literal(expr) {
                    Some((reference, operator, literal)) => self.compare(&reference, outcome(operator)?, literal),
                    None if is_comparison(*op) => {
                        compare_columns(&self.reference(left)?, outcome(*op)?, &self.reference(right)?)
                    }
                    None => None,
                }
            }
            Expr::InList(InList { expr, list, negated }) => {
                let literals: Vec<_> = list.iter().map(Expr::as_literal).collect::<Option<_>>()?;
                self.membership(&self.reference(expr)?, literals, wanted != *negated)
            }
            Expr::Like(Like { negated, expr, pattern, escape_char: None | Some('\\'), case_insensitive: false }) => {
                let Reference { operand, casts, .. } =
                    self.reference(expr).filter(|text| text.casts.iter().all(DataType::is_string))?;
                Strings::new(operand, &casts)?.like(pattern.as_literal()?.try_as_str()??, wanted != *negated)
            }
            _ => None,
        }
    }

    fn compare(
        &self,
        Reference { operand, casts, .. }: &Reference<'_>,
        operator: Operator,
        literal: &ScalarValue,
    ) -> Option<Condition> {
        match Domain::new(*operand, casts) {
            _ if literal.is_null() => Some(Condition::Never),
            Some(domain) => domain.compare(operator, literal),
            None => Strings::new(*operand, casts)?.compare(operator, literal),
        }
    }

    fn membership(
        &self,
        Reference { operand, casts, .. }: &Reference<'_>,
        mut literals: Vec<&ScalarValue>,
        wanted: bool,
    ) -> Option<Condition> {
        if literals.is_empty() || literals.iter().copied().any(is_float_zero) {
            return None;
        }
        let has_null = literals.iter().any(|literal| literal.is_null());
        literals.retain(|literal| !literal.is_null());
        match (Domain::new(*operand, casts), wanted) {
            _ if literals.is_empty() || (has_null && !wanted) => Some(Condition::Never),
            (Some(domain), true) => domain.any_of(&literals),
            (Some(domain), false) => domain.none_of(&literals),
            (None, true) => Strings::new(*operand, casts)?.any_of(&literals),
            (None, false) => Strings::new(*operand, casts)?.none_of(&literals),
        }
    }

    /// An index on text can serve a lower and an upper bound together, though neither alone.
    fn text_ranges<'e>(&self, filters: impl Iterator<Item = &'e Expr>) -> Condition {
        let mut bounds = BTreeMap::new();
        for (reference, operator, literal) in filters.filter_map(|filter| self.column_and_literal(filter)) {
            let (_, low, high) =
                bounds.entry((reference.column, reference.casts.clone())).or_insert((reference, None, None));
            match operator {
                Operator::Gt | Operator::GtEq => *low = Some(literal),
                Operator::Lt | Operator::LtEq => *high = Some(literal),
                _ => {}
            }
        }
        Condition::all(bounds.into_values().filter_map(|(reference, low, high)| {
            Some(Strings::new(reference.operand, &reference.casts)?.between(Some(low?), Some(high?)))
        }))
    }

    /// Lets DataFusion decide a test that reads nothing but constants of this shard, such as its name.
    fn constant(&self, expr: &Expr, wanted: bool) -> Option<Condition> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for column in expr.column_refs() {
            let (index, field) = self.schema.column_with_name(&column.name)?;
            let Binding::Constant(value) = &self.shard.bindings[index] else { return None };
            fields.push((column.relation.clone(), Arc::new(field.clone())));
            arrays.push(value.to_array().ok()?);
        }
        if expr.is_volatile() {
            return None;
        }
        let schema = DFSchema::new_with_metadata(fields, Default::default()).ok()?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let row = RecordBatch::try_new_with_options(Arc::<Schema>::clone(schema.inner()), arrays, &one_row).ok()?;
        let physical =
            create_physical_expr(expr, &schema, &ExecutionProps::new(), &PhysicalPlanningContext::default()).ok()?;
        let outcome = ScalarValue::try_from_array(&physical.evaluate(&row).ok()?.into_array(1).ok()?, 0).ok()?;
        Some(Condition::of(outcome == wanted.into()))
    }

    /// A comparison of a column with a literal, turned so that the column is on the left.
    fn column_and_literal<'e>(&self, expr: &'e Expr) -> Option<(Reference<'a>, Operator, &'e ScalarValue)> {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => match right.as_literal() {
                Some(literal) => Some((self.reference(left)?, *op, literal)),
                None => Some((self.reference(right)?, op.swap()?, left.as_literal()?)),
            },
            _ => None,
        }
    }

    fn reference(&self, expr: &Expr) -> Option<Reference<'a>> {
        match expr {
            Expr::Column(name) => {
                let (index, field) = self.schema.column_with_name(&name.name)?;
                let column = self.shard.column_of(index)?;
                let operand = Operand::in_zone(&self.shard.table, column, self.options, self.time_zone);
                let widened =
                    Some(field.data_type().clone()).filter(|merged| *merged != operand.column.column_type.arrow());
                Some(Reference { column, operand, casts: widened.into_iter().collect() })
            }
            Expr::Cast(Cast { expr, field }) => {
                let mut reference = self.reference(expr)?;
                reference.casts.push(field.data_type().clone());
                Some(reference)
            }
            _ => None,
        }
    }
}

/// Two columns of one type, or two integers, compare on the server as they do here.
fn compare_columns(left: &Reference<'_>, operator: Operator, right: &Reference<'_>) -> Option<Condition> {
    use crate::types::ColumnType::{Bit, Integer, Year};
    let is_integer = |side: &Reference<'_>| {
        matches!(side.operand.column.column_type, Integer { .. })
            && side.casts.iter().all(DataType::is_integer)
            && Domain::new(side.operand, &side.casts).is_some()
    };
    let (left_type, right_type) = (&left.operand.column.column_type, &right.operand.column.column_type);
    let is_plain =
        |side: &Reference<'_>| side.casts.is_empty() && !matches!(side.operand.column.column_type, Year | Bit { .. });
    let same_type = is_plain(left) && is_plain(right) && left_type.arrow() == right_type.arrow();
    if !(same_type || is_integer(left) && is_integer(right)) {
        return None;
    }
    let comparison =
        Condition::Sql(format!("{} {operator} {}", left.operand.comparable()?, right.operand.comparable()?));
    Some(if left_type.has_date() {
        Condition::all([comparison, left.operand.present(), right.operand.present()])
    } else {
        comparison
    })
}

/// DataFusion's IN may tell 0 from -0, which its `=` and the server do not.
pub(super) fn is_float_zero(literal: &ScalarValue) -> bool {
    matches!(literal, ScalarValue::Float32(Some(0.0)) | ScalarValue::Float64(Some(0.0)))
}

fn exact(condition: Condition) -> Translation {
    Translation { condition, exact: true }
}

fn is_comparison(operator: Operator) -> bool {
    matches!(operator, Operator::Eq | Operator::NotEq | Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

/// The terms of a chain of one operator, without recursion: generated SQL can chain thousands.
fn flatten(expr: &Expr, operator: Operator) -> Vec<&Expr> {
    let (mut terms, mut pending) = (Vec::new(), vec![expr]);
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if *op == operator => {
                pending.extend([right.as_ref(), left.as_ref()])
            }
            term => terms.push(term),
        }
    }
    terms
}
