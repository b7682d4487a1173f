//! Installs the planner rules and options of a session.

use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;

use super::assignments::{ExactNumbers, create_convert_number};
use super::conditionals::create_conditionals;
use super::copy::AbandonFailedWrites;
use super::dependencies::{CorrectDependencies, RelationDependencies, guard_rule};
use super::file_types::InferringTableFactory;
use super::planner_errors::ReadableErrorPlanner;
use super::stream_check::RejectBlockingOperators;
use super::stream_join::PlanStreamJoins;
use crate::catalog::{CheckMutations, NumericOperatorPlanner};
use crate::cdc::PassRowsAtOnce;
use crate::scan::MySqlPushdown;

/// The formats of `CREATE EXTERNAL TABLE` whose files have no types.
const TEXT_FORMATS: [&str; 3] = ["CSV", "JSON", "NDJSON"];

/// Returns a builder of `state` with the planners and rules of this crate, unless it already has them.
pub(super) fn install_rules(mut state: SessionState) -> SessionStateBuilder {
    if state.analyzer().rules.iter().any(|rule| rule.name() == ExactNumbers.name()) {
        return SessionStateBuilder::new_from_existing(state);
    }
    state.config_mut().options_mut().sql_parser.parse_float_as_decimal = true;
    for (_, factory) in
        state.table_factories_mut().iter_mut().filter(|(format, _)| TEXT_FORMATS.contains(&format.as_str()))
    {
        *factory = Arc::new(InferringTableFactory(Arc::clone(factory)));
    }
    let analyzer_rules = [Arc::new(ExactNumbers) as _]
        .into_iter()
        .chain(state.analyzer().rules.iter().cloned())
        .chain([Arc::new(CorrectDependencies) as _, Arc::new(CheckMutations) as _])
        .collect();
    let optimizer_rules = state.optimizers().iter().map(guard_rule).collect();
    let physical_rules = get_physical_rules(&state);
    let planner = Arc::new(ReadableErrorPlanner(Arc::clone(state.query_planner())));

    let mut builder = SessionStateBuilder::new_from_existing(state);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(NumericOperatorPlanner));
    builder.relation_planners().get_or_insert_default().push(Arc::new(RelationDependencies::Hidden));
    let functions = create_conditionals().into_iter().chain([create_convert_number()]);
    builder.scalar_functions().get_or_insert_default().extend(functions.map(Arc::new));
    builder.analyzer().get_or_insert_default().rules = analyzer_rules;
    builder
        .with_query_planner(planner)
        .with_optimizer_rules(optimizer_rules)
        .with_physical_optimizer_rules(physical_rules)
}

fn get_physical_rules(state: &SessionState) -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> =
        vec![Arc::new(MySqlPushdown), Arc::new(AbandonFailedWrites), Arc::new(PlanStreamJoins)];
    for rule in state.physical_optimizers() {
        if rule.name() == SanityCheckPlan::new().name() {
            rules.push(Arc::new(RejectBlockingOperators));
        }
        rules.push(Arc::clone(rule));
    }
    rules.push(Arc::new(PassRowsAtOnce));
    rules
}
