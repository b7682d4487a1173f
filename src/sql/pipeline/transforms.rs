//! The `transform` rules of a pipeline.

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, VisitMut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::patterns;
use super::section::{Section, Setting};
use crate::error::Result;
use crate::sql::clauses::check_scalar_expression;
use crate::sql::depth;
use crate::sql::job_parser::words_of;
use crate::sql::respelling::Respelling;
use crate::sync::{Item, LiteralName, PatternRole, Selection, Transform};

fn parse<T>(setting: &Setting, part: impl FnOnce(&mut Parser<'_>) -> Result<T, ParserError>) -> Result<T> {
    // YAML would take a star at the start for an alias.
    let sql = setting.text.trim().strip_prefix('\\').unwrap_or(&setting.text);
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location().map_err(ParserError::from);
    let parsed = tokens.and_then(|tokens| {
        depth::check(&tokens)?;
        let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
        part(&mut parser).and_then(|parsed| parser.expect_token(&Token::EOF).map(|_| parsed))
    });
    parsed.map_err(|error| {
        setting.mistake(format!(
            "is not valid SQL: {}",
            error.to_string().trim_start_matches("sql parser error: ").split(" at Line").next().unwrap_or_default()
        ))
    })
}

fn respelled(mut value: Expr) -> Result<Expr> {
    check_scalar_expression(&mut value)?;
    let _ = value.visit(&mut Respelling { is_job: true, is_pipeline: true });
    Ok(value)
}

/// Also adds the literal names of its source to `literal_names`.
pub(super) fn transform(section: &mut Section, literal_names: &mut Vec<LiteralName>) -> Result<(Selection, Transform)> {
    let source = section.required("source-table")?;
    let included = patterns::tables(&source, PatternRole::Apply, literal_names)?;
    let selection = Selection { included, text: source.text, excluded: Vec::new() };
    let mut transform = Transform {
        items: vec![Item::All],
        counts_milliseconds: true,
        line: Some(section.line),
        ..Transform::default()
    };
    let mut given =
        |key| Ok::<_, crate::Error>(section.setting(key)?.filter(|setting| !setting.text.trim().is_empty()));
    if let Some(projection) = given("projection")? {
        let item = |item: SelectItem| match item {
            SelectItem::Wildcard(_) if item.to_string() == "*" => Ok(Item::All),
            SelectItem::UnnamedExpr(Expr::Identifier(column)) => {
                Ok(Item::Named { name: column.value.clone(), value: Box::new(Expr::Identifier(column)), place: None })
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                Ok(Item::Named { name: alias.value, value: Box::new(respelled(expr)?), place: None })
            }
            other => Err(projection.mistake(format!("must give {other} a name, with AS"))),
        };
        let items = parse(&projection, |parser| parser.parse_comma_separated(Parser::parse_select_item))?;
        transform.words = items.iter().flat_map(|item| words_of(&format!("{item},"))).collect();
        transform.items = items.into_iter().map(item).collect::<Result<_>>()?;
    }
    if let Some(filter) = given("filter")? {
        let filter = parse(&filter, |parser| parser.parse_expr())?;
        transform.words.extend(words_of(&format!("WHERE {filter}")));
        transform.filter = Some(respelled(filter)?);
    }
    transform.key = given("primary-keys")?
        .map(|key| key.text.split(',').map(|name| name.trim().trim_matches('`').to_owned()).collect());
    if let Some(converter) = given("converter-after-transform")? {
        transform.deletes_softly = converter
            .text
            .trim()
            .eq_ignore_ascii_case("SOFT_DELETE")
            .then_some(true)
            .ok_or_else(|| converter.mistake("must be SOFT_DELETE"))?;
    }
    // These change how rows are stored, not which they are.
    ["partition-keys", "table-options", "table-options.delimiter", "description"]
        .into_iter()
        .try_for_each(|key| given(key).map(drop))?;
    Ok((selection, transform))
}
