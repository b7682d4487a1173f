//! Checks that the columns which an `INSERT` job writes to its target's key are a unique key of the source: when the
//! job is planned, and again whenever DDL has changed a source table.

use std::collections::HashMap;
use std::sync::Arc;

use super::key_fit::{KeyColumn, KeyGuard};
use crate::catalog::MySqlTable;
use crate::cdc::TableSchema;
use crate::client::quote;
use crate::types::{Index, MySqlColumn, same_name};

/// The columns of a table that reach the target's key unchanged.
pub(super) struct SourceKey {
    pub(super) table: Arc<MySqlTable>,
    pub(super) columns: Vec<KeptColumn>,
}

pub(super) struct KeptColumn {
    pub(super) source_name: String,
    pub(super) target: KeyColumn,
}

/// A column of a unique key of the source.
struct KeyPart<'a> {
    /// The name by which the query reads it.
    name: &'a str,
    /// `None` for the name of a shard.
    definition: Option<&'a MySqlColumn>,
    prefix: Option<u32>,
}

impl SourceKey {
    /// As [`Self::check_keys`], for keys of the table as it is planned.
    pub(super) fn check_planned(&self, keys: &[Vec<String>]) -> Result<Option<Vec<KeyGuard>>, String> {
        let first_shard = self.table.source.shards.first().map(|shard| &shard.table);
        let find_prefix = |name: &str| {
            let table = first_shard?;
            let mut parts = table.keys().flat_map(|(index, _)| &index.parts);
            parts.find(|part| part.column.is_some_and(|column| table.columns[column].name == name))?.prefix
        };
        self.check_keys(keys.iter().map(|key| {
            key.iter()
                .map(|name| KeyPart { name, definition: self.table.column(name), prefix: find_prefix(name) })
                .collect()
        }))
    }

    /// Checks a source table as it is at a position in the binlog. `column_ids` remembers renamed columns between calls.
    pub(super) fn check_schema(
        &self,
        schema: &TableSchema,
        column_ids: &mut HashMap<String, usize>,
    ) -> Result<Vec<KeyGuard>, String> {
        for kept in &self.columns {
            if let Some(index) = schema.named(&kept.source_name) {
                column_ids.insert(kept.source_name.clone(), schema.columns[index].id);
            }
        }
        let to_part = |id: usize, index: Option<&Index>| {
            let name = column_ids.iter().find(|(_, known)| **known == id)?.0;
            let prefix = index.and_then(|index| index.parts.iter().find(|part| part.column == Some(id))?.prefix);
            let definition = &schema.columns[schema.with_id(id)?].definition;
            (!definition.nullable || schema.key.contains(&id)).then_some(KeyPart {
                name,
                definition: Some(definition),
                prefix,
            })
        };
        let unique_indexes = schema.indexes.iter().filter(|index| index.unique);
        let indexed_keys = unique_indexes.filter_map(|index| Some((index.columns()?, Some(index))));
        // A key that logged DDL has added is not among the indexes.
        let keys = indexed_keys.chain([(schema.key.clone(), None)]).filter(|(ids, _)| !ids.is_empty());
        let keys = keys.filter_map(|(ids, index)| ids.into_iter().map(|id| to_part(id, index)).collect());
        self.check_keys(keys)?.ok_or_else(|| {
            let names = schema.key.iter().filter_map(|id| Some(&schema.columns[schema.with_id(*id)?].definition.name));
            match quote::list(names).as_str() {
                "" => "the source no longer has a key; restore that, and start the job over".to_owned(),
                names => format!(
                    "the source's key is now ({names}), which the target's key does not hold, so one row's changes \
                     would hit another; add those columns to the target's key, and run the job again"
                ),
            }
        })
    }

    /// Returns the guards for the first of the keys that the target keeps distinct, or `None` if it holds none of
    /// them. Fails if it holds one in columns that could merge its values.
    fn check_keys<'a>(&self, keys: impl Iterator<Item = Vec<KeyPart<'a>>>) -> Result<Option<Vec<KeyGuard>>, String> {
        let check_part = |part: &KeyPart<'_>| {
            let kept = self.columns.iter().find(|kept| same_name(&kept.source_name, part.name))?;
            Some(part.definition.map_or(Ok(None), |definition| kept.target.check(definition, part.prefix)))
        };
        let mut outcome = Ok(None);
        for checks in keys.filter_map(|key| key.iter().map(check_part).collect::<Option<Vec<_>>>()) {
            match checks.into_iter().collect::<Result<Vec<_>, _>>() {
                Ok(guards) => return Ok(Some(guards.into_iter().flatten().collect())),
                Err(reason) => outcome = Err(reason),
            }
        }
        outcome
    }
}
