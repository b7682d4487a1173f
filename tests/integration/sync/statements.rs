//! `CREATE TABLE ... AS TABLE`, `CREATE DATABASE ... AS DATABASE` and `verify`.

use datafusion_mysql::JobPhase;

use super::COPY_ALL;
use crate::support::{Pair, Queries, Server, Sink, assert_contains, on_every_sink, start_job, wait_for_phase};

on_every_sink!(shards_are_merged, a_wider_pattern_keeps_progress, verify_finds_each_difference, a_job_starts_over);

async fn shards_are_merged(sink: Sink) {
    let pair = Pair::new(sink, "merged").await;
    pair.source
        .run(
            "CREATE TABLE ord_1 (id INT PRIMARY KEY, a INT, b INT); CREATE TABLE ord_12 (id INT PRIMARY KEY, b INT, a INT);
             CREATE TABLE old_ord_1 LIKE ord_1; INSERT INTO ord_1 VALUES (1, 10, 20); INSERT INTO ord_12 VALUES (1, 21, 11);
             INSERT INTO old_ord_1 VALUES (9, 9, 9)",
        )
        .await;
    let merge = r"CREATE TABLE t.@.orders AS TABLE #.`ord_\d+`";
    pair.catch_up(merge).await;
    assert_eq!(pair.stored("@.orders", "_table_name, id, a, b").await, ["ord_12|1|11|21", "ord_1|1|10|20"]);

    pair.source.run("ALTER TABLE ord_1 ADD c INT DEFAULT 5, MODIFY a BIGINT; UPDATE ord_1 SET a = 1e10; UPDATE ord_12 SET a = 12").await;
    pair.catch_up(merge).await;
    assert_eq!(pair.stored("@.orders", "_table_name, a, c").await, ["ord_12|12|NULL", "ord_1|10000000000|5"]);

    pair.source
        .run("ALTER TABLE ord_12 ADD c INT DEFAULT 6; TRUNCATE ord_1; CREATE TABLE ord_2 LIKE ord_1; INSERT INTO ord_2 VALUES (1, 2, 3, 4)")
        .await;
    pair.catch_up(merge).await;
    assert_eq!(pair.stored("@.orders", "_table_name, a, c").await, ["ord_12|12|6", "ord_2|2|4"]);
}

async fn a_wider_pattern_keeps_progress(sink: Sink) {
    let pair = Pair::new(sink, "wider").await;
    pair.source.create_numbers(100).await;
    pair.source
        .run("CREATE TABLE more (id INT PRIMARY KEY); INSERT INTO more VALUES (1), (2); CREATE VIEW v AS SELECT 1")
        .await;
    let mistyped = pair.try_catch_up(&["CREATE DATABASE t.@ AS DATABASE # INCLUDING TABLE 'nun.*'"]).await;
    assert_contains(mistyped.unwrap_err(), "matches no table");
    assert_eq!(pair.catch_up("CREATE DATABASE t.@ AS DATABASE # INCLUDING TABLE 'num.*'").await, 100);
    pair.source.run("DELETE FROM numbers WHERE n = 5; INSERT INTO more VALUES (3)").await;
    assert_eq!(pair.catch_up(COPY_ALL).await, 4);
    pair.assert_copied("@", "numbers").await;
    pair.assert_copied("@", "more").await;
    let tables = pair.session("").await.rows(&pair.expand("SHOW TABLES FROM t.@")).await;
    assert_eq!(Vec::from_iter(tables.iter().filter(|table| !table.starts_with('_'))), ["more", "numbers"]);
}

async fn verify_finds_each_difference(sink: Sink) {
    let pair = Pair::new(sink, "verify").await;
    pair.source.create_numbers(5_000).await;
    pair.source
        .run("CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9)); INSERT INTO t SELECT n, 'a' FROM numbers")
        .await;
    pair.catch_up(COPY_ALL).await;
    pair.store_target();
    assert_contains(pair.run_in_shell("", &["verify", "#", "t.@"]).success(), "5000");
    pair.source
        .run("UPDATE t SET s = 'A' WHERE id = 17; DELETE FROM t WHERE id = 4321; INSERT INTO t VALUES (7777, NULL)")
        .await;
    let report = pair.run_in_shell("", &["verify", "#.t", "t.@.t"]);
    assert_eq!(report.status, Some(1));
    ["17", "4321", "7777"].iter().for_each(|key| assert_contains(&report.stdout, key));
    pair.source.run("CREATE TABLE late (id INT)").await;
    assert_contains(pair.run_in_shell("", &["verify", "#", "t.@"]).stdout, "lacks the table");
}

