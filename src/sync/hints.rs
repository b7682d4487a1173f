//! Chooses the hint of a job's error by its cause. Only a cause that a restart would meet again may advise
//! `--start-over` or dropping a table, since both destroy data.

use crate::error::Error;

pub(super) const START_OVER: &str = "To start the job over, which empties its targets, run it once with --start-over or after SET 'pipeline.start-over' = 'true'";
const RESTART: &str = "Fix the cause and run the job again: it resumes from its checkpoint";
const REJECTED_ROW: &str = "Alter the target table to accept the row and run the job again. If you correct the row \
    in the source instead, the binlog may still contain its old value, and the job then requires --start-over";
const REJECTED_DDL: &str =
    "Correct the target table and run the job again, or drop that table to have a new snapshot taken";

/// MySQL's errors for a value that is NULL, duplicate, out of range, malformed or too long, for a violated
/// constraint or trigger, for a missing partition, and for a row or an index that exceeds InnoDB's limits.
const MYSQL_DATA_ERRORS: [u16; 24] = [
    1048, 1062, 1071, 1118, 1138, 1170, 1263, 1264, 1265, 1292, 1300, 1364, 1366, 1406, 1416, 1451, 1452, 1526, 1644,
    1690, 3140, 3157, 3643, 3819,
];

/// Whether the error is caused by the values or the definition, and not by the target's resources or privileges.
pub(super) fn is_data_error(error: &Error) -> bool {
    match error.cause() {
        Error::Server { code, .. } => MYSQL_DATA_ERRORS.contains(code),
        Error::Row { cause, .. } => is_data_error(cause),
        other => matches!(other, Error::Rejected { .. } | Error::Column { .. }),
    }
}

pub(super) fn add_write_hint(error: Error) -> Error {
    if is_data_error(&error) { error.with_cure(REJECTED_ROW) } else { error }
}

pub(super) fn add_ddl_hint(error: Error) -> Error {
    if is_data_error(&error) { error.with_cure(REJECTED_DDL) } else { error }
}

/// Adds the hint to the error that ends a job. A data error already has its own.
pub(super) fn add_final_hint(error: Error) -> Error {
    match error {
        Error::Binlog { place, problem, cure } if cure.contains("new snapshot") => {
            Error::Binlog { place, problem, cure: format!("{cure}. {START_OVER}") }
        }
        error if is_data_error(&error) => error,
        error => error.with_cure(RESTART),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_errors_advise_destructive_actions() {
        let create_error = |code| Error::Server { code, message: "message".to_owned() };
        // A full disk, a full table and a missing privilege.
        for code in [1021, 1114, 1142] {
            for add_hint in [add_write_hint, add_ddl_hint] {
                let message = add_final_hint(add_hint(create_error(code))).to_string();
                assert_eq!(message, format!("MySQL error {code}: message. {RESTART}"));
            }
        }
        let message = add_final_hint(add_write_hint(create_error(1406))).to_string();
        assert_eq!(message, format!("MySQL error 1406: message. {REJECTED_ROW}"));
    }
}
