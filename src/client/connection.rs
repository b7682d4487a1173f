//! A connection on loan from the pool.

use std::sync::Arc;

use bytes::Bytes;
use futures::channel::mpsc::Receiver;
use futures::{FutureExt, StreamExt, stream};
use mysql_async::prelude::Queryable;
use mysql_async::{BinaryProtocol, Conn, QueryResult, Row};

use super::connect::Link;
use super::pool::Permit;
use super::{Client, ServerFacts, SessionSettings, TextRow};
use crate::error::{Error, Result};

/// Dropped at rest, it returns to the pool. Dropped in a statement or a transaction, it ends them on the server.
pub(crate) struct Connection {
    client: Arc<Client>,
    /// `None` only while dropping.
    link: Option<Link>,
    permit: Permit,
    activity: Activity,
    in_transaction: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    Resting,
    Busy,
    Lost,
}

pub(crate) struct Changed {
    /// The rows that the statements matched.
    pub(crate) rows: u64,
    pub(crate) warnings: u16,
}

/// Takes the rows of a large result, one by one.
pub(crate) trait ResultRows: Send {
    /// Returns whether there is room for another row.
    fn push(&mut self, row: &Row) -> Result<bool>;
}

impl Connection {
    pub(super) fn new(client: Arc<Client>, link: Link, permit: Permit) -> Self {
        Self { client, link: Some(link), permit, activity: Activity::Resting, in_transaction: false }
    }

    pub(crate) fn facts(&self) -> &ServerFacts {
        match &self.link {
            Some(link) => &link.facts,
            None => unreachable!("the link is taken only by drop"),
        }
    }

    /// Runs statements in UTC, and returns the rows of each one that has a result.
    pub(crate) async fn query(&mut self, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        self.query_with(&SessionSettings::default(), sql).await
    }

    /// As [`Self::query`], for statements that may run triggers or compute generated columns.
    pub(crate) async fn query_in_server_zone(&mut self, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        self.query_with(&SessionSettings::in_zone(self.facts().time_zone.clone()), sql).await
    }

    pub(crate) async fn query_with(&mut self, settings: &SessionSettings, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        let Some(set) = self.build_set_statement(settings) else { return self.run_statements(sql).await };
        // After an error it is unknown whether the first statement has run.
        self.record_settings(None);
        let results = self.run_statements(&format!("{set}; {sql}")).await?;
        self.record_settings(Some(settings.clone()));
        Ok(results)
    }

    async fn run_statements(&mut self, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        log::trace!("{sql}");
        self.exchange(Activity::Resting, |conn, client| async move {
            read_results(conn, sql).await.map_err(|error| client.classify(error))
        })
        .await
    }

    fn build_set_statement(&self, settings: &SessionSettings) -> Option<String> {
        let link = self.link.as_ref()?;
        settings.to_set_statement(link.settings.as_ref(), &link.facts)
    }

    fn record_settings(&mut self, settings: Option<SessionSettings>) {
        if let Some(link) = &mut self.link {
            link.settings = settings;
        }
    }

    /// Takes a round trip, unless the session has these settings already.
    async fn apply_settings(&mut self, settings: &SessionSettings) -> Result<()> {
        if self.build_set_statement(settings).is_some() {
            self.query_with(settings, "DO 0").await?;
        }
        Ok(())
    }

