//! Starts, shows and stops jobs.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::extract::{Path, State};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_mysql::{Job, JobStatus, MySqlSession, Submitted, execute_cancellable};
use futures::TryStreamExt;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::json::{Answer, Given};
use super::statements::{Source, Statements, placed, script};
use super::{Console, Shared};
use crate::failure::{Failure, Outcome};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const KEPT_SAMPLES: usize = 600;

/// Times are in seconds.
#[derive(Serialize)]
struct Sample {
    time: f64,
    rate: f64,
    lag: f64,
}

/// The recent rate and lag of each job. They are kept here, so that a page opened later has its charts.
#[derive(Default)]
pub(super) struct History(Mutex<HashMap<usize, VecDeque<Sample>>>);

impl History {
    /// Never returns.
    pub(super) async fn record(&self, session: &MySqlSession) {
        loop {
            let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
            for job in session.jobs().iter().map(Job::status).filter(|job| !job.phase.has_ended()) {
                let mut all = self.0.lock();
                let samples = all.entry(job.id).or_default();
                if samples.len() == KEPT_SAMPLES {
                    samples.pop_front();
                }
                samples.push_back(Sample { time, rate: job.rows_per_second, lag: job.lag.as_secs_f64() });
            }
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }
}

pub(super) async fn list(State(console): Shared) -> Json<Value> {
    Json(console.session.jobs().iter().rev().map(|job| summary(&job.status())).collect())
}

pub(super) async fn detail(State(console): Shared, Path(id): Path<usize>) -> Answer {
    let job = find(&console, id)?.status();
    let tables = job.tables.iter().map(
        |table| json!({ "name": table.name, "copied": table.copied, "estimate": table.estimate, "isDone": table.is_done }),
    );
    let history = console.history.0.lock();
    let samples = history.get(&id).map_or(json!([]), |samples| json!(samples));
    Ok(Json(json!({ "job": summary(&job), "tables": tables.collect::<Value>(), "samples": samples })))
}

pub(super) async fn start(statements: Statements, Given(source): Given<Source>) -> Answer {
    let job = match source {
        Source::Yaml(yaml) => statements.session().submit_pipeline(&yaml).await?,
        Source::Sql(text) => start_script(&statements, &text).await?,
    };
    Ok(Json(summary(&job.status())))
}

/// Returns the last job that it starts.
async fn start_script(runner: &Statements, text: &str) -> Outcome<Job> {
    let (statements, mut last) = (script(text)?, None);
    for statement in &statements {
        let started = start_statement(runner, statement.sql).await;
        last = started.map_err(|failure| placed(failure, statement, &statements))?.or(last);
    }
    last.ok_or_else(|| {
        Failure::message(
            "the SQL has run, but it is no job; write CREATE TABLE ... AS TABLE, CREATE DATABASE ... AS DATABASE, \
             or an INSERT from a stream",
        )
    })
}

async fn start_statement(runner: &Statements, sql: &str) -> Outcome<Option<Job>> {
    let rows = match runner.submit(sql).await? {
        Submitted::Job(job) => return Ok(Some(job)),
        Submitted::Rows(rows) => rows,
    };
    let (context, plan) = (rows.task_ctx().into(), rows.create_physical_plan().await?);
    if plan.boundedness().is_unbounded() {
        return Err(Failure::message("the stream goes nowhere; put INSERT INTO before it, or watch it under Query"));
    }
    execute_cancellable(plan, context)?.try_for_each(async |_| Ok(())).await?;
    Ok(None)
}

pub(super) async fn stop(State(console): Shared, Path(id): Path<usize>) -> Answer {
    Ok(Json(summary(&find(&console, id)?.stop().await?)))
}

fn find(console: &Console, id: usize) -> Outcome<Job> {
    let found = console.session.jobs().into_iter().find(|job| job.status().id == id);
    found.ok_or_else(|| Failure::message(format!("this console has started no job {id}")))
}

fn summary(job: &JobStatus) -> Value {
    json!({
        "id": job.id,
        "name": job.name,
        "phase": job.phase.to_string(),
        "hasEnded": job.phase.has_ended(),
        "rows": job.rows,
        "rate": job.rows_per_second,
        "lag": job.lag.as_secs_f64(),
        "errors": job.errors,
        "lastError": job.last_error,
        "blockedReason": job.blocked_reason,
    })
}
