//! Generated queries on `TIMESTAMP` values around the repeated hour of the server's time zone.

use datafusion_mysql::MySqlSession;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::columns::{Column, Kind};
use super::generate::{Generator, Shape};
use super::{QUERIES_PER_TABLE, ROWS, in_memory};
use crate::server_settings::start_daylight_saving_server;
use crate::support::{DEFAULT_VERSION, Database, Queries, seed};

/// The server's clocks show 01:00 to 02:00 twice between 05:00 and 07:00 UTC.
const TIMESTAMP: Column = Column {
    declaration: "TIMESTAMP(2)",
    values: &[
        "'2024-11-03 04:59:59'",
        "'2024-11-03 05:30:00'",
        "'2024-11-03 05:45:00'",
        "'2024-11-03 06:30:00'",
        "'2024-11-03 07:00:00'",
    ],
    literals: &["'2024-11-03T05:30:00Z'", "'2024-11-03T06:00:00Z'", "'2024-11-03T06:30:00Z'", "DATE '2024-11-03'"],
    kind: Kind::Date,
};

#[tokio::test(flavor = "multi_thread")]
async fn repeated_hour_never_changes_results() {
    let database = Database::on(&start_daylight_saving_server(DEFAULT_VERSION).await, "repeated_hour").await;
    let mut generator = Generator::with_columns(StdRng::seed_from_u64(seed()), vec![&TIMESTAMP; 3]);
    let create_table = generator.table("t", 0..ROWS, false);
    // A table with a virtual column is read in the server's time zone.
    database
        .run(&format!("SET time_zone = '+00:00'; {create_table}; ALTER TABLE t ADD v INT AS (id + 1) VIRTUAL"))
        .await;
    let session = database.session("").await;
    let oracle = MySqlSession::new(in_memory(&database.plain("").await, "t").await);
    for _ in 0..2 * QUERIES_PER_TABLE {
        let (shape, sql) = generator.query("t");
        let (mut rows, mut expected) = (session.rows(&sql).await, oracle.rows(&sql).await);
        if shape != Shape::TopN {
            rows.sort();
            expected.sort();
        }
        assert_eq!(rows, expected, "{sql}");
    }
}
