//! Where the columns of a streaming query come from, and so whether a target's key can take its changes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{Constraint, DFSchema, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::key_fit::KeyColumn;
use super::source_key::{KeptColumn, SourceKey};
use crate::catalog::{LookupTable, MySqlTable, SHARD_COLUMNS, StreamTable, conditions, equated};
use crate::cdc::Part;
use crate::client::quote;
use crate::types::widens_to;

#[derive(Clone, PartialEq)]
enum Origin {
    /// A field of the stream, or of the table of the nth lookup, with its values kept apart.
    Stream(String),
    Lookup(usize, String),
    Constant(ScalarValue),
    /// Anything else that a retraction computes as the row did which it retracts.
    Stable,
    Unstable,
}

impl Origin {
    fn is_stable(&self) -> bool {
        !matches!(self, Self::Lookup(..) | Self::Unstable)
    }
}

/// The way of one stream through a query. A union has several.
#[derive(Clone, Default)]
struct Branch {
    columns: Vec<Origin>,
    stream: Option<Arc<MySqlTable>>,
    /// Each with the fields that its condition fixes.
    lookups: Vec<(Arc<MySqlTable>, Vec<String>)>,
}

fn branches(plan: &LogicalPlan) -> Vec<Branch> {
    let each = |input: &LogicalPlan, change: &dyn Fn(&mut Branch)| {
        let mut all = branches(input);
        all.iter_mut().for_each(change);
        all
    };
    let unknown =
        || vec![Branch { columns: vec![Origin::Unstable; plan.schema().fields().len()], ..Branch::default() }];
    match plan {
        LogicalPlan::TableScan(scan) => {
            let provider = source_as_provider(&scan.source).ok();
            let Some(stream) = provider.as_ref().and_then(|provider| provider.downcast_ref::<StreamTable>()) else {
                return unknown();
            };
            let origin = |name: &String| match stream.part(name) {
                Some(Part::Column) => Origin::Stream(name.clone()),
                Some(Part::Database) => Origin::Stream(SHARD_COLUMNS[0].to_owned()),
                Some(Part::Table) => Origin::Stream(SHARD_COLUMNS[1].to_owned()),
                _ => Origin::Unstable,
            };
            let columns = plan.schema().fields().iter().map(|field| origin(field.name())).collect();
            vec![Branch { columns, stream: Some(Arc::clone(&stream.table)), lookups: Vec::new() }]
        }
        LogicalPlan::Projection(projection) => each(&projection.input, &|branch| {
            branch.columns =
                projection.expr.iter().map(|expr| origin(expr, projection.input.schema(), &branch.columns)).collect();
        }),
        LogicalPlan::Join(join) => LookupTable::of(join).map_or_else(unknown, |lookup| {
            let (right, conditions) = (join.right.schema(), conditions(join));
            let names: Vec<String> = lookup.schema().fields().iter().map(|field| field.name().clone()).collect();
            let fixed: Vec<_> =
                conditions.iter().filter_map(|condition| Some(names[equated(condition, right)?.0].clone())).collect();
            each(&join.left, &|branch| {
                branch.columns.extend(names.iter().map(|name| Origin::Lookup(branch.lookups.len(), name.clone())));
                branch.lookups.push((Arc::clone(&lookup.table), fixed.clone()));
            })
        }),
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) | LogicalPlan::Union(_) => {
            plan.inputs().into_iter().flat_map(branches).collect()
        }
        _ => unknown(),
    }
}

fn origin(expr: &Expr, schema: &DFSchema, columns: &[Origin]) -> Origin {
    let of_column =
        |column| schema.maybe_index_of_column(column).map_or(Origin::Unstable, |index| columns[index].clone());
    // A cast of a value that does not fit is an error.
    let keeps_apart = |from: &DataType, to: &DataType| {
        let is_exact = from.is_integer() && (to.is_integer() || to.is_decimal() || to.is_string());
        let is_rescaled =
            matches!((from, to), (DataType::Decimal128(_, from), DataType::Decimal128(_, to)) if to >= from);
        let is_alike = |kind: fn(&DataType) -> bool| kind(from) && kind(to);
        widens_to(from, to) || is_exact || is_rescaled || is_alike(DataType::is_string) || is_alike(DataType::is_binary)
    };
    match expr {
        Expr::Column(column) => of_column(column),
        Expr::Alias(alias) => origin(&alias.expr, schema, columns),
        Expr::Literal(value, _) => Origin::Constant(value.clone()),
        Expr::Cast(cast) if cast.expr.get_type(schema).is_ok_and(|from| keeps_apart(&from, cast.field.data_type())) => {
            origin(&cast.expr, schema, columns)
        }
        _ if expr.is_volatile() || !expr.column_refs().into_iter().all(|column| of_column(column).is_stable()) => {
            Origin::Unstable
        }
        _ => Origin::Stable,
    }
}

/// Whether an expression on the plan has the same value for a retraction as for the row that it retracts.
pub(crate) fn is_stable(expr: &Expr, plan: &LogicalPlan) -> bool {
    branches(plan)
        .iter()
        .all(|branch| branch.stream.is_none() || origin(expr, plan.schema(), &branch.columns).is_stable())
}

