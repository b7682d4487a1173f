//! Replaces the functional dependencies that DataFusion derives with ones that hold.
//!
//! DataFusion keeps a key unique through a join under `GROUP BY` and through `unnest`, and it matches keys by name, so
//! it takes `CAST(key AS DATE)` for the key. It then drops `DISTINCT`, sort keys, group keys and joined rows.
//!
//! Invariants:
//! - Our providers declare no constraints, so a plain context derives nothing from them.
//! - The SQL planner sees no dependency, except in the second attempt of [`plan_statement`].
//! - Each optimizer rule that reads dependencies sees only those of [`derive_dependencies`].

use std::cell::Cell;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{
    Constraint, DFSchema, DFSchemaRef, Dependency, FunctionalDependence, FunctionalDependencies, Result,
};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::catalog::{MySqlTable, any_node};

/// The optimizer rules of DataFusion that read functional dependencies.
const DEPENDENT_RULES: [&str; 4] =
    ["replace_distinct_aggregate", "eliminate_join", "eliminate_duplicated_expr", "optimize_projections"];

/// The index of an expression that is not a column of the input.
const COMPUTED: usize = usize::MAX;

/// Plans `statement`. If `has_group_by`, a failure is retried with the keys visible, for the columns that depend on them.
pub(super) async fn plan_statement(
    state: &SessionState,
    statement: Statement,
    has_group_by: bool,
) -> Result<LogicalPlan> {
    let retry = has_group_by.then(|| statement.clone());
    let (error, statement) = match (state.statement_to_plan(statement).await, retry) {
        (Err(error), Some(statement)) => (error, statement),
        (result, _) => return result,
    };
    let mut state = state.clone();
    state.register_relation_planner(Arc::new(RelationDependencies::Visible))?;
    let plan = state.statement_to_plan(statement).await?;
    // The planner has added the columns that depend on a key to each GROUP BY that names it, even under a cast.
    let groups_by_cast_key = |node: &LogicalPlan| match node {
        LogicalPlan::Aggregate(aggregate) => casts_key(&aggregate.group_expr, aggregate.input.schema()),
        _ => false,
    };
    if any_node(&plan, groups_by_cast_key)? { Err(error) } else { Ok(plan) }
}

/// Sets the dependencies of each relation in a `FROM` clause.
#[derive(Debug, PartialEq)]
pub(super) enum RelationDependencies {
    Hidden,
    /// Without uniqueness, from which the planner would choose a `ROWS` frame. It must precede `Hidden`.
    Visible,
}

thread_local! {
    /// Set while a relation is passed on to DataFusion, which first offers it to each relation planner again.
    static IS_DELEGATING: Cell<bool> = const { Cell::new(false) };
}

impl RelationPlanner for RelationDependencies {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if IS_DELEGATING.get() {
            IS_DELEGATING.set(*self != Self::Hidden);
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        IS_DELEGATING.set(true);
        let plan = context.plan(relation);
        IS_DELEGATING.set(false);
        let mut plan = plan?;
        let dependencies = match self {
            Self::Hidden => FunctionalDependencies::empty(),
            Self::Visible => {
                let corrected = correct_dependencies(plan.clone())?;
                corrected.schema().functional_dependencies().clone().with_dependency(Dependency::Multi)
            }
        };
        set_dependencies(&mut plan, dependencies)?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Lets DataFusion accept a correlated scalar subquery that selects by a key.
#[derive(Debug)]
pub(super) struct CorrectDependencies;

impl AnalyzerRule for CorrectDependencies {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        correct_dependencies(plan)
    }

