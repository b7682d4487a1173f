//! Opens a connection to PostgreSQL, and explains its errors.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use native_tls::{Certificate, TlsConnector};
use parking_lot::Mutex;
use postgres_native_tls::MakeTlsConnector;
use secrecy::{ExposeSecret, SecretString};
use tokio::runtime::{self, Handle};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, config};

use crate::error::{Error, Result};
use crate::options::values::{self, Given, Parsed};
use crate::options::{PasswordSource, SslMode};

pub(super) const NAMES: [&str; 12] = [
    "type",
    "hostname",
    "port",
    "endpoint",
    "dbname",
    "default-database",
    "username",
    "password",
    "ssl-mode",
    "sslmode",
    "ssl-ca",
    "connect.timeout",
];

const MAX_IDLE: usize = 4;

/// Overrides the settings that could change what a statement means.
const SETUP: &str = "SET TimeZone = 'UTC'; SET standard_conforming_strings = on; SET extra_float_digits = 3; SET statement_timeout = 0; \
                     SET idle_in_transaction_session_timeout = 0; SET client_min_messages = error";

#[derive(Clone)]
pub(super) struct Options {
    hostname: String,
    port: u16,
    database: String,
    username: String,
    password: Option<SecretString>,
    password_source: Option<PasswordSource>,
    ssl_mode: SslMode,
    ssl_ca: Option<String>,
    timeout: Duration,
    /// Making one takes a tenth of a second, in which OpenSSL reads the system's authorities.
    tls: Arc<OnceLock<MakeTlsConnector>>,
}

/// MySQL's names, or libpq's.
fn ssl_mode(value: &str) -> Parsed<SslMode> {
    values::ssl_mode(match value.to_ascii_lowercase().as_str() {
        "disable" => "DISABLED",
        "prefer" => "PREFERRED",
        "require" => "REQUIRED",
        "verify-full" => "VERIFY_IDENTITY",
        _ => value,
    })
}

impl Options {
    pub(super) fn from_pairs(pairs: &[(String, String)], password_source: Option<PasswordSource>) -> Result<Self> {
        let given = Given(pairs);
        let required = |name: &str, value: Option<&str>| {
            value.filter(|value| !value.is_empty()).map(str::to_owned).ok_or_else(|| Error::option(name, "is required"))
        };
        let (host, port) = match given
            .text("endpoint")
            .map(|endpoint| endpoint.rsplit_once(':').map(|(host, port)| (host, port.parse())))
        {
            None => (given.text("hostname"), given.parse("port", values::positive)?.unwrap_or(5432)),
            Some(Some((host, Ok(port)))) => (Some(host.trim_matches(['[', ']'])), port),
            Some(_) => return Err(Error::option("endpoint", "must be host:port")),
        };
        if host.is_some_and(|host| host.contains(['/', '@'])) {
            return Err(Error::option("hostname", "must be a host name or an address, not a URL"));
        }
        let (ssl_ca, password) = (
            given.text("ssl-ca").map(str::to_owned),
            pairs.iter().rfind(|(name, _)| name.eq_ignore_ascii_case("password")),
        );
        let implied = if ssl_ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred };
        Ok(Self {
            hostname: required("hostname", host)?,
            port,
            database: required("dbname", given.text("dbname").or(given.text("default-database")))?,
            username: required("username", given.text("username"))?,
            password: password.map(|(_, password)| password.clone().into()),
            password_source,
            ssl_mode: given.parse("ssl-mode", ssl_mode)?.or(given.parse("sslmode", ssl_mode)?).unwrap_or(implied),
            ssl_ca,
            timeout: given.parse("connect.timeout", values::duration)?.unwrap_or(Duration::from_secs(30)),
            tls: Arc::default(),
        })
    }

    fn tls(&self) -> Result<MakeTlsConnector> {
        if let Some(known) = self.tls.get() {
            return Ok(known.clone());
        }
        let (mut builder, verifies) =
            (TlsConnector::builder(), matches!(self.ssl_mode, SslMode::VerifyCa | SslMode::VerifyIdentity));
        builder
            .danger_accept_invalid_certs(!verifies)
            .danger_accept_invalid_hostnames(self.ssl_mode != SslMode::VerifyIdentity);
        if let Some(path) = self.ssl_ca.as_ref().filter(|_| verifies) {
            let authorities = std::fs::read(path)
                .ok()
                .and_then(|file| Certificate::stack_from_pem(&file).ok())
                .filter(|found| !found.is_empty());
            builder.disable_built_in_roots(true);
            for authority in authorities
                .ok_or_else(|| Error::option("ssl-ca", format!("must be a readable PEM file, unlike {path}")))?
            {
                builder.add_root_certificate(authority);
            }
        }
        let connector = builder.build().map_err(|error| Error::option("ssl-mode", error.to_string()))?;
        Ok(self.tls.get_or_init(|| MakeTlsConnector::new(connector)).clone())
    }

    fn format_target(&self) -> String {
        format!("PostgreSQL at {}:{}", self.hostname, self.port)
    }

    pub(super) fn failure(&self, problem: String, may_pass: bool) -> Error {
        Error::Sink { target: self.format_target(), problem, may_pass }
    }

    pub(super) fn explain(&self, error: &tokio_postgres::Error) -> Error {
        let Some(refusal) = error.as_db_error() else {
            let cause = std::error::Error::source(error).map(|cause| format!(": {cause}")).unwrap_or_default();
            return self.failure(format!("{error}{cause}; check the server, the network and the TLS options"), true);
        };
        // A lost connection, a deadlock, a lack of connections, a shutdown, and a standby.
        let may_pass =
            ["08", "40", "53300", "57P0", "25006"].iter().any(|class| refusal.code().code().starts_with(class));
        let details: String = [refusal.detail(), refusal.where_(), refusal.hint()]
            .into_iter()
            .flatten()
            .map(|detail| format!(" ({detail})"))
            .collect();
        let message = format!("{}{details}", refusal.message());
        // An invalid value, a violated constraint, a type mismatch, an exceeded size limit, and a trigger's exception.
        if ["22", "23", "42804", "54", "P0001"].iter().any(|class| refusal.code().code().starts_with(class)) {
            return Error::Rejected { target: self.format_target(), message };
        }
        self.failure(message, may_pass)
    }
}

