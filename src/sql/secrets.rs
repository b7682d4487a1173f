//! `${secret_values.name}`: an environment variable, or else a file that only its owner can read.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

const OPENING: &str = "${secret_values.";

pub(super) struct Secrets {
    /// `None` for a session without a store.
    pub(super) folder: Option<PathBuf>,
}

pub(super) fn reference(name: &str) -> String {
    format!("{OPENING}{name}}}")
}

pub(super) fn is_reference(value: &str) -> bool {
    value.strip_prefix(OPENING).and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name)
}

pub(super) fn starts_with_reference(value: &str) -> bool {
    value.starts_with(OPENING)
}

/// A name never leads out of the folder.
pub(super) fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

impl Secrets {
    pub(super) fn substitute(&self, value: &str) -> Result<String> {
        let mut parts = value.split(OPENING);
        let mut resolved = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let Some((name, rest)) = part.split_once('}').filter(|(name, _)| is_name(name)) else {
                return Err(problem(
                    "${secret_values...}",
                    "is malformed: a name has only letters, digits, _, - and ., and ends with }",
                ));
            };
            resolved += &(self.read(name)? + rest);
        }
        Ok(resolved)
    }

    fn read(&self, name: &str) -> Result<String> {
        let variable = format!("DATAFUSION_MYSQL_SECRET_{}", name.to_uppercase().replace(['-', '.'], "_"));
        if let Ok(value) = std::env::var(&variable) {
            return Ok(value);
        }
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(name)) else {
            return Err(problem(name, format!("is not set; set the environment variable {variable}")));
        };
        match fs::read_to_string(&path) {
            Ok(_) if is_shared(&path) => {
                Err(problem(name, format!("is open to other users; run: chmod 600 {}", path.display())))
            }
            Ok(text) => Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(problem(
                name,
                format!(
                    "is not set; set the environment variable {variable}, or write it to {} with mode 600",
                    path.display()
                ),
            )),
            Err(error) => Err(problem(name, format!("cannot be read from {}: {error}", path.display()))),
        }
    }
}

#[cfg(unix)]
fn is_shared(path: &Path) -> bool {
    use std::os::unix::fs::PermissionsExt;
    fs::metadata(path).is_ok_and(|file| file.permissions().mode() & 0o077 != 0)
}

#[cfg(not(unix))]
fn is_shared(_: &Path) -> bool {
    false
}

fn problem(name: &str, problem: impl Into<String>) -> Error {
    Error::Secret { name: name.to_owned(), problem: problem.into() }
}
