//! Finds the schemas that held where a stream starts.
//!
//! The server tells only today's. If DDL lies between the start and today, it is undone. Where that is impossible,
//! the table is followed from its `CREATE TABLE`, if the binlog still has that.

use std::sync::Arc;

use futures::TryStreamExt;

use super::ddl::{Alteration, Effect, FAILED_DROP, REORGANIZE, REPAIR, TableBody};
use super::engines::require_followable;
use super::event::{Kind, kind};
use super::examine::{describe, position_after_ddl};
use super::foreign_keys::Obstacle;
use super::image::Charsets;
use super::log::Entry;
use super::logged::LoggedStatement;
use super::schema::TableSchema;
use super::seek::purged_timestamp_error;
use super::tracker::{START_AGAIN, Tracker, unknown_schema};
use super::transactions::Binlog;
use crate::client::Position;
use crate::error::{Error, Result};
use crate::options::Startup;

/// DDL on the tables that goes on for longer than so many readings is not waited out.
const MAX_ATTEMPTS: usize = 20;

struct Statement {
    at: Position,
    shard: usize,
    effect: Effect,
}

/// Sets the tracker to the start, which is now if none is given. Returns the start.
pub(super) async fn rewind(
    tracker: &mut Tracker,
    binlog: &Binlog,
    start: Option<&Position>,
    charsets: &mut Charsets,
) -> Result<Position> {
    // A consumer may already have rows of a table that is dropped after its start.
    tracker.resumed_at = start.filter(|_| tracker.capture.options.startup != Startup::Earliest).cloned();
    let names: Vec<_> = tracker.tables.iter().map(|state| state.name.clone()).collect();
    for _ in 0..MAX_ATTEMPTS {
        let capture = Arc::clone(&tracker.capture);
        let before = position_after_ddl(&capture, &names).await?;
        let mut today = describe(tracker, &names).await?;
        let after = position_after_ddl(&capture, &names).await?;
        let start = start.unwrap_or(&before).clone();
        let since = statements(tracker, binlog, &start, &after, charsets).await?;
        // The definitions may be from before or after such a statement.
        if since.iter().any(|statement| statement.at >= before) {
            continue;
        }
        let mut earlier = None;
        for (shard, name) in names.iter().enumerate() {
            let current = today.remove(&shard).ok_or_else(|| Error::not_found("table", &name.quoted(), ""))?;
            require_followable(&capture, name, &current.engine)?;
            let since: Vec<_> =
                since.iter().filter(|statement| statement.shard == shard).map(|statement| &statement.effect).collect();
            if binlog.starts_before_first_file && !since.iter().any(|effect| matches!(effect, Effect::Create { .. })) {
                return Err(purged_timestamp_error());
            }
            let then = match undone(current, &since, tracker.resumed_at.is_some()) {
                Some(then) => then,
                None => {
                    let earlier = match &earlier {
                        Some(earlier) => earlier,
                        None => earlier.insert(statements_before(tracker, binlog, &start, charsets).await?),
                    };
                    Some(replayed(tracker, shard, earlier)?)
                }
            };
            tracker.state_mut(shard).schema = then.map(Arc::new);
            check_dropped_keys(tracker, shard, &since)?;
            bind_by_final_names(tracker, shard, &since);
        }
        return Ok(start);
    }
    Err(Error::binlog("the tables keep being altered", "start the query once the migration is done"))
}

/// Nothing shows whether a foreign key that is gone had an action.
fn check_dropped_keys(tracker: &Tracker, shard: usize, since: &[&Effect]) -> Result<()> {
    let is_relevant = !tracker.server.logs_cascades && tracker.tables[shard].schema.is_some();
    let obstacle = Obstacle::new("it has been dropped since, so its action is unknown", START_AGAIN);
    for effect in since.iter().filter(|_| is_relevant) {
        let Effect::Alter(_, Ok(alterations)) = effect else { continue };
        for alteration in alterations {
            if let Alteration::DropForeignKey(key) = alteration {
                tracker.reject_cascade(shard, key, &obstacle)?;
            }
        }
    }
    Ok(())
}

