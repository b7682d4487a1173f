//! The tables and routines that a statement, or the definition of a view, trigger or routine, refers to.
//!
//! The result may contain names that are neither, but it omits no table that the text writes.

use std::collections::BTreeSet;

use super::statement::Parser;
use super::tokens::{Cursor, Dialect, Token, tokenize};
use crate::types::{TableName, same_name};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::cdc) enum Reference {
    /// A table or a view that is written.
    Target(TableName),
    /// A table or a view that is read.
    Source(TableName),
    /// An unquoted word before a parenthesis, which may also be a keyword or a built-in function.
    BareFunction(TableName),
    Function(TableName),
    Procedure(TableName),
}

pub(in crate::cdc) type References = BTreeSet<Reference>;

impl Reference {
    pub(in crate::cdc) fn name(&self) -> &TableName {
        let (Self::Target(name)
        | Self::Source(name)
        | Self::BareFunction(name)
        | Self::Function(name)
        | Self::Procedure(name)) = self;
        name
    }
}

/// Keywords in a position where they start no statement and no list of tables.
const IGNORED_PHRASES: &str = "BEFORE INSERT|BEFORE UPDATE|BEFORE DELETE|AFTER INSERT|AFTER UPDATE|AFTER DELETE|\
    KEY UPDATE|FOR UPDATE|ON UPDATE|ON DELETE|FOR ORDER BY|FOR GROUP BY|FOR JOIN";
const MODIFIERS: &str = "LOW_PRIORITY|DELAYED|HIGH_PRIORITY|QUICK|IGNORE|INTO|TABLE";
const END_OF_TABLES: &str = "SET|WHERE|GROUP|HAVING|WINDOW|ORDER|LIMIT|UNION|INTO|FROM|SELECT|ON DUPLICATE";

/// `database` is the default for names without one.
pub(in crate::cdc) fn find_references(sql: &str, database: &str, dialect: Dialect) -> References {
    Parser { tokens: Cursor { rest: &tokenize(sql, dialect), dialect }, database }.collect_references()
}

/// The tables in the `UNION` option of a `CREATE TABLE`, which only a `MERGE` table has.
pub(in crate::cdc) fn find_merged_tables(create_table: &str, database: &str) -> Vec<TableName> {
    let dialect = Dialect::default();
    let mut tokens = Cursor { rest: &tokenize(create_table, dialect), dialect };
    tokens.find("UNION");
    tokens.symbol('=');
    let items = tokens.group().map(Cursor::items).unwrap_or_default();
    items.into_iter().filter_map(|tokens| Parser { tokens, database }.table().ok()).collect()
}

/// A table in a `FROM` clause or its equivalent.
struct TableReference {
    name: TableName,
    alias: Option<String>,
}

impl TableReference {
    fn is_called(&self, qualifier: &str) -> bool {
        same_name(self.alias.as_ref().unwrap_or(&self.name.table), qualifier)
    }
}

impl Parser<'_> {
    pub(super) fn collect_references(mut self) -> References {
        let mut references = References::new();
        while let Some(first) = self.tokens.rest.first() {
            let is_call = self.tokens.rest.get(1) == Some(&Token::Symbol('('));
            if self.tokens.any(IGNORED_PHRASES).is_some() {
                continue;
            }
            if !is_call && self.tokens.any("INSERT|REPLACE|INTO TABLE").is_some() {
                self.skip_modifiers();
                references.extend(self.table().map(Reference::Target));
            } else if self.tokens.words("UPDATE") {
                self.skip_modifiers();
                references.extend(self.list_tables().into_iter().map(|table| Reference::Source(table.name)));
                references.extend(self.list_update_targets().into_iter().map(Reference::Target));
            } else if self.tokens.words("DELETE") {
                self.skip_modifiers();
                references.extend(self.list_delete_targets().into_iter().map(Reference::Target));
            } else if self.tokens.any("FROM|USING|TABLE").is_some() {
                references.extend(self.list_tables().into_iter().map(|table| Reference::Source(table.name)));
            } else if self.tokens.words("CALL") {
                references.extend(self.table().map(Reference::Procedure));
            } else if let Token::Word(_) | Token::Quoted(_) = first {
                let is_bare = is_call && matches!(first, Token::Word(_));
                let name = self.table().ok().filter(|_| self.tokens.rest.first() == Some(&Token::Symbol('(')));
                references.extend(name.map(if is_bare { Reference::BareFunction } else { Reference::Function }));
            } else {
                self.tokens.rest = &self.tokens.rest[1..];
            }
        }
        references
    }

    fn skip_modifiers(&mut self) {
        while self.tokens.any(MODIFIERS).is_some() {}
    }

    fn list_tables(mut self) -> Vec<TableReference> {
        self.take_tables()
    }

    /// Consumes a list of tables and joins. The tables of subqueries are not included.
    fn take_tables(&mut self) -> Vec<TableReference> {
        let mut tables = Vec::new();
        let mut depth = 0_usize;
        let mut expects_table = true;
        while let Some(next) = self.tokens.rest.first() {
            let is_subquery = Cursor { rest: &self.tokens.rest[1..], ..self.tokens }.sees("SELECT|WITH|VALUES|TABLE");
            match next {
                Token::Symbol(';') => break,
                Token::Symbol(')') if depth == 0 => break,
                Token::Symbol(')') => depth -= usize::from(self.tokens.symbol(')')),
                Token::Symbol('(') if expects_table && !is_subquery => depth += usize::from(self.tokens.symbol('(')),
                _ if self.tokens.any(IGNORED_PHRASES).is_some() => {}
                _ if self.tokens.sees(END_OF_TABLES) => break,
                Token::Word(_) | Token::Quoted(_) if expects_table => {
                    expects_table = false;
                    tables.extend(self.take_table());
                }
                _ => {
                    expects_table = self.tokens.symbol(',') || self.tokens.any("JOIN|STRAIGHT_JOIN").is_some();
                    if !expects_table {
                        self.tokens.skip();
                    }
                }
            }
        }
        tables
    }

    fn take_table(&mut self) -> Option<TableReference> {
        let name = self.table().ok()?;
        if self.tokens.words("PARTITION") {
            self.tokens.group();
        }
        self.tokens.words("AS");
        let keywords = "JOIN|STRAIGHT_JOIN|INNER|CROSS|LEFT|RIGHT|NATURAL|ON|USING|USE|IGNORE|FORCE";
        let has_alias = !self.tokens.sees(keywords) && !self.tokens.sees(END_OF_TABLES);
        Some(TableReference { name, alias: self.tokens.clone().name().ok().filter(|_| has_alias) })
    }

    /// A column without a qualifier may belong to any table of the statement.
    fn list_update_targets(mut self) -> Vec<TableName> {
        let tables = self.take_tables();
        self.tokens.words("SET");
        let end = self.tokens.rest.iter().position(|token| *token == Token::Symbol(';'));
        let assignments = Cursor { rest: &self.tokens.rest[..end.unwrap_or(self.tokens.rest.len())], ..self.tokens };
        let get_qualifier = |mut assignment: Cursor<'_>| {
            let mut parts = vec![assignment.name().ok()?];
            while assignment.symbol('.') {
                parts.push(assignment.name().ok()?);
            }
            parts.into_iter().nth_back(1)
        };
        select_targets(tables, assignments.items().into_iter().map(get_qualifier).collect())
    }

    /// `DELETE FROM t`, `DELETE a, b FROM tables` or `DELETE FROM a, b USING tables`.
    fn list_delete_targets(mut self) -> Vec<TableName> {
        self.tokens.words("FROM");
        let mut listed = Vec::new();
        while let Ok(name) = self.table() {
            // For `t.*`, the parser returns `t` as a database.
            listed.push(if name.table.is_empty() { TableName::new(self.database, name.database) } else { name });
            self.tokens.symbol('.');
            self.tokens.symbol('*');
            if !self.tokens.symbol(',') {
                break;
            }
        }
        if self.tokens.any("FROM|USING").is_none() {
            return listed;
        }
        select_targets(self.take_tables(), listed.into_iter().map(|name| Some(name.table)).collect())
    }
}

