//! Change streams.

mod ddl;
mod histories;
mod queries;
mod refusals;
mod rewrites;
mod starts;
mod statements;
mod unlogged;
mod values;
mod writers;

use std::sync::Arc;

use crate::support::{DEFAULT_VERSION, Database, Follower, Pair, Queries, Server, Sink, since};

const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];

const SYNC_TABLE: &str = "CREATE TABLE t.@.t AS TABLE t";
const SYNC_DATABASE: &str = "CREATE DATABASE t.@ AS DATABASE # INCLUDING ALL TABLES";

/// A database on `source`, and a MySQL target for it.
async fn create_pair(source: &Arc<Server>, name: &str) -> Pair {
    Pair::between(source, Sink::MySql, &Server::shared(DEFAULT_VERSION), &name.replace('.', "_")).await
}

/// Follows the changes of `t` from now on.
async fn follow(database: &Database, columns: &str) -> Follower {
    let context = database.plain("scan.startup.mode=latest-offset").await;
    Follower::start(&context, &format!("SELECT _op_type, {columns} FROM `t$changes`")).await
}

/// The changes of `t` from a position to the present.
async fn changes_since(database: &Database, position: &str, columns: &str) -> Vec<String> {
    database.plain(&since(position)).await.rows(&format!("SELECT _op_type, {columns} FROM `t$changes`")).await
}
