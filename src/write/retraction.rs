//! Deletes rows by their values from a table without a key, thousands in one pass over the table.
//!
//! A statement lists the distinct rows in an `IN`, which the server sorts and searches. Equal rows cannot be told
//! apart, so it also counts the deletes of each in a user variable, and spares the copies beyond a quota.
//!
//! # Invariant
//! A statement deletes exactly its quota of each listed row, or it is rolled back.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use super::rows::Rows;
use super::transaction::Transaction;
use crate::client::quote;
use crate::error::{Error, Result};
use crate::types::{Cell, ColumnType, MySqlColumn, TextKind, timestamp_sql};

/// Each deleted row is searched for among the earlier ones, which costs more than another pass above this count.
const MAX_ROWS_PER_STATEMENT: usize = 8_192;
const MAX_LIST_BYTES: usize = 4 << 20;
/// A collision only makes a statement delete too few rows, which is detected.
const HASH_BYTES: usize = 8;
const DELETED_HASHES: &str = "@datafusion_mysql_deleted";
const MAX_INDEX_CONDITIONS: usize = 4;

/// Rows of the batch that have the same values.
struct Group {
    /// The constants that equal the [`build_terms`] of each column.
    constants: Vec<u8>,
    first_row: usize,
    row_count: usize,
}

impl Transaction {
    /// For each of the rows, deletes one that has the same values.
    pub(super) async fn delete_equal(&mut self, rows: &mut Rows<'_>) -> Result<()> {
        let groups = group_rows(rows)?;
        // The conditions on indexes repeat some values, in hexadecimal.
        let max_bytes = MAX_LIST_BYTES.min(self.size_limit().bytes() / 4);
        // Each count is a sum of powers of two, so few quotas cover all groups.
        for quota in
            (0..usize::BITS).map(|bit| 1_usize << bit).take_while(|quota| *quota <= rows.count).collect::<Vec<_>>()
        {
            let selected: Vec<&Group> = groups.iter().filter(|group| group.row_count & quota != 0).collect();
            let mut remaining = selected.as_slice();
            while !remaining.is_empty() {
                let mut bytes = 0;
                let fitting = remaining.iter().take(MAX_ROWS_PER_STATEMENT / quota).take_while(|group| {
                    bytes += group.constants.len();
                    bytes <= max_bytes
                });
                let listed;
                (listed, remaining) = remaining.split_at(fitting.count().max(1));
                self.delete_groups(rows, listed, quota).await?;
            }
        }
        self.written += rows.count as u64;
        Ok(())
    }

    /// If the count is wrong, it bisects to the missing row, or separates groups that the server takes for equal.
    async fn delete_groups(&mut self, rows: &mut Rows<'_>, groups: &[&Group], quota: usize) -> Result<()> {
        let mut pending = vec![groups];
        while let Some(groups) = pending.pop() {
            let sql = self.build_delete(rows, groups, quota)?;
            self.size_limit().check(sql.len())?;
            if groups.len() > 1 {
                self.fetch_rows(&format!("SAVEPOINT retraction; SET {DELETED_HASHES} = _binary ''")).await?;
            }
            if self.execute(&sql, None).await? == (groups.len() * quota) as u64 {
                continue;
            }
            if let [group] = groups {
                return Err(self.build_missing_row_error(&format!(": {:.300}", describe_row(rows, group.first_row)?)));
            }
            if !self.target.table.is_innodb() {
                return Err(self.build_missing_row_error(""));
            }
            self.fetch_rows("ROLLBACK TO retraction").await?;
            let (first, second) = groups.split_at(groups.len() / 2);
            pending.extend([second, first]);
        }
        Ok(())
    }

    fn build_missing_row_error(&self, detail: &str) -> Error {
        self.target
            .refusal("retract a row from", format!("the table has no key, and no row with the same values{detail}"))
    }

    fn build_delete(&self, rows: &mut Rows<'_>, groups: &[&Group], quota: usize) -> Result<Vec<u8>> {
        let terms: Vec<String> = (0..rows.width()).flat_map(|field| build_terms(rows.column(field))).collect();
        let mut sql = format!("DELETE FROM {} WHERE ", self.target.table.quoted());
        let is_indexed = |field: &usize| {
            let column = self.target.column(&rows.column(*field).name);
            column.is_some_and(|column| self.target.table.index_led_by(column).is_some())
        };
        let indexed_fields: Vec<usize> = (0..rows.width()).filter(is_indexed).take(MAX_INDEX_CONDITIONS).collect();
        for field in indexed_fields {
            sql.extend(build_index_condition(rows, groups, field)?.map(|condition| format!("({condition}) AND ")));
        }
        let mut sql = format!("{sql}({}) IN (", quote::list(&terms)).into_bytes();
        for (index, group) in groups.iter().enumerate() {
            sql.extend_from_slice(if index == 0 { b"(" } else { b",(" });
            sql.extend_from_slice(&group.constants);
            sql.push(b')');
        }
        let limit = if groups.len() == 1 { format!("LIMIT {quota}") } else { build_quota_condition(&terms, quota) };
        sql.extend_from_slice(format!(") {limit}").as_bytes());
        Ok(sql)
    }
}

fn group_rows(rows: &mut Rows<'_>) -> Result<Vec<Group>> {
    // The first row and the count for each list of constants.
    let mut counts: HashMap<Vec<u8>, (usize, usize)> = HashMap::new();
    for row in 0..rows.count {
        let mut constants = Vec::new();
        for field in 0..rows.width() {
            constants.extend((field > 0).then_some(b','));
            append_constants(rows, &mut constants, row, field)?;
        }
        counts.entry(constants).or_insert((row, 0)).1 += 1;
    }
    let mut groups: Vec<Group> = counts
        .into_iter()
        .map(|(constants, (first_row, row_count))| Group { constants, first_row, row_count })
        .collect();
    groups.sort_unstable_by_key(|group| group.first_row);
    Ok(groups)
}

