//! Prints the rows of a table, and then its changes as they are committed.
//!
//! ```sh
//! cargo run --example follow_changes -- mysql://app@localhost shop orders [POSITION]
//! ```
//!
//! With a `_position` from an earlier run, it goes on after that row.

use std::sync::Arc;

use datafusion::arrow::util::pretty::print_batches;
use datafusion::common::TableReference;
use datafusion::prelude::SessionContext;
use datafusion_mysql::{MySqlCatalog, MySqlOptions, Startup, StreamOptions};
use futures::TryStreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [url, database, table, position @ ..] = arguments.as_slice() else {
        return Err("give a URL, a database and a table".into());
    };
    let startup = position.first().cloned().map_or(Startup::Initial, Startup::Position);
    let options = url.parse::<MySqlOptions>()?.with_stream(StreamOptions::default().with_startup(startup));

    let ctx = SessionContext::new();
    ctx.register_catalog("mysql", Arc::new(MySqlCatalog::connect(options).await?));

    let name = TableReference::full("mysql", database.as_str(), format!("{table}$changes"));
    let mut changes = ctx.table(name).await?.execute_stream().await?;
    while let Some(batch) = changes.try_next().await? {
        print_batches(&[batch])?;
    }
    Ok(())
}