async fn statements(
    tracker: &mut Tracker,
    binlog: &Binlog,
    from: &Position,
    to: &Position,
    charsets: &mut Charsets,
) -> Result<Vec<Statement>> {
    let (mut log, mut at, mut found) =
        (binlog.read(from.clone(), to.clone(), tracker.capture.options.reconnect_timeout), from.clone(), Vec::new());
    while let Some(entry) = log.try_next().await? {
        match entry {
            Entry::Begin { start, .. } => at = start,
            Entry::Event(event) if matches!(kind(&event)?, Kind::Query) => {
                let statement = LoggedStatement::parse(&event, &tracker.capture, charsets).await;
                let effects = statement.and_then(|statement| tracker.route_effects(statement.effects, &at));
                let effects = effects.map_err(|error| error.at(&at))?;
                let defining = effects.into_iter().filter(|(_, effect)| !matches!(effect, Effect::Write(_)));
                found.extend(defining.map(|(shard, effect)| Statement { at: at.clone(), shard, effect }));
            }
            _ => {}
        }
    }
    Ok(found)
}

async fn statements_before(
    tracker: &mut Tracker,
    binlog: &Binlog,
    start: &Position,
    charsets: &mut Charsets,
) -> Result<Vec<Statement>> {
    let files = binlog.client.connection().await?.binlog_files().await?;
    let oldest = files.first().map_or_else(|| start.clone(), |file| Position::start_of(file));
    statements(tracker, &Binlog { seen: None, ..binlog.clone() }, &oldest, start, charsets).await
}

/// The schema before these effects, which is `Some(None)` if the table is created only by them.
fn undone(current: TableSchema, since: &[&Effect], is_resumed: bool) -> Option<Option<TableSchema>> {
    let is_created = |effect: &&&Effect| is_resumed || !matches!(effect, Effect::Drop(_));
    if let Some(Effect::Create { if_not_exists: false, .. }) = since.iter().find(is_created) {
        return Some(None);
    }
    since
        .iter()
        .rev()
        .try_fold(current, |schema, effect| match effect {
            Effect::Alter(_, Ok(alterations)) => schema.before(alterations),
            effect => keeps_columns(effect).then_some(schema),
        })
        .map(Some)
}

/// A `CREATE TABLE IF NOT EXISTS` may have found the table there.
fn keeps_columns(effect: &Effect) -> bool {
    matches!(
        effect,
        Effect::Create { if_not_exists: true, .. }
            | Effect::Replace(
                _,
                "TRUNCATE" | "DROP PARTITION" | "TRUNCATE PARTITION" | REORGANIZE | REPAIR | FAILED_DROP
            )
    )
}

fn replayed(tracker: &Tracker, shard: usize, earlier: &[Statement]) -> Result<TableSchema> {
    let name = &tracker.tables[shard].name;
    let step = |schema: Option<TableSchema>, statement: &Statement| match &statement.effect {
        effect if keeps_columns(effect) => schema,
        // The model may have been altered since.
        Effect::Create { body: Ok(TableBody::Like(_)), .. } => None,
        effect if tracker.server.defaults.is_unknown_for(effect, &statement.at) => None,
        effect => tracker.after(schema.as_ref(), name, effect).ok().flatten(),
    };
    earlier.iter().filter(|statement| statement.shard == shard).fold(None, step).ok_or_else(|| unknown_schema(name))
}

/// The query names its columns as they are called today.
fn bind_by_final_names(tracker: &mut Tracker, shard: usize, since: &[&Effect]) {
    let mut last = tracker.tables[shard].schema.as_deref().cloned();
    for effect in since.iter().filter(|effect| !matches!(effect, Effect::Replace(_, FAILED_DROP | REPAIR))) {
        match tracker.after(last.as_ref(), &tracker.tables[shard].name, effect) {
            Ok(next) => last = next,
            // The stream will stop there.
            Err(_) => break,
        }
    }
    if let Some(last) = last {
        tracker.bind(shard, &last);
    }
}
