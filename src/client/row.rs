//! A row of a small result in the text protocol, such as metadata.

use std::str::FromStr;

use mysql_async::{Row, Value};

#[derive(Debug)]
pub(crate) struct TextRow(pub(super) Row);

impl TextRow {
    /// `None` for NULL.
    pub(crate) fn bytes(&self, index: usize) -> Option<&[u8]> {
        match self.0.as_ref(index)? {
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub(crate) fn optional_text(&self, index: usize) -> Option<String> {
        self.bytes(index).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    /// Empty for NULL.
    pub(crate) fn text(&self, index: usize) -> String {
        self.optional_text(index).unwrap_or_default()
    }

    pub(crate) fn number<T: FromStr>(&self, index: usize) -> Option<T> {
        std::str::from_utf8(self.bytes(index)?).ok()?.parse().ok()
    }

    /// The index of a column. For an unknown name it is past the end, where every value is NULL.
    pub(crate) fn column(&self, name: &str) -> usize {
        let columns = self.0.columns_ref();
        columns.iter().position(|column| column.name_ref() == name.as_bytes()).unwrap_or(columns.len())
    }
}
