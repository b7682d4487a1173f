//! `pipeline.name` and `pipeline.start-over`, and the scripts that scope them.
//!
//! # Invariants
//! - A setting applies to one job: the next one of the client or the script that set it.
//! - A statement that fails or is cancelled resets the settings.
//! - A setting does not outlive the script that set it, unless that script consists only of `SET` statements.

use std::sync::Arc;

use parking_lot::Mutex;

use super::session::MySqlSession;

pub(super) const JOB_NAME: &str = "pipeline.name";
pub(super) const START_OVER: &str = "pipeline.start-over";

#[derive(Debug, Clone, Default)]
pub(super) struct JobSettings {
    pub(super) name: Option<String>,
    pub(super) starts_over: bool,
}

/// Resets the settings when it is dropped, so also when a statement's future is.
pub(super) struct ResetGuard<'a>(Option<&'a Mutex<JobSettings>>);

impl<'a> ResetGuard<'a> {
    pub(super) fn new(settings: &'a Mutex<JobSettings>) -> Self {
        Self(Some(settings))
    }

    pub(super) fn disarm(mut self) {
        self.0 = None;
    }
}

impl Drop for ResetGuard<'_> {
    fn drop(&mut self) {
        if let Some(settings) = self.0 {
            *settings.lock() = JobSettings::default();
        }
    }
}

/// The scope of `pipeline.name` and `pipeline.start-over` for a sequence of statements.
///
/// Run the statements on [`session`](Self::session), and call [`finish`](Self::finish) if all succeed. Dropping it
/// instead resets both settings. `USE` and all other settings stay in effect either way.
#[derive(Debug)]
pub struct Script {
    session: MySqlSession,
    outer_settings: Arc<Mutex<JobSettings>>,
    inherited: JobSettings,
}

impl MySqlSession {
    /// Begins a script, which takes over the job settings that no job has used yet.
    pub fn begin_script(&self) -> Script {
        let inherited = std::mem::take(&mut *self.job_settings.lock());
        let mut session = self.clone();
        session.job_settings = Arc::new(Mutex::new(inherited.clone()));
        Script { session, outer_settings: Arc::clone(&self.job_settings), inherited }
    }
}

impl Script {
    /// The session on which the script's statements run.
    pub fn session(&self) -> &MySqlSession {
        &self.session
    }

    /// Returns the keys of the job settings that the script has set and that no job has used.
    pub fn list_unused_settings(&self) -> Vec<&'static str> {
        let settings = self.session.job_settings.lock();
        let has_name = settings.name.is_some() && settings.name != self.inherited.name;
        let starts_over = settings.starts_over && !self.inherited.starts_over;
        has_name.then_some(JOB_NAME).into_iter().chain(starts_over.then_some(START_OVER)).collect()
    }

    /// Ends the script that consisted of `statements`, and returns the keys of the unused settings that it resets.
    ///
    /// Settings from before the script stay pending. So do those of a script that has only `SET` statements.
    pub fn finish<'a>(self, statements: impl IntoIterator<Item = &'a str>) -> Vec<&'static str> {
        let mut reset_keys = self.list_unused_settings();
        if !reset_keys.is_empty() && statements.into_iter().all(|sql| self.session.is_set_statement(sql)) {
            reset_keys.clear();
        }
        let mut settings = self.session.job_settings.lock().clone();
        settings.name.take_if(|_| reset_keys.contains(&JOB_NAME));
        settings.starts_over &= !reset_keys.contains(&START_OVER);
        // A concurrent script of the same client may have left settings too.
        let mut outer_settings = self.outer_settings.lock();
        outer_settings.name = settings.name.or(outer_settings.name.take());
        outer_settings.starts_over |= settings.starts_over;
        reset_keys
    }
}
