//! Opens one connection and puts its session into a known state.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use mysql_async::{Conn, DriverError, IoError, Opts, OptsBuilder, SslOpts};
use secrecy::ExposeSecret;
use tokio::runtime;

use super::TimeZone;
use super::connection::read_results;
use super::settings::{IDLE_SECONDS, SessionSettings, build_session_setup};
use super::time_zone::TimeZoneProbe;
use crate::error::{Error, Result};
use crate::options::{MySqlOptions, PasswordSource, SslMode};

/// The protocol's maximum. The driver would otherwise apply the server's setting to incoming rows too.
const LARGEST_PACKET: usize = 1 << 30;

/// MariaDB skips comments for MySQL 5.7 and later, and has no `server_uuid`.
const FACTS: &str = "SELECT @@version, CONCAT(@@server_id /*!50700 , ':', @@server_uuid */), CONNECTION_ID(), \
                     @@max_allowed_packet, @@sql_mode";

#[derive(Debug, Clone)]
pub(crate) struct ServerFacts {
    pub(crate) version: String,
    pub(crate) version_number: (u16, u16, u16),
    /// Tells apart the servers behind one address.
    pub(crate) identity: String,
    /// The longest statement that the server takes from this session.
    pub(crate) max_packet: usize,
    /// The option `server-time-zone`, or else the server's default.
    pub(crate) time_zone: TimeZone,
    /// The server's default.
    pub(super) sql_mode: String,
}

impl ServerFacts {
    pub(super) fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// A position in one server's binlog means nothing in another's.
    pub(crate) fn require_identity(&self, identity: &str) -> Result<()> {
        if self.identity == identity { Ok(()) } else { Err(Error::ServerChanged) }
    }

    pub(crate) fn is_mysql_from(&self, version: (u16, u16, u16)) -> bool {
        !self.is_mariadb() && self.version_number >= version
    }
}

/// What is needed to find a connection's session from another connection.
#[derive(Debug, Clone)]
pub(super) struct SessionId {
    pub(super) server: String,
    /// `None` behind a proxy that numbers sessions itself.
    pub(super) thread: Option<u32>,
    pub(super) opened: Instant,
}

/// An open connection. It is not `Debug`, since the driver's would print the password.
pub(super) struct Link {
    pub(super) conn: Conn,
    pub(super) facts: ServerFacts,
    pub(super) session: SessionId,
    /// `None` while they are unknown.
    pub(super) settings: Option<SessionSettings>,
    /// A socket makes progress only while the runtime that opened it runs.
    pub(super) runtime: runtime::Handle,
}

pub(super) struct Connector {
    pub(super) options: MySqlOptions,
    plain: Opts,
    encrypted: Opts,
    /// Under `PREFERRED`, spares later connections the attempt that failed.
    lacks_tls: AtomicBool,
}

