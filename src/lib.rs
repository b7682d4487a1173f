//! A MySQL server as an [Apache DataFusion](datafusion) catalog. With no DDL, every table can be queried and written,
//! and followed as a stream under the name `table$changes`.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use datafusion_mysql::MySqlCatalog;
//!
//! # async fn example() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new();
//! let catalog = MySqlCatalog::connect("mysql://app@localhost/shop".parse()?).await?;
//! ctx.register_catalog("mysql", Arc::new(catalog));
//!
//! ctx.sql("SELECT count(*) FROM mysql.shop.orders").await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`MySqlSession`] adds what needs the planner, and Flink's catalog statements.

#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::print_stdout, clippy::print_stderr)
)]

mod catalog;
mod cdc;
mod client;
#[cfg(feature = "distributed")]
mod distributed;
mod error;
mod live;
mod lookup;
mod options;
mod scan;
mod sql;
mod sync;
mod types;
mod write;

pub use catalog::{CheckReport, Finding, MySqlCatalog, MySqlSchema, MySqlTable, Purpose, Verdict};
#[cfg(feature = "distributed")]
pub use distributed::{Cluster, MySqlCodec, Token, Worker};
pub use error::{Error, Result};
pub use live::LiveTableStatus;
pub use options::{
    LiveOptions, LookupCache, LookupOptions, MetadataColumn, MySqlOptions, SslMode, Startup, StreamOptions,
};
pub use sql::{
    CatalogDraft, CatalogStore, MySqlSession, Script, ScriptStatement, Submitted, execute_cancellable,
    make_column_names_unique, split_script,
};
pub use sync::{Comparison, Job, JobPhase, JobStatus, TableProgress};
pub use types::{ColumnDefault, MySqlColumn, RowKind};
pub use write::MySqlWriter;
