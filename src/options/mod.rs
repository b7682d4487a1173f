//! Options of a catalog: the typed builder here, their names in `names`, and URLs in `url`.

mod live;
mod lookup;
mod names;
mod password_source;
mod stream;
mod url;
pub(crate) mod values;

use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

use crate::error::{Error, Result};
pub use live::LiveOptions;
pub use lookup::{LookupCache, LookupOptions};
pub(crate) use names::{PASSWORD, check_hint, ignored_job_setting, is_sink_tuning};
pub(crate) use password_source::PasswordSource;
pub use stream::{Startup, StreamOptions};

/// How a connection uses TLS. The values and their meanings are MySQL's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SslMode {
    /// Never encrypt.
    Disabled,
    /// Encrypt if the server can, without checking its certificate.
    Preferred,
    /// Encrypt or fail, without checking the certificate.
    Required,
    /// Encrypt, and check that a trusted authority signed the certificate.
    VerifyCa,
    /// As `VerifyCa`, and check that the certificate is for the host name.
    VerifyIdentity,
}

/// A column that describes where a row came from, added to every table on request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetadataColumn {
    /// `database_name`
    DatabaseName,
    /// `table_name`
    TableName,
    /// `op_ts`: the epoch, for rows of a scan.
    OpTs,
    /// `row_kind`: `+I`, for rows of a scan.
    RowKind,
}

impl MetadataColumn {
    /// The column's name in SQL.
    pub fn name(self) -> &'static str {
        match self {
            Self::DatabaseName => "database_name",
            Self::TableName => "table_name",
            Self::OpTs => "op_ts",
            Self::RowKind => "row_kind",
        }
    }
}

/// How to reach a MySQL server and present its tables. `docs/options.md` lists the names and defaults.
///
/// ```
/// use datafusion_mysql::{MySqlOptions, SslMode};
///
/// let built = MySqlOptions::new("localhost", "app").with_database("shop").with_ssl_mode(SslMode::Required);
/// let parsed: MySqlOptions = "mysql://app@localhost/shop?ssl-mode=REQUIRED".parse()?;
/// let paired = MySqlOptions::from_pairs([("hostname", "localhost"), ("username", "app"), ("default-database", "shop")])?;
/// assert_eq!(built.database(), parsed.database());
/// assert_eq!(built.database(), paired.database());
/// # Ok::<(), datafusion_mysql::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct MySqlOptions {
    pub(crate) hostname: String,
    pub(crate) port: u16,
    pub(crate) username: String,
    pub(crate) password: Option<SecretString>,
    pub(crate) password_source: Option<PasswordSource>,
    pub(crate) database: Option<String>,
    ssl_mode: Option<SslMode>,
    pub(crate) ssl_ca: Option<PathBuf>,
    pub(crate) connect_timeout: Duration,
    pub(crate) connect_retries: u32,
    pub(crate) read_timeout: Option<Duration>,
    pub(crate) pool_size: usize,
    pub(crate) server_time_zone: Option<String>,
    pub(crate) metadata_columns: Vec<MetadataColumn>,
    pub(crate) tinyint1_as_boolean: bool,
    pub(crate) time_as_time64: bool,
    pub(crate) invalid_dates_as_null: bool,
    pub(crate) min_split_rows: u64,
    pub(crate) consistent_snapshot: bool,
    pub(crate) read_only: bool,
    pub(crate) stream: StreamOptions,
    pub(crate) lookup: LookupOptions,
    pub(crate) live: LiveOptions,
    /// Whether values are read and written in the form of `types::lossless`.
    pub(crate) lossless: bool,
    /// Whether snapshots and the binlog mark the dates and blobs in JSON documents, for a MySQL target.
    pub(crate) keeps_json_types: bool,
    /// If set, the session's `lock_wait_timeout`, in seconds.
    pub(crate) lock_wait_seconds: Option<u32>,
}

impl MySqlOptions {
    /// The default options for an account on a host.
    pub fn new(hostname: impl Into<String>, username: impl Into<String>) -> Self {
        Self {
            hostname: hostname.into(),
            port: 3306,
            username: username.into(),
            password: None,
            password_source: None,
            database: None,
            ssl_mode: None,
            ssl_ca: None,
            connect_timeout: Duration::from_secs(30),
            connect_retries: 3,
            read_timeout: None,
            pool_size: 20,
            server_time_zone: None,
            metadata_columns: Vec::new(),
            tinyint1_as_boolean: false,
            time_as_time64: false,
            invalid_dates_as_null: false,
            min_split_rows: 25_000,
            consistent_snapshot: true,
            read_only: false,
            stream: StreamOptions::default(),
            lookup: LookupOptions::default(),
            live: LiveOptions::default(),
            lossless: false,
            keeps_json_types: false,
            lock_wait_seconds: None,
        }
    }

