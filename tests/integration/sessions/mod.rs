//! The state of a session: settings, catalogs and the statements that start jobs.

mod cancellation;
mod catalog_changes;
mod clients;
mod dry_runs;
mod job_settings;
mod literal_names;
mod target_catalogs;
