//! Comparisons on numbers, dates and times.
//!
//! Every value that such a column can hold has a rank: an integer that orders as the value does. A comparison
//! with a literal, even through casts, selects a span of ranks, and is sent as the bounds of that span. The server
//! thus only ever compares the bare column with a value of its own type: no implicit cast or rounding applies,
//! and an index can be used.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::ScalarValue;
use datafusion::common::utils::normalize_float_zero_scalar;
use datafusion::logical_expr::Operator;

use super::condition::Condition;
use super::operand::Operand;
use crate::client::quote;
use crate::types::temporal::{self, FIRST_DAY, LAST_DAY, MAX_TIME, MICROS_PER_DAY};
use crate::types::timestamp_sql::{self, MAX_TIMESTAMP, MIN_TIMESTAMP};
use crate::types::{ColumnType, decimal_text};

const ONE: i256 = i256::ONE;
/// Apart from 0, a `YEAR` is at least this.
const FIRST_YEAR: i256 = i256::from_i128(1901);

/// A longer list of instants is searched in the index as one range.
const MAX_INSTANT_RANGES: usize = 200;

pub(super) struct Domain<'a> {
    operand: Operand<'a>,
    sql: String,
    /// The types that the column is cast to, innermost first.
    casts: &'a [DataType],
    min: i256,
    max: i256,
    /// Stored ranks are multiples of it: a `DATETIME(3)` skips 999 of 1,000 microseconds.
    step: i256,
}

/// The ranks from the first to the second, both included.
type Span = (i256, i256);

impl<'a> Domain<'a> {
    /// `None` if the type has no ranks, or if a cast might not keep their order.
    pub(super) fn new(operand: Operand<'a>, casts: &'a [DataType]) -> Option<Self> {
        let column_type = &operand.column.column_type;
        let (min, max) = extent(column_type)?;
        let step = match *column_type {
            // A view's expression may have more digits than it declares.
            _ if operand.in_view => ONE,
            ColumnType::DateTime { digits } | ColumnType::Timestamp { digits } | ColumnType::Time { digits, .. } => {
                i256::from(10_i32.pow(u32::from(6 - digits)))
            }
            _ => ONE,
        };
        let sql = if operand.is_ambiguous { operand.column.quoted() } else { operand.comparable()? };
        let domain = Self { operand, sql, casts, min, max: max - max % step, step };
        let is_utc = |zone: &str| matches!(zone, "UTC" | "+00:00" | "Z");
        let keeps_order = casts.iter().all(|to| match to {
            DataType::Timestamp(_, zone) => column_type.has_date() && zone.as_deref().is_none_or(is_utc),
            // Arrow rounds a time before 1970 towards zero, which keeps the order too.
            DataType::Date32 => column_type.has_date(),
            // A cast that fails for some value must get the chance to.
            to => {
                to.is_numeric()
                    && column_type.arrow().is_numeric()
                    && [min, max].iter().all(|end| domain.cast_value(*end).is_some())
            }
        });
        keeps_order.then_some(domain)
    }

    pub(super) fn compare(&self, operator: Operator, literal: &ScalarValue) -> Option<Condition> {
        let (first, last) = self.equal_to(literal)?;
        Some(match operator {
            Operator::Eq => self.within((first, last)),
            Operator::NotEq => return self.none_of(&[literal]),
            Operator::Lt => self.within((self.min, first - ONE)),
            Operator::LtEq => self.within((self.min, last)),
            Operator::Gt => self.within((last + ONE, self.max)),
            Operator::GtEq => self.within((first, self.max)),
            _ => return None,
        })
    }

    pub(super) fn any_of(&self, literals: &[&ScalarValue]) -> Option<Condition> {
        let (points, spans) = self.points_and_spans(literals)?;
        let listed = match points.as_slice() {
            [] => Condition::Never,
            [only] => self.within((*only, *only)),
            _ => {
                let listed = Condition::Sql(format!("{} IN ({})", self.sql, self.list(&points)));
                let range_size = if points.len() > MAX_INSTANT_RANGES { points.len() } else { 1 };
                self.with_index_ranges(
                    listed,
                    points.chunks(range_size).map(|range| (range[0], range[range.len() - 1])),
                )
            }
        };
        Some(Condition::any(spans.into_iter().map(|span| self.within(span)).chain([listed])))
    }

