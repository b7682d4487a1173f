//! Jobs: source → transform → route → sink, exactly once.
//!
//! # Invariants
//! - A checkpoint is committed with the rows before it, and only at a mark of the feed. So a target shows whole
//!   source transactions, and a job that starts from its checkpoint repeats nothing and misses nothing.
//! - Each commit is conditional on the one before, so of two copies of a job only one can go on.
//! - DDL on a target may commit by itself. So its steps are put into the checkpoint first, each is safe to repeat,
//!   and each is struck off by a commit before one of another kind begins.
//! - After any failure everything is opened again, from the checkpoint.

mod attempts;
mod checkpoint;
mod copier;
mod crash;
mod engine;
mod evolve;
mod fit;
mod hints;
mod identity;
mod job;
mod key_fit;
mod lineage;
mod literal_names;
mod mapping;
mod outlet;
mod parking;
mod plan;
mod policy;
mod queries;
mod query;
mod row_error;
mod row_log;
mod rule;
mod shape;
pub(crate) mod sink;
mod source_key;
mod status;
mod target_probe;
mod transform;
mod verify;

pub use job::Job;
pub(crate) use lineage::is_stable;
pub(crate) use literal_names::{LiteralName, PatternOrigin, PatternRole, require_matches};
pub(crate) use plan::{Plan, Work};
pub(crate) use policy::{Behavior, ChangeKind, Policy};
pub(crate) use query::{Query, has_subquery, is_row_by_row};
pub(crate) use rule::{CopyOptions, Piece, Route, Rule, Selection};
pub(crate) use shape::{IndexColumn, Shape, Step};
pub use status::{JobPhase, JobStatus, TableProgress};
pub(crate) use transform::{Item, Place, Transform};
pub use verify::Comparison;
pub(crate) use verify::compare;
