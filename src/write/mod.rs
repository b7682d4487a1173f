//! Changes to the server: rows, and the tables that hold them.
//!
//! # Invariants
//! - A statement is one transaction. Whatever ends it early, be it an error or a drop, rolls it back.
//! - A warning is an error, since it means that the server stored something else than it was given.
//! - Rows are written in the server's time zone, in which their defaults, triggers and generated columns are defined.

mod alter;
mod applier;
mod assignment;
mod create;
mod fold;
mod insert;
mod layout;
mod mutation;
mod operation_time;
mod overwrite;
mod retraction;
mod rows;
mod sink;
mod statements;
mod target;
mod timestamps;
mod transaction;
mod writer;

pub(crate) use alter::alter_table;
pub(crate) use applier::Applier;
pub(crate) use create::{ColumnSpec, IndexKind, IndexSpec, NewTable, TableSpec, run_definition};
pub(crate) use fold::{Folded, HeldChanges};
pub(crate) use insert::ServerDefaults;
pub(crate) use mutation::Mutation;
pub(crate) use operation_time::{clamp_operation_times, reads_operation_time};
pub(crate) use sink::MySqlSink;
pub(crate) use statements::ER_DUP_ENTRY;
pub(crate) use target::Target;
pub use writer::MySqlWriter;
