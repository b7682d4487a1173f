//! How InnoDB matches and copies the text in one column of a foreign key.
//!
//! It works on the stored forms, in which a `CHAR` is padded with spaces. That shows where only one of the two columns
//! is a `CHAR`.

use crate::types::{ColumnType, MySqlColumn, TextKind, TextType};

pub(super) struct TextKey {
    pub(super) text_type: TextType,
    /// The declared length of each column that is a `CHAR`.
    parent_char_length: Option<usize>,
    child_char_length: Option<usize>,
}

impl TextKey {
    /// Returns `None` if a child matches only a parent with the same bytes.
    pub(super) fn new(parent: &MySqlColumn, child: &MySqlColumn) -> Option<Self> {
        let (ColumnType::Text(parent_type), ColumnType::Text(child_type)) = (&parent.column_type, &child.column_type)
        else {
            return None;
        };
        let get_char_length = |column: &MySqlColumn, text_type: &TextType| {
            column.declared_type.starts_with("char").then_some(text_type.max_chars as usize)
        };
        let key = Self {
            text_type: if child_type.collation.is_empty() { parent_type } else { child_type }.clone(),
            parent_char_length: get_char_length(parent, parent_type),
            child_char_length: get_char_length(child, child_type),
        };
        let compares_bytes = matches!(key.text_type.collation.as_str(), "binary" | "utf8mb4_0900_bin");
        let is_exact = child_type.kind != TextKind::Plain || (compares_bytes && !key.has_mixed_padding());
        (!is_exact).then_some(key)
    }

    pub(super) fn has_mixed_padding(&self) -> bool {
        self.parent_char_length.is_some() != self.child_char_length.is_some()
    }

    /// The form of a child's value that is compared with the parent's value.
    pub(super) fn to_compared_value(&self, child_value: &str) -> String {
        match self.parent_char_length {
            Some(_) => child_value.trim_end_matches(' ').to_owned(),
            None => self.pad(child_value, self.child_char_length),
        }
    }

    /// The value that `ON UPDATE CASCADE` gives a child.
    pub(super) fn to_child_value(&self, parent_value: &str) -> String {
        match self.child_char_length {
            Some(_) => parent_value.trim_end_matches(' ').to_owned(),
            None => self.pad(parent_value, self.parent_char_length),
        }
    }

    /// A `CHAR(n)` in a variable-width character set is padded to n bytes, not to n characters.
    fn pad(&self, value: &str, char_length: Option<usize>) -> String {
        let stored_length = match self.text_type.charset.as_str() {
            "utf8" | "utf8mb3" | "utf8mb4" => value.len(),
            "big5" | "cp932" | "eucjpms" | "euckr" | "gb18030" | "gb2312" | "gbk" | "sjis" | "ujis" => {
                value.chars().map(|character| if character.is_ascii() { 1 } else { 2 }).sum()
            }
            _ => value.chars().count(),
        };
        format!("{value}{}", " ".repeat(char_length.unwrap_or(0).saturating_sub(stored_length)))
    }
}
