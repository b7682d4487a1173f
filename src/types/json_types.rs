//! Dates, times and blobs inside JSON documents, which print as strings but are not strings.
//!
//! A sync job to MySQL carries a document that has such values as [`TYPED_DOCUMENT`] followed by its text, with
//! [`TYPED_VALUE`] before each of them. Printed JSON has no control characters, so neither can occur in it.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use regex::Regex;

use super::json_literal::tokens;
use super::json_path::{Leg, parse_path};
use crate::client::quote;

pub(crate) const TYPED_DOCUMENT: &str = "\0\u{1}typed JSON\u{1}";
pub(crate) const TYPED_VALUE: char = '\u{1}';
/// It precedes the text of a selected document, and the paths of its real strings.
const SEPARATOR: char = '\u{2}';

static PRINTED_VALUE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let (date, time) = (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", r"[0-9]{2,3}:[0-9]{2}:[0-9]{2}\.[0-9]{6}");
    let blob = r"base64:type(?<type>[0-9]+):(?<data>[A-Za-z0-9+/=\\]*)";
    Regex::new(&format!(r#"^"(?:(?<date>{date})|(?<datetime>{date} {time})|(?<time>-?{time})|{blob})"$"#)).ok()
});

/// What to select for a JSON column, as the input of [`mark_selected`]. A document equals its parsed text unless it
/// has typed values, and `JSON_SEARCH` finds only real strings.
pub(crate) fn build_selection(column: &str) -> String {
    let separator = quote::text(&SEPARATOR.to_string());
    // MySQL 5.7 prints Base64 with raw line feeds, which its parser rejects.
    let text = format!("REPLACE(CAST({column} AS CHAR), {}, '')", quote::text("\n"));
    format!(
        "COALESCE(IF({column} = CAST({text} AS JSON), NULL, \
         CONCAT({separator}, {column}, {separator}, IFNULL(JSON_SEARCH({column}, 'all', '%'), '[]'))), {column})"
    )
}

/// Returns `None` for a plain document.
pub(super) fn mark_selected(selected: &[u8]) -> Option<String> {
    let selected = str::from_utf8(selected.strip_prefix(&[SEPARATOR as u8])?).ok()?;
    let (document, paths) = selected.split_once(SEPARATOR)?;
    let paths = tokens(paths).filter_map(|token| serde_json::from_str::<String>(token).ok());
    let strings: HashSet<Vec<Leg>> = paths.filter_map(|path| parse_path(&path)).collect();

    let (mut marked, mut path, mut tokens) = (String::new(), Vec::new(), tokens(document).peekable());
    while let Some(token) = tokens.next() {
        match (token, path.last_mut()) {
            ("{", _) => path.push(Leg::Member(String::new())),
            ("[", _) => path.push(Leg::Cell(0)),
            ("}" | "]", _) => drop(path.pop()),
            (",", Some(Leg::Cell(index))) => *index += 1,
            (_, Some(Leg::Member(key))) if tokens.peek() == Some(&":") => {
                *key = serde_json::from_str(token).unwrap_or_default()
            }
            _ => marked.extend((token.starts_with('"') && !strings.contains(&path)).then_some(TYPED_VALUE)),
        }
        marked.push_str(token);
        marked.extend(matches!(token, "," | ":").then_some(' '));
    }
    // A long number may also differ from its parsed text.
    Some(if marked.contains(TYPED_VALUE) { format!("{TYPED_DOCUMENT}{marked}") } else { marked })
}

/// The text as the server prints it.
pub(crate) fn remove_marks(document: &str) -> Cow<'_, str> {
    document.strip_prefix(TYPED_DOCUMENT).map_or(Cow::Borrowed(document), |text| text.replace(TYPED_VALUE, "").into())
}

/// The JSON expression for a typed value that prints as `token`, or `None` if this server has none.
pub(super) fn build_typed_value(token: &str, mysql_version: (u16, u16, u16)) -> Option<String> {
    let parts = PRINTED_VALUE.as_ref()?.captures(token)?;
    let cast = |name: &str, data_type: &str| {
        Some(format!("CAST(CAST({} AS {data_type}) AS JSON)", quote::text(parts.name(name)?.as_str())))
    };
    if let Some(time) = parts.name("time") {
        // Older servers reduce a TIME to one day when they convert it to JSON.
        let hours: u32 = time.as_str().trim_start_matches('-').split(':').next()?.parse().ok()?;
        return cast("time", "TIME(6)").filter(|_| hours < 24 || mysql_version >= (9, 6, 0));
    }
    let build_blob = || {
        let data = STANDARD.decode(parts.name("data")?.as_str().replace("\\n", "")).ok()?;
        build_blob(parts.name("type")?.as_str().parse().ok()?, &data, mysql_version >= (8, 0, 4))
    };
    cast("date", "DATE").or_else(|| cast("datetime", "DATETIME(6)")).or_else(build_blob)
}

/// A blob keeps the protocol's code for the type of the column or expression that it came from.
fn build_blob(type_code: u8, data: &[u8], has_json_table: bool) -> Option<String> {
    let bytes = quote::bytes(data);
    let from_column = |data_type: &str, value: &str| {
        let table = format!("JSON_TABLE(JSON_ARRAY({value}), '$[*]' COLUMNS (v {data_type} PATH '$'))");
        has_json_table.then(|| format!("(SELECT CAST(v AS JSON) FROM {table} AS typed)"))
    };
    let with_max_length = |length: u32| format!("IF(TRUE, {bytes}, CAST('' AS BINARY({length})))");
    let value = match type_code {
        15 => bytes,
        16 if has_json_table => {
            let bits = data.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte));
            let is_bit_column = (1..=8).contains(&data.len());
            return from_column(&format!("BIT({})", 8 * data.len()), &bits.to_string()).filter(|_| is_bit_column);
        }
        16 => bytes.trim_start_matches("_binary ").to_owned(),
        249 => return from_column("TINYBLOB", &bytes),
        250 => with_max_length(1 << 16),
        251 => with_max_length(1 << 24),
        252 => {
            let table = format!("(SELECT {} AS v LIMIT 1)", with_max_length(u16::MAX.into()));
            return Some(format!("(SELECT CAST(v AS JSON) FROM {table} AS typed)"));
        }
        253 if !has_json_table => format!("CAST({bytes} AS BINARY)"),
        254 if data.len() <= 255 => return from_column(&format!("BINARY({})", data.len()), &bytes),
        _ => return None,
    };
    Some(format!("CAST({value} AS JSON)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_strings_that_the_server_does_not_list_are_marked() {
        let document = r#"{"": "2020-01-02", "a b": [1, "2020-01-02", {"c": "2020-01-02"}], "d": "x, y"}"#;
        let selected = format!("{SEPARATOR}{document}{SEPARATOR}{}", r#"["$.", "$.\"a b\"[1]", "$.d"]"#);
        let marked = mark_selected(selected.as_bytes()).unwrap();
        assert_eq!(marked, format!("{TYPED_DOCUMENT}{}", document.replace(r#""c": "#, "\"c\": \u{1}")));
        assert_eq!(remove_marks(&marked), document);
        assert_eq!(mark_selected(document.as_bytes()), None);
    }
}
