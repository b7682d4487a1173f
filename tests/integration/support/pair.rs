//! A source database and a place to copy it to, which can be read without the crate.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion_mysql::{Job, JobPhase, MySqlSession, Submitted};
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Row, Value};
use tokio_postgres::{NoTls, SimpleQueryMessage};

use super::database::connect;
use super::server::POSTGRES;
use super::{DEADLINE, DEFAULT_VERSION, Database, Finished, Queries, Server, Shell, wait_until};

/// The option with which a job ends once it has caught up.
pub(crate) const BOUNDED: &str = "scan.bounded.mode=latest-offset";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Sink {
    MySql,
    Postgres,
    Delta,
}

/// How another program removes all rows of a target table.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Emptying {
    Truncate,
    Delete,
    Recreate,
}

/// Its sessions and its shell have the target as the catalog `t`.
pub(crate) struct Pair {
    pub(crate) source: Database,
    pub(crate) sink: Sink,
    /// That of the target, unless it is Delta Lake.
    pub(crate) server: Arc<Server>,
    pub(crate) shell: Shell,
    /// The target's database. `@` stands for it in statements, and `#` for the source's.
    pub(crate) name: String,
}

impl Sink {
    pub(crate) fn version(self) -> &'static str {
        if self == Self::Postgres { POSTGRES } else { DEFAULT_VERSION }
    }
}

impl Pair {
    pub(crate) const EMPTYING_METHODS: [Emptying; 3] = [Emptying::Truncate, Emptying::Delete, Emptying::Recreate];

    pub(crate) async fn new(sink: Sink, name: &str) -> Self {
        Self::between(&Server::shared(DEFAULT_VERSION), sink, &Server::shared(sink.version()), name).await
    }

    pub(crate) async fn between(source: &Arc<Server>, sink: Sink, target: &Arc<Server>, name: &str) -> Self {
        let source = Database::on(source, &format!("{name}_{sink:?}").to_lowercase()).await;
        let (name, server) = (format!("copy_{}", source.name), Arc::clone(target));
        let pair = Self { source, sink, server, shell: Shell::new(), name };
        if sink == Sink::MySql {
            pair.on_target("DROP DATABASE IF EXISTS @").await;
        }
        pair
    }

    pub(crate) fn expand(&self, text: &str) -> String {
        text.replace('@', &self.name).replace('#', &self.source.name)
    }

    pub(crate) fn target_options(&self) -> String {
        self.target_options_at(self.server.port())
    }

    pub(crate) fn target_options_at(&self, port: u16) -> String {
        let host = self.server.url.host_str().unwrap();
        match self.sink {
            Sink::MySql => format!(
                "'type' = 'mysql', 'hostname' = '{host}', 'port' = '{port}', 'username' = 'root', 'password' = ''"
            ),
            Sink::Postgres => format!(
                "'type' = 'postgres', 'endpoint' = '{host}:{port}', 'dbname' = 'postgres', 'username' = 'postgres', 'password' = 'secret'"
            ),
            Sink::Delta => format!("'type' = 'delta', 'path' = '{}'", self.shell.path("lake").display()),
        }
    }

    pub(crate) async fn session(&self, options: &str) -> MySqlSession {
        let session = self.source.session(options).await;
        session.rows(&format!("CREATE CATALOG t WITH ({})", self.target_options())).await;
        session
    }

    /// Stores the catalog `t` for the shell.
    pub(crate) fn store_target(&self) {
        self.shell.run(&["-c", &format!("CREATE CATALOG t WITH ({})", self.target_options())]).success();
    }

    pub(crate) fn run_in_shell(&self, options: &str, arguments: &[&str]) -> Finished {
        let arguments: Vec<_> = arguments.iter().map(|argument| self.expand(argument)).collect();
        let url = self.source.url(options);
        self.shell.run(&["--url", &url].into_iter().chain(arguments.iter().map(String::as_str)).collect::<Vec<_>>())
    }

    pub(crate) async fn start(&self, sql: &str) -> Job {
        start_job(&self.session("").await, &self.expand(sql)).await
    }

    /// Runs the job until it has caught up. Returns the count of its rows, or its error.
    pub(crate) async fn try_catch_up(&self, statements: &[&str]) -> Result<u64, String> {
        let (session, mut count) = (self.session(BOUNDED).await, 0);
        for sql in statements {
            if let Submitted::Job(job) = session.submit(&self.expand(sql)).await.map_err(|error| error.to_string())? {
                count += end_of(&job).await?;
            }
        }
        Ok(count)
    }

