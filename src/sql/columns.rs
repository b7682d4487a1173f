//! Lets an unquoted column name match whatever its letter case.
//!
//! DataFusion puts such a name in lower case, and would miss a column `OrderID`. So before planning, the name is
//! quoted in the spelling that is in scope. Where none is, or several are, it is left for DataFusion to judge.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{
    AssignmentTarget, Expr, FromTable, FunctionArguments, Ident, JoinConstraint, JoinOperator, ObjectName,
    ObjectNamePart, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, Statement, TableAlias,
    TableFactor, TableObject, TableWithJoins, VisitorMut,
};

use super::statement::name_of;
use super::walk::walk;
use crate::types::same_name;

type Continue = ControlFlow<Infallible>;
const CONTINUE: Continue = ControlFlow::Continue(());

pub(super) fn respell_columns(statement: &mut DataFusionStatement, schemas: &HashMap<ObjectName, SchemaRef>) {
    let _ = walk(statement, &mut Respeller { schemas, common_tables: Vec::new(), scopes: Vec::new() });
}

/// Something in a `FROM` clause, with its names as DataFusion knows them.
#[derive(Clone, Default)]
struct Relation {
    name: String,
    columns: Vec<String>,
}

struct Respeller<'a> {
    schemas: &'a HashMap<ObjectName, SchemaRef>,
    common_tables: Vec<Relation>,
    /// The innermost is last.
    scopes: Vec<Vec<Relation>>,
}

impl Respeller<'_> {
    fn relations(&self, from: &[TableWithJoins]) -> Vec<Relation> {
        let factors = from
            .iter()
            .flat_map(|table| [&table.relation].into_iter().chain(table.joins.iter().map(|join| &join.relation)));
        factors.flat_map(|factor| self.relations_of(factor)).collect()
    }

    fn relations_of(&self, factor: &TableFactor) -> Vec<Relation> {
        match factor {
            TableFactor::Table { name, alias, .. } => vec![aliased(self.table(name), alias.as_ref())],
            TableFactor::Derived { subquery, alias, .. } => {
                vec![aliased(self.output(&subquery.body, subquery), alias.as_ref())]
            }
            TableFactor::NestedJoin { table_with_joins, .. } => self.relations(std::slice::from_ref(table_with_joins)),
            _ => Vec::new(),
        }
    }

    fn table(&self, name: &ObjectName) -> Relation {
        let last = name.0.last().and_then(ObjectNamePart::as_ident).map(normalized).unwrap_or_default();
        let common = self.common_tables.iter().rev().find(|table| name.0.len() == 1 && table.name == last);
        let columns =
            self.schemas.get(name).into_iter().flat_map(|schema| schema.fields()).map(|field| field.name().clone());
        common.cloned().unwrap_or_else(|| Relation { name: last, columns: columns.collect() })
    }

    /// The columns that a query yields. A union takes their names from its first branch.
    fn output(&self, body: &SetExpr, query: &Query) -> Relation {
        let inner =
            Respeller { schemas: self.schemas, common_tables: self.common_tables_of(query), scopes: Vec::new() };
        let columns = match first_branch(body) {
            SetExpr::Query(nested) => return inner.output(&nested.body, nested),
            SetExpr::Select(select) => {
                let relations = inner.relations(&select.from);
                select.projection.iter().flat_map(|item| item_names(item, &relations)).collect()
            }
            _ => Vec::new(),
        };
        Relation { name: String::new(), columns }
    }

    /// Those in scope inside the query.
    fn common_tables_of(&self, query: &Query) -> Vec<Relation> {
        let mut inner =
            Respeller { schemas: self.schemas, common_tables: self.common_tables.clone(), scopes: Vec::new() };
        for table in query.with.iter().flat_map(|with| &with.cte_tables) {
            let relation = aliased(inner.output(&table.query.body, &table.query), Some(&table.alias));
            inner.common_tables.push(relation);
        }
        inner.common_tables
    }

    fn respell(&self, parts: &mut [Ident]) {
        self.scopes.iter().rev().any(|relations| respell_in(relations, parts));
    }

    fn respell_name(&self, name: &mut ObjectName) {
        if let Some(ObjectNamePart::Identifier(column)) = name.0.last_mut() {
            self.respell(std::slice::from_mut(column));
        }
    }
}

