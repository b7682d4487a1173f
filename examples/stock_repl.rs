//! datafusion-cli's own interactive loop, with a MySQL server registered as the catalog `mysql`.
//!
//! ```sh
//! cargo run --example stock_repl -- mysql://app@localhost
//! ```

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::exec::exec_from_repl;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use datafusion_mysql::MySqlCatalog;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::args().nth(1).ok_or("give a URL")?;

    let ctx = SessionContext::new_with_config(SessionConfig::new().with_information_schema(true));
    ctx.register_catalog("mysql", Arc::new(MySqlCatalog::connect(url.parse()?).await?));

    let mut print = PrintOptions {
        format: PrintFormat::Table,
        quiet: false,
        maxrows: MaxRows::Limited(40),
        color: true,
        instrumented_registry: Arc::new(InstrumentedObjectStoreRegistry::new()),
    };
    Ok(exec_from_repl(&ctx, &mut print).await?)
}
