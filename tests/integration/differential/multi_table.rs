//! Generated queries over several tables with keys, against an oracle that knows no key.
//!
//! The oracle runs one step of a query at a time and stores its result in a table without constraints, so DataFusion
//! cannot derive a key from an earlier step.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Database, Queries};

const QUERIES_PER_SEED: usize = 5;
const MAX_DEPTH: usize = 3;

/// Every table and every step has the columns `k`, `j` and `v`.
const SETUP: &str = "
    CREATE TABLE parent (k INT PRIMARY KEY, j INT, v INT);
    INSERT INTO parent VALUES (1, 2, 5), (2, 2, 3), (3, NULL, 9), (4, 1, 1);
    CREATE TABLE child (k INT, j INT, v INT, PRIMARY KEY (k, j));
    INSERT INTO child VALUES (1, 3, 2), (1, 1, 8), (1, 2, 4), (2, 1, 7), (2, 3, 1), (5, 1, 6);
    CREATE TABLE fraction (k DECIMAL(3, 1) PRIMARY KEY, j INT, v INT);
    INSERT INTO fraction VALUES (1.0, 3, 9), (1.2, 1, 2), (1.4, 2, 5), (2.0, 2, 4), (2.3, 1, 1);
    CREATE TABLE optional (k INT UNIQUE, j INT NOT NULL UNIQUE, v INT);
    INSERT INTO optional VALUES (NULL, 1, 7), (NULL, 2, 3), (1, 3, 3), (2, 4, 8);
    CREATE TABLE shard_1 LIKE parent; INSERT INTO shard_1 SELECT * FROM parent;
    CREATE TABLE shard_2 LIKE parent; INSERT INTO shard_2 VALUES (1, 1, 4), (3, 2, 2)";
const TABLES: [&str; 7] = ["parent", "parent", "child", "fraction", "optional", "`parent$live`", "`shard_.`"];

/// `{x}` and `{y}` are inputs.
const STEPS: [&str; 16] = [
    "SELECT x.k, y.j, y.v FROM {x} x {join} {y} y ON {on}",
    "SELECT x.k, x.j, x.v FROM {x} x {join} {y} y ON {on}",
    "SELECT x.k, y.k AS j, x.v FROM {x} x {join} {y} y ON {on}",
    "SELECT x.k, y.j, sum(y.v) AS v FROM {x} x {join} {y} y ON {on} GROUP BY x.k, y.j",
    "SELECT x.k, y.v AS j, count(*) AS v FROM {x} x {join} {y} y ON {on} GROUP BY x.k, y.v",
    "SELECT k, j, sum(v) AS v FROM {x} x GROUP BY k, j",
    "SELECT k, min(j) AS j, count(*) AS v FROM {x} x GROUP BY k",
    "SELECT CAST(k AS INT) AS k, 1 AS j, count(*) AS v FROM {x} x GROUP BY CAST(x.k AS INT), v",
    "SELECT k, j, sum(v) AS v FROM {x} x GROUP BY ROLLUP (k, j)",
    "SELECT k, 1 AS j, 1 AS v FROM (SELECT DISTINCT k FROM {x} x) d",
    "SELECT k, j, sum(v) OVER (ORDER BY k) AS v FROM {x} x",
    "SELECT k, unnest([3, 1]) AS j, v FROM {x} x",
    "SELECT k, j, v FROM {x} x ORDER BY CAST(k AS INT), v, j, -k LIMIT 3",
    "SELECT k, j, v FROM {x} x ORDER BY k, j DESC, v LIMIT 4",
    "SELECT k, j, v FROM {x} x WHERE k IN (SELECT j FROM {y} y)",
    "SELECT k, j, v FROM {x} x UNION ALL SELECT k, j, v FROM {y} y",
];
const JOINS: [&str; 5] = ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
const CONDITIONS: [&str; 3] = ["x.k = y.k", "x.k = y.j", "x.j = y.k"];
const ORDERS: [&str; 2] = ["k, j, v", "CAST(k AS INT), v, j, -k"];

struct Relation {
    /// A table's name, or a query in parentheses.
    sql: String,
    /// The table of the oracle that has its rows.
    oracle_table: String,
}

struct Generator {
    random: StdRng,
    oracle: SessionContext,
    step_count: usize,
}

impl Generator {
    async fn generate_relation(&mut self, depth: usize) -> Relation {
        if depth == 0 || (depth < MAX_DEPTH && self.random.random_bool(0.3)) {
            let index = self.random.random_range(0..TABLES.len());
            return Relation { sql: TABLES[index].to_owned(), oracle_table: format!("table_{index}") };
        }
        let step = STEPS.choose(&mut self.random).unwrap();
        let step = step.replace("{join}", JOINS.choose(&mut self.random).unwrap());
        let step = step.replace("{on}", CONDITIONS.choose(&mut self.random).unwrap());
        let x = Box::pin(self.generate_relation(depth - 1)).await;
        let y = Box::pin(self.generate_relation(if step.contains("{y}") { depth - 1 } else { 0 })).await;
        self.step_count += 1;
        let oracle_table = format!("step_{}", self.step_count);
        let oracle_sql = step.replace("{x}", &x.oracle_table).replace("{y}", &y.oracle_table);
        store_result(&self.oracle, &oracle_sql, &self.oracle, &oracle_table).await;
        Relation { sql: format!("({})", step.replace("{x}", &x.sql).replace("{y}", &y.sql)), oracle_table }
    }
}

async fn store_result(source: &SessionContext, sql: &str, oracle: &SessionContext, table: &str) {
    let frame = source.sql(sql).await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    let batches = datafusion::physical_plan::collect(Arc::clone(&plan), source.task_ctx()).await.unwrap();
    oracle.register_table(table, Arc::new(MemTable::try_new(plan.schema(), vec![batches]).unwrap())).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_never_change_results() {
    let database = Database::new("multi_table").await;
    database.run(SETUP).await;
    let (plain, session) = (database.plain("").await, database.session("").await);
    let oracle = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    for rule in ["eliminate_join", "eliminate_duplicated_expr", "optimize_projections"] {
        assert!(oracle.remove_optimizer_rule(rule), "DataFusion has no rule {rule}");
    }
    for (index, table) in TABLES.iter().enumerate() {
        store_result(&plain, &format!("SELECT k, j, v FROM {table}"), &oracle, &format!("table_{index}")).await;
    }
    let mut generator = Generator { random: StdRng::seed_from_u64(0), oracle, step_count: 0 };
    for seed in super::seeds() {
        generator.random = StdRng::seed_from_u64(seed);
        for _ in 0..QUERIES_PER_SEED {
            let relation = generator.generate_relation(MAX_DEPTH).await;
            let order = ORDERS.choose(&mut generator.random).unwrap();
            let select_from = |table: &str| format!("SELECT k, j, v FROM {table} result ORDER BY {order}");
            let expected = generator.oracle.rows(&select_from(&relation.oracle_table)).await;
            let sql = select_from(&relation.sql);
            assert_eq!(session.rows(&sql).await, expected, "seed {seed} in a session: {sql}");
            // In a plain context, DataFusion misuses the keys that it derives from a GROUP BY on any table.
            if !sql.contains("GROUP BY") && !sql.contains("DISTINCT") {
                assert_eq!(plain.rows(&sql).await, expected, "seed {seed} in a plain context: {sql}");
            }
        }
    }
}
