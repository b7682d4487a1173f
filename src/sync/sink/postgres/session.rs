//! A job's connection to PostgreSQL.
//!
//! New rows go by binary `COPY`. Other changes go as one array of the table's rows, which takes no temporary table.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use futures::future::try_join_all;
use futures::stream::BoxStream;
use futures::{SinkExt, StreamExt};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use super::connect::Connection;
use super::ddl::{self, identifier};
use super::encode::Encoder;
use super::table::Table;
use super::{probe, read};
use crate::cdc::CHECKPOINTS;
use crate::client::quote::list;
use crate::error::{Error, Result};
use crate::sync::checkpoint::digest;
use crate::sync::shape::{Shape, Step};
use crate::sync::sink::{
    ABANDONED_AFTER, Commit, Described, HEADER, JobId, PLACE, ProbeMode, Rows, SCAN_BATCH_ROWS, Scope, Sink, Stored,
    missing_table,
};
use crate::types::TableName;
use crate::write::Folded;

const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// The server reads each part while the next is encoded.
const COPY_PART_BYTES: usize = 64 << 10;
const QUESTIONS_IN_FLIGHT: usize = 30;

pub(super) struct Session {
    connection: Connection,
    has_begun: bool,
    /// Those that this run of steps has seen to exist.
    databases: HashSet<String>,
    /// Each with whether a new row has met one with its key. Until then, inserts are sent the fast way.
    tables: HashMap<TableName, (Arc<Table>, bool)>,
}

/// What a statement comes to, where a duplicate key is no failure.
type Attempt<T> = Result<Result<T, tokio_postgres::Error>>;

