//! Copies of tables and databases.

mod cases;
mod chaos;
mod collisions;
mod delta_conflicts;
mod emptied_targets;
mod errors;
mod pipelines;
mod sinks;
mod statements;

const COPY_ALL: &str = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";
