//! The names on the server, and how a name in a query is matched to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::client::{Client, quote};
use crate::error::{Error, Result};

/// A name as a query spells it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Name {
    pub(crate) text: String,
    /// Whether it may stand for a name in other letter case.
    any_case: bool,
}

impl Name {
    pub(crate) fn exact(text: &str) -> Self {
        Self { text: text.to_owned(), any_case: false }
    }

    pub(crate) fn in_any_case(text: &str) -> Self {
        Self { text: text.to_owned(), any_case: true }
    }

    /// A name that has passed through DataFusion, which puts those without quotes in lower case.
    pub(crate) fn normalized(text: &str) -> Self {
        Self { text: text.to_owned(), any_case: !text.bytes().any(|byte| byte.is_ascii_uppercase()) }
    }

    pub(super) fn without_suffix(&self, suffix: &str) -> Option<Self> {
        let (stem, end) = self.text.split_at_checked(self.text.len().checked_sub(suffix.len())?)?;
        // The suffix alone may have forced the quotes, so they do not fix the letter case.
        end.eq_ignore_ascii_case(suffix).then(|| Self::in_any_case(stem))
    }

    /// The name as it is spelled, or else all that differ from it in letter case alone.
    pub(crate) fn matches<'a>(&self, names: &'a [String]) -> Vec<&'a String> {
        if let Some(exact) = names.iter().find(|name| **name == self.text) {
            return vec![exact];
        }
        let lower = self.text.to_lowercase();
        names.iter().filter(|name| self.any_case && name.to_lowercase() == lower).collect()
    }

    pub(crate) fn find<'a>(&self, names: &'a [String]) -> Option<&'a String> {
        self.matches(names).try_into().ok().map(|[only]: [&String; 1]| only)
    }

    /// As [`Self::find`], with an error that says what was likely meant.
    pub(crate) fn require<'a>(&self, kind: &'static str, names: &'a [String]) -> Result<&'a String> {
        self.find(names).ok_or_else(|| Error::not_found(kind, &self.text, self.advice(names)))
    }

    /// The end of a message that this name is not among these.
    pub(crate) fn advice(&self, names: &[String]) -> String {
        if let alike @ [_, _, ..] = self.matches(names).as_slice() {
            return format!(
                "; it could be any of {}, so quote the one that you mean",
                quote::list(alike.iter().map(|name| quote::identifier(name)))
            );
        }
        let lower = self.text.to_lowercase();
        let scored = names.iter().map(|name| (strsim::jaro_winkler(&name.to_lowercase(), &lower), name));
        match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((0.85.., nearest)) => format!("; did you mean {}?", quote::identifier(nearest)),
            _ => "; check the name, and that the account may see it".to_owned(),
        }
    }
}

pub(super) struct Listed {
    pub(super) database: String,
    pub(super) name: String,
    pub(super) is_view: bool,
}

/// For each database its tables, and whether each is a view, as last seen.
#[derive(Default)]
pub(super) struct Names(RwLock<BTreeMap<String, BTreeMap<String, bool>>>);

impl Names {
    pub(super) fn databases(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    pub(super) fn tables(&self, database: &str) -> Vec<String> {
        self.0.read().get(database).map(|tables| tables.keys().cloned().collect()).unwrap_or_default()
    }

    pub(super) fn is_view(&self, database: &str, table: &str) -> Option<bool> {
        self.0.read().get(database)?.get(table).copied()
    }

    pub(super) fn note(&self, database: &str, table: &str, is_view: bool) {
        self.0.write().entry(database.to_owned()).or_default().insert(table.to_owned(), is_view);
    }

    pub(super) async fn load_databases(&self, client: &Arc<Client>) -> Result<Vec<String>> {
        let rows = client.rows("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA").await?;
        // DataFusion has a schema of this name in every catalog.
        let databases = rows.iter().map(|row| row.text(0)).filter(|name| name != "information_schema");
        let mut known = self.0.write();
        *known = databases.map(|name| known.remove_entry(&name).unwrap_or((name, BTreeMap::new()))).collect();
        Ok(known.keys().cloned().collect())
    }

    /// The tables and views of these databases, in order of their names.
    pub(super) async fn load_tables(&self, client: &Arc<Client>, databases: &[String]) -> Result<Vec<Listed>> {
        if databases.is_empty() {
            return Ok(Vec::new());
        }
        let wanted = quote::list(databases.iter().map(|database| quote::text(database)));
        let sql = format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE FROM information_schema.TABLES WHERE TABLE_SCHEMA IN ({wanted})"
        );
        let mut found: BTreeMap<_, BTreeMap<_, _>> =
            databases.iter().map(|database| (database.clone(), BTreeMap::new())).collect();
        for row in client.rows(&sql).await? {
            // The server may have compared the names in any letter case.
            if let Some(tables) = found.get_mut(&row.text(0)) {
                tables.insert(row.text(1), row.text(2).contains("VIEW"));
            }
        }
        let listed = found.iter().flat_map(|(database, tables)| {
            tables.iter().map(|(name, is_view)| Listed {
                database: database.clone(),
                name: name.clone(),
                is_view: *is_view,
            })
        });
        let listed = listed.collect();
        self.0.write().extend(found);
        Ok(listed)
    }
}
