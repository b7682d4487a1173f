//! Deeply nested conditionals and long chains are planned, and keep their results.

use datafusion::common::runtime::SpawnedTask;
use datafusion::prelude::SessionContext;
use datafusion_mysql::MySqlSession;

use crate::support::Queries;

const ROWS: &str = "(VALUES (1, 1, NULL), (2, NULL, 2), (3, 7, 3), (4, NULL, NULL)) t (id, n, m)";
/// At this depth, an exponential plan does not fit in memory.
const DEPTH: usize = 18;

#[test]
fn nested_conditionals_match_stepwise_evaluation() {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.thread_stack_size(MySqlSession::STACK_BYTES).enable_all().build().unwrap();
    runtime.block_on(async { SpawnedTask::spawn(compare_nested_conditionals()).await }).unwrap();
}

async fn compare_nested_conditionals() {
    let (session, plain) = (MySqlSession::new(SessionContext::new()), SessionContext::new());
    for template in [
        "coalesce(@, m)",
        "ifnull(@, m)",
        "nvl(@ + 1, m)",
        "coalesce(nullif(@, 7), m, 7)",
        "nvl2(@, m, n)",
        "CASE WHEN @ > 1 THEN n ELSE m END",
        "CASE WHEN @ BETWEEN 1 AND 5 THEN n ELSE m END",
        "CASE WHEN @ NOT BETWEEN 2 AND m THEN m ELSE n END",
    ] {
        let nested = (0..DEPTH).fold("n".to_owned(), |inner, _| template.replace('@', &inner));
        // Each step is stored, so that DataFusion cannot nest them.
        plain.rows(&format!("CREATE OR REPLACE TABLE step AS SELECT *, n AS value FROM {ROWS}")).await;
        for _ in 0..DEPTH {
            let step = template.replace('@', "value");
            plain.rows(&format!("CREATE OR REPLACE TABLE step AS SELECT id, n, m, {step} AS value FROM step")).await;
        }
        let expected = plain.rows("SELECT value FROM step ORDER BY id").await;
        assert_eq!(session.rows(&format!("SELECT {nested} FROM {ROWS} ORDER BY id")).await, expected, "{template}");
    }
}

/// A chain that is as deep as it is long overflows the default stack of a test.
#[tokio::test]
async fn long_chains_keep_their_meaning() {
    let session = MySqlSession::new(SessionContext::new());
    let any: String = (7..1_200).map(|n| format!(" OR n = {n} AND m = 3")).collect();
    assert_eq!(session.rows(&format!("SELECT id FROM {ROWS} WHERE n = 1{any} ORDER BY id")).await, ["1", "3"]);
    let all: String = (2..40).map(|n| format!(" AND (n <> {n} OR m = 9)")).collect();
    assert_eq!(
        session.rows(&format!("SELECT id FROM {ROWS} WHERE n > 0{all} OR id = 4 ORDER BY id")).await,
        ["1", "4"]
    );
}
