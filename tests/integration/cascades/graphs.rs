//! Random graphs of foreign keys under random writes, with text keys, generated columns and keyless children.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{Changelog, SYNC_ALL, assert_equals_source, assert_synced, read_source_rows, replay_history};
use crate::support::{Database, Pair, Queries, Server, Sink, on_every_sink, on_every_version, seed};

on_every_sink!(jobs_match_the_source);
on_every_version!(streams_and_live_tables_match_the_source);

const GRAPH_COUNT: u64 = 1;
const ROUND_COUNT: usize = 3;
const PARENT_COUNT: usize = 4;
const KEY_COUNT: u32 = 14;
const TABLES: [&str; 6] = ["t0", "t1", "t2", "t3", "t4", "t5"];
/// Its primary key includes a foreign key.
const COMPOSITE_TABLE: usize = 4;
const KEYLESS_TABLE: usize = 5;
const KEY_TYPES: [&str; 5] = [
    "INT",
    "VARCHAR(9)",
    "VARCHAR(9) COLLATE utf8mb4_bin",
    "CHAR(6) COLLATE utf8mb4_unicode_ci",
    "VARCHAR(9) CHARACTER SET latin1",
];

struct Graph {
    random: StdRng,
    key_types: Vec<&'static str>,
    /// For each table, the parents of its columns `a` and `b`.
    parents: Vec<[usize; 2]>,
}

impl Graph {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let key_types = TABLES.map(|_| *KEY_TYPES.choose(&mut random).unwrap()).to_vec();
        // The first key makes a chain. The second may reference its own table.
        let choose_parents =
            |table: usize| [table.clamp(1, PARENT_COUNT) - 1, random.random_range(0..=table.min(PARENT_COUNT - 1))];
        let parents = (0..TABLES.len()).map(choose_parents).collect();
        Self { random, key_types, parents }
    }

    async fn create_tables(&mut self, database: &Database) {
        // MySQL 5.7 corrupts a table if CASCADE and SET NULL reach the same row.
        let has_one_key = database.value::<String>("SELECT VERSION()").await.starts_with("5.7");
        for (table, name) in TABLES.iter().enumerate() {
            let [first, second] = self.parents[table];
            let mut parts = vec![
                format!(
                    "id {}, a {}, b {}, v INT",
                    self.key_types[table], self.key_types[first], self.key_types[second]
                ),
                "label VARCHAR(30) AS (CONCAT(b, '/', v)) VIRTUAL, has_label INT AS (label IS NOT NULL) VIRTUAL"
                    .to_owned(),
            ];
            match table {
                KEYLESS_TABLE => {}
                COMPOSITE_TABLE => parts.push("PRIMARY KEY (id, a)".to_owned()),
                _ => parts.push("PRIMARY KEY (id)".to_owned()),
            }
            for (column, parent) in [("a", first), ("b", second)].into_iter().skip(usize::from(has_one_key)) {
                let can_be_null = (table, column) != (COMPOSITE_TABLE, "a");
                let [on_delete, on_update] = [(); 2]
                    .map(|()| if can_be_null && self.random.random_ratio(1, 3) { "SET NULL" } else { "CASCADE" });
                let target = TABLES[parent];
                parts.push(format!(
                    "FOREIGN KEY ({column}) REFERENCES {target} (id) ON DELETE {on_delete} ON UPDATE {on_update}"
                ));
            }
            database.run(&format!("CREATE TABLE {name} ({})", parts.join(", "))).await;
            for _ in 0..3 * KEY_COUNT {
                let _ = database.try_run(&self.generate_insert(table)).await;
            }
        }
    }

    /// Texts with the same number differ in case, accents or trailing spaces.
    fn generate_key(&mut self, table: usize) -> String {
        let number = self.random.random_range(0..KEY_COUNT);
        let prefix = ["ke", "ke", "ke", "KE", "Ke", "ké"].choose(&mut self.random).unwrap();
        let suffix = if self.random.random_ratio(1, 6) { " " } else { "" };
        if self.key_types[table] == "INT" { number.to_string() } else { format!("'{prefix}{number}{suffix}'") }
    }

    fn generate_insert(&mut self, table: usize) -> String {
        let [a, b] =
            self.parents[table].map(|parent| match self.random.random_ratio(1, if parent == table { 2 } else { 5 }) {
                true => "NULL".to_owned(),
                false => self.generate_key(parent),
            });
        format!("INSERT INTO {} (id, a, b, v) VALUES ({}, {a}, {b}, 0)", TABLES[table], self.generate_key(table))
    }

    fn generate_write(&mut self) -> String {
        let table = self.random.random_range(0..TABLES.len());
        let (name, key, parent) = (TABLES[table], self.generate_key(table), self.parents[table][1]);
        match self.random.random_range(0..20) {
            0 => format!("DELETE FROM {name} WHERE id IN ({key}, {})", self.generate_key(table)),
            1 => format!("DELETE FROM {name} WHERE id = {key}"),
            2..5 => format!("UPDATE {name} SET id = {} WHERE id = {key}", self.generate_key(table)),
            5 => format!("UPDATE {name} SET b = {} WHERE id = {key}", self.generate_key(parent)),
            6 => format!("UPDATE {name} SET v = v + 1 WHERE id < {key}"),
            _ => self.generate_insert(table),
        }
    }

    /// Many writes violate a constraint.
    async fn run_writes(&mut self, database: &Database) {
        for _ in 0..200 {
            let _ = database.try_run(&self.generate_write()).await;
        }
    }
}

