//! Links the tables of a checkpoint to their targets again.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Copier, Link, Targets};
use crate::catalog::MySqlCatalog;
use crate::cdc::{Capture, Copies, Role};
use crate::error::{Error, Result};
use crate::options::Startup;
use crate::sync::attempts::misfit;
use crate::sync::checkpoint::Checkpoint;
use crate::sync::evolve::Occasion;
use crate::sync::fit;
use crate::sync::mapping::{Mapping, recipe};
use crate::sync::outlet::Outlet;
use crate::sync::shape::{Shape, Step, Target};
use crate::sync::sink::{Described, JobId};
use crate::sync::target_probe::Loss;

impl Copier<'_> {
    /// Takes up where the checkpoint left off. Also returns the tables that must be copied again.
    pub(in crate::sync) async fn begin(
        &mut self,
        source: &MySqlCatalog,
        job: &JobId,
        saved: Option<&Checkpoint>,
        targets: &mut Targets,
        outlet: &mut Outlet,
    ) -> Result<(Capture, Vec<usize>)> {
        let mut lost = Vec::new();
        if let Some(saved) = saved {
            if saved.header.recipe.is_some() {
                return Err(misfit(job, "its checkpoint was made by a query"));
            }
            self.places =
                targets.iter().enumerate().map(|(place, target)| (target.shape.name.clone(), place)).collect();
            self.retire(targets, outlet)
                .await
                .and_then(|problem| problem.map_or(Ok(()), |problem| Err(misfit(job, &problem))))?;
            self.recover_targets(targets, outlet).await?;
            self.learn(&saved.mark.tables);
            for table in 0..self.tables.len() {
                lost.extend((!self.relink(table, targets)?).then_some(table));
            }
            (0..self.tables.len())
                .filter(|table| !lost.contains(table))
                .for_each(|table| self.request_retention(table, targets));
        }
        let rules = self.rules.to_vec();
        let mut transforms = self.rules.iter().flat_map(|rule| &rule.transforms).map(|(_, transform)| transform);
        // A stated key can bring the rows of two tables together.
        let needs_order = transforms.any(|transform| transform.key.is_some() || transform.reads_time());
        let capture = Capture {
            client: Arc::clone(&source.client),
            options: self.plan.stream.clone(),
            tables: std::mem::take(&mut self.selected),
            views: Vec::new(),
            copies: Some(Copies {
                takes_new_tables: rules.iter().any(|rule| rule.options.takes_new_tables),
                selects: Box::new(move |name| rules.iter().any(|rule| rule.selection.has(name))),
                takes_ancestors: false,
            }),
            is_chronicle: needs_order || !self.plan.destination.traits().is_stored,
            wants_marks: true,
        };
        Ok((capture, lost))
    }

    /// Forgets the sources of targets that are gone, or that the job no longer writes. Returns what is wrong with
    /// one that it would write otherwise than before.
    async fn retire(&self, targets: &mut Targets, outlet: &mut Outlet) -> Result<Option<String>> {
        let mut written = BTreeSet::new();
        for source in
            self.selected.iter().chain(targets.iter().flat_map(|target| &target.sources).map(|(source, _)| source))
        {
            written.extend(self.routes(source)?.into_iter().map(|(_, target, _)| target));
        }
        outlet.sink.prefetch(&targets.iter().map(|target| target.shape.name.clone()).collect::<Vec<_>>()).await?;
        for target in targets.iter_mut().filter(|target| !target.shape.columns.is_empty()) {
            outlet.show_life().await?;
            let name = target.shape.name.clone();
            // One that could not be created is planned anew, unless that would add a snapshot that is not wanted.
            let is_pending = self.plan.stream.startup != Startup::Initial
                && target.steps.iter().any(|step| matches!(step, Step::Create));
            if !is_pending && self.plan.destination.traits().is_stored && outlet.sink.describe(&name).await?.is_none() {
                *target = Arc::new(Target::new(Shape::unknown(name), target.is_merged));
                continue;
            }
            outlet.register_target(target);
            if !written.contains(&name) {
                // From now on it falls behind, so it is copied again if it is ever written again.
                Arc::make_mut(target).sources.iter_mut().for_each(|(_, recipe)| recipe.clear());
            }
            for (source, made_by) in target.sources.iter().filter(|(_, recipe)| !recipe.is_empty()) {
                match self.routes(source)?.into_iter().find(|(_, target, _)| *target == name) {
                    None => {
                        return Ok(Some(format!(
                            "{} has the rows of a different source, {}",
                            name.quoted(),
                            source.quoted()
                        )));
                    }
                    Some((rule, _, is_merged)) if recipe(rule.transform_of(source), is_merged) != *made_by => {
                        return Ok(Some(format!(
                            "the rows of {} were made with a different transform, key or route",
                            name.quoted()
                        )));
                    }
                    Some(_) => {}
                }
            }
        }
        Ok(None)
    }

    /// Prepares a new snapshot for the targets that another program has emptied or replaced.
    async fn recover_targets(&self, targets: &mut Targets, outlet: &mut Outlet) -> Result<()> {
        let mut written = Vec::new();
        for target in targets.iter().filter(|target| target.sources.iter().any(|(_, recipe)| !recipe.is_empty())) {
            if outlet.sink.describe(&target.shape.name).await?.is_some() {
                written.push(target.as_ref());
            }
        }
        let has_snapshot = self.plan.stream.startup == Startup::Initial;
        let losses = outlet.find_losses(&written, |_| has_snapshot).await?;
        for target in targets {
            if let Some(loss) = losses.get(&target.shape.name)
                && let Some(table) = outlet.sink.describe(&target.shape.name).await?
            {
                self.forget_lost_rows(Arc::make_mut(target), &table, loss)?;
            }
        }
        Ok(())
    }

    /// Unlinks the sources whose rows the target has lost, so that they get a new snapshot.
    fn forget_lost_rows(&self, target: &mut Target, table: &Described, loss: &Loss) -> Result<()> {
        let name = target.shape.name.clone();
        // With pending steps the table is not expected to have the shape yet.
        let mismatch =
            fit::misfit(&target.shape, table, self.plan.destination.as_ref()).filter(|_| target.steps.is_empty());
        match (loss, mismatch) {
            (Loss::ShardsEmptied(shards), _) => target.sources.retain(|(source, _)| !shards.contains(source)),
            (Loss::Emptied, None) => target.sources.clear(),
            // It was created again with another definition, and is checked like any table that exists.
            (Loss::Emptied, Some(_)) => *target = Target::new(Shape::unknown(name), target.is_merged),
            (Loss::Replaced, Some(reason)) if !target.is_ours || target.is_merged => {
                return Err(Error::refused(
                    format!("copy into {}", name.quoted()),
                    format!("{reason}; alter or drop the table"),
                ));
            }
            (Loss::Replaced, mismatch) => {
                if mismatch.is_some() {
                    target.steps.extend([Step::Drop, Step::Create]);
                }
                // The rows of a source with no recipe are deleted before its snapshot.
                target.sources.iter_mut().for_each(|(_, recipe)| recipe.clear());
            }
        }
        Ok(())
    }

    /// Links a table of the checkpoint to its targets. Returns `false` if one of them lacks something of it.
    fn relink(&mut self, table: usize, targets: &mut Targets) -> Result<bool> {
        let (state, mut links) = (Arc::clone(&self.tables[table]), Vec::new());
        let Some(schema) = state.schema.as_ref().filter(|_| state.role == Role::Read) else { return Ok(true) };
        for (rule, name, is_merged) in self.routes(&state.name)? {
            let mapping = Mapping::new(self.plan, rule, &state.name, schema, is_merged)?;
            let is_current = |place: &&usize| {
                targets[**place]
                    .sources
                    .iter()
                    .any(|(source, recipe)| *source == state.name && *recipe == mapping.recipe)
            };
            let Some(&place) = self.places.get(&name).filter(is_current) else { return Ok(false) };
            let link = Link::new(rule, place, mapping);
            if self
                .evolve(&link, &state.name, Occasion::Restart, targets, |evolution, mapping| {
                    evolution.conform(mapping)
                })?
                .is_some()
            {
                return Ok(false);
            }
            links.push(link);
        }
        self.links.insert(table, links);
        Ok(true)
    }
}