    /// Runs one statement that has a result.
    pub(crate) async fn rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        Ok(self.query(sql).await?.pop().unwrap_or_default())
    }

    /// Runs statements that open a transaction.
    pub(crate) async fn begin(&mut self, sql: &str) -> Result<Vec<Vec<TextRow>>> {
        self.in_transaction = true;
        self.query(sql).await
    }

    /// Commits the transaction, if one is open.
    pub(crate) async fn commit(&mut self) -> Result<()> {
        if self.in_transaction {
            self.run_statements("COMMIT").await?;
            self.in_transaction = false;
        }
        Ok(())
    }

    /// Rolls the transaction back. Returns whether that undid everything, as it does not in a MyISAM table.
    pub(crate) async fn rollback(&mut self) -> Result<bool> {
        let outcome = self.execute(b"ROLLBACK", None).await?;
        self.in_transaction = false;
        Ok(outcome.warnings == 0)
    }

    /// Runs statements that have no result. A `LOAD DATA LOCAL` among them gets `file`, whatever name it asks for.
    pub(crate) async fn execute(&mut self, sql: &[u8], file: Option<Receiver<Bytes>>) -> Result<Changed> {
        self.execute_with(&SessionSettings::default(), sql, file).await
    }

    pub(crate) async fn execute_with(
        &mut self,
        settings: &SessionSettings,
        sql: &[u8],
        file: Option<Receiver<Bytes>>,
    ) -> Result<Changed> {
        self.apply_settings(settings).await?;
        let largest = self.facts().max_packet / 2;
        self.exchange(Activity::Resting, |conn, client| async move {
            if let Some(file) = file {
                let packets = move |part: Bytes| {
                    stream::iter(part.chunks(largest).map(|packet| Ok(part.slice_ref(packet))).collect::<Vec<_>>())
                };
                conn.set_infile_handler(async move { Ok(file.flat_map(packets).boxed()) });
            }
            count_changes(conn, sql).await.map_err(|error| client.classify(error))
        })
        .await
    }

    /// Starts a query in the binary protocol, which alone carries floats exactly. [`Self::read`] gets its rows.
    pub(crate) async fn select(&mut self, settings: &SessionSettings, sql: &str) -> Result<()> {
        self.apply_settings(settings).await?;
        log::debug!("{sql}");
        self.exchange(Activity::Busy, |conn, client| async move {
            conn.exec_iter(sql, ()).await.map(drop).map_err(|error| client.classify(error))
        })
        .await
    }

    /// Passes on rows until `rows` is full or the result ends. Returns whether more may follow.
    pub(crate) async fn read(&mut self, rows: &mut impl ResultRows) -> Result<bool> {
        let reading = self.exchange(Activity::Busy, |conn, client| async move {
            let mut result = QueryResult::<BinaryProtocol>::new(conn);
            while let Some(row) = result.next().await.map_err(|error| client.classify(error))? {
                if !rows.push(&row)? {
                    return Ok(true);
                }
            }
            Ok(false)
        });
        let more = reading.await?;
        if !more {
            self.activity = Activity::Resting;
        }
        Ok(more)
    }

    /// Talks to the server under supervision, and keeps track of the state that this leaves the session in.
    async fn exchange<'a, T, F>(
        &'a mut self,
        on_success: Activity,
        talk: impl FnOnce(&'a mut Conn, &'a Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Some(link) = &mut self.link else { unreachable!("the link is taken only by drop") };
        self.activity = Activity::Busy;
        let outcome = self.client.await_reply(&link.session, talk(&mut link.conn, &self.client)).await;
        self.activity = match &outcome {
            Ok(_) => on_success,
            Err(Error::Server { .. }) => Activity::Resting,
            Err(Error::ConnectionLost { .. }) => Activity::Lost,
            Err(_) => Activity::Busy,
        };
        outcome
    }
}

async fn count_changes(conn: &mut Conn, sql: &[u8]) -> mysql_async::Result<Changed> {
    let mut reply = conn.query_iter(sql).await?;
    let mut changed = Changed { rows: 0, warnings: 0 };
    loop {
        changed.rows += reply.affected_rows();
        changed.warnings = changed.warnings.saturating_add(reply.warnings());
        if reply.is_empty() {
            return reply.drop_result().await.map(|()| changed);
        }
        reply.next().await?;
    }
}

pub(super) async fn read_results(conn: &mut Conn, sql: &str) -> mysql_async::Result<Vec<Vec<TextRow>>> {
    let mut reply = conn.query_iter(sql).await?;
    let mut results = Vec::new();
    while !reply.is_empty() {
        let has_result = !reply.columns_ref().is_empty();
        let rows = reply.map(TextRow).await?;
        results.extend(has_result.then_some(rows));
    }
    // An error of a later statement shows only here.
    reply.drop_result().await?;
    Ok(results)
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(link) = self.link.take() else { return };
        if self.activity == Activity::Resting && !self.in_transaction {
            return self.client.put_idle(link);
        }
        let Link { mut conn, session, runtime, .. } = link;
        // The driver would read a dropped result to its end. It closes the socket at once only if a command
        // was interrupted, so interrupt one.
        if !conn.is_disconnected() {
            let _runtime = runtime.enter();
            conn.ping().now_or_never();
        }
        drop(conn);
        // The server notices a closed socket only when it next reads or writes.
        if self.activity == Activity::Busy {
            let (client, permit) = (Arc::clone(&self.client), Arc::clone(&self.permit));
            self.client.tidy_up(&runtime, async move {
                client.kill(&session).await;
                drop(permit);
            });
        }
    }
}
