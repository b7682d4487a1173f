//! What a column holds, and the Arrow type that it is read as.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::client::quote;
use crate::options::MySqlOptions;

pub(crate) const JSON_TAG: &str = "arrow.json";
pub(super) const GEOMETRY_TAG: &str = "geoarrow.wkb";
const EXTENSION_NAME: &str = "ARROW:extension:name";
const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum ColumnType {
    Integer {
        bits: u8,
        unsigned: bool,
    },
    /// `TINYINT(1)`, read as a boolean by option.
    Flag,
    Bit {
        bits: u8,
    },
    Decimal {
        precision: u8,
        scale: i8,
        unsigned: bool,
    },
    /// `rounded` is the form `FLOAT(M,D)`, which the server compares to D digits only.
    Float {
        double: bool,
        rounded: bool,
        unsigned: bool,
    },
    Year,
    Date,
    /// `digits` counts those of a fraction of a second.
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    Time {
        digits: u8,
        of_day: bool,
    },
    Text(TextType),
    Binary {
        max_bytes: u64,
    },
    Geometry,
    Vector,
    Unsupported,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TextType {
    pub(crate) kind: TextKind,
    pub(crate) charset: String,
    pub(crate) collation: String,
    pub(crate) max_chars: u64,
}

impl TextType {
    /// A literal in this character set and collation.
    pub(crate) fn converted(&self, literal: &str) -> String {
        format!(
            "CONVERT({literal} USING {}) COLLATE {}",
            quote::identifier(&self.charset),
            quote::identifier(&self.collation)
        )
    }

    /// Whether values that differ on the server always differ once read.
    pub(crate) fn is_lossless(&self) -> bool {
        self.kind == TextKind::Plain
            && (self.charset.starts_with("utf")
                || matches!(self.charset.as_str(), "latin1" | "ascii" | "ucs2" | "gbk" | "gb18030"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum TextKind {
    Plain,
    Enum,
    Set,
    Json,
}

/// A column's type as `information_schema.COLUMNS` gives it.
pub(crate) struct Declaration<'a> {
    pub(crate) data_type: &'a str,
    pub(crate) column_type: &'a str,
    pub(crate) precision: Option<u8>,
    pub(crate) scale: Option<i8>,
    pub(crate) second_digits: Option<u8>,
    pub(crate) max_length: Option<u64>,
    pub(crate) charset: Option<String>,
    pub(crate) collation: Option<String>,
}

impl ColumnType {
    pub(crate) fn new(declared: Declaration<'_>, options: &MySqlOptions) -> Self {
        let unsigned = declared.column_type.contains(" unsigned");
        let digits = declared.second_digits.unwrap_or(0).min(6);
        let max_length = declared.max_length.unwrap_or(u32::MAX.into());
        let integer = |bits| Self::Integer { bits, unsigned };
        let text = |kind| {
            let or_binary = |name: &Option<String>| name.clone().unwrap_or_else(|| "binary".to_owned());
            let (charset, collation) = (or_binary(&declared.charset), or_binary(&declared.collation));
            Self::Text(TextType { kind, charset, collation, max_chars: max_length })
        };
        match declared.data_type {
            "tinyint" if options.tinyint1_as_boolean && declared.column_type == "tinyint(1)" => Self::Flag,
            "tinyint" => integer(8),
            "smallint" => integer(16),
            "mediumint" => integer(24),
            "int" => integer(32),
            "bigint" => integer(64),
            "bit" => Self::Bit { bits: declared.precision.unwrap_or(64).min(64) },
            "decimal" => match (declared.precision, declared.scale) {
                (Some(precision @ 1..=76), Some(scale)) => Self::Decimal { precision, scale, unsigned },
                _ => Self::Unsupported,
            },
            name @ ("float" | "double") => {
                Self::Float { double: name == "double", rounded: declared.scale.is_some(), unsigned }
            }
            "year" => Self::Year,
            "date" => Self::Date,
            "datetime" => Self::DateTime { digits },
            "timestamp" => Self::Timestamp { digits },
            "time" => Self::Time { digits, of_day: options.time_as_time64 },
            "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => text(TextKind::Plain),
            "enum" => text(TextKind::Enum),
            "set" => text(TextKind::Set),
            "json" => text(TextKind::Json),
            "binary" | "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => {
                Self::Binary { max_bytes: max_length }
            }
            "geometry" | "point" | "linestring" | "polygon" | "multipoint" | "multilinestring" | "multipolygon"
            | "geometrycollection" | "geomcollection" => Self::Geometry,
            "vector" => Self::Vector,
            _ => Self::Unsupported,
        }
    }

    pub(crate) fn arrow(&self) -> DataType {
        match *self {
            Self::Integer { bits: 8, unsigned: false } => DataType::Int8,
            Self::Integer { bits: 8, unsigned: true } => DataType::UInt8,
            Self::Integer { bits: 16, unsigned: false } | Self::Year => DataType::Int16,
            Self::Integer { bits: 16, unsigned: true } => DataType::UInt16,
            Self::Integer { bits: 24 | 32, unsigned: false } => DataType::Int32,
            Self::Integer { bits: 24 | 32, unsigned: true } => DataType::UInt32,
            Self::Integer { unsigned: false, .. } => DataType::Int64,
            Self::Flag | Self::Bit { bits: 1 } => DataType::Boolean,
            Self::Integer { unsigned: true, .. } | Self::Bit { .. } => DataType::UInt64,
            Self::Decimal { precision, scale, .. } => super::decimal::arrow_decimal(precision, scale),
            Self::Float { double: false, .. } => DataType::Float32,
            Self::Float { double: true, .. } => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::DateTime { .. } => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Timestamp { .. } => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Time { of_day: false, .. } => DataType::Duration(TimeUnit::Microsecond),
            Self::Time { of_day: true, .. } => DataType::Time64(TimeUnit::Microsecond),
            Self::Text(_) => DataType::Utf8View,
            Self::Binary { .. } | Self::Geometry | Self::Unsupported => DataType::Binary,
            Self::Vector => DataType::new_list(DataType::Float32, true),
        }
    }

    /// The Arrow field. A date may be all zeros, which reads as NULL, so it is always nullable.
    pub(crate) fn field(&self, name: &str, nullable: bool) -> Field {
        let tags: &[(&str, &str)] = match self {
            Self::Text(TextType { kind: TextKind::Json, .. }) => {
                &[(EXTENSION_NAME, JSON_TAG), (EXTENSION_METADATA, "")]
            }
            Self::Geometry => &[(EXTENSION_NAME, GEOMETRY_TAG)],
            _ => &[],
        };
        let tags: HashMap<_, _> = tags.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
        Field::new(name, self.arrow(), nullable || self.has_date()).with_metadata(tags)
    }

    /// The digits that it has for a fraction of a second.
    pub(crate) fn second_digits(&self) -> u8 {
        match self {
            Self::DateTime { digits } | Self::Timestamp { digits } | Self::Time { digits, .. } => *digits,
            _ => 0,
        }
    }

    pub(crate) fn is_timestamp(&self) -> bool {
        matches!(self, Self::Timestamp { .. })
    }

    pub(crate) fn has_date(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime { .. } | Self::Timestamp { .. })
    }

    /// The most bytes that a value takes in Arrow.
    pub(crate) fn max_bytes(&self) -> u64 {
        match self {
            Self::Text(text) => text.max_chars.saturating_mul(4),
            Self::Binary { max_bytes } => *max_bytes,
            Self::Geometry | Self::Vector | Self::Unsupported => u32::MAX.into(),
            fixed => fixed.arrow().primitive_width().unwrap_or(1) as u64,
        }
    }
}
