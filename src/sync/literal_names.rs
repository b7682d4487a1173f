//! Finds the literal names in a job's patterns, and checks that each names something.
//!
//! A pattern with a wildcard may match tables that are created later. A literal name that matches nothing is a typo,
//! which would leave out a table, or copy one that was to be excluded, moved or masked. An exclusion may name a
//! table that does not exist yet, so it counts as a typo only if an existing name is spelled almost the same.

use regex::Regex;

use crate::catalog::{MySqlCatalog, Name, SYSTEM_DATABASES};
use crate::cdc::is_working_table;
use crate::error::{Error, Result};
use crate::options::values::whole_names;
use crate::types::TableName;

/// The largest edit distance at which an excluded name is taken for a typo of an existing name.
const MAX_TYPO_DISTANCE: usize = 2;

/// What a pattern does, which decides the tables that it is matched against.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PatternRole {
    /// Matched against the base tables of the source.
    Include,
    /// Matched against the tables and views of the source.
    Exclude,
    /// A route or a transform, matched against the tables that the job selects.
    Apply,
}

/// The SQL clause or the YAML key that holds a pattern.
#[derive(Clone)]
pub(crate) struct PatternOrigin {
    pub(crate) clause: String,
    /// The line in a pipeline's file.
    pub(crate) line: Option<usize>,
    pub(crate) role: PatternRole,
    pub(crate) ignores_case: bool,
}

/// A database name or a table name that a pattern spells out.
pub(crate) struct LiteralName {
    origin: PatternOrigin,
    text: String,
    database: Regex,
    /// `None` if the literal is the name of a database.
    table: Option<Regex>,
}

impl PatternOrigin {
    /// A clause of a SQL statement, whose patterns are case-sensitive.
    pub(crate) fn in_statement(clause: &str, role: PatternRole) -> Self {
        Self { clause: clause.to_owned(), line: None, role, ignores_case: false }
    }

    /// Returns the literal names in the patterns of databases and tables, which `whole_names` has compiled.
    pub(crate) fn find_literal_names(&self, patterns: &[(Regex, Regex)]) -> Vec<LiteralName> {
        patterns.iter().flat_map(|(database, table)| self.find_in_pair(database, table)).collect()
    }

    fn find_in_pair(&self, database: &Regex, table: &Regex) -> Vec<LiteralName> {
        let compile = |pattern: &Regex| {
            list_literals(pattern.as_str())
                .into_iter()
                .filter_map(|literal| Some((literal.replace('\\', ""), whole_names(&literal, self.ignores_case).ok()?)))
        };
        let databases =
            compile(database).map(|(text, database)| LiteralName { origin: self.clone(), text, database, table: None });
        let tables = compile(table).map(|(text, table)| LiteralName {
            origin: self.clone(),
            text,
            database: database.clone(),
            table: Some(table),
        });
        databases.chain(tables).collect()
    }
}

impl LiteralName {
    /// Identifies the name in a checkpoint.
    pub(super) fn to_key(&self) -> String {
        let table = self.table.as_ref().map_or("", Regex::as_str);
        let role = match self.origin.role {
            PatternRole::Include => "include",
            PatternRole::Exclude => "exclude",
            PatternRole::Apply => "apply",
        };
        format!("{role} {}.{table}", self.database)
    }

    fn matches(&self, name: &TableName) -> bool {
        self.database.is_match(&name.database) && self.table.as_ref().is_none_or(|table| table.is_match(&name.table))
    }

    /// Whether it is an error that it matches none of `candidates`, the names that exist.
    fn is_typo(&self, candidates: &[String]) -> bool {
        let text = self.text.to_lowercase();
        let is_similar = |name: &String| strsim::osa_distance(&name.to_lowercase(), &text) <= MAX_TYPO_DISTANCE;
        self.origin.role != PatternRole::Exclude || candidates.iter().any(is_similar)
    }

    /// `candidates` are the names that exist, for a suggestion.
    fn to_error(&self, candidates: &[String]) -> Error {
        let kind = match (&self.table, self.origin.role) {
            (None, _) => "database",
            (_, PatternRole::Include) => "base table",
            (_, PatternRole::Exclude) => "table",
            (_, PatternRole::Apply) => "table that the job selects",
        };
        let hint = Name::exact(&self.text).advice(candidates);
        let problem = format!("{} names '{}', which matches no {kind}{hint}", self.origin.clause, self.text);
        match self.origin.line {
            Some(line) => Error::Pipeline { line, problem },
            None => Error::refused("select tables", problem),
        }
    }
}

