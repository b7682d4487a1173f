//! Creates and alters the targets as their sources come, change and go.

use std::sync::Arc;

use super::{Copier, Link, Targets};
use crate::cdc::{Cause, Definitions, Reread};
use crate::error::{Error, Result};
use crate::sync::evolve::Occasion;
use crate::sync::fit;
use crate::sync::identity::is_same_table;
use crate::sync::mapping::Mapping;
use crate::sync::outlet::Outlet;
use crate::sync::policy::ChangeKind;
use crate::sync::rule::Rule;
use crate::sync::shape::{Shape, Step, Target};
use crate::types::{TableName, same_name};

impl Copier<'_> {
    pub(in crate::sync) async fn define(
        &mut self,
        Definitions { changes, tables, reply }: Definitions,
        targets: &mut Targets,
        outlet: &mut Outlet,
    ) -> Result<()> {
        self.learn(&tables);
        let mut rereads = Vec::new();
        for change in &changes {
            outlet.show_life().await?;
            let (table, source) = (change.table, &tables[change.table].name);
            if !matches!(change.cause, Cause::Altered { .. } | Cause::Described) {
                outlet.parking.forget(table);
            }
            let outcome = match &change.cause {
                Cause::Created | Cause::Found => {
                    self.link(table, matches!(change.cause, Cause::Created), targets, outlet).await.map(|()| None)
                }
                Cause::Altered { rewritten } => self.alter(table, Some(rewritten), targets),
                Cause::Described => self.alter(table, None, targets),
                Cause::Truncated => self.truncate(table, targets).map(|()| None),
                Cause::Dropped => self.drop_table(table, source, targets).map(|()| None),
            };
            match outcome {
                Ok(reread) => rereads.extend(reread.map(|reread| (table, reread))),
                // It may have been put right since, which only the table as it is now can show.
                Err(error)
                    if !matches!(change.cause, Cause::Found)
                        && !error.may_pass()
                        && !matches!(error, Error::Option { .. }) =>
                {
                    log::warn!("{} will be copied again: {error}", source.quoted());
                    rereads.push((table, Reread::Table));
                }
                Err(error) => return Err(error),
            }
        }
        changes
            .iter()
            .filter(|change| !rereads.contains(&(change.table, Reread::Table)))
            .for_each(|change| self.request_retention(change.table, targets));
        // The steps need a commit, which parked rows would hold up.
        if changes.iter().any(|change| !matches!(change.cause, Cause::Described)) {
            rereads.extend(outlet.parking.abandon().into_iter().map(|table| (table, Reread::Table)));
        }
        let _ = reply.send(rereads);
        Ok(())
    }

    /// Gets the targets ready for a table that is about to be copied, or that `is_new` and empty.
    async fn link(&mut self, table: usize, is_new: bool, targets: &mut Targets, outlet: &mut Outlet) -> Result<()> {
        let (state, mut links) = (Arc::clone(&self.tables[table]), Vec::new());
        let (source, Some(schema)) = (&state.name, &state.schema) else { return Ok(()) };
        for (rule, name, is_merged) in self.routes(source)? {
            let mapping = Mapping::new(self.plan, rule, source, schema, is_merged)?;
            let place = self.places.get(&name).copied().unwrap_or(targets.len());
            if targets.get(place).is_none_or(|target| target.shape.columns.is_empty()) {
                require_distinct_name(&name, targets, outlet)?;
                let target =
                    Arc::new(self.new_target(mapping.shape(name.clone()), is_merged, source, rule, outlet).await?);
                targets.splice(place..targets.len().min(place + 1), [target]);
                self.places.insert(name, place);
            }
            let link = Link::new(rule, place, mapping);
            self.evolve(&link, source, Occasion::Copy, targets, |evolution, mapping| {
                evolution.take_in(mapping, is_merged, is_new)
            })?;
            outlet.register_target(&targets[place]);
            links.push(link);
        }
        self.links.insert(table, links);
        Ok(())
    }

    /// A table that is there already is used as it is, with the rows that it has, if it fits.
    async fn new_target(
        &self,
        mut shape: Shape,
        is_merged: bool,
        source: &TableName,
        rule: &Rule,
        outlet: &mut Outlet,
    ) -> Result<Target> {
        let (destination, name) = (self.plan.destination.as_ref(), shape.name.clone());
        let starts_over = self.restarted.contains(source);
        destination.definition(&shape)?;
        let refusal = |reason: String| Err(Error::refused(format!("copy into {}", name.quoted()), reason));
        let existing = outlet.sink.describe(&name).await?;
        let steps = match existing.as_ref().map(|table| (table, fit::misfit(&shape, table, destination))) {
            None if !rule.policy.allows(ChangeKind::CreateTable) => {
                return refusal("it does not exist, and create.table is excluded".to_owned());
            }
            None => vec![Step::Create],
            Some((_, Some(_))) if starts_over => vec![Step::Drop, Step::Create],
            Some((_, Some(problem))) => return refusal(format!("{problem}; alter or drop the table")),
            Some((table, None)) => {
                for column in &mut shape.columns {
                    let spelled = table.column(&column.name).map_or(&column.name, |found| &found.name).clone();
                    shape
                        .key
                        .iter_mut()
                        .filter(|part| same_name(&part.name, &spelled))
                        .for_each(|part| part.name.clone_from(&spelled));
                    column.name = spelled;
                }
                if shape.key.is_empty() && !is_merged && !starts_over && self.plan.has_rows(&name).await? {
                    return refusal(
                        "it has rows and no key, so those that are copied would be there twice; empty it".to_owned(),
                    );
                }
                Vec::from_iter((starts_over && !is_merged).then_some(Step::Clear(None)))
            }
        };
        let is_ours = matches!(steps.last(), Some(Step::Create));
        Ok(Target {
            steps: steps.into(),
            is_ours,
            is_stale: starts_over && is_merged && !is_ours,
            ..Target::new(shape, is_merged)
        })
    }

    /// `rewritten` is `None` if nothing has happened to the table, and we only know more of it.
    fn alter(&mut self, table: usize, rewritten: Option<&[usize]>, targets: &mut Targets) -> Result<Option<Reread>> {
        let (state, mut reread) = (Arc::clone(&self.tables[table]), None);
        let (Some(schema), Some(mut links)) = (&state.schema, self.links.remove(&table)) else { return Ok(None) };
        for link in &mut links {
            let new = Mapping::new(self.plan, link.rule, &state.name, schema, targets[link.target].is_merged)?;
            let old = std::mem::replace(&mut link.mapping, new);
            (link.layout, link.is_settled) = (None, false);
            link.guarded_shape = None;
            let needed = match rewritten {
                Some(rewritten) => self.evolve(link, &state.name, Occasion::Statement, targets, |evolution, new| {
                    evolution.alter(&old, new, rewritten)
                })?,
                None => (old.key.len() != link.mapping.key.len()).then_some(Reread::Table),
            };
            reread = if needed > reread { needed } else { reread };
        }
        // What is copied again goes to all targets, and one without a key would have it twice.
        let is_doubled = reread.is_some()
            && links.len() > 1
            && (reread == Some(Reread::Rows) || links.iter().any(|link| link.mapping.key.is_empty()));
        self.links.insert(table, links);
        Ok(if is_doubled { Some(Reread::Table) } else { reread })
    }

    fn truncate(&mut self, table: usize, targets: &mut Targets) -> Result<()> {
        let source = &self.tables[table].name;
        for link in self.links.get(&table).into_iter().flatten() {
            if link.rule.policy.applies(ChangeKind::TruncateTable, source)? {
                self.evolve(link, source, Occasion::Statement, targets, |evolution, _| {
                    evolution.clear();
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    fn drop_table(&mut self, table: usize, source: &TableName, targets: &mut Targets) -> Result<()> {
        self.links.remove(&table);
        for (rule, name, is_merged) in self.routes(source)? {
            let Some(target) = self.places.get(&name).map(|place| &mut targets[*place]) else { continue };
            if target.sources.iter().any(|(own, _)| own == source)
                && rule.policy.applies(ChangeKind::DropTable, source)?
                && !is_merged
            {
                *target = Arc::new(Target { steps: [Step::Drop].into(), ..Target::new(Shape::unknown(name), false) });
            }
        }
        Ok(())
    }
}

/// Fails if the sink takes `name` for the table of another target.
fn require_distinct_name(name: &TableName, targets: &Targets, outlet: &Outlet) -> Result<()> {
    if !outlet.sink.ignores_name_case() {
        return Ok(());
    }
    let mut others = targets.iter().map(|target| &target.shape).filter(|shape| !shape.columns.is_empty());
    let Some(other) = others.find(|shape| is_same_table(&shape.name, name, true)) else { return Ok(()) };
    let reason = format!(
        "the target ignores letter case in table names, so that is also {}; route one of the two to another name, or exclude it",
        other.name.quoted()
    );
    Err(Error::refused(format!("copy into {}", name.quoted()), reason))
}
