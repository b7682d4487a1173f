//! What is particular to each sink.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::COPY_ALL;
use crate::support::{BOUNDED, Finished, Pair, Server, Sink, assert_contains, on_every_sink, on_every_version};

on_every_sink!(every_type_arrives);
on_every_version!(mysql_keeps_definitions_and_values);

/// The first row is copied, and the second comes from the binlog.
async fn copy_twice(pair: &Pair, columns: &str, values: &str) {
    let create = format!("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, {columns}) COMMENT 'it''s'");
    pair.source.run(&format!("SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'; {create}")).await;
    for id in [0, 1] {
        pair.source.run(&format!("INSERT INTO t VALUES ({id}, {values})")).await;
        pair.catch_up(COPY_ALL).await;
    }
}

async fn every_type_arrives(sink: Sink) {
    // The type, a value, and how PostgreSQL and Python show it.
    let cases = [
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615", "18446744073709551615"),
        ("TINYINT UNSIGNED", "255", "255", "255"),
        ("DECIMAL(12,4)", "-10000.0005", "-10000.0005", "-10000.0005"),
        (
            "DECIMAL(50,2)",
            "REPEAT('9', 40)",
            "9999999999999999999999999999999999999999.00",
            "9999999999999999999999999999999999999999.00",
        ),
        ("DOUBLE", "0.1", "0.1", "0.1"),
        ("FLOAT", "1.5", "1.5", "1.5"),
        ("BIT(12)", "258", "258", "258"),
        ("YEAR", "2024", "2024", "2024"),
        ("DATE", "'1000-01-01'", "1000-01-01", "1000-01-01"),
        ("DATE NOT NULL", "'0000-00-00'", "NULL", "NULL"),
        ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "9999-12-31 23:59:59.999999", "9999-12-31 23:59:59.999999"),
        ("TIMESTAMP NULL", "'2024-03-10 02:30:00'", "2024-03-10 02:30:00+00", "2024-03-10 02:30:00+00:00"),
        ("TIME", "'-30:00:00'", "-30:00:00", "-108000000000"),
        ("TEXT CHARSET gbk", r"'中\\ \t''文'", "中\\ \t'文", "中\\ \t'文"),
        ("BLOB", "x'00ff'", r"\x00ff", r"\x00ff"),
        ("JSON", r#"'{"b": [1, "é"]}'"#, r#"{"b": [1, "é"]}"#, r#"{"b": [1, "é"]}"#),
        (
            "GEOMETRY",
            "x'E6100000010100000000000000000024400000000000003440'",
            r"\x010100000000000000000024400000000000003440",
            r"\x010100000000000000000024400000000000003440",
        ),
    ];
    let pair = Pair::new(sink, "every_type").await;
    let columns: Vec<_> = cases.iter().enumerate().map(|(n, case)| format!("c{n} {}", case.0)).collect();
    copy_twice(&pair, &columns.join(", "), &cases.map(|case| case.1).join(", ")).await;
    let names: Vec<_> = (0..cases.len()).map(|n| format!("c{n}")).collect();
    match sink {
        Sink::MySql => pair.assert_copied("@", "t").await,
        _ => {
            let row = cases.map(|case| if sink == Sink::Postgres { case.2 } else { case.3 }).join("|");
            assert_eq!(pair.stored("@.t", &names.join(", ")).await, [row.as_str(); 2]);
        }
    }
    let comparisons = pair.session("").await.verify("t", &pair.expand("t.@.t")).await.unwrap();
    assert!(comparisons[0].is_equal(), "{comparisons:?}");
}

