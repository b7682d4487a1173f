//! JSON whose numbers the server would change in reading it: it takes the decimal `1.50` for the double `1.5`, and
//! may miss the last bit of a long double. Such a document is built by an expression instead, as is one with
//! [typed values](super::json_types).

use super::json_types::{TYPED_DOCUMENT, TYPED_VALUE, build_typed_value};
use crate::client::quote;

/// So many digits survive the server's parser.
const SAFE_DIGITS: usize = 15;

/// The tokens of a document as the server prints it.
pub(super) fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start();
        let (bytes, mut is_escaped) = (text.as_bytes(), false);
        let length = match bytes.first()? {
            b'"' => {
                let is_end = |byte: &u8| {
                    let is_end = !is_escaped && *byte == b'"';
                    is_escaped = !is_escaped && *byte == b'\\';
                    is_end
                };
                bytes[1..].iter().position(is_end)? + 2
            }
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            byte if char::from(*byte) == TYPED_VALUE => 1,
            _ => bytes.iter().position(|byte| b",]} ".contains(byte)).unwrap_or(bytes.len()),
        };
        let token;
        (token, text) = text.split_at_checked(length)?;
        Some(token)
    })
}

/// The SQL for a number that its own text does not bring back.
fn exact_number(token: &str) -> Option<String> {
    let is_number = token.bytes().all(|byte| byte.is_ascii_digit() || b"-+.e".contains(&byte));
    if !is_number || token.parse::<i64>().is_ok() || token.parse::<u64>().is_ok() {
        return None;
    }
    let double: f64 = token.parse().ok()?;
    let is_double = token.contains('e') || token.strip_suffix(".0").unwrap_or(token) == double.to_string();
    match is_double {
        true => (token.len() > SAFE_DIGITS || token.contains('e')).then(|| format!("{double:e}")),
        false => Some(token.to_owned()),
    }
}

pub(crate) fn needs_expression(document: &str) -> bool {
    document.starts_with(TYPED_DOCUMENT) || tokens(document).any(|token| exact_number(token).is_some())
}

pub(crate) fn expression(document: &str, mysql_version: (u16, u16, u16)) -> String {
    let document = document.strip_prefix(TYPED_DOCUMENT).unwrap_or(document);
    let (mut sql, mut tokens) = (String::new(), tokens(document).peekable());
    while let Some(token) = tokens.next() {
        let parsed = || format!("CAST({} AS JSON)", quote::text(token));
        sql += &match token {
            "{" => "JSON_OBJECT(".to_owned(),
            "[" => "JSON_ARRAY(".to_owned(),
            "}" | "]" => ")".to_owned(),
            "," | ":" => ",".to_owned(),
            // Without an expression for it, the next token is written as a string.
            _ if token.starts_with(TYPED_VALUE) => {
                let typed = tokens.peek().and_then(|value| build_typed_value(value, mysql_version));
                typed.inspect(|_| _ = tokens.next()).unwrap_or_default()
            }
            _ if tokens.peek() == Some(&":") => format!("JSON_UNQUOTE({})", parsed()),
            _ => exact_number(token).map_or_else(parsed, |number| format!("CAST({number} AS JSON)")),
        };
    }
    sql
}
