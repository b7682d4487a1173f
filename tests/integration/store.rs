//! Stored catalogs and their secrets.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion_mysql::{CatalogStore, MySqlSession};
use tempfile::TempDir;

use crate::support::{Database, Finished, Queries, Shell, assert_contains};

const PASSWORD: &str = "hunter2";

/// A database with a table `t`, and the options of `CREATE CATALOG` for it, all but the password.
async fn prepare(name: &str) -> (Database, String) {
    let database = Database::new(name).await;
    database.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (7)").await;
    database.create_account("", PASSWORD, &["SELECT ON t"]).await;
    let options =
        format!("{}, 'username' = '{1}', 'default-database' = '{1}'", database.address_options(), database.name);
    (database, options)
}

fn session_in(home: &Path) -> MySqlSession {
    MySqlSession::with_store(SessionContext::new(), CatalogStore::new(home))
}

fn files_in(folder: &Path) -> Vec<std::path::PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

fn write_with_mode(path: &Path, text: &str, mode: u32) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn a_catalog_lasts_and_its_password_is_kept_apart() {
    let ((_database, options), home) = (prepare("stored").await, TempDir::new().unwrap());
    let first = session_in(home.path());
    first.rows(&format!("CREATE TEMPORARY CATALOG brief WITH ({options}, 'password' = '{PASSWORD}')")).await;
    assert!(files_in(home.path()).is_empty());
    first.rows(&format!("CREATE CATALOG `../Kept 库` WITH ({options}, ' PassWord' = '{PASSWORD}')")).await;
    first.rows(&format!("ALTER CATALOG `../Kept 库` SET ('password' = '{PASSWORD}', 'connect.timeout' = '9s')")).await;

    let [definition] = files_in(&home.path().join("catalogs")).try_into().unwrap();
    let [secret] = files_in(&home.path().join("secrets")).try_into().unwrap();
    assert_eq!(fs::metadata(&secret).unwrap().permissions().mode() & 0o777, 0o600);
    let mut shown = vec![fs::read_to_string(definition).unwrap(), format!("{first:?} {:?}", first.context().state())];
    for name in ["brief", "`../Kept 库`"] {
        for sql in
            ["SHOW CREATE CATALOG {}", "DESCRIBE CATALOG EXTENDED {}", "EXPLAIN VERBOSE SELECT * FROM {}.dfm_stored.t"]
        {
            shown.extend(first.rows(&sql.replace("{}", name)).await);
        }
    }
    assert!(!shown.concat().contains(PASSWORD));
    assert_contains(shown.concat(), "option:connect.timeout|9s");

    let second = session_in(home.path());
    assert_eq!(second.rows("SHOW CATALOGS").await, ["../Kept 库", "datafusion"]);
    assert_eq!(second.context().rows("SELECT * FROM `../Kept 库`.dfm_stored.t").await, ["7"]);

    // What SHOW CREATE prints makes a catalog that works, even once the first is gone.
    second.rows(&second.rows("SHOW CREATE CATALOG `../Kept 库`").await[0].replace("`../Kept 库`", "copy")).await;
    second.rows("DROP CATALOG `../Kept 库`").await;
    assert_eq!(session_in(home.path()).rows("SELECT * FROM copy.dfm_stored.t").await, ["7"]);
}

#[tokio::test]
async fn dropping_a_catalog_deletes_the_secret_made_for_it() {
    let ((_database, options), home) = (prepare("dropped_secret").await, TempDir::new().unwrap());
    session_in(home.path()).rows(&format!("CREATE CATALOG c WITH ({options}, 'password' = '{PASSWORD}')")).await;
    session_in(home.path()).rows("DROP CATALOG c").await;
    assert!(files_in(&home.path().join("catalogs")).is_empty() && files_in(&home.path().join("secrets")).is_empty());
}

#[tokio::test]
async fn a_secret_comes_from_the_environment_or_from_a_private_file() {
    let ((_database, options), shell) = (prepare("secrets").await, Shell::new());
    let create = format!("CREATE CATALOG c WITH ({options}, 'password' = '${{secret_values.shop-pw}}')");
    shell.run(&["-c", &create]).failure("DATAFUSION_MYSQL_SECRET_SHOP_PW");
    Finished::from(shell.command(&["-c", &create]).env("DATAFUSION_MYSQL_SECRET_SHOP_PW", PASSWORD).output().unwrap())
        .success();

    let query = ["--format", "csv", "-c", "USE CATALOG c; SELECT * FROM t"];
    shell.run(&query).failure("secret 'shop-pw' is not set");
    shell.run(&["-c", "SELECT 1; SHOW CATALOGS; DESCRIBE CATALOG c"]).success();
    write_with_mode(&shell.path("home/secrets/shop-pw"), PASSWORD, 0o644);
    shell.run(&query).failure("chmod 600");
    write_with_mode(&shell.path("home/secrets/shop-pw"), &format!("\u{feff}{PASSWORD}\r\n\r\n"), 0o600);
    assert_eq!(shell.run(&query).success(), "a\n7\n");
    assert_contains(shell.run(&["check", "c"]).stdout, "scans: ok");
    shell.run(&["-c", "DROP CATALOG c"]).success();
    assert!(shell.path("home/secrets/shop-pw").exists());
}

/// The text below is format version 1 as released. It must go on opening as it is.
#[tokio::test]
async fn format_version_1_opens_and_others_are_left_untouched() {
    let ((database, _), home) = (prepare("formats").await, TempDir::new().unwrap());
    let (host, port) = (database.server.url.host_str().unwrap(), database.server.url.port().unwrap_or(3306));
    let first = format!(
        r#"{{"version": 1, "comment": "old", "owned_secret": "catalog-x", "options": {{"type": "mysql", "hostname": "{host}",
            "port": "{port}", "username": "dfm_formats", "password": "${{secret_values.catalog-x}}"}}}}"#
    );
    let newer = r#"{"version": 2, "anything": []}"#;
    for (path, text) in [
        ("catalogs/first.json", &*first),
        ("secrets/catalog-x", PASSWORD),
        ("catalogs/newer.json", newer),
        ("catalogs/cut.json", "{"),
    ] {
        write_with_mode(&home.path().join(path), text, 0o600);
    }
    let session = session_in(home.path());
    assert_eq!(session.rows("SELECT * FROM first.dfm_formats.t").await, ["7"]);
    assert_contains(session.error("USE CATALOG cut").await, "cut.json: it is damaged");
    for sql in ["USE CATALOG newer", "DROP CATALOG newer", "ALTER CATALOG newer COMMENT 'x'"] {
        assert_contains(session.error(sql).await, "format version 2");
    }
    assert_eq!(fs::read_to_string(home.path().join("catalogs/newer.json")).unwrap(), newer);
}