async fn jobs_match_the_source(sink: Sink) {
    for number in 0..GRAPH_COUNT {
        let pair = Pair::new(sink, &format!("graph{number}")).await;
        let mut graph = Graph::new(seed() * 100 + sink as u64 * 10 + number);
        graph.create_tables(&pair.source).await;
        let session = pair.session("").await;
        session.rows(&pair.expand("CREATE DATABASE t.@_history")).await;
        session.rows(&pair.expand("CREATE TABLE t.@_history.t3 (line VARCHAR(99))")).await;
        let cells = ["id", "a", "b", "v", "label", "has_label"]
            .map(|name| format!("coalesce(CAST({name} AS VARCHAR), 'NULL')"));
        let history = format!(
            "INSERT INTO t.@_history.t3 SELECT concat_ws('|', _op_type, {}) FROM `t3$changes`",
            cells.join(", ")
        );
        let jobs = [SYNC_ALL, "CREATE DATABASE t.@_leaves AS DATABASE # INCLUDING TABLE 't[45]'", &history];
        for _ in 0..ROUND_COUNT {
            let (concurrent, ()) = tokio::join!(pair.try_catch_up(&jobs), graph.run_writes(&pair.source));
            concurrent.unwrap();
            pair.try_catch_up(&jobs).await.unwrap();
            assert_synced(&pair, "@", &TABLES).await;
            assert_synced(&pair, "@_leaves", &TABLES[PARENT_COUNT..]).await;
            let changes = pair.session("").await.rows(&pair.expand("SELECT line FROM t.@_history.t3")).await;
            assert_eq!(replay_history(&changes), read_source_rows(&pair.source, "t3").await);
        }
    }
}

async fn streams_and_live_tables_match_the_source(version: &str) {
    for number in 0..GRAPH_COUNT {
        let database = Database::on(&Server::shared(version), &format!("graph_streams{number}")).await;
        let mut graph = Graph::new(seed() * 10_000 + version.replace('.', "").parse::<u64>().unwrap() * 10 + number);
        graph.create_tables(&database).await;
        let context = database.plain("scan.incremental.snapshot.chunk.size=4").await;
        let mut changelogs = Vec::new();
        for (table, key_length) in [(3, 1), (COMPOSITE_TABLE, 2), (KEYLESS_TABLE, 0)] {
            changelogs.push(Changelog::start(&context, TABLES[table], key_length).await);
        }
        for _ in 0..ROUND_COUNT {
            tokio::join!(context.rows("SELECT * FROM `t4$live`"), graph.run_writes(&database));
            for changelog in &mut changelogs {
                changelog.catch_up(&database).await;
            }
            for table in TABLES {
                assert_equals_source(&context, &format!("`{table}$live`"), &database, table).await;
            }
        }
    }
}
