//! A connection that receives the binlog. It is outside the pool, since it lasts as long as its stream.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use mysql_async::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32 as CRC32;
use mysql_async::binlog::events::Event;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::connect::Link;
use super::{Client, Position};
use crate::error::{Error, Result};

/// The server notices that a reader is gone only when it sends, and until then holds the reader's id.
const HEARTBEAT: Duration = Duration::from_millis(500);

const ER_SOURCE_FATAL_ERROR_READING_BINLOG: u16 = 1236;

pub(crate) struct Dump {
    client: Arc<Client>,
    events: BinlogStream,
    server_id: u32,
}

impl Dump {
    /// Follows the binlog of the server with this identity. With the id 0 it ends where the binlog does.
    pub(crate) async fn open(client: &Arc<Client>, identity: &str, from: &Position, server_id: u32) -> Result<Self> {
        let Link { mut conn, facts, .. } = client.connector.open().await?;
        facts.require_identity(identity)?;
        // The request has 32 bits for the offset. The reader skips what it has seen.
        let offset = if u32::try_from(from.offset).is_ok() { from.offset } else { Position::FIRST_OFFSET };
        let request = BinlogStreamRequest::new(server_id).with_filename(from.file.as_bytes()).with_pos(offset);
        let opening = async {
            conn.query_drop(format!(
                "SET @master_heartbeat_period = {0}, @source_heartbeat_period = {0}",
                HEARTBEAT.as_nanos()
            ))
            .await?;
            conn.get_binlog_stream(if server_id == 0 { request.with_non_blocking() } else { request }).await
        };
        let events =
            tokio::time::timeout(client.options().connect_timeout, opening).await.map_err(|_| silent(client))?;
        Ok(Self { client: Arc::clone(client), events: events.map_err(|error| client.classify(error))?, server_id })
    }

    /// The next event, with its checksum verified. The end of the stream is a lost connection: a server that shuts
    /// down ends it in good order.
    pub(crate) async fn next(&mut self) -> Result<Event> {
        // Most events are there already, and need no timer.
        let next = match self.events.next().now_or_never() {
            Some(ready) => ready,
            None => {
                let limit = self.client.options().connect_timeout + 2 * HEARTBEAT;
                tokio::time::timeout(limit, self.events.next()).await.map_err(|_| silent(&self.client))?
            }
        };
        let event = next
            .ok_or_else(|| self.client.lost("the server ended the binlog stream".to_owned()))?
            .map_err(|error| self.explain(error))?;
        // An event inside a compressed transaction, or one that is in no file, has no position and no checksum of its own.
        let is_checked = event.header().log_pos() != 0 && event.footer().get_checksum_alg() == Ok(Some(CRC32));
        if is_checked && event.checksum().is_some_and(|sum| u32::from_le_bytes(sum) != event.calc_checksum(CRC32)) {
            return Err(Error::binlog(
                "an event has a wrong checksum",
                "check the server's disk and the network, and start from a new snapshot",
            ));
        }
        Ok(event)
    }

    fn explain(&self, error: mysql_async::Error) -> Error {
        match self.client.classify(error) {
            Error::Server { code: ER_SOURCE_FATAL_ERROR_READING_BINLOG, message }
                if message.contains("server_uuid/server_id") =>
            {
                Error::binlog(
                    format!("another reader has taken the server-id {}", self.server_id),
                    "give each its own, or leave the option out",
                )
            }
            Error::Server { code: ER_SOURCE_FATAL_ERROR_READING_BINLOG, message } => Error::binlog(
                format!("the position is purged or is not one of this server's ({message})"),
                "a new snapshot is needed, and binlog_expire_logs_seconds may have to be raised",
            ),
            other => other,
        }
    }
}

fn silent(client: &Client) -> Error {
    client.lost("the server stopped sending heartbeats".to_owned())
}
