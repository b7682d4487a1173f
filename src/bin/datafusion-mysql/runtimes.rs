//! The two tokio runtimes of the process.
//!
//! Statements and jobs run on the query runtime. The control runtime runs none, so it serves HTTP and receives signals
//! also while every query thread is computing. tokio delivers a signal to all listeners, whichever runtime reads it.

use std::io;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_mysql::MySqlSession;
use tokio::runtime::{Builder, Handle};

/// How long the exit waits for a cancelled operator that is still computing.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts tasks on one runtime from any thread.
#[derive(Clone)]
pub(crate) struct Spawner(Handle);

impl Spawner {
    pub(crate) fn current() -> Self {
        Self(Handle::current())
    }

    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> SpawnedTask<T> {
        let _context = self.0.enter();
        SpawnedTask::spawn(task)
    }
}

/// Runs `main` on the query runtime, and passes it the control runtime.
pub(crate) fn run_main<T>(main: impl AsyncFnOnce(Spawner) -> T) -> io::Result<T> {
    let control_runtime = Builder::new_multi_thread().enable_all().worker_threads(1).build()?;
    let query_runtime = Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(MySqlSession::STACK_BYTES)
        .thread_keep_alive(MySqlSession::THREAD_KEEP_ALIVE)
        .build()?;
    let output = query_runtime.block_on(main(Spawner(control_runtime.handle().clone())));
    control_runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    query_runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    Ok(output)
}
