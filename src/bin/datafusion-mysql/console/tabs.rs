//! The `USE` and `SET` state of each browser tab.
//!
//! # Invariants
//! - A tab is a client of the shell's session. Nothing that it runs changes the state of another tab.
//! - A request for an unknown tab fails: running it with the default state could write to another database.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use datafusion_mysql::MySqlSession;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::Given;
use super::statements::Statements;
use super::{Console, Shared};
use crate::failure::{Failure, Outcome};

const TAB_HEADER: &str = "console-tab";
const MAX_TABS: usize = 256;

struct Tab {
    id: u64,
    session: MySqlSession,
}

#[derive(Default)]
pub(super) struct Tabs {
    /// The most recently used tab comes first.
    open: Mutex<VecDeque<Tab>>,
    last_id: AtomicU64,
}

impl Tabs {
    fn insert_session(&self, session: MySqlSession) -> u64 {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let mut tabs = self.open.lock();
        tabs.push_front(Tab { id, session });
        tabs.truncate(MAX_TABS);
        id
    }

    fn find_session(&self, id: u64) -> Option<MySqlSession> {
        let mut tabs = self.open.lock();
        let index = tabs.iter().position(|tab| tab.id == id)?;
        let tab = tabs.remove(index)?;
        let session = tab.session.clone();
        tabs.push_front(tab);
        Some(session)
    }
}

#[derive(Deserialize)]
pub(super) struct NewTab {
    /// The tab whose state is copied: the page before a reload, or the one that was duplicated.
    parent: Option<u64>,
}

pub(super) async fn open_tab(State(console): Shared, Given(NewTab { parent }): Given<NewTab>) -> Json<Value> {
    let parent = parent.and_then(|id| console.tabs.find_session(id));
    let session = parent.as_ref().unwrap_or(&console.session).new_client();
    Json(json!({ "id": console.tabs.insert_session(session) }))
}

/// Each request is one script of its tab, so it shares no job settings with other requests.
/// A request that names no tab gets a client of its own.
impl FromRequestParts<Arc<Console>> for Statements {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, console: &Arc<Console>) -> Outcome<Self> {
        let session = match request.headers.get(TAB_HEADER) {
            Some(id) => id.to_str().ok().and_then(|id| console.tabs.find_session(id.parse().ok()?)),
            None => Some(console.session.new_client()),
        };
        let session = session.ok_or_else(|| {
            Failure::message("the console no longer has the USE and SET state of this tab; reload the page")
        })?;
        Ok(Self(session.begin_script()))
    }
}
