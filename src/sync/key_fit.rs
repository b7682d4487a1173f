//! Whether a column of a target's key keeps distinct all values that are distinct in the source's key.
//!
//! Where only certain values could collide, the job runs, and a [`KeyGuard`] rejects those values.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;

use super::shape::IndexColumn;
use super::sink::{Described, DescribedColumn};
use crate::error::{Error, Result};
use crate::types::{ColumnType, MySqlColumn, TableName, TextKind, TextType, cast_exactly};

/// Types that pad, round or normalize a value of another type.
const NORMALIZING_TYPES: [&str; 5] = ["binary(", "set(", "json", "float(", "double("];
/// Types that remove trailing spaces.
const TRIMMING_TYPES: [&str; 3] = ["char(", "character(", "enum("];

/// A column of a target's key.
#[derive(Clone, PartialEq)]
pub(super) struct KeyColumn {
    pub(super) column: DescribedColumn,
    prefix: Option<u32>,
}

/// A condition that each value of a key column must meet.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct KeyGuard {
    column: String,
    condition: Condition,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Condition {
    NoTrailingSpace,
    LowercaseUuid,
}

impl KeyColumn {
    pub(super) fn from_key(table: &Described, key: &[IndexColumn]) -> Vec<Self> {
        let to_column =
            |part: &IndexColumn| Some(Self { column: table.column(&part.name)?.clone(), prefix: part.prefix });
        key.iter().filter_map(to_column).collect()
    }

    /// Returns the guard that the values of `source` require, or why they can collide and how to prevent that.
    pub(super) fn check(&self, source: &MySqlColumn, source_prefix: Option<u32>) -> Result<Option<KeyGuard>, String> {
        let to_message = |reason: String| {
            format!(
                "its key column `{}` could merge distinct values of the source's `{}` ({}): {reason}",
                self.column.name, source.name, source.declared_type
            )
        };
        self.check_type(source, source_prefix).map_err(to_message)?;
        let ColumnType::Text(text) = &source.column_type else { return Ok(None) };
        let condition = self.check_text(source, text).map_err(to_message)?;
        Ok(condition.map(|condition| KeyGuard { column: self.column.name.clone(), condition }))
    }

    fn check_type(&self, source: &MySqlColumn, source_prefix: Option<u32>) -> Result<(), String> {
        let target = &self.column;
        let source_length = match &source.column_type {
            ColumnType::Text(text) => text.max_chars,
            ColumnType::Binary { max_bytes } => *max_bytes,
            _ => u64::MAX,
        };
        if let Some(prefix) = self.prefix
            && u64::from(prefix) < source_prefix.map_or(source_length, u64::from)
        {
            return Err(format!("it indexes only a prefix of length {prefix}, so index the whole column"));
        }
        let is_normalized = target.reshaping.as_ref().is_some_and(|declared| {
            *declared != source.declared_type && NORMALIZING_TYPES.iter().any(|name| declared.starts_with(name))
        });
        let loses_seconds = target.data_type.is_temporal() && target.digits < source.column_type.second_digits();
        if is_normalized || loses_seconds || loses_precision(&source.column_type.arrow(), &target.data_type) {
            return Err("its type rounds or pads them, so give it the source's type".to_owned());
        }
        Ok(())
    }

    fn check_text(&self, source: &MySqlColumn, text: &TextType) -> Result<Option<Condition>, String> {
        let target = &self.column;
        if target.is_uuid {
            return Ok((!source.ignores_case()).then_some(Condition::LowercaseUuid));
        }
        if let Some(collation) = &target.collation
            && !keeps_distinct(collation, &text.collation)
        {
            return Err(format!(
                "its collation is {collation}, so change that to the source's {}, or to a binary one",
                text.collation
            ));
        }
        let may_end_with_space = text.kind == TextKind::Plain && !source.declared_type.starts_with("char(");
        let is_trimmed = target.max_chars.is_some_and(|length| length < text.max_chars)
            || target.reshaping.iter().any(|declared| TRIMMING_TYPES.iter().any(|name| declared.starts_with(name)));
        let is_padded = is_no_pad(&text.collation) && target.collation.as_deref().is_some_and(|name| !is_no_pad(name));
        Ok((may_end_with_space && (is_trimmed || is_padded)).then_some(Condition::NoTrailingSpace))
    }
}

impl KeyGuard {
    /// Fails if a row has a value that could collide with another. The batch has the target's column names.
    pub(super) fn check(&self, table: &TableName, batch: &RecordBatch) -> Result<()> {
        let Some(array) = batch.column_by_name(&self.column) else { return Ok(()) };
        let array = cast_exactly(array, &DataType::Utf8View)?;
        let mut values = array.as_string_view().iter().flatten();
        let message = match self.condition {
            Condition::NoTrailingSpace if values.any(|value| value.ends_with(' ')) => {
                "the value ends with a space, which the target's key ignores and the source's does not; remove the \
                 space in the source, or use a target column that keeps it, such as VARCHAR with a NO PAD collation"
            }
            Condition::LowercaseUuid if values.any(|value| value.len() != 36 || value.contains(char::is_uppercase)) => {
                "the value is not a lowercase UUID with hyphens, and the target's key would merge it with that one; \
                 correct it in the source, or change the target column to text"
            }
            _ => return Ok(()),
        };
        Err(Error::Column { table: table.quoted(), column: self.column.clone(), problem: message.to_owned() })
    }
}

fn loses_precision(source: &DataType, target: &DataType) -> bool {
    let get_scale = |data_type: &DataType| match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    match (source, target) {
        (DataType::Float64, DataType::Float32) | (DataType::Timestamp(..), DataType::Date32) => true,
        _ if source.is_floating() => get_scale(target).is_some(),
        _ => get_scale(source).zip(get_scale(target)).is_some_and(|(source, target)| target < source),
    }
}

fn is_no_pad(collation: &str) -> bool {
    collation.contains("_0900_")
}

/// Whether strings that differ under `source` also differ under `target`, apart from trailing spaces.
/// An empty `source` is not known yet, and is checked once it is.
fn keeps_distinct(target: &str, source: &str) -> bool {
    // `utf8mb4` extends `utf8mb3` with the same weights.
    let [target, source] = [target, source].map(|name| {
        ["utf8_", "utf8mb3_", "utf8mb4_"].iter().find_map(|charset| name.strip_prefix(charset)).unwrap_or(name)
    });
    source.is_empty()
        || target == source
        || target.rsplit('_').next() == Some("bin")
        || matches!((source, target), ("0900_ai_ci", "0900_as_ci") | ("0900_ai_ci" | "0900_as_ci", "0900_as_cs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_equal_or_finer_collations_keep_keys_distinct() {
        for (source, target, expected) in [
            ("utf8mb4_general_ci", "utf8mb4_0900_ai_ci", false),
            ("utf8mb4_0900_ai_ci", "utf8mb4_general_ci", false),
            ("utf8mb4_bin", "utf8mb4_0900_as_cs", false),
            ("latin1_general_ci", "utf8mb4_general_ci", false),
            ("utf8_general_ci", "utf8mb4_general_ci", true),
            ("latin1_swedish_ci", "utf8mb4_bin", true),
            ("utf8mb4_0900_ai_ci", "utf8mb4_0900_as_cs", true),
        ] {
            assert_eq!(keeps_distinct(target, source), expected, "{source} to {target}");
        }
    }
}
