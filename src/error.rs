//! The crate's one error type.

use std::path::PathBuf;
use std::time::Duration;

use datafusion::error::DataFusionError;

/// A result whose error is this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong. No variant holds a password.
///
/// Inside DataFusion it travels as [`DataFusionError::External`]; [`Error::find`] gets it back.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    /// A connection URL could not be read.
    #[error(
        "invalid MySQL URL: {reason}. Write mysql://user:password@host:port/database, \
         and percent-encode any of @ / ? # % in the password"
    )]
    Url { reason: String },

    /// An option has a name that we do not know.
    #[error("unknown option '{name}'; the nearest known one is '{nearest}'")]
    UnknownOption { name: String, nearest: &'static str },

    /// An option is missing, has a bad value or is not built.
    #[error("option '{name}' {problem}")]
    Option { name: String, problem: String },

    /// A `${secret_values.name}` could not be resolved.
    #[error("secret '{name}' {problem}")]
    Secret { name: String, problem: String },

    /// A file of the catalog store could not be read or written.
    #[error("catalog store: {}: {problem}", path.display())]
    Store { path: PathBuf, problem: String },

    /// No connection could be opened.
    #[error("cannot connect to MySQL at {address}: {cause}. {cure}")]
    Connect { address: String, cause: String, cure: &'static str, may_pass: bool },

    /// An open connection broke, or its server stopped answering.
    #[error(
        "lost the connection to MySQL at {address}: {cause}. \
         Check the server and the network, then run the statement again"
    )]
    ConnectionLost { address: String, cause: String },

    /// The server took longer than the option `read.timeout` allows.
    #[error("MySQL at {address} sent no result within {limit:?}; raise the option 'read.timeout' or narrow the query")]
    Timeout { address: String, limit: Duration },

    /// The server refused a statement.
    #[error("MySQL error {code}: {message}")]
    Server { code: u16, message: String },

    /// A column, or a value in it, cannot be read or written.
    #[error("column `{column}` of {table}: {problem}")]
    Column { table: String, column: String, problem: String },

    /// A catalog, database or table does not exist.
    #[error("{kind} '{name}' not found{detail}")]
    NotFound { kind: &'static str, name: String, detail: String },

    /// Two shards give one column types that no single type holds without loss.
    #[error("column `{column}` is {first} but {second}; narrow the pattern or align the types")]
    ShardClash { column: String, first: String, second: String },

    /// A statement that is understood, but cannot be run as it stands.
    #[error("cannot {action}: {reason}")]
    Refused { action: String, reason: String },

    /// The binlog cannot be followed without losing or falsifying a change.
    #[error("cannot follow the binlog{}: {problem}; {cure}", place.as_ref().map(|place| format!(" at {place}")).unwrap_or_default())]
    Binlog { place: Option<String>, problem: String, cure: String },

    /// The address of the source leads to another server than before.
    #[error(
        "cannot follow the binlog: the address now leads to another server; connect to one server, not through a \
         balancing proxy; after a failover, start again from a GTID set"
    )]
    ServerChanged,

    /// A job's target, other than MySQL, refused something or could not be reached.
    #[error("{target}: {problem}")]
    Sink { target: String, problem: String, may_pass: bool },

    /// A job's target, other than MySQL, rejected a value or a definition.
    #[error("{target}: {message}")]
    Rejected { target: String, message: String },

    /// Another program dropped, emptied or replaced a job's target table. The job restarts from its checkpoint.
    #[error("another program changed a target table: {message}")]
    TargetChanged { message: String },

    /// A job cannot convert or write one row.
    #[error("row ({key}): {cause}")]
    Row { key: String, cause: Box<Error> },

    /// A pipeline's file has a mistake.
    #[error("line {line}: {problem}")]
    Pipeline { line: usize, problem: String },

    /// A write failed, and the server could not undo all of it, or may have committed it.
    #[error("{cause}. {table} may have changed: {extent}")]
    PartlyWritten { table: String, extent: String, cause: Box<Error> },

    /// An error of DataFusion or Arrow.
    #[error(transparent)]
    DataFusion(#[from] DataFusionError),
}