    pub(super) fn none_of(&self, literals: &[&ScalarValue]) -> Option<Condition> {
        let (points, spans) = self.points_and_spans(literals)?;
        let not_in = || Condition::Sql(format!("{} NOT IN ({})", self.sql, self.list(&points)));
        let unlisted = if points.is_empty() || self.operand.is_ambiguous {
            self.operand.present()
        } else if self.operand.column.column_type.has_date() {
            self.operand.present().and(not_in())
        } else {
            not_in()
        };
        let outside = |(first, last): Span| {
            Condition::any([self.within((self.min, first - ONE)), self.within((last + ONE, self.max))])
        };
        Some(Condition::all(spans.into_iter().map(outside).chain([unlisted])))
    }

    /// The single ranks, and the longer spans, that equal one of the literals.
    fn points_and_spans(&self, literals: &[&ScalarValue]) -> Option<(Vec<i256>, Vec<Span>)> {
        let spans: Vec<Span> = literals.iter().map(|literal| self.equal_to(literal)).collect::<Option<_>>()?;
        let mut spans: Vec<Span> = spans.into_iter().filter_map(|span| self.stored(span)).collect();
        spans.sort_unstable();
        spans.dedup();
        // MySQL 8 gets IN wrong for a TIME outside one day.
        let can_list = !matches!(self.operand.column.column_type, ColumnType::Time { .. });
        let (points, spans): (Vec<Span>, _) = spans.into_iter().partition(|(first, last)| can_list && first == last);
        Some((points.into_iter().map(|(point, _)| point).collect(), spans))
    }

    fn within(&self, span: Span) -> Condition {
        let Some((first, last)) = self.stored(span) else { return Condition::Never };
        let bound = |operator: &str, rank| Condition::Sql(format!("{} {operator} {}", self.sql, self.literal(rank)));
        let column_type = &self.operand.column.column_type;
        if (first, last) == (self.min, self.max) {
            self.operand.present()
        } else if *column_type == ColumnType::Flag {
            Condition::Sql(format!("{} {} 0", self.operand.column.quoted(), if first == ONE { "<>" } else { "=" }))
        } else if first == last {
            self.with_index_ranges(bound("=", first), [(first, last)])
        } else {
            // The lower bound of a date also keeps out the zero date.
            let lower = (first > self.min || column_type.has_date()).then(|| bound(">=", first));
            let upper = (last < self.max).then(|| bound("<=", last));
            let bounds = Condition::all(lower.into_iter().chain(upper)).and(self.operand.possible_date());
            self.with_index_ranges(bounds, [(first, last)])
        }
    }

    /// Outside UTC, no index can serve an exact condition on a `TIMESTAMP`. This adds ranges of local times that
    /// include the spans. For an ambiguous operand it returns only those, which is a superset.
    fn with_index_ranges(&self, exact: Condition, spans: impl IntoIterator<Item = Span>) -> Condition {
        if !self.operand.is_local_timestamp {
            return exact;
        }
        let name = self.operand.column.quoted();
        let ranges = Condition::any(spans.into_iter().map(|(first, last)| {
            let lower = timestamp_sql::build_lower_bound(&name, first.as_i128() as i64);
            let upper = (last < self.max).then(|| timestamp_sql::build_upper_bound(&name, last.as_i128() as i64));
            Condition::all([lower].into_iter().chain(upper).map(Condition::Sql))
        }));
        if self.operand.is_ambiguous { ranges } else { exact.and(ranges) }
    }

