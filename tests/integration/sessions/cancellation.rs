//! Cancelling a query that is computing. Each query would otherwise run for longer than a test's deadline.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mysql::execute_cancellable;
use futures::TryStreamExt;

use crate::support::{Database, Running, Shell, render, wait_until};

/// Each query with the operator that it tests. `$n` is the row count of a table.
const QUERIES: [(&str, &str); 9] = [
    (
        "SortMergeJoinExec",
        "SET datafusion.optimizer.prefer_hash_join = false; \
         SELECT count(*) FROM range($n) a JOIN range($n) b ON a.value / $n = b.value / $n AND a.value + b.value = 3",
    ),
    ("NestedLoopJoinExec", "SELECT count(*) FROM range($n) a JOIN range($n) b ON a.value < b.value"),
    ("NestedLoopJoinExec", "SELECT count(*) FROM range($n) a JOIN range($n) b ON a.value + b.value = 3"),
    ("CrossJoinExec", "SELECT sum(a.value % (b.value + 1)) FROM range($n) a, range($n) b"),
    ("HashJoinExec", "SELECT count(*) FROM range($n) a JOIN range($n) b ON a.value / $n = b.value / $n"),
    (
        "HashJoinExec",
        "SELECT count(*) FROM range($n) a JOIN range($n) b ON a.value / $n = b.value / $n AND a.value + b.value = 3",
    ),
    ("Semi", "SELECT count(*) FROM range($n) a WHERE a.value / $n IN (SELECT b.value / $n FROM range($n) b)"),
    ("SortExec", "SELECT a.value - b.value AS d FROM range($n) a, range($n) b ORDER BY d LIMIT 3"),
    (
        "RecursiveQueryExec",
        "WITH RECURSIVE r AS (SELECT 1 AS i UNION ALL SELECT i + 1 FROM r JOIN range(1) o ON i > o.value WHERE i < $n * 5) \
         SELECT count(*) FROM r",
    ),
];

/// Plans the last statement of `script` in a new context, after it has run the others.
async fn plan_script(script: &str, row_count: usize) -> (Arc<dyn ExecutionPlan>, Arc<TaskContext>) {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let mut last_frame = None;
    for sql in script.replace("$n", &row_count.to_string()).split(';') {
        last_frame = Some(context.sql(sql).await.unwrap());
    }
    (last_frame.unwrap().create_physical_plan().await.unwrap(), context.task_ctx())
}

#[tokio::test(flavor = "multi_thread")]
async fn checks_leave_results_unchanged() {
    let anti_join =
        "SELECT count(*) FROM range($n) a WHERE nullif(a.value, 1) NOT IN (SELECT value * 2 FROM range($n))";
    for sql in QUERIES.map(|(_, sql)| sql).into_iter().chain([anti_join]) {
        let (plan, context) = plan_script(sql, 20).await;
        let batches: Vec<_> = execute_cancellable(plan, context).unwrap().try_collect().await.unwrap();
        let (plan, context) = plan_script(sql, 20).await;
        assert_eq!(render(&batches), render(&collect(plan, context).await.unwrap()), "{sql}");
    }
}

/// With one worker, a task that runs at all shows that the query has released it.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn dropping_stream_stops_each_operator() {
    for (operator, sql) in QUERIES {
        let (plan, task_context) = plan_script(sql, 1_000_000).await;
        assert!(displayable(plan.as_ref()).indent(false).to_string().contains(operator), "{sql}");
        let memory_pool = Arc::clone(task_context.memory_pool());
        let batches = execute_cancellable(plan, task_context).unwrap();
        wait_until(&format!("{sql} reserves memory"), async || memory_pool.reserved() > 0).await;
        drop(batches);
        wait_until(&format!("{sql} frees its memory"), async || memory_pool.reserved() == 0).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn interrupt_stops_join_and_its_mysql_queries() {
    let database = Database::new("cancel_join").await;
    database.create_slow_view().await;
    let shell = Shell::new();
    let sql = "SELECT count(*) FROM range(1000000) a JOIN range(1000000) b ON a.value + b.value < 0 \
               UNION ALL SELECT slept FROM slow";
    let mut process =
        Running::of(shell.command(&["--url", &database.url(""), "-c", sql]).env("TOKIO_WORKER_THREADS", "1"));
    database.wait_for_statements("slow", 1).await;
    assert!(!process.has_ended());
    assert_eq!(process.signal("INT").await.status, Some(130));
    database.wait_for_statements("slow", 0).await;
}
