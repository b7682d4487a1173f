//! Whole statements.

use super::NotUnderstood;
use super::alter::{
    Alteration, HARMLESS_TO_THE_END, REBUILDS_TO_THE_END, TABLE_OPTIONS, alterations, default_charset, dropped_index,
    elements, find_engine, parse_table_options,
};
use super::column::charset_of;
use super::dml::{Reference, References};
use super::tokens::{Cursor, Dialect, Token, tokenize};
use crate::cdc::engines::{BLACKHOLE, MYISAM};
use crate::types::TableName;

/// The statement of an [`Effect::Replace`] whose table may or may not have been dropped.
pub(in crate::cdc) const FAILED_DROP: &str = "a DROP TABLE that failed in part";
pub(in crate::cdc) const REPAIR: &str = "REPAIR TABLE";
pub(in crate::cdc) const REORGANIZE: &str = "REORGANIZE PARTITION";

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) enum Effect {
    Create {
        table: TableName,
        if_not_exists: bool,
        body: Result<TableBody, NotUnderstood>,
    },
    Alter(TableName, Result<Vec<Alteration>, NotUnderstood>),
    Drop(TableName),
    /// Each with its default collation or character set, or `None` for the server's.
    CreateDatabase(String, Option<String>),
    AlterDatabase(String, Option<String>),
    DropDatabase(String),
    /// The statement of this name changes the table's rows, and no row event says how.
    Replace(TableName, &'static str),
    /// A write that is logged as a statement.
    Write(TableName),
    /// All that a statement-format write refers to, through which it may write other tables.
    Execute(References),
    DropProgram(DroppedProgram),
}

/// A stored object that is dropped or replaced.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) enum DroppedProgram {
    /// The statement does not name its table.
    Trigger { database: String },
    /// A view, a function or a procedure.
    Named(TableName),
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) enum TableBody {
    Listed(Vec<Alteration>),
    Like(TableName),
}

impl Effect {
    pub(in crate::cdc) fn alterations(&self) -> &[Alteration] {
        match self {
            Self::Alter(_, Ok(alterations)) | Self::Create { body: Ok(TableBody::Listed(alterations)), .. } => {
                alterations
            }
            _ => &[],
        }
    }
}