    pub(crate) async fn catch_up(&self, sql: &str) -> u64 {
        self.try_catch_up(&[sql]).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}"))
    }

    /// As `try_catch_up`, for what follows the source's `tables` in a pipeline.
    pub(crate) async fn try_pipeline(&self, rest: &str) -> Result<u64, String> {
        let job = self.session(BOUNDED).await.submit_pipeline(&self.pipeline(rest)).await;
        end_of(&job.map_err(|error| error.to_string())?).await
    }

    pub(crate) fn pipeline(&self, rest: &str) -> String {
        let kind = format!("{:?}", self.sink).to_lowercase();
        self.expand(&format!(
            "sink: {{type: {kind}, using.built-in-catalog: t}}\nsource:\n  type: mysql\n  using.built-in-catalog: mysql\n  tables: {rest}"
        ))
    }

    /// Runs statements with the server's own driver. Returns the rows in order, each as its cells joined by `|`.
    pub(crate) async fn on_target(&self, sql: &str) -> Vec<String> {
        let sql = self.expand(sql);
        if self.sink == Sink::MySql {
            return mysql_rows(&self.server, &sql).await;
        }
        let (client, connection) =
            tokio_postgres::connect(self.server.url.as_str().split('?').next().unwrap(), NoTls).await.unwrap();
        let _connection = SpawnedTask::spawn(connection);
        let messages = client.simple_query(&sql).await.unwrap_or_else(|error| panic!("{error:?} in: {sql}"));
        let cells = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        };
        sorted(messages.iter().filter_map(cells).collect())
    }

    /// `table` is `database.table`, and the columns are joined by `, `.
    pub(crate) async fn stored(&self, table: &str, columns: &str) -> Vec<String> {
        match self.sink {
            Sink::MySql => self.on_target(&format!("SELECT {} FROM {table}", quoted(columns, '`'))).await,
            Sink::Postgres => self.on_target(&format!("SELECT {} FROM {table}", quoted(columns, '"'))).await,
            Sink::Delta => {
                let mut reader = Command::new("python3");
                reader.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/read_delta.py"));
                reader.arg(self.get_delta_path(table)).args(columns.split(", "));
                let output = tokio::task::block_in_place(|| reader.output().unwrap());
                sorted(Finished::from(output).success().lines().map(str::to_owned).collect())
            }
        }
    }

    pub(crate) fn get_delta_path(&self, table: &str) -> PathBuf {
        self.shell.path("lake").join(self.expand(table).replace('.', "/"))
    }

    /// Runs Python statements in which `table` is the `deltalake.DeltaTable` of `database.table`, and `path` its path.
    pub(crate) fn run_on_delta_table(&self, table: &str, statements: &str) -> String {
        let script = format!(
            "import sys, shutil, deltalake; path = sys.argv[1]; table = deltalake.DeltaTable(path); {statements}"
        );
        let mut python = Command::new("python3");
        python.args(["-c", &script]).arg(self.get_delta_path(table));
        Finished::from(tokio::task::block_in_place(|| python.output().unwrap())).success()
    }

    pub(crate) async fn truncate_target(&self, table: &str) {
        self.empty_target(table, Emptying::Truncate).await;
    }

    /// Removes all rows of `database.table` as another program would.
    pub(crate) async fn empty_target(&self, table: &str, method: Emptying) {
        let sql = match (self.sink, method) {
            (Sink::Delta, Emptying::Truncate | Emptying::Delete) => {
                self.run_on_delta_table(table, "table.delete()");
                return;
            }
            (Sink::Delta, Emptying::Recreate) => {
                let create = "deltalake.DeltaTable.create(path + '.new', table.schema(), configuration=table.metadata().configuration, raise_if_key_not_exists=False)";
                let swap =
                    "shutil.move(path, path + '.old'); shutil.move(path + '.new', path); shutil.rmtree(path + '.old')";
                self.run_on_delta_table(table, &format!("{create}; {swap}"));
                return;
            }
            (_, Emptying::Truncate) => format!("TRUNCATE TABLE {table}"),
            (_, Emptying::Delete) => format!("DELETE FROM {table}"),
            (Sink::MySql, Emptying::Recreate) => format!(
                "CREATE TABLE {table}_new LIKE {table}; RENAME TABLE {table} TO {table}_old, {table}_new TO {table}; DROP TABLE {table}_old"
            ),
            (Sink::Postgres, Emptying::Recreate) => {
                let name = table.rsplit('.').next().unwrap();
                format!(
                    "CREATE TABLE {table}_new (LIKE {table} INCLUDING ALL); DROP TABLE {table}; ALTER TABLE {table}_new RENAME TO {name}"
                )
            }
        };
        self.on_target(&sql).await;
    }

    pub(crate) async fn on_source(&self, sql: &str) -> Vec<String> {
        mysql_rows(&self.source.server, &self.expand(&format!("USE #; {sql}"))).await
    }

    pub(crate) async fn columns(&self, table: &str) -> String {
        let listed = "SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = '#'";
        self.on_source(&format!("{listed} AND TABLE_NAME = '{table}'")).await.join(", ")
    }

    /// Checks that the table of that name in the target's database has the rows of the source's.
    pub(crate) async fn assert_copied(&self, database: &str, table: &str) {
        let columns = self.columns(table).await;
        let rows = self.on_source(&format!("SELECT {} FROM {table}", quoted(&columns, '`'))).await;
        assert_eq!(self.stored(&format!("{database}.{table}"), &columns).await, rows, "{database}.{table} ({columns})");
    }

    pub(crate) async fn wait_for_error(job: &Job) -> String {
        end_of(job).await.unwrap_err()
    }

    /// Waits until a query of the shell's gives these rows, which the job must not fail before.
    pub(crate) async fn wait_for(&self, job: &Job, sql: &str, rows: &[&str]) {
        let (session, sql) = (self.session("").await, self.expand(sql));
        wait_until(&format!("{sql} gives {rows:?}"), async || {
            assert!(!job.status().phase.has_ended(), "{:?}", job.status().last_error);
            let found = session.try_batches(&sql).await;
            found.is_ok_and(|batches| super::render(&batches).iter().map(|row| row.join("|")).eq(rows.iter().copied()))
        })
        .await;
    }
}