impl VisitorMut for Respeller<'_> {
    type Break = Infallible;

    /// `ORDER BY` belongs to the query, and sees its output before its tables.
    fn pre_visit_query(&mut self, query: &mut Query) -> Continue {
        let output = self.output(&query.body, query);
        self.common_tables = self.common_tables_of(query);
        let tables =
            if let SetExpr::Select(select) = query.body.as_ref() { self.relations(&select.from) } else { Vec::new() };
        self.scopes.extend([tables, vec![output]]);
        CONTINUE
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Continue {
        let own = query.with.as_ref().map_or(0, |with| with.cte_tables.len());
        self.common_tables.truncate(self.common_tables.len() - own);
        self.scopes.truncate(self.scopes.len() - 2);
        CONTINUE
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Continue {
        self.scopes.push(self.relations(&select.from));
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            use JoinOperator::{FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
            if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) =
                &mut join.join_operator
                && let JoinConstraint::Using(columns) = on
            {
                columns.iter_mut().for_each(|column| self.respell_name(column));
            }
        }
        CONTINUE
    }

    fn post_visit_select(&mut self, _: &mut Select) -> Continue {
        self.scopes.pop();
        CONTINUE
    }

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> Continue {
        match statement {
            Statement::Insert(insert) => {
                if let TableObject::TableName(name) = &insert.table {
                    self.scopes.push(vec![self.table(name)]);
                    insert.columns.iter_mut().for_each(|column| self.respell_name(column));
                    self.scopes.pop();
                }
            }
            Statement::Update(update) => {
                self.scopes.push(self.relations(std::slice::from_ref(&update.table)));
                for assignment in &mut update.assignments {
                    if let AssignmentTarget::ColumnName(column) = &mut assignment.target {
                        self.respell_name(column);
                    }
                }
            }
            Statement::Delete(delete) => {
                let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
                self.scopes.push(self.relations(from));
            }
            _ => {}
        }
        CONTINUE
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Continue {
        match expr {
            Expr::Identifier(column) => self.respell(std::slice::from_mut(column)),
            Expr::CompoundIdentifier(parts) => self.respell(parts),
            Expr::Function(_) => {
                if let Some(mut column) = bare_word(expr).map(|word| [word.clone()])
                    && self.scopes.iter().rev().any(|relations| respell_in(relations, &mut column))
                {
                    *expr = Expr::Identifier(column[0].clone());
                }
            }
            _ => {}
        }
        CONTINUE
    }
}

/// Respells `column` or `table.column`. Returns whether these relations have such a column.
fn respell_in(relations: &[Relation], parts: &mut [Ident]) -> bool {
    let Some((column, qualifiers)) = parts.split_last_mut() else { return false };
    let mut qualifier = qualifiers.last_mut();
    let named = relations
        .iter()
        .filter(|relation| qualifier.as_ref().is_none_or(|table| table.value.eq_ignore_ascii_case(&relation.name)));
    let named: Vec<&Relation> = named.collect();
    if let (Some(table), [only]) = (&mut qualifier, named.as_slice()) {
        **table = quoted(table, &only.name);
    }
    let alike = named.iter().flat_map(|relation| &relation.columns).filter(|name| same_name(name, &column.value));
    let mut spellings: Vec<String> = alike.cloned().collect();
    spellings.sort_unstable();
    spellings.dedup();
    if let Some(spelling) = name_of(column).find(&spellings) {
        *column = quoted(column, spelling);
    }
    !spellings.is_empty()
}

fn item_names(item: &SelectItem, relations: &[Relation]) -> Vec<String> {
    let columns = |wanted: &dyn Fn(&Relation) -> bool| {
        relations.iter().filter(|r| wanted(r)).flat_map(|r| r.columns.clone()).collect()
    };
    let mut parts = match item {
        SelectItem::ExprWithAlias { alias, .. } => return vec![normalized(alias)],
        SelectItem::Wildcard(_) => return columns(&|_| true),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
            let table = table.0.last().and_then(ObjectNamePart::as_ident).map(normalized);
            return columns(&|relation| Some(&relation.name) == table.as_ref());
        }
        SelectItem::UnnamedExpr(Expr::Identifier(column)) => vec![column.clone()],
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.clone(),
        SelectItem::UnnamedExpr(other) => bare_word(other).into_iter().cloned().collect(),
        _ => return Vec::new(),
    };
    respell_in(relations, &mut parts);
    parts.last().map(normalized).into_iter().collect()
}

/// The parser takes a few names, such as `User`, for functions without parentheses.
fn bare_word(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Function(function) if function.args == FunctionArguments::None => function.name.0.last()?.as_ident(),
        _ => None,
    }
}

fn first_branch(mut body: &SetExpr) -> &SetExpr {
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    body
}

fn aliased(relation: Relation, alias: Option<&TableAlias>) -> Relation {
    let Some(alias) = alias else { return relation };
    let renamed: Vec<_> = alias.columns.iter().map(|column| normalized(&column.name)).collect();
    Relation { name: normalized(&alias.name), columns: if renamed.is_empty() { relation.columns } else { renamed } }
}

pub(super) fn normalized(identifier: &Ident) -> String {
    if identifier.quote_style.is_some() { identifier.value.clone() } else { identifier.value.to_ascii_lowercase() }
}

fn quoted(original: &Ident, spelling: &str) -> Ident {
    Ident { value: spelling.to_owned(), quote_style: Some('"'), span: original.span }
}