/// `database` is the session's default. A statement that touches no table has no effect.
pub(in crate::cdc) fn effects(sql: &str, database: &str, dialect: Dialect) -> Result<Vec<Effect>, NotUnderstood> {
    let tokens = tokenize(sql, dialect);
    let end = tokens.iter().rposition(|token| *token != Token::Symbol(';')).map_or(0, |last| last + 1);
    let mut parser = Parser { tokens: Cursor { rest: &tokens[..end], dialect }, database };
    let verbs = "CREATE TABLE|ALTER TABLE|ALTER IGNORE TABLE|DROP TABLES|DROP TABLE|DROP DATABASE|DROP SCHEMA|TRUNCATE TABLE|TRUNCATE|\
                 CREATE DATABASE|CREATE SCHEMA|ALTER DATABASE|ALTER SCHEMA|RENAME TABLES|RENAME TABLE|DROP INDEX|\
                 CREATE INDEX|CREATE UNIQUE|CREATE FULLTEXT|CREATE SPATIAL INDEX|CREATE TEMPORARY TABLE|REPAIR";
    // A function with side effects is logged as a SELECT.
    if parser.tokens.sees("INSERT|REPLACE|LOAD|UPDATE|DELETE|WITH|SELECT") {
        return Ok(list_write_effects(parser.collect_references()));
    }
    match parser.tokens.any(verbs) {
        None => Ok(parser.list_dropped_programs().into_iter().map(Effect::DropProgram).collect()),
        Some(verb @ ("CREATE TABLE" | "CREATE TEMPORARY TABLE")) => {
            let mut parsed = vec![parser.create()?];
            if matches!(parsed[0], Effect::Write(_)) {
                parsed.push(Effect::Execute(
                    Parser { tokens: Cursor { rest: &tokens, dialect }, database }.collect_references(),
                ));
            }
            Ok(parsed.split_off(usize::from(verb != "CREATE TABLE")))
        }
        Some("REPAIR") => {
            parser.tokens.find("TABLES|TABLE");
            Ok(parser.list_names().into_iter().map(|table| Effect::Replace(table, REPAIR)).collect())
        }
        Some("ALTER TABLE" | "ALTER IGNORE TABLE") => parser.alter(),
        Some("DROP TABLES" | "DROP TABLE") => {
            parser.tokens.words("IF EXISTS");
            parser
                .tokens
                .items()
                .into_iter()
                .map(|tokens| Parser { tokens, database }.table().map(Effect::Drop))
                .collect()
        }
        Some("CREATE DATABASE" | "CREATE SCHEMA") => {
            parser.tokens.words("IF NOT EXISTS");
            Ok(vec![Effect::CreateDatabase(parser.tokens.name()?, default_charset(parser.tokens).ok().flatten())])
        }
        Some("ALTER DATABASE" | "ALTER SCHEMA") => {
            let is_unnamed = parser.tokens.sees("DEFAULT|CHARACTER SET|CHAR SET|CHARSET|COLLATE");
            let name = if is_unnamed { database.to_owned() } else { parser.tokens.name()? };
            let charset = default_charset(parser.tokens).transpose();
            Ok(charset.map(|charset| Effect::AlterDatabase(name, charset.ok())).into_iter().collect())
        }
        Some("DROP DATABASE" | "DROP SCHEMA") => {
            parser.tokens.words("IF EXISTS");
            Ok(vec![Effect::DropDatabase(parser.tokens.name()?)])
        }
        Some("TRUNCATE TABLE" | "TRUNCATE") => Ok(vec![Effect::Replace(parser.table()?, "TRUNCATE")]),
        Some("RENAME TABLES" | "RENAME TABLE") => {
            Ok(parser.list_names().into_iter().map(|table| Effect::Replace(table, "RENAME TABLE")).collect())
        }
        // `CREATE INDEX` or `DROP INDEX`.
        Some(verb) => {
            let dropped = (verb == "DROP INDEX").then(|| parser.tokens.name().map(dropped_index)).transpose()?;
            parser.tokens.find("ON");
            Ok(vec![Effect::Alter(parser.table()?, Ok(dropped.into_iter().collect()))])
        }
    }
}

fn list_write_effects(references: References) -> Vec<Effect> {
    let targets = references.iter().filter(|reference| matches!(reference, Reference::Target(_)));
    let mut effects: Vec<_> = targets.map(|target| Effect::Write(target.name().clone())).collect();
    effects.push(Effect::Execute(references));
    effects
}

#[derive(Clone, Copy)]
pub(super) struct Parser<'a> {
    pub(super) tokens: Cursor<'a>,
    pub(super) database: &'a str,
}

