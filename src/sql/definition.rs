//! A catalog as `CREATE CATALOG` states it.

use std::collections::BTreeMap;
use std::path::Path;

use super::paths::{is_url, to_absolute_path};
use super::secrets::{self, Secrets};
use super::statement::CatalogChange;
use crate::error::{Error, Result};
use crate::options::PASSWORD;

/// The options whose value can be a local path.
const PATH_OPTIONS: [&str; 2] = ["path", "ssl-ca"];

/// The options that name a server and an account.
const ACCOUNT_OPTIONS: [&str; 5] = ["type", "hostname", "port", "endpoint", "username"];

/// It is not `Debug`, since it may hold a password.
#[derive(Clone)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) comment: Option<String>,
    /// Values may refer to secrets.
    pub(super) options: BTreeMap<String, String>,
}

impl Definition {
    pub(super) fn new(name: String, comment: Option<String>, options: Vec<(String, String)>) -> Self {
        Self { name, comment, options: BTreeMap::new() }.changed(CatalogChange::Set(options))
    }

    pub(super) fn changed(mut self, change: CatalogChange) -> Self {
        match change {
            CatalogChange::Comment(comment) => self.comment = Some(comment),
            CatalogChange::Reset(keys) => keys.iter().for_each(|key| self.remove(key)),
            CatalogChange::Set(options) => {
                for (key, value) in options {
                    self.remove(&key);
                    // One spelling, so that no other can slip past the care that passwords get.
                    let key = [PASSWORD, "type"].into_iter().find(|known| same_key(known, &key)).unwrap_or(key.trim());
                    let is_path = is_path_option(key) && !secrets::starts_with_reference(value.trim());
                    self.options.insert(key.to_owned(), if is_path { to_absolute_path(&value) } else { value });
                }
            }
        }
        self
    }

    fn remove(&mut self, key: &str) {
        self.options.retain(|known, _| !same_key(known, key));
    }

    /// The options with the values of their secrets.
    pub(super) fn resolve(&self, secrets: &Secrets) -> Result<Vec<(String, String)>> {
        let resolve_option = |(key, value): (&String, &String)| {
            let value = secrets.substitute(value)?;
            Ok((key.clone(), if is_path_option(key) { resolve_stored_path(key, &value)? } else { value }))
        };
        self.options.iter().map(resolve_option).collect()
    }

    /// Whether a password of `other` would go to the same server and account.
    pub(super) fn has_same_account(&self, other: &Self) -> bool {
        let is_account_option =
            |(key, _): &(&String, &String)| ACCOUNT_OPTIONS.iter().any(|known| same_key(known, key));
        self.options.iter().filter(is_account_option).eq(other.options.iter().filter(is_account_option))
    }

    /// The password, if it is written out in whole or in part.
    pub(super) fn literal_password(&self) -> Option<&String> {
        self.options.get(PASSWORD).filter(|value| !value.is_empty() && !secrets::is_reference(value))
    }

    /// The options as they may be shown.
    pub(super) fn masked_options(&self) -> impl Iterator<Item = (&str, &str)> {
        let is_hidden = |key: &str| key == PASSWORD && self.literal_password().is_some();
        self.options.iter().map(move |(key, value)| (key.as_str(), if is_hidden(key) { "******" } else { value }))
    }
}

/// A path can still be relative if it comes from a secret, or from a file that no current statement wrote.
/// Creating it would start a second lake in whichever directory the process runs, so it must exist.
fn resolve_stored_path(key: &str, value: &str) -> Result<String> {
    let path = Path::new(value.trim());
    if is_url(value) || path.is_absolute() || value.trim().is_empty() || path.exists() {
        return Ok(value.to_owned());
    }
    let expanded = to_absolute_path(value);
    if Path::new(&expanded).exists() {
        return Ok(expanded);
    }
    let problem = "is a relative path that does not exist in the working directory; set it to an absolute path";
    Err(Error::option(key, format!("{problem}, in a stored catalog with ALTER CATALOG ... SET")))
}

fn is_path_option(key: &str) -> bool {
    PATH_OPTIONS.iter().any(|known| same_key(known, key))
}

fn same_key(known: &str, given: &str) -> bool {
    known.eq_ignore_ascii_case(given.trim())
}
