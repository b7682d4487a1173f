//! Rejects each clause that the parser accepts and the planner would ignore.
//!
//! Invariant: every struct of the syntax tree is destructured without `..`, so a field that a new version of the parser
//! adds fails to compile. A field bound to `_` is planned by DataFusion, rejected by it with a readable error, or is
//! only another spelling.

mod expression;
mod query;
mod statement;

use std::fmt::Display;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CreateExternalTable, Statement as DataFusionStatement};
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, Statement, TableFactor, VisitMut, VisitorMut};

pub(super) use self::expression::check_function_modifiers;
use super::walk::walk;
use crate::error::{Error, Result};

const REMOVE_CLAUSE: &str = "remove it";
/// The most characters of a statement that an error quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// Fails if `statement` has a clause without effect. Rewrites `WITH ROLLUP` and `WITH CUBE` so that they have one.
pub(super) fn check_clauses(statement: &mut DataFusionStatement) -> Result<()> {
    if let DataFusionStatement::CreateExternalTable(CreateExternalTable { columns, constraints, .. }) = statement {
        statement::check_table_elements(columns, constraints)?;
    }
    walk(statement, &mut ClauseChecker).continue_ok()
}

/// The same for an expression of a transform, in which every function is scalar.
pub(super) fn check_scalar_expression(expr: &mut Expr) -> Result<()> {
    expr.visit(&mut ClauseChecker).continue_ok()?;
    expr.visit(&mut expression::ModifierChecker(None)).continue_ok()
}

struct ClauseChecker;

impl VisitorMut for ClauseChecker {
    type Break = Error;

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<Error> {
        break_on_error(statement::check_statement(statement))
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        break_on_error(query::check_query(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        break_on_error(query::check_select(select).and_then(|()| query::apply_group_by_modifiers(select)))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        break_on_error(query::check_table_factor(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        break_on_error(expression::check_expression(expr))
    }
}

fn break_on_error(result: Result<()>) -> ControlFlow<Error> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn reject_if(is_present: bool, clause: &str, hint: &str) -> Result<()> {
    if is_present { Err(unsupported(clause, hint)) } else { Ok(()) }
}

/// Fails for the first clause that is present.
fn reject_any<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    clauses.into_iter().try_for_each(|(is_present, clause)| reject_if(is_present, clause, REMOVE_CLAUSE))
}

fn unsupported(clause: impl Display, hint: &str) -> Error {
    let mut clause = clause.to_string();
    if let Some((end, _)) = clause.char_indices().nth(MAX_QUOTED_CHARS) {
        clause.replace_range(end.., "...");
    }
    Error::refused("run the statement", format!("{} is not supported; {hint}", clause.trim()))
}
