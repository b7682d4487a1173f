//! Reads the binlog's encodings from the front of a slice. Nothing here panics, whatever the bytes.

use crate::error::Error;

#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

pub(super) type Read<T> = Result<T, Malformed>;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::binlog("an event is malformed", "check the binlog with mysqlbinlog, and start from a new snapshot")
    }
}

#[inline]
pub(super) fn take<'a>(data: &mut &'a [u8], length: usize) -> Read<&'a [u8]> {
    data.split_off(..length).ok_or(Malformed)
}

#[inline]
pub(super) fn take_byte(data: &mut &[u8]) -> Read<u8> {
    data.split_off_first().copied().ok_or(Malformed)
}

#[inline]
pub(super) fn take_number(data: &mut &[u8], length: usize) -> Read<usize> {
    take(data, length).map(|bytes| little_endian(bytes) as usize)
}

/// MySQL's length-encoded integer.
pub(super) fn take_packed(data: &mut &[u8]) -> Read<usize> {
    match take_byte(data)? {
        small @ ..=250 => Ok(small.into()),
        252 => take_number(data, 2),
        253 => take_number(data, 3),
        254 => take_number(data, 8),
        _ => Err(Malformed),
    }
}

pub(super) fn take_packed_bytes<'a>(data: &mut &'a [u8]) -> Read<&'a [u8]> {
    let length = take_packed(data)?;
    take(data, length)
}

pub(super) fn take_null_terminated<'a>(data: &mut &'a [u8]) -> Read<&'a [u8]> {
    let length = data.iter().position(|byte| *byte == 0).ok_or(Malformed)?;
    Ok(&take(data, length + 1)?[..length])
}

#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c] => u32::from_le_bytes([a, b, c, 0]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)),
    }
}

#[inline]
pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

#[inline]
pub(super) fn bit(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}