    /// Narrows a span to the ranks that the column can store.
    fn stored(&self, (first, last): Span) -> Option<Span> {
        let round_down = |rank: i256| rank - (rank % self.step + self.step) % self.step;
        let (mut first, mut last) = (-round_down(-first.max(self.min)), round_down(last.min(self.max)));
        // The server would take a number from 1 to 99 for a year of two digits.
        if self.operand.column.column_type == ColumnType::Year {
            first = if first > i256::ZERO { first.max(FIRST_YEAR) } else { first };
            last = if last < FIRST_YEAR { last.min(i256::ZERO) } else { last };
        }
        (first <= last).then_some((first, last))
    }

    /// The ranks whose values, once cast, equal the literal. If there are none, the span is empty but in its place.
    fn equal_to(&self, literal: &ScalarValue) -> Option<Span> {
        let literal = normalize_float_zero_scalar(literal.clone());
        if literal.data_type() != self.casts.last().cloned().unwrap_or_else(|| self.operand.column.column_type.arrow())
        {
            return None;
        }
        // Such casts hold every value of the column, as `new` has seen.
        let keeps_ranks = self.casts.is_empty()
            || (matches!(self.operand.column.column_type, ColumnType::Integer { .. })
                && self.casts.iter().all(DataType::is_integer));
        let span = if keeps_ranks { rank_of(&literal).map(|rank| (rank, rank))? } else { self.bisect(&literal) };
        // Some servers store a TIMESTAMP past 2038, so nothing is concluded from our limit.
        let is_timestamp = matches!(self.operand.column.column_type, ColumnType::Timestamp { .. });
        (!is_timestamp || span.0 <= self.max).then_some(span)
    }

    fn bisect(&self, literal: &ScalarValue) -> Span {
        let order = |rank: i256| match self.cast_value(rank) {
            Some(value) => normalize_float_zero_scalar(value).partial_cmp(literal).unwrap_or(Ordering::Equal),
            // A date too far off for nanoseconds lies beyond every literal that has them.
            None => rank.cmp(&i256::ZERO),
        };
        (self.first_rank(|rank| order(rank).is_ge()), self.first_rank(|rank| order(rank).is_gt()) - ONE)
    }

    /// Finds by bisection where a test that stays true begins to hold. It is one past `max` if that never happens.
    fn first_rank(&self, holds: impl Fn(i256) -> bool) -> i256 {
        let (mut low, mut high) = (self.min, self.max + ONE);
        while low < high {
            let middle = low + ((high - low) >> 1);
            if holds(middle) { high = middle } else { low = middle + ONE }
        }
        low
    }

    /// The value of a rank after the casts, made by the same kernels that DataFusion would use.
    fn cast_value(&self, rank: i256) -> Option<ScalarValue> {
        let small = rank.as_i128();
        let value = match self.operand.column.column_type.arrow() {
            DataType::Decimal128(precision, scale) => ScalarValue::Decimal128(Some(small), precision, scale),
            DataType::Decimal256(precision, scale) => ScalarValue::Decimal256(Some(rank), precision, scale),
            DataType::Float32 => ScalarValue::from(self.float_of(rank) as f32),
            DataType::Float64 => ScalarValue::from(self.float_of(rank)),
            DataType::Date32 => ScalarValue::Date32(small.try_into().ok()),
            DataType::Timestamp(_, zone) => ScalarValue::TimestampMicrosecond(small.try_into().ok(), zone),
            // The widest integers cast to anything as the narrower ones do.
            DataType::UInt64 => ScalarValue::UInt64(small.try_into().ok()),
            _ => ScalarValue::Int64(small.try_into().ok()),
        };
        self.casts.iter().try_fold(value, |value, to| value.cast_to(to).ok()).filter(|value| !value.is_null())
    }

    fn float_of(&self, rank: i256) -> f64 {
        let bits = rank.as_i128().unsigned_abs();
        let is_double = matches!(self.operand.column.column_type, ColumnType::Float { double: true, .. });
        let magnitude = if is_double { f64::from_bits(bits as u64) } else { f32::from_bits(bits as u32).into() };
        if rank.is_negative() { -magnitude } else { magnitude }
    }

