//! Ranges of a table's key, and the boundaries between them. Only the server orders keys, since they may be collated.

use std::collections::VecDeque;

use super::condition::Condition;
use super::estimate::Estimate;
use super::select::Select;
use crate::client::{Connection, TextRow, quote};
use crate::error::Result;
use crate::options::values::whole_names;
use crate::types::{ColumnType, MySqlColumn, TableDef, TextKind, temporal, timestamp_sql};

/// Equal spans of an integer key are good enough if none holds more than this many times its share.
const MAX_SKEW: u64 = 2;

/// The first columns of the table's key, as far as the server can read ranges of them.
pub(super) struct Key {
    pub(super) index: String,
    pub(super) columns: Vec<MySqlColumn>,
    /// Whether the table is read in a zone other than UTC.
    is_local: bool,
}

/// A literal for each column of the key. That of a `TIMESTAMP` is in UTC, whatever the zone of the session.
pub(crate) type Boundary = Vec<String>;

/// The keys after the one boundary and up to the other.
pub(super) type KeyRange = (Option<Boundary>, Option<Boundary>);

impl Key {
    pub(super) fn of(table: &TableDef) -> Option<Self> {
        let (index, columns) = table.keys().next().filter(|(index, _)| index.ordered)?;
        let descending = index.parts.first()?.descending;
        let parts = index.parts.iter().zip(columns.iter().map(|column| &table.columns[*column]));
        let usable = parts.take_while(|(part, column)| {
            part.prefix.is_none() && part.descending == descending && has_ranges(&column.column_type)
        });
        let columns: Vec<_> = usable.map(|(_, column)| column.clone()).collect();
        (!columns.is_empty()).then(|| Self {
            index: index.name.clone(),
            columns,
            is_local: !table.read_time_zone().is_utc(),
        })
    }

    /// The boundaries of up to so many ranges of about equal size.
    #[cfg(feature = "distributed")]
    pub(super) async fn cuts(
        &self,
        select: &Select,
        connection: &mut Connection,
        ranges: u64,
    ) -> Result<Vec<Boundary>> {
        if let Some(boundaries) = self.equal_spans(select, connection, ranges).await? {
            return Ok(boundaries.into());
        }
        let question = Estimate::question(&format!("SELECT 1{}", self.rows_in(select, Condition::Always)));
        let rows = Estimate::from_answer(&connection.rows(&question).await?).examined.div_ceil(ranges).max(1);
        let mut boundaries = Vec::new();
        for _ in 1..ranges {
            let Some(boundary) = self.step(select, connection, boundaries.last(), rows).await? else { break };
            boundaries.push(boundary);
        }
        Ok(boundaries)
    }

    /// Boundaries that need no pass over the index, if the key begins with an integer that is spread evenly.
    pub(super) async fn equal_spans(
        &self,
        select: &Select,
        connection: &mut Connection,
        ranges: u64,
    ) -> Result<Option<VecDeque<Boundary>>> {
        let Some(first) = self.columns.first().filter(|first| matches!(first.column_type, ColumnType::Integer { .. }))
        else {
            return Ok(None);
        };
        let ends = format!("SELECT MIN({0}), MAX({0}){1}", first.quoted(), self.rows_in(select, Condition::Always));
        let ends = fetch_row(connection, select, &ends).await?;
        let Some((min, max)) = ends.and_then(|row| row.number::<i128>(0).zip(row.number::<i128>(1))) else {
            return Ok(None);
        };
        let boundaries: VecDeque<Boundary> =
            (1..ranges).map(|n| vec![(min + (max - min) * i128::from(n) / i128::from(ranges)).to_string()]).collect();

        let edges: Vec<Option<&Boundary>> =
            [None].into_iter().chain(boundaries.iter().map(Some)).chain([None]).collect();
        let question =
            |edge: &[_]| Estimate::question(&format!("SELECT 1{}", self.rows_in(select, self.range(edge[0], edge[1]))));
        let answers = connection.query(&edges.windows(2).map(question).collect::<String>()).await?;
        let sizes: Vec<u64> = answers.iter().map(|answer| Estimate::from_answer(answer).examined).collect();
        let share = sizes.iter().sum::<u64>() / ranges;
        // With two ranges, one could hold all the rows and still be within twice its share.
        let is_even = sizes.iter().all(|size| *size <= share * MAX_SKEW && *size > share / (2 * MAX_SKEW));
        Ok(is_even.then_some(boundaries))
    }

