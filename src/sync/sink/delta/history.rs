//! What the transaction log says of the commits that other writers have made to a table.

use deltalake_core::DeltaTable;
use deltalake_core::logstore::commit_uri_from_version;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde_json::Value;

use super::Delta;
use super::staged::Staged;
use crate::error::Result;
use crate::sync::sink::JobId;
use crate::types::TableName;

/// The `appId` of the job's `txn` actions.
pub(super) fn get_application_id(job: &JobId) -> String {
    format!("datafusion-mysql:{}:{}", job.database, job.name)
}

impl Staged {
    /// Loads the latest version. `None` if the table does not exist.
    pub(super) async fn load(delta: &Delta, name: &TableName) -> Result<Option<Self>> {
        let table = delta.table(name).await?;
        if table.version().is_none() {
            return Ok(None);
        }
        Self::from_version(delta, name, table).await.map(Some)
    }

    pub(super) async fn from_version(delta: &Delta, name: &TableName, table: DeltaTable) -> Result<Self> {
        let mut staged = Self::open(delta, name, table)?;
        staged.commit_file = staged.find_commit_file(staged.table.version()).await?;
        Ok(staged)
    }

    pub(super) async fn find_file(&self, path: &Path) -> Result<Option<ObjectMeta>> {
        match self.table.object_store().head(path).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            file => file.map(Some).map_err(|error| self.delta.failure(error)),
        }
    }

    pub(super) async fn find_commit_file(&self, version: Option<u64>) -> Result<Option<ObjectMeta>> {
        if version.is_some() { self.find_file(&commit_uri_from_version(version)).await } else { Ok(None) }
    }

    /// Whether the loaded version is the latest. Unlike listing the log, this takes constant time.
    pub(super) async fn is_current(&self) -> Result<bool> {
        let version = self.table.version();
        let next_version = version.map_or(0, |version| version + 1);
        let (own_file, next_file) =
            futures::try_join!(self.find_commit_file(version), self.find_commit_file(Some(next_version)))?;
        Ok(own_file == self.commit_file && next_file.is_none())
    }

    pub(super) fn get_table_id(&self) -> &str {
        self.metadata["id"].as_str().unwrap_or_default()
    }

    /// The journal sequence number of the job's last commit to the table.
    pub(super) async fn get_job_sequence(&self, job: &JobId) -> Result<Option<i64>> {
        let Ok(state) = self.table.snapshot() else { return Ok(None) };
        let sequence = state.transaction_version(self.table.log_store().as_ref(), get_application_id(job)).await;
        sequence.map_err(|error| self.delta.failure(error))
    }

    /// Whether a commit that is later than `after_version` and than the job's last one replaced the table's rows.
    pub(super) async fn has_replacement(&self, job: &JobId, after_version: Option<u64>) -> Result<bool> {
        let application_id = get_application_id(job);
        let log_store = self.table.log_store();
        let first_version = after_version.map_or(0, |version| version + 1);
        for version in (first_version..=self.table.version().unwrap_or(0)).rev() {
            let entry = log_store.read_commit_entry(version).await.map_err(|error| self.delta.failure(error))?;
            // Earlier entries have expired too.
            let Some(entry) = entry else { break };
            let actions: Vec<Value> =
                serde_json::Deserializer::from_slice(&entry).into_iter().map_while(Result::ok).collect();
            if actions.iter().any(|action| action["txn"]["appId"] == application_id) {
                break;
            }
            if is_replacement(&actions) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether a commit discards the table's contents as a whole. A `DELETE` or `UPDATE` of some rows does not.
fn is_replacement(actions: &[Value]) -> bool {
    let changes_data =
        actions.iter().any(|action| action["add"]["dataChange"] == true || action["remove"]["dataChange"] == true);
    let is_replacing_operation = |commit_info: &Value| {
        let parameters = &commit_info["operationParameters"];
        match commit_info["operation"].as_str().unwrap_or_default() {
            "RESTORE" | "FSCK" => true,
            "WRITE" => parameters["mode"] == "Overwrite" && parameters["predicate"].is_null(),
            operation => operation.contains("REPLACE TABLE"),
        }
    };
    changes_data && actions.iter().any(|action| is_replacing_operation(&action["commitInfo"]))
}
