//! Logins, TLS, the pool and timeouts.

use std::net::TcpListener;
use std::process::Command;

use datafusion_mysql::MySqlCatalog;
use tempfile::TempDir;

use crate::support::{DEFAULT_VERSION, Database, Queries, Server, assert_contains};

/// Whether the connection is encrypted, or the error.
async fn encryption(url: &str) -> Result<bool, String> {
    let catalog = MySqlCatalog::connect(url.parse().unwrap()).await.map_err(|error| error.to_string())?;
    Ok(catalog.check().await.unwrap().tls.is_some())
}

#[tokio::test]
async fn each_ssl_mode_checks_what_it_says() {
    let folder = TempDir::new().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    for name in ["server", "stranger"] {
        let request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=DNS:localhost";
        let files = ["-keyout", &path(&format!("{name}.key")), "-out", &path(name)];
        assert!(Command::new("openssl").args(request.split(' ')).args(files).output().unwrap().status.success());
    }
    let server = Server::private(
        DEFAULT_VERSION,
        &[&format!("--ssl-cert={}", path("server")), &format!("--ssl-key={}", path("server.key"))],
    );
    let database = Database::on(&server, "tls").await;
    let by_address = |mode: &str, authority: &str| database.url(&format!("ssl-mode={mode}&ssl-ca={}", path(authority)));
    let by_name = |mode: &str, authority: &str| by_address(mode, authority).replace("127.0.0.1", "localhost");

    assert_eq!(encryption(&database.url("")).await, Ok(true));
    assert_eq!(encryption(&by_address("DISABLED", "server")).await, Ok(false));
    assert_eq!(encryption(&by_address("REQUIRED", "stranger")).await, Ok(true));
    assert_eq!(encryption(&by_address("VERIFY_CA", "server")).await, Ok(true));
    assert_eq!(encryption(&by_name("VERIFY_IDENTITY", "server")).await, Ok(true));
    for url in [
        by_address("VERIFY_CA", "stranger"),
        by_address("VERIFY_IDENTITY", "server"),
        by_name("VERIFY_IDENTITY", "stranger"),
        database.url("ssl-mode=VERIFY_CA"),
        database.url(&format!("ssl-ca={}", path("stranger"))),
    ] {
        assert_contains(encryption(&url).await.unwrap_err(), "The TLS check failed");
    }
    assert_contains(
        encryption(&by_address("VERIFY_CA", "absent")).await.unwrap_err(),
        "Point 'ssl-ca' to a readable PEM file",
    );
}

#[tokio::test]
async fn only_preferred_falls_back_to_plain_text() {
    let database = Database::on(&Server::private("5.7", &["--skip-ssl"]), "no_tls").await;
    assert_eq!(encryption(&database.url("ssl-mode=PREFERRED")).await, Ok(false));
    assert_contains(encryption(&database.url("ssl-mode=REQUIRED")).await.unwrap_err(), "Turn TLS on in the server");
}

#[tokio::test]
async fn both_password_plugins_log_in() {
    let database = Database::on(&Server::private(DEFAULT_VERSION, &["--mysql-native-password=ON"]), "logins").await;
    for plugin in ["caching_sha2_password", "mysql_native_password"] {
        for mode in ["DISABLED", "REQUIRED"] {
            // A new account is not in the server's cache, so this is the full exchange.
            let mut url = database.create_account(&format!("WITH {plugin}"), "p@ss/wörd", &["SELECT ON *.*"]).await;
            url.set_query(Some(&format!("ssl-mode={mode}")));
            assert_eq!(encryption(url.as_str()).await, Ok(mode == "REQUIRED"));
            url.set_password(Some("hunter2")).unwrap();
            let error = encryption(url.as_str()).await.unwrap_err();
            assert!(error.contains("Access denied") && !error.contains("hunter2"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_silent_port_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("mysql://u@{}?connect.timeout=250ms", silent.local_addr().unwrap());
    assert_contains(encryption(&url).await.unwrap_err(), "no answer within 250ms");
}

#[tokio::test]
async fn a_dead_pooled_connection_is_replaced() {
    let database = Database::new("dead_connection").await;
    database.create_numbers(3).await;
    let url = database.create_account("", "pw", &["SELECT ON numbers"]).await;
    let context = database.plain_at(url.as_str()).await;
    let planned = context.sql("SELECT * FROM numbers").await.unwrap();
    for is_planned in [false, true] {
        let ids: Vec<u64> =
            database.values("SELECT ID FROM information_schema.PROCESSLIST WHERE USER = DATABASE()").await;
        assert!(!ids.is_empty());
        for id in ids {
            let _ = database.try_run(&format!("KILL {id}")).await;
        }
        let frame = if is_planned { planned.clone() } else { context.sql("SELECT * FROM numbers").await.unwrap() };
        assert_eq!(frame.count().await.unwrap(), 3);
    }
}

#[tokio::test]
async fn the_read_timeout_ends_a_query_on_both_sides() {
    let database = Database::new("read_timeout").await;
    database.create_slow_view().await;
    assert_contains(
        database.plain("read.timeout=3s").await.error("SELECT * FROM slow").await,
        "raise the option 'read.timeout'",
    );
    database.wait_for_statements("slow", 0).await;
}

#[tokio::test]
async fn a_slow_query_outlasts_the_connect_timeout() {
    let database = Database::new("slow_query").await;
    database.run("CREATE VIEW slow AS SELECT SLEEP(5) AS slept").await;
    assert_eq!(database.plain("connect.timeout=2s").await.rows("SELECT * FROM slow").await, ["0"]);
}

#[tokio::test]
async fn the_servers_global_settings_change_no_answer() {
    let modes = "--sql-mode=NO_BACKSLASH_ESCAPES,ANSI_QUOTES,PAD_CHAR_TO_FULL_LENGTH,NO_ZERO_DATE,HIGH_NOT_PRECEDENCE";
    let server =
        Server::private(DEFAULT_VERSION, &[modes, "--default-time-zone=+08:00", "--character-set-server=latin1"]);
    let database = Database::on(&server, "settings").await;
    database
        .run(
            r"CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(20), c CHAR(5), at TIMESTAMP(6));
              INSERT INTO t VALUES (1, 'c:\new''s\', 'a', '2024-01-01 08:00:00.000001'), (2, '😀', 'b', '2024-01-01 08:00:00');
              SET GLOBAL sql_select_limit = 1, GLOBAL autocommit = 0, GLOBAL completion_type = 'CHAIN', GLOBAL explain_format = 'TREE'",
        )
        .await;
    let context = database.plain("").await;
    assert_eq!(context.rows(r"SELECT id, c FROM t WHERE s = 'c:\new''s\'").await, ["1|a"]);
    assert_eq!(context.rows(r"SELECT id FROM t WHERE s LIKE 'c:\\%'").await, ["1"]);
    assert_eq!(context.rows("SELECT s FROM t WHERE at = TIMESTAMP '2024-01-01 00:00:00'").await, ["😀"]);
    database.run("INSERT INTO t (id) VALUES (3)").await;
    assert_eq!(context.rows("SELECT id FROM t ORDER BY id").await, ["1", "2", "3"]);
}