    /// The key that lies `rows` rows past `after`, or `None` if the table ends before.
    pub(super) async fn step(
        &self,
        select: &Select,
        connection: &mut Connection,
        after: Option<&Boundary>,
        rows: u64,
    ) -> Result<Option<Boundary>> {
        let names = quote::list(self.columns.iter().map(MySqlColumn::quoted));
        // The derived table would convert a bare `TIMESTAMP` through local time.
        let values = self.columns.iter().enumerate().map(|(index, column)| match self.is_local_timestamp(column) {
            true => format!("{} AS _part_{index}", timestamp_sql::build_utc_value(&column.quoted())),
            false => format!("{} AS _part_{index}", column.selected()),
        });
        let found = format!(
            "SELECT {}{} ORDER BY {names} LIMIT 1 OFFSET {}",
            quote::list(values),
            self.rows_in(select, self.range(after, None)),
            rows - 1
        );
        // As bytes, a text keeps its own character set.
        let as_bytes = quote::list((0..self.columns.len()).map(|index| format!("CAST(_part_{index} AS BINARY)")));
        let row = fetch_row(connection, select, &format!("SELECT {as_bytes} FROM ({found}) AS boundary")).await?;
        Ok(row.and_then(|row| {
            self.columns.iter().enumerate().map(|(index, column)| literal(column, &row, index)).collect()
        }))
    }

    fn rows_in(&self, select: &Select, range: Condition) -> String {
        let condition = range.and(select.key_condition.clone());
        format!(
            " FROM {} FORCE INDEX ({}){}",
            select.table.quoted(),
            quote::identifier(&self.index),
            condition.clause()
        )
    }

    pub(super) fn range(&self, after: Option<&Boundary>, up_to: Option<&Boundary>) -> Condition {
        let test = |index: usize, operator: &str, literal: &str| {
            let column = &self.columns[index];
            if !self.is_local_timestamp(column) {
                return format!("{} {operator} {literal}", column.quoted());
            }
            // Only the zero value does not parse.
            let micros = temporal::parse_datetime(literal.trim_matches('\'')).unwrap_or(0);
            timestamp_sql::build_comparison(&column.quoted(), operator, micros)
        };
        let compare = |boundary: &Boundary, operator, last_operator| {
            compare_parts(&boundary[..boundary.len().min(self.columns.len())], operator, last_operator, test)
        };
        let lower = after.map(|boundary| compare(boundary, ">", ">"));
        let upper = up_to.map(|boundary| compare(boundary, "<", "<="));
        Condition::all(lower.into_iter().chain(upper))
    }

    /// Compares literals for the key's columns with a boundary.
    pub(super) fn compare(key: &[String], boundary: &Boundary, operator: &str, last_operator: &str) -> Condition {
        let test = |index: usize, operator: &str, literal: &str| format!("{} {operator} {literal}", key[index]);
        compare_parts(&boundary[..boundary.len().min(key.len())], operator, last_operator, test)
    }

    fn is_local_timestamp(&self, column: &MySqlColumn) -> bool {
        self.is_local && column.column_type.is_timestamp()
    }
}

/// Spells out `(a, b) > (1, 2)`, for which the server would not use a range. `test` compares one part with a literal.
fn compare_parts(
    boundary: &[String],
    operator: &str,
    last_operator: &str,
    test: impl Fn(usize, &str, &str) -> String,
) -> Condition {
    let mut parts = (0..boundary.len()).rev();
    let test = |index: usize, operator: &str| Condition::Sql(test(index, operator, &boundary[index]));
    let last = parts.next().map_or(Condition::Always, |part| test(part, last_operator));
    parts.fold(last, |rest, part| Condition::any([test(part, operator), test(part, "=").and(rest)]))
}

/// Runs in the zone that the table is read in, since a key may have a virtual column.
async fn fetch_row(connection: &mut Connection, select: &Select, sql: &str) -> Result<Option<TextRow>> {
    Ok(connection.query_with(&select.table.read_settings(), sql).await?.into_iter().flatten().next())
}

/// An ENUM is indexed by position but compared by label, and a float's text is not exact.
fn has_ranges(column_type: &ColumnType) -> bool {
    match column_type {
        ColumnType::Text(text) => text.kind == TextKind::Plain,
        ColumnType::Float { .. } | ColumnType::Geometry | ColumnType::Vector | ColumnType::Unsupported => false,
        _ => true,
    }
}

fn literal(column: &MySqlColumn, row: &TextRow, index: usize) -> Option<String> {
    let bytes = row.bytes(index)?;
    Some(match &column.column_type {
        ColumnType::Text(text) => text.converted(&quote::bytes(bytes)),
        ColumnType::Binary { .. } => quote::bytes(bytes),
        ColumnType::Time { .. } => format!("TIME {}", quote::text(&row.text(index))),
        ColumnType::Timestamp { .. } if bytes.starts_with(b"1970-01-01 00:00:00") => quote::text("0000-00-00 00:00:00"),
        dated if dated.has_date() => quote::text(&row.text(index)),
        _ => bytes.iter().all(|byte| byte.is_ascii_digit() || b"-.".contains(byte)).then(|| row.text(index))?,
    })
}

/// Whether it has a form that [`literal`] gives.
pub(crate) fn is_key_literal(sql: &str) -> bool {
    let forms =
        r"[-.0-9]+|(TIME )?'[-:. 0-9]+'|_binary x'[0-9a-f]*'|CONVERT\(_binary x'[0-9a-f]*' USING `\w+`\) COLLATE `\w+`";
    whole_names(forms, false).is_ok_and(|forms| forms.is_match(sql))
}
