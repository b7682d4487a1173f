//! Registers a MySQL server in a plain `SessionContext`, and runs one query.
//!
//! ```sh
//! cargo run --example register_catalog -- mysql://app@localhost 'SELECT * FROM mysql.shop.orders LIMIT 5'
//! ```

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_mysql::MySqlCatalog;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let (url, sql) = arguments.next().zip(arguments.next()).ok_or("give a URL and a query")?;

    let ctx = SessionContext::new();
    let catalog = MySqlCatalog::connect(url.parse()?).await?;
    ctx.register_catalog("mysql", Arc::new(catalog));

    Ok(ctx.sql(&sql).await?.show().await?)
}
