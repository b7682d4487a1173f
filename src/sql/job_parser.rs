//! Parses the statements that only jobs have: CTAS, CDAS and statement sets.

use datafusion::config::SqlParserOptions;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, VisitMut};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::clauses::check_scalar_expression;
use super::hints::Hints;
use super::parser::{Parser, parse_tokens};
use super::respelling::Respelling;
use super::statement::{Statement, SyncStatement, SyncSubject};
use crate::sync::{Item, Place, Transform};

/// The words of some SQL, which are the same however it is laid out, quoted and capitalized.
pub(super) fn words_of(sql: &str) -> Vec<String> {
    let word = |token: Token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) => Some(word.value.to_lowercase())
            .filter(|text| word.quote_style.is_some() || !["as", "inner", "outer"].contains(&text.as_str())),
        other => Some(other.to_string()),
    };
    Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default().into_iter().filter_map(word).collect()
}

impl Parser<'_> {
    /// `None`, with nothing taken, if the statement is not one of these.
    pub(super) fn job_statement(
        &mut self,
        hints: &Hints,
        dialect: &dyn Dialect,
        options: &SqlParserOptions,
    ) -> Result<Option<Statement>> {
        let is_explained = self.words("EXPLAIN");
        let subject = if self.words("BEGIN STATEMENT SET") || self.words("EXECUTE STATEMENT SET BEGIN") {
            let set = self.statement_set(dialect, options)?;
            return Ok(Some(if is_explained { Statement::Explain(Box::new(set)) } else { set }));
        } else if self.has_clause("AS TABLE") && self.words("CREATE TABLE") {
            Self::table
        } else if self.has_clause("AS DATABASE") && self.words("CREATE DATABASE") {
            Self::database
        } else {
            self.next = 0;
            return Ok(None);
        };
        self.words("IF NOT EXISTS");
        let (subject, sink_options) = subject(self)?;
        let sync = Statement::Sync(Box::new(SyncStatement {
            subject,
            sink_options,
            source_options: hints.values().flatten().cloned().collect(),
        }));
        Ok(Some(if is_explained { Statement::Explain(Box::new(sync)) } else { sync }))
    }

    fn has_clause(&mut self, keywords: &str) -> bool {
        let start = self.next;
        let is_there = self.words("CREATE")
            && (start..self.tokens.len()).any(|place| {
                self.next = place;
                self.words(keywords)
            });
        self.next = start;
        is_there
    }

    fn statement_set(&mut self, dialect: &dyn Dialect, options: &SqlParserOptions) -> Result<Statement> {
        let mut statements = Vec::new();
        loop {
            while self.symbol(&Token::SemiColon) {}
            if !statements.is_empty() && self.words("END") {
                return Ok(Statement::JobSet(statements));
            }
            let (first, is_member) = (self.next, self.words("INSERT") || self.words("REPLACE") || self.words("CREATE"));
            let length =
                self.tokens[first..].iter().position(|token| token.token == Token::SemiColon).filter(|_| is_member);
            self.next = first;
            let length = length
                .ok_or_else(|| self.expected("INSERT or CREATE with its semicolon, or END after one of them,"))?;
            let extent = self.tokens[first].span.start..self.tokens[first + length].span.start;
            let start = self.all.partition_point(|token| token.span.start < extent.start);
            let tokens =
                self.all[start..].iter().take_while(|token| extent.contains(&token.span.start)).cloned().collect();
            statements.push(parse_tokens(tokens, dialect, options)?);
            self.next = first + length;
        }
    }

    fn keywords(&mut self, keywords: &str) -> Result<()> {
        if self.words(keywords) { Ok(()) } else { Err(self.expected(keywords)) }
    }

    fn column(&mut self) -> Result<String> {
        Ok(self.identifier()?.value)
    }

    fn sink_options(&mut self) -> Result<Vec<(String, String)>> {
        if self.words("WITH") { self.list(Self::pair) } else { Ok(Vec::new()) }
    }

    fn table(&mut self) -> Result<(SyncSubject, Vec<(String, String)>)> {
        let (target, mut transform) =
            (self.table_name()?, Transform { items: vec![Item::All], ..Transform::default() });
        if self.symbol(&Token::LParen) {
            self.keywords("PRIMARY KEY")?;
            transform.key = Some(self.list(Self::column)?);
            self.words("NOT ENFORCED");
            self.require(&Token::RParen)?;
        }
        transform.comment = self.words("COMMENT").then(|| self.string()).transpose()?;
        // Partitions change how rows are stored, not which they are.
        self.words("PARTITIONED BY").then(|| self.list(Self::column)).transpose()?;
        let options = self.sink_options()?;
        self.keywords("AS TABLE")?;
        let source = self.table_name()?;
        if self.words("ADD COLUMN") {
            let added = if self.peek(0) == Some(&Token::LParen) {
                self.list(Self::added_column)?
            } else {
                vec![self.added_column()?]
            };
            for (name, mut value, place) in added {
                transform.words.extend([name.to_lowercase()].into_iter().chain(words_of(&value.to_string())));
                check_scalar_expression(&mut value)?;
                let _ = value.visit(&mut Respelling { is_job: true, is_pipeline: false });
                transform.items.push(Item::Named { name, value: Box::new(value), place });
            }
        }
        Ok((SyncSubject::Table { target, source, transform: Box::new(transform) }, options))
    }

    fn added_column(&mut self) -> Result<(String, Expr, Option<Place>)> {
        let name = self.column()?;
        self.keywords("AS")?;
        let rest: Vec<TokenWithSpan> = self.tokens[self.next..].iter().copied().cloned().collect();
        let mut standard = parser::Parser::new(&GenericDialect).with_tokens_with_locations(rest);
        let value = standard.parse_expr()?;
        self.next += standard.index();
        let place = if self.words("AFTER") {
            Some(Place::After(self.column()?))
        } else {
            self.words("FIRST").then_some(Place::First)
        };
        Ok((name, value, place))
    }

    fn database(&mut self) -> Result<(SyncSubject, Vec<(String, String)>)> {
        let target = self.database_name()?;
        self.words("COMMENT").then(|| self.string()).transpose()?;
        let options = self.sink_options()?;
        self.keywords("AS DATABASE")?;
        let source = self.database_name()?;
        let including = match self.words("INCLUDING TABLE") {
            true => Some(self.string()?),
            false => self.keywords("INCLUDING ALL TABLES").map(|()| None)?,
        };
        let excluding = self.words("EXCLUDING TABLE").then(|| self.string()).transpose()?;
        Ok((SyncSubject::Database { target, source, including, excluding }, options))
    }
}
