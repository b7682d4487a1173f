//! The statements that insert, upsert and delete the rows of a batch, each within the server's packet size.

use futures::channel::mpsc;
use futures::{FutureExt, SinkExt};

use super::rows::Rows;
use super::timestamps::build_upserted_value;
use super::transaction::Transaction;
use crate::client::quote;
use crate::error::{Error, Result};
use crate::types::{ColumnType, MySqlColumn};

/// Longer statements are no faster.
const STATEMENT_BYTES: usize = 1 << 20;
const FILE_PART_BYTES: usize = 32 << 10;
/// For fewer rows, the extra round trip of `LOAD DATA` does not pay.
const MIN_LOADED_ROWS: usize = 100;
/// With many more, the optimizer runs out of memory for ranges and scans the table.
pub(super) const KEYS_PER_DELETE: usize = 1_000;

/// Outside UTC, the server evaluates each key's condition on a `TIMESTAMP` again for each row.
const TIMESTAMP_KEYS_PER_DELETE: usize = 50;

/// The server lists no more than 64 warnings, and each must be seen.
const BLANKED_PER_STATEMENT: usize = 30;
pub(crate) const ER_DUP_ENTRY: u16 = 1062;
const ER_SUBQUERY_NO_1_ROW: u16 = 1242;

/// The text around and between the rows of a statement.
struct Frame<'a> {
    head: &'a str,
    separator: &'a str,
    tail: &'a str,
    max_rows: usize,
}

impl Transaction {
    pub(super) async fn insert(&mut self, rows: &mut Rows<'_>) -> Result<()> {
        // LOAD DATA would fill a missing column with zeros, and not even warn.
        let is_plain = rows.blanked.is_empty() && rows.built.is_empty();
        let outcome = if self.has_ambiguous_instants(rows).await? {
            self.insert_ambiguous(rows, "").await
        } else if self.may_load && is_plain && rows.count >= MIN_LOADED_ROWS && self.missing_column(rows).is_none() {
            self.load(rows).await
        } else {
            self.insert_values(&self.target.table.quoted(), rows, "").await
        };
        outcome.map_err(|error| match error {
            Error::Server { code: ER_DUP_ENTRY, message } => Error::Server {
                code: ER_DUP_ENTRY,
                message: format!("{message}; REPLACE INTO updates the rows that exist"),
            },
            other => other,
        })
    }

    pub(super) async fn insert_values(&mut self, table: &str, rows: &mut Rows<'_>, tail: &str) -> Result<()> {
        let head = format!("INSERT INTO {table} ({}) VALUES ", rows.list_columns());
        let mut frame = Frame { head: &head, separator: ",", tail, max_rows: usize::MAX };
        if rows.blanked.is_empty() {
            return self.send(rows, frame, Rows::append_tuple).await.map(drop);
        }
        // Strict mode refuses that value. Without it, any other that does not fit still earns a warning.
        frame.max_rows = (BLANKED_PER_STATEMENT / rows.blanked.len()).max(1);
        self.fetch_rows("SET @strict = @@sql_mode, sql_mode = REPLACE(@@sql_mode, 'STRICT_ALL_TABLES,', '')").await?;
        self.blanked.clone_from(&rows.blanked);
        let outcome = self.send(rows, frame, Rows::append_tuple).await;
        self.blanked.clear();
        self.fetch_rows("SET sql_mode = @strict").await.and(outcome).map(drop)
    }

    /// The server reads each part of the file while the next is encoded.
    async fn load(&mut self, rows: &mut Rows<'_>) -> Result<()> {
        let (sql, limit, count) = (self.load_statement(rows), self.size_limit(), rows.count as u64);
        let (mut parts, file) = mpsc::channel(1);
        let encoding = async move {
            let mut part = Vec::new();
            for row in 0..rows.count {
                let start = part.len();
                rows.append_line(&mut part, row)?;
                limit.check(part.len() - start)?;
                if (part.len() >= FILE_PART_BYTES || row + 1 == rows.count)
                    && parts.send(std::mem::take(&mut part).into()).await.is_err()
                {
                    break;
                }
            }
            Result::<()>::Ok(())
        };
        // A value that cannot be encoded ends the file early, and the statement must then run to its end.
        let (loaded, encoded) = futures::try_join!(self.execute(sql.as_bytes(), Some(file)), encoding.map(Ok))?;
        encoded?;
        if loaded != count {
            return Err(self.target.refusal("write to", format!("the server took {loaded} of {count} rows")));
        }
        self.written += count;
        Ok(())
    }

