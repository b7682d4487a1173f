//! `PREPARE`, `EXECUTE` and `DEALLOCATE`.
//!
//! A prepared statement is stored as syntax and planned at each execution, with its arguments in place. DataFusion would
//! cast each argument to the type of a neighboring column, so that `id = $1` would match the row 2 for 2.7.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    DataType, Expr, Ident, Statement, Value, visit_expressions, visit_expressions_mut,
};

use super::columns::normalized;
use super::file_types::Inspection;
use super::hints::Hints;
use super::respelling::cast;
use super::session::MySqlSession;
use super::walk::standard;

#[derive(Clone)]
struct PreparedStatement {
    statement: Statement,
    parameter_types: Vec<DataType>,
    hints: Hints,
}

/// An extension of the session's configuration. It is replaced as a whole, so a copy of the session has its own.
#[derive(Clone, Default)]
struct PreparedStatements(HashMap<String, PreparedStatement>);

impl MySqlSession {
    /// Runs `statement` if it is a `PREPARE`, or a `DEALLOCATE` of one. Returns whether it was.
    pub(super) async fn manage_prepared(&self, statement: &DataFusionStatement, hints: &Hints) -> Result<bool> {
        let DataFusionStatement::Statement(inner) = statement else { return Ok(false) };
        match inner.as_ref() {
            Statement::Prepare { name, data_types, statement: body } => {
                if self.find_prepared(name).is_some() {
                    return plan_err!("the prepared statement {name} already exists; run DEALLOCATE {name} first");
                }
                self.draft_statement(statement.clone(), hints.clone(), Inspection::Skipped).await?;
                let prepared = PreparedStatement {
                    statement: *body.clone(),
                    parameter_types: data_types.clone(),
                    hints: hints.clone(),
                };
                self.store_prepared(name, Some(prepared));
            }
            Statement::Deallocate { name, prepare: _ } if self.find_prepared(name).is_some() => {
                self.store_prepared(name, None);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Replaces an `EXECUTE` and its `hints` with the prepared statement. DataFusion rejects any other form of it.
    pub(super) fn expand_execute(&self, statement: &mut DataFusionStatement, hints: &mut Hints) -> Result<()> {
        let Some(statement) = standard(statement) else { return Ok(()) };
        if let Statement::Execute {
            name: Some(name),
            parameters,
            has_parentheses: _,
            immediate: false,
            into,
            using,
            output: false,
            default: false,
        } = statement
            && into.is_empty()
            && using.is_empty()
            && let [name] = name.0.as_slice()
            && let Some(mut prepared) = name.as_ident().and_then(|name| self.find_prepared(name))
        {
            prepared.bind_arguments(parameters)?;
            hints.extend(prepared.hints);
            *statement = prepared.statement;
        }
        Ok(())
    }

    fn find_prepared(&self, name: &Ident) -> Option<PreparedStatement> {
        let statements = self.context.state_ref().read().config().get_extension::<PreparedStatements>()?;
        statements.0.get(&normalized(name)).cloned()
    }

    fn store_prepared(&self, name: &Ident, prepared: Option<PreparedStatement>) {
        let state = self.context.state_ref();
        let mut state = state.write();
        let mut statements =
            Arc::unwrap_or_clone(state.config().get_extension::<PreparedStatements>().unwrap_or_default());
        match prepared {
            Some(prepared) => statements.0.insert(normalized(name), prepared),
            None => statements.0.remove(&normalized(name)),
        };
        state.config_mut().set_extension(Arc::new(statements));
    }
}

impl PreparedStatement {
    fn bind_arguments(&mut self, arguments: &[Expr]) -> Result<()> {
        let find_column = |expr: &Expr| match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => ControlFlow::Break(expr.to_string()),
            _ => ControlFlow::Continue(()),
        };
        if let Some(column) =
            arguments.iter().find_map(|argument| visit_expressions(argument, find_column).break_value())
        {
            return plan_err!("the arguments of EXECUTE must be constants, but {column} is a column");
        }
        let mut parameter_count = self.parameter_types.len();
        let _ = visit_expressions_mut(&mut self.statement, |expr| {
            if let Some(number) = get_parameter_number(expr) {
                parameter_count = parameter_count.max(number);
                if let Some(argument) = arguments.get(number - 1).cloned() {
                    *expr = match self.parameter_types.get(number - 1) {
                        Some(data_type) => cast(argument, data_type.clone()),
                        None => Expr::Nested(Box::new(argument)),
                    };
                }
            }
            ControlFlow::<()>::Continue(())
        });
        if parameter_count != arguments.len() {
            return plan_err!("the statement has {parameter_count} parameter(s), but EXECUTE has {}", arguments.len());
        }
        Ok(())
    }
}

/// The number of a placeholder such as `$1`.
fn get_parameter_number(expr: &Expr) -> Option<usize> {
    let Expr::Value(literal) = expr else { return None };
    let Value::Placeholder(name) = &literal.value else { return None };
    name.get(1..)?.parse().ok().filter(|number| *number > 0)
}
