//! Clients of one session, and results that are written out.

use crate::support::{Database, Queries, Shell, assert_contains};

#[tokio::test(flavor = "multi_thread")]
async fn clients_share_catalogs_but_not_settings() {
    let (shop, staging) = (Database::new("client_shop").await, Database::new("client_staging").await);
    for database in [&shop, &staging] {
        database.run("CREATE TABLE log (id INT PRIMARY KEY); INSERT INTO log VALUES (1)").await;
    }
    let first = shop.session("").await;
    let second = first.new_client();
    second.rows(&format!("USE {}", staging.name)).await;
    second.rows("CREATE VIEW shared AS SELECT 7").await;
    second.rows("SET 'execution.runtime-mode' = 'streaming'").await;
    second.rows("SET 'table.local-time-zone' = '+08:00'").await;
    assert_eq!(second.new_client().current().1, staging.name);

    first.rows("DELETE FROM log").await;
    assert_eq!(first.rows("SELECT count(*) FROM log").await, ["0"]);
    assert_eq!(staging.value::<u64>("SELECT COUNT(*) FROM log").await, 1);
    assert_eq!(first.rows("SELECT * FROM shared").await, ["7"]);
    let zone = "SELECT arrow_typeof(now()) LIKE '%+08:00%'";
    assert_eq!((first.rows(zone).await, second.rows(zone).await), (vec!["false".to_owned()], vec!["true".to_owned()]));
}

#[tokio::test(flavor = "multi_thread")]
async fn client_reads_files_with_its_own_settings() {
    let (database, shell) = (Database::new("client_files").await, Shell::new());
    std::fs::write(shell.path("f.csv"), "a\nb\n").unwrap();
    let first = database.session("").await;
    let second = first.new_client();
    second.rows("SET 'datafusion.catalog.has_header' = 'false'").await;
    let file = shell.path("f.csv").display().to_string();
    assert_eq!(first.rows(&format!("SELECT a FROM '{file}'")).await, ["b"]);
    drop(first);
    assert_eq!(second.rows(&format!("SELECT column_1 FROM '{file}'")).await, ["a", "b"]);
}

#[test]
fn explain_leaves_memory_table_unchanged() {
    let script =
        "CREATE TABLE m AS VALUES (1); EXPLAIN UPDATE m SET column1 = 7; EXPLAIN DELETE FROM m; SELECT * FROM m";
    let output = Shell::new().run(&["--format", "csv", "-c", script]).success();
    assert_contains(&output, "op=[Delete]");
    assert!(output.ends_with("column1\n1\n"), "{output}");
}

#[test]
fn shell_output_has_unique_column_names() {
    let query = r#"SELECT * FROM (SELECT 1 AS id) a, (SELECT 2 AS id, 3 AS "ID", 4 AS id_1) b"#;
    for (format, expected) in [
        ("json", "[{\"id\":1,\"id_2\":2,\"ID_3\":3,\"id_1\":4}]\n"),
        ("nd-json", "{\"id\":1,\"id_2\":2,\"ID_3\":3,\"id_1\":4}\n"),
        ("csv", "id,id_2,ID_3,id_1\n1,2,3,4\n"),
    ] {
        assert_eq!(Shell::new().run(&["--format", format, "-c", query]).success(), expected);
    }
}
