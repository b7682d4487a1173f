//! All tests that need a server, in one binary so that DataFusion is linked once.

mod cascades;
mod catalog;
mod changelog;
mod changes;
mod check;
mod collations;
mod connections;
mod differential;
#[cfg(feature = "distributed")]
mod distributed;
mod faults;
mod interactive;
mod jobs;
mod lag;
mod limits;
mod live;
mod lookups;
mod manual;
mod parallel;
mod pushdown;
mod queries;
mod released_formats;
mod round_trip;
mod server_settings;
mod sessions;
mod shell;
mod snapshots;
mod sql_files;
mod store;
mod streaming;
mod support;
mod sync;
mod types;
mod writes;
