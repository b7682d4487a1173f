//! The SQL front end: Flink's statements, names in any letter case, and stored catalogs.

mod catalogs;
mod changelog;
mod columns;
mod copy;
mod ddl;
mod definition;
mod depth;
mod drafts;
#[cfg(feature = "cli")]
mod files;
mod functions;
mod hints;
mod insert;
mod insertion;
mod job_parser;
mod jobs;
mod literals;
mod parser;
mod pipeline;
mod query;
mod resolve;
mod respelling;
mod rules;
mod script;
mod secrets;
mod session;
mod settings;
mod show;
mod statement;
mod store;
mod syncs;
mod table_spec;
mod targets;
mod verification;
mod walk;

pub use drafts::CatalogDraft;
pub use jobs::Submitted;
pub use script::{ScriptStatement, split_script};
pub use session::MySqlSession;
pub use store::CatalogStore;