impl Session {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, has_begun: false, databases: HashSet::new(), tables: HashMap::new() }
    }

    async fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            Ok(())
        } else {
            self.connection.run("BEGIN ISOLATION LEVEL READ COMMITTED").await
        }
    }

    async fn find(&mut self, name: &TableName) -> Result<Option<Arc<Table>>> {
        if !self.tables.contains_key(name)
            && let Some(table) = Table::load(&self.connection, name).await?
        {
            self.tables.insert(name.clone(), (Arc::new(table), false));
        }
        Ok(self.tables.get(name).map(|(table, _)| Arc::clone(table)))
    }

    async fn require(&mut self, name: &TableName) -> Result<Arc<Table>> {
        self.find(name).await?.ok_or_else(|| Error::not_found("table", &name.to_string(), " in the target"))
    }

    /// Tables and indexes share one namespace, and PostgreSQL names the primary key of `t` `t_pkey`.
    async fn rename_conflicting_index(&self, table: &TableName) -> Result<()> {
        let sql = "SELECT '' FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                   WHERE nspname::text = $1 AND relname = $2::name AND relkind IN ('i', 'I')";
        if self.connection.texts(sql, &[&table.database, &table.table]).await?.is_empty() {
            return Ok(());
        }
        self.connection.run(&ddl::rename_index(table)).await
    }

    async fn stored(&mut self, database: &str, condition: &str, value: &str) -> Result<Vec<Vec<String>>> {
        let name = TableName::new(database, CHECKPOINTS);
        let sql =
            format!("SELECT job, part, sequence::text, checkpoint FROM {} WHERE {condition} = $1", ddl::table(&name));
        if self.find(&name).await?.is_some() { self.connection.texts(&sql, &[value]).await } else { Ok(Vec::new()) }
    }

    async fn save(&mut self, commit: &Commit<'_>) -> Result<()> {
        let name = TableName::new(&commit.job.database, CHECKPOINTS);
        let (table, job, next) = (ddl::table(&name), commit.job.name.as_str(), commit.follows + 1);
        if self.find(&name).await?.is_none() {
            self.create_database(&name.database).await?;
            let columns =
                "job text, part text, sequence bigint NOT NULL, checkpoint text NOT NULL, PRIMARY KEY (job, part)";
            self.connection.run(&format!("CREATE TABLE IF NOT EXISTS {table} ({columns})")).await?;
        }
        let claim = match commit.follows {
            0 => format!("INSERT INTO {table} VALUES ($1, '{PLACE}', {next}, $2) ON CONFLICT DO NOTHING RETURNING job"),
            last => format!(
                "UPDATE {table} SET sequence = {next}, checkpoint = $2 WHERE job = $1 AND part = '{PLACE}' AND sequence = {last} RETURNING job"
            ),
        };
        if self.connection.texts(&claim, &[job, commit.parts.get(PLACE).map_or("", String::as_str)]).await?.is_empty() {
            return Err(commit.overtaken());
        }
        if commit.is_whole {
            self.connection.texts(&format!("DELETE FROM {table} WHERE job = $1 AND part <> '{PLACE}'"), &[job]).await?;
        }
        if commit.parts.len() > 1 {
            let sql = format!(
                "INSERT INTO {table} SELECT $1, key, {next}, value FROM json_each_text($2::json) WHERE key <> '{PLACE}' \
                 ON CONFLICT (job, part) DO UPDATE SET sequence = {next}, checkpoint = excluded.checkpoint"
            );
            self.connection.texts(&sql, &[job, &serde_json::json!(commit.parts).to_string()]).await?;
        }
        Ok(())
    }

    async fn copy(&self, table: &Table, rows: &RecordBatch) -> Attempt<()> {
        let mut encoder = Encoder::new(table, rows)?;
        let sql =
            format!("COPY {} ({}) FROM STDIN (FORMAT binary)", ddl::table(&table.name), list(names(table, &encoder)));
        let mut input =
            std::pin::pin!(self.connection.checked(self.connection.client.copy_in::<_, Bytes>(&sql).await)?);
        let mut part = COPY_HEADER.to_vec();
        for row in 0..rows.num_rows() {
            encoder.tuple(row, &mut part)?;
            if part.len() >= COPY_PART_BYTES
                && input
                    .send(std::mem::replace(&mut part, Vec::with_capacity(2 * COPY_PART_BYTES)).into())
                    .await
                    .is_err()
            {
                break;
            }
        }
        part.extend((-1_i16).to_be_bytes());
        // If the server has refused a row, only the end says why.
        let _ = input.send(part.into()).await;
        Ok(input.finish().await.map(drop))
    }

    /// Runs a statement on the rows, which are its first parameter. `sql` is given the names of their columns.
    async fn with_rows(
        &self,
        table: &Table,
        rows: &RecordBatch,
        sql: impl FnOnce(Vec<String>) -> String,
    ) -> Attempt<Vec<Row>> {
        if rows.num_rows() == 0 {
            return Ok(Ok(Vec::new()));
        }
        let mut encoder = Encoder::new(table, rows)?;
        let (sql, array) = (sql(names(table, &encoder)), encoder.array(rows.num_rows())?);
        Ok(self.connection.client.query_typed(&sql, &[(&array, table.array_type.clone())]).await)
    }

    /// Returns `false`, with nothing done, if it meets a duplicate key.
    async fn unless_duplicate<T>(&self, attempt: impl Future<Output = Attempt<T>>) -> Result<bool> {
        self.connection.run("SAVEPOINT attempt").await?;
        match attempt.await? {
            Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
                self.connection.run("ROLLBACK TO attempt; RELEASE attempt").await.map(|()| false)
            }
            Err(error) => Err(self.connection.options.explain(&error)),
            Ok(_) => self.connection.run("RELEASE attempt").await.map(|()| true),
        }
    }

    async fn delete(&self, table: &Table, keys: &RecordBatch) -> Result<()> {
        let sql = |names| {
            format!("DELETE FROM {} AS t USING unnest($1) AS k WHERE {}", ddl::table(&table.name), equal(names))
        };
        self.connection.checked(self.with_rows(table, keys, sql).await?).map(drop)
    }

    /// For each row, deletes one that has the very same values.
    async fn delete_equal(&self, table: &Table, rows: &RecordBatch) -> Result<()> {
        let name = ddl::table(&table.name);
        // As text, rows are equal also in their NULLs, and can be joined by a hash.
        let sql = |names: Vec<String>| {
            let [stored, given] = ["t", "k"]
                .map(|alias| format!("ROW({})::text", list(names.iter().map(|name| format!("{alias}.{name}")))));
            format!(
                "WITH given AS (SELECT {given} AS body, count(*) AS n FROM unnest($1) AS k GROUP BY 1), \
                 found AS (SELECT t.tableoid, t.ctid, given.n, row_number() OVER (PARTITION BY given.body) AS rank FROM {name} AS t JOIN given ON {stored} = given.body) \
                 DELETE FROM {name} AS t USING found WHERE t.tableoid = found.tableoid AND t.ctid = found.ctid AND found.rank <= found.n"
            )
        };
        self.connection.checked(self.with_rows(table, rows, sql).await?).map(drop)
    }

    async fn apply(&mut self, rows: &Rows) -> Result<()> {
        let (table, key) = (self.require(&rows.table).await?, &rows.identity.key);
        if let Some(inserts) = rows
            .changes
            .only_inserts()?
            .filter(|_| self.tables.get(&rows.table).is_some_and(|(_, has_clashed)| !has_clashed))
        {
            if self.unless_duplicate(self.copy(&table, &inserts)).await? {
                return Ok(());
            }
            self.tables.insert(rows.table.clone(), (Arc::clone(&table), true));
        }
        let (Folded { removed, added }, found_by) = rows.folded()?;
        if key.is_empty() {
            self.delete_equal(&table, &removed).await?;
            return self.connection.checked(self.copy(&table, &added).await?);
        }
        self.delete(&table, &removed.project(&found_by)?).await?;
        let upsert = |names: Vec<String>| {
            let (key, all) =
                (list(key.iter().map(|field| identifier(added.schema_ref().field(*field).name()))), list(&names));
            let assignments = list(names.iter().map(|name| format!("{name} = excluded.{name}")));
            format!(
                "INSERT INTO {} AS t ({all}) OVERRIDING SYSTEM VALUE SELECT {all} FROM unnest($1) ON CONFLICT ({key}) DO UPDATE SET {assignments}",
                ddl::table(&table.name)
            )
        };
        if added.num_rows() == 0 || self.unless_duplicate(self.with_rows(&table, &added, upsert)).await? {
            return Ok(());
        }
        // Rows may have swapped their values of another unique key, and no order of updates gets there.
        self.delete(&table, &added.project(key)?).await?;
        self.connection.checked(self.copy(&table, &added).await?)
    }
}

