//! Options of change streams, which a catalog sets for all and a hint for one.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::values::{self, Given, Parsed};
use crate::error::{Error, Result};

const MODE: &str = "scan.startup.mode";
const FILE: &str = "scan.startup.specific-offset.file";
const OFFSET: &str = "scan.startup.specific-offset.pos";
const GTID_SET: &str = "scan.startup.specific-offset.gtid-set";
const POSITION: &str = "scan.startup.specific-offset.position";
const TIMESTAMP: &str = "scan.startup.timestamp-millis";
const BOUNDED: &str = "scan.bounded.mode";
const SERVER_ID: &str = "server-id";
const CHUNK_SIZE: &str = "scan.incremental.snapshot.chunk.size";
const APPEND_ONLY: &str = "scan.read-changelog-as-append-only.enabled";
const IGNORE_CASCADES: &str = "scan.ignore-cascades";
const CASCADE_MEMORY_LIMIT: &str = "scan.cascades.memory-limit";
const RECONNECT: &str = "scan.reconnect.timeout";

pub(super) const NAMES: [&str; 13] = [
    MODE,
    FILE,
    OFFSET,
    GTID_SET,
    POSITION,
    TIMESTAMP,
    BOUNDED,
    SERVER_ID,
    CHUNK_SIZE,
    APPEND_ONLY,
    IGNORE_CASCADES,
    CASCADE_MEMORY_LIMIT,
    RECONNECT,
];

/// Where a change stream begins.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Startup {
    /// With the rows of the table, as inserts.
    Initial,
    /// At the oldest binlog that the server has.
    Earliest,
    /// With the first change after the query is planned.
    Latest,
    /// After the row that had this `_position`, or at a transaction given as `file:offset`.
    Position(String),
    /// With the transactions that are not in this GTID set.
    GtidSet(String),
    /// With the first transaction that was committed at or after this many milliseconds since 1970.
    Timestamp(i64),
}

/// How a change stream starts and ends. `docs/options.md` lists the names and defaults.
#[derive(Debug, Clone)]
pub struct StreamOptions {
    pub(crate) startup: Startup,
    pub(crate) bounded: bool,
    pub(crate) server_ids: Option<RangeInclusive<u32>>,
    pub(crate) chunk_rows: u64,
    pub(crate) append_only: bool,
    pub(crate) ignore_cascades: bool,
    pub(crate) cascade_memory_limit: u64,
    pub(crate) reconnect_timeout: Duration,
}

impl Default for StreamOptions {
    fn default() -> Self {
        Self {
            startup: Startup::Initial,
            bounded: false,
            server_ids: None,
            chunk_rows: 65_536,
            append_only: false,
            ignore_cascades: false,
            cascade_memory_limit: 1 << 30,
            reconnect_timeout: Duration::from_secs(300),
        }
    }
}

impl StreamOptions {
    /// Sets where the stream begins.
    pub fn with_startup(self, startup: Startup) -> Self {
        Self { startup, ..self }
    }

    /// Ends the stream once it has caught up with the server.
    pub fn with_bounded(self, bounded: bool) -> Self {
        Self { bounded, ..self }
    }

    /// Takes the stream's replica id from this range, instead of any that is free.
    pub fn with_server_ids(self, ids: RangeInclusive<u32>) -> Self {
        Self { server_ids: Some(ids), ..self }
    }

    /// Limits the rows that the snapshot reads with one query.
    pub fn with_chunk_rows(self, rows: u64) -> Self {
        Self { chunk_rows: rows.max(1), ..self }
    }

    /// Skips each foreign key whose action cannot be followed, with a warning.
    pub fn with_ignore_cascades(self, ignore_cascades: bool) -> Self {
        Self { ignore_cascades, ..self }
    }

    /// Limits the memory for the rows that are retained to follow foreign-key actions.
    pub fn with_cascade_memory_limit(self, bytes: u64) -> Self {
        Self { cascade_memory_limit: bytes, ..self }
    }

