//! The parts of binlog events that we need. The driver's own parsers copy and allocate for each event.

use mysql_async::binlog::events::Event;

use super::bytes::{
    Malformed, Read, bit, take, take_byte, take_null_terminated, take_number, take_packed, take_packed_bytes,
};
use crate::error::{Error, Result};
use crate::types::TableName;

pub(super) enum Kind {
    /// Begins a transaction.
    Gtid,
    Query,
    /// Commits a transaction.
    Xid,
    XaPrepare,
    TableMap,
    Rows,
    Rotate,
    Heartbeat,
    /// Changes nothing.
    Other,
}

const QUERY: u8 = 2;
pub(super) const FORMAT_DESCRIPTION: u8 = 15;
const EXECUTE_LOAD_QUERY: u8 = 18;
const PARTIAL_UPDATE_ROWS: u8 = 39;
const IGNORABLE_FLAG: u16 = 0x80;

pub(super) fn kind(event: &Event) -> Result<Kind> {
    Ok(match event.header().event_type_raw() {
        33 | 34 | 42 => Kind::Gtid,
        QUERY | EXECUTE_LOAD_QUERY => Kind::Query,
        16 => Kind::Xid,
        38 => Kind::XaPrepare,
        19 => Kind::TableMap,
        23..=25 | 30..=32 | PARTIAL_UPDATE_ROWS => Kind::Rows,
        4 => Kind::Rotate,
        27 | 41 => Kind::Heartbeat,
        26 => {
            return Err(Error::binlog(
                "the server logged an incident, which means that it lost changes",
                "start from a new snapshot",
            ));
        }
        // The context of a statement, the frame of a file, and a compressed transaction, whose events follow it.
        3 | 5 | 9 | 11 | 13..=15 | 17 | 28 | 29 | 35..=37 | 40 => Kind::Other,
        _ if event.header().flags_raw() & IGNORABLE_FLAG != 0 => Kind::Other,
        unknown => {
            return Err(Error::binlog(
                format!("an event has the unknown type {unknown}, and may hold rows"),
                "upgrade this program",
            ));
        }
    })
}

/// A statement that is logged as text.
pub(super) struct Query<'a> {
    pub(super) database: &'a [u8],
    pub(super) text: &'a [u8],
    /// Not 0 if the statement failed after it had changed something.
    pub(super) error_code: usize,
    status_variables: &'a [u8],
}

/// The state of the session that ran a statement.
#[derive(Default)]
pub(super) struct Session<'a> {
    pub(super) sql_mode: u64,
    /// The id of a collation of the text's character set.
    pub(super) client_collation: Option<usize>,
    pub(super) server_collation: Option<usize>,
    /// `None` if they are too many to be logged, or if a foreign key refers to one of the statement's tables.
    pub(super) accessed_databases: Option<Vec<&'a [u8]>>,
    /// `explicit_defaults_for_timestamp`, which is logged only where it matters.
    pub(super) has_explicit_timestamp_defaults: bool,
}

impl<'a> Query<'a> {
    pub(super) fn of(event: &'a Event) -> Read<Self> {
        let mut data = event.data();
        take(&mut data, 8)?;
        let database_length = take_number(&mut data, 1)?;
        let error_code = take_number(&mut data, 2)?;
        let status_length = take_number(&mut data, 2)?;
        take(&mut data, if event.header().event_type_raw() == EXECUTE_LOAD_QUERY { 13 } else { 0 })?;
        let (status_variables, database) = (take(&mut data, status_length)?, take(&mut data, database_length)?);
        Ok(Self { database, text: data.get(1..).ok_or(Malformed)?, error_code, status_variables })
    }