/// Fails on the first of `names` that matches nothing in `source`. `selected` holds the tables that the job reads.
pub(crate) async fn require_matches(
    names: &[&LiteralName],
    source: &MySqlCatalog,
    selected: &[TableName],
) -> Result<()> {
    let unmatched: Vec<_> = names.iter().filter(|name| !selected.iter().any(|table| name.matches(table))).collect();
    if unmatched.is_empty() {
        return Ok(());
    }
    let mut databases = source.databases().await?;
    databases.retain(|database| !SYSTEM_DATABASES.contains(&database.as_str()));
    let base_tables =
        source.base_tables(|database| unmatched.iter().any(|name| name.database.is_match(database))).await?;
    for name in unmatched {
        let role = name.origin.role;
        let matching_databases: Vec<_> = databases.iter().filter(|database| name.database.is_match(database)).collect();
        // No job reads a system database, and the account may not see it.
        let excludes_system_database = role == PatternRole::Exclude
            && matching_databases.is_empty()
            && SYSTEM_DATABASES.iter().chain(&["information_schema"]).any(|database| name.database.is_match(database));
        if excludes_system_database {
            continue;
        }
        let Some(table_pattern) = &name.table else {
            if matching_databases.is_empty() && name.is_typo(&databases) {
                return Err(name.to_error(&databases));
            }
            continue;
        };
        let tables = if role == PatternRole::Apply { selected } else { &base_tables };
        let mut candidates: Vec<String> = tables
            .iter()
            .filter(|table| name.database.is_match(&table.database))
            .filter(|table| role != PatternRole::Include || !is_working_table(table, |stem| selected.contains(stem)))
            .map(|table| table.table.clone())
            .collect();
        let has_match = |candidates: &[String]| candidates.iter().any(|table| table_pattern.is_match(table));
        if role == PatternRole::Exclude && !has_match(&candidates) {
            for database in matching_databases {
                candidates.extend(source.tables(database).await?);
            }
        }
        if !has_match(&candidates) && name.is_typo(&candidates) {
            return Err(name.to_error(&candidates));
        }
    }
    Ok(())
}

/// Returns the alternatives of a valid regular expression that have no wildcard, each as a regular expression.
fn list_literals(pattern: &str) -> Vec<String> {
    // A flag such as `(?i)` also applies to the alternatives after it.
    if pattern.replace("(?:", "").contains("(?") {
        return Vec::new();
    }
    let mut literals = expand_alternatives(pattern);
    // A dot inside a name is probably meant as itself, as in `shop.orders`. At the end it is a wildcard.
    literals.retain(|literal| !literal.is_empty() && !literal.ends_with('.'));
    literals
}

fn expand_alternatives(pattern: &str) -> Vec<String> {
    let separators = find_top_level(pattern, '|');
    let starts = [0].into_iter().chain(separators.iter().map(|index| index + 1));
    let ends = separators.iter().copied().chain([pattern.len()]);
    starts.zip(ends).flat_map(|(start, end)| expand_group(&pattern[start..end])).collect()
}

/// Expands an alternative with at most one group. With two groups, not every combination has to exist.
fn expand_group(alternative: &str) -> Vec<String> {
    let text = alternative.strip_prefix('^').unwrap_or(alternative);
    let text = text.strip_suffix('$').filter(|rest| !rest.ends_with('\\')).unwrap_or(text);
    match (find_top_level(text, '(').as_slice(), find_top_level(text, ')').as_slice()) {
        ([], []) if is_literal(text) => vec![text.to_owned()],
        (&[open], &[close]) if open < close && is_literal(&text[..open]) && is_literal(&text[close + 1..]) => {
            let group = text[open + 1..close].trim_start_matches("?:");
            let (prefix, suffix) = (&text[..open], &text[close + 1..]);
            expand_alternatives(group).iter().map(|literal| format!("{prefix}{literal}{suffix}")).collect()
        }
        _ => Vec::new(),
    }
}

/// Returns the byte offsets at which `operator` is not escaped, and not inside a class or a group.
fn find_top_level(pattern: &str, operator: char) -> Vec<usize> {
    let mut offsets = Vec::new();
    let mut group_depth = 0_usize;
    let mut class_depth = 0_usize;
    let mut characters = pattern.char_indices();
    while let Some((offset, character)) = characters.next() {
        match character {
            '\\' => _ = characters.next(),
            '[' => class_depth += 1,
            ']' => class_depth = class_depth.saturating_sub(1),
            _ if class_depth > 0 => {}
            _ => {
                group_depth = group_depth.saturating_sub(usize::from(character == ')'));
                offsets.extend((character == operator && group_depth == 0).then_some(offset));
                group_depth += usize::from(character == '(');
            }
        }
    }
    offsets
}

fn is_literal(pattern: &str) -> bool {
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let is_operator = match character {
            '\\' => characters.next().is_none_or(char::is_alphanumeric),
            _ => "*+?[]{}()|".contains(character),
        };
        if is_operator {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_alternatives_without_wildcards() {
        let cases: [(&str, &[&str]); 12] = [
            ("orders", &["orders"]),
            ("a|b_.*|c", &["a", "c"]),
            ("(a|b)", &["a", "b"]),
            ("^a$|^b$", &["a", "b"]),
            ("dim_(?:a|b|c+)_v1|d", &["dim_a_v1", "dim_b_v1", "d"]),
            (r"a\|b|c\$", &[r"a\|b", r"c\$"]),
            ("shop.orders|t_.", &["shop.orders"]),
            ("订单|t[a|b]", &["订单"]),
            ("(a|b)_(x|y)", &[]),
            ("(a|b)?c", &[]),
            (r"t_\d", &[]),
            ("(?i)a|b", &[]),
        ];
        for (pattern, expected) in cases {
            assert_eq!(list_literals(whole_names(pattern, false).unwrap().as_str()), expected, "{pattern}");
        }
    }
}
