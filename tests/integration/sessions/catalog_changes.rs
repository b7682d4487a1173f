//! Stored catalogs that another process changes, and the paths in them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use datafusion::prelude::SessionContext;
use datafusion_mysql::{CatalogStore, JobPhase, MySqlSession};

use crate::support::{Database, Finished, Pair, Queries, Shell, Sink, assert_contains, start_job, wait_for_phase};

fn open_session(shell: &Shell) -> MySqlSession {
    MySqlSession::with_store(SessionContext::new(), CatalogStore::new(shell.path("home")))
}

/// Ends the connections of the account that `create_account` made.
async fn kill_connections(database: &Database) {
    let connections = format!("SELECT ID FROM information_schema.PROCESSLIST WHERE USER = '{}'", database.name);
    for id in database.values::<u64>(&connections).await {
        // It may have ended by itself.
        let _ = database.try_run(&format!("KILL {id}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn running_job_reconnects_with_rotated_password() {
    let pair = Pair::new(Sink::MySql, "rotation").await;
    let database = &pair.source;
    database.run("CREATE TABLE a (id INT PRIMARY KEY)").await;
    database.create_account("", "first", &["ALL ON *.*"]).await;
    let session = open_session(&pair.shell);
    let options = format!("{}, 'username' = '{}', 'password' = 'first'", database.address_options(), database.name);
    session.rows(&format!("CREATE CATALOG prod WITH ({options})")).await;
    let job = start_job(&session, &pair.expand("CREATE TABLE prod.@.a AS TABLE prod.#.a")).await;
    wait_for_phase(&job, JobPhase::Streaming).await;

    database.run(&format!("ALTER USER {} IDENTIFIED BY 'second' RETAIN CURRENT PASSWORD", database.name)).await;
    pair.shell.run(&["-c", "ALTER CATALOG prod SET ('password' = 'second')"]).success();
    database.run(&format!("ALTER USER {} DISCARD OLD PASSWORD", database.name)).await;
    kill_connections(database).await;
    database.run("INSERT INTO a VALUES (1)").await;
    pair.wait_for(&job, "SELECT id FROM t.@.a", &["1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn session_follows_alter_drop_and_secret_rotation() {
    let database = Database::new("catalog_changes").await;
    database.run("CREATE TABLE t (a INT)").await;
    database.create_account("", "first", &["ALL ON t"]).await;
    let shell = Shell::new();
    let secret_path = shell.path("home/secrets/rotated");
    fs::create_dir_all(secret_path.parent().unwrap()).unwrap();
    fs::write(&secret_path, "first").unwrap();
    fs::set_permissions(&secret_path, fs::Permissions::from_mode(0o600)).unwrap();
    let create = format!(
        "CREATE CATALOG prod WITH ({}, 'username' = '{}', 'password' = '${{secret_values.rotated}}')",
        database.address_options(),
        database.name
    );
    let run_in_shell = |sql: &str| shell.run(&["-c", sql]).success();
    run_in_shell(&create);

    let session = open_session(&shell);
    let table = format!("prod.{}.t", database.name);
    let insert = format!("INSERT INTO {table} VALUES (1)");
    session.rows(&insert).await;
    session.rows(&format!("PREPARE add_row AS {insert}")).await;
    session.rows(&format!("PREPARE delete_rows AS DELETE FROM {table}")).await;
    session.rows(&format!("CREATE VIEW v AS SELECT * FROM {table}")).await;
    run_in_shell("ALTER CATALOG prod COMMENT 'same options'");
    assert_eq!(session.rows("SELECT * FROM v").await, ["1"]);

    run_in_shell("ALTER CATALOG prod SET ('read-only' = 'true')");
    assert_contains(session.error("SELECT (SELECT count(*) FROM v)").await, "before the catalog 'prod' was changed");
    for sql in ["EXECUTE add_row", "EXECUTE delete_rows", &insert] {
        assert_contains(session.error(sql).await, "read-only");
    }
    assert_contains(session.context().error(&insert).await, "read-only");

    run_in_shell("DROP CATALOG prod");
    assert_contains(session.error(&insert).await, "catalog 'prod' not found");
    assert_eq!(session.rows("SHOW CATALOGS").await, ["datafusion"]);
    run_in_shell(&create);
    session.rows(&insert).await;

    database.run(&format!("ALTER USER {} IDENTIFIED BY 'second'", database.name)).await;
    kill_connections(&database).await;
    fs::write(&secret_path, "second").unwrap();
    assert_eq!(session.rows(&format!("SELECT count(*) FROM {table}")).await, ["2"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn stored_paths_do_not_depend_on_working_directory() {
    let shell = Shell::new();
    let root = fs::canonicalize(shell.path("")).unwrap();
    let run_in_shell =
        |sql: &str| Finished::from(shell.command(&["-c", sql]).env("HOME", root.join("user")).output().unwrap());
    let session = open_session(&shell);
    for (name, path, expected) in [("relative", "./lake", "lake"), ("tilde", "~/lake", "user/lake")] {
        run_in_shell(&format!(
            "CREATE CATALOG {name} WITH ('type' = 'delta', 'path' = '{path}'); CREATE TABLE {name}.ods.t (a INT)"
        ))
        .success();
        assert!(root.join(expected).join("ods/t/_delta_log").exists());
        assert_eq!(session.rows(&format!("SHOW TABLES FROM {name}.ods")).await, ["t"]);
    }
    assert!(!shell.path("~").exists());

    let url = "mysql://user@127.0.0.1:1?ssl-ca=certificates/ca.pem";
    session.add_catalog("tls", url).unwrap();
    let certificate = std::env::current_dir().unwrap().join("certificates/ca.pem");
    assert_contains(&session.rows("SHOW CREATE CATALOG tls").await[0], certificate.to_str().unwrap());

    let released =
        r#"{"version": 1, "comment": null, "owned_secret": null, "options": {"type": "delta", "path": "lake"}}"#;
    fs::write(shell.path("home/catalogs/old.json"), released).unwrap();
    run_in_shell("SELECT * FROM old.ods.t").success();
    assert_contains(session.error("CREATE TABLE old.ods.u (a INT)").await, "is a relative path");
    run_in_shell("ALTER CATALOG old SET ('path' = 'lake')").success();
    assert_eq!(session.rows("SHOW TABLES FROM old.ods").await, ["t"]);
}
