//! Keeps copies of whole tables: leads each source table's changes to its targets.

mod cascades;
mod definitions;
mod keys;
mod resume;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use self::cascades::CascadeState;
use super::evolve::{Evolution, Occasion};
use super::key_fit::KeyGuard;
use super::mapping::{Layout, Mapping};
use super::outlet::Outlet;
use super::parking::Parking;
use super::plan::Plan;
use super::row_error::add_row_key;
use super::rule::Rule;
use super::shape::{Shape, Target};
use crate::catalog::MySqlCatalog;
use crate::cdc::{Cascades, Changes, Mark, Reread, TableSchema, Tables};
use crate::error::{Error, Result};
use crate::types::TableName;

type Targets = Vec<Arc<Target>>;

pub(super) struct Copier<'a> {
    plan: &'a Plan,
    rules: &'a [Arc<Rule>],
    selected: Vec<TableName>,
    /// The tables that were there when the job was started over. A later one may not empty its target.
    restarted: BTreeSet<TableName>,
    shares_server: bool,
    tables: Tables,
    is_copying: bool,
    /// Whether there may be links to settle.
    has_unsettled: bool,
    cascades: Cascades,
    cascade_state: CascadeState,
    /// By source table.
    links: HashMap<usize, Vec<Link<'a>>>,
    places: HashMap<TableName, usize>,
}

/// One source table's way to one target.
struct Link<'a> {
    rule: &'a Rule,
    target: usize,
    mapping: Mapping,
    layout: Option<Layout>,
    /// The shape whose table `key_guards` were derived from.
    guarded_shape: Option<Arc<Shape>>,
    key_guards: Vec<KeyGuard>,
    /// Whether the target has all of the source's exact definition.
    is_settled: bool,
}

impl<'a> Link<'a> {
    fn new(rule: &'a Rule, target: usize, mapping: Mapping) -> Self {
        Self { rule, target, mapping, layout: None, guarded_shape: None, key_guards: Vec::new(), is_settled: false }
    }

    fn laid_out(&mut self, targets: &Targets) -> (&Mapping, &Layout) {
        let shape = &targets[self.target].shape;
        self.layout.take_if(|layout| !Arc::ptr_eq(&layout.shape, shape));
        (&self.mapping, self.layout.get_or_insert_with(|| self.mapping.layout(shape)))
    }
}

impl<'a> Copier<'a> {
    /// Also returns the tables that the job is known by.
    pub(super) fn new(
        plan: &'a Plan,
        rules: &'a [Arc<Rule>],
        selected: Vec<TableName>,
        shares_server: bool,
    ) -> Result<(Self, Vec<TableName>)> {
        let (tables, cascades, links, places) = Default::default();
        let copier = Self {
            plan,
            rules,
            restarted: selected.iter().filter(|_| plan.starts_over).cloned().collect(),
            selected,
            shares_server,
            tables,
            is_copying: true,
            has_unsettled: true,
            cascades,
            cascade_state: CascadeState::new(plan),
            links,
            places,
        };
        let mut names = BTreeSet::new();
        for source in &copier.selected {
            names.extend(copier.routes(source)?.into_iter().map(|(_, target, _)| target));
        }
        let databases = rules.iter().flat_map(|rule| &rule.routes).filter_map(|route| route.fixed_database());
        let names: Vec<_> = names.into_iter().chain(databases.map(|database| TableName::new(database, "*"))).collect();
        if names.is_empty() && plan.destination.traits().is_stored {
            return Err(Error::refused(
                "start the job",
                "no table matches yet, so no database is known to keep its checkpoint in; add a route",
            ));
        }
        Ok((copier, names))
    }

    /// Each target of a table, with its rule and whether it is merged.
    fn routes(&self, source: &TableName) -> Result<Vec<(&'a Rule, TableName, bool)>> {
        let rules = self.rules.iter().map(Arc::as_ref).filter(|rule| rule.selection.has(source));
        let routes: Vec<_> = rules
            .flat_map(|rule| {
                rule.routes_of(source).into_iter().map(move |(target, is_merged)| (rule, target, is_merged))
            })
            .collect();
        for (number, (_, target, _)) in routes.iter().enumerate() {
            let refusal =
                |reason| Err(Error::refused(format!("copy {} to {}", source.quoted(), target.quoted()), reason));
            if self.shares_server && self.rules.iter().any(|rule| rule.selection.has(target)) {
                return refusal(
                    "the job's source matches that target too, and would feed on its own writes; exclude it, or route elsewhere",
                );
            }
            if routes[..number].iter().any(|(_, earlier, _)| earlier == target) {
                return refusal("two statements do that; leave one out");
            }
        }
        Ok(routes)
    }

