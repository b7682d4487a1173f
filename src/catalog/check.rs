//! Tells whether a server and an account are fit for scans, writes and change streams.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use super::MySqlCatalog;
use crate::client::{Client, Grants, Obstacle, quote, server_obstacle};
use crate::error::Result;

/// A use of the server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Reading tables.
    Scans,
    /// Changing tables.
    Writes,
    /// Following the binlog.
    ChangeStreams,
}

/// How much a [`Finding`] matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It works, but slower or less fully than it could.
    Limited,
    /// It does not work.
    Unfit,
}

/// Something that is missing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Finding {
    /// What it is missing for.
    pub purpose: Purpose,
    /// How much that matters.
    pub verdict: Verdict,
    /// What is wrong.
    pub problem: String,
    /// The statement or setting that mends it.
    pub cure: String,
}

/// The result of [`MySqlCatalog::check`]. `Display` prints it for people.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CheckReport {
    /// The server's version.
    pub version: String,
    /// The account, as `GRANT` names it.
    pub account: String,
    /// The version of TLS in use, if any.
    pub tls: Option<String>,
    /// All that is missing.
    pub findings: Vec<Finding>,
}

impl CheckReport {
    /// Whether nothing stops this use.
    pub fn is_fit_for(&self, purpose: Purpose) -> bool {
        !self.findings.iter().any(|finding| finding.purpose == purpose && finding.verdict == Verdict::Unfit)
    }

    /// Whether nothing stops any use.
    pub fn is_fit(&self) -> bool {
        self.findings.iter().all(|finding| finding.verdict != Verdict::Unfit)
    }

    fn add(&mut self, purpose: Purpose, verdict: Verdict, problem: impl Into<String>, cure: impl Into<String>) {
        self.findings.push(Finding { purpose, verdict, problem: problem.into(), cure: cure.into() });
    }

    fn check_grants(&mut self, grants: &Grants, database: Option<&str>) {
        let scope = database.map_or_else(|| "*".to_owned(), quote::identifier);
        let needs: [(_, _, &[&str], _); 5] = [
            (Purpose::Scans, Verdict::Unfit, &["SELECT"], false),
            (Purpose::Writes, Verdict::Unfit, &["INSERT", "UPDATE", "DELETE"], false),
            (Purpose::Writes, Verdict::Limited, &["CREATE", "DROP", "ALTER"], false),
            (Purpose::ChangeStreams, Verdict::Unfit, &["SELECT"], false),
            (Purpose::ChangeStreams, Verdict::Unfit, &["REPLICATION SLAVE", "REPLICATION CLIENT"], true),
        ];
        for (purpose, verdict, privileges, is_global) in needs {
            let is_held = |privilege: &str| {
                if is_global { grants.has_global(privilege) } else { grants.has(privilege, database) }
            };
            let missing = quote::list(privileges.iter().filter(|privilege| !is_held(privilege)));
            if !missing.is_empty() {
                let cure =
                    format!("GRANT {missing} ON {}.* TO {};", if is_global { "*" } else { &scope }, self.account);
                self.add(purpose, verdict, format!("the account lacks {missing}"), cure);
            }
        }
    }

    fn check_settings(&mut self, settings: &HashMap<String, String>) {
        for (purpose, verdict, name, wanted, effect) in SETTINGS {
            let Some(actual) = settings.get(name).filter(|actual| !actual.eq_ignore_ascii_case(wanted)) else {
                continue;
            };
            let cure = match name {
                "log_bin" => "start the server with --log-bin and --server-id=1".to_owned(),
                _ => format!("SET GLOBAL {name} = '{wanted}';"),
            };
            self.add(purpose, verdict, format!("{name} is {actual}, so {effect}"), cure);
        }
    }

