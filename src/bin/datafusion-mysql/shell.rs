//! Runs statements and scripts.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{RecordBatch, StringArray, UInt64Array};
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::{DataFrame, SessionConfig};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_mysql::{CatalogStore, Job, JobStatus, MySqlSession, Submitted, execute_cancellable};
use futures::TryStreamExt;

use crate::arguments::Arguments;
use crate::commands::{self, Step};
use crate::failure::{Failure, Outcome};
use crate::jobs::Foreground;
use crate::output::Output;
use crate::progress::Progress;

/// The name of the catalog that `--url` adds.
pub(crate) const URL_CATALOG: &str = "mysql";

pub(crate) struct Shell {
    pub(crate) session: MySqlSession,
    pub(crate) print: PrintOptions,
    pub(crate) home: Option<PathBuf>,
    /// If so, jobs run in the background.
    pub(crate) is_interactive: bool,
    pub(crate) foreground: Foreground,
}

impl Shell {
    pub(crate) fn new(arguments: &Arguments) -> Outcome<Self> {
        let stores = Arc::new(InstrumentedObjectStoreRegistry::new());
        let mut config = SessionConfig::from_env()?;
        // Or a NULL would look like an empty string.
        config.options_mut().format.null = "NULL".to_owned();

        let store = arguments.home().map(CatalogStore::new);
        let home = store.as_ref().map(|store| store.directory().to_owned());
        let session = MySqlSession::with_files(config, Arc::clone(&stores), store)?;
        if let Some(url) = &arguments.url {
            session.add_catalog(URL_CATALOG, url)?;
        }
        let (format, quiet) = (arguments.format, arguments.quiet);
        Ok(Self {
            foreground: Foreground::new(&session),
            is_interactive: false,
            session,
            home,
            print: PrintOptions {
                format,
                quiet,
                maxrows: MaxRows::Unlimited,
                color: false,
                instrumented_registry: stores,
            },
        })
    }

    pub(crate) async fn run_file(&mut self, path: &Path) -> Outcome {
        let (name, text) = read_file(path)?;
        self.run_text(&text, Some(&name)).await
    }

    /// Says something on standard error, unless the shell is quiet.
    pub(crate) fn tell(&self, message: std::fmt::Arguments<'_>) {
        if !self.print.quiet {
            let _ = writeln!(io::stderr(), "{message}");
        }
    }

    /// Runs a script up to its first failure. A backslash command takes a line, between statements.
    pub(crate) async fn run_text(&mut self, text: &str, file: Option<&str>) -> Outcome {
        if let Some(file) = file
            && !text.contains('\n')
            && text.trim_end().split_once("--").is_some_and(|(_, rest)| rest.contains('\r'))
        {
            let problem =
                "its lines end with CR alone, so a comment would hide all that follows; save it with LF or CRLF";
            return Err(Failure::message(format!("{file}: {problem}")));
        }
        let steps = commands::steps(text);
        let script = self.session.begin_script();
        let outer_session = std::mem::replace(&mut self.session, script.session().clone());
        let outcome = self.run_steps(&steps, file).await;
        self.session = outer_session;
        outcome?;
        let statements = steps.iter().map(|(_, Step::Sql(text) | Step::Command(text))| *text);
        if let Some(notice) = describe_unused_settings(&script.finish(statements)) {
            self.tell(format_args!("{notice}"));
        }
        Ok(())
    }

    async fn run_steps(&mut self, steps: &[(u64, Step<'_>)], file: Option<&str>) -> Outcome {
        for (line, step) in steps {
            let outcome = match step {
                Step::Command(command) => Box::pin(commands::run(self, command)).await,
                Step::Sql(sql) => self.run_statement(sql).await,
            };
            outcome.map_err(|failure| match file {
                Some(file) => failure.at(|| format!("{file}, line {line}")),
                None => failure,
            })?;
        }
        Ok(())
    }

    pub(crate) async fn run_statement(&self, sql: &str) -> Outcome {
        let start = Instant::now();
        let Some(job) = interruptible(self.execute(sql, start)).await? else { return Ok(()) };
        let result = if self.is_interactive {
            let JobStatus { id, name, .. } = job.status();
            self.tell(format_args!("The job runs in the background. SHOW JOBS shows it, and STOP JOB {id} stops it."));
            RecordBatch::try_from_iter([
                ("id", Arc::new(UInt64Array::from(vec![id as u64])) as _),
                ("name", Arc::new(StringArray::from(vec![name])) as _),
            ])
        } else {
            let rows = self.foreground.watch(&job, self.print.quiet).await?.rows;
            RecordBatch::try_from_iter([("count", Arc::new(UInt64Array::from(vec![rows])) as _)])
        };
        let result = self.session.context().read_batch(result.map_err(DataFusionError::from)?)?;
        self.print_rows(result, start, Progress::start(&self.session, false)).await
    }

    /// Returns the job that the statement has started, if it is one.
    async fn execute(&self, sql: &str, start: Instant) -> Outcome<Option<Job>> {
        let progress = Progress::start(&self.session, !self.print.quiet);
        match self.session.submit(sql).await? {
            Submitted::Rows(rows) => self.print_rows(rows, start, progress).await.map(|()| None),
            Submitted::Job(job) => Ok(Some(job)),
        }
    }

    async fn print_rows(&self, rows: DataFrame, start: Instant, progress: Progress) -> Outcome {
        let (context, plan) = (Arc::new(rows.task_ctx()), rows.create_physical_plan().await?);
        progress.follow(&plan);
        let mut output = Output::new(
            self.print.format,
            plan.schema(),
            context.session_config().options().format.clone(),
            plan.boundedness().is_unbounded(),
        );
        let mut batches = execute_cancellable(Arc::clone(&plan), context)?;
        while let Some(batch) = batches.try_next().await? {
            progress.make_way(|| output.write(batch))?;
        }
        drop(progress);
        let count = output.finish()?;
        if !plan.schema().fields().is_empty() {
            self.tell(format_args!("{count} row(s) in {:.3} s", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// Waits for jobs to stop, for cancellations and for the removal of half-made tables, unless the user will not.
    pub(crate) async fn close(&self) {
        tokio::select! {
            () = self.session.close() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    }
}

/// Returns the notice for a script that has ended before a job used the settings `keys`.
pub(crate) fn describe_unused_settings(keys: &[&str]) -> Option<String> {
    let keys = Some(keys).filter(|keys| !keys.is_empty())?.join("' and '");
    Some(format!("No job used '{keys}', which ended with the script. Run the SET and its job together."))
}

/// Ctrl-C drops the work, which stops its queries on the server.
pub(crate) async fn interruptible<T>(work: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(Failure::Interrupted),
        outcome = work => outcome,
    }
}

/// Its name for messages, and its text. `-` is standard input.
pub(crate) fn read_file(path: &Path) -> Outcome<(String, String)> {
    let is_input = path == Path::new("-");
    let text = if is_input { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(path) };
    let name = if is_input { "standard input".to_owned() } else { path.display().to_string() };
    let text = text.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            Failure::message(format!("cannot read {name}: it is not UTF-8; save it in that encoding"))
        }
        _ => Failure::message(format!("cannot read {name}: {error}")),
    })?;
    Ok((name, text.replace("\r\n", "\n")))
}
