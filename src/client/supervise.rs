//! Looks after a session from a second connection: is it alive, and ending it.
//!
//! These short-lived connections are outside the pool's limit, since the pool may be full of what they look after.

use mysql_async::prelude::Queryable;

use super::connect::{Link, SessionId, root_cause};
use super::{Client, TextRow};
use crate::error::{Error, Result};

/// The server ends a session with these: shutdown, killed by a user (two forms), and idle for too long.
const SESSION_ENDED: [u16; 4] = [1053, 1927, 3169, 4031];

pub(crate) const ER_TABLEACCESS_DENIED: u16 = 1142;
const ER_COLUMNACCESS_DENIED: u16 = 1143;

impl Client {
    /// Awaits a reply without a time limit of its own, since a query may rightly take hours. A server that
    /// froze or vanished is noticed by asking it, whenever the reply has been out for `connect.timeout`.
    pub(super) async fn await_reply<T>(
        &self,
        session: &SessionId,
        reply: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let overdue = async {
            match self.options().read_timeout {
                Some(limit) => {
                    tokio::time::sleep(limit).await;
                    Error::Timeout { address: self.options().address(), limit }
                }
                None => std::future::pending().await,
            }
        };
        let death = async {
            loop {
                tokio::time::sleep(self.options().connect_timeout).await;
                if let Some(cause) = Box::pin(self.cause_of_death(session)).await {
                    return self.lost(cause.to_owned());
                }
            }
        };
        tokio::select! {
            biased;
            outcome = reply => outcome,
            error = overdue => Err(error),
            error = death => Err(error),
        }
    }

    async fn cause_of_death(&self, session: &SessionId) -> Option<&'static str> {
        let mut link = match self.connector.attempt().await {
            Ok(link) => link,
            Err(failure) => return (!failure.is_refusal()).then_some("the server stopped answering"),
        };
        let search = tokio::time::timeout(self.options().connect_timeout, find_thread(&mut link, session)).await;
        matches!(search, Ok(Ok(Thread::Gone))).then_some("the server has ended the session")
    }

    /// Stops whatever a session is doing, and rolls back its transaction.
    pub(super) async fn kill(&self, session: &SessionId) {
        let Ok(mut link) = self.connector.attempt().await else {
            return log::warn!("could not reach {} to cancel a statement", self.options().address());
        };
        let killing = async {
            // KILL QUERY would miss a statement that is sent but not yet started.
            if let Thread::Running(thread) = find_thread(&mut link, session).await? {
                match link.conn.query_drop(format!("KILL CONNECTION {thread}")).await {
                    // It ended by itself in the meantime.
                    Err(mysql_async::Error::Server(_)) => {}
                    outcome => outcome?,
                }
            }
            mysql_async::Result::Ok(())
        };
        match tokio::time::timeout(self.options().connect_timeout, killing).await {
            // It takes the place of the connection that it ended.
            Ok(Ok(())) => self.put_idle(link),
            _ => log::warn!("could not cancel a statement on {}", self.options().address()),
        }
    }

    pub(super) fn classify(&self, error: mysql_async::Error) -> Error {
        match error {
            mysql_async::Error::Server(error) if !SESSION_ENDED.contains(&error.code) => {
                Error::Server { code: error.code, message: append_grant_hint(error.code, error.message) }
            }
            other => self.lost(root_cause(&other)),
        }
    }

    pub(super) fn lost(&self, cause: String) -> Error {
        Error::ConnectionLost { address: self.options().address(), cause }
    }
}

/// The server names the command that it denies, and `SHOW` is not a privilege.
fn append_grant_hint(code: u16, message: String) -> String {
    let hint = match code {
        ER_TABLEACCESS_DENIED if message.starts_with("SHOW command") => {
            "reading a table's definition requires a privilege on the whole table, not only on columns: GRANT SELECT ON the table"
        }
        ER_COLUMNACCESS_DENIED => "GRANT that privilege on the column or on the whole table",
        _ => return message,
    };
    format!("{message}; {hint}")
}

enum Thread {
    Running(u32),
    Gone,
    Unknown,
}

/// A thread number means another session on another server, and on the same server after a restart.
async fn find_thread(link: &mut Link, session: &SessionId) -> mysql_async::Result<Thread> {
    let Some(thread) = session.thread.filter(|_| link.session.server == session.server) else {
        return Ok(Thread::Unknown);
    };
    let age = session.opened.elapsed().as_secs();
    let uptime = link.conn.query_first("SHOW GLOBAL STATUS LIKE 'Uptime'").await?;
    let restarted = uptime.and_then(|row| TextRow(row).number::<u64>(1)).is_some_and(|uptime| uptime + 1 < age);
    let listed = format!("SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = {thread}");
    let running = !restarted && link.conn.query_first::<mysql_async::Row, _>(listed).await?.is_some();
    Ok(if running { Thread::Running(thread) } else { Thread::Gone })
}