    /// The file is read as bytes, so that blobs pass unchanged. A column that needs more goes through a variable.
    fn load_statement(&self, rows: &Rows<'_>) -> String {
        let (mut fields, mut conversions) = (Vec::new(), Vec::new());
        for (field, column) in (0..rows.width()).map(|field| (field, rows.column(field))) {
            let conversion = match &column.column_type {
                // The zero value comes as text.
                _ if rows.is_unix_time(field) => Some(format!(
                    "IF(@v{field} LIKE '0000-%', @v{field}, FROM_UNIXTIME(CAST(@v{field} AS DECIMAL(16, 6))))"
                )),
                ColumnType::Bit { .. } => Some(format!("CAST(@v{field} AS UNSIGNED)")),
                ColumnType::Text(text) if text.charset != "utf8mb4" => {
                    Some(format!("CONVERT(@v{field} USING utf8mb4)"))
                }
                _ => None,
            };
            fields.push(if conversion.is_some() { format!("@v{field}") } else { column.quoted() });
            conversions.extend(conversion.map(|value| format!("{} = {value}", column.quoted())));
        }
        let set = if conversions.is_empty() { String::new() } else { format!(" SET {}", quote::list(conversions)) };
        format!(
            "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {} CHARACTER SET binary ({}){set}",
            self.target.table.quoted(),
            quote::list(fields)
        )
    }

    /// Updates the rows whose `key` fields match, and inserts the others. Unlike MySQL's `REPLACE`, it deletes nothing.
    pub(super) async fn upsert(&mut self, rows: &mut Rows<'_>, key: &[usize], has_other_keys: bool) -> Result<()> {
        let is_ambiguous = self.has_ambiguous_instants(rows).await?;
        if let Some(missing) = self.missing_column(rows) {
            let previous = self.settings.clone();
            if is_ambiguous {
                self.settings = self.find_fixed_offset_settings().await?;
            }
            let outcome = self.update_each(rows, key, &missing).await;
            self.settings = previous;
            return outcome;
        }
        // VALUES() earns a warning from the version that has the alias, but the alias hides a TIMESTAMP's instant.
        let may_repeat = |field: usize| rows.is_local_timestamp(field) && self.settings.time_zone.may_repeat_times();
        let has_alias = self.connection.facts().is_mysql_from((8, 0, 19)) && !(0..rows.width()).any(may_repeat);
        let (table, alias) =
            (self.target.table.quoted(), if self.target.table.name == "given" { "given_row" } else { "given" });
        let old = |field: usize| format!("{table}.{}", rows.column(field).quoted());
        let new = |field: usize| {
            let name = rows.column(field).quoted();
            if has_alias { format!("{alias}.{name}") } else { format!("VALUES({name})") }
        };
        let assign = |field: usize| match may_repeat(field) && !rows.is_unix_time(field) {
            true => format!("{} = {}", old(field), build_upserted_value(&new(field))),
            false => format!("{} = {}", old(field), new(field)),
        };
        let mut assignments: Vec<_> = (0..rows.width()).map(assign).collect();
        if let Some(&first) = key.first().filter(|_| has_other_keys) {
            // The server would also update a row that clashes on another unique key. The subquery fails instead.
            let same_key = key
                .iter()
                .map(|field| match rows.is_local_timestamp(*field) {
                    true => format!("UNIX_TIMESTAMP({}) <=> UNIX_TIMESTAMP({})", old(*field), new(*field)),
                    false => format!("{} <=> {}", old(*field), new(*field)),
                })
                .collect::<Vec<_>>()
                .join(" AND ");
            assignments.insert(
                0,
                format!("{} = IF(IF({same_key}, 1, (SELECT 1 UNION ALL SELECT 2)), {}, NULL)", old(first), new(first)),
            );
        }
        let naming = if has_alias { format!(" AS {alias}") } else { String::new() };
        let tail = format!("{naming} ON DUPLICATE KEY UPDATE {}", quote::list(assignments));
        let outcome = match is_ambiguous {
            true => self.insert_ambiguous(rows, &tail).await,
            false => self.insert_values(&table, rows, &tail).await,
        };
        match outcome {
            Err(Error::Server { code: ER_SUBQUERY_NO_1_ROW, .. }) if has_other_keys => Err(Error::Server {
                code: ER_DUP_ENTRY,
                message: format!(
                    "Duplicate entry in a unique key of {table}, whose value belongs to another row; change or delete that row first"
                ),
            }),
            outcome => outcome,
        }
    }