pub(crate) async fn start_job(session: &MySqlSession, sql: &str) -> Job {
    match session.submit(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}")) {
        Submitted::Job(job) => job,
        Submitted::Rows(_) => panic!("no job: {sql}"),
    }
}

pub(crate) async fn wait_for_phase(job: &Job, phase: JobPhase) {
    wait_until(&format!("the job is {phase}"), async || job.status().phase == phase || job.status().phase.has_ended())
        .await;
    assert_eq!(job.status().phase, phase, "{:?}", job.status().last_error);
}

async fn end_of(job: &Job) -> Result<u64, String> {
    let ending =
        tokio::time::timeout(DEADLINE, job.wait()).await.unwrap_or_else(|_| panic!("it hangs: {:?}", job.status()));
    ending.map(|status| status.rows).map_err(|error| error.to_string())
}

fn quoted(columns: &str, quote: char) -> String {
    columns.split(", ").map(|name| format!("{quote}{name}{quote}")).collect::<Vec<_>>().join(", ")
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

/// The rows of the last statement. Bytes are shown as PostgreSQL shows them.
async fn mysql_rows(server: &Server, sql: &str) -> Vec<String> {
    use ColumnType::{MYSQL_TYPE_BLOB, MYSQL_TYPE_GEOMETRY, MYSQL_TYPE_STRING, MYSQL_TYPE_VAR_STRING};
    const BINARY: u16 = 63;
    let cell = |(value, column): (&Value, &mysql_async::Column)| match (value, column.column_type()) {
        (Value::Bytes(bytes), MYSQL_TYPE_BLOB | MYSQL_TYPE_GEOMETRY | MYSQL_TYPE_STRING | MYSQL_TYPE_VAR_STRING)
            if column.character_set() == BINARY =>
        {
            bytes.iter().fold("\\x".to_owned(), |hex, byte| format!("{hex}{byte:02x}"))
        }
        (Value::Bytes(bytes), _) => String::from_utf8_lossy(bytes).into_owned(),
        _ => "NULL".to_owned(),
    };
    let (mut connection, mut rows) = (connect(&server.url).await, Vec::<Row>::new());
    let mut results = connection.query_iter(sql).await.unwrap_or_else(|error| panic!("{error} in: {sql}"));
    while !results.is_empty() {
        rows = results.collect().await.unwrap_or_else(|error| panic!("{error} in: {sql}"));
    }
    sorted(
        rows.iter()
            .map(|row| row.clone().unwrap().iter().zip(row.columns_ref()).map(cell).collect::<Vec<_>>().join("|"))
            .collect(),
    )
}
