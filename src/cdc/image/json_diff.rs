//! Applies the differences that `binlog_row_value_options = PARTIAL_JSON` logs in the place of a document.

use super::json::Json;
use crate::cdc::bytes::{Malformed, Read, take_byte, take_packed_bytes};
use crate::types::json_path::{Leg, parse_path};

const REPLACE: u8 = 0;
const INSERT: u8 = 1;
const REMOVE: u8 = 2;

pub(super) fn apply(document: &mut Json, mut differences: &[u8], marks_doubles: bool) -> Read<()> {
    while !differences.is_empty() {
        let operation = take_byte(&mut differences)?;
        let mut path = parse_path(std::str::from_utf8(take_packed_bytes(&mut differences)?).map_err(|_| Malformed)?)
            .ok_or(Malformed)?;
        let value = (operation != REMOVE)
            .then(|| Json::parse(take_packed_bytes(&mut differences)?, marks_doubles))
            .transpose()?;
        let last = if operation == REPLACE { None } else { Some(path.pop().ok_or(Malformed)?) };
        let target = path.iter().try_fold(&mut *document, child).ok_or(Malformed)?;
        match (operation, target, last, value) {
            (REPLACE, target, _, Some(value)) => *target = value,
            (INSERT, Json::Object(members), Some(Leg::Member(key)), Some(value)) => {
                members.retain(|(known, _)| *known != key);
                members.insert(
                    members.partition_point(|(known, _)| (known.len(), known) < (key.len(), &key)),
                    (key, value),
                );
            }
            (INSERT, Json::Array(items), Some(leg), Some(value)) => {
                items.insert(index(&leg, items.len()).unwrap_or(0).min(items.len()), value)
            }
            (REMOVE, Json::Object(members), Some(Leg::Member(key)), _) => members.retain(|(known, _)| *known != key),
            (REMOVE, Json::Array(items), Some(leg), _) => {
                drop(items.remove(index(&leg, items.len()).filter(|index| *index < items.len()).ok_or(Malformed)?))
            }
            _ => return Err(Malformed),
        }
    }
    Ok(())
}

fn child<'a>(parent: &'a mut Json, leg: &Leg) -> Option<&'a mut Json> {
    match (parent, leg) {
        (Json::Object(members), Leg::Member(key)) => {
            members.iter_mut().find(|(known, _)| known == key).map(|(_, value)| value)
        }
        (Json::Array(items), leg) => index(leg, items.len()).and_then(|index| items.get_mut(index)),
        // Anything else counts as an array of itself.
        (other, leg) => (index(leg, 1) == Some(0)).then_some(other),
    }
}

fn index(leg: &Leg, length: usize) -> Option<usize> {
    match leg {
        Leg::Member(_) => None,
        Leg::Cell(index) => Some(*index),
        Leg::FromEnd(back) => length.checked_sub(1)?.checked_sub(*back),
    }
}