    /// Decodes the status variables, up to the first that is not needed and has no known length.
    pub(super) fn parse_session(&self) -> Read<Session<'a>> {
        const OVER_MAX_DBS_IN_EVENT: usize = 254;
        let mut session = Session::default();
        let status = &mut { self.status_variables };
        while let Ok(code) = take_byte(status) {
            let skipped_length = match code {
                1 => {
                    session.sql_mode = take_number(status, 8)? as u64;
                    0
                }
                4 => {
                    session.client_collation = Some(take_number(status, 2)?);
                    take(status, 2)?;
                    session.server_collation = Some(take_number(status, 2)?);
                    0
                }
                12 => {
                    let count = take_number(status, 1)?;
                    if count != OVER_MAX_DBS_IN_EVENT {
                        let names = (0..count).map(|_| take_null_terminated(status));
                        session.accessed_databases = Some(names.collect::<Read<_>>()?);
                    }
                    0
                }
                16 => {
                    session.has_explicit_timestamp_defaults = take_byte(status)? != 0;
                    0
                }
                // The time zone and the catalog.
                5 | 6 => take_number(status, 1)?,
                // The invoker's user and host.
                11 => {
                    let user_length = take_number(status, 1)?;
                    take(status, user_length)?;
                    take_number(status, 1)?
                }
                7 | 8 => 2,
                13 => 3,
                0 | 3 | 10 => 4,
                9 => 8,
                _ => break,
            };
            take(status, skipped_length)?;
        }
        Ok(session)
    }
}

/// Whether `event` is the format description of a file that the server created when it started.
pub(super) fn is_server_start(event: &Event) -> bool {
    const CREATE_TIMESTAMP: std::ops::Range<usize> = 52..56;
    event.header().event_type_raw() == FORMAT_DESCRIPTION
        && event.data().get(CREATE_TIMESTAMP).is_some_and(|created| created != [0; 4])
}

/// Says which table the row events with its id belong to, and how their columns are stored.
pub(super) struct TableMap<'a> {
    pub(super) id: usize,
    pub(super) database: &'a [u8],
    pub(super) table: &'a [u8],
    pub(super) types: &'a [u8],
    pub(super) metadata: &'a [u8],
}

impl<'a> TableMap<'a> {
    pub(super) fn name(&self) -> TableName {
        TableName::new(String::from_utf8_lossy(self.database), String::from_utf8_lossy(self.table))
    }

    pub(super) fn parse(mut data: &'a [u8]) -> Read<Self> {
        let data = &mut data;
        let (id, _flags) = (take_number(data, 6)?, take(data, 2)?);
        let (database, _end) = (take_packed_bytes(data)?, take_byte(data)?);
        let (table, _end) = (take_packed_bytes(data)?, take_byte(data)?);
        Ok(Self { id, database, table, types: take_packed_bytes(data)?, metadata: take_packed_bytes(data)? })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    Insert,
    Update,
    /// An update whose JSON columns may hold differences.
    PartialUpdate,
    Delete,
}

pub(super) struct RowsEvent<'a> {
    pub(super) operation: Operation,
    pub(super) columns: usize,
    /// Whether each image has every column.
    pub(super) is_full: bool,
    pub(super) flags: usize,
    pub(super) images: &'a [u8],
}

impl<'a> RowsEvent<'a> {
    pub(super) fn parse(event_type: u8, mut data: &'a [u8]) -> Read<Self> {
        let operation = match event_type {
            23 | 30 => Operation::Insert,
            24 | 31 => Operation::Update,
            PARTIAL_UPDATE_ROWS => Operation::PartialUpdate,
            _ => Operation::Delete,
        };
        let (_table_id, flags) = (take(&mut data, 6)?, take_number(&mut data, 2)?);
        if event_type >= 30 {
            let extra = take_number(&mut data, 2)?.checked_sub(2).ok_or(Malformed)?;
            take(&mut data, extra)?;
        }
        let (columns, mut is_full) = (take_packed(&mut data)?, true);
        for _ in 0..if matches!(operation, Operation::Update | Operation::PartialUpdate) { 2 } else { 1 } {
            let present = take(&mut data, columns.div_ceil(8))?;
            is_full &= (0..columns).all(|column| bit(present, column));
        }
        Ok(Self { operation, columns, is_full, flags, images: data })
    }
}
