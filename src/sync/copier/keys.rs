//! Checks a source's key against the key that its target table really has, which may differ from the shape's: the
//! table may have existed before the job, and an older server may lack a collation.

use std::sync::Arc;

use super::{Link, Targets};
use crate::error::{Error, Result};
use crate::sync::key_fit::{KeyColumn, KeyGuard};
use crate::sync::outlet::Outlet;
use crate::types::same_name;

impl Link<'_> {
    /// Fails if the target's key could merge distinct rows of the source. The target's steps must have been applied.
    pub(super) async fn load_key_guards(&mut self, targets: &Targets, outlet: &mut Outlet) -> Result<Vec<KeyGuard>> {
        let target = &targets[self.target];
        if self.guarded_shape.as_ref().is_some_and(|shape| Arc::ptr_eq(shape, &target.shape)) {
            return Ok(self.key_guards.clone());
        }
        let Some(table) = outlet.sink.describe(&target.shape.name).await? else { return Ok(Vec::new()) };
        let mut guards = Vec::new();
        for key_column in table.keys.first().into_iter().flat_map(|key| KeyColumn::from_key(&table, key)) {
            let name = &key_column.column.name;
            let part = self.mapping.key.iter().find(|part| same_name(&part.name, name));
            let mapped = self.mapping.columns.iter().find(|mapped| same_name(&mapped.column.name, name));
            if let Some((part, mapped)) = part.zip(mapped) {
                let guard = key_column.check(&mapped.column, part.prefix);
                guards.extend(
                    guard.map_err(|reason| {
                        Error::refused(format!("copy into {}", target.shape.name.quoted()), reason)
                    })?,
                );
            }
        }
        self.guarded_shape = Some(Arc::clone(&target.shape));
        self.key_guards.clone_from(&guards);
        Ok(guards)
    }
}
