//! Pushdown never changes an answer: generated queries give what DataFusion gives on the same rows in memory.
//!
//! `DIFFERENTIAL_SEEDS=100..2000` searches further than the usual run does.

mod columns;
mod daylight_saving;
mod generate;
mod multi_table;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mysql::MySqlSession;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::support::{Database, Queries, Server, metric, on_every_version, render};
use generate::{Generator, Shape};

on_every_version!(answers_equal_those_from_memory);

const ROWS: usize = 60;
const QUERIES_PER_TABLE: usize = 50;

fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or_else(|_| "0..24".to_owned());
    let (first, end) = range.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

async fn answers_equal_those_from_memory(version: &str) {
    // For each shape, how many queries got few rows from the server, and how many ran.
    let mut tally: BTreeMap<Shape, (usize, usize)> = BTreeMap::new();
    let mut failures = Vec::new();
    for seed in seeds() {
        let database = Database::on(&Server::shared(version), "differential").await;
        let (has_options, is_sharded, is_split) = (seed % 3 == 1, seed % 4 == 2, seed % 5 == 3);
        let mut generator = Generator::new(StdRng::seed_from_u64(seed), has_options);
        let mut setup = format!(
            "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'; {}",
            generator.table("t", 0..ROWS, false)
        );
        if is_sharded {
            setup = format!("{setup}; {}", generator.table("t2", ROWS..2 * ROWS, true));
        }
        database.run(&setup).await;
        let table = if is_sharded { "`t2?`" } else { "t" };

        let options = format!(
            "catalog.table.treat-tinyint1-as-boolean={has_options}&catalog.table.treat-invalid-dates-as-null={has_options}&scan.split.min-rows={}",
            if is_split { 10 } else { 25_000 }
        );
        let (plain, session) = (database.plain(&options).await, database.session(&options).await);
        // A session reads 1.5 as a decimal, and a plain context as a float.
        let plain_oracle = in_memory(&plain, table).await;
        let session_oracle = MySqlSession::new(in_memory(&plain, table).await);
        for _ in 0..QUERIES_PER_TABLE {
            let (shape, sql) = generator.query(table);
            let is_extended = shape == Shape::Groups || sql.len() % 2 == 0;
            let expected =
                if is_extended { session_oracle.try_batches(&sql).await } else { plain_oracle.try_batches(&sql).await };
            // Some literals cannot be compared with some columns at all.
            let Ok(expected) = expected else { continue };
            let mut expected: Vec<_> = render(&expected).iter().map(|row| row.join("|")).collect();
            let (mut rows, plan) = if is_extended { session.analyze(&sql).await } else { plain.analyze(&sql).await };
            if shape != Shape::TopN {
                rows.sort();
                expected.sort();
            }
            if rows != expected {
                let plan = datafusion::physical_plan::displayable(plan.as_ref()).indent(false).to_string();
                let declared =
                    setup.split("; ").filter(|part| part.starts_with("CREATE")).collect::<Vec<_>>().join("\n");
                failures.push(format!(
                    "seed {seed}: {sql}\n{declared}\n{plan}ours:     {rows:?}\nexpected: {expected:?}\n"
                ));
            }

            let received = metric(&plan, "rows_received");
            let is_pushed = match shape {
                Shape::Filter => received == rows.len(),
                Shape::Join => received <= rows.len() + 3,
                Shape::TopN | Shape::Groups => received < ROWS,
            };
            let (pushed, all) = tally.entry(shape).or_default();
            (*pushed, *all) = (*pushed + usize::from(is_pushed), *all + 1);
        }
    }
    assert!(
        failures.is_empty(),
        "{} wrong answers, such as:\n{}",
        failures.len(),
        failures[..failures.len().min(5)].join("\n")
    );
    assert!(
        tally.len() == 4 && tally.values().all(|(pushed, all)| 10 * pushed >= 7 * all),
        "too little pushdown: {tally:?}"
    );
}

async fn in_memory(context: &SessionContext, table: &str) -> SessionContext {
    let rows = context.try_batches(&format!("SELECT * FROM {table}")).await.unwrap();
    let memory = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let name = datafusion::common::TableReference::bare(table.trim_matches('`'));
    memory.register_table(name, Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap())).unwrap();
    memory
}
