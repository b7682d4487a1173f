//! MySQL's packed decimal: groups of nine digits in four bytes, with a shorter group at each outer end.

use crate::cdc::bytes::{Malformed, Read, big_endian, take};

const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

const POWERS_OF_TEN: [i64; 10] =
    [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, 1_000_000_000];

pub(super) fn stored_size(precision: usize, scale: usize) -> usize {
    [precision.saturating_sub(scale), scale].iter().map(|digits| digits / 9 * 4 + GROUP_BYTES[digits % 9]).sum()
}

/// Up to this precision, the digits fit an `i64`.
pub(super) const MAX_SHORT_DIGITS: usize = 18;

/// Whether the number is negative, and a reader of its next group of so many digits.
#[inline]
fn groups(mut stored: &[u8]) -> Read<(bool, impl FnMut(usize) -> Read<u64>)> {
    // The top bit is set for a number that is not negative. A negative one has all its bits flipped.
    let is_negative = stored.first().ok_or(Malformed)? & 0x80 == 0;
    let mut is_first = true;
    let group = move |digits: usize| {
        let bytes = take(&mut stored, GROUP_BYTES[digits])?;
        let bits = 8 * bytes.len();
        let sign = if bits > 0 && std::mem::take(&mut is_first) { 1 << (bits - 1) } else { 0 };
        Ok(big_endian(bytes) ^ sign ^ if is_negative { (1 << bits) - 1 } else { 0 })
    };
    Ok((is_negative, group))
}

/// The digits in each group of a short decimal.
pub(super) fn group_sizes(precision: usize, scale: usize) -> Vec<usize> {
    let whole = precision.saturating_sub(scale);
    let sizes = [whole % 9].into_iter().chain(std::iter::repeat_n(9, whole / 9 + scale / 9)).chain([scale % 9]);
    sizes.filter(|digits| *digits > 0).collect()
}

#[inline]
pub(super) fn unscaled(stored: &[u8], sizes: &[usize]) -> Read<i64> {
    let (is_negative, mut group) = groups(stored)?;
    let mut number = 0_i64;
    for &digits in sizes {
        number = number * POWERS_OF_TEN[digits]
            + Some(group(digits)?.cast_signed()).filter(|group| *group < POWERS_OF_TEN[digits]).ok_or(Malformed)?;
    }
    Ok(if is_negative { -number } else { number })
}

/// Appends the number as the server prints it.
#[inline]
pub(super) fn append_text(out: &mut Vec<u8>, stored: &[u8], precision: usize, scale: usize) -> Read<()> {
    let (is_negative, mut group) = groups(stored)?;
    let push = |out: &mut Vec<u8>, value: u64, width: usize| {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(value).as_bytes();
        out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
        out.extend_from_slice(digits);
    };

    out.extend(is_negative.then_some(b'-'));
    let (whole, start) = (precision.checked_sub(scale).ok_or(Malformed)?, out.len());
    for digits in Some(whole % 9).filter(|digits| *digits > 0).into_iter().chain(std::iter::repeat_n(9, whole / 9)) {
        match group(digits)? {
            0 if out.len() == start => {}
            value => push(out, value, if out.len() == start { 0 } else { digits }),
        }
    }
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    for digits in std::iter::repeat_n(9, scale / 9).chain(Some(scale % 9).filter(|digits| *digits > 0)) {
        push(out, group(digits)?, digits);
    }
    Ok(())
}
