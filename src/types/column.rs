//! A column of a table or view.

use datafusion::arrow::datatypes::Field;

use serde::{Deserialize, Serialize};

use super::{ColumnType, TextKind};
use crate::client::quote;
use crate::options::MySqlOptions;

/// Ends the comment of a `VARBINARY` column that holds UTF-8 text.
pub(crate) const BINARY_TEXT_MARKER: &str = "[utf8mb4 text]";

/// A column as the server describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MySqlColumn {
    pub(crate) name: String,
    pub(crate) declared_type: String,
    pub(crate) column_type: ColumnType,
    pub(crate) nullable: bool,
    pub(crate) default: Option<ColumnDefault>,
    pub(crate) extra: String,
    pub(crate) comment: String,
    /// The reference system that a spatial column demands, or 0.
    pub(crate) srid: u32,
}

/// What the server stores in a column that an `INSERT` leaves out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ColumnDefault {
    /// A value, as text. Bytes are written `0x00FF`.
    Value(String),
    /// An expression such as `CURRENT_TIMESTAMP`, in MySQL's SQL.
    Expression(String),
    /// A value that the server's metadata garbles, and that it gives in no other way while the table is empty.
    Unreadable,
}

impl MySqlColumn {
    /// The limit of a `TEXT` is in bytes, and that of a `VARCHAR` in characters.
    pub(crate) fn is_limited_in_utf8_bytes(&self) -> bool {
        matches!(&self.column_type, ColumnType::Text(text) if text.charset.starts_with("utf8"))
            && self.declared_type.ends_with("text")
    }

    /// The column's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type in MySQL's words, such as `int unsigned` or `varchar(20)`.
    pub fn mysql_type(&self) -> &str {
        &self.declared_type
    }

    /// Whether the server allows NULL. The Arrow field of a date is nullable even if not.
    pub fn is_nullable(&self) -> bool {
        self.nullable
    }

    /// The default, unless it is NULL or there is none.
    pub fn default(&self) -> Option<&ColumnDefault> {
        self.default.as_ref()
    }

    /// Further traits in MySQL's words, such as `auto_increment` or `VIRTUAL GENERATED`.
    pub fn extra(&self) -> &str {
        &self.extra
    }

    /// The comment, which may be empty.
    pub fn comment(&self) -> &str {
        &self.comment
    }

    /// The type that a column in the lossless form has under these options.
    pub(crate) fn as_read(&self, options: &MySqlOptions) -> ColumnType {
        match self.column_type {
            ColumnType::Integer { .. } if options.tinyint1_as_boolean && self.declared_type == "tinyint(1)" => {
                ColumnType::Flag
            }
            ColumnType::Time { digits, .. } => ColumnType::Time { digits, of_day: options.time_as_time64 },
            _ => self.column_type.clone(),
        }
    }

    /// The character set of a text. 5.7 calls `utf8mb3` `utf8`.
    pub(crate) fn charset(&self) -> Option<&str> {
        let ColumnType::Text(text) = &self.column_type else { return None };
        Some(if text.charset == "utf8" { "utf8mb3" } else { &text.charset })
    }

    /// Whether the server takes texts in other letter case for the same value. So do all default collations.
    pub(crate) fn ignores_case(&self) -> bool {
        matches!(&self.column_type, ColumnType::Text(text) if text.collation.is_empty() || text.collation.ends_with("_ci"))
    }

    /// Whether its type can have no literal for a default, and is indexed only by a prefix.
    pub(crate) fn is_long(&self) -> bool {
        let kind = self.declared_type.split(['(', ' ']).next().unwrap_or_default();
        kind.ends_with("text") || kind.ends_with("blob") || kind == "json" || self.column_type == ColumnType::Geometry
    }

    /// Whether it is a text key stored as bytes, for a server on which every collation ignores trailing spaces.
    pub(crate) fn is_binary_text(&self) -> bool {
        matches!(self.column_type, ColumnType::Binary { .. }) && self.comment.ends_with(BINARY_TEXT_MARKER)
    }

    pub(crate) fn is_generated(&self) -> bool {
        self.extra.contains("GENERATED")
    }

    /// Whether a new row must be given a value for it.
    pub(crate) fn is_required(&self) -> bool {
        let is_enum = matches!(&self.column_type, ColumnType::Text(text) if text.kind == TextKind::Enum);
        !(self.nullable
            || self.default.is_some()
            || is_enum
            || self.is_generated()
            || self.extra.contains("auto_increment"))
    }

    pub(crate) fn field(&self) -> Field {
        self.column_type.field(&self.name, self.nullable)
    }

    pub(crate) fn quoted(&self) -> String {
        quote::identifier(&self.name)
    }

    /// What to select in order to read the column.
    pub(crate) fn selected(&self) -> String {
        match self.column_type {
            // Bare, a BIT arrives as bytes, and as digits once it has passed through a temporary table.
            ColumnType::Bit { .. } => format!("CAST({} AS UNSIGNED)", self.quoted()),
            _ => self.quoted(),
        }
    }
}

/// Whether two names of columns differ at most in letter case.
pub(crate) fn same_name(first: &str, second: &str) -> bool {
    match first.is_ascii() && second.is_ascii() {
        true => first.eq_ignore_ascii_case(second),
        false => first.chars().flat_map(char::to_lowercase).eq(second.chars().flat_map(char::to_lowercase)),
    }
}
