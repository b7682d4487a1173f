//! Runs the sqllogictest files in `tests/sql`, each in a database of its own.
//!
//! A statement that begins with `MYSQL` goes straight to the server. `$DB` is the database's name, and `$SERVER`
//! the options that lead to its server.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_mysql::MySqlSession;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Database, Server, on_every_version, render};

struct Engine {
    database: Arc<Database>,
    session: MySqlSession,
    server_options: String,
}

#[async_trait]
impl AsyncDB for Engine {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let sql = sql.replace("$DB", &self.database.name).replace("$SERVER", &self.server_options);
        if let Some(sql) = sql.strip_prefix("MYSQL") {
            self.database.try_run(sql).await.map_err(|error| DataFusionError::External(error.into()))?;
            return Ok(DBOutput::StatementComplete(0));
        }
        let frame = self.session.sql(&sql).await?;
        let types = vec![DefaultColumnType::Any; frame.schema().fields().len()];
        let visible = |cell: String| if cell.is_empty() { "(empty)".to_owned() } else { cell };
        let rows = render(&frame.collect().await?).into_iter().map(|row| row.into_iter().map(visible).collect());
        Ok(DBOutput::Rows { types, rows: rows.collect() })
    }

    async fn shutdown(&mut self) {}
}

async fn run_file(name: &str, version: &str) {
    let database = Arc::new(Database::on(&Server::shared(version), name).await);
    database.create_account("", "pw-of-test", &[&format!("ALL ON {}.*", database.name)]).await;
    let server_options =
        format!("{}, 'username' = '{}', 'password' = 'pw-of-test'", database.address_options(), database.name);
    let mut runner = Runner::new(|| async {
        Ok(Engine {
            database: Arc::clone(&database),
            session: database.session("").await,
            server_options: server_options.clone(),
        })
    });
    runner.add_label(version);
    let outcome = runner.run_file_async(format!("{}/tests/sql/{name}.slt", env!("CARGO_MANIFEST_DIR"))).await;
    outcome.unwrap_or_else(|error| panic!("{}", error.display(false)));
}

macro_rules! files {
    ($($name:ident),+) => {$(
        async fn $name(version: &str) {
            run_file(stringify!($name), version).await;
        }
        on_every_version!($name);
    )+};
}

files!(types, tables, names, catalogs, pushdown, shards, writes, mutations, definitions, exactness);