    /// Without a required column the server refuses an `INSERT`, even of a row that exists.
    async fn update_each(&mut self, rows: &mut Rows<'_>, key: &[usize], missing: &MySqlColumn) -> Result<()> {
        let head = format!("UPDATE {} SET ", self.target.table.quoted());
        let frame = Frame { head: &head, separator: &format!(";{head}"), tail: "", max_rows: usize::MAX };
        let update = |rows: &mut Rows<'_>, out: &mut Vec<u8>, row| {
            rows.append_assignments(out, row)?;
            out.extend_from_slice(b" WHERE ");
            rows.append_equalities(out, row, key)
        };
        if self.send(rows, frame, update).await? < rows.count as u64 {
            return Err(self.target.problem(missing, "it has no default, so a new row needs a value for it"));
        }
        Ok(())
    }

    pub(super) async fn delete_keys(&mut self, rows: &mut Rows<'_>, key: &[usize]) -> Result<()> {
        let head = format!("DELETE FROM {} WHERE ", self.target.table.quoted());
        let has_local_timestamp = key.iter().any(|field| rows.is_local_timestamp(*field));
        match *key {
            // MySQL 8 gets IN wrong for a TIME outside one day.
            [only] if !has_local_timestamp && !matches!(rows.column(only).column_type, ColumnType::Time { .. }) => {
                let head = format!("{head}{} IN (", rows.column(only).quoted());
                let frame = Frame { head: &head, separator: ",", tail: ")", max_rows: KEYS_PER_DELETE };
                self.send(rows, frame, |rows, out, row| rows.append_literal(out, row, only)).await?
            }
            _ => {
                let max_rows = if has_local_timestamp { TIMESTAMP_KEYS_PER_DELETE } else { KEYS_PER_DELETE };
                let frame = Frame { head: &head, separator: " OR ", tail: "", max_rows };
                self.send(rows, frame, |rows, out, row| rows.append_equalities(out, row, key)).await?
            }
        };
        Ok(())
    }

    /// Sends the rows in as few statements as fit. Returns the number of rows that those matched.
    async fn send<'r>(
        &mut self,
        rows: &mut Rows<'r>,
        frame: Frame<'_>,
        append: impl Fn(&mut Rows<'r>, &mut Vec<u8>, usize) -> Result<()>,
    ) -> Result<u64> {
        let limit = self.size_limit();
        let room = STATEMENT_BYTES.min(limit.bytes()).saturating_sub(frame.tail.len());
        let (mut next, mut matched, mut sql) = (0, 0, Vec::new());
        while next < rows.count {
            let first = next;
            sql.clear();
            while next < rows.count && next - first < frame.max_rows && (next == first || sql.len() < room) {
                let end = sql.len();
                sql.extend_from_slice(if next == first { frame.head } else { frame.separator }.as_bytes());
                append(rows, &mut sql, next)?;
                if sql.len() > room && next > first {
                    sql.truncate(end);
                    break;
                }
                next += 1;
            }
            sql.extend_from_slice(frame.tail.as_bytes());
            limit.check(sql.len())?;
            matched += self.execute(&sql, None).await?;
            self.written += (next - first) as u64;
        }
        Ok(matched)
    }

    /// A column that a new row needs and that is not among these.
    fn missing_column(&self, rows: &Rows<'_>) -> Option<MySqlColumn> {
        let is_written = |column: &MySqlColumn| (0..rows.width()).any(|field| rows.column(field).name == column.name);
        self.target.table.columns.iter().find(|column| column.is_required() && !is_written(column)).cloned()
    }
}
