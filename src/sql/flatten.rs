//! Rewrites the expressions on which DataFusion's planning time is quadratic or exponential.
//!
//! It copies the operands of `coalesce` and `BETWEEN`, and it inspects the conditions of a `CASE` several times, at each
//! level of nesting. Its time for a chain of `OR` or `AND` grows with the square of the tree's depth.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, UnaryOperator, Value, Visit, Visitor};

use super::respelling::{call, get_plain_arguments};

/// A shorter chain keeps its shape.
const MIN_BALANCED_TERMS: usize = 16;
/// How deep the operands that DataFusion copies can be nested in each other.
const MAX_COPY_DEPTH: usize = 3;

/// Turns a long chain of `OR` or of `AND` into a balanced tree, with its terms in the same order.
pub(super) fn balance_chain(expr: &mut Expr) {
    let Expr::BinaryOp { op: operator @ (BinaryOperator::Or | BinaryOperator::And), .. } = expr else { return };
    let operator = operator.clone();
    let mut terms = Vec::new();
    let mut pending = vec![&mut *expr];
    while let Some(term) = pending.pop() {
        let is_chain = matches!(skip_parentheses(term), Expr::BinaryOp { op, .. } if *op == operator);
        match (is_chain, term) {
            (true, Expr::Nested(inner)) => pending.push(inner),
            (true, Expr::BinaryOp { left, right, .. }) => pending.extend([&mut **right, &mut **left]),
            (_, term) => terms.push(term),
        }
    }
    if terms.len() >= MIN_BALANCED_TERMS {
        *expr = build_tree(&mut terms, &operator);
    }
}

fn build_tree(terms: &mut [&mut Expr], operator: &BinaryOperator) -> Expr {
    if let [term] = terms {
        return std::mem::replace(term, Expr::value(Value::Null));
    }
    let (left, right) = terms.split_at_mut(terms.len() / 2);
    Expr::BinaryOp {
        left: Box::new(build_tree(left, operator)),
        op: operator.clone(),
        right: Box::new(build_tree(right, operator)),
    }
}

fn skip_parentheses(mut expr: &Expr) -> &Expr {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// Flattens nested `coalesce`, and gives a deeply nested conditional a form that DataFusion does not copy.
///
/// The operands of `expr` must have been rewritten already.
pub(super) fn flatten_conditional(expr: &mut Expr) {
    if let Some(outer) = Coalesce::parse(expr) {
        let flatten = |argument| match Coalesce::parse(argument) {
            Some(inner) if inner.name == outer.name => inner.arguments,
            _ => vec![argument],
        };
        let arguments: Vec<&Expr> = outer.arguments.iter().copied().flat_map(flatten).collect();
        if arguments.len() > outer.arguments.len() {
            *expr = call(outer.name, arguments.into_iter().cloned().collect());
        }
    }
    if get_copied_operands(expr).into_iter().all(|operand| get_copy_depth(operand) < MAX_COPY_DEPTH) {
        return;
    }
    match expr {
        Expr::Case { operand, .. } => *operand = Some(Box::new(Expr::value(Value::Boolean(true)))),
        Expr::Between { expr: value, negated, low, high } => {
            let test = call("eager_between", vec![*value.clone(), *low.clone(), *high.clone()]);
            *expr = if *negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(test) } } else { test };
        }
        Expr::Function(function) => function.name = Ident::new("eager_coalesce").into(),
        _ => {}
    }
}

/// A call of `coalesce`, or of `nvl`, which differs in how it combines text and numbers.
struct Coalesce<'a> {
    name: &'static str,
    arguments: Vec<&'a Expr>,
}

impl<'a> Coalesce<'a> {
    fn parse(expr: &'a Expr) -> Option<Self> {
        let Expr::Function(function) = skip_parentheses(expr) else { return None };
        let name = match function.name.to_string().to_ascii_lowercase().as_str() {
            "coalesce" => "coalesce",
            "nvl" | "ifnull" => "nvl",
            _ => return None,
        };
        Some(Self { name, arguments: get_plain_arguments(function)? })
    }
}

fn get_copied_operands(expr: &Expr) -> Vec<&Expr> {
    match expr {
        Expr::Case { operand: None, conditions, .. } => conditions.iter().map(|branch| &branch.condition).collect(),
        Expr::Between { expr, .. } => vec![expr],
        Expr::Function(_) => {
            let mut arguments = Coalesce::parse(expr).map(|call| call.arguments).unwrap_or_default();
            arguments.pop();
            arguments
        }
        _ => Vec::new(),
    }
}

/// The most copied operands that are nested in each other within `expr`.
fn get_copy_depth(expr: &Expr) -> usize {
    let mut visitor = CopyDepth::default();
    let _ = expr.visit(&mut visitor);
    visitor.max_depth
}

#[derive(Default)]
struct CopyDepth {
    /// For each ancestor of the current expression, its depth and the addresses of its copied operands.
    ancestors: Vec<(usize, Vec<*const Expr>)>,
    max_depth: usize,
}

impl Visitor for CopyDepth {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &Expr) -> ControlFlow<()> {
        let parent = self.ancestors.last();
        let depth = parent.map_or(0, |(depth, copied)| depth + usize::from(copied.contains(&std::ptr::from_ref(expr))));
        self.max_depth = self.max_depth.max(depth);
        self.ancestors.push((depth, get_copied_operands(expr).into_iter().map(std::ptr::from_ref).collect()));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<()> {
        self.ancestors.pop();
        ControlFlow::Continue(())
    }
}