async fn a_job_starts_over(sink: Sink) {
    let pair = Pair::new(sink, "start_over").await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)").await;
    pair.catch_up("CREATE TABLE t.@.c AS TABLE a").await;
    let other = "CREATE TABLE t.@.c AS TABLE b";
    assert_contains(
        pair.try_catch_up(&["SET 'pipeline.name' = 'rival'", other]).await.unwrap_err(),
        "written by the job",
    );
    assert_contains(pair.try_catch_up(&[other]).await.unwrap_err(), "--start-over");
    assert_eq!(pair.stored("@.c", "id").await, ["1"]);
    pair.try_catch_up(&["SET 'pipeline.start-over' = 'true'", other]).await.unwrap();
    assert_eq!(pair.stored("@.c", "id").await, ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_whose_key_has_a_longer_prefix_is_refused() {
    let pair = Pair::new(Sink::MySql, "prefixes").await;
    pair.source
        .run(
            "CREATE TABLE s1 (u VARCHAR(9), PRIMARY KEY (u(2))); CREATE TABLE s2 (u VARCHAR(9), PRIMARY KEY (u(3)));
             INSERT INTO s2 VALUES ('abc'), ('abd')",
        )
        .await;
    assert_contains(pair.try_catch_up(&["CREATE TABLE t.@.s AS TABLE `s.`"]).await.unwrap_err(), "longer prefix");
}

#[tokio::test(flavor = "multi_thread")]
async fn starting_over_spares_the_targets_of_later_tables() {
    let pair = Pair::new(Sink::MySql, "later").await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY)").await;
    pair.on_target("CREATE DATABASE @; CREATE TABLE @.notes (id INT PRIMARY KEY); INSERT INTO @.notes VALUES (1)")
        .await;
    let session = pair.session("").await;
    session.rows("SET 'pipeline.start-over' = 'true'").await;
    let job = start_job(&session, &pair.expand(COPY_ALL)).await;
    pair.source.run("CREATE TABLE notes LIKE a; INSERT INTO notes VALUES (2)").await;
    pair.wait_for(&job, "SELECT max(id) FROM t.@.notes", &["2"]).await;
    assert_eq!(pair.stored("@.notes", "id").await, ["1", "2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn small_tables_are_copied_together_under_writers() {
    let pair = Pair::new(Sink::MySql, "small").await;
    pair.source.create_numbers(3_000).await;
    for table in 0..70 {
        // The server's estimates of these still say that they are empty.
        let rows = format!("SELECT n, 0 FROM numbers LIMIT {}", if table % 30 == 5 { 3_000 } else { table });
        pair.source
            .run(&format!(
                "CREATE TABLE t{table} (id INT PRIMARY KEY, v INT) STATS_AUTO_RECALC = 0; INSERT INTO t{table} {rows}"
            ))
            .await;
    }
    let job = pair.start(COPY_ALL).await;
    for table in
        (0..70).cycle().take_while(|_| job.status().phase != JobPhase::Streaming && !job.status().phase.has_ended())
    {
        pair.source.run(&format!("UPDATE t{table} SET v = v + 1, id = -id WHERE id % 7 = 1")).await;
    }
    job.stop().await.unwrap();
    pair.catch_up(COPY_ALL).await;
    for table in 0..70 {
        pair.assert_copied("@", &format!("t{table}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resumed_job_reads_only_the_delta_files_that_it_changes() {
    let pair = Pair::new(Sink::Delta, "pruned").await;
    pair.source.create_numbers(100).await;
    pair.catch_up(COPY_ALL).await;
    let files = std::fs::read_dir(pair.shell.path("lake").join(&pair.name).join("numbers")).unwrap();
    let file = files.map(|file| file.unwrap().path()).find(|path| path.is_file()).unwrap();
    let hidden = file.with_extension("hidden");
    std::fs::rename(&file, &hidden).unwrap();
    pair.source.run("INSERT INTO numbers VALUES (-1), (100)").await;
    pair.catch_up(COPY_ALL).await;
    std::fs::rename(&hidden, &file).unwrap();
    pair.source.run("DELETE FROM numbers WHERE n IN (0, 99)").await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "numbers").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn flinks_statements_run() {
    let pair = Pair::new(Sink::Postgres, "flink").await;
    pair.source
        .run(
            "CREATE TABLE refunds (id INT PRIMARY KEY); CREATE TABLE pay_1 LIKE refunds; CREATE TABLE pay_tmp LIKE refunds;
             CREATE TABLE invoices LIKE refunds;
             CREATE TABLE member_1 (id INT PRIMARY KEY, created_at DATETIME); CREATE TABLE member_2 LIKE member_1;
             INSERT INTO member_1 VALUES (1, '2024-02-29 10:00'); INSERT INTO member_2 VALUES (1, '2025-12-31');
             INSERT INTO refunds VALUES (4); INSERT INTO pay_1 VALUES (5)",
        )
        .await;
    let holo = format!("CREATE CATALOG holo WITH ({})", pair.target_options().replacen("postgres", "hologres", 1));
    let statements = [
        &holo,
        "USE CATALOG holo",
        "CREATE TABLE IF NOT EXISTS refunds WITH ('jdbcWriteBatchSize' = '512', 'sink.parallelism' = '2')
         AS TABLE mysql.#.refunds /*+ OPTIONS('server-id'='7140-7143') */",
        "BEGIN STATEMENT SET;
         CREATE TABLE IF NOT EXISTS members (PRIMARY KEY (_db_name, _table_name, id, joined) NOT ENFORCED)
         AS TABLE mysql.`#[0-9]*`.`member_[0-9]+` /*+ OPTIONS('server-id'='7150-7153') */
         ADD COLUMN (joined AS DATE_FORMAT(created_at, 'yyyyMMdd') AFTER id, loaded_at AS now(),
                     age AS IF(id > 0, TIMESTAMPDIFF(MONTH, created_at, TIMESTAMP '2026-01-30 00:00:00'), 0));
         CREATE DATABASE IF NOT EXISTS @ AS DATABASE mysql.#
         INCLUDING TABLE 'invoices|pay_.*' EXCLUDING TABLE 'pay_tmp' /*+ OPTIONS('server-id'='7150-7153') */;
         END",
    ];
    pair.try_catch_up(&statements).await.unwrap();
    pair.source.run("UPDATE member_2 SET created_at = '2025-11-30'").await;
    assert_eq!(pair.try_catch_up(&statements).await.unwrap(), 1);
    assert_eq!(
        pair.stored("members", "_table_name, joined, age").await,
        ["member_1|20240229|23", "member_2|20251130|2"]
    );
    assert_eq!(pair.stored("refunds", "id").await, ["4"]);
    assert_eq!(
        pair.on_target("SELECT tablename FROM pg_tables WHERE schemaname = '@' AND tablename LIKE 'pay%'").await,
        ["pay_1"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_reads_one_binlog_connection() {
    let server = Server::private("8.4", &[]);
    let pair = Pair::between(&server, Sink::MySql, &server, "one_reader").await;
    pair.source.run("CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b LIKE a; CREATE TABLE c LIKE a").await;
    let set = "BEGIN STATEMENT SET; CREATE TABLE t.@.a AS TABLE a; CREATE DATABASE t.@ AS DATABASE # INCLUDING TABLE 'b|c'; END";
    let session = pair.session("").await;
    let job = start_job(&session, &pair.expand(set)).await;
    wait_for_phase(&job, JobPhase::Streaming).await;
    session.rows("USE CATALOG t").await;
    session.rows("DROP CATALOG mysql").await;
    pair.source.run("INSERT INTO a VALUES (1); INSERT INTO c VALUES (2)").await;
    pair.wait_for(&job, "SELECT a.id, c.id FROM t.@.a, t.@.c", &["1|2"]).await;
    let readers = "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE COMMAND LIKE 'Binlog Dump%'";
    crate::support::wait_until("one reader is left", async || pair.source.value::<u64>(readers).await == 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_does_not_fit_is_refused_until_it_does() {
    let pair = Pair::new(Sink::MySql, "misfit").await;
    pair.source
        .run("CREATE TABLE t (id BIGINT PRIMARY KEY, s VARCHAR(9)); INSERT INTO t VALUES (1e10, 'abcdef')")
        .await;
    pair.on_target("CREATE DATABASE @; CREATE TABLE @.t (id INT)").await;
    for (problem, cure) in [
        ("its key is (), and must be (id)", "ADD PRIMARY KEY (id)"),
        ("cannot hold bigint", "MODIFY id BIGINT"),
        ("lacks the column `s`", "ADD s CHAR(9)"),
        ("could change a value", "MODIFY s VARCHAR(2)"),
        ("column 's'", "MODIFY s TEXT"),
    ] {
        assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), problem);
        pair.on_target(&format!("ALTER TABLE @.t {cure}")).await;
    }
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
    let onto_itself = pair.try_catch_up(&["CREATE DATABASE t.# AS DATABASE # INCLUDING ALL TABLES"]).await;
    assert_contains(onto_itself.unwrap_err(), "its own writes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_that_the_binlog_lacks_stops_the_job() {
    for (setting, unfit, fit) in [("binlog_row_image", "MINIMAL", "FULL"), ("binlog_format", "STATEMENT", "ROW")] {
        let pair = Pair::new(Sink::MySql, setting).await;
        pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT); INSERT INTO t VALUES (1, 1, 1)").await;
        pair.catch_up(COPY_ALL).await;
        pair.source.run(&format!("SET {setting} = {unfit}; UPDATE t SET a = 2; SET {setting} = {fit}")).await;
        assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), setting);
        assert_eq!(pair.stored("@.t", "id, a, b").await, ["1|1|1"]);
        pair.try_catch_up(&["SET 'pipeline.start-over' = 'true'", COPY_ALL]).await.unwrap();
        pair.assert_copied("@", "t").await;
    }
}
