//! The one table of option names, for URLs and `WITH (...)` alike.

use std::time::Duration;

use super::values::{self, Parsed};
use super::{LiveOptions, LookupOptions, MySqlOptions, SslMode, StreamOptions, live, lookup, stream};
use crate::error::{Error, Result};

pub(crate) const PASSWORD: &str = "password";
const SERVER_TIME_ZONE: &str = "server-time-zone";

type Setter = fn(MySqlOptions, &str) -> Parsed<MySqlOptions>;

/// Options apply in this order, whatever order they are given in, so a general one precedes those that override it.
const OPTIONS: &[(&str, Setter)] = &[
    ("type", |options, value| value.trim().eq_ignore_ascii_case("mysql").then_some(options).ok_or("mysql")),
    ("hostname", |options, value| Ok(MySqlOptions { hostname: value.trim().to_owned(), ..options })),
    ("port", |options, value| Ok(options.with_port(values::positive(value).or(Err("a number from 1 to 65535"))?))),
    ("username", |options, value| Ok(MySqlOptions { username: value.to_owned(), ..options })),
    (PASSWORD, |options, value| Ok(options.with_password(value))),
    ("default-database", |options, value| Ok(options.with_database(value))),
    ("jdbc.properties.useSSL", |options, value| {
        Ok(options.with_ssl_mode(if values::boolean(value)? { SslMode::Required } else { SslMode::Disabled }))
    }),
    ("jdbc.properties.sslMode", |options, value| Ok(options.with_ssl_mode(values::ssl_mode(value)?))),
    ("ssl-mode", |options, value| Ok(options.with_ssl_mode(values::ssl_mode(value)?))),
    ("ssl-ca", |options, value| Ok(options.with_ssl_ca(value))),
    ("connect.timeout", |options, value| match values::duration(value)? {
        timeout if timeout < Duration::from_millis(250) => Err("at least 250ms"),
        timeout => Ok(options.with_connect_timeout(timeout)),
    }),
    ("connect.max-retries", |options, value| Ok(options.with_connect_retries(values::count(value)?))),
    ("read.timeout", |options, value| Ok(options.with_read_timeout(values::duration(value)?))),
    ("connection.pool.size", |options, value| Ok(options.with_pool_size(values::positive(value)?))),
    (SERVER_TIME_ZONE, |options, value| Ok(options.with_server_time_zone(value))),
    ("read-only", |options, value| Ok(options.with_read_only(values::boolean(value)?))),
    ("property-version", |options, value| match value.trim() {
        "0" => Ok(options.with_tinyint1_as_boolean(true)),
        "1" => Ok(options),
        _ => Err("0 or 1"),
    }),
    ("jdbc.properties.tinyInt1isBit", |options, value| Ok(options.with_tinyint1_as_boolean(values::boolean(value)?))),
    ("catalog.table.treat-tinyint1-as-boolean", |options, value| {
        Ok(options.with_tinyint1_as_boolean(values::boolean(value)?))
    }),
    ("catalog.table.treat-time-as-time64", |options, value| Ok(options.with_time_as_time64(values::boolean(value)?))),
    ("catalog.table.treat-invalid-dates-as-null", |options, value| {
        Ok(options.with_invalid_dates_as_null(values::boolean(value)?))
    }),
    ("catalog.table.metadata-columns", |options, value| {
        Ok(options.with_metadata_columns(values::metadata_columns(value)?))
    }),
    ("scan.split.min-rows", |options, value| Ok(options.with_min_split_rows(values::positive(value)?))),
    ("scan.consistent-snapshot", |options, value| Ok(options.with_consistent_snapshot(values::boolean(value)?))),
];