    fn list(&self, ranks: &[i256]) -> String {
        quote::list(ranks.iter().map(|rank| self.literal(*rank)))
    }

    fn literal(&self, rank: i256) -> String {
        let small = rank.as_i128() as i64;
        match self.operand.column.column_type {
            ColumnType::Decimal { scale, .. } => decimal_text(rank, scale),
            // With an exponent it is a DOUBLE, which holds every FLOAT exactly.
            ColumnType::Float { .. } => format!("{:e}", self.float_of(rank)),
            ColumnType::Date => quote::text(&temporal::date_text(small).unwrap_or_default()),
            ColumnType::DateTime { .. } | ColumnType::Timestamp { .. } => {
                quote::text(&temporal::datetime_text(small).unwrap_or_default())
            }
            ColumnType::Time { .. } => format!("TIME {}", quote::text(&temporal::time_text(small))),
            _ => rank.to_string(),
        }
    }
}

/// The lowest and the highest rank.
fn extent(column_type: &ColumnType) -> Option<Span> {
    let signed = |max: i256, unsigned: bool| Some((if unsigned { i256::ZERO } else { -max }, max));
    let (min, max): (i128, i128) = match *column_type {
        ColumnType::Integer { bits, unsigned: false } => (-(1 << (bits - 1)), (1 << (bits - 1)) - 1),
        ColumnType::Integer { bits, unsigned: true } | ColumnType::Bit { bits } => (0, (1 << bits) - 1),
        ColumnType::Flag => (0, 1),
        ColumnType::Year => (0, 2155),
        ColumnType::Decimal { precision, unsigned, .. } => {
            return signed(i256::from(10).wrapping_pow(precision.into()) - ONE, unsigned);
        }
        ColumnType::Float { double: true, unsigned, .. } => return signed(rank_of(&f64::MAX.into())?, unsigned),
        ColumnType::Float { double: false, unsigned, .. } => return signed(rank_of(&f32::MAX.into())?, unsigned),
        ColumnType::Date => (FIRST_DAY.into(), LAST_DAY.into()),
        ColumnType::DateTime { .. } => {
            ((FIRST_DAY * MICROS_PER_DAY).into(), ((LAST_DAY + 1) * MICROS_PER_DAY - 1).into())
        }
        ColumnType::Timestamp { .. } => (MIN_TIMESTAMP.into(), MAX_TIMESTAMP.into()),
        ColumnType::Time { .. } => ((-MAX_TIME).into(), MAX_TIME.into()),
        _ => return None,
    };
    Some((i256::from_i128(min), i256::from_i128(max)))
}

fn rank_of(value: &ScalarValue) -> Option<i256> {
    // Apart from the sign, the bits of a float order as it does. Infinity and NaN fall outside every extent.
    let float = |negative: bool, magnitude: i128| if negative { -magnitude } else { magnitude };
    let rank: i128 = match *value {
        ScalarValue::Boolean(value) => value?.into(),
        ScalarValue::Int8(value) => value?.into(),
        ScalarValue::Int16(value) => value?.into(),
        ScalarValue::Int32(value) | ScalarValue::Date32(value) => value?.into(),
        ScalarValue::UInt8(value) => value?.into(),
        ScalarValue::UInt16(value) => value?.into(),
        ScalarValue::UInt32(value) => value?.into(),
        ScalarValue::UInt64(value) => value?.into(),
        ScalarValue::Int64(value)
        | ScalarValue::TimestampMicrosecond(value, _)
        | ScalarValue::DurationMicrosecond(value)
        | ScalarValue::Time64Microsecond(value) => value?.into(),
        ScalarValue::Decimal128(value, ..) => value?,
        ScalarValue::Decimal256(value, ..) => return value,
        ScalarValue::Float32(Some(value)) => float(value.is_sign_negative(), value.abs().to_bits().into()),
        ScalarValue::Float64(Some(value)) => float(value.is_sign_negative(), value.abs().to_bits().into()),
        _ => return None,
    };
    Some(i256::from_i128(rank))
}
