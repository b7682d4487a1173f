//! The `datafusion-mysql` command.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]
// Proving that the console's nested futures are `Send` takes more than the default 128 steps.
#![recursion_limit = "256"]

mod arguments;
mod commands;
mod console;
mod editor;
mod failure;
mod history;
mod jobs;
mod metrics;
mod output;
mod progress;
mod runtimes;
mod shell;
mod start_over;
mod subcommands;
#[cfg(feature = "distributed")]
mod worker;

use std::io::IsTerminal;
use std::process::ExitCode;

use arguments::{Arguments, Input, Subcommand};
use datafusion_mysql::MySqlSession;
use failure::Outcome;
use runtimes::Spawner;
use shell::{Shell, URL_CATALOG};

/// The driver allocates for every row and every string.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let main_thread =
        std::thread::Builder::new().stack_size(MySqlSession::STACK_BYTES).spawn(|| runtimes::run_main(start));
    main_thread
        .and_then(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        .unwrap_or_else(|error| failure::Failure::from(error).report())
}

async fn start(control_runtime: Spawner) -> ExitCode {
    // Changes that `scan.ignore-cascades` skips must be visible without RUST_LOG.
    let log_filter = "error,datafusion_mysql::cdc::foreign_keys=warn";
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(log_filter)).init();
    let (arguments, inputs) = Arguments::read();
    let outcome = match Shell::new(&arguments) {
        Ok(mut shell) => {
            let outcome = run(&mut shell, &arguments, inputs, &control_runtime).await;
            shell.close().await;
            outcome
        }
        Err(failure) => Err(failure),
    };
    outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

async fn run(shell: &mut Shell, arguments: &Arguments, mut inputs: Vec<Input>, control_runtime: &Spawner) -> Outcome {
    if let Some(Subcommand::Check { catalog }) = &arguments.subcommand {
        return subcommands::check(shell, catalog.as_deref().or(arguments.url.as_ref().map(|_| URL_CATALOG))).await;
    }
    #[cfg(feature = "distributed")]
    worker::spread_over(&shell.session, &arguments.workers)?;
    if arguments.url.is_some() {
        shell.session.sql(&format!("USE CATALOG {URL_CATALOG}")).await?;
    }
    if arguments.start_over {
        shell.session.sql("SET 'pipeline.start-over' = 'true'").await?;
    }
    let _metrics = match arguments.metrics_port {
        Some(port) => {
            let serving = metrics::serve(shell.session.clone(), (arguments.metrics_host, port).into());
            let (address, server) = control_runtime.spawn(serving).await.map_err(std::io::Error::other)??;
            shell.tell(format_args!("Metrics are at http://{address}/metrics"));
            Some(server)
        }
        None => None,
    };
    match &arguments.subcommand {
        Some(Subcommand::Run { pipeline, dry_run }) => return subcommands::run(shell, pipeline, *dry_run).await,
        Some(Subcommand::Verify { source, target }) => return subcommands::verify(shell, source, target).await,
        Some(Subcommand::Console { port }) => return console::serve(shell, *port, control_runtime).await,
        #[cfg(feature = "distributed")]
        Some(Subcommand::Worker { host, port }) => return worker::serve(&shell.session, (*host, *port).into()).await,
        Some(Subcommand::Check { .. }) | None => {}
    }
    if inputs.is_empty() {
        if std::io::stdin().is_terminal() {
            return editor::interact(shell).await;
        }
        inputs.push(Input::File("-".into()));
    }
    if arguments.start_over {
        inputs = start_over::require_single_job(shell, inputs)?;
    }
    for input in inputs {
        match input {
            Input::Text { text, file_name } => shell.run_text(&text, file_name.as_deref()).await?,
            Input::File(path) => shell.run_file(&path).await?,
        }
    }
    Ok(())
}
