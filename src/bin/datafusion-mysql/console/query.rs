//! Runs a script, and sends what happens as lines of JSON while it does.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;

use async_stream::try_stream;
use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use datafusion::common::runtime::SpawnedTask;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, displayable};
use datafusion::prelude::DataFrame;
use datafusion_mysql::{Submitted, execute_cancellable};
use futures::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;

use super::cells::{Cells, Row};
use super::json::{Answer, Given, message};
use super::statements::{Source, Statements, placed, script};
use super::{Console, Shared};
use crate::failure::{Failure, Outcome};
use crate::shell::describe_unused_settings;

/// What a page is sent of a result that has an end. A download has the rest.
const MAX_ROWS: usize = 100_000;
const MAX_BYTES: usize = 64 << 20;

/// The page reads a line in one go, and should not freeze over it.
const LINE_ROWS: usize = 2048;

#[derive(Deserialize)]
pub(super) struct Script {
    sql: String,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "camelCase", rename_all_fields = "camelCase")]
enum Event {
    /// A result begins. It has a number if it can be downloaded.
    Result {
        columns: Vec<Column>,
        is_stream: bool,
        download: Option<u64>,
    },
    /// Sent again after the rows, since a join narrows its scans as it runs.
    Plan {
        text: String,
    },
    Rows {
        rows: Vec<Row>,
    },
    /// The result has more rows, which are not sent.
    Cut,
    Job {
        id: usize,
        name: String,
    },
    Notice {
        message: String,
    },
    /// One of these two comes last, so that a broken connection cannot pass for the end.
    Done,
    Error {
        message: String,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    name: String,
    arrow_type: String,
    is_numeric: bool,
}

pub(super) async fn run(
    State(console): Shared,
    runner: Statements,
    Given(Script { sql }): Given<Script>,
) -> impl IntoResponse {
    let mut serving = console.serving.clone();
    let lines = script_events(console, runner, sql).take_until(async move { serving.changed().await }).map(|event| {
        let event = event.unwrap_or_else(|failure| Event::Error { message: message(failure) });
        Ok::<_, Infallible>(serde_json::to_string(&event).unwrap_or_default() + "\n")
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(spawn_stream(lines)))
}

/// Polls `items` on the current runtime, whichever thread reads the result. Dropping the result drops `items`.
fn spawn_stream<T: Send + 'static>(items: impl Stream<Item = T> + Send + 'static) -> impl Stream<Item = T> {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = SpawnedTask::spawn(async move {
        let mut items = pin!(items);
        while let Some(item) = items.next().await
            && sender.send(item).await.is_ok()
        {}
    });
    futures::stream::poll_fn(move |context| {
        let _task = &task;
        receiver.poll_recv(context)
    })
}

fn script_events(console: Arc<Console>, runner: Statements, text: String) -> impl Stream<Item = Outcome<Event>> {
    try_stream! {
        let statements = script(&text)?;
        for statement in &statements {
            let placed = |failure| placed(failure, statement, &statements);
            match runner.submit(statement.sql).await.map_err(placed)? {
                Submitted::Job(job) => {
                    let status = job.status();
                    yield Event::Job { id: status.id, name: status.name };
                }
                Submitted::Rows(rows) => {
                    for await event in result_events(&console, rows) {
                        yield event.map_err(placed)?;
                    }
                }
            }
        }
        if let Some(message) = describe_unused_settings(&runner.0.list_unused_settings()) {
            yield Event::Notice { message };
        }
        yield Event::Done;
    }
}

fn result_events(console: &Console, rows: DataFrame) -> impl Stream<Item = Outcome<Event>> {
    try_stream! {
        let (cells, context, plan) = (Cells::of(&rows), Arc::new(rows.task_ctx()), rows.create_physical_plan().await?);
        let (schema, is_stream) = (plan.schema(), plan.boundedness().is_unbounded());
        let columns = schema.fields().iter().map(|field| Column {
            name: field.name().clone(),
            arrow_type: field.data_type().to_string(),
            is_numeric: field.data_type().is_numeric(),
        });
        let download = if is_stream || schema.fields().is_empty() { None } else { console.results.keep(rows) };
        yield Event::Result { columns: columns.collect(), is_stream, download };
        yield plan_event(plan.as_ref());

        let (mut batches, mut sent_rows, mut sent_bytes) = (execute_cancellable(Arc::clone(&plan), context)?, 0, 0);
        'result: while let Some(mut batch) = batches.try_next().await? {
            while batch.num_rows() > 0 {
                if !is_stream && (sent_rows == MAX_ROWS || sent_bytes >= MAX_BYTES) {
                    yield Event::Cut;
                    break 'result;
                }
                let count = batch.num_rows().min(LINE_ROWS).min(if is_stream { MAX_ROWS } else { MAX_ROWS - sent_rows });
                let rows = cells.rows(&batch.slice(0, count))?;
                batch = batch.slice(count, batch.num_rows() - count);
                sent_rows += count;
                sent_bytes += rows.iter().flatten().map(|cell| cell.as_ref().map_or(1, String::len)).sum::<usize>();
                yield Event::Rows { rows };
            }
        }
        yield plan_event(plan.as_ref());
    }
}

fn plan_event(plan: &dyn ExecutionPlan) -> Event {
    Event::Plan { text: displayable(plan).indent(false).to_string() }
}

/// The plan of a statement or a pipeline, which is not run.
pub(super) async fn explain(statements: Statements, Given(source): Given<Source>) -> Answer {
    let plan = match source {
        Source::Yaml(yaml) => statements.session().explain_pipeline(&yaml).await?,
        Source::Sql(text) => {
            let [statement] = script(&text)?[..] else {
                return Err(Failure::message("only one statement can be explained at a time; select it"));
            };
            let rows = statements.rows(&format!("EXPLAIN {}", statement.sql)).await?;
            let shown =
                rows.into_iter().filter(|row| row.first().is_none_or(|kind| kind.as_deref() != Some("logical_plan")));
            shown.filter_map(|mut row| row.pop()?).collect::<Vec<_>>().join("\n")
        }
    };
    Ok(Json(json!({ "plan": plan })))
}
