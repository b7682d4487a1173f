//! What a statement in the binlog does to tables.
//!
//! sqlparser lacks much of MySQL's DDL, so this parser is ours. It reads only as much as says which tables a statement
//! touches and what becomes of their columns. What it does not know it reports, and never takes for harmless.

mod alter;
mod column;
mod dml;
mod foreign_key;
mod statement;
mod tokens;

pub(super) use alter::{Alteration, Place};
pub(super) use column::{ColumnDefinition, INVISIBLE, charset_of, collation_of, label_list, labels_of};
pub(crate) use column::{Fill, column_of_type};
pub(super) use dml::{Reference, References, find_merged_tables, find_references};
pub(super) use foreign_key::{Action, ForeignKey, foreign_keys};
pub(super) use statement::{DroppedProgram, Effect, FAILED_DROP, REORGANIZE, REPAIR, TableBody, effects};
pub(super) use tokens::Dialect;

/// The text at which the parser gave up.
pub(super) type NotUnderstood = String;
