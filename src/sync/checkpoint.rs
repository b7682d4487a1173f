//! The format of a checkpoint. `docs/jobs.md` describes it.
//!
//! It has named parts of JSON, so that a commit writes only those that have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use md5::{Digest, Md5};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::shape::Target;
use super::sink::{HEADER, PLACE};
use crate::cdc::Mark;
use crate::types::TableName;

/// Version 2 only adds optional fields to version 1, but a reader of version 1 would drop them.
const FORMAT_VERSION: u32 = 2;

#[derive(Clone)]
pub(super) struct Checkpoint {
    pub(super) header: Header,
    pub(super) mark: Mark,
    pub(super) targets: Vec<Arc<Target>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Header {
    version: u32,
    pub(super) is_named: bool,
    /// A digest of its queries, if it has any.
    pub(super) recipe: Option<String>,
    pub(super) targets: Vec<TableName>,
    /// The literal table names in the job's patterns. Each matched a table when it was first used. `None` in version 1.
    #[serde(default)]
    pub(super) literal_names: Option<Vec<String>>,
    /// The number of source tables.
    tables: usize,
}

/// All that is read until the version is known.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// A short name for some texts. It guards against mistakes, not against attackers.
pub(super) fn digest<T: AsRef<str>>(texts: &[T]) -> String {
    format!(
        "{:x}",
        texts.iter().fold(Md5::new(), |hash, text| hash.chain_update(text.as_ref()).chain_update([0xff])).finalize()
    )
}

impl Header {
    /// Fails with what is wrong.
    pub(super) fn read(text: &str) -> Result<Self, String> {
        let damaged = |_| format!("the part '{HEADER}' of its checkpoint is damaged");
        match serde_json::from_str::<Versioned>(text).map_err(damaged)?.version {
            1..=FORMAT_VERSION => serde_json::from_str(text).map_err(damaged),
            other => Err(format!(
                "its checkpoint has format version {other}, and this program reads up to {FORMAT_VERSION}, so upgrade the program"
            )),
        }
    }
}

impl Checkpoint {
    pub(super) fn new(plan: &Plan, recipe: Option<String>, mark: Mark, targets: Vec<Arc<Target>>) -> Self {
        let names = targets.iter().map(|target| target.shape.name.clone()).collect();
        Self {
            header: Header {
                version: FORMAT_VERSION,
                is_named: plan.name.is_some(),
                recipe,
                targets: names,
                literal_names: Some(plan.list_literal_names()),
                tables: mark.tables.len(),
            },
            mark,
            targets,
        }
    }

    /// Fails with what is wrong.
    pub(super) fn read(parts: &BTreeMap<String, String>) -> Result<Self, String> {
        fn part<T: DeserializeOwned>(parts: &BTreeMap<String, String>, name: &str) -> Result<T, String> {
            let parsed = parts.get(name).and_then(|text| serde_json::from_str(text).ok());
            parsed.ok_or_else(|| format!("the part '{name}' of its checkpoint is damaged"))
        }
        let header = Header::read(parts.get(HEADER).map_or("", String::as_str))?;
        let tables =
            (0..header.tables).map(|table| part(parts, &format!("table {table}"))).collect::<Result<_, _>>()?;
        let targets = (0..header.targets.len())
            .map(|target| part(parts, &format!("target {target}")))
            .collect::<Result<_, _>>()?;
        let (place, defaults) = (part(parts, PLACE)?, part(parts, "defaults")?);
        let mark = Mark {
            place,
            tables: Arc::new(tables),
            defaults,
            micros: 0,
            activity: 0,
            is_idle: false,
            precedes_ddl: false,
        };
        if mark.is_sound() {
            Ok(Self { header, mark, targets })
        } else {
            Err("the tables in its checkpoint are damaged".to_owned())
        }
    }

    pub(super) fn parts_since(&self, saved: Option<&Self>) -> BTreeMap<String, String> {
        fn json(value: &impl Serialize) -> String {
            // Only a map whose keys are not text could fail.
            serde_json::to_string(value).unwrap_or_default()
        }
        fn changed<T: Serialize>(kind: &str, new: &[Arc<T>], old: Option<&Vec<Arc<T>>>) -> Vec<(String, String)> {
            let is_saved =
                |index: usize| old.and_then(|old| old.get(index)).is_some_and(|old| Arc::ptr_eq(old, &new[index]));
            (0..new.len())
                .filter(|index| !is_saved(*index))
                .map(|index| (format!("{kind} {index}"), json(&new[index])))
                .collect()
        }
        let mut parts = BTreeMap::from([(PLACE.to_owned(), json(&self.mark.place))]);
        if saved.is_none_or(|saved| saved.header != self.header) {
            parts.insert(HEADER.to_owned(), json(&self.header));
        }
        if saved.is_none_or(|saved| !Arc::ptr_eq(&saved.mark.defaults, &self.mark.defaults)) {
            parts.insert("defaults".to_owned(), json(&self.mark.defaults));
        }
        parts.extend(changed("table", &self.mark.tables, saved.map(|saved| saved.mark.tables.as_ref())));
        parts.extend(changed("target", &self.targets, saved.map(|saved| &saved.targets)));
        parts
    }
}
