//! `--start-over`, which empties the targets of a job and so must leave no doubt about which job.

use crate::arguments::Input;
use crate::commands::{self, MAX_INCLUDE_DEPTH, Step};
use crate::failure::{Failure, Outcome};
use crate::shell::{Shell, read_file};

/// Fails if `inputs` have several jobs. Returns them with their files read, since a pipe can be read only once.
pub(crate) fn require_single_job(shell: &Shell, inputs: Vec<Input>) -> Outcome<Vec<Input>> {
    let mut statements = Vec::new();
    let mut loaded_inputs = Vec::new();
    for input in inputs {
        let (text, file_name) = match input {
            Input::Text { text, file_name } => (text, file_name),
            Input::File(path) => read_file(&path).map(|(name, text)| (text, Some(name)))?,
        };
        collect_statements(&text, 0, &mut statements);
        loaded_inputs.push(Input::Text { text, file_name });
    }
    match shell.session.count_jobs(statements.iter().map(String::as_str)) {
        0 | 1 => Ok(loaded_inputs),
        job_count => Err(Failure::message(format!(
            "--start-over applies to one job, and the statements have {job_count}; \
             put SET 'pipeline.start-over' = 'true' before each job whose targets are to be emptied"
        ))),
    }
}

/// Also follows `\i`. A file that cannot be read is reported when the script reaches it.
fn collect_statements(script: &str, depth: usize, statements: &mut Vec<String>) {
    for (_, step) in commands::steps(script) {
        match step {
            Step::Sql(sql) => statements.push(sql.to_owned()),
            Step::Command(command) => {
                if let Some(("i", path)) = command.trim().split_once(char::is_whitespace)
                    && depth < MAX_INCLUDE_DEPTH
                    && let Ok(text) = std::fs::read_to_string(path.trim())
                {
                    collect_statements(&text, depth + 1, statements);
                }
            }
        }
    }
}
