//! One column of a table's schema, and whether DDL may change its values.

use serde::{Deserialize, Serialize};

use super::ddl::{Alteration, ColumnDefinition, Effect, Fill, label_list, labels_of};
use crate::types::{ColumnDefault, ColumnType, MySqlColumn, TextKind, TextType, same_name};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Column {
    /// Stays the same when the column is renamed or moved.
    pub(crate) id: usize,
    pub(crate) definition: MySqlColumn,
    /// Of an `ENUM` or a `SET`. `None` for one that the server's metadata may have garbled.
    pub(super) labels: Vec<Option<String>>,
    /// What the rows that existed got when it was added.
    #[serde(skip)]
    pub(crate) fill: Fill,
    /// The identifiers in the expression of a generated column. `None` also if they are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) inputs: Option<Vec<String>>,
    /// Whether it is generated, and the last `ALTER TABLE` may have changed its results.
    #[serde(skip)]
    pub(super) is_recomputed: bool,
}

impl Column {
    /// The definition with what the server's metadata garbles put right, as far as that is known.
    pub(crate) fn ungarbled(&self) -> MySqlColumn {
        let mut column = self.definition.clone();
        column.default.take_if(|default| *default == ColumnDefault::Unreadable);
        if let Some((kind, _)) = column.declared_type.split_once('(').filter(|_| !self.labels.is_empty()) {
            let garbled = labels_of(&column.declared_type).unwrap_or_default();
            let labels = self.labels.iter().zip(garbled).map(|(known, garbled)| known.clone().unwrap_or(garbled));
            column.declared_type = format!("{kind}{}", label_list(&labels.collect::<Vec<_>>()));
        }
        column
    }

    pub(crate) fn is_generated(&self) -> bool {
        self.inputs.is_some() || self.definition.is_generated()
    }

    /// Whether a target that converts the column to the type of `new` by itself may store other values than a
    /// snapshot would, although MySQL keeps them. Without a key, a row is deleted by all its stored values.
    pub(super) fn is_converted_inexactly(&self, new: &Self, has_key: bool) -> bool {
        use ColumnType::{Decimal, Integer, Text};
        const MAX_NATIVE_PRECISION: u8 = 38;
        match (&self.definition.column_type, &new.definition.column_type) {
            // PostgreSQL formats JSON in its own way.
            (Text(old), Text(new)) => old.kind == TextKind::Json && new.kind != TextKind::Json,
            (Integer { .. }, Integer { .. }) => false,
            (old, new) if old.arrow() == new.arrow() => false,
            // Delta Lake stores a wider decimal as text, which shows its scale.
            (_, Decimal { precision, .. }) if *precision > MAX_NATIVE_PRECISION => true,
            _ => !has_key,
        }
    }

    /// Whether the statement, which makes it that column, may change its values. The binlog would not show that.
    pub(super) fn is_changed_by(&self, effect: &Effect, new: &Self) -> bool {
        new.is_recomputed || !self.keeps_values_as(new) || self.is_rewritten_by(effect, new)
    }

    /// Whether changing the column to this leaves every value as it reads.
    fn keeps_values_as(&self, new: &Self) -> bool {
        use ColumnType::{Binary, Date, DateTime, Decimal, Float, Integer, Text, Time, Timestamp};
        let (from, to) = (&self.definition, &new.definition);
        let is_new_kind = |fixed: &str| to.declared_type.starts_with(fixed) && !from.declared_type.starts_with(fixed);
        match (&from.column_type, &to.column_type) {
            (DateTime { digits: old }, DateTime { digits: new })
            | (Timestamp { digits: old }, Timestamp { digits: new }) => new >= old,
            (Time { digits: old, .. }, Time { digits: new, .. }) => new >= old,
            (Decimal { scale: old, .. }, Decimal { scale: new, .. }) => new >= old,
            (Integer { .. }, Integer { .. } | Decimal { .. }) | (Date, DateTime { .. }) => true,
            (Float { double: old, .. }, Float { double: new, rounded, .. }) => {
                new >= old && (!rounded || from.declared_type == to.declared_type)
            }
            // A CHAR drops trailing spaces, JSON is reformatted, and a SET is put in the order of its labels.
            (Text(old), Text(new_text)) => match new_text.kind {
                TextKind::Plain => {
                    (!is_new_kind("char") || old.kind != TextKind::Plain)
                        && (from.charset() == to.charset() || preserves_characters(new_text))
                }
                TextKind::Json => old.kind == TextKind::Json,
                TextKind::Enum | TextKind::Set => old.kind == new_text.kind,
            },
            // A BINARY is padded to its length.
            (Binary { max_bytes: old }, Binary { max_bytes: new }) => {
                !to.declared_type.starts_with("binary") || (old == new && !is_new_kind("binary"))
            }
            (old, new) => old == new,
        }
    }

    /// Whether the statement may give rows other values, where a change of type alone would keep them or fail.
    fn is_rewritten_by(&self, effect: &Effect, new: &Self) -> bool {
        let redefinition = effect.alterations().iter().find_map(|alteration| match alteration {
            Alteration::Change(name, to) if same_name(name, &self.definition.name) => Some(to),
            _ => None,
        });
        let fills_nulls = self.definition.nullable && !new.definition.nullable;
        let Some(to) = redefinition else {
            // A new primary key implies NOT NULL, and CONVERT TO may garble labels.
            return fills_nulls || self.labels != new.labels;
        };
        let old = &self.definition;
        let is_timestamp = matches!(old.column_type, ColumnType::Timestamp { .. });
        let is_padded = to.dialect.pads_char_values() && old.declared_type.starts_with("char");
        to.inputs.is_some()
            || (to.counts_up && !old.extra.contains("auto_increment"))
            || (is_timestamp && old.nullable && (fills_nulls || to.may_imply_not_null()))
            || is_padded
            || self.may_lose_trailing_spaces(new)
            || !self.keeps_labels(to, new)
            || (!to.dialect.is_strict() && (fills_nulls || !self.fits_in(new)))
    }

