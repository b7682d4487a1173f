//! The only place where a name or a value becomes SQL text.
//!
//! The literals of queries contain no backslash, so that what `EXPLAIN` shows means the same under every `sql_mode`.

use std::fmt::Write;

pub(crate) fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(crate) fn table(database: &str, table: &str) -> String {
    format!("{}.{}", identifier(database), identifier(table))
}

/// A `utf8mb4` string.
pub(crate) fn text(value: &str) -> String {
    if value.contains(|c: char| c == '\\' || c.is_control()) {
        hexadecimal("_utf8mb4", value.as_bytes())
    } else {
        format!("'{}'", value.replace('\'', "''"))
    }
}

/// With its character set named, since 5.7 takes a bare `x'41'` for a number when it folds constants.
pub(crate) fn bytes(value: &[u8]) -> String {
    hexadecimal("_binary", value)
}

fn hexadecimal(introducer: &str, value: &[u8]) -> String {
    let mut literal = format!("{introducer} x'");
    literal.reserve(2 * value.len() + 1);
    for byte in value {
        let _ = write!(literal, "{byte:02x}");
    }
    literal.push('\'');
    literal
}

/// The bytes that the digits of a hexadecimal literal stand for.
pub(crate) fn from_hexadecimal(digits: &str) -> Option<Vec<u8>> {
    digits.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok()).collect()
}

/// Appends a string for a bulk write, where hexadecimal would double its size. Our sessions have backslash escapes on.
pub(crate) fn append_string(out: &mut Vec<u8>, value: &[u8]) {
    out.push(b'\'');
    append_escaped(out, value, |byte| matches!(byte, b'\\' | b'\''));
    out.push(b'\'');
}

/// As [`append_string`], for the places in DDL that take no other form of literal.
pub(crate) fn plain_text(value: &str) -> String {
    let mut literal = Vec::new();
    append_string(&mut literal, value.as_bytes());
    String::from_utf8_lossy(&literal).into_owned()
}

/// Appends a field of a file for `LOAD DATA`, which has tabs between its fields and a line for each row.
pub(crate) fn append_field(out: &mut Vec<u8>, value: &[u8]) {
    append_escaped(out, value, |byte| matches!(byte, b'\\' | b'\t' | b'\n'));
}

#[inline]
fn append_escaped(out: &mut Vec<u8>, mut value: &[u8], is_special: impl Fn(u8) -> bool) {
    while let Some(place) = value.iter().position(|byte| is_special(*byte)) {
        out.extend_from_slice(&value[..place]);
        out.extend_from_slice(&[b'\\', value[place]]);
        value = &value[place + 1..];
    }
    out.extend_from_slice(value);
}

/// The items, separated by commas.
pub(crate) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<T> = items.into_iter().collect();
    items.iter().map(T::as_ref).collect::<Vec<_>>().join(", ")
}

/// A statement, with its semicolon, that waits for the table's metadata lock and reads no row.
pub(crate) fn to_open_statement(quoted_table: &str) -> String {
    format!("DO (SELECT 1 FROM {quoted_table} LIMIT 0);")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(table("a.b", "c`; DROP"), "`a.b`.`c``; DROP`");
        assert_eq!(text("it's"), "'it''s'");
        assert_eq!(text("\\'\0"), "_utf8mb4 x'5c2700'");
    }
}