impl Error {
    /// Finds the error of this crate that caused a DataFusion error, if one did.
    pub fn find(error: &DataFusionError) -> Option<&Self> {
        match error.find_root() {
            DataFusionError::External(inner) => inner.downcast_ref(),
            _ => None,
        }
    }

    /// What to tell a user: the text of this crate's error if one caused it, else DataFusion's.
    pub fn message(error: &DataFusionError) -> String {
        Self::find(error).map_or_else(|| error.strip_backtrace(), Self::to_string)
    }

    pub(crate) fn option(name: &str, problem: impl Into<String>) -> Self {
        Self::Option { name: name.to_owned(), problem: problem.into() }
    }

    pub(crate) fn unknown_option(name: &str, known: impl Iterator<Item = &'static str>) -> Self {
        // What follows an equals sign is a value, and may be a password.
        let name = name.split('=').next().unwrap_or_default();
        let likeness = |known: &str| strsim::jaro_winkler(known, &name.to_lowercase());
        let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default();
        Self::UnknownOption { name: name.to_owned(), nearest }
    }

    pub(crate) fn refused(action: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Refused { action: action.into(), reason: reason.into() }
    }

    pub(crate) fn not_found(kind: &'static str, name: &str, detail: impl Into<String>) -> Self {
        Self::NotFound { kind, name: name.to_owned(), detail: detail.into() }
    }

    pub(crate) fn binlog(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self::Binlog { place: None, problem: problem.into(), cure: cure.into() }
    }

    /// Says where in the binlog it happened, unless that is known already.
    pub(crate) fn at(self, position: &impl ToString) -> Self {
        match self {
            Self::Binlog { place: None, problem, cure } => {
                Self::Binlog { place: Some(position.to_string()), problem, cure }
            }
            other => other,
        }
    }

    /// Adds what to do about a server's refusal.
    pub(crate) fn with_cure(self, cure: &str) -> Self {
        match self {
            Self::Server { code, message } => Self::Server { code, message: format!("{message}. {cure}") },
            Self::Sink { target, problem, may_pass: false } => {
                Self::Sink { target, problem: format!("{problem}. {cure}"), may_pass: false }
            }
            Self::Rejected { target, message } => Self::Rejected { target, message: format!("{message}. {cure}") },
            Self::Column { table, column, problem } => {
                Self::Column { table, column, problem: format!("{problem}. {cure}") }
            }
            Self::Row { key, cause } => Self::Row { key, cause: Box::new(cause.with_cure(cure)) },
            other => other,
        }
    }

    pub(crate) fn target_changed(message: impl Into<String>) -> Self {
        Self::TargetChanged { message: message.into() }
    }

    /// Itself, unless it has passed through DataFusion.
    pub(crate) fn cause(&self) -> &Self {
        if let Self::DataFusion(outer) = self { Self::find(outer).unwrap_or(self) } else { self }
    }

    /// Whether trying again may help: the connection was lost or killed, or the server is restarting.
    pub(crate) fn may_pass(&self) -> bool {
        const ER_QUERY_INTERRUPTED: u16 = 1317;
        matches!(
            self.cause(),
            Self::ConnectionLost { .. }
                | Self::Sink { may_pass: true, .. }
                | Self::Connect { may_pass: true, .. }
                | Self::Server { code: ER_QUERY_INTERRUPTED, .. }
        )
    }

    /// Whether the server says that there is no such database, or no such table.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.server_code(), Some(1049 | 1146))
    }

    /// Whether a statement waited for a lock longer than the session's `lock_wait_timeout`.
    pub(crate) fn is_lock_timeout(&self) -> bool {
        self.cause().server_code() == Some(1205)
    }

    /// MySQL's error number, if the server refused a statement.
    pub(crate) fn server_code(&self) -> Option<u16> {
        match self {
            Self::Server { code, .. } => Some(*code),
            _ => None,
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::DataFusion(inner) => inner,
            ours => Self::External(Box::new(ours)),
        }
    }
}

impl From<datafusion::arrow::error::ArrowError> for Error {
    fn from(error: datafusion::arrow::error::ArrowError) -> Self {
        Self::DataFusion(error.into())
    }
}
