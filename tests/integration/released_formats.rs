//! Jobs resume from what released versions stored. `tests/fixtures/README.md` describes the files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use crate::support::{Pair, Sink, on_every_sink};

on_every_sink!(resumes_pending_column_changes, resumes_cascade, resumes_insert_job);

const DELETE_ITEM: &str = "DELETE FROM items WHERE id = 1";

async fn resumes_pending_column_changes(sink: Sink) {
    let fixture = Fixture::restore("columns", sink).await;
    assert_eq!(fixture.resume_after(DELETE_ITEM).await, 1);
    fixture.pair.assert_copied("@", "items").await;
}

async fn resumes_cascade(sink: Sink) {
    let fixture = Fixture::restore("cascade", sink).await;
    assert_eq!(fixture.resume_after("DELETE FROM parents WHERE id = 1").await, 2);
    fixture.pair.assert_copied("@", "items").await;
}

async fn resumes_insert_job(sink: Sink) {
    let fixture = Fixture::restore("insert", sink).await;
    assert_eq!(fixture.resume_after(DELETE_ITEM).await, 1);
    assert_eq!(fixture.pair.stored("@.items", "id, price").await, ["2|20"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn resumes_pending_table_changes() {
    for scenario in ["indexes", "truncate", "new_key"] {
        let fixture = Fixture::restore(scenario, Sink::MySql).await;
        fixture.resume_after("INSERT INTO items (id, price) VALUES (3, 30)").await;
        fixture.pair.assert_copied("@", "items").await;
        let list_indexes = |database: &str| {
            format!(
                "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS WHERE TABLE_SCHEMA = '{database}' AND TABLE_NAME = 'items'"
            )
        };
        let expected = fixture.pair.on_source(&list_indexes("#")).await;
        assert_eq!(fixture.pair.on_target(&list_indexes("@")).await, expected, "{scenario}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn resumes_pending_truncate_of_shard() {
    let fixture = Fixture::restore("shards", Sink::MySql).await;
    assert_eq!(fixture.resume_after("DELETE FROM items_1 WHERE id = 1").await, 1);
    assert_eq!(fixture.pair.stored("@.items", "_table_name, id").await, ["items_1|2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn resumes_snapshot() {
    for sink in [Sink::MySql, Sink::Postgres] {
        let fixture = Fixture::restore("snapshot", sink).await;
        // The 56 rows after the boundary, and the delete of a row before it.
        assert_eq!(fixture.resume_after("DELETE FROM items WHERE name = 'é0'").await, 57);
        assert_eq!(
            fixture.pair.stored("@.items", "name").await,
            fixture.pair.on_source("SELECT name FROM items").await
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn publishes_delta_commit_from_journal() {
    let fixture = Fixture::restore("unpublished", Sink::Delta).await;
    assert_eq!(fixture.resume_after("DELETE FROM items WHERE id = 2").await, 1);
    assert_eq!(fixture.pair.stored("@.items", "id, price").await, ["1|11"]);
}

struct Fixture {
    pair: Pair,
    directory: PathBuf,
}

impl Fixture {
    async fn restore(scenario: &str, sink: Sink) -> Self {
        let fixture = Self {
            pair: Pair::new(sink, &format!("fixture_{scenario}")).await,
            directory: Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/931c4ac").join(scenario),
        };
        let pair = &fixture.pair;
        pair.source.run(&format!("SET time_zone = '+00:00'; {}", fixture.read_file("source.sql"))).await;
        match sink {
            Sink::MySql => {
                let dump = fixture.relocate_checkpoint(&fixture.read_file("mysql.sql")).await;
                pair.on_target(&format!("CREATE DATABASE @; USE @; SET time_zone = '+00:00'; {dump}")).await;
            }
            Sink::Postgres => {
                pair.on_target(&fixture.relocate_checkpoint(&fixture.read_file("postgres.sql")).await).await;
            }
            Sink::Delta => fixture.restore_delta().await,
        }
        fixture
    }

    async fn restore_delta(&self) {
        let lake = self.pair.shell.path("lake");
        let database = lake.join(&self.pair.name);
        fs::create_dir(lake).unwrap();
        assert!(
            Command::new("cp").arg("-R").arg(self.directory.join("delta")).arg(&database).status().unwrap().success()
        );
        let find_only_child = |directory: PathBuf| fs::read_dir(directory).unwrap().next().unwrap().unwrap().path();
        let entry = find_only_child(find_only_child(database.join("_datafusion_mysql_jobs")));
        fs::write(&entry, self.relocate_checkpoint(&fs::read_to_string(&entry).unwrap()).await).unwrap();
    }

    /// Replaces the server's identity and the binlog position in `stored` with those of the source now.
    async fn relocate_checkpoint(&self, stored: &str) -> String {
        let source = &self.pair.source;
        let identity: String = source.value("SELECT CONCAT(@@server_id, ':', @@server_uuid)").await;
        let position = source.position().await;
        let (file, offset) = position.split_once(':').unwrap();
        let pattern = Regex::new(r"1:[-0-9a-f]{36}(.{10,40})binlog\.\d+(\D+)\d+").unwrap();
        assert_eq!(pattern.find_iter(stored).count(), 1);
        pattern.replace(stored, format!("{identity}${{1}}{file}${{2}}{offset}")).into_owned()
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.directory.join(name)).unwrap()
    }

    /// Runs `statement` on the source and then the job. Returns the number of rows that the job wrote.
    async fn resume_after(&self, statement: &str) -> u64 {
        self.pair.source.run(statement).await;
        self.pair.catch_up(&self.read_file("job.sql")).await
    }
}
