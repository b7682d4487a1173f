//! datafusion-cli's backslash commands.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion_cli::command::{Command, OutputFormat};
use datafusion_mysql::split_script;

use crate::failure::{Failure, Outcome};
use crate::shell::Shell;

/// A file that includes itself stops here.
pub(crate) const MAX_INCLUDE_DEPTH: usize = 16;

pub(crate) enum Step<'a> {
    Sql(&'a str),
    /// Without its backslash.
    Command(&'a str),
}

/// The steps of a script, each with its line.
pub(crate) fn steps(script: &str) -> Vec<(u64, Step<'_>)> {
    let (mut steps, mut rest, mut lines_before) = (Vec::new(), script, 0);
    'script: loop {
        for statement in split_script(rest) {
            let line = lines_before + statement.line;
            let Some(command) = statement.sql.strip_prefix('\\') else {
                steps.push((line, Step::Sql(statement.sql)));
                continue;
            };
            steps.push((line, Step::Command(command.lines().next().unwrap_or_default())));
            // A command ends with its line, so what follows must be split afresh.
            rest = rest.splitn(statement.line as usize + 1, '\n').nth(statement.line as usize).unwrap_or_default();
            lines_before = line;
            continue 'script;
        }
        return steps;
    }
}

pub(crate) async fn run(shell: &mut Shell, text: &str) -> Outcome {
    let (word, argument) = text.trim().split_once(char::is_whitespace).unwrap_or((text.trim(), ""));
    let unknown =
        |()| Failure::message(format!("\\{word} is not a command, or lacks an argument; \\? lists the commands"));
    // These few would run the stock loop, which knows none of our statements.
    match format!("{word} {}", argument.trim()).trim().parse().map_err(unknown)? {
        Command::Quit => Err(Failure::Quit),
        Command::ListTables => shell.run_statement("SHOW TABLES").await,
        Command::DescribeTableStmt(name) => shell.run_statement(&format!("DESCRIBE {name}")).await,
        Command::Include(Some(path)) => include(shell, &path).await,
        Command::OutputFormat(Some(setting)) => {
            Ok(setting.parse::<OutputFormat>().map_err(unknown)?.execute(&mut shell.print)?)
        }
        Command::OutputFormat(None) => Ok(writeln!(io::stdout(), "Output format is {:?}.", shell.print.format)?),
        other => Ok(other.execute(shell.session.context(), &mut shell.print).await?),
    }
}

async fn include(shell: &mut Shell, path: &str) -> Outcome {
    static DEPTH: AtomicUsize = AtomicUsize::new(0);
    let outcome = match DEPTH.fetch_add(1, Ordering::Relaxed) {
        MAX_INCLUDE_DEPTH.. => Err(Failure::message(format!(
            "\\i is nested more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?"
        ))),
        _ => shell.run_file(path.as_ref()).await,
    };
    DEPTH.fetch_sub(1, Ordering::Relaxed);
    outcome
}