    /// Limits how long the stream tries to get its connection back.
    pub fn with_reconnect_timeout(self, reconnect_timeout: Duration) -> Self {
        Self { reconnect_timeout, ..self }
    }

    /// Whether a hint with these options makes a table a changelog.
    pub(crate) fn is_asked_for(hint: &[(String, String)]) -> bool {
        hint.iter().any(|(name, _)| NAMES.iter().any(|known| *known != CHUNK_SIZE && known.eq_ignore_ascii_case(name)))
    }

    pub(super) fn with_pairs(mut self, pairs: &[(String, String)]) -> Result<Self> {
        let given = Given(pairs);
        let mode = given.parse(MODE, |mode| Ok(mode.to_ascii_lowercase()))?;
        let (startup, used): (_, &[&str]) = match mode.as_deref() {
            None => (self.startup, &[]),
            Some("initial" | "snapshot") => (Startup::Initial, &[]),
            Some("earliest-offset") => (Startup::Earliest, &[]),
            Some("latest-offset") => (Startup::Latest, &[]),
            Some("specific-offset") => (given.specific_offset()?, &[FILE, OFFSET, GTID_SET, POSITION]),
            Some("timestamp") => {
                let missing = || Error::option(TIMESTAMP, "is required by the mode timestamp");
                (Startup::Timestamp(given.parse(TIMESTAMP, values::count)?.ok_or_else(missing)?), &[TIMESTAMP])
            }
            Some(_) => {
                return Err(Error::option(
                    MODE,
                    "must be initial, snapshot, earliest-offset, latest-offset, specific-offset or timestamp",
                ));
            }
        };
        if let Some(idle) = [FILE, OFFSET, GTID_SET, POSITION, TIMESTAMP]
            .iter()
            .find(|name| !used.contains(name) && given.text(name).is_some())
        {
            return Err(Error::option(idle, format!("has no effect unless '{MODE}' is set to match it")));
        }
        self.startup = startup;
        self.bounded = mode.as_deref() == Some("snapshot") || given.parse(BOUNDED, is_bounded)?.unwrap_or(self.bounded);
        self.server_ids = given.parse(SERVER_ID, server_ids)?.or(self.server_ids);
        self.chunk_rows = given.parse(CHUNK_SIZE, values::positive)?.unwrap_or(self.chunk_rows);
        self.append_only = given.parse(APPEND_ONLY, values::boolean)?.unwrap_or(self.append_only);
        self.ignore_cascades = given.parse(IGNORE_CASCADES, values::boolean)?.unwrap_or(self.ignore_cascades);
        self.cascade_memory_limit =
            given.parse(CASCADE_MEMORY_LIMIT, values::size)?.unwrap_or(self.cascade_memory_limit);
        self.reconnect_timeout = given.parse(RECONNECT, values::duration)?.unwrap_or(self.reconnect_timeout);
        Ok(self)
    }
}

impl Given<'_> {
    fn specific_offset(&self) -> Result<Startup> {
        match (self.text(POSITION), self.text(GTID_SET), self.text(FILE).zip(self.parse::<u64>(OFFSET, values::count)?))
        {
            (Some(position), ..) => Ok(Startup::Position(position.to_owned())),
            (_, Some(set), _) => Ok(Startup::GtidSet(set.to_owned())),
            (.., Some((file, offset))) => Ok(Startup::Position(format!("{file}:{offset}"))),
            _ => Err(Error::option(
                MODE,
                format!("is specific-offset, which needs '{POSITION}', or '{GTID_SET}', or '{FILE}' with '{OFFSET}'"),
            )),
        }
    }
}

fn is_bounded(mode: &str) -> Parsed<bool> {
    match mode.to_ascii_lowercase().as_str() {
        "latest-offset" => Ok(true),
        "unbounded" => Ok(false),
        _ => Err("latest-offset or unbounded"),
    }
}

fn server_ids(text: &str) -> Parsed<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = values::positive(first).and_then(|first| Ok(first..=values::positive(last)?));
    range.ok().filter(|range| !range.is_empty()).ok_or("a number above 0, or a range such as 6000-6008")
}
