use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_mysql::MySqlSession;

/// The same helpers for a plain context and for a session.
pub(crate) trait Queries {
    async fn frame(&self, sql: &str) -> Result<DataFrame>;

    async fn try_batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        self.frame(sql).await?.collect().await
    }

    /// Each row as its cells, joined by `|`.
    async fn rows(&self, sql: &str) -> Vec<String> {
        let batches = self.try_batches(sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"));
        render(&batches).iter().map(|row| row.join("|")).collect()
    }

    async fn error(&self, sql: &str) -> String {
        self.try_batches(sql).await.err().unwrap_or_else(|| panic!("no error from: {sql:.2000}")).to_string()
    }

    async fn explain(&self, sql: &str) -> String {
        let plan = self.frame(sql).await.unwrap().create_physical_plan().await.unwrap();
        displayable(plan.as_ref()).indent(true).to_string()
    }

    /// The rows, and the plan with its metrics.
    async fn analyze(&self, sql: &str) -> (Vec<String>, Arc<dyn ExecutionPlan>) {
        let run = async {
            let frame = self.frame(sql).await?;
            let plan = frame.create_physical_plan().await?;
            Result::<_>::Ok((collect(Arc::clone(&plan), Arc::new(frame.task_ctx())).await?, plan))
        };
        let (batches, plan) = run.await.unwrap_or_else(|error| panic!("{error}\nin: {sql:.2000}"));
        (render(&batches).iter().map(|row| row.join("|")).collect(), plan)
    }
}

impl Queries for SessionContext {
    async fn frame(&self, sql: &str) -> Result<DataFrame> {
        self.sql(sql).await
    }
}

impl Queries for MySqlSession {
    async fn frame(&self, sql: &str) -> Result<DataFrame> {
        self.sql(sql).await
    }
}

pub(crate) fn render(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let rows_of = |batch: &RecordBatch| -> Vec<Vec<String>> {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        (0..batch.num_rows()).map(|row| columns.iter().map(|column| column.value(row).to_string()).collect()).collect()
    };
    batches.iter().flat_map(rows_of).collect()
}

/// The sum of a metric over the plan's nodes that talk to MySQL.
pub(crate) fn metric(plan: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
    let metrics = plan.metrics().filter(|_| plan.name().starts_with("MySql")).unwrap_or_default();
    let own: usize = metrics
        .iter()
        .map(|metric| metric.value())
        .filter(|value| value.name() == name)
        .map(|value| value.as_usize())
        .sum();
    own + plan.children().into_iter().map(|child| metric(child, name)).sum::<usize>()
}
