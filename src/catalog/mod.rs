//! DataFusion's catalog, schema and table providers for one server.

mod changes;
mod check;
mod definitions;
mod export;
mod float_literals;
mod live;
mod lookup_join;
mod mutations;
mod names;
mod numbers;
mod plan_search;
#[cfg(feature = "distributed")]
mod planned;
mod provider;
mod resolve;
mod schema;
mod shards;
mod table;

pub(crate) use changes::{KIND_COLUMN, StreamForm, StreamTable, require_fit_server};
pub use check::{CheckReport, Finding, Purpose, Verdict};
pub(crate) use lookup_join::{LookupTable, conditions, equated, plan_lookups};
pub(crate) use mutations::CheckMutations;
pub(crate) use names::Name;
pub(crate) use numbers::{NumericOperatorPlanner, unify_numbers, unify_plan_numbers};
pub(crate) use plan_search::any_node;
pub use provider::MySqlCatalog;
pub(crate) use resolve::{Lookup, SYSTEM_DATABASES, pattern};
pub use schema::MySqlSchema;
pub(crate) use shards::{SHARD_COLUMNS, get_field};
pub use table::MySqlTable;
