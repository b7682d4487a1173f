//! The MySQL type that a new column gets for an Arrow type.

use datafusion::arrow::datatypes::{DataType, Field};

use super::column_type::{GEOMETRY_TAG, JSON_TAG};

/// The length of text and bytes in a key. Three such columns fit InnoDB's limit of 3,072 bytes.
const KEY_CHARS: u32 = 255;

/// The most fraction digits of a `DECIMAL`.
const MAX_SCALE: i8 = 30;

/// A type that holds every value of the field as far as MySQL can, and reads back as the same kind.
pub(crate) fn declaration_for(field: &Field, is_indexed: bool) -> Option<String> {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        plain => plain,
    };
    let name = match data_type {
        DataType::Boolean => "BIT(1)",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::UInt8 => "TINYINT UNSIGNED",
        DataType::UInt16 => "SMALLINT UNSIGNED",
        DataType::UInt32 => "INT UNSIGNED",
        DataType::UInt64 => "BIGINT UNSIGNED",
        DataType::Float16 | DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => {
            let whole_zeros = scale.min(&0).unsigned_abs();
            return Some(format!(
                "DECIMAL({}, {})",
                precision.saturating_add(whole_zeros).min(65),
                scale.clamp(&0, &MAX_SCALE)
            ));
        }
        DataType::Date32 | DataType::Date64 => "DATE",
        DataType::Timestamp(_, None) => "DATETIME(6)",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP(6)",
        DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) => "TIME(6)",
        text if text.is_string() && field.extension_type_name() == Some(JSON_TAG) => "JSON",
        text if text.is_string() && is_indexed => return Some(format!("VARCHAR({KEY_CHARS})")),
        text if text.is_string() || text.is_null() => "LONGTEXT",
        DataType::FixedSizeBinary(length @ ..=255) => return Some(format!("BINARY({length})")),
        bytes if bytes.is_binary() && field.extension_type_name() == Some(GEOMETRY_TAG) => "GEOMETRY",
        bytes if bytes.is_binary() && is_indexed => return Some(format!("VARBINARY({KEY_CHARS})")),
        bytes if bytes.is_binary() => "LONGBLOB",
        DataType::FixedSizeList(element, length) if *element.data_type() == DataType::Float32 => {
            return Some(format!("VECTOR({length})"));
        }
        DataType::List(element) if *element.data_type() == DataType::Float32 => "VECTOR",
        _ => return None,
    };
    Some(name.to_owned())
}