impl Parser<'_> {
    pub(super) fn table(&mut self) -> Result<TableName, NotUnderstood> {
        self.tokens.symbol('.');
        let first = self.tokens.name()?;
        Ok(match self.tokens.symbol('.') {
            true => TableName { database: first, table: self.tokens.name().unwrap_or_default() },
            false => TableName { database: self.database.to_owned(), table: first },
        })
    }

    /// Consumes names that commas or `TO` separate.
    fn list_names(&mut self) -> Vec<TableName> {
        let mut names = Vec::new();
        while let Ok(name) = self.table() {
            names.push(name);
            if !self.tokens.symbol(',') && !self.tokens.words("TO") {
                break;
            }
        }
        names
    }

    fn list_dropped_programs(&mut self) -> Vec<DroppedProgram> {
        // The server logs the algorithm and the definer of a view before `VIEW`.
        let verb = match self.tokens.any("CREATE OR REPLACE|ALTER") {
            Some(_) => self.tokens.find("VIEW|EVENT|USER").filter(|kind| *kind == "VIEW"),
            None => self.tokens.any("DROP TRIGGER|DROP VIEW|DROP FUNCTION|DROP PROCEDURE"),
        };
        let Some(verb) = verb else { return Vec::new() };
        self.tokens.words("IF EXISTS");
        let to_program = |name: TableName| match verb {
            "DROP TRIGGER" => DroppedProgram::Trigger { database: name.database },
            _ => DroppedProgram::Named(name),
        };
        self.list_names().into_iter().map(to_program).collect()
    }

    fn create(&mut self) -> Result<Effect, NotUnderstood> {
        let (if_not_exists, table) = (self.tokens.words("IF NOT EXISTS"), self.table()?);
        let list = self.tokens.group();
        let mut inner = Parser { tokens: list.unwrap_or(self.tokens), database: self.database };
        // In row format the server logs the columns and the rows of a query, and never the query.
        if inner.tokens.sees("SELECT") || self.tokens.clone().find("SELECT|TABLE|VALUES").is_some() {
            return Ok(Effect::Write(table));
        }
        let body = match list {
            _ if inner.tokens.words("LIKE") => inner.table().map(TableBody::Like),
            Some(list) => parse_table_options(self.tokens)
                .and_then(|options| Ok(TableBody::Listed([options, elements(list)?].concat()))),
            None => Err(self.tokens.here()),
        };
        Ok(Effect::Create { table, if_not_exists, body })
    }

    fn alter(&mut self) -> Result<Vec<Effect>, NotUnderstood> {
        let (table, mut all) = (self.table()?, Ok(Vec::new()));
        for mut item in self.tokens.items() {
            let moves_rows = "DROP PARTITION|TRUNCATE PARTITION|EXCHANGE PARTITION|REPAIR PARTITION|DISCARD|IMPORT";
            let is_rename = item.sees("RENAME") && !item.sees("RENAME COLUMN|RENAME INDEX|RENAME KEY");
            if let Some(statement) = item.any(moves_rows).or(is_rename.then_some("RENAME TABLE")) {
                let other = if is_rename { item.any("RENAME TO|RENAME AS|RENAME") } else { item.find("WITH TABLE") };
                let other = other.map(|_| Parser { tokens: item, database: self.database }.table()).transpose()?;
                return Ok([table].into_iter().chain(other).map(|table| Effect::Replace(table, statement)).collect());
            }
            if let Some(statement) = lossy_rebuild(item, self.tokens) {
                return Ok(vec![Effect::Replace(table, statement)]);
            }
            if item.sees(HARMLESS_TO_THE_END) {
                break;
            }
            if item.sees(REBUILDS_TO_THE_END) {
                all.iter_mut().for_each(|all: &mut Vec<_>| all.push(Alteration::Rebuild));
                break;
            }
            all = all.and_then(|all: Vec<_>| Ok([all, alterations(item)?].concat()));
        }
        Ok(vec![Effect::Alter(table, all)])
    }
}