/// The sets of fields that tell the rows of a table apart. The name of a shard is left out where there can be only one.
pub(super) fn keys(table: &MySqlTable) -> Vec<Vec<String>> {
    let (schema, first) = (table.schema(), table.source.shards.first().map(|shard| shard.table.table_name()));
    let is_only = |pattern: &regex::Regex, name: &str| pattern.as_str() == format!("^(?:{})$", regex::escape(name));
    let is_fixed = |field: usize| match table.pattern.as_ref().zip(first.as_ref()) {
        Some(((_, pattern), first)) => {
            (field == 0 && is_only(&pattern.database, &first.database))
                || (field == 1 && is_only(&pattern.table, &first.table))
        }
        None => false,
    };
    let constraints = table.unique_constraints().iter();
    let names = |fields: &[usize]| {
        fields.iter().filter(|field| !is_fixed(**field)).map(|field| schema.field(*field).name().clone()).collect()
    };
    constraints.map(|(Constraint::PrimaryKey(fields) | Constraint::Unique(fields))| names(fields)).collect()
}

/// The columns that are a key of every stream as they stand, for a target that declares none.
pub(super) fn natural_key(plan: &LogicalPlan) -> Vec<usize> {
    let (all, width) = (branches(plan), plan.schema().fields().len());
    let is_key = |branch: &Branch, column: usize| match (&branch.columns[column], &branch.stream) {
        (Origin::Stream(name), Some(stream)) => keys(stream).first().is_some_and(|key| key.contains(name)),
        (origin, _) => all.len() > 1 && matches!(origin, Origin::Constant(value) if !value.is_null()),
    };
    (0..width).filter(|column| all.iter().all(|branch| is_key(branch, *column))).collect()
}

/// How a target's key takes the changes of a query.
#[derive(Default)]
pub(super) struct KeyPlan {
    /// The fields of the key by which a retraction finds its rows.
    pub(super) retraction_fields: Vec<usize>,
    /// For each stream, its columns among those fields.
    pub(super) source_keys: Vec<SourceKey>,
    pub(super) has_lookups: bool,
}

/// Fails with the reason why the key cannot take the plan's changes. `key` has the plan's field for each key column.
pub(super) fn plan_key(plan: &LogicalPlan, key: &[(usize, KeyColumn)]) -> Result<KeyPlan, String> {
    let all = branches(plan);
    let group: Vec<usize> = key
        .iter()
        .map(|(column, _)| *column)
        .filter(|column| all.iter().all(|branch| branch.columns[*column].is_stable()))
        .collect();
    let mut source_keys = Vec::new();
    let mut tags = HashSet::new();
    for branch in &all {
        let stream = branch.stream.as_ref().ok_or("a job cannot unite a stream with a table")?;
        let find_kept_columns = |table: &Arc<MySqlTable>, lookup: Option<usize>| {
            let to_kept = |(field, target): &(usize, KeyColumn)| {
                let name = match &branch.columns[*field] {
                    Origin::Stream(name) if lookup.is_none() && group.contains(field) => name,
                    Origin::Lookup(number, name) if lookup == Some(*number) => name,
                    _ => return None,
                };
                Some(KeptColumn { source_name: name.clone(), target: target.clone() })
            };
            SourceKey { table: Arc::clone(table), columns: key.iter().filter_map(to_kept).collect() }
        };
        let source_key = find_kept_columns(stream, None);
        let stream_keys = keys(stream);
        let Some(first_key) = stream_keys.first() else {
            return Err(format!(
                "{} has no key to apply its changes by; give it one, or insert its $changes",
                stream.quoted_name()
            ));
        };
        source_key.check_planned(&stream_keys)?.ok_or_else(|| {
            format!(
                "its key must hold the key of {} ({}) unchanged, or one row's changes would hit another",
                stream.quoted_name(),
                quote::list(first_key)
            )
        })?;
        source_keys.push(source_key);
        for (number, (table, fixed)) in branch.lookups.iter().enumerate() {
            let lookup_key = find_kept_columns(table, Some(number));
            let mut unfixed_keys = keys(table);
            unfixed_keys.iter_mut().for_each(|key| key.retain(|name| !fixed.contains(name)));
            lookup_key.check_planned(&unfixed_keys)?.ok_or_else(|| {
                format!(
                    "a row may match several of {}, so its key must also hold a key of that table",
                    table.quoted_name()
                )
            })?;
        }
        let is_tag = |column: &&usize| all.iter().all(|branch| matches!(branch.columns[**column], Origin::Constant(_)));
        let tag = |column: &usize| {
            if let Origin::Constant(value) = &branch.columns[*column] {
                value.to_string().trim_end().to_lowercase()
            } else {
                String::new()
            }
        };
        if !tags.insert(group.iter().filter(is_tag).map(tag).collect::<Vec<_>>()) {
            return Err("the parts of a union may have the same keys, so its key must also hold a constant that differs between them".to_owned());
        }
    }
    Ok(KeyPlan {
        retraction_fields: group,
        source_keys,
        has_lookups: all.iter().any(|branch| !branch.lookups.is_empty()),
    })
}
