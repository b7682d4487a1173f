//! Flink's `SET 'key' = 'value'` and `RESET`.

use std::sync::atomic::Ordering;

use datafusion::arrow::array::timezone::Tz;
use datafusion::logical_expr::{LogicalPlan, ResetVariable, SetVariable, Statement};

use super::job_settings::{JOB_NAME, START_OVER};
use super::session::MySqlSession;
use super::statement;
use crate::error::{Error, Result};
use crate::options::{ignored_job_setting, values};

pub(super) const RUNTIME_MODE: &str = "execution.runtime-mode";
const TIME_ZONE: &str = "datafusion.execution.time_zone";

/// Flink's settings that have a counterpart in DataFusion.
const COUNTERPARTS: [(&str, &str); 2] =
    [("parallelism.default", "datafusion.execution.target_partitions"), ("table.local-time-zone", TIME_ZONE)];

fn known_keys() -> impl Iterator<Item = &'static str> {
    COUNTERPARTS.iter().map(|(flinks, _)| *flinks).chain([RUNTIME_MODE, JOB_NAME, START_OVER])
}

impl MySqlSession {
    /// Whether `sql` is Flink's `SET` or `RESET`.
    pub(super) fn is_set_statement(&self, sql: &str) -> bool {
        matches!(self.parse(sql), Ok(statement::Statement::Set { .. }))
    }

    /// Without a value the setting is reset, and without a key all of Flink's are.
    pub(super) async fn set(&self, key: Option<&str>, value: Option<&str>) -> Result<()> {
        for key in key.map_or_else(|| known_keys().collect(), |key| vec![key]) {
            let counterpart = COUNTERPARTS.iter().find(|(flinks, _)| *flinks == key).map(|(_, ours)| *ours);
            match counterpart.or(key.starts_with("datafusion.").then_some(key)) {
                Some(TIME_ZONE) if value.is_some_and(|zone| zone.parse::<Tz>().is_err()) => {
                    return Err(Error::option(key, "must be a zone such as Asia/Shanghai, UTC or +08:00"));
                }
                Some(setting) => self.set_datafusion(setting.to_owned(), value).await?,
                None if key == JOB_NAME => self.job_settings.lock().name = value.map(str::to_owned),
                None if key == START_OVER => {
                    self.job_settings.lock().starts_over = values::boolean(value.unwrap_or("false"))
                        .map_err(|expected| Error::option(key, format!("must be {expected}")))?
                }
                None if ignored_job_setting(key) => {}
                None if key != RUNTIME_MODE => return Err(Error::unknown_option(key, known_keys())),
                None => match value.unwrap_or("batch").to_ascii_lowercase().as_str() {
                    mode @ ("batch" | "streaming") => self.is_streaming.store(mode == "streaming", Ordering::Relaxed),
                    _ => return Err(Error::option(key, "must be batch or streaming")),
                },
            }
        }
        Ok(())
    }

    /// By DataFusion's own statement, which also tells functions such as `now`.
    async fn set_datafusion(&self, variable: String, value: Option<&str>) -> Result<()> {
        let statement = match value {
            Some(value) => Statement::SetVariable(SetVariable { variable, value: value.to_owned() }),
            None => Statement::ResetVariable(ResetVariable { variable }),
        };
        Ok(self.context.execute_logical_plan(LogicalPlan::Statement(statement)).await.map(drop)?)
    }
}
