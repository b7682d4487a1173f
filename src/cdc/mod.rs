//! Change feeds: a snapshot, then the binlog. Plain streams, jobs and live tables each consume one.
//!
//! # Invariants
//! - The changelog of a view is strict. No key is inserted while it is present, a retraction is of the row last
//!   emitted, and nothing comes from a transaction that was rolled back.
//! - A row is decoded with the schema that held at its position.
//! - What cannot be followed exactly is an error, or has its table copied again. It is never skipped.

mod actions;
mod adopt;
mod bytes;
mod capture;
mod cascade;
mod changes;
mod collation;
mod column;
mod continuity;
mod ddl;
mod defaults;
mod dependencies;
mod dependent_columns;
mod engines;
mod event;
mod examine;
mod exec;
mod feed;
mod fingerprint;
mod follower;
mod foreign_keys;
mod generated;
mod gtid;
mod history;
mod image;
mod labels;
mod lag;
mod log;
mod logged;
mod queue;
mod recovery;
mod redefine;
mod resolver;
mod retention;
mod retry;
mod round;
mod row_log;
mod row_store;
mod schema;
mod seek;
mod snapshot;
mod start;
mod state;
mod statements;
mod text_key;
mod tracker;
mod transactions;
mod variants;
mod view;

pub(crate) use actions::{ActionEvaluator, ChildCopy, StoredColumn};
pub(crate) use capture::{CHECKPOINTS, Capture, Copies, is_working_table};
pub(crate) use cascade::{Cascade, Cascades, Outcome, Trigger};
pub(crate) use changes::Changes;
pub(crate) use ddl::{Fill, column_of_type};
pub(crate) use engines::require_logged_table;
pub(crate) use exec::{MySqlChangesExec, PassRowsAtOnce};
pub(crate) use feed::{Definitions, Event, Events, Pace, Request};
pub(crate) use lag::{LagTracker, sample_source};
pub(crate) use redefine::{Cause, Reread};
pub(crate) use retention::{RetentionOptions, RetentionRequests};
pub(crate) use retry::Retry;
pub(crate) use row_log::{RowLogWrite, StoredRowLog};
pub(crate) use schema::TableSchema;
pub(crate) use start::{Origin, Planned};
pub(crate) use state::{Mark, Place, Progress, Role, Tables};
pub(crate) use view::{Part, ShardPattern, View};
