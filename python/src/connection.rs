//! A session like the shell's.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionConfig};
use datafusion_mysql::{CatalogStore, MySqlSession, Submitted, execute_cancellable, split_script};
use futures::TryStreamExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tokio::sync::watch;

use crate::batches::Batches;
use crate::error::Failure;
use crate::rows::Rows;
use crate::runtime::{Owned, Runtime};

/// Opens a session. The URL becomes its current catalog, `mysql`.
#[pyfunction]
#[pyo3(signature = (url=None, *, home=None))]
pub(crate) fn connect(py: Python<'_>, url: Option<&str>, home: Option<PathBuf>) -> PyResult<Connection> {
    let runtime = Runtime::current()?;
    let session = runtime.wait(py, async {
        let session =
            MySqlSession::with_files(SessionConfig::from_env()?, Arc::default(), home.map(CatalogStore::new))?;
        if let Some(url) = url {
            session.add_catalog("mysql", url)?;
            session.sql("USE CATALOG mysql").await?;
        }
        Ok(session)
    })?;
    Ok(Connection { session: runtime.own(session), is_closed: watch::Sender::new(false) })
}

/// A session that runs the statements of the shell.
#[pyclass(frozen, module = "datafusion_mysql")]
pub(crate) struct Connection {
    session: Owned<MySqlSession>,
    is_closed: watch::Sender<bool>,
}

#[pymethods]
impl Connection {
    /// Runs the statements, and returns the rows of the last.
    fn sql(&self, py: Python<'_>, script: String) -> PyResult<Rows> {
        let (session, runtime) = self.open()?;
        let is_closed = self.is_closed.subscribe();
        let batches = runtime.run(py, async move {
            let scope = session.begin_script();
            let frame = scope.session().sql(run_up_to_last(scope.session(), &script).await?).await?;
            let batches = Batches::start(frame, is_closed).await?;
            scope.finish(split_script(&script).iter().map(|statement| statement.sql));
            Ok(batches)
        })?;
        Ok(Rows::new(batches, runtime))
    }

    /// As `sql`, but leaves a job running in the background, and returns its id.
    fn submit(&self, py: Python<'_>, script: String) -> Result<Option<usize>, Failure> {
        let (session, runtime) = self.open()?;
        runtime.run(py, async move {
            let scope = session.begin_script();
            let job_id = match scope.session().submit(run_up_to_last(scope.session(), &script).await?).await? {
                Submitted::Job(job) => Some(job.status().id),
                Submitted::Rows(frame) => discard(frame).await.map(|()| None)?,
            };
            scope.finish(split_script(&script).iter().map(|statement| statement.sql));
            Ok(job_id)
        })
    }

    /// Cancels the queries, stops the jobs at a checkpoint, and disconnects.
    fn close(&self, py: Python<'_>) -> Result<(), Failure> {
        let (session, runtime) = self.session.get()?;
        self.is_closed.send_replace(true);
        runtime.wait(py, async {
            session.close().await;
            Ok(())
        })
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: Bound<'_, PyTuple>) -> Result<(), Failure> {
        self.close(py)
    }
}

impl Connection {
    fn open(&self) -> Result<(MySqlSession, Runtime), Failure> {
        if *self.is_closed.borrow() {
            return Err("the connection is closed; connect again".into());
        }
        self.session.get().map(|(session, runtime)| (session.clone(), runtime))
    }
}

/// Returns the last statement, which it has not run.
async fn run_up_to_last<'a>(session: &MySqlSession, script: &'a str) -> Result<&'a str> {
    let mut statements = split_script(script);
    let last = statements.pop().map_or(script, |last| last.sql);
    for statement in statements {
        discard(session.sql(statement.sql).await?).await?;
    }
    Ok(last)
}

async fn discard(frame: DataFrame) -> Result<()> {
    let context = Arc::new(frame.task_ctx());
    execute_cancellable(frame.create_physical_plan().await?, context)?
        .try_for_each(|_| std::future::ready(Ok(())))
        .await
}
