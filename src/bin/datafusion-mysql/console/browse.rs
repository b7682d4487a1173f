//! The names in a catalog, and what is known of one table.

use axum::Json;
use datafusion::catalog::CatalogProvider;
use datafusion::common::TableReference;
use datafusion::logical_expr::TableType;
use datafusion_mysql::{MySqlCatalog, MySqlTable};
use serde::Deserialize;
use serde_json::{Value, json};

use super::catalogs::Place;
use super::json::{Answer, Given};
use super::statements::{Statements, quoted};
use crate::failure::Outcome;

/// Both of the last two may be patterns.
#[derive(Deserialize)]
pub(super) struct TableName {
    catalog: String,
    database: String,
    table: String,
}

pub(super) async fn names(statements: Statements, Given(Place { catalog, .. }): Given<Place>) -> Answer {
    if let Ok(mysql) = statements.session().catalog(&catalog) {
        return names_in_mysql(&mysql).await.map(Json);
    }
    let mut databases = Vec::new();
    for name in statements.names(&format!("SHOW DATABASES FROM {}", quoted(&[&catalog]))).await? {
        let tables = statements.names(&format!("SHOW TABLES FROM {}", quoted(&[&catalog, &name]))).await?;
        databases.push(json!({ "name": name, "tables": tables, "views": [] }));
    }
    Ok(Json(databases.into()))
}

/// Two queries, however many databases there are.
async fn names_in_mysql(catalog: &MySqlCatalog) -> Outcome<Value> {
    catalog.refresh().await?;
    let mut databases = Vec::new();
    for name in catalog.schema_names() {
        let Some(schema) = catalog.schema(&name) else { continue };
        let (mut tables, mut views) = (Vec::new(), Vec::new());
        for table in schema.table_names() {
            let is_view = schema.table_type(&table).await? == Some(TableType::View);
            if is_view { &mut views } else { &mut tables }.push(table);
        }
        databases.push(json!({ "name": name, "tables": tables, "views": views }));
    }
    Ok(databases.into())
}

pub(super) async fn table(statements: Statements, Given(name): Given<TableName>) -> Answer {
    let TableName { catalog, database, table } = name;
    let describe = format!("DESCRIBE {}", quoted(&[&catalog, &database, &table]));
    let provider = statements.session().context().table_provider(TableReference::full(catalog, database, table));
    let (described, provider) = tokio::join!(statements.rows(&describe), provider);
    // The statement's error comes first, since it explains a miss.
    let columns = described?.into_iter().filter_map(|row| {
        let [name, kind, nullable, key, extras, _, comment, arrow] = <[_; 8]>::try_from(row).ok()?;
        Some(json!({
            "name": name, "type": kind, "isNullable": nullable.as_deref() == Some("true"), "key": key,
            "extras": extras, "comment": comment, "arrowType": arrow,
        }))
    });
    let provider = provider?;
    let mysql = provider.downcast_ref::<MySqlTable>();
    Ok(Json(json!({
        "columns": columns.collect::<Value>(),
        "isView": provider.table_type() == TableType::View,
        "comment": mysql.map(MySqlTable::comment),
        "rowEstimate": mysql.and_then(MySqlTable::row_estimate),
        "shards": mysql.map(MySqlTable::shard_names).unwrap_or_default(),
    })))
}
