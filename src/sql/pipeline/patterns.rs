//! A pipeline's patterns and routes. In those a dot divides a name, and `\.` is any character.

use regex::Regex;

use super::section::{Section, Setting};
use crate::error::Result;
use crate::options::values::whole_names;
use crate::sync::{LiteralName, PatternOrigin, PatternRole, Piece, Route};

/// The parts between the dots, each as a usual regular expression.
fn parts(pattern: &str) -> Vec<String> {
    let (mut parts, mut letters) = (vec![String::new()], pattern.trim().chars());
    while let Some(letter) = letters.next() {
        match (letter, parts.last_mut()) {
            ('\\', Some(part)) => part.extend(
                letters.next().map_or(vec!['\\'], |next| if next == '.' { vec!['.'] } else { vec!['\\', next] }),
            ),
            ('.', _) | (_, None) => parts.push(String::new()),
            (_, Some(part)) => part.push(letter),
        }
    }
    parts
}

/// The commas in `{1,3}` do not divide.
fn alternatives(patterns: &str) -> impl Iterator<Item = &str> {
    let mut is_in_braces = false;
    let divides = move |letter: char| {
        is_in_braces = letter == '{' || (is_in_braces && letter != '}');
        letter == ',' && !is_in_braces
    };
    patterns.split(divides).filter(|pattern| !pattern.trim().is_empty())
}

fn database_and_table(setting: &Setting, pattern: &str) -> Result<[String; 2]> {
    let wrong = || {
        setting.mistake(format!(
            r"must be database.table, unlike '{}'; for any character write \. as in shop.\.*",
            pattern.trim()
        ))
    };
    <[String; 2]>::try_from(parts(pattern))
        .ok()
        .filter(|parts| parts.iter().all(|part| !part.is_empty() && !part.starts_with('*')))
        .ok_or_else(wrong)
}

/// Compiles the case-insensitive patterns of `setting`, and adds their literal names to `literal_names`.
pub(super) fn tables(
    setting: &Setting,
    role: PatternRole,
    literal_names: &mut Vec<LiteralName>,
) -> Result<Vec<(Regex, Regex)>> {
    let patterns = compile_patterns(setting, true)?;
    literal_names.extend(get_origin(setting, role, true).find_literal_names(&patterns));
    Ok(patterns)
}

fn get_origin(setting: &Setting, role: PatternRole, ignores_case: bool) -> PatternOrigin {
    PatternOrigin { clause: format!("'{}'", setting.key), line: Some(setting.line), role, ignores_case }
}

fn compile_patterns(setting: &Setting, ignores_case: bool) -> Result<Vec<(Regex, Regex)>> {
    let compile =
        |part: &str| whole_names(part, ignores_case).map_err(|problem| setting.mistake(format!("is wrong: {problem}")));
    alternatives(&setting.text)
        .map(|pattern| {
            database_and_table(setting, pattern)
                .and_then(|[database, table]| Ok((compile(&database)?, compile(&table)?)))
        })
        .collect()
}

/// Whether a pattern can match several names that the groups with these numbers do not tell apart.
/// `groups` counts the groups so far.
fn is_ambiguous(pattern: &str, told: &[usize], groups: &mut usize) -> bool {
    let (mut letters, mut open, mut is_ambiguous) = (pattern.chars().peekable(), Vec::new(), false);
    while let Some(letter) = letters.next() {
        let varies = match letter {
            '(' => {
                *groups += usize::from(letters.peek() != Some(&'?'));
                open.push(letters.peek() != Some(&'?') && told.contains(groups));
                false
            }
            ')' => open.pop().is_none(),
            '\\' => letters.next().is_some_and(|class| class.is_ascii_alphabetic()),
            other => ".[*+?|{".contains(other),
        };
        is_ambiguous |= varies && !open.contains(&true);
    }
    is_ambiguous
}