async fn mysql_keeps_definitions_and_values(version: &str) {
    let pair = Pair::between(&Server::shared(version), Sink::MySql, &Server::shared(version), "exact").await;
    let columns = "d DATE NOT NULL DEFAULT '2001-02-03', odd DATETIME, at TIMESTAMP NULL ON UPDATE CURRENT_TIMESTAMP,
                   s VARCHAR(20) COLLATE latin1_german2_ci DEFAULT 'ä''' COMMENT 'a, b', e ENUM('x', 'y'), j JSON,
                   z INT(5) ZEROFILL, flag TINYINT(1), UNIQUE KEY u (id, s(3)), KEY k (d)";
    copy_twice(
        &pair,
        columns,
        "'0000-00-00', '2020-00-15', '2001-01-01', 'ß', 'nope', JSON_ARRAY(1.50, DATE '2020-01-02'), 42, 7",
    )
    .await;
    pair.source.run("UPDATE t SET z = 43, at = at").await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
    let [ours, theirs] = ["#", "@"].map(|database| format!("SHOW CREATE TABLE {database}.t"));
    // The copy spells out the collation that a column has from its table.
    let copied =
        pair.on_target(&theirs).await.concat().replace(" CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci", "");
    assert_eq!(copied, pair.on_source(&ours).await.concat());
    let [ours, theirs] = ["#", "@"].map(|database| format!("SELECT JSON_TYPE(j->'$[0]'), e + 0 FROM {database}.t"));
    assert_eq!(pair.on_target(&theirs).await, pair.on_source(&ours).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_defaults_of_an_empty_table_arrive() {
    let pair = Pair::new(Sink::MySql, "defaults").await;
    pair.source
        .run(
            r"CREATE TABLE e (id INT PRIMARY KEY, a VARBINARY(9) NOT NULL DEFAULT '', b VARBINARY(9) NOT NULL DEFAULT 'a\0''\\n',
              c BINARY(3) NOT NULL DEFAULT x'00ff', d VARCHAR(9) NOT NULL DEFAULT 'why?', e VARCHAR(9) NOT NULL DEFAULT 'a😀',
              f TEXT DEFAULT ('é数😀'))",
        )
        .await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run("INSERT INTO e (id) VALUES (1)").await;
    pair.on_target("INSERT INTO @.e (id) VALUES (1)").await;
    pair.assert_copied("@", "e").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn generated_and_invisible_columns_arrive() {
    let pair = Pair::new(Sink::MySql, "hidden").await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, g INT AS (id + 1) VIRTUAL, h INT INVISIBLE); INSERT INTO t (id, h) VALUES (1, 8)").await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run("UPDATE t SET h = 9, id = 2").await;
    pair.catch_up(COPY_ALL).await;
    assert_eq!(pair.stored("@.t", "id, g, h").await, ["2|3|9"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_postgres_cannot_hold_stops_the_job_until_it_is_fixed() {
    let pair = Pair::new(Sink::Postgres, "nul").await;
    let long = "n".repeat(64);
    pair.source.run(&format!("CREATE TABLE t (id INT PRIMARY KEY, s TEXT, j JSON, {long} INT)")).await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "only 63 bytes");
    pair.source.run(&format!("ALTER TABLE t RENAME COLUMN {long} TO xmin")).await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "`xmin`");
    pair.source.run(r"ALTER TABLE t DROP xmin; INSERT INTO t VALUES (1, 'a\0b', NULL)").await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "NUL");
    pair.source.run("UPDATE t SET s = 'ab'").await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run(r#"INSERT INTO t VALUES (2, '', '["\\u0000"]'), (3, 'c', '["\\\\u0000"]')"#).await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "`j`");
    pair.source.run("UPDATE t SET j = '[]' WHERE id = 2").await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
    pair.source.run(r"ALTER TABLE t ADD n VARCHAR(3) DEFAULT 'a\0b'").await;
    assert_contains(pair.try_catch_up(&[COPY_ALL]).await.unwrap_err(), "NUL");
    pair.source.run(r"INSERT INTO t VALUES (4, 'd\0e', NULL, '')").await;
    pair.catch_up(&COPY_ALL.replace(" AS ", " WITH ('sink.strip-nul' = 'true') AS ")).await;
    assert_eq!(pair.stored("@.t", "s").await, ["", "ab", "c", "de"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_is_reached_over_tls() {
    let pair = Pair::new(Sink::Postgres, "tls").await;
    let (_, authority) = pair.server.url.query_pairs().next().unwrap();
    pair.source.create_numbers(1).await;
    pair.on_target("CREATE SCHEMA @; CREATE FUNCTION @.ssl() RETURNS text RETURN (SELECT ssl::text FROM pg_stat_ssl WHERE pid = pg_backend_pid())")
        .await;
    let cases = [
        (String::new(), Ok("true")),
        (", 'sslmode' = 'disable'".to_owned(), Ok("false")),
        (format!(", 'ssl-ca' = '{authority}'"), Ok("true")),
        (format!(", 'ssl-ca' = '{authority}', 'sslmode' = 'verify-full'"), Err("certificate")),
        (", 'sslmode' = 'verify-ca'".to_owned(), Err("certificate")),
    ];
    for (number, (options, outcome)) in cases.into_iter().enumerate() {
        pair.on_target(&format!("CREATE TABLE @.t{number} (n int PRIMARY KEY, ssl text DEFAULT @.ssl())")).await;
        let catalog = format!("CREATE CATALOG c WITH ({}{options})", pair.target_options());
        let ending = pair.try_catch_up(&[&catalog, &format!("CREATE TABLE c.@.t{number} AS TABLE numbers")]).await;
        match outcome {
            Ok(is_encrypted) => {
                assert_eq!(pair.stored(&format!("@.t{number}"), "ssl").await, [is_encrypted], "{ending:?}")
            }
            Err(cause) => assert_contains(ending.unwrap_err(), cause),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn delta_lake_is_kept_in_an_object_store() {
    let pair = Pair::new(Sink::Delta, "s3").await;
    // It serves until its standard input closes.
    let serve = "import sys, boto3, moto.server\n\
                 server = moto.server.ThreadedMotoServer('127.0.0.1', 0, verbose=False); server.start()\n\
                 url = 'http://%s:%d' % server.get_host_and_port()\n\
                 boto3.client('s3', endpoint_url=url).create_bucket(Bucket='lake'); print(url, flush=True); sys.stdin.read()";
    let account = [
        ("AWS_ACCESS_KEY_ID", "test"),
        ("AWS_SECRET_ACCESS_KEY", "test"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ALLOW_HTTP", "true"),
    ];
    let mut python = Command::new("python3");
    python.args(["-c", serve]).envs(account).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut store = python.spawn().unwrap();
    let endpoint = BufReader::new(store.stdout.take().unwrap()).lines().next().expect("no S3 server").unwrap();
    let run = |command: &mut Command| {
        Finished::from(command.envs(account).env("AWS_ENDPOINT_URL", &endpoint).output().unwrap()).success()
    };
    let job = pair
        .expand(&format!("CREATE CATALOG IF NOT EXISTS t WITH ('type' = 'delta', 'path' = 's3://lake/a'); {COPY_ALL}"));
    for change in
        ["CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)", "UPDATE t SET id = 3 WHERE id = 1"]
    {
        pair.source.run(change).await;
        run(&mut pair.shell.command(&["--url", &pair.source.url(BOUNDED), "-c", &job]));
    }
    let reader = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/read_delta.py");
    let rows = run(Command::new("python3").args([reader, &pair.expand("s3://lake/a/@/t"), "id"]));
    assert!(matches!(rows.as_str(), "2\n3\n" | "3\n2\n"), "{rows}");
    store.wait().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn print_writes_each_change_as_json() {
    let pair = Pair::new(Sink::MySql, "print").await;
    pair.source.run("CREATE TABLE t (id INT PRIMARY KEY, total DECIMAL(5,2)); INSERT INTO t VALUES (1, 19.99)").await;
    let pipeline = pair.pipeline("#.t").replacen("mysql, using.built-in-catalog: t", "print", 1);
    std::fs::write(pair.shell.path("print.yaml"), pipeline).unwrap();
    let mut job = pair.shell.spawn(&["--url", &pair.source.url(""), "run", "print.yaml"], "");
    let mut lines = BufReader::new(job.child().stdout.take().unwrap()).lines();
    let mut next = || {
        let change: serde_json::Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        format!(
            "{} {} {} {}",
            change["op"], change["source"]["table"], change["before"]["total"], change["after"]["total"]
        )
    };
    assert_eq!(next(), r#""r" "t" null 19.99"#);
    pair.source.run("UPDATE t SET total = 25.01; DELETE FROM t; INSERT INTO t VALUES (2, NULL)").await;
    assert_eq!([next(), next(), next()], [r#""u" "t" 19.99 25.01"#, r#""d" "t" 25.01 null"#, r#""c" "t" null null"#]);
    job.signal("TERM").await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn keyless_table_is_synced_to_server_that_requires_primary_keys() {
    let target = Server::private("8.4", &["--sql-require-primary-key=ON"]);
    let pair = Pair::between(&Server::shared("8.4"), Sink::MySql, &target, "required_key").await;
    pair.source.run("CREATE TABLE t (id INT, v INT); INSERT INTO t VALUES (1, 1), (1, 1), (2, 2)").await;
    pair.catch_up(COPY_ALL).await;
    pair.source.run("UPDATE t SET v = 3 WHERE id = 1 LIMIT 1; ALTER TABLE t ADD w INT FIRST").await;
    pair.catch_up(COPY_ALL).await;
    pair.assert_copied("@", "t").await;
    assert_eq!(pair.try_catch_up(&["SET 'pipeline.start-over' = 'true'", COPY_ALL]).await, Ok(3));
    assert_eq!(pair.on_target("SELECT * FROM @.t").await, pair.on_source("SELECT * FROM t").await);
}