impl Connector {
    pub(super) fn new(options: MySqlOptions) -> Self {
        let plain = OptsBuilder::default()
            .ip_or_hostname(options.hostname.clone())
            .tcp_port(options.port)
            .user(Some(options.username.clone()))
            // The driver would otherwise switch to a local socket, which may be another server's.
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(60)))
            .max_allowed_packet(Some(LARGEST_PACKET))
            .wait_timeout(Some(IDLE_SECONDS))
            .client_found_rows(true)
            .connect_attribute("program_name", env!("CARGO_PKG_NAME"));
        let encrypted = plain.clone().ssl_opts(ssl_opts(&options));
        Self { options, plain: plain.into(), encrypted: encrypted.into(), lacks_tls: AtomicBool::new(false) }
    }

    /// Connects, trying again after a fault that may pass.
    pub(super) async fn open(&self) -> Result<Link> {
        let mut pause = Duration::from_millis(50);
        for _ in 0..self.options.connect_retries {
            match self.attempt().await {
                Err(failure) if failure.may_pass() => log::debug!("will retry: {}", self.explain(failure)),
                outcome => return outcome.map_err(|failure| self.explain(failure)),
            }
            tokio::time::sleep(pause).await;
            pause = Duration::from_secs(5).min(2 * pause);
        }
        self.attempt().await.map_err(|failure| self.explain(failure))
    }

    pub(super) async fn attempt(&self) -> Result<Link, Failure> {
        let opening = async { self.prepare(self.handshake().await?).await };
        match tokio::time::timeout(self.options.connect_timeout, opening).await {
            Ok(outcome) => outcome,
            Err(_) => Err(Failure::Silence),
        }
    }

    async fn handshake(&self) -> mysql_async::Result<Conn> {
        let password =
            PasswordSource::read_password(self.options.password_source.as_ref(), self.options.password.as_ref());
        let connect = |opts: &Opts| {
            Conn::new(
                OptsBuilder::from_opts(opts.clone()).pass(password.as_ref().map(|password| password.expose_secret())),
            )
        };
        match self.options.ssl_mode() {
            SslMode::Disabled => return connect(&self.plain).await,
            SslMode::Preferred => {}
            _ => return connect(&self.encrypted).await,
        }
        if !self.lacks_tls.load(Ordering::Relaxed) {
            match connect(&self.encrypted).await {
                Err(error) if is_tls_failure(&error) => log::info!("connecting without TLS: {error}"),
                outcome => return outcome,
            }
        }
        let outcome = connect(&self.plain).await;
        self.lacks_tls.store(outcome.is_ok(), Ordering::Relaxed);
        outcome
    }

    async fn prepare(&self, mut conn: Conn) -> Result<Link, Failure> {
        let opened = Instant::now();
        let probe = TimeZoneProbe::new(self.options.server_time_zone.as_deref());
        // The setup comes first, since it lifts the server's limits on queries.
        let sql = format!("{}; {FACTS}; {}", build_session_setup(&self.options), probe.to_sql());
        let mut rows = read_results(&mut conn, &sql).await?.into_iter().flatten();
        let mut next_row = || rows.next().ok_or(Failure::Driver(DriverError::ConnectionClosed.into()));
        let row = next_row()?;
        let facts = ServerFacts {
            version: row.text(0),
            version_number: conn.server_version(),
            identity: row.text(1),
            max_packet: row.number(3).unwrap_or(LARGEST_PACKET),
            time_zone: probe.resolve(&next_row()?).ok_or(Failure::UnknownTimeZone)?,
            sql_mode: row.text(4),
        };
        let thread = row.number(2).filter(|thread| *thread == conn.id());
        let session = SessionId { server: facts.identity.clone(), thread, opened };
        Ok(Link { conn, facts, session, settings: None, runtime: runtime::Handle::current() })
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        // A server that is stopping or starting can fail a connection at any step.
        let may_pass = failure.may_pass()
            || !failure.is_refusal()
            || matches!(&failure, Failure::Driver(mysql_async::Error::Server(error)) if error.code == ER_SERVER_SHUTDOWN);
        let (cause, cure) = match failure {
            Failure::Silence => (
                format!("no answer within {:?}", self.options.connect_timeout),
                "Check the host, the port and any firewall, or raise 'connect.timeout'",
            ),
            Failure::UnknownTimeZone => (
                format!(
                    "the server does not know the time zone '{}'",
                    self.options.server_time_zone.as_deref().unwrap_or_default()
                ),
                "Correct or remove the option 'server-time-zone', or load the server's tables with mysql_tzinfo_to_sql",
            ),
            Failure::Driver(error) => match self.options.ssl_ca.as_ref().filter(|_| is_unreadable_file(&error)) {
                Some(path) => (format!("cannot read {}", path.display()), "Point 'ssl-ca' to a readable PEM file"),
                None => (root_cause(&error), cure_for(&error)),
            },
        };
        Error::Connect { address: self.options.address(), cause, cure, may_pass }
    }
}

