//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser};
use datafusion_cli::print_format::PrintFormat;

/// Query MySQL, and files beside it, with Apache DataFusion.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Arguments {
    /// mysql://user:password@host:port/database?option=value, added as the current catalog `mysql`
    #[arg(long, env = "DATAFUSION_MYSQL_URL", hide_env_values = true, global = true)]
    pub(crate) url: Option<String>,

    /// Run these statements, then exit
    #[arg(short, long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    /// Run the statements of this file (- is standard input), then exit
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// How results are printed
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    pub(crate) format: PrintFormat,

    /// Print no row counts, times or progress
    #[arg(short, long, global = true)]
    pub(crate) quiet: bool,

    /// Have the only job of this run discard its checkpoint, empty or replace its targets and begin again
    #[arg(long, global = true)]
    pub(crate) start_over: bool,

    /// Serve the rows, lag and errors of jobs at /metrics on this port, for Prometheus
    #[arg(long, value_name = "PORT", global = true)]
    pub(crate) metrics_port: Option<u16>,

    /// The address that the metrics are served on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", global = true)]
    pub(crate) metrics_host: IpAddr,

    /// Spread queries over these workers; their token is read from DATAFUSION_MYSQL_WORKER_TOKEN
    #[cfg(feature = "distributed")]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', global = true)]
    pub(crate) workers: Vec<String>,

    /// The folder for stored catalogs, secrets and history [default: datafusion-mysql in the user's config folder]
    #[arg(long, value_name = "DIR", env = "DATAFUSION_MYSQL_HOME", global = true)]
    home: Option<PathBuf>,

    #[command(subcommand)]
    pub(crate) subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
pub(crate) enum Subcommand {
    /// Say whether the server and the account are fit for scans, writes and change streams
    Check {
        /// A stored catalog to check instead of --url
        catalog: Option<String>,
    },
    /// Serve a web console for catalogs, queries and jobs, to this machine alone
    Console {
        /// The port on 127.0.0.1 (0 picks a free one)
        #[arg(long, default_value_t = 8306)]
        port: u16,
    },
    /// Run the job that a Flink CDC pipeline describes
    Run {
        /// The pipeline's YAML file (- is standard input)
        pipeline: PathBuf,
        /// Only run the checks of its start, and print the tables that it matches, their routes and the DDL of their targets
        #[arg(long)]
        dry_run: bool,
    },
    /// Run a share of the queries of shells that name this process in --workers
    #[cfg(feature = "distributed")]
    Worker {
        /// The address to listen on; any but loopback needs DATAFUSION_MYSQL_WORKER_TOKEN
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        host: IpAddr,
        /// The port to listen on (0 picks a free one)
        #[arg(long, default_value_t = 7411)]
        port: u16,
    },
    /// Compare a table or a database with its copy, and list the keys that differ
    Verify {
        /// [catalog.]database[.table] in MySQL
        source: String,
        /// Likewise, in any catalog that a job writes to
        target: String,
    },
}

pub(crate) enum Input {
    /// `file_name` is `None` for `-c`.
    Text {
        text: String,
        file_name: Option<String>,
    },
    File(PathBuf),
}

impl Arguments {
    /// The arguments, and each `-c` and `-f` in the order given. Exits if they are wrong.
    pub(crate) fn read() -> (Self, Vec<Input>) {
        let matches = Self::command().try_get_matches().unwrap_or_else(|error| without_urls(error).exit());
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        arguments.url.take_if(|url| url.is_empty());
        let positions = |id| matches.indices_of(id).into_iter().flatten();
        let commands =
            positions("commands").zip(arguments.commands.drain(..).map(|text| Input::Text { text, file_name: None }));
        let mut inputs: Vec<_> =
            commands.chain(positions("files").zip(arguments.files.drain(..).map(Input::File))).collect();
        inputs.sort_by_key(|(position, _)| *position);
        match &arguments.subcommand {
            Some(_) if !inputs.is_empty() => {
                Self::command().error(ErrorKind::ArgumentConflict, "-c and -f do not go with a subcommand").exit()
            }
            Some(subcommand) if arguments.start_over && !matches!(subcommand, Subcommand::Run { .. }) => {
                let message = "--start-over applies only to statements and to the subcommand run";
                Self::command().error(ErrorKind::ArgumentConflict, message).exit()
            }
            Some(Subcommand::Check { catalog: Some(name) }) if name.contains('@') => misplaced_url().exit(),
            _ => (arguments, inputs.into_iter().map(|(_, input)| input).collect()),
        }
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.home.clone().or_else(|| Some(dirs::config_dir()?.join(env!("CARGO_PKG_NAME"))))
    }
}

/// clap quotes an argument that it does not expect, and a URL may hold a password.
fn without_urls(error: clap::Error) -> clap::Error {
    let quoted = [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue]
        .map(|kind| error.get(kind));
    if quoted.iter().any(|value| matches!(value, Some(ContextValue::String(text)) if text.contains('@'))) {
        misplaced_url()
    } else {
        error
    }
}

fn misplaced_url() -> clap::Error {
    Arguments::command().error(ErrorKind::UnknownArgument, "a URL must follow --url")
}