/// The name of a clause of `statement` that may lose rows or change values.
fn lossy_rebuild(item: Cursor<'_>, statement: Cursor<'_>) -> Option<&'static str> {
    if item.sees("CONVERT TO") {
        let is_safe = item.dialect.is_strict()
            || default_charset(item).is_ok_and(|to| to.is_some_and(|to| charset_of(&to) == "utf8mb4"));
        return (!is_safe).then_some("CONVERT TO, outside strict mode,");
    }
    if item.sees(REORGANIZE) {
        // The server rejects a range that would lose rows, but not a list.
        let is_list =
            statement.rest.array_windows().any(|pair: &[Token; 2]| Cursor { rest: pair, ..item }.sees("VALUES IN"));
        return is_list.then_some(REORGANIZE);
    }
    match find_engine(item).filter(|_| item.sees(TABLE_OPTIONS))?.as_str() {
        "InnoDB" | MYISAM => None,
        BLACKHOLE => Some("ENGINE = BLACKHOLE"),
        _ => Some("a change of ENGINE"),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn parse(sql: &str) -> Vec<Effect> {
        effects(sql, "db", Dialect::default()).unwrap()
    }

    fn name(database: &str, table: &str) -> TableName {
        TableName { database: database.into(), table: table.into() }
    }

    #[test]
    fn statements_name_the_tables_that_they_change() {
        let (t, u) = (|| name("db", "t"), || name("o.x", "u"));
        assert_eq!(parse("/* TRUNCATE u */ truncate -- x\n t"), [Effect::Replace(t(), "TRUNCATE")]);
        assert_eq!(
            parse("DROP TABLE IF EXISTS `t`,`o.x` . u /* generated by server */"),
            [Effect::Drop(t()), Effect::Drop(u())]
        );
        assert_eq!(parse("RENAME TABLE t TO `o.x`.u"), [t(), u()].map(|table| Effect::Replace(table, "RENAME TABLE")));
        assert_eq!(
            parse("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE `o.x`.u"),
            [t(), u()].map(|table| Effect::Replace(table, "EXCHANGE PARTITION"))
        );
        assert_eq!(parse("INSERT IGNORE t SELECT * FROM `o.x`.u")[0], Effect::Write(t()));
        assert_eq!(parse("CREATE SPATIAL REFERENCE SYSTEM 9 NAME 'n' DEFINITION 'd'"), []);
        assert_eq!(parse("REPAIR TABLE t QUICK"), [Effect::Replace(t(), REPAIR)]);
        for replacing in ["CREATE OR REPLACE ALGORITHM=UNDEFINED VIEW t AS SELECT 1", "DROP FUNCTION IF EXISTS t"] {
            assert_eq!(parse(replacing), [Effect::DropProgram(DroppedProgram::Named(t()))]);
        }
        assert!(parse("UPDATE (SELECT 1 WHERE 1) a, t SET x = (SELECT 1 FROM u)").contains(&Effect::Write(t())));
        assert_eq!(parse("CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW DELETE FROM t"), []);
        assert_eq!(parse("ALTER TABLE t FROBNICATE x"), [Effect::Alter(t(), Err("FROBNICATE x".into()))]);
    }

    /// `FUZZ_ROUNDS` runs it for longer.
    #[test]
    fn no_soup_of_tokens_panics_or_hangs() {
        let pieces = "ALTER TABLE t|CREATE TABLE t|RENAME TABLE|UPDATE|DELETE|FROM|JOIN|SET|DROP TABLE|ADD|MODIFY|CHANGE|RENAME|COLUMN|PRIMARY KEY|CONSTRAINT|ENUM|FLOAT|\
                      DECIMAL|CHAR|CHARSET|AFTER|LIKE|TO|a|0x1|x|300|99999999999999999999|(|(|)|)|,|.|;|=|'|'é'|\"|`|\\|/*|/*!|*/|--|#|\n";
        let (pieces, random): (Vec<_>, _) = (pieces.split('|').collect(), &mut StdRng::seed_from_u64(5));
        let (mut understood, options) = (0, crate::MySqlOptions::new("h", "u"));
        for _ in 0..std::env::var("FUZZ_ROUNDS").map_or(30_000, |rounds| rounds.parse().unwrap()) {
            let start = ["ALTER TABLE t ADD a ", "CREATE TABLE t (a ", ""].choose(random).unwrap();
            let rest: Vec<_> = (0..random.random_range(0..12)).map(|_| *pieces.choose(random).unwrap()).collect();
            for effect in effects(
                &format!("{start}{}", rest.join(" ")),
                "db",
                Dialect { sql_mode: random.random(), ..Dialect::default() },
            )
            .unwrap_or_default()
            {
                if let Effect::Alter(_, Ok(alterations)) = effect
                    && let [Alteration::Add(column), ..] = alterations.as_slice()
                {
                    understood += usize::from(column.column("utf8mb4", &options).name == "a");
                }
            }
        }
        assert!(understood > 100);
    }
}
