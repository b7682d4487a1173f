//! Empties a table for `INSERT OVERWRITE`, within the transaction and without changing any other table.
//!
//! `information_schema` hides the foreign keys of tables that the account cannot write. So the delete stands only
//! if one of these proves that it has cascaded to none:
//!
//! 1. The account sees all foreign keys.
//! 2. No foreign key references the table at all.
//! 3. InnoDB has changed no row but those of the table during the delete.

use std::collections::HashMap;

use super::transaction::Transaction;
use crate::client::{ER_TABLEACCESS_DENIED, quote};
use crate::error::{Error, Result};

/// Each of these shows a table's foreign keys. `SELECT` does not.
const REVEALING_PRIVILEGES: [&str; 4] = ["REFERENCES", "INSERT", "UPDATE", "DELETE"];
/// InnoDB's counters are global, so another session's write spoils an attempt.
const MAX_ATTEMPTS: usize = 3;

/// The numbers of rows that status variables have counted.
#[derive(PartialEq)]
struct RowCounts {
    deleted: u64,
    updated: u64,
}

impl Transaction {
    pub(super) async fn delete_all_rows(&mut self) -> Result<()> {
        if !self.target.table.is_innodb() {
            let reason = "only an InnoDB table can do that in one transaction; run DELETE and then INSERT";
            return Err(self.target.refusal("overwrite", reason));
        }
        if let Some(child) = self.find_cascading_child().await? {
            let reason = format!("deleting its rows would cascade to {child}; use REPLACE INTO, or DELETE first");
            return Err(self.target.refusal("overwrite", reason));
        }
        // TRUNCATE would commit.
        let delete = format!("DELETE FROM {}", self.target.table.quoted());
        let grants = self.connection.read_grants().await?;
        let sees_all_keys = REVEALING_PRIVILEGES.iter().any(|privilege| grants.has_everywhere(privilege));
        if sees_all_keys || self.is_unreferenced().await? {
            return self.execute(delete.as_bytes(), None).await.map(drop);
        }
        for _ in 0..MAX_ATTEMPTS {
            if self.try_delete_without_cascade(&delete).await? {
                return Ok(());
            }
        }
        Err(self.target.refusal(
            "overwrite",
            "deleting its rows may cascade to a table whose foreign keys the account cannot see; \
             use REPLACE INTO, or DELETE first, or GRANT REFERENCES ON *.* so that the account sees all foreign keys",
        ))
    }

    /// Another table whose rows a delete would change, among those whose foreign keys the account can see.
    pub(super) async fn find_cascading_child(&mut self) -> Result<Option<String>> {
        let (database, name) = (quote::text(&self.target.table.database), quote::text(&self.target.table.name));
        let sql = format!(
            "SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS \
             WHERE UNIQUE_CONSTRAINT_SCHEMA = {database} AND REFERENCED_TABLE_NAME = {name} \
             AND DELETE_RULE IN ('CASCADE', 'SET NULL') AND (CONSTRAINT_SCHEMA, TABLE_NAME) <> ({database}, {name})"
        );
        Ok(self.fetch_rows(&sql).await?.first().map(|row| quote::table(&row.text(0), &row.text(1))))
    }

    /// The server runs a `REPLACE` as an update only if no foreign key references the table. It also requires a
    /// single unique key and no delete trigger, so `false` proves nothing.
    async fn is_unreferenced(&mut self) -> Result<bool> {
        if self.target.table.indexes.is_empty() {
            return Ok(true);
        }
        let table = self.target.table.quoted();
        let stored = self.target.table.columns.iter().filter(|column| !column.is_generated());
        let names = quote::list(stored.map(|column| column.quoted()));
        let before = self.read_row_counts("SESSION", "Handler_delete", "Handler_update").await?;
        let trial = format!("SAVEPOINT trial; REPLACE INTO {table} ({names}) SELECT {names} FROM {table} LIMIT 1");
        let is_replaced = match self.fetch_rows(&trial).await {
            Err(Error::Server { .. }) => false,
            outcome => outcome.map(|_| true)?,
        };
        self.fetch_rows("ROLLBACK TO trial").await?;
        let after = self.read_row_counts("SESSION", "Handler_delete", "Handler_update").await?;
        Ok(is_replaced && after.deleted == before.deleted && after.updated > before.updated)
    }

    /// Returns `false`, with the delete rolled back, if InnoDB has changed other rows meanwhile.
    async fn try_delete_without_cascade(&mut self, delete: &str) -> Result<bool> {
        // The delete does not count the rows that a foreign key on the table itself removes.
        let count = format!("SAVEPOINT trial; SELECT COUNT(*) FROM {} FOR UPDATE", self.target.table.quoted());
        let row_count = match self.fetch_rows(&count).await {
            Err(Error::Server { code: ER_TABLEACCESS_DENIED, .. }) => None,
            rows => rows?.pop().and_then(|row| row.number(0)),
        };
        let before = self.read_row_counts("GLOBAL", "Innodb_rows_deleted", "Innodb_rows_updated").await?;
        let matched = self.execute(delete.as_bytes(), None).await?;
        let after = self.read_row_counts("GLOBAL", "Innodb_rows_deleted", "Innodb_rows_updated").await?;
        let expected = RowCounts { deleted: before.deleted + row_count.unwrap_or(matched), ..before };
        if matched == 0 || after == expected {
            return Ok(true);
        }
        self.fetch_rows("ROLLBACK TO trial").await.map(|_| false)
    }

    async fn read_row_counts(&mut self, scope: &str, deleted: &str, updated: &str) -> Result<RowCounts> {
        let sql = format!("SHOW {scope} STATUS WHERE Variable_name IN ('{deleted}', '{updated}')");
        let rows = self.fetch_rows(&sql).await?;
        let values: HashMap<String, u64> = rows.iter().filter_map(|row| Some((row.text(0), row.number(1)?))).collect();
        let get_value = |name: &str| values.get(name).copied().unwrap_or(0);
        Ok(RowCounts { deleted: get_value(deleted), updated: get_value(updated) })
    }
}