pub(super) enum Failure {
    Silence,
    UnknownTimeZone,
    Driver(mysql_async::Error),
}

impl From<mysql_async::Error> for Failure {
    fn from(error: mysql_async::Error) -> Self {
        Self::Driver(error)
    }
}

impl Failure {
    /// Whether a server answered, though with a refusal.
    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::UnknownTimeZone | Self::Driver(mysql_async::Error::Server(_)))
    }

    fn may_pass(&self) -> bool {
        match self {
            Self::Driver(mysql_async::Error::Io(IoError::Io(_))) => true,
            Self::Driver(mysql_async::Error::Server(error)) => TOO_MANY_CONNECTIONS.contains(&error.code),
            _ => false,
        }
    }
}

/// The limits of the server, of all accounts and of one account.
const TOO_MANY_CONNECTIONS: [u16; 3] = [1040, 1203, 1226];
const ER_SERVER_SHUTDOWN: u16 = 1053;
const ER_ACCESS_DENIED: u16 = 1045;
const ER_SECURE_TRANSPORT_REQUIRED: u16 = 3159;

fn ssl_opts(options: &MySqlOptions) -> SslOpts {
    let mode = options.ssl_mode();
    let verifies = matches!(mode, SslMode::VerifyCa | SslMode::VerifyIdentity);
    let authority = options.ssl_ca.clone().filter(|_| verifies);
    SslOpts::default()
        .with_danger_accept_invalid_certs(!verifies)
        .with_danger_skip_domain_validation(mode != SslMode::VerifyIdentity)
        .with_disable_built_in_roots(authority.is_some())
        .with_root_certs(authority.into_iter().map(Into::into).collect())
}

fn is_tls_failure(error: &mysql_async::Error) -> bool {
    use mysql_async::Error::{Driver, Io};
    matches!(error, Io(IoError::Tls(_)) | Driver(DriverError::NoClientSslFlagFromServer))
}

fn is_unreadable_file(error: &mysql_async::Error) -> bool {
    use std::io::ErrorKind::{IsADirectory, NotFound, PermissionDenied};
    matches!(error, mysql_async::Error::Io(IoError::Io(io)) if matches!(io.kind(), NotFound | PermissionDenied | IsADirectory))
}

fn cure_for(error: &mysql_async::Error) -> &'static str {
    use mysql_async::Error::{Driver, Io, Server};
    match error {
        Server(error) if error.code == ER_ACCESS_DENIED => "Check the user name and the password",
        Server(error) if error.code == ER_SECURE_TRANSPORT_REQUIRED => "Set 'ssl-mode' to REQUIRED or stricter",
        Server(error) if TOO_MANY_CONNECTIONS.contains(&error.code) => {
            "Lower 'connection.pool.size' or raise the server's limit"
        }
        Server(_) => "Check the account on the server",
        Driver(DriverError::NoClientSslFlagFromServer) => "Turn TLS on in the server, or set 'ssl-mode' to PREFERRED",
        Driver(DriverError::UnknownAuthPlugin { .. } | DriverError::CleartextPluginDisabled) => {
            "Check the user name, and use an account with caching_sha2_password or mysql_native_password"
        }
        Io(IoError::Tls(_)) => {
            "The TLS check failed: point 'ssl-ca' to the authority that signed the server's certificate, \
             and for VERIFY_IDENTITY use the host name in that certificate"
        }
        _ => "Check the host and the port, and that MySQL is running there",
    }
}

/// The driver's message without its layers of prefixes.
pub(super) fn root_cause(error: &mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Server(error) => error.message.clone(),
        mysql_async::Error::Io(IoError::Io(error)) => error.to_string(),
        mysql_async::Error::Io(IoError::Tls(error)) => error.to_string(),
        mysql_async::Error::Driver(error) => error.to_string().trim_end_matches('.').to_owned(),
        other => other.to_string(),
    }
}