    /// Also in strict mode, the server trims a value that is too long by spaces only, except between two `VARCHAR`s.
    fn may_lose_trailing_spaces(&self, new: &Self) -> bool {
        let is_plain_text = |column: &Self| matches!(&column.definition.column_type, ColumnType::Text(text) if text.kind == TextKind::Plain);
        let has_type = |column: &Self, name: &str| column.definition.declared_type.starts_with(name);
        let is_rejected = has_type(self, "varchar") && has_type(new, "varchar");
        is_plain_text(self)
            && is_plain_text(new)
            && !has_type(self, "char")
            && !is_rejected
            && !self.fits_length_of(new)
    }

    /// The server matches old labels to new ones by collation, and takes a number that matches none for an index.
    fn keeps_labels(&self, to: &ColumnDefinition, new: &Self) -> bool {
        let (ColumnType::Text(old_text), ColumnType::Text(new_text)) =
            (&self.definition.column_type, &new.definition.column_type)
        else {
            return true;
        };
        // No row has a label that is still unknown.
        let old_labels: Vec<&String> = self.labels.iter().flatten().collect();
        let new_labels: Vec<&String> = new.labels.iter().flatten().collect();
        let kept_in_new_order = new_labels.iter().filter(|label| old_labels.contains(label));
        let kept: Vec<_> = old_labels.iter().filter(|label| new_labels.contains(label)).collect();
        if new_text.kind == TextKind::Set && !kept_in_new_order.eq(kept.iter().copied()) {
            return false;
        }
        if new_labels.is_empty() || kept.len() == old_labels.len() {
            return true;
        }
        // Removing a label that is in use fails, unless another label can take its rows.
        to.dialect.is_strict()
            && !new_text.collation.is_empty()
            && new_text.collation == old_text.collation
            && kept.len() == new_labels.len()
            && old_labels.iter().all(|label| label.trim().parse::<f64>().is_err())
    }

    /// Whether no string can be too long for `new`. The limit of a `TEXT` or a `BLOB` is in bytes.
    fn fits_length_of(&self, new: &Self) -> bool {
        const MAX_CHARACTER_BYTES: u64 = 4;
        const MAX_ROW_BYTES: u64 = 65_535;
        let (from, to) = (&self.definition, &new.definition);
        let old_length = get_max_length(from);
        let needed_length = match (from.is_long(), to.is_long()) {
            (_, false) => old_length,
            (true, true) if from.charset() == to.charset() => old_length,
            (false, true) if from.charset() == to.charset() => (old_length * MAX_CHARACTER_BYTES).min(MAX_ROW_BYTES),
            (_, true) => old_length * MAX_CHARACTER_BYTES,
        };
        get_max_length(to) >= needed_length.min(u32::MAX.into())
    }

    /// Whether no value can be too large for the new column.
    fn fits_in(&self, new: &Self) -> bool {
        use ColumnType::{Binary, Decimal, Float, Integer, Text};
        let (from, to) = (&self.definition, &new.definition);
        match (&from.column_type, &to.column_type) {
            (Decimal { unsigned: false, .. }, Decimal { unsigned: true, .. })
            | (Float { unsigned: false, .. }, Float { unsigned: true, .. }) => false,
            (Integer { bits: old, unsigned: was, .. }, Integer { bits, unsigned, .. }) => {
                (unsigned == was && bits >= old) || (*was && bits > old)
            }
            (Decimal { precision: old, scale: was, .. }, Decimal { precision, scale, .. }) => {
                i16::from(*precision) - i16::from(*scale) >= i16::from(*old) - i16::from(*was)
            }
            (Text(_), Text(text)) if text.kind == TextKind::Plain => {
                self.fits_length_of(new) && (from.charset() == to.charset() || text.charset == "utf8mb4")
            }
            (Text(_), Text(_)) => self.labels.iter().all(|label| new.labels.contains(label)),
            (Binary { .. }, Binary { .. }) => self.fits_length_of(new),
            // A copy replaces the dates that the session's sql_mode forbids.
            (old, new) if old.has_date() => old == new,
            (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
        }
    }
}

/// In characters for `CHAR` and `VARCHAR`, otherwise in bytes.
fn get_max_length(column: &MySqlColumn) -> u64 {
    match (column.declared_type.as_str(), &column.column_type) {
        ("tinytext" | "tinyblob", _) => (1 << 8) - 1,
        ("text" | "blob", _) => (1 << 16) - 1,
        ("mediumtext" | "mediumblob", _) => (1 << 24) - 1,
        (_, ColumnType::Text(text)) => text.max_chars.min(u32::MAX.into()),
        (_, ColumnType::Binary { max_bytes }) => (*max_bytes).min(u32::MAX.into()),
        _ => u32::MAX.into(),
    }
}

/// Whether converting text to this character set either keeps each character or reports it as invalid.
fn preserves_characters(text: &TextType) -> bool {
    text.charset.starts_with("utf") || matches!(text.charset.as_str(), "ucs2" | "latin1" | "ascii")
}