    fn learn(&mut self, tables: &Tables) {
        (self.tables, self.cascades) = (Arc::clone(tables), Cascades::of(tables));
        (self.is_copying, self.has_unsettled) = (tables.iter().any(|table| table.is_copying()), true);
    }

    /// Changes a target, unless that fails or changes nothing. Returns what must then be read again.
    fn evolve(
        &self,
        link: &Link<'_>,
        source: &TableName,
        occasion: Occasion,
        targets: &mut Targets,
        change: impl FnOnce(&mut Evolution<'_>, &Mapping) -> Result<()>,
    ) -> Result<Option<Reread>> {
        let (old, mut target) = (&targets[link.target], targets[link.target].as_ref().clone());
        let mut evolution =
            Evolution { target: &mut target, policy: &link.rule.policy, source, occasion, reread: None };
        change(&mut evolution, &link.mapping)?;
        if evolution.reread == Some(Reread::Rows) {
            evolution.clear();
        }
        let reread = evolution.reread;
        if !Arc::ptr_eq(&old.shape, &target.shape) {
            self.plan.destination.definition(&target.shape)?;
        }
        if target.steps.len() > old.steps.len() || target.vacated != old.vacated || target.sources != old.sources {
            targets[link.target] = Arc::new(target);
        }
        Ok(reread)
    }

    /// Returns whether a table is being copied.
    pub(super) async fn reach(
        &mut self,
        mark: &Mark,
        source: &MySqlCatalog,
        targets: &mut Targets,
        parking: &mut Parking,
    ) -> Result<bool> {
        if !Arc::ptr_eq(&self.tables, &mark.tables) {
            self.learn(&mark.tables);
            (0..self.tables.len()).filter(|table| self.tables[*table].is_lost).for_each(|table| parking.forget(table));
        }
        parking.reach(mark, source).await?;
        if self.has_unsettled && !self.is_copying && parking.is_empty() {
            self.has_unsettled = false;
            for (table, state) in Arc::clone(&self.tables)
                .iter()
                .enumerate()
                .filter(|(_, state)| state.schema.as_ref().is_some_and(|schema| schema.is_exact))
            {
                for link in self.links.get(&table).into_iter().flatten().filter(|link| !link.is_settled) {
                    self.evolve(link, &state.name, Occasion::Rest, targets, |evolution, mapping| {
                        evolution.conform(mapping)
                    })?;
                }
                self.links.get_mut(&table).into_iter().flatten().for_each(|link| link.is_settled = true);
            }
        }
        Ok(self.is_copying)
    }

    pub(super) async fn take(&mut self, changes: &Changes, targets: &Targets, outlet: &mut Outlet) -> Result<()> {
        self.observe_child_keys(changes, targets)?;
        for link in self.links.get_mut(&changes.table).into_iter().flatten() {
            let key_guards = link.load_key_guards(targets, outlet).await?;
            let (place, (mapping, layout)) = (link.target, link.laid_out(targets));
            let (name, destination) = (&layout.shape.name, &self.plan.destination);
            let convert = |changes: &Changes| {
                let (batch, kinds, micros) = mapping.apply(changes, layout)?;
                let batch = destination.prepare(name, batch)?;
                key_guards.iter().try_for_each(|guard| guard.check(name, &batch))?;
                Result::<_>::Ok((batch, kinds, micros))
            };
            let mut converted = Vec::new();
            match convert(changes) {
                Ok(all) => converted.push(all),
                Err(_) => {
                    for row in 0..changes.kinds.len() {
                        let change = changes.slice(row, row + 1)?;
                        let error = match convert(&change) {
                            Ok(one) => {
                                converted.push(one);
                                continue;
                            }
                            Err(error) => add_source_key(error, self.tables[change.table].schema.as_deref(), &change),
                        };
                        if changes.is_snapshot {
                            return Err(error);
                        }
                        let values: Vec<_> = change.columns.iter().map(|(_, column)| Arc::clone(column)).collect();
                        outlet.parking.park((change.table, place), &values, change.kinds[0], error)?;
                    }
                }
            }
            for (batch, kinds, micros) in converted {
                outlet.push(name, &layout.identity, batch, &kinds, micros).await?;
            }
        }
        Ok(())
    }
}

/// `change` has one row.
fn add_source_key(error: Error, schema: Option<&TableSchema>, change: &Changes) -> Error {
    let Some(schema) = schema else { return error };
    let key_columns = schema.columns.iter().filter(|column| schema.key.is_empty() || schema.key.contains(&column.id));
    add_row_key(
        error,
        key_columns.filter_map(|column| Some((column.definition.name.as_str(), change.column(column.id)?))),
    )
}
