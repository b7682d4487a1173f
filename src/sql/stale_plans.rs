//! Rejects a view that was planned with an earlier definition of a catalog.
//!
//! Such a view holds the catalog's old connections, so it would read the old server.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::session::MySqlSession;
use crate::catalog::{LookupTable, MySqlTable, StreamTable};
use crate::client::Client;
use crate::error::Error;

impl MySqlSession {
    pub(super) fn require_current_catalogs(&self, plan: &LogicalPlan) -> Result<()> {
        let mut clients = Vec::new();
        collect_clients(plan, &mut clients)?;
        let Some(name) = clients.iter().find_map(|client| self.catalogs.find_changed_catalog(client)) else {
            return Ok(());
        };
        let reason = format!(
            "it uses a view from before the catalog '{name}' was changed or dropped; run CREATE OR REPLACE VIEW"
        );
        Err(Error::refused("run the statement", reason).into())
    }
}

fn collect_clients(plan: &LogicalPlan, clients: &mut Vec<Arc<Client>>) -> Result<()> {
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(TableScan { source, .. }) = node else { return Ok(TreeNodeRecursion::Continue) };
        if let Some(view) = source.get_logical_plan() {
            collect_clients(&view, clients)?;
        } else if let Ok(provider) = source_as_provider(source)
            && let Some(client) = get_client(provider.as_ref())
            && !clients.iter().any(|known| Arc::ptr_eq(known, client))
        {
            clients.push(Arc::clone(client));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(())
}

fn get_client(provider: &dyn TableProvider) -> Option<&Arc<Client>> {
    let table = provider
        .downcast_ref::<MySqlTable>()
        .or_else(|| Some(provider.downcast_ref::<StreamTable>()?.table.as_ref()))
        .or_else(|| Some(provider.downcast_ref::<LookupTable>()?.table.as_ref()))?;
    Some(table.client())
}
