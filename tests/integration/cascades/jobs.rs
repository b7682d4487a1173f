//! Sync jobs and `INSERT` jobs on the children of foreign keys.

use datafusion_mysql::JobPhase;

use super::{SYNC_ALL, assert_equals_source, assert_synced, read_source_rows, replay_history};
use crate::support::{
    BOUNDED, Pair, Queries, Server, Sink, assert_contains, on_every_sink, wait_for_phase, wait_until,
};

on_every_sink!(
    multi_table_delete_removes_keyless_row,
    transforms_see_the_actions,
    insert_job_resumes_with_retained_rows,
    new_child_table_is_followed,
);

const ORDERS: &str = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2), (3);
    CREATE TABLE c (id INT PRIMARY KEY, p INT, CONSTRAINT to_p FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE ON UPDATE CASCADE);
    INSERT INTO c VALUES (1, 1), (2, 1), (3, 2), (4, 3)";

async fn multi_table_delete_removes_keyless_row(sink: Sink) {
    for version in ["8.4", "9.6"] {
        let name = format!("joined_delete{}", &version[..1]);
        let pair = Pair::between(&Server::shared(version), sink, &Server::shared(sink.version()), &name).await;
        let setup = "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2);
            CREATE TABLE t (id INT, pid INT, is_assigned INT AS (pid IS NOT NULL), FOREIGN KEY (pid) REFERENCES p (id) ON DELETE SET NULL);
            INSERT INTO t (id, pid) VALUES (10, 1), (20, 2);
            CREATE TABLE u (pid INT, FOREIGN KEY (pid) REFERENCES p (id) ON DELETE CASCADE); INSERT INTO p VALUES (3); INSERT INTO u VALUES (3)";
        pair.source.run(setup).await;
        pair.catch_up(SYNC_ALL).await;
        let context = pair.source.plain("").await;
        context.rows("SELECT * FROM `t$live`").await;
        pair.source.run("DELETE p, u FROM p LEFT JOIN u ON u.pid = p.id WHERE p.id = 3").await;
        pair.source.run("DELETE p, t FROM p LEFT JOIN t ON t.pid = p.id WHERE p.id = 1; DELETE FROM p").await;
        pair.catch_up(SYNC_ALL).await;
        assert_eq!(pair.stored("@.t", "id, pid, is_assigned").await, ["20|NULL|0"]);
        assert!(pair.stored("@.u", "pid").await.is_empty());
        assert_eq!(context.rows("SELECT * FROM `t$live`").await, ["20|NULL|0"]);
    }
}

async fn transforms_see_the_actions(sink: Sink) {
    let pair = Pair::new(sink, "cascade_transform").await;
    pair.source.run(ORDERS).await;
    let pipeline = "'#.c'\nroute: [{source-table: '#.c', sink-table: '@.c'}]\n\
        transform: [{source-table: '#.c', projection: 'id, p * 10 AS tens', filter: 'p < 3'}]";
    pair.try_pipeline(pipeline).await.unwrap();
    pair.source
        .run("DELETE FROM p WHERE id = 1; UPDATE p SET id = 7 WHERE id = 2; UPDATE p SET id = 0 WHERE id = 3")
        .await;
    pair.try_pipeline(pipeline).await.unwrap();
    assert_eq!(pair.stored("@.c", "id, tens").await, ["4|0"]);
}

async fn insert_job_resumes_with_retained_rows(sink: Sink) {
    let pair = Pair::new(sink, "cascade_insert").await;
    pair.source.run(&format!("{ORDERS}; ALTER TABLE c ADD note LONGTEXT")).await;
    let session = pair.session("").await;
    let definitions = [
        "CREATE DATABASE t.@",
        "CREATE TABLE t.@.history (op VARCHAR(2), id INT, p INT)",
        "CREATE TABLE t.@.c (id INT, p INT, note_length INT, PRIMARY KEY (id))",
    ];
    for sql in definitions {
        session.rows(&pair.expand(sql)).await;
    }
    let jobs = [
        "INSERT INTO t.@.history SELECT _op_type, id, p FROM `c$changes`",
        "INSERT INTO t.@.c SELECT id, p, length(note) FROM c /*+ OPTIONS('scan.startup.mode' = 'initial') */",
    ];
    assert_eq!(pair.try_catch_up(&jobs).await, Ok(8));
    // These fill the log of retained rows until it is rewritten.
    let large_updates = "UPDATE c SET note = REPEAT(UUID(), 20000) WHERE id = 4;".repeat(6);
    for step in [
        "DELETE FROM p WHERE id = 1",
        &large_updates,
        "ALTER TABLE c ADD n INT; UPDATE p SET id = 7 WHERE id = 3",
        "DELETE FROM p WHERE id = 7",
    ] {
        pair.source.run(step).await;
        pair.try_catch_up(&jobs).await.unwrap();
        assert_eq!(
            replay_history(&pair.stored("@.history", "op, id, p").await),
            pair.on_source("SELECT id, p FROM c").await
        );
        assert_eq!(
            pair.stored("@.c", "id, p, note_length").await,
            pair.on_source("SELECT id, p, length(note) FROM c").await
        );
    }
}

