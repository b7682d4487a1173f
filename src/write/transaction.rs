//! A transaction on one table, which knows what to say when it fails.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc::Receiver;

use super::target::Target;
use crate::client::{Connection, SessionSettings, TextRow};
use crate::error::{Error, Result};

/// A statement that takes longer may be waiting for a lock that one of our own scans holds.
const BLOCKED: Duration = Duration::from_secs(2);

/// Warnings that say nothing of the rows: deprecations, and that `range_optimizer_max_mem_size` is exceeded.
const HARMLESS_WARNINGS: [u16; 5] = [1287, 1681, 3719, 3778, 3170];
const WARN_DATA_TRUNCATED: u16 = 1265;

pub(super) struct Transaction {
    pub(super) target: Target,
    pub(super) connection: Connection,
    pub(super) settings: SessionSettings,
    /// The server warns at a rollback that it cannot undo creating one.
    pub(super) has_temporary_table: bool,
    /// Whether the server takes `LOAD DATA LOCAL`.
    pub(super) may_load: bool,
    /// The rows of the statements that have succeeded.
    pub(super) written: u64,
    /// Counted where the engine cannot roll back. MyISAM knows the figure without a scan.
    rows_before: Option<u64>,
    /// The `ENUM` columns that are being given the value for no label, which takes a warning.
    pub(super) blanked: Vec<String>,
}

impl Transaction {
    pub(super) async fn begin(target: &Target) -> Result<Self> {
        let connection = target.client().writer_connection().await?;
        let mut transaction = Self::joining(target, connection, false);
        transaction.restart().await?;
        Ok(transaction)
    }

    /// For a connection whose transaction is open.
    pub(super) fn joining(target: &Target, connection: Connection, may_load: bool) -> Self {
        Self {
            target: target.clone(),
            connection,
            settings: SessionSettings {
                time_zone: target.table.time_zone.clone(),
                // Only a sync job writes invalid dates.
                uses_server_date_modes: target.table.time_zone.may_repeat_times()
                    && !target.client().options().lossless,
            },
            has_temporary_table: false,
            may_load,
            written: 0,
            rows_before: None,
            blanked: Vec::new(),
        }
    }

    pub(super) async fn restart(&mut self) -> Result<()> {
        let setting =
            self.connection.begin("START TRANSACTION; SET foreign_key_checks = 1; SELECT @@local_infile").await?;
        // LOAD DATA LOCAL goes on past a bad row, which only a rollback makes harmless.
        self.may_load = self.target.table.is_innodb() && setting.iter().flatten().any(|row| row.number(0) == Some(1));
        self.written = 0;
        if matches!(self.target.table.engine.as_str(), "MyISAM" | "MEMORY") {
            self.rows_before = self.count().await;
        }
        Ok(())
    }

    /// Returns the number of rows that the statements matched.
    pub(super) async fn execute(&mut self, sql: &[u8], file: Option<Receiver<Bytes>>) -> Result<u64> {
        let changed = {
            let mut running = pin!(self.connection.execute_with(&self.settings, sql, file));
            match tokio::time::timeout(BLOCKED, &mut running).await {
                Ok(outcome) => outcome?,
                Err(_) => {
                    let _waiting = self.target.client().announce_waiting();
                    running.await?
                }
            }
        };
        if changed.warnings == 0 {
            return Ok(changed.rows);
        }
        let warnings = self.fetch_rows("SHOW WARNINGS").await?;
        let is_complete = warnings.len() >= usize::from(changed.warnings);
        let is_blanked = |row: &TextRow| self.blanked.iter().any(|column| row.text(2).contains(&format!("'{column}'")));
        let is_harmless = |row: &TextRow| {
            row.number(1).is_some_and(|code| {
                HARMLESS_WARNINGS.contains(&code) || (code == WARN_DATA_TRUNCATED && is_blanked(row))
            })
        };
        let warning = warnings.into_iter().find(|row| !is_harmless(row));
        if warning.is_none() && is_complete {
            return Ok(changed.rows);
        }
        let message = warning.as_ref().map_or_else(|| "a value had to be changed to fit".to_owned(), |row| row.text(2));
        Err(Error::Server { code: warning.and_then(|row| row.number(1)).unwrap_or(0), message })
    }

    /// Runs statements with the transaction's settings, and returns the rows of the last result.
    pub(super) async fn fetch_rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        Ok(self.connection.query_with(&self.settings, sql).await?.pop().unwrap_or_default())
    }

    pub(super) fn size_limit(&self) -> SizeLimit {
        SizeLimit { target: self.target.clone(), max_packet: self.connection.facts().max_packet }
    }

    pub(super) async fn commit(&mut self) -> Result<u64> {
        match self.connection.commit().await {
            Ok(()) => Ok(self.written),
            Err(refused @ Error::Server { .. }) => Err(refused),
            Err(cause) => Err(self.partly_written("the commit was sent, but not answered".to_owned(), cause)),
        }
    }

    /// Rolls back, and adds to the error what could not be undone.
    pub(super) async fn abort(mut self, cause: Error) -> Error {
        let table = &self.target.table;
        let is_undone = match cause {
            // The server rolls back once it has lost the session.
            Error::ConnectionLost { .. } | Error::Timeout { .. } => table.is_innodb() || table.is_view,
            _ => self.connection.rollback().await.unwrap_or(true) || (self.has_temporary_table && table.is_innodb()),
        };
        if is_undone {
            return cause;
        }
        let added = self.rows_before.zip(self.count().await).map(|(before, now)| now.saturating_sub(before));
        let amount = match added {
            Some(added) if added > 0 && added >= self.written => format!("{added} row(s) were written"),
            _ => format!("at least {} row(s) were written", self.written),
        };
        self.partly_written(format!("its engine cannot roll back, and {amount}"), cause)
    }

    async fn count(&mut self) -> Option<u64> {
        self.connection
            .rows(&format!("SELECT COUNT(*) FROM {}", self.target.table.quoted()))
            .await
            .ok()?
            .pop()?
            .number(0)
    }

    fn partly_written(&self, extent: String, cause: Error) -> Error {
        Error::PartlyWritten { table: self.target.table.quoted(), extent, cause: Box::new(cause) }
    }
}

/// The server would answer a longer statement by closing the connection.
pub(super) struct SizeLimit {
    target: Target,
    max_packet: usize,
}

impl SizeLimit {
    /// A packet also has a few bytes of its own.
    pub(super) fn bytes(&self) -> usize {
        self.max_packet.saturating_sub(16)
    }

    pub(super) fn check(&self, bytes: usize) -> Result<()> {
        if bytes <= self.bytes() {
            return Ok(());
        }
        let reason = format!(
            "a row takes {bytes} bytes, and max_allowed_packet is {}; raise that setting on the server",
            self.max_packet
        );
        Err(self.target.refusal("write to", reason))
    }
}
