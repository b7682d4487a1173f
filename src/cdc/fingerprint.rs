//! Fingerprints of binlog events, which identify the history that a position belongs to.
//!
//! A file name, an offset and a GTID are all reused after a reset or a restore. The events are not: they contain
//! timestamps and transaction ids. Checkpoints and `_position` values store fingerprints, so the digest is a stored format.

use std::fmt;

use mysql_async::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32 as CRC32;
use mysql_async::binlog::events::Event;
use serde::{Deserialize, Serialize};

use super::event::FORMAT_DESCRIPTION;
use super::gtid::Gtid;
use crate::client::Position;

/// No event is added to a fingerprint of this length, so that verifying it reads little of a large transaction.
const MAX_FINGERPRINT_BYTES: u64 = 16 << 10;

/// The digest of the consecutive events from `start` to the offset `end` of the same file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    pub(super) start: Position,
    pub(super) end: u64,
    digest: u32,
}

impl Fingerprint {
    pub(super) fn new(start: Position) -> Self {
        Self { end: start.offset, start, digest: 0 }
    }

    /// Parses the output of `Display`, which omits the file name.
    pub(super) fn parse(file: &str, text: &str) -> Option<Self> {
        let [start, end, digest] = text.split('-').collect::<Vec<_>>().try_into().ok()?;
        let start = Position { file: file.into(), offset: start.parse().ok()? };
        Some(Self { start, end: end.parse().ok()?, digest: u32::from_str_radix(digest, 16).ok()? })
    }

    pub(super) fn is_full(&self) -> bool {
        self.end.saturating_sub(self.start.offset) >= MAX_FINGERPRINT_BYTES
    }

    /// Appends `event`, which ends at the offset `end`.
    pub(super) fn add_event(&mut self, event: &Event, end: u64) {
        const FNV_PRIME: u32 = 0x0100_0193;
        if self.is_full() {
            return;
        }
        let checksum = match event.checksum() {
            // The server modifies this event when it sends it or closes the file. The file's creation time is stable.
            _ if event.header().event_type_raw() == FORMAT_DESCRIPTION => event.header().timestamp(),
            Some(stored) => u32::from_le_bytes(stored),
            None => event.calc_checksum(CRC32),
        };
        self.digest = (self.digest ^ checksum).wrapping_mul(FNV_PRIME);
        self.end = end;
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{:08x}", self.start.offset, self.end, self.digest)
    }
}

/// Identifies a transaction on every server of a replication topology, where its events differ.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OriginalCommit {
    pub(super) gtid: Gtid,
    /// The `original_commit_timestamp`, which MySQL 5.7 does not log.
    pub(super) micros: u64,
}

/// What identifies the binlog history up to a position.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Fingerprints {
    /// The first events of the position's file.
    pub(super) file_header: Option<Fingerprint>,
    /// The last transaction that was read, which may be in an earlier file.
    pub(super) transaction: Option<Fingerprint>,
    /// The last transaction that had a GTID and changed rows.
    pub(super) commit: Option<OriginalCommit>,
}

impl Fingerprints {
    /// The file header comes first: its offset is valid in every history.
    pub(super) fn iter(&self) -> impl DoubleEndedIterator<Item = &Fingerprint> {
        self.file_header.iter().chain(&self.transaction)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fingerprint_text_round_trips() {
        let fingerprint = Fingerprint::parse("binlog.000002", "158-431-00c0ffee").unwrap();
        assert_eq!(fingerprint.start.to_string(), "binlog.000002:158");
        assert_eq!(fingerprint.to_string(), "158-431-00c0ffee");
        for malformed in ["", "158-431", "158-431-xyz", "158-431-1-2", "-431-1"] {
            assert_eq!(Fingerprint::parse("binlog.000002", malformed), None, "{malformed}");
        }
    }
}