async fn new_child_table_is_followed(sink: Sink) {
    let pair = Pair::new(sink, "cascade_new_table").await;
    pair.source.run("CREATE TABLE p (id CHAR(2) PRIMARY KEY); INSERT INTO p VALUES ('us'), ('de')").await;
    let job = pair.start(SYNC_ALL).await;
    wait_for_phase(&job, JobPhase::Streaming).await;
    let child = "CREATE TABLE c (id INT PRIMARY KEY, p CHAR(2), FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
        INSERT INTO c VALUES (1, 'US'), (2, 'Us'), (3, 'de')";
    pair.source.run(child).await;
    pair.wait_for(&job, "SELECT count(*) FROM t.@.c", &["3"]).await;
    pair.source.run("DELETE FROM p WHERE id = 'us'").await;
    pair.wait_for(&job, "SELECT id FROM t.@.c", &["3"]).await;
    job.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn cycle_of_tables_is_followed() {
    let pair = Pair::new(Sink::Postgres, "cascade_cycle").await;
    let setup = "CREATE TABLE a (id INT PRIMARY KEY, b INT);
        CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
        INSERT INTO a VALUES (1, NULL), (2, 1), (3, 2), (4, NULL); INSERT INTO b VALUES (1, 1), (2, 2), (4, 4);
        ALTER TABLE a ADD FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE";
    pair.source.run(setup).await;
    let context = pair.source.plain("").await;
    for step in ["DO 0", "DELETE FROM a WHERE id = 1"] {
        pair.source.run(step).await;
        pair.catch_up(SYNC_ALL).await;
        assert_synced(&pair, "@", &["a", "b"]).await;
        assert_equals_source(&context, "`a$live`", &pair.source, "a").await;
    }
    assert_eq!(read_source_rows(&pair.source, "a").await, ["4|NULL"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ignore_cascades_skips_only_unsupported_keys() {
    let pair = Pair::new(Sink::Postgres, "cascade_ignore").await;
    let unsupported = "CREATE TABLE kind (id ENUM('x', 'y') PRIMARY KEY); INSERT INTO kind VALUES ('x');
        ALTER TABLE c ADD kind ENUM('y', 'x'), ADD CONSTRAINT to_kind FOREIGN KEY (kind) REFERENCES kind (id) ON DELETE CASCADE";
    pair.source.run(&format!("{ORDERS}; {unsupported}")).await;
    pair.store_target();
    for sql in [&format!("EXPLAIN {SYNC_ALL}"), SYNC_ALL] {
        pair.run_in_shell(BOUNDED, &["-c", sql]).failure("`to_kind`");
    }
    for step in ["DO 0", "DELETE FROM p WHERE id = 1"] {
        pair.source.run(step).await;
        let run = pair.run_in_shell(&format!("{BOUNDED}&scan.ignore-cascades=true"), &["-c", SYNC_ALL]);
        assert_contains(&run.stderr, "`to_kind`");
        assert!(!run.stderr.contains("`to_p`"), "{}", run.stderr);
        run.success();
        assert_synced(&pair, "@", &["c"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn job_without_snapshot_follows_actions() {
    let pair = Pair::new(Sink::Postgres, "cascade_latest").await;
    let grandchild = "CREATE TABLE g (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES c (id) ON DELETE CASCADE)";
    pair.source.run(&format!("{ORDERS}; {grandchild}")).await;
    let sql = format!("{SYNC_ALL} /*+ OPTIONS('scan.startup.mode' = 'latest-offset') */");
    pair.catch_up(&sql).await;
    pair.source.run("INSERT INTO g VALUES (1, 1), (3, 3); DELETE FROM p WHERE id = 1").await;
    pair.catch_up(&sql).await;
    assert_eq!(pair.stored("@.g", "id").await, ["3"]);
    assert!(pair.stored("@.c", "id").await.is_empty());
}

/// Holding all children, before and after the update, would take more than the limit.
#[tokio::test(flavor = "multi_thread")]
async fn update_of_many_children_has_bounded_memory() {
    const CHILD_COUNT: u64 = 4_000;
    const MAX_GROWTH_BYTES: u64 = 300 << 20;
    let pair = Pair::new(Sink::MySql, "cascade_memory").await;
    pair.source.create_numbers(CHILD_COUNT).await;
    let setup = "CREATE TABLE p (id CHAR(2) PRIMARY KEY); INSERT INTO p VALUES ('us');
        CREATE TABLE c (id INT PRIMARY KEY, p CHAR(2), note TEXT, FOREIGN KEY (p) REFERENCES p (id) ON UPDATE CASCADE);
        INSERT INTO c SELECT n, 'us', REPEAT('x', 50000) FROM numbers; DROP TABLE numbers";
    pair.source.run(setup).await;
    pair.catch_up(SYNC_ALL).await;
    pair.store_target();
    let mut job = pair.shell.spawn(&["--url", &pair.source.url(""), "-c", &pair.expand(SYNC_ALL)], "nowhere:1");
    pair.source.run("INSERT INTO p VALUES ('de')").await;
    wait_until("the job runs", async || pair.on_target("SELECT id FROM @.p").await.len() == 2).await;
    let initial_memory = job.get_peak_memory();
    pair.source.run("UPDATE p SET id = 'US' WHERE id = 'us'").await;
    let count_parents = "SELECT count(*) FROM @.p WHERE BINARY id = 'US'";
    wait_until("the update is committed", async || pair.on_target(count_parents).await == ["1"]).await;
    assert_eq!(pair.on_target("SELECT count(*) FROM @.c WHERE BINARY p = 'US'").await, [CHILD_COUNT.to_string()]);
    let growth = job.get_peak_memory() - initial_memory;
    assert!(growth < MAX_GROWTH_BYTES, "{growth} bytes");
}