fn names(table: &Table, encoder: &Encoder<'_>) -> Vec<String> {
    encoder.columns.iter().map(|(place, ..)| identifier(&table.columns[*place].name)).collect()
}

fn equal(names: Vec<String>) -> String {
    names.iter().map(|name| format!("t.{name} = k.{name}")).collect::<Vec<_>>().join(" AND ")
}

#[async_trait]
impl Sink for Session {
    async fn jobs(&mut self, database: &str) -> Result<Vec<(String, String)>> {
        Ok(self
            .stored(database, "part", HEADER)
            .await?
            .into_iter()
            .map(|row| (row[0].clone(), row[3].clone()))
            .collect())
    }

    async fn try_lock(&mut self, job: &JobId) -> Result<bool> {
        let key = i64::from_str_radix(&digest(&[&job.database, &job.name])[..15], 16).unwrap_or(0);
        let locked = self.connection.client.query_typed("SELECT pg_try_advisory_lock($1)", &[(&key, Type::INT8)]).await;
        if self.connection.checked(locked)?.iter().any(|row| row.try_get(0).unwrap_or(false)) {
            return Ok(true);
        }
        // An active session that waits for its client may be in a long COPY.
        let eviction = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) \
             WHERE locktype = 'advisory' AND granted AND classid::int8 << 32 | objid::int8 = {key} AND objsubid = 1 \
             AND datname = current_database() AND wait_event = 'ClientRead' \
             AND state_change < now() - interval '{} s' * CASE state WHEN 'active' THEN 9 ELSE 1 END",
            ABANDONED_AFTER.as_secs()
        );
        // It may be another account's.
        let _ = self.connection.run(&eviction).await;
        Ok(false)
    }

    async fn ping(&mut self) -> Result<()> {
        self.connection.run("SELECT").await
    }

    async fn load(&mut self, job: &JobId) -> Result<Stored> {
        let rows = self.stored(&job.database, "job", &job.name).await?;
        let sequence = rows.iter().find(|row| row[1] == PLACE).and_then(|row| row[2].parse().ok()).unwrap_or(0);
        Ok(Stored { sequence, parts: rows.into_iter().map(|row| (row[1].clone(), row[3].clone())).collect() })
    }

    async fn commit(&mut self, checkpoint: Option<&Commit<'_>>) -> Result<()> {
        self.begin().await?;
        if let Some(commit) = checkpoint {
            self.save(commit).await?;
        }
        self.has_begun = false;
        self.connection.run("COMMIT").await
    }

    /// It is looked for first, since an account may use a schema that it could not create.
    async fn create_database(&mut self, database: &str) -> Result<()> {
        if !self.databases.insert(database.to_owned()) {
            return Ok(());
        }
        ddl::check_name(database, &TableName::new(database, "*"))?;
        match self
            .connection
            .texts("SELECT '' FROM pg_namespace WHERE nspname::text = $1", &[database])
            .await?
            .is_empty()
        {
            true => self.connection.run(&format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(database))).await,
            false => Ok(()),
        }
    }

    async fn prefetch(&mut self, tables: &[TableName]) -> Result<()> {
        self.databases.clear();
        for names in tables.chunks(QUESTIONS_IN_FLIGHT) {
            let found = try_join_all(names.iter().map(|name| Table::load(&self.connection, name))).await?;
            self.tables.extend(found.into_iter().flatten().map(|table| (table.name.clone(), (Arc::new(table), false))));
        }
        Ok(())
    }

    async fn describe(&mut self, table: &TableName) -> Result<Option<Described>> {
        Ok(self.find(table).await?.map(|table| table.described()))
    }

    async fn has_rows(&mut self, scopes: &[Scope], mode: ProbeMode) -> Result<Vec<Option<bool>>> {
        if mode == ProbeMode::BeforeWrite {
            self.begin().await?;
        }
        let mut tables = Vec::new();
        for scope in scopes {
            tables.push(self.find(&scope.table).await?.ok_or_else(|| missing_table(&scope.table))?);
        }
        probe::has_rows(&self.connection, scopes, &tables, mode).await
    }

    /// Each step commits by itself. Together, a thousand would run out of locks.
    async fn alter(&mut self, shape: &Shape, step: &Step) -> Result<()> {
        if matches!(step, Step::Create) {
            self.create_database(&shape.name.database).await?;
            self.rename_conflicting_index(&shape.name).await?;
        }
        let existing = self.find(&shape.name).await?;
        self.tables.remove(&shape.name);
        self.connection.run(&ddl::step(shape, step, existing.as_deref())).await
    }

    async fn write(&mut self, rows: &Rows) -> Result<()> {
        self.begin().await?;
        self.apply(rows).await.map_err(|error| match error {
            Error::Sink { target, problem, may_pass } => {
                Error::Sink { target, problem: format!("{problem}, in writing to {}", rows.table.quoted()), may_pass }
            }
            Error::Rejected { target, message } => {
                Error::Rejected { target, message: format!("{message}, in writing to {}", rows.table.quoted()) }
            }
            other => other,
        })
    }

    async fn matching(
        &mut self,
        table: &TableName,
        keys: &RecordBatch,
        limit: Option<usize>,
    ) -> Result<Vec<RecordBatch>> {
        let (table, limit) =
            (self.require(table).await?, limit.map_or_else(|| "ALL".to_owned(), |limit| limit.to_string()));
        let sql = |names| {
            format!(
                "{} WHERE EXISTS (SELECT FROM unnest($1) AS k WHERE {}) LIMIT {limit}",
                read::select(&table),
                equal(names)
            )
        };
        let rows = self.connection.checked(self.with_rows(&table, keys, sql).await?)?;
        Ok(vec![read::batch(&self.connection, &table, &rows)?])
    }

    async fn scan_text_column<'a>(
        &'a mut self,
        table: &TableName,
        column: &str,
    ) -> Result<BoxStream<'a, Result<ArrayRef>>> {
        let connection = &self.connection;
        let sql = format!("SELECT DISTINCT {}::text FROM {}", identifier(column), ddl::table(table));
        let rows = connection.checked(connection.client.query_raw(&sql, Vec::<i32>::new()).await)?;
        let to_array = move |rows: Vec<Result<Row, tokio_postgres::Error>>| {
            let values = rows.into_iter().map(|row| row?.try_get::<_, Option<String>>(0));
            Ok(Arc::new(connection.checked(values.collect::<Result<StringViewArray, _>>())?) as ArrayRef)
        };
        Ok(Box::pin(rows.chunks(SCAN_BATCH_ROWS).map(to_array)))
    }
}
