//! The `check` subcommand.

use crate::support::{DEFAULT_VERSION, Database, Server, Shell, assert_contains, on_every_version};

on_every_version!(the_printed_grants_make_an_account_fit);

async fn the_printed_grants_make_an_account_fit(version: &str) {
    let database = Database::on(&Server::shared(version), "check").await;
    let url = database.create_account("", "hunter2", &["INSERT ON `dfm\\_ch%`.*"]).await;
    let shell = Shell::new();
    let report = shell.run(&["--url", url.as_str(), "check"]).failure("not ready").stdout;
    for line in [
        "scans: NOT READY",
        "writes: NOT READY",
        "change streams: NOT READY",
        "GRANT UPDATE, DELETE ON `dfm_check`.* TO 'dfm_check'@'%';",
    ] {
        assert_contains(&report, line);
    }
    for grant in report.lines().filter(|line| line.trim().starts_with("GRANT")) {
        database.run(grant).await;
    }
    let report = shell.run(&["check", "--url", url.as_str()]).success();
    assert!(!report.contains("NOT READY") && !report.contains("GRANT") && !report.contains("hunter2"), "{report}");
}

#[tokio::test]
async fn privileges_of_a_role_count() {
    let database = Database::new("check_role").await;
    database.run("DROP ROLE IF EXISTS dfm_role; CREATE ROLE dfm_role; GRANT ALL ON *.* TO dfm_role").await;
    let url = database.create_account("", "pw", &["dfm_role"]).await;
    database.run("SET DEFAULT ROLE ALL TO dfm_check_role").await;
    assert_contains(Shell::new().run(&["--url", url.as_str(), "check"]).success(), "change streams: ok");
}

#[tokio::test]
async fn wrong_settings_are_named_with_their_cure() {
    let server = Server::private(
        DEFAULT_VERSION,
        &["--skip-log-bin", "--binlog-format=MIXED", "--binlog-row-image=MINIMAL", "--read-only"],
    );
    let report = Shell::new().run(&["--url", server.url.as_str(), "check"]).failure("not ready").stdout;
    for line in [
        "scans: ok",
        "--log-bin",
        "SET GLOBAL binlog_format = 'ROW';",
        "SET GLOBAL binlog_row_image = 'FULL';",
        "read_only is ON",
    ] {
        assert_contains(&report, line);
    }
}
