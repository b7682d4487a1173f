//! Which tables a job copies, how, and where to. A statement or a pipeline makes one rule.

use regex::Regex;

use super::literal_names::LiteralName;
use super::policy::Policy;
use super::transform::Transform;
use crate::catalog::SYSTEM_DATABASES;
use crate::types::TableName;

pub(crate) struct Rule {
    pub(crate) selection: Selection,
    /// A table that matches none keeps its name.
    pub(crate) routes: Vec<Route>,
    pub(crate) takes_first_route: bool,
    /// The first that matches applies.
    pub(crate) transforms: Vec<(Selection, Transform)>,
    pub(crate) policy: Policy,
    pub(crate) options: CopyOptions,
    /// The names that its patterns spell out.
    pub(crate) literal_names: Vec<LiteralName>,
}

#[derive(Clone)]
pub(crate) struct CopyOptions {
    pub(crate) keeps_comments: bool,
    /// For a sink that has booleans.
    pub(crate) tinyint1_as_boolean: bool,
    pub(crate) takes_new_tables: bool,
    pub(crate) may_match_nothing: bool,
    /// In which expressions see a `TIMESTAMP`.
    pub(crate) time_zone: String,
}

/// Patterns for whole names, each of a database and of a table.
#[derive(Clone, Default)]
pub(crate) struct Selection {
    /// As it was written.
    pub(crate) text: String,
    pub(crate) included: Vec<(Regex, Regex)>,
    pub(crate) excluded: Vec<(Regex, Regex)>,
}

pub(crate) struct Route {
    /// For the whole of `database.table`. Without one it takes every table.
    pub(crate) source: Option<Regex>,
    pub(crate) database: Vec<Piece>,
    pub(crate) table: Vec<Piece>,
    /// Whether it can lead several tables to one.
    pub(crate) merges: bool,
}

/// A part of a target's name.
#[derive(Clone, PartialEq)]
pub(crate) enum Piece {
    Text(String),
    /// The name of the source table.
    Table,
    Group(usize),
}

impl Selection {
    pub(super) fn may_be_in(&self, database: &str) -> bool {
        !SYSTEM_DATABASES.contains(&database) && self.included.iter().any(|(pattern, _)| pattern.is_match(database))
    }

    pub(crate) fn has(&self, name: &TableName) -> bool {
        let matches =
            |(database, table): &(Regex, Regex)| database.is_match(&name.database) && table.is_match(&name.table);
        self.may_be_in(&name.database) && self.included.iter().any(matches) && !self.excluded.iter().any(matches)
    }
}

impl Route {
    fn target(&self, name: &TableName) -> Option<TableName> {
        let whole = name.to_string();
        let groups = match &self.source {
            Some(source) => Some(source.captures(&whole)?),
            None => None,
        };
        let fill = |pieces: &[Piece]| -> String {
            let text = |piece: &Piece| match piece {
                Piece::Text(text) => text.clone(),
                Piece::Table => name.table.clone(),
                Piece::Group(number) => {
                    groups.as_ref().and_then(|groups| groups.get(*number)).map_or("", |group| group.as_str()).to_owned()
                }
            };
            pieces.iter().map(text).collect()
        };
        Some(TableName::new(fill(&self.database), fill(&self.table)))
    }

    /// The database of its targets, if that is the same for all.
    pub(super) fn fixed_database(&self) -> Option<&str> {
        if let [Piece::Text(name)] = self.database.as_slice() { Some(name) } else { None }
    }
}

impl Rule {
    /// Each target of a table, and whether it is merged.
    pub(super) fn routes_of(&self, name: &TableName) -> Vec<(TableName, bool)> {
        let matching = self.routes.iter().filter_map(|route| Some((route.target(name)?, route.merges)));
        let mut targets: Vec<_> = matching.take(if self.takes_first_route { 1 } else { usize::MAX }).collect();
        targets.sort_by(|a, b| a.0.cmp(&b.0).then(b.1.cmp(&a.1)));
        targets.dedup_by(|a, b| a.0 == b.0);
        if targets.is_empty() { vec![(name.clone(), false)] } else { targets }
    }

    /// A route or a transform that none of the tables match.
    pub(super) fn unused_part(&self, tables: &[TableName]) -> Option<String> {
        let route = self.routes.iter().position(|route| tables.iter().all(|name| route.target(name).is_none()));
        let transform =
            self.transforms.iter().position(|(selection, _)| !tables.iter().any(|name| selection.has(name)));
        route.map(|index| format!("route {}", index + 1)).or(transform.map(|index| format!("transform {}", index + 1)))
    }

    pub(super) fn transform_of(&self, name: &TableName) -> Option<&Transform> {
        self.transforms.iter().find(|(selection, _)| selection.has(name)).map(|(_, transform)| transform)
    }
}