    /// The default database, if one is set.
    pub fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    /// The TLS mode in force. As in MySQL's client, naming an authority implies `VerifyCa`.
    pub fn ssl_mode(&self) -> SslMode {
        let implied = if self.ssl_ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred };
        self.ssl_mode.unwrap_or(implied)
    }

    /// Sets the TCP port.
    pub fn with_port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Sets the password.
    pub fn with_password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into().into()), password_source: None, ..self }
    }

    /// Sets the default database.
    pub fn with_database(self, database: impl Into<String>) -> Self {
        Self { database: Some(database.into()).filter(|name| !name.is_empty()), ..self }
    }

    /// Sets how TLS is used.
    pub fn with_ssl_mode(self, mode: SslMode) -> Self {
        Self { ssl_mode: Some(mode), ..self }
    }

    /// Trusts the authorities in a PEM or DER file instead of the system's.
    pub fn with_ssl_ca(self, path: impl Into<PathBuf>) -> Self {
        Self { ssl_ca: Some(path.into()), ..self }
    }

    /// Limits the time to open a connection. A server that is silent for this long is checked for life.
    pub fn with_connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// Sets how often a refused or broken attempt to connect is repeated.
    pub fn with_connect_retries(self, connect_retries: u32) -> Self {
        Self { connect_retries, ..self }
    }

    /// Limits the wait for a reply or for the next batch of rows.
    pub fn with_read_timeout(self, timeout: Duration) -> Self {
        Self { read_timeout: Some(timeout).filter(|timeout| !timeout.is_zero()), ..self }
    }

    /// Limits the connections in use at once. It is held between 1 and 65,535.
    pub fn with_pool_size(self, size: usize) -> Self {
        Self { pool_size: size.clamp(1, u16::MAX.into()), ..self }
    }

    /// Sets the zone in which the server evaluates defaults, triggers, views and generated columns, such as
    /// `Asia/Shanghai`, `+08:00` or `UTC+8`. By default it is the server's own.
    pub fn with_server_time_zone(self, time_zone: &str) -> Self {
        Self { server_time_zone: values::normalize_time_zone(time_zone), ..self }
    }

    /// Adds these columns to every table.
    pub fn with_metadata_columns(self, metadata_columns: Vec<MetadataColumn>) -> Self {
        Self { metadata_columns, ..self }
    }

    /// Reads `TINYINT(1)` as `Boolean`: any value but 0 is true.
    pub fn with_tinyint1_as_boolean(self, tinyint1_as_boolean: bool) -> Self {
        Self { tinyint1_as_boolean, ..self }
    }

    /// Reads `TIME` as `Time64`. A value outside one day is then an error.
    pub fn with_time_as_time64(self, time_as_time64: bool) -> Self {
        Self { time_as_time64, ..self }
    }

    /// Reads an impossible date such as `2020-00-10` as NULL instead of failing.
    pub fn with_invalid_dates_as_null(self, invalid_dates_as_null: bool) -> Self {
        Self { invalid_dates_as_null, ..self }
    }

    /// Sets the fewest rows that are worth a query of their own in a parallel scan.
    pub fn with_min_split_rows(self, rows: u64) -> Self {
        Self { min_split_rows: rows.max(1), ..self }
    }

    /// With `false`, each connection of a parallel scan reads its own snapshot, so a transaction may show half done.
    pub fn with_consistent_snapshot(self, consistent_snapshot: bool) -> Self {
        Self { consistent_snapshot, ..self }
    }

    /// Refuses every statement that would change the server.
    pub fn with_read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Sets how the catalog's change streams start and end.
    pub fn with_stream(self, stream: StreamOptions) -> Self {
        Self { stream, ..self }
    }

    /// Sets how lookup joins on the catalog's tables are cached.
    pub fn with_lookup(self, lookup: LookupOptions) -> Self {
        Self { lookup, ..self }
    }

    /// Sets which tables are live, and within what limits.
    pub fn with_live(self, live: LiveOptions) -> Self {
        Self { live, ..self }
    }

    /// For a client that copies values rather than shows them.
    pub(crate) fn for_copies(&self) -> Self {
        Self { lossless: true, tinyint1_as_boolean: false, time_as_time64: false, ..self.clone() }
    }

    /// As [`Self::for_copies`], for values that are written to MySQL again.
    pub(crate) fn for_mysql_copies(&self) -> Self {
        Self { keeps_json_types: true, ..self.for_copies() }
    }

    pub(crate) fn require_writable(&self, action: &str) -> Result<()> {
        if self.read_only { Err(Error::refused(action, "the catalog has the option 'read-only' set")) } else { Ok(()) }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.hostname == "localhost"
            || self.hostname.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }

    pub(crate) fn address(&self) -> String {
        if self.hostname.contains(':') {
            format!("[{}]:{}", self.hostname, self.port)
        } else {
            format!("{}:{}", self.hostname, self.port)
        }
    }
}
