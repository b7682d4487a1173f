//! A statement of the binlog, interpreted with the session state that its event records.

use mysql_async::binlog::events::Event;

use super::capture::Capture;
use super::ddl::{Dialect, Effect, FAILED_DROP, effects};
use super::event::Query;
use super::image::Charsets;
use super::tracker::not_understood;
use crate::error::Result;
use crate::types::same_name;

const FAILED_STATEMENT: &str = "a statement that failed after it began";
/// Columns of the result table of pt-table-checksum. Each of its writes that reads another table sets the first.
const CHECKSUM_COLUMNS: [&str; 3] = ["this_crc", "master_crc", "source_crc"];

pub(super) struct LoggedStatement {
    pub(super) effects: Vec<Effect>,
    /// The databases of all tables that it opened, also through views, triggers and routines, if they are logged.
    accessed_databases: Option<Vec<String>>,
    /// Whether it writes the result table of pt-table-checksum, which has no triggers.
    pub(super) is_table_checksum: bool,
}

impl LoggedStatement {
    pub(super) async fn parse(event: &Event, capture: &Capture, charsets: &mut Charsets) -> Result<Self> {
        let query = Query::of(event)?;
        let session = query.parse_session()?;
        let sql = charsets.statement_text(query.text, session.client_collation).await?;
        let dialect = Dialect {
            sql_mode: session.sql_mode,
            has_implicit_timestamp_defaults: !session.has_explicit_timestamp_defaults,
        };
        let parsed = effects(&sql, &String::from_utf8_lossy(query.database), dialect);
        let parsed = parsed.map_err(|near| not_understood(&near))?;
        let server_collation = match (parsed.as_slice(), session.server_collation) {
            ([Effect::CreateDatabase(_, None) | Effect::AlterDatabase(_, None)], Some(id)) => {
                let sql = format!("SELECT COLLATION_NAME FROM information_schema.COLLATIONS WHERE ID = {id}");
                capture.client.rows(&sql).await?.pop().map(|row| row.text(0))
            }
            _ => None,
        };
        let interpret = |effect| match effect {
            // Without a character set, a database takes the session's `collation_server`.
            Effect::CreateDatabase(name, None) => Effect::CreateDatabase(name, server_collation.clone()),
            Effect::AlterDatabase(name, None) => Effect::AlterDatabase(name, server_collation.clone()),
            // A statement that is logged with an error took effect only in part.
            _ if query.error_code == 0 => effect,
            Effect::Drop(table) => Effect::Replace(table, FAILED_DROP),
            Effect::Create { table, .. } | Effect::Alter(table, _) | Effect::Replace(table, _) => {
                Effect::Replace(table, FAILED_STATEMENT)
            }
            _ => effect,
        };
        let decode = |name: &&[u8]| String::from_utf8_lossy(name).into_owned();
        Ok(Self {
            effects: parsed.into_iter().map(interpret).collect(),
            accessed_databases: session.accessed_databases.map(|names| names.iter().map(decode).collect()),
            is_table_checksum: CHECKSUM_COLUMNS.iter().any(|column| sql.contains(column)),
        })
    }

    pub(super) fn may_access(&self, database: &str) -> bool {
        self.accessed_databases.as_ref().is_none_or(|names| names.iter().any(|name| same_name(name, database)))
    }
}