/// Also adds the literal names of its source to `literal_names`.
pub(super) fn route(
    section: &mut Section,
    default_database: Option<&str>,
    literal_names: &mut Vec<LiteralName>,
) -> Result<Route> {
    let (source, sink, symbol) =
        (section.required("source-table")?, section.required("sink-table")?, section.setting("replace-symbol")?);
    section.setting("description")?;
    let symbol = symbol.map(|symbol| symbol.text).filter(|symbol| !symbol.is_empty());
    let pieces = |name: &str| -> Vec<Piece> {
        let mut texts = name.split(symbol.as_deref().unwrap_or("$"));
        let first = texts.next().map(|text| Piece::Text(text.to_owned()));
        let rest = texts.flat_map(|text| match text.get(..1).and_then(|digit| digit.parse().ok()) {
            _ if symbol.is_some() => [Piece::Table, Piece::Text(text.to_owned())],
            Some(group) => [Piece::Group(group), Piece::Text(text[1..].to_owned())],
            None => [Piece::Text("$".to_owned()), Piece::Text(text.to_owned())],
        });
        first.into_iter().chain(rest).collect()
    };
    let (database, table) = match (sink.text.trim().split('.').collect::<Vec<_>>().as_slice(), default_database) {
        ([database, table] | [_, database, table], _) if !database.is_empty() && !table.is_empty() => {
            (pieces(database), pieces(table))
        }
        ([table], Some(database)) => (vec![Piece::Text(database.to_owned())], pieces(table)),
        _ => return Err(sink.mistake("must be database.table")),
    };
    let patterns =
        alternatives(&source.text).map(|pattern| database_and_table(&source, pattern)).collect::<Result<Vec<_>>>()?;
    // In `shop.a|b` both alternatives are tables of `shop`.
    let group = |part: &String| if Regex::new(part).is_ok() { format!("(?:{part})") } else { part.clone() };
    let whole = patterns.iter().map(|[database, table]| format!(r"{}\.{}", group(database), group(table)));
    let whole = whole.collect::<Vec<_>>().join("|");
    let regex = whole_names(&whole, false).map_err(|problem| source.mistake(format!("is wrong: {problem}")))?;
    // A group that spans the dot compiles only as a whole.
    let parts = compile_patterns(&source, false).unwrap_or_default();
    literal_names.extend(get_origin(&source, PatternRole::Apply, false).find_literal_names(&parts));
    let told: Vec<usize> = database
        .iter()
        .chain(&table)
        .filter_map(|piece| if let Piece::Group(group) = piece { Some(*group) } else { None })
        .collect();
    if let Some(group) = told.iter().find(|group| **group >= regex.captures_len()) {
        return Err(sink.mistake(format!("has ${group}, and 'source-table' has no such group")));
    }
    let (keeps_table, mut groups) = (database.contains(&Piece::Table) || table.contains(&Piece::Table), 0);
    let mut merges = patterns
        .iter()
        .any(|[database, table]| *database != patterns[0][0] || (!keeps_table && *table != patterns[0][1]));
    for [database, table] in &patterns {
        merges |=
            is_ambiguous(database, &told, &mut groups) | (is_ambiguous(table, &told, &mut groups) && !keeps_table);
    }
    Ok(Route { source: Some(regex), database, table, merges })
}

/// Routes that lead to one table merge, even if each takes only one.
pub(super) fn join_routes(routes: &mut [Route]) {
    let is_fixed =
        |route: &Route| route.database.iter().chain(&route.table).all(|piece| matches!(piece, Piece::Text(_)));
    let source = |route: &Route| route.source.as_ref().map(|source| source.as_str().to_owned());
    for index in 0..routes.len() {
        let route = &routes[index];
        let is_twin = |other: &Route| {
            (&other.database, &other.table) == (&route.database, &route.table) && source(other) != source(route)
        };
        let has_twin = is_fixed(route) && routes.iter().any(is_twin);
        routes[index].merges |= has_twin;
    }
}