/// Numbers or bytes that identify the column's value. The server sorts a list only if no term can be NULL.
fn build_terms(column: &MySqlColumn) -> impl Iterator<Item = String> + use<> {
    let name = column.quoted();
    let value = match &column.column_type {
        ColumnType::Text(_) => format!("IFNULL(CAST(CONVERT({name} USING utf8mb4) AS BINARY), _binary '')"),
        ColumnType::Binary { .. } | ColumnType::Geometry | ColumnType::Vector => {
            format!("IFNULL(CAST({name} AS BINARY), _binary '')")
        }
        ColumnType::Float { .. } => format!("IFNULL({name} + 0e0, 0e0)"),
        ColumnType::Timestamp { .. } => format!("IFNULL(UNIX_TIMESTAMP({name}) + 0.0, 0)"),
        ColumnType::Date | ColumnType::DateTime { .. } | ColumnType::Time { .. } => format!("IFNULL({name} + 0.0, 0)"),
        _ => format!("IFNULL({name} + 0, 0)"),
    };
    [column.nullable.then(|| format!("ISNULL({name})")), Some(value)].into_iter().flatten()
}

fn append_constants(rows: &mut Rows<'_>, out: &mut Vec<u8>, row: usize, field: usize) -> Result<()> {
    let column = rows.column(field);
    let is_null = rows.cell(row, field)? == Cell::Null;
    if column.nullable {
        out.extend_from_slice(if is_null { b"1," } else { b"0," });
    }
    let (prefix, suffix) = match &column.column_type {
        // It equals no row.
        _ if is_null && !column.nullable => ("", ""),
        ColumnType::Text(_) | ColumnType::Binary { .. } | ColumnType::Geometry | ColumnType::Vector if is_null => {
            out.extend_from_slice(b"''");
            return Ok(());
        }
        _ if is_null => {
            out.push(b'0');
            return Ok(());
        }
        ColumnType::Timestamp { .. } => {
            out.extend_from_slice(timestamp_sql::format_seconds(rows.get_instant(row, field)?.unwrap_or(0)).as_bytes());
            return Ok(());
        }
        ColumnType::Date | ColumnType::DateTime { .. } => {
            out.extend(rows.literal(row, field)?.bytes().filter(|byte| byte.is_ascii_digit() || *byte == b'.'));
            return Ok(());
        }
        ColumnType::Time { .. } => ("IFNULL(CAST(", " AS TIME(6)) + 0.0, 0)"),
        ColumnType::Text(text) if text.kind == TextKind::Json => ("IFNULL(CAST(CAST(", " AS JSON) AS BINARY), '')"),
        _ => ("", ""),
    };
    out.extend_from_slice(prefix.as_bytes());
    rows.append_literal(out, row, field)?;
    out.extend_from_slice(suffix.as_bytes());
    Ok(())
}

/// A condition that all the groups satisfy, and that an index on the column can serve.
fn build_index_condition(rows: &mut Rows<'_>, groups: &[&Group], field: usize) -> Result<Option<String>> {
    let column = rows.column(field);
    let name = column.quoted();
    let is_listable = match &column.column_type {
        ColumnType::Text(text) => text.is_lossless(),
        // MySQL 8 gets IN wrong for a TIME outside one day.
        ColumnType::Time { .. } | ColumnType::Float { rounded: true, .. } => false,
        _ => true,
    };
    if !is_listable {
        return Ok(None);
    }
    let (mut literals, mut instants, mut terms) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for group in groups {
        if rows.cell(group.first_row, field)? == Cell::Null {
            terms.insert(format!("{name} IS NULL"));
        } else if rows.is_local_timestamp(field) {
            instants.insert(rows.get_instant(group.first_row, field)?.unwrap_or(0));
        } else {
            literals.insert(rows.literal(group.first_row, field)?);
        }
    }
    if let Some((first, last)) = instants.first().zip(instants.last()) {
        let bound = |operator, micros: &i64| timestamp_sql::build_comparison(&name, operator, *micros);
        terms.insert(format!("{} AND {}", bound(">=", first), bound("<=", last)));
    }
    if !literals.is_empty() {
        terms.insert(format!("{name} IN ({})", quote::list(literals)));
    }
    Ok(Some(Vec::from_iter(terms).join(" OR ")))
}

/// Holds for the first `quota` rows with the same terms that the statement examines.
fn build_quota_condition(terms: &[String], quota: usize) -> String {
    let parts = quote::list(terms.iter().map(|term| format!("SHA2({term}, 224)")));
    let hash = format!("LEFT(UNHEX(SHA2(CONCAT({parts}), 224)), {HASH_BYTES})");
    format!(
        "AND IF(LENGTH({DELETED_HASHES}) - LENGTH(REPLACE({DELETED_HASHES}, {hash}, _binary '')) < {}, \
         LENGTH({DELETED_HASHES} := CONCAT({DELETED_HASHES}, {hash})), FALSE)",
        quota * HASH_BYTES
    )
}

fn describe_row(rows: &mut Rows<'_>, row: usize) -> Result<String> {
    let values =
        (0..rows.width()).map(|field| Ok(format!("{} = {}", rows.column(field).quoted(), rows.literal(row, field)?)));
    Ok(quote::list(values.collect::<Result<Vec<_>>>()?))
}