/// Flink's options that change no result here. A name that ends in a dot stands for all that begin with it.
const IGNORED: &[&str] = &[
    "scan.fetch-size",
    "scan.snapshot.fetch.size",
    "scan.incremental.snapshot.unbounded-chunk-first.enabled",
    "scan.incremental.close-idle-reader.enabled",
    "scan.only.deserialize.captured.tables.changelog.enabled",
    "scan.parallel-deserialize-changelog.enabled",
    "chunk-meta.group.size",
    "chunk-key.even-distribution.factor.",
    "connection.max-retry-timeout",
    "scan.incremental.snapshot.enabled",
    "scan.incremental.snapshot.backfill.skip",
    "scan.incremental.snapshot.chunk.key-column",
    "scan.newly-added-table.enabled",
    "heartbeat.interval",
    "sink.buffer-flush.",
    "sink.max-retries",
    "sink.parallelism",
    "jdbcWriteBatchSize",
    "jdbcWriteFlushInterval",
    "enableTypeNormalization",
    "lookup.full-cache.",
    "lookup.async",
    "scan.parse.online.schema.changes.enabled",
    "jdbc.properties.allowPublicKeyRetrieval",
    "jdbc.properties.autoReconnect",
    "jdbc.properties.characterEncoding",
    "jdbc.properties.rewriteBatchedStatements",
    "jdbc.properties.serverTimezone",
    "jdbc.properties.useUnicode",
];

/// Flink's options that would change results, and that we do not have.
const NOT_BUILT: &[&str] = &[
    "scan.startup.",
    "use.legacy.json.format",
    "scan.partition.",
    "scan.incremental.",
    "sink.ignore-delete",
    "sink.ignore-null-when-update",
    "debezium.",
    "jdbc.properties.",
    "rds.",
];

/// Settings of `SET 'key' = 'value'` that only tune Flink's runtime.
const IGNORED_JOB_SETTINGS: &[&str] = &[
    "execution.checkpointing.",
    "jobmanager.",
    "pipeline.operator-chaining",
    "restart-strategy",
    "restart-strategy.",
    "sql-client.",
    "state.",
    "table.cdas.scan.newly-added-table.enabled",
    "table.dynamic-table-options.enabled",
    "table.exec.mini-batch.",
    "table.exec.resource.",
    "table.optimizer.",
    "taskmanager.",
];

pub(crate) fn ignored_job_setting(name: &str) -> bool {
    is_listed(IGNORED_JOB_SETTINGS, name)
}

/// Whether it is one of Flink's options that only tune a sink.
pub(crate) fn is_sink_tuning(name: &str) -> bool {
    is_listed(IGNORED, name)
        && is_listed(
            &["sink.", "connection.", "jdbcWriteBatchSize", "jdbcWriteFlushInterval", "enableTypeNormalization"],
            name,
        )
}

fn is_listed(list: &[&str], name: &str) -> bool {
    list.iter().any(|entry| {
        let compared = if entry.ends_with('.') { name.get(..entry.len()) } else { Some(name) };
        compared.is_some_and(|compared| compared.eq_ignore_ascii_case(entry))
    })
}

impl MySqlOptions {
    /// Reads options from `'key' = 'value'` pairs. `hostname` and `username` are required.
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        let (mut given, mut grouped) = (Vec::new(), Vec::new());
        for (name, value) in pairs {
            if grouped_names().any(|known| known.eq_ignore_ascii_case(name.as_ref().trim())) {
                grouped.push((name.as_ref().trim().to_owned(), value.as_ref().to_owned()));
            } else if let Some(position) = position_of(name.as_ref().trim())? {
                given.push((position, value));
            }
        }
        given.sort_by_key(|(position, _)| *position);

        let mut options = Self::new("", "")
            .with_live(LiveOptions::from_pairs(&grouped)?)
            .with_stream(StreamOptions::default().with_pairs(&grouped)?)
            .with_lookup(LookupOptions::default().with_pairs(&grouped)?);
        for (position, value) in given {
            let (name, set) = OPTIONS[position];
            // The value is left out of the message: it may have come from a secret.
            options =
                set(options, value.as_ref()).map_err(|expected| Error::option(name, format!("must be {expected}")))?;
        }
        for (name, value) in [("hostname", &options.hostname), ("username", &options.username)] {
            if value.is_empty() {
                return Err(Error::option(name, "is required"));
            }
        }
        if options.hostname.contains(['/', '@']) {
            return Err(Error::option("hostname", "must be a host name or an address, not a URL"));
        }
        Ok(options)
    }
}

