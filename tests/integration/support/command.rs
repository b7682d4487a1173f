use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use tempfile::TempDir;

use super::{assert_contains, wait_until};

/// The binary, with a working folder and a home of its own.
pub(crate) struct Shell(TempDir);

pub(crate) struct Finished {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-mysql"));
        command
            .current_dir(self.0.path())
            .env_remove("DATAFUSION_MYSQL_URL")
            .env_remove("RUST_LOG")
            .env("NO_COLOR", "1")
            .env("TERM", "xterm");
        command.args(["--home", "home"]).args(arguments);
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Finished {
        self.command(arguments).stdin(Stdio::null()).output().unwrap().into()
    }

    pub(crate) fn spawn(&self, arguments: &[&str], crash_at: &str) -> Running {
        let mut command = self.command(arguments);
        Running::of(command.env("DATAFUSION_MYSQL_CRASH_AT", crash_at).stderr(Stdio::piped()))
    }

    /// What the statements print as CSV.
    pub(crate) fn csv(&self, url: &str, sql: &str) -> String {
        self.run(&["--url", url, "--format", "csv", "-c", sql]).success()
    }
}

/// Dropping it is `kill -9`.
pub(crate) struct Running(Option<Child>);

impl Running {
    pub(crate) fn of(command: &mut Command) -> Self {
        Self(Some(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap()))
    }

    pub(crate) fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child().try_wait().unwrap().is_some()
    }

    /// The highest resident memory of the process so far, in bytes. It requires Linux.
    pub(crate) fn get_peak_memory(&mut self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child().id())).unwrap();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        kilobytes.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
    }

    pub(crate) async fn finish(mut self) -> Finished {
        wait_until("the process ends", async || self.has_ended()).await;
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    pub(crate) async fn signal(mut self, signal: &str) -> Finished {
        let id = self.child().id().to_string();
        // It may have ended by itself.
        Command::new("sh").args(["-c", "kill -s $0 $1", signal, &id]).output().unwrap();
        self.finish().await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}

impl From<Output> for Finished {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Finished {
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Checks for status 1 and for one error that has this text.
    #[track_caller]
    pub(crate) fn failure(self, message: &str) -> Self {
        assert_eq!((self.status, self.stderr.matches("Error: ").count()), (Some(1), 1), "{}", self.stderr);
        assert_contains(&self.stderr, message);
        self
    }
}
