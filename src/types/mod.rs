//! MySQL's types and tables, their Arrow types, and the decoders from one to the other.

mod arrays;
mod column;
mod column_type;
mod decimal;
mod declare;
mod decode;
mod defaults;
mod encode;
pub(crate) mod json_literal;
pub(crate) mod json_path;
pub(crate) mod json_types;
mod lossless;
pub(crate) mod metadata;
mod numbers;
mod row_kind;
mod table;
pub(crate) mod temporal;
mod text_builder;
pub(crate) mod timestamp_sql;
mod widen;

pub(crate) use arrays::{cast_exactly, comparable_rows, filled, named_columns, row_converter};
pub(crate) use column::{BINARY_TEXT_MARKER, same_name};
pub use column::{ColumnDefault, MySqlColumn};
pub(crate) use column_type::{ColumnType, Declaration, JSON_TAG, TextKind, TextType};
#[cfg(feature = "postgres")]
pub(crate) use decimal::{arrow_decimal, write_decimal};
pub(crate) use decimal::{decimal_text, fits_scale};
pub(crate) use declare::declaration_for;
pub(crate) use decode::{Decoder, Problem, decoder, unscaled_decoder};
pub(crate) use defaults::read_garbled_defaults;
pub(crate) use encode::{Cell, Encoder};
pub(crate) use lossless::readable;
pub(crate) use numbers::{convert_numbers, needs_number_conversion};
pub use row_kind::RowKind;
pub(crate) use table::{Index, IndexPart, TableDef, TableName};
pub(crate) use text_builder::TextBuilder;
pub(crate) use widen::{common_field, widens_to};