    fn check_binlog(&mut self, obstacle: Obstacle) {
        let (problem, cure) = match obstacle {
            Obstacle::NoPrivilege => (
                "the account lacks REPLICATION CLIENT",
                format!("GRANT REPLICATION CLIENT ON *.* TO {};", self.account),
            ),
            Obstacle::BinlogFilter => {
                ("the binlog is filtered", "start the server without --binlog-do-db and --binlog-ignore-db".to_owned())
            }
            Obstacle::UnloggedReplication => {
                ("the replica does not log its updates", "start the server with --log-slave-updates".to_owned())
            }
            Obstacle::SharedStorageReader => {
                ("innodb_read_only is ON", "connect to the server that takes the writes".to_owned())
            }
            _ if self.version.contains("MariaDB") => {
                ("the server is MariaDB, whose binlog is not supported", "use MySQL 5.7 or later".to_owned())
            }
            _ => (
                "the server has no MySQL binlog",
                "use MySQL 5.7 or later, started with --log-bin and --server-id=1".to_owned(),
            ),
        };
        // The grants and the settings have told of the other two.
        if !matches!(obstacle, Obstacle::NoPrivilege | Obstacle::NoBinlog) || self.version.contains("MariaDB") {
            self.add(Purpose::ChangeStreams, Verdict::Unfit, problem, cure.clone());
        }
        self.add(
            Purpose::Scans,
            Verdict::Limited,
            format!("{problem}, so a large table is read on one connection"),
            cure,
        );
    }
}

/// A setting, the value that it needs, and what happens without.
const SETTINGS: [(Purpose, Verdict, &str, &str, &str); 5] = [
    (Purpose::Writes, Verdict::Unfit, "read_only", "OFF", "the server refuses writes"),
    (Purpose::Writes, Verdict::Limited, "local_infile", "ON", "bulk writes use INSERT, at about half the speed"),
    (Purpose::ChangeStreams, Verdict::Unfit, "log_bin", "ON", "no change is logged"),
    (Purpose::ChangeStreams, Verdict::Unfit, "binlog_format", "ROW", "changes are logged without their rows"),
    (Purpose::ChangeStreams, Verdict::Unfit, "binlog_row_image", "FULL", "rows are logged in part"),
];

impl MySqlCatalog {
    /// Examines the server's settings, and the account's privileges on the default database. It changes nothing.
    pub async fn check(&self) -> Result<CheckReport> {
        let report = examine(&self.client, self.options().database()).await?;
        // Without any privilege on it, a database cannot be told from one that does not exist.
        if report.is_fit_for(Purpose::Scans) {
            self.default_database().await?;
        }
        Ok(report)
    }
}

pub(super) async fn examine(client: &Arc<Client>, database: Option<&str>) -> Result<CheckReport> {
    let mut connection = client.connection().await?;
    let names = quote::list(SETTINGS.iter().map(|setting| quote::text(setting.2)));
    let settings = connection.rows(&format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})")).await?;
    let account = connection.rows("SELECT CURRENT_USER()").await?.pop().map(|row| row.text(0)).unwrap_or_default();
    let (user, host) = account.rsplit_once('@').unwrap_or_default();
    let tls = connection.rows("SHOW SESSION STATUS LIKE 'Ssl_version'").await?.pop().map(|row| row.text(1));
    let grants = connection.read_grants().await?;

    let mut report = CheckReport {
        version: connection.facts().version.clone(),
        account: format!("{}@{}", quote::text(user), quote::text(host)),
        tls: tls.filter(|version| !version.is_empty()),
        findings: Vec::new(),
    };
    report.check_grants(&grants, database);
    if client.options().read_only {
        report.add(Purpose::Writes, Verdict::Limited, "the catalog refuses writes", "remove its option 'read-only'");
    }
    report.check_settings(&settings.iter().map(|row| (row.text(0), row.text(1))).collect());
    if let Some(obstacle) = server_obstacle(&mut connection).await? {
        report.check_binlog(obstacle);
    }
    Ok(report)
}

impl fmt::Display for CheckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "MySQL {}, as {}, {}", self.version, self.account, self.tls.as_deref().unwrap_or("not encrypted"))?;
        for (purpose, title) in
            [(Purpose::Scans, "scans"), (Purpose::Writes, "writes"), (Purpose::ChangeStreams, "change streams")]
        {
            writeln!(f, "{title}: {}", if self.is_fit_for(purpose) { "ok" } else { "NOT READY" })?;
            for finding in self.findings.iter().filter(|finding| finding.purpose == purpose) {
                let label = if finding.verdict == Verdict::Unfit { "missing" } else { "note" };
                writeln!(f, "  {label}: {}\n    {}", finding.problem, finding.cure)?;
            }
        }
        Ok(())
    }
}