    fn name(&self) -> &str {
        "correct_dependencies"
    }
}

/// Returns `rule`, wrapped so that it sees correct dependencies if it reads any.
pub(super) fn guard_rule(rule: &Arc<dyn OptimizerRule + Send + Sync>) -> Arc<dyn OptimizerRule + Send + Sync> {
    if DEPENDENT_RULES.contains(&rule.name()) { Arc::new(GuardedRule(Arc::clone(rule))) } else { Arc::clone(rule) }
}

#[derive(Debug)]
struct GuardedRule(Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for GuardedRule {
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Traverses the plan itself, because the optimizer's traversal derives dependencies again after each change.
    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let plan = correct_dependencies(plan)?;
        let rewrite_node = |node| self.0.rewrite(node, config);
        match self.0.apply_order() {
            Some(ApplyOrder::TopDown) => plan.transform_down_with_subqueries(rewrite_node),
            Some(ApplyOrder::BottomUp) => plan.transform_up_with_subqueries(rewrite_node),
            None => rewrite_node(plan),
        }
    }
}

fn correct_dependencies(plan: LogicalPlan) -> Result<LogicalPlan> {
    let correct_node = |mut node: LogicalPlan| {
        if let Some(dependencies) = derive_dependencies(&node) {
            set_dependencies(&mut node, dependencies)?;
        }
        let misread_input = match &mut node {
            LogicalPlan::Aggregate(aggregate) if casts_key(&aggregate.group_expr, aggregate.input.schema()) => {
                Some(&mut aggregate.input)
            }
            LogicalPlan::Sort(sort) if casts_key(sort.expr.iter().map(|key| &key.expr), sort.input.schema()) => {
                Some(&mut sort.input)
            }
            _ => None,
        };
        if let Some(input) = misread_input {
            set_dependencies(Arc::make_mut(input), FunctionalDependencies::empty())?;
        }
        Ok(Transformed::yes(node))
    };
    plan.transform_up_with_subqueries(correct_node).data()
}

/// Whether one of `exprs` has the name of a key column of `schema` without being that column.
fn casts_key<'a>(exprs: impl IntoIterator<Item = &'a Expr>, schema: &DFSchema) -> bool {
    let dependencies = schema.functional_dependencies();
    if dependencies.is_empty() {
        return false;
    }
    let field_names = schema.field_names();
    exprs.into_iter().any(|expr| {
        let name = expr.schema_name().to_string();
        let mut key_indices = dependencies.iter().flat_map(|dependency| &dependency.source_indices);
        key_indices.any(|index| field_names[*index] == name && get_column_index(expr, schema) != *index)
    })
}

/// The dependencies of `node`, given correct ones in its inputs. `None` if it has its input's schema.
///
/// They treat NULL as equal to NULL, as grouping and sorting do.
fn derive_dependencies(node: &LogicalPlan) -> Option<FunctionalDependencies> {
    let field_count = node.schema().fields().len();
    Some(match node {
        LogicalPlan::TableScan(scan) => derive_from_scan(scan),
        LogicalPlan::Projection(projection) => project(&projection.expr, projection.input.schema(), field_count),
        LogicalPlan::SubqueryAlias(alias) => alias.input.schema().functional_dependencies().clone(),
        LogicalPlan::Window(window) => {
            let mut dependencies = window.input.schema().functional_dependencies().clone();
            dependencies.extend_target_indices(field_count);
            dependencies
        }
        LogicalPlan::Join(join) => {
            let (left, right) = (join.left.schema(), join.right.schema());
            left.functional_dependencies().join(right.functional_dependencies(), &join.join_type, left.fields().len())
        }
        LogicalPlan::Aggregate(aggregate) => derive_from_aggregate(aggregate),
        LogicalPlan::Unnest(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::RecursiveQuery(_)
        | LogicalPlan::EmptyRelation(_)
        | LogicalPlan::Distinct(Distinct::On(_)) => FunctionalDependencies::empty(),
        _ => return None,
    })
}

fn derive_from_scan(scan: &TableScan) -> FunctionalDependencies {
    let provider = source_as_provider(&scan.source).ok();
    let table = provider.as_ref().and_then(|provider| provider.downcast_ref::<MySqlTable>());
    let constraints = table.map(MySqlTable::unique_constraints).or_else(|| scan.source.constraints());
    let schema = scan.source.schema();
    let keys = constraints.into_iter().flat_map(|constraints| constraints.iter()).filter_map(|constraint| {
        match constraint {
            // Many rows can have NULL in a unique key.
            Constraint::Unique(key) if table.is_none() && key.iter().any(|i| schema.field(*i).is_nullable()) => None,
            Constraint::PrimaryKey(key) | Constraint::Unique(key) => {
                Some(build_unique_key(key.clone(), schema.fields().len(), false))
            }
        }
    });
    let dependencies = FunctionalDependencies::new(keys.collect());
    match &scan.projection {
        Some(indices) => dependencies.project_functional_dependencies(indices, indices.len()),
        None => dependencies,
    }
}

fn derive_from_aggregate(Aggregate { group_expr, input, schema, .. }: &Aggregate) -> FunctionalDependencies {
    let has_repeated_key = || group_expr.iter().enumerate().any(|(index, key)| group_expr[..index].contains(key));
    if group_expr.is_empty() || group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_))) || has_repeated_key() {
        return FunctionalDependencies::empty();
    }
    let field_count = schema.fields().len();
    let is_nullable = schema.fields().iter().take(group_expr.len()).any(|field| field.is_nullable());
    let group_key = build_unique_key((0..group_expr.len()).collect(), field_count, is_nullable);
    let mut dependencies = project(group_expr, input.schema(), field_count);
    dependencies.extend(FunctionalDependencies::new(vec![group_key]));
    dependencies
}