/// The options that are read in groups, since their values depend on each other.
fn grouped_names() -> impl Iterator<Item = &'static str> {
    stream::NAMES.into_iter().chain(lookup::names()).chain(live::NAMES)
}

/// Fails on an option that has no place in an `OPTIONS` hint.
pub(crate) fn check_hint(hint: &[(String, String)]) -> Result<()> {
    let is_hintable =
        |name: &str| stream::NAMES.into_iter().chain(lookup::names()).any(|known| known.eq_ignore_ascii_case(name));
    // Flink's hints often tune the connection, which here is the catalog's.
    for (name, _) in hint.iter().filter(|(name, _)| {
        !is_hintable(name) && !is_listed(&["connect.", "connection.pool.size", SERVER_TIME_ZONE], name)
    }) {
        if is_listed(&live::NAMES, name) || position_of(name)?.is_some() {
            return Err(Error::option(name, "belongs to the catalog, and cannot be set by a hint"));
        }
    }
    Ok(())
}

impl StreamOptions {
    /// These options, changed by those of an `OPTIONS` hint.
    pub(crate) fn with_hint(self, hint: &[(String, String)]) -> Result<Self> {
        check_hint(hint).and_then(|()| self.with_pairs(hint))
    }
}

impl LookupOptions {
    /// These options, changed by those of an `OPTIONS` hint.
    pub(crate) fn with_hint(self, hint: &[(String, String)]) -> Result<Self> {
        check_hint(hint).and_then(|()| self.with_pairs(hint))
    }
}

/// The option's place in [`OPTIONS`], or `None` for one that is ignored.
fn position_of(name: &str) -> Result<Option<usize>> {
    let position = OPTIONS.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
    if position.is_some() || is_listed(IGNORED, name) {
        return Ok(position);
    }
    if is_listed(NOT_BUILT, name) {
        return Err(Error::option(name, "is not supported, and ignoring it could change results; remove it"));
    }
    Err(Error::unknown_option(name, OPTIONS.iter().map(|(known, _)| *known).chain(grouped_names())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(extra: &[(&str, &str)]) -> Result<MySqlOptions> {
        MySqlOptions::from_pairs([("hostname", "h"), ("username", "u")].iter().chain(extra).copied())
    }

    #[test]
    fn an_explicit_option_overrides_the_property_version_in_any_order() {
        let explicit = ("catalog.table.treat-tinyint1-as-boolean", "false");
        assert!(!with(&[]).unwrap().tinyint1_as_boolean);
        assert!(with(&[("property-version", "0")]).unwrap().tinyint1_as_boolean);
        assert!(!with(&[explicit, ("property-version", "0")]).unwrap().tinyint1_as_boolean);
    }

    #[test]
    fn bad_options_name_the_cause() {
        for (pair, message) in [
            (("pasword", "x"), "unknown option 'pasword'; the nearest known one is 'password'"),
            (("sslmode", "x"), "unknown option 'sslmode'; the nearest known one is 'ssl-mode'"),
            (("port", "70000"), "option 'port' must be a number from 1 to 65535"),
            (("connect.timeout", "5"), "option 'connect.timeout' must be at least 250ms"),
            (("hostname", ""), "option 'hostname' is required"),
            (("scan.partition.column", "id"), "option 'scan.partition.column' is not supported"),
        ] {
            let error = with(&[pair]).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
        assert!(with(&[("sink.buffer-flush.max-rows", "5"), ("server-time-zone", "UTC+8")]).is_ok());
    }

    #[test]
    fn every_option_is_documented() {
        let manual = include_str!("../../docs/options.md");
        for name in OPTIONS
            .iter()
            .map(|(name, _)| name)
            .chain(IGNORED)
            .chain(IGNORED_JOB_SETTINGS)
            .copied()
            .chain(grouped_names())
        {
            assert!(manual.contains(&format!("`{name}")), "{name}");
        }
    }
}
