//! Which tables have all their changes in the binlog.

use super::capture::Capture;
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::types::TableName;

pub(super) const MYISAM: &str = "MyISAM";
pub(super) const MEMORY: &str = "MEMORY";
pub(super) const BLACKHOLE: &str = "BLACKHOLE";

/// The engines that store their own rows and change them only through logged statements, as `information_schema`
/// spells them. The last three are the transactional engines of Percona Server and of Alibaba's RDS.
const LOGGED_ENGINES: [&str; 8] = ["InnoDB", MYISAM, MEMORY, "CSV", "ARCHIVE", "ROCKSDB", "TokuDB", "XENGINE"];

/// The spelling of `information_schema` for an engine name in DDL.
pub(super) fn normalize_engine(name: &str) -> String {
    let uppercase = name.to_ascii_uppercase();
    let name = match uppercase.as_str() {
        "HEAP" => MEMORY,
        "INNOBASE" => "InnoDB",
        other => LOGGED_ENGINES.into_iter().find(|engine| engine.eq_ignore_ascii_case(other)).unwrap_or(other),
    };
    name.to_owned()
}

/// `engine` is empty if DDL did not name one.
pub(super) fn is_logged_engine(engine: &str) -> bool {
    engine.is_empty() || LOGGED_ENGINES.contains(&engine)
}

/// Fails if the consumer of `capture` would miss changes of `table`.
pub(super) fn require_followable(capture: &Capture, table: &TableName, engine: &str) -> Result<()> {
    let is_exempt = match capture.options.startup {
        // A query that ends with its snapshot needs no changes.
        Startup::Initial => capture.options.bounded && !capture.wants_marks,
        // Such a table is written only for its binlog events.
        _ => engine == BLACKHOLE && capture.copies.is_none(),
    };
    if is_exempt { Ok(()) } else { require_logged_table(table, engine) }
}

/// Fails if `table` can change without row events.
pub(crate) fn require_logged_table(table: &TableName, engine: &str) -> Result<()> {
    let cause = if table.database == "mysql" && !table.table.starts_with("time_zone") {
        "it is a system table, which the server and statements such as GRANT change directly".to_owned()
    } else if is_logged_engine(engine) {
        return Ok(());
    } else {
        format!("its engine is {engine}")
    };
    Err(Error::binlog(
        format!("the binlog does not show the changes of {}, because {cause}", table.quoted()),
        "exclude the table and read it with an ordinary query; for a MERGE table, follow its underlying tables",
    ))
}