fn build_unique_key(key_indices: Vec<usize>, field_count: usize, is_nullable: bool) -> FunctionalDependence {
    FunctionalDependence::new(key_indices, (0..field_count).collect(), is_nullable).with_mode(Dependency::Single)
}

fn project(exprs: &[Expr], input: &DFSchema, field_count: usize) -> FunctionalDependencies {
    let dependencies = input.functional_dependencies();
    if dependencies.is_empty() {
        return FunctionalDependencies::empty();
    }
    let indices: Vec<usize> = exprs.iter().map(|expr| get_column_index(expr, input)).collect();
    dependencies.project_functional_dependencies(&indices, field_count)
}

fn get_column_index(expr: &Expr, schema: &DFSchema) -> usize {
    match expr {
        Expr::Alias(alias) => get_column_index(&alias.expr, schema),
        Expr::Column(column) => schema.maybe_index_of_column(column).unwrap_or(COMPUTED),
        _ => COMPUTED,
    }
}

fn set_dependencies(plan: &mut LogicalPlan, dependencies: FunctionalDependencies) -> Result<()> {
    if *plan.schema().functional_dependencies() != dependencies
        && let Some(schema) = get_schema_mut(plan)
    {
        *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(dependencies)?);
    }
    Ok(())
}

/// The schema that `plan.schema()` returns, which some nodes take from their input.
fn get_schema_mut(plan: &mut LogicalPlan) -> Option<&mut DFSchemaRef> {
    let input = match plan {
        LogicalPlan::TableScan(node) => return Some(&mut node.projected_schema),
        LogicalPlan::Projection(node) => return Some(&mut node.schema),
        LogicalPlan::SubqueryAlias(node) => return Some(&mut node.schema),
        LogicalPlan::Window(node) => return Some(&mut node.schema),
        LogicalPlan::Join(node) => return Some(&mut node.schema),
        LogicalPlan::Aggregate(node) => return Some(&mut node.schema),
        LogicalPlan::Unnest(node) => return Some(&mut node.schema),
        LogicalPlan::Union(node) => return Some(&mut node.schema),
        LogicalPlan::RecursiveQuery(node) => return Some(&mut node.schema),
        LogicalPlan::EmptyRelation(node) => return Some(&mut node.schema),
        LogicalPlan::Distinct(Distinct::On(node)) => return Some(&mut node.schema),
        LogicalPlan::Distinct(Distinct::All(input)) => input,
        LogicalPlan::Filter(node) => &mut node.input,
        LogicalPlan::Sort(node) => &mut node.input,
        LogicalPlan::Limit(node) => &mut node.input,
        LogicalPlan::Repartition(node) => &mut node.input,
        LogicalPlan::Subquery(node) => &mut node.subquery,
        _ => return None,
    };
    get_schema_mut(Arc::make_mut(input))
}
