//! Parses Flink's statements, and hands all others to DataFusion's parser.
//!
//! An error here names a place and never the text found there, which may be a password.

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::config::SqlParserOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser::DFParserBuilder;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::clauses::check_clauses;
use super::definition::Definition;
use super::depth;
use super::hints::{AS_OF, Hints};
use super::statement::{CatalogChange, DatabaseName, LikeFilter, Show, Statement, name_of};
use crate::catalog::Name;

pub(super) fn parse(sql: &str, options: &SqlParserOptions) -> Result<Statement> {
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("unknown SQL dialect {}", options.dialect))?;
    let tokens = Tokenizer::new(dialect.as_ref(), sql).tokenize_with_location().map_err(ParserError::from)?;
    depth::check(&tokens)?;
    parse_tokens(tokens, dialect.as_ref(), options)
}

pub(super) fn parse_tokens(
    mut tokens: Vec<TokenWithSpan>,
    dialect: &dyn Dialect,
    options: &SqlParserOptions,
) -> Result<Statement> {
    let mut hints = hints(&tokens)?;
    let mut parser = Parser::new(&tokens);
    let ours = match parser.job_statement(&hints, dialect, options)? {
        None => parser.statement()?,
        job => job,
    };
    if let Some(statement) = ours {
        while parser.symbol(&Token::SemiColon) {}
        return if parser.peek(0).is_none() { Ok(statement) } else { Err(parser.expected("the end of the statement")) };
    }
    take_lookups(&mut tokens, &mut hints)?;
    let builder =
        DFParserBuilder::new(tokens).with_dialect(dialect).with_recursion_limit(options.recursion_limit.get());
    let mut statements = builder.build()?.parse_statements().map_err(|error| explain_parser_error(error, options))?;
    match statements.pop_front() {
        Some(mut statement) if statements.is_empty() => {
            check_clauses(&mut statement)?;
            Ok(Statement::DataFusion(Box::new(statement), hints))
        }
        _ => plan_err!("expected exactly one statement; split_script divides a script"),
    }
}

fn explain_parser_error(error: DataFusionError, options: &SqlParserOptions) -> DataFusionError {
    match error.find_root() {
        DataFusionError::SQL(cause, _) if **cause == ParserError::RecursionLimitExceeded => plan_datafusion_err!(
            "the statement is nested too deeply, past {} levels; flatten it, or raise datafusion.sql_parser.recursion_limit",
            options.recursion_limit
        ),
        // The message has a debug dump of the token.
        DataFusionError::SQL(cause, _)
            if let ParserError::ParserError(message) = cause.as_ref()
                && message.starts_with("No infix parser")
                && let Some((_, position)) = message.rsplit_once(" at ") =>
        {
            ParserError::ParserError(format!("unsupported operator at {position}")).into()
        }
        _ => error,
    }
}

/// Turns each `FOR SYSTEM_TIME AS OF` into a hint on its table, since DataFusion would pass over it.
fn take_lookups(tokens: &mut Vec<TokenWithSpan>, hints: &mut Hints) -> Result<()> {
    let (mut parser, mut clauses) = (Parser::new(tokens), Vec::new());
    while parser.peek(0).is_some() {
        let start = parser.next;
        if start == 0 || !parser.words("FOR SYSTEM_TIME AS OF") {
            parser.next += 1;
            continue;
        }
        let mut time = parser.identifier()?;
        while parser.symbol(&Token::Period) {
            time = parser.identifier()?;
        }
        let is_call = parser.symbol(&Token::LParen);
        if parser.is_string(0) || (is_call && !parser.symbol(&Token::RParen)) {
            return Err(
                parser.expected("the processing time, such as e.proctime, since a table's past cannot be read,")
            );
        }
        let (table, end) = (parser.tokens[start - 1].span.end, parser.tokens[parser.next - 1].span.end);
        let later = hints.remove(&end).unwrap_or_default();
        hints.entry(table).or_default().extend(later.into_iter().chain([(AS_OF.to_owned(), time.value)]));
        clauses.push(parser.tokens[start].span.start..end);
    }
    tokens.retain(|token| !clauses.iter().any(|clause| clause.contains(&token.span.start)));
    Ok(())
}

fn hints(tokens: &[TokenWithSpan]) -> Result<Hints> {
    let (mut hints, mut after) = (Hints::new(), Location::empty());
    for token in tokens {
        match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(hint))
                if hint.starts_with('+') && hint.to_uppercase().contains("OPTIONS") =>
            {
                let inside =
                    Tokenizer::new(&GenericDialect, &hint[1..]).tokenize_with_location().map_err(ParserError::from)?;
                let mut parser = Parser::new(&inside);
                let options = parser
                    .identifier()
                    .and_then(|_| parser.list(Parser::pair))
                    .ok()
                    .filter(|_| parser.peek(0).is_none());
                let malformed = || {
                    plan_datafusion_err!(
                        "the hint in line {} must read /*+ OPTIONS('key' = 'value', ...) */",
                        token.span.start.line
                    )
                };
                hints.entry(after).or_default().extend(options.ok_or_else(malformed)?);
            }
            Token::Whitespace(_) => {}
            _ => after = token.span.end,
        }
    }
    Ok(hints)
}