/// The `tables` that `qualifiers` name, or all of them if those are unknown.
fn select_targets(tables: Vec<TableReference>, qualifiers: Option<Vec<String>>) -> Vec<TableName> {
    let is_resolved = |qualifier: &String| tables.iter().any(|table| table.is_called(qualifier));
    let qualifiers = qualifiers.filter(|qualifiers| qualifiers.iter().all(is_resolved));
    let is_target = |table: &TableReference| {
        qualifiers.as_ref().is_none_or(|qualifiers| qualifiers.iter().any(|qualifier| table.is_called(qualifier)))
    };
    tables.into_iter().filter(is_target).map(|table| table.name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_targets(sql: &str) -> String {
        let references = find_references(sql, "db", Dialect::default());
        let targets = references.iter().filter(|reference| matches!(reference, Reference::Target(_)));
        targets.map(|target| target.name().to_string()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_written_tables_are_targets() {
        for (sql, expected) in [
            ("INSERT IGNORE t (a) SELECT REPLACE(a, 'x', 'y') FROM o.u ON DUPLICATE KEY UPDATE a = 1", "db.t"),
            ("LOAD DATA INFILE 'f' REPLACE INTO TABLE o.t", "o.t"),
            ("UPDATE (SELECT 1 FROM v) a, t SET x = (SELECT 1 FROM u)", "db.t"),
            ("UPDATE t a JOIN u ON a.id = u.id SET a.x = u.x, a.y = 1 WHERE u.z", "db.t"),
            ("UPDATE (t, o.u USE INDEX FOR ORDER BY (i)), v SET x = 1", "db.t db.v o.u"),
            ("UPDATE t JOIN o.u USING (id) SET o.u.x = 1", "o.u"),
            ("DELETE QUICK FROM t WHERE id IN (SELECT id FROM u)", "db.t"),
            ("DELETE a.*, v FROM o.t AS a LEFT JOIN u ON a.id = u.id, v", "db.v o.t"),
            ("DELETE FROM a USING t a, u", "db.t"),
            ("WITH c AS (SELECT 1 FROM u FOR UPDATE) DELETE FROM t", "db.t"),
            (
                "CREATE TRIGGER g AFTER INSERT ON s FOR EACH ROW BEGIN UPDATE t SET a = 1; DELETE FROM u; END",
                "db.t db.u",
            ),
        ] {
            assert_eq!(list_targets(sql), expected, "{sql}");
        }
    }

    #[test]
    fn routines_and_sources_are_found() {
        let references = find_references("SELECT f(1), o.g(2) FROM (a JOIN o.b); CALL p", "db", Dialect::default());
        for expected in [
            Reference::BareFunction(TableName::new("db", "f")),
            Reference::Function(TableName::new("o", "g")),
            Reference::Procedure(TableName::new("db", "p")),
            Reference::Source(TableName::new("db", "a")),
            Reference::Source(TableName::new("o", "b")),
        ] {
            assert!(references.contains(&expected), "{expected:?}");
        }
        let merged = find_merged_tables("CREATE TABLE m (i INT) ENGINE=MRG_MyISAM UNION=(`a`,`o`.`b`)", "db");
        assert_eq!(merged, [TableName::new("db", "a"), TableName::new("o", "b")]);
    }
}