impl fmt::Display for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "postgres://{}@{}:{}/{}", self.username, self.hostname, self.port, self.database)
    }
}

pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) options: Options,
    _socket: SpawnedTask<Result<(), tokio_postgres::Error>>,
    runtime: runtime::Id,
}

/// The connections that read. A login takes the server far longer than reading a small table does.
#[derive(Clone)]
pub(super) struct Pool {
    pub(super) options: Options,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Pool {
    pub(super) fn new(options: Options) -> Self {
        Self { options, idle: Arc::default() }
    }

    pub(super) async fn take(&self) -> Result<Connection> {
        let is_usable =
            |connection: &Connection| !connection.client.is_closed() && connection.runtime == Handle::current().id();
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(is_usable);
        if let Some(connection) = idle { Ok(connection) } else { Connection::open(&self.options).await }
    }

    /// It must have no result left to read.
    pub(super) fn give_back(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        idle.push(connection);
        idle.truncate(MAX_IDLE);
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.options)
    }
}

impl Connection {
    pub(super) async fn open(options: &Options) -> Result<Self> {
        let mut config = Config::new();
        config.host(&options.hostname).port(options.port).dbname(&options.database).user(&options.username);
        config
            .application_name(env!("CARGO_PKG_NAME"))
            .keepalives_idle(options.timeout)
            .tcp_user_timeout(2 * options.timeout);
        config.ssl_mode(match options.ssl_mode {
            SslMode::Disabled => config::SslMode::Disable,
            SslMode::Preferred => config::SslMode::Prefer,
            _ => config::SslMode::Require,
        });
        if let Some(password) =
            PasswordSource::read_password(options.password_source.as_ref(), options.password.as_ref())
        {
            config.password(password.expose_secret());
        }
        let opened = tokio::time::timeout(options.timeout, config.connect(options.tls()?)).await;
        let opened = opened.map_err(|_| {
            options.failure(format!("no answer within {:?}; check the host and the port", options.timeout), true)
        })?;
        let (client, socket) = opened.map_err(|error| options.explain(&error))?;
        let connection = Self {
            client,
            options: options.clone(),
            _socket: SpawnedTask::spawn(socket),
            runtime: Handle::current().id(),
        };
        connection.run(SETUP).await.map(|()| connection)
    }

    pub(super) fn checked<T>(&self, outcome: Result<T, tokio_postgres::Error>) -> Result<T> {
        outcome.map_err(|error| self.options.explain(&error))
    }

    pub(super) async fn run(&self, sql: &str) -> Result<()> {
        self.checked(self.client.batch_execute(sql).await)
    }

    /// The rows of a statement whose parameters and columns are all text. NULL is empty.
    pub(super) async fn texts(&self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let parameters: Vec<_> =
            parameters.iter().map(|parameter| (parameter as &(dyn ToSql + Sync), Type::TEXT)).collect();
        let rows = self.checked(self.client.query_typed(sql, &parameters).await)?;
        let cells = |row: &tokio_postgres::Row| {
            (0..row.len()).map(|cell| row.try_get::<_, Option<String>>(cell).map(Option::unwrap_or_default)).collect()
        };
        self.checked(rows.iter().map(cells).collect())
    }
}
