//! The web console: a page, and a JSON API over the shell's session. The page's source is in `console/`.
//!
//! # Invariants
//! - No handler is reached but through the guard.
//! - A statement lives in the future or the body of its request, so a closed connection cancels it. Only jobs go on.
//! - The HTTP server runs on the control runtime, and each handler that runs statements on the query runtime.

mod assets;
mod browse;
mod catalogs;
mod cells;
mod download;
mod guard;
mod jobs;
mod json;
mod query;
mod statements;
mod tabs;

use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use datafusion_mysql::MySqlSession;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::guard::Guard;
use crate::failure::{Failure, Outcome};
use crate::runtimes::Spawner;
use crate::shell::Shell;

/// What the handlers share.
struct Console {
    /// The state that a new tab starts with. No statement runs on it.
    session: MySqlSession,
    tabs: tabs::Tabs,
    results: download::Results,
    history: jobs::History,
    /// Its sender is dropped when the console ends.
    serving: watch::Receiver<()>,
}

type Shared = State<Arc<Console>>;

/// Serves until Ctrl-C.
pub(crate) async fn serve(shell: &Shell, port: u16, control_runtime: &Spawner) -> Outcome {
    let binding = control_runtime.spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, port)));
    let listener = binding.await.map_err(io::Error::other)?.map_err(|error| {
        Failure::message(format!("cannot serve on port {port}: {error}; give another --port, or 0 for a free one"))
    })?;
    let (_serving, serving) = watch::channel(());
    let guard = Guard::new(listener.local_addr()?.port(), serving.clone())?;
    let address = guard.address();
    let console = Arc::new(Console {
        session: shell.session.clone(),
        tabs: tabs::Tabs::default(),
        results: download::Results::default(),
        history: jobs::History::default(),
        serving,
    });
    let routes = routes().layer(from_fn_with_state(Arc::new(guard), guard::admit)).with_state(Arc::clone(&console));
    // A stream's rows are small writes, which must not wait for each other.
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    let server = control_runtime.spawn(axum::serve(listener, routes).into_future());
    let announce = async {
        writeln!(io::stdout(), "{address}")?;
        shell.tell(format_args!("Open that address in a browser. Ctrl-C stops the console, and its jobs."));
        server.await.map_err(io::Error::other)?
    };
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Ok(()),
        served = announce => Ok(served?),
        () = console.history.record(&console.session) => Ok(()),
    }
}

async fn run_on_query_runtime(State(runtime): State<Spawner>, request: Request, next: Next) -> Outcome<Response> {
    Ok(runtime.spawn(next.run(request)).await.map_err(io::Error::other)?)
}

fn routes() -> Router<Arc<Console>> {
    Router::new()
        .route("/api/catalogs", get(catalogs::list))
        .route("/api/catalogs/save", post(catalogs::save))
        .route("/api/catalogs/check", post(catalogs::check))
        .route("/api/catalogs/drop", post(catalogs::drop))
        .route("/api/use", post(catalogs::make_current))
        .route("/api/names", post(browse::names))
        .route("/api/table", post(browse::table))
        .route("/api/query", post(query::run))
        .route("/api/explain", post(query::explain))
        .route("/api/download", post(download::download))
        .route("/api/jobs", post(jobs::start))
        // This applies to the routes above it.
        .route_layer(from_fn_with_state(Spawner::current(), run_on_query_runtime))
        .route("/api/tabs", post(tabs::open_tab))
        .route("/api/jobs", get(jobs::list))
        .route("/api/jobs/{id}", get(jobs::detail))
        .route("/api/jobs/{id}/stop", post(jobs::stop))
        .fallback(get(assets::asset))
        .layer(DefaultBodyLimit::max(json::MAX_REQUEST_BYTES))
}
