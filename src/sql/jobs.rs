//! The jobs of a session.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::exec_datafusion_err;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::Statement as DataFusionStatement;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::cancellation::collect_cancellable;
use super::hints::Hints;
use super::session::MySqlSession;
use super::statement::Statement;
use crate::catalog::MySqlTable;
use crate::error::Error;
use crate::options::{MySqlOptions, StreamOptions};
use crate::sync::sink::Destination;
use crate::sync::{Job, Plan, Work};

/// What [`MySqlSession::submit`] makes of a statement.
#[derive(Debug)]
pub enum Submitted {
    /// Its result, which is computed when the data frame is collected.
    Rows(DataFrame),
    /// The job that it has started.
    Job(Job),
}

/// A statement that is planned.
pub(super) enum Prepared {
    Rows(Box<DataFrame>),
    Job(Vec<Plan>),
}

#[derive(Default)]
pub(super) struct Jobs {
    started: Vec<Job>,
    last_id: usize,
}

impl MySqlSession {
    /// Runs one statement as [`sql`](Self::sql) does, except that a job is started at once and runs in the background.
    ///
    /// ```no_run
    /// use datafusion_mysql::Submitted;
    ///
    /// # async fn example(session: datafusion_mysql::MySqlSession) -> datafusion::error::Result<()> {
    /// if let Submitted::Job(job) = session.submit("CREATE TABLE report.orders AS TABLE shop.orders").await? {
    ///     println!("{}: {} rows", job.status().phase, job.status().rows);
    ///     job.stop().await?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn submit(&self, sql: &str) -> Result<Submitted> {
        match self.prepare(sql).await? {
            Prepared::Rows(rows) => Ok(Submitted::Rows(*rows)),
            Prepared::Job(plans) => self.start(plans).await.map(Submitted::Job),
        }
    }

    /// The jobs that have been submitted, also those that have ended.
    pub fn jobs(&self) -> Vec<Job> {
        self.jobs.lock().started.clone()
    }

    pub(super) async fn start(&self, plans: Vec<Plan>) -> Result<Job> {
        let id = {
            let mut jobs = self.jobs.lock();
            jobs.last_id += 1;
            jobs.last_id
        };
        let job = Job::start(id, plans).await?;
        self.jobs.lock().started.push(job.clone());
        Ok(job)
    }

    pub(super) async fn stop_job(&self, job: &str) -> Result<()> {
        let is_it =
            |known: &Job| Some(known.status()).is_some_and(|status| status.name == job || status.id.to_string() == job);
        let found = self.jobs().into_iter().filter(is_it).max_by_key(|job| !job.status().phase.has_ended());
        let found = found.ok_or_else(|| Error::not_found("job", job, "; SHOW JOBS lists those of this session"))?;
        if found.status().phase.has_ended() { Ok(()) } else { found.stop().await.map(drop) }
    }

    pub(super) fn job_plan(
        &self,
        source: &MySqlOptions,
        stream: StreamOptions,
        destination: Arc<dyn Destination>,
        work: Work,
    ) -> Plan {
        let settings = self.job_settings.lock().clone();
        Plan {
            name: settings.name,
            source: source.clone(),
            stream,
            destination,
            work,
            starts_over: settings.starts_over,
            is_dry_run: false,
            state: self.context.state(),
        }
    }

    /// One of DataFusion's statements, which is a job if it inserts from a stream.
    pub(super) async fn prepare_standard(&self, statement: DataFusionStatement, hints: Hints) -> Result<Prepared> {
        let draft = self.draft(statement, hints).await?;
        self.require_current_catalogs(&draft.plan)?;
        let explained =
            if let LogicalPlan::Explain(explain) = &draft.plan { Some(explain.plan.as_ref()) } else { None };
        let rows = match self.insertion_plan(draft.insertion.as_ref(), explained.unwrap_or(&draft.plan)).await? {
            Some(plan) if explained.is_some() => self.explained(vec![plan]).await?,
            Some(plan) => return Ok(Prepared::Job(vec![plan])),
            None => self.plan_rows(draft.plan).await?,
        };
        Ok(Prepared::Rows(Box::new(rows)))
    }

    /// Plans a statement that is no job.
    async fn plan_rows(&self, draft: LogicalPlan) -> Result<DataFrame> {
        if let LogicalPlan::Explain(explain) = &draft
            && is_executed_in_planning(&explain.plan)
        {
            return self.read_plan_texts(vec![explain.plan.display_indent().to_string()]);
        }
        self.execute_logical_plan(self.runnable(draft)?).await
    }

    pub(super) async fn explain_job(&self, statement: Statement) -> Result<DataFrame> {
        match self.plan_set(if let Statement::JobSet(all) = statement { all } else { vec![statement] }).await? {
            (plans, bounded) if bounded.is_empty() => self.explained(plans).await,
            _ => {
                Err(Error::refused("explain the statement set", "it is no job; explain its statements one by one")
                    .into())
            }
        }
    }

    async fn explained(&self, plans: Vec<Plan>) -> Result<DataFrame> {
        self.read_plan_texts(try_join_all(plans.into_iter().map(Plan::explain)).await?)
    }

    fn read_plan_texts(&self, texts: Vec<String>) -> Result<DataFrame> {
        let texts = StringArray::from(texts);
        self.context.read_batch(RecordBatch::try_from_iter([("plan", Arc::new(texts) as _)])?)
    }

    /// A set of bounded inserts is run at once, one after the other.
    pub(super) async fn prepare_set(&self, statements: Vec<Statement>) -> Result<Prepared> {
        let ((plans, bounded), mut counts) = (self.plan_set(statements).await?, Vec::new());
        for plan in bounded {
            counts.extend(collect_cancellable(self.context.execute_logical_plan(plan).await?).await?);
        }
        Ok(if plans.is_empty() {
            Prepared::Rows(Box::new(self.context.read_batches(counts)?))
        } else {
            Prepared::Job(plans)
        })
    }

    /// Statements that share a source and a destination share a binlog connection and a checkpoint.
    async fn plan_set(&self, statements: Vec<Statement>) -> Result<(Vec<Plan>, Vec<LogicalPlan>)> {
        let (mut plans, mut bounded) = (Vec::<Plan>::new(), Vec::new());
        for statement in statements {
            let plan = match statement {
                Statement::Sync(sync) => self.sync_plan(*sync).await?,
                Statement::DataFusion(statement, hints) => {
                    let draft = self.draft(*statement, hints).await?;
                    self.require_current_catalogs(&draft.plan)?;
                    let Some(plan) = self.insertion_plan(draft.insertion.as_ref(), &draft.plan).await? else {
                        bounded.push(self.runnable(draft.plan)?);
                        continue;
                    };
                    plan
                }
                _ => return Err(mixed_set()),
            };
            if let Some(mut plan) = plans.iter_mut().try_fold(plan, |plan, known| known.absorb(plan)) {
                plan.name =
                    plan.name.map(|name| if plans.is_empty() { name } else { format!("{name} #{}", plans.len() + 1) });
                plans.push(plan);
            }
        }
        if !bounded.is_empty() && (!plans.is_empty() || !bounded.iter().all(|plan| matches!(plan, LogicalPlan::Dml(_))))
        {
            return Err(mixed_set());
        }
        Ok((plans, bounded))
    }

    /// A data frame that runs the job for as long as it is read, and then gives the count of its rows.
    pub(super) fn in_foreground(&self, plans: Vec<Plan>) -> Result<DataFrame> {
        let schema = Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]));
        let job = Arc::new(Foreground { schema: Arc::clone(&schema), plans: Mutex::new(Some(plans)) });
        self.context.read_table(Arc::new(StreamingTable::try_new(schema, vec![job])?))
    }
}

/// DataFusion's memory tables apply an `UPDATE` or a `DELETE` when its physical plan is created.
fn is_executed_in_planning(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => is_executed_in_planning(&analyze.input),
        LogicalPlan::Dml(statement) if !matches!(statement.op, WriteOp::Insert(_)) => {
            !source_as_provider(&statement.target).is_ok_and(|table| table.is::<MySqlTable>())
        }
        _ => false,
    }
}

fn mixed_set() -> datafusion::error::DataFusionError {
    Error::refused("run the statement set", "it must have either only jobs, or only inserts that read no stream").into()
}

struct Foreground {
    schema: SchemaRef,
    plans: Mutex<Option<Vec<Plan>>>,
}

impl PartitionStream for Foreground {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, plans) = (Arc::clone(&self.schema), self.plans.lock().take());
        let count = async move {
            let job = Job::start(
                0,
                plans.ok_or_else(|| exec_datafusion_err!("the job has been run; run its statement again"))?,
            )
            .await?;
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![job.wait().await?.rows]))])?)
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), futures::stream::once(count)))
    }
}

impl std::fmt::Debug for Foreground {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Job")
    }
}