pub(super) struct Parser<'a> {
    /// With the white space, which has the hints.
    pub(super) all: &'a [TokenWithSpan],
    pub(super) tokens: Vec<&'a TokenWithSpan>,
    pub(super) next: usize,
}

impl<'a> Parser<'a> {
    pub(super) fn new(tokens: &'a [TokenWithSpan]) -> Self {
        Self {
            all: tokens,
            tokens: tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).collect(),
            next: 0,
        }
    }

    /// `None` if the statement is not one of ours.
    fn statement(&mut self) -> Result<Option<Statement>> {
        let statement = if self.words("CREATE CATALOG") {
            self.create_catalog(false)?
        } else if self.words("CREATE TEMPORARY CATALOG") {
            self.create_catalog(true)?
        } else if self.words("ALTER CATALOG") {
            Statement::AlterCatalog { name: self.name()?, change: self.catalog_change()? }
        } else if self.words("DROP CATALOG") || self.words("DROP TEMPORARY CATALOG") {
            Statement::DropCatalog { if_exists: self.words("IF EXISTS"), name: self.name()? }
        } else if self.is_word_or_quoted(2) && self.words("USE CATALOG") {
            Statement::UseCatalog(self.name()?)
        } else if self.words("USE") {
            Statement::UseDatabase(self.database_name()?)
        } else if self.words("STOP JOB") {
            Statement::StopJob(self.job()?)
        } else if self.words("RELEASE LIVE TABLE") {
            Statement::ReleaseLiveTable(self.table_name()?)
        } else if self.words("SHOW") {
            return self.show();
        } else if self.words("DESCRIBE") || self.words("DESC") {
            return Ok(self.describe()?.map(|subject| Statement::Show { subject, filter: None }));
        } else if self.is_string(1) && self.words("SET") {
            let (key, value) = self.pair()?;
            Statement::Set { key: Some(key), value: Some(value) }
        } else if !self.is_word_or_quoted(1) && self.words("RESET") {
            Statement::Set { key: self.is_string(0).then(|| self.string()).transpose()?, value: None }
        } else {
            return Ok(None);
        };
        Ok(Some(statement))
    }

    fn create_catalog(&mut self, temporary: bool) -> Result<Statement> {
        let (if_not_exists, name) = (self.words("IF NOT EXISTS"), self.name()?.text);
        let comment = self.words("COMMENT").then(|| self.string()).transpose()?;
        if !self.words("WITH") {
            return Err(self.expected("WITH ('key' = 'value', ...)"));
        }
        let definition = Definition::new(name, comment, self.list(Self::pair)?);
        Ok(Statement::CreateCatalog { definition, temporary, if_not_exists })
    }

    fn catalog_change(&mut self) -> Result<CatalogChange> {
        if self.words("SET") {
            self.list(Self::pair).map(CatalogChange::Set)
        } else if self.words("RESET") {
            self.list(Self::string).map(CatalogChange::Reset)
        } else if self.words("COMMENT") {
            self.string().map(CatalogChange::Comment)
        } else {
            Err(self.expected("SET, RESET or COMMENT"))
        }
    }

    fn show(&mut self) -> Result<Option<Statement>> {
        let subject = if self.words("CATALOGS") {
            Show::Catalogs
        } else if self.words("JOBS") {
            Show::Jobs
        } else if self.words("LIVE TABLES") {
            Show::LiveTables
        } else if self.words("DATABASES") || self.words("SCHEMAS") {
            Show::Databases(self.from().then(|| self.name()).transpose()?)
        } else if self.words("TABLES") {
            Show::Tables(self.from().then(|| self.database_name()).transpose()?)
        } else if self.words("COLUMNS FROM") || self.words("COLUMNS IN") {
            Show::Columns(self.table_name()?)
        } else if self.words("CURRENT CATALOG") {
            Show::CurrentCatalog
        } else if self.words("CURRENT DATABASE") {
            Show::CurrentDatabase
        } else if self.words("CREATE CATALOG") {
            Show::CreateCatalog(self.name()?)
        } else if self.words("CREATE TABLE") || self.words("CREATE VIEW") {
            Show::CreateTable(self.table_name()?)
        } else {
            return Ok(None);
        };
        let (negated, any_case) = (self.words("NOT"), self.words("ILIKE"));
        let filter = match any_case || self.words("LIKE") {
            true => Some(LikeFilter { pattern: self.string()?, negated, any_case }),
            false if negated => return Err(self.expected("LIKE or ILIKE")),
            false => None,
        };
        Ok(Some(Statement::Show { subject, filter }))
    }

    fn describe(&mut self) -> Result<Option<Show>> {
        if self.is_word_or_quoted(1) && self.words("CATALOG") {
            let extended = self.is_word_or_quoted(1) && self.words("EXTENDED");
            return Ok(Some(Show::Catalog { name: self.name()?, extended }));
        }
        let is_query =
            ["SELECT", "WITH", "VALUES"].iter().any(|start| self.words(start)) || self.symbol(&Token::LParen);
        if !is_query && self.is_word_or_quoted(1) {
            self.words("TABLE");
        }
        (!is_query).then(|| self.table_name().map(Show::Columns)).transpose()
    }

    fn job(&mut self) -> Result<String> {
        let Some(Token::Number(job, _) | Token::SingleQuotedString(job)) = self.peek(0).cloned() else {
            return Err(self.expected("the number of a job, or its name in single quotes,"));
        };
        self.next += 1;
        // Flink's options for a savepoint. A job always stops at its checkpoint.
        ["WITH SAVEPOINT", "WITH DRAIN"].into_iter().for_each(|option| _ = self.words(option));
        Ok(job)
    }

    fn from(&mut self) -> bool {
        self.words("FROM") || self.words("IN")
    }

    pub(super) fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.require(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.symbol(&Token::Comma) && self.peek(0) != Some(&Token::RParen) {
            items.push(item(self)?);
        }
        self.require(&Token::RParen)?;
        Ok(items)
    }

    pub(super) fn pair(&mut self) -> Result<(String, String)> {
        let key = self.string()?;
        self.require(&Token::Eq)?;
        Ok((key, self.string()?))
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let Some(Token::SingleQuotedString(text)) = self.peek(0).cloned() else {
            return Err(self.expected("text in single quotes"));
        };
        self.next += 1;
        Ok(text)
    }

    pub(super) fn identifier(&mut self) -> Result<Ident> {
        let Some(Token::Word(word)) = self.peek(0).cloned() else { return Err(self.expected("a name")) };
        self.next += 1;
        Ok(Ident { quote_style: word.quote_style, ..Ident::new(word.value) })
    }

    pub(super) fn name(&mut self) -> Result<Name> {
        Ok(name_of(&self.identifier()?))
    }

    pub(super) fn database_name(&mut self) -> Result<DatabaseName> {
        let first = self.name()?;
        Ok(match self.symbol(&Token::Period) {
            true => DatabaseName { catalog: Some(first), database: self.name()? },
            false => DatabaseName { catalog: None, database: first },
        })
    }

    pub(super) fn table_name(&mut self) -> Result<ObjectName> {
        if self.is_string(0) {
            return Ok(Ident::with_quote('\'', self.string()?).into());
        }
        let mut parts = vec![self.identifier()?];
        while self.symbol(&Token::Period) {
            parts.push(self.identifier()?);
        }
        Ok(parts.into())
    }

    /// Takes these keywords if all of them come next.
    pub(super) fn words(&mut self, keywords: &str) -> bool {
        let is_next = keywords.split(' ').enumerate().all(|(ahead, keyword)| {
            matches!(self.peek(ahead), Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(keyword))
        });
        self.next += if is_next { keywords.split(' ').count() } else { 0 };
        is_next
    }

    pub(super) fn symbol(&mut self, symbol: &Token) -> bool {
        let is_next = self.peek(0) == Some(symbol);
        self.next += usize::from(is_next);
        is_next
    }

    pub(super) fn require(&mut self, symbol: &Token) -> Result<()> {
        if self.symbol(symbol) { Ok(()) } else { Err(self.expected(&format!("'{symbol}'"))) }
    }

    fn is_string(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Some(Token::SingleQuotedString(_)))
    }

    fn is_word_or_quoted(&self, ahead: usize) -> bool {
        matches!(self.peek(ahead), Some(Token::Word(_)))
    }

    pub(super) fn peek(&self, ahead: usize) -> Option<&Token> {
        self.tokens.get(self.next + ahead).map(|token| &token.token)
    }

    pub(super) fn expected(&self, what: &str) -> DataFusionError {
        let place = match self.tokens.get(self.next) {
            Some(token) => format!("line {}, column {}", token.span.start.line, token.span.start.column),
            None => "the end of the statement".to_owned(),
        };
        ParserError::ParserError(format!("expected {what} at {place}")).into()
    }
}
