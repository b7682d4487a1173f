//! The clauses of a query.

use datafusion::sql::sqlparser::ast::{
    Cte, Expr, ExprWithAliasAndOrderBy, FunctionArg, GroupByExpr, GroupByWithModifier, Join, JoinConstraint,
    JoinOperator, NamedWindowDefinition, NamedWindowExpr, OrderBy, OrderByKind, OrderByOptions, PipeOperator, Query,
    Select, SelectFlavor, SelectInto, SelectItem, SetExpr, TableAlias, TableAliasColumnDef, TableFactor,
    TableFunctionArgs, TableWithJoins, Value, Values, WildcardAdditionalOptions, With,
};

use super::expression::check_window;
use super::{REMOVE_CLAUSE, reject_any, reject_if, unsupported};
use crate::error::Result;

const USE_WHERE: &str = "use a WHERE clause";

pub(super) fn check_query(query: &Query) -> Result<()> {
    let Query {
        with,
        body,
        order_by,
        limit_clause: _,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    reject_if(fetch.is_some(), "FETCH", "use LIMIT")?;
    reject_if(
        !locks.is_empty(),
        "FOR UPDATE or FOR SHARE",
        "a query reads a snapshot and takes no lock, so remove it",
    )?;
    reject_any([
        (for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
    ])?;
    if let Some(OrderBy { kind, interpolate: _ }) = order_by {
        let is_ignored = matches!(kind, OrderByKind::All(_)) && !matches!(**body, SetExpr::Select(_));
        reject_if(is_ignored, "ORDER BY ALL outside a plain SELECT", "list the columns")?;
    }
    if let Some(With { with_token: _, recursive, cte_tables }) = with {
        cte_tables.iter().try_for_each(|cte| check_cte(cte, *recursive))?;
    }
    pipe_operators.iter().try_for_each(check_pipe_operator)?;
    check_set_expr(body)
}

fn check_cte(cte: &Cte, is_recursive: bool) -> Result<()> {
    let Cte { alias, query, from, materialized, closing_paren_token: _ } = cte;
    reject_any([(from.is_some(), "FROM after a WITH query"), (materialized.is_some(), "AS MATERIALIZED")])?;
    let has_outer_clause = query.with.is_some()
        || query.order_by.is_some()
        || query.limit_clause.is_some()
        || !query.pipe_operators.is_empty();
    reject_if(
        is_recursive && has_outer_clause && matches!(*query.body, SetExpr::SetOperation { .. }),
        "WITH, ORDER BY or LIMIT around the UNION of a recursive query",
        "move it to the outer query",
    )?;
    check_alias(alias)
}

/// Iterates, because a chain of `UNION` is as deep as it is long.
fn check_set_expr(body: &SetExpr) -> Result<()> {
    let mut pending = vec![body];
    while let Some(operand) = pending.pop() {
        match operand {
            SetExpr::SetOperation { left, op: _, set_quantifier: _, right } => pending.extend([&**left, &**right]),
            SetExpr::Select(select) => {
                let is_ignored = select.into.is_some() && !std::ptr::eq(operand, body);
                reject_if(is_ignored, "SELECT INTO in a set operation", "use CREATE TABLE ... AS SELECT")?;
            }
            SetExpr::Query(_) | SetExpr::Values(Values { explicit_row: _, value_keyword: _, rows: _ }) => {}
            SetExpr::Table(_) => return Err(unsupported("TABLE as a query", "use SELECT * FROM")),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                return Err(unsupported("a write inside a query or after WITH", "run it as a statement of its own"));
            }
        }
    }
    Ok(())
}

fn check_pipe_operator(operator: &PipeOperator) -> Result<()> {
    let is_ordered = |ExprWithAliasAndOrderBy { expr: _, order_by }: &ExprWithAliasAndOrderBy| {
        *order_by != OrderByOptions { asc: None, nulls_first: None }
    };
    match operator {
        PipeOperator::Aggregate { full_table_exprs, group_by_expr } => {
            let has_order = full_table_exprs.iter().chain(group_by_expr).any(is_ordered);
            reject_if(has_order, "ASC or DESC in |> AGGREGATE", "add |> ORDER BY")
        }
        PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => exprs.iter().try_for_each(check_select_item),
        PipeOperator::Join(join) => check_join(join),
        PipeOperator::Limit { expr: _, offset: _ }
        | PipeOperator::Where { expr: _ }
        | PipeOperator::OrderBy { exprs: _ }
        | PipeOperator::As { alias: _ }
        | PipeOperator::Union { set_quantifier: _, queries: _ }
        | PipeOperator::Intersect { set_quantifier: _, queries: _ }
        | PipeOperator::Except { set_quantifier: _, queries: _ } => Ok(()),
        other => Err(unsupported(format_args!("|> {other}"), REMOVE_CLAUSE)),
    }
}

pub(super) fn check_select(select: &Select) -> Result<()> {
    let Select {
        select_token: _,
        // Comments that tune another engine, such as Flink's join hints. They never change a result.
        optimizer_hints: _,
        distinct: _,
        select_modifiers,
        top: _,
        top_before_distinct: _,
        projection,
        exclude,
        into,
        from,
        lateral_views: _,
        prewhere,
        selection: _,
        connect_by,
        group_by: _,
        cluster_by: _,
        distribute_by,
        sort_by: _,
        having: _,
        named_window,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    reject_if(prewhere.is_some(), "PREWHERE", USE_WHERE)?;
    reject_if(!connect_by.is_empty(), "CONNECT BY or START WITH", "use WITH RECURSIVE")?;
    reject_if(*flavor == SelectFlavor::FromFirstNoSelect, "FROM without SELECT", "add SELECT *")?;
    reject_any([
        (select_modifiers.is_some(), "a SELECT modifier such as SQL_CALC_FOUND_ROWS"),
        (exclude.is_some(), "EXCLUDE after the select list"),
        (!distribute_by.is_empty(), "DISTRIBUTE BY"),
        (value_table_mode.is_some(), "SELECT AS STRUCT or AS VALUE"),
    ])?;
    if let Some(SelectInto { temporary, unlogged, table: _, name: _ }) = into {
        reject_any([(*temporary, "INTO TEMPORARY"), (*unlogged, "INTO UNLOGGED")])?;
    }
    for NamedWindowDefinition(_, definition) in named_window {
        if let NamedWindowExpr::WindowSpec(window) = definition {
            check_window(window)?;
        }
    }
    projection.iter().try_for_each(check_select_item)?;
    from.iter().try_for_each(check_joins)
}

fn check_select_item(item: &SelectItem) -> Result<()> {
    match item {
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            let WildcardAdditionalOptions {
                wildcard_token: _,
                opt_ilike,
                opt_exclude: _,
                opt_except: _,
                opt_replace: _,
                opt_rename: _,
                opt_alias: _,
            } = options;
            reject_if(opt_ilike.is_some(), "* ILIKE", "list the columns")
        }
        SelectItem::UnnamedExpr(_)
        | SelectItem::ExprWithAlias { expr: _, alias: _ }
        | SelectItem::ExprWithAliases { expr: _, aliases: _ } => Ok(()),
    }
}

/// Rewrites `GROUP BY a, b WITH ROLLUP` to `GROUP BY ROLLUP (a, b)`, and likewise `WITH CUBE`.
pub(super) fn apply_group_by_modifiers(select: &mut Select) -> Result<()> {
    let (keys, modifiers) = match &mut select.group_by {
        GroupByExpr::Expressions(keys, modifiers) => (keys, std::mem::take(modifiers)),
        GroupByExpr::All(modifiers) => {
            return reject_if(!modifiers.is_empty(), "GROUP BY ALL with a modifier", "list the columns");
        }
    };
    let build_grouping_set = match modifiers.as_slice() {
        [] => return Ok(()),
        [GroupByWithModifier::Rollup] => Expr::Rollup,
        [GroupByWithModifier::Cube] => Expr::Cube,
        [.., last] => return Err(unsupported(format_args!("{last} here"), "use GROUP BY GROUPING SETS (...)")),
    };
    let sets = keys.drain(..).map(|key| Ok(vec![resolve_position(key, &select.projection)?]));
    *keys = vec![build_grouping_set(sets.collect::<Result<_>>()?)];
    Ok(())
}

/// DataFusion takes a number inside `ROLLUP` for a constant, not for a position in the select list.
fn resolve_position(key: Expr, projection: &[SelectItem]) -> Result<Expr> {
    let Expr::Value(literal) = &key else { return Ok(key) };
    let Value::Number(position, _) = &literal.value else { return Ok(key) };
    let mut before_wildcard = projection.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let index = position.parse::<usize>().ok().and_then(|position| position.checked_sub(1));
    let selected = index.and_then(|index| before_wildcard.nth(index)).cloned();
    selected.ok_or_else(|| unsupported(format_args!("the position {position} in this GROUP BY"), "name the column"))
}

fn check_joins(TableWithJoins { relation: _, joins }: &TableWithJoins) -> Result<()> {
    joins.iter().try_for_each(check_join)
}

fn check_join(join: &Join) -> Result<()> {
    let Join { relation: _, global, join_operator } = join;
    reject_if(*global, "GLOBAL JOIN", "remove GLOBAL")?;
    match join_operator {
        JoinOperator::Join(_)
        | JoinOperator::Inner(_)
        | JoinOperator::Left(_)
        | JoinOperator::LeftOuter(_)
        | JoinOperator::Right(_)
        | JoinOperator::RightOuter(_)
        | JoinOperator::FullOuter(_)
        | JoinOperator::CrossJoin(JoinConstraint::None)
        | JoinOperator::LeftSemi(_)
        | JoinOperator::RightSemi(_)
        | JoinOperator::LeftAnti(_)
        | JoinOperator::RightAnti(_) => Ok(()),
        _ => Err(unsupported(join, "use JOIN, LEFT JOIN, RIGHT JOIN or FULL JOIN")),
    }
}

pub(super) fn check_table_factor(factor: &TableFactor) -> Result<()> {
    let alias = match factor {
        TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
        } => {
            reject_if(!partitions.is_empty() || version.is_some(), "a partition or a version of a table", USE_WHERE)?;
            reject_if(sample.is_some(), "TABLESAMPLE", USE_WHERE)?;
            reject_any([
                (!with_hints.is_empty(), "WITH (...) after a table"),
                (*with_ordinality, "WITH ORDINALITY"),
                (json_path.is_some(), "a JSON path after a table"),
                (!index_hints.is_empty(), "an index hint"),
            ])?;
            if let Some(TableFunctionArgs { args: _, settings }) = args {
                reject_any([(settings.is_some(), "SETTINGS"), (name.0.len() > 1, "a table function's qualifier")])?;
            }
            alias
        }
        TableFactor::Derived { lateral: _, subquery: _, alias, sample } => {
            reject_if(sample.is_some(), "TABLESAMPLE", USE_WHERE)?;
            alias
        }
        TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
            reject_any([
                (*with_ordinality, "WITH ORDINALITY"),
                (name.0.len() > 1, "a table function's qualifier"),
                (args.iter().any(|arg| !matches!(arg, FunctionArg::Unnamed(_))), "the name of an argument"),
            ])?;
            alias
        }
        TableFactor::UNNEST { alias, array_exprs: _, with_offset: _, with_offset_alias: _, with_ordinality: _ } => {
            alias
        }
        TableFactor::NestedJoin { table_with_joins, alias } => {
            check_joins(table_with_joins)?;
            alias
        }
        other => return Err(unsupported(other, "FROM accepts tables, subqueries, table functions and UNNEST")),
    };
    alias.iter().try_for_each(check_alias)
}

fn check_alias(TableAlias { explicit: _, name: _, columns, at }: &TableAlias) -> Result<()> {
    let has_type = columns.iter().any(|TableAliasColumnDef { name: _, data_type }| data_type.is_some());
    reject_if(has_type, "a type in the column list of an alias", "use CAST")?;
    reject_if(at.is_some(), "AT after an alias", REMOVE_CLAUSE)
}
