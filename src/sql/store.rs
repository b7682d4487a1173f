//! Catalog definitions on disk. `docs/catalogs.md` describes the format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{percent_decode_str, percent_encode_byte};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::definition::Definition;
use super::paths::resolve_path;
use super::secrets::{self, Secrets};
use crate::error::{Error, Result};
use crate::options::PASSWORD;

const FORMAT_VERSION: u32 = 1;

/// A folder that keeps the definitions of `CREATE CATALOG`, and secrets, from one run to the next.
///
/// Each definition is a file of its own and is replaced atomically, so several processes can share the folder.
#[derive(Debug, Clone)]
pub struct CatalogStore {
    home: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    comment: Option<String>,
    options: BTreeMap<String, String>,
    /// The secret that we made from a literal password, and that goes when the password does.
    owned_secret: Option<String>,
}

/// All that is read of a file until its version is known.
#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl CatalogStore {
    /// A store in this folder, which is created when something is first stored.
    pub fn new(home: impl Into<PathBuf>) -> Self {
        let home = home.into();
        Self { home: resolve_path(&home).unwrap_or(home) }
    }

    /// Its directory, with `~` and a relative path resolved as of its creation.
    pub fn directory(&self) -> &Path {
        &self.home
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub(super) fn secrets(&self) -> Secrets {
        Secrets { folder: Some(self.secrets_folder()) }
    }

    pub(super) fn names(&self) -> Result<Vec<String>> {
        let folder = self.catalogs_folder();
        let Some(files) = unless_missing(fs::read_dir(&folder)).map_err(at(&folder))? else { return Ok(Vec::new()) };
        let names = files.flatten().filter_map(|file| {
            let name =
                percent_decode_str(file.file_name().to_str()?.strip_suffix(".json")?).decode_utf8().ok()?.into_owned();
            (self.path(&name) == file.path()).then_some(name)
        });
        Ok(names.collect())
    }

    pub(super) fn load(&self, name: &str) -> Result<Option<Definition>> {
        Ok(self.read(name)?.map(|stored| Definition {
            name: name.to_owned(),
            comment: stored.comment,
            options: stored.options,
        }))
    }

    /// Returns the definition as stored: a literal password has become a reference to a secret.
    pub(super) fn save(&self, definition: &Definition, is_new: bool) -> Result<Definition> {
        let previous_secret =
            if is_new { None } else { self.read(&definition.name)?.and_then(|stored| stored.owned_secret) };
        let mut options = definition.options.clone();
        let new_secret = definition.literal_password().map(|password| self.write_secret(password)).transpose()?;
        let owned_secret = match &new_secret {
            Some(file) => file.path().file_name().map(|name| name.to_string_lossy().into_owned()),
            None => previous_secret.clone().filter(|secret| options.get(PASSWORD) == Some(&secrets::reference(secret))),
        };
        options.extend(owned_secret.iter().map(|secret| (PASSWORD.to_owned(), secrets::reference(secret))));

        let path = self.path(&definition.name);
        let stored = Stored { version: FORMAT_VERSION, comment: definition.comment.clone(), options, owned_secret };
        let text = serde_json::to_string_pretty(&stored).map_err(at(&path))?;
        let file = write_private(&self.catalogs_folder(), ".saving-", &text)?;
        if is_new { file.persist_noclobber(&path) } else { file.persist(&path) }.map_err(at(&path))?;
        new_secret.map(NamedTempFile::keep).transpose().map_err(at(&self.secrets_folder()))?;
        self.remove_secret(previous_secret.filter(|secret| Some(secret) != stored.owned_secret.as_ref()))?;
        Ok(Definition { options: stored.options, ..definition.clone() })
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let secret = self.read(name)?.and_then(|stored| stored.owned_secret);
        unless_missing(fs::remove_file(self.path(name))).map_err(at(&self.path(name)))?;
        self.remove_secret(secret)
    }

    fn read(&self, name: &str) -> Result<Option<Stored>> {
        let path = self.path(name);
        let Some(text) = unless_missing(fs::read_to_string(&path)).map_err(at(&path))? else { return Ok(None) };
        let text = text.trim_start_matches('\u{feff}');
        // serde's own message would quote the text that it stumbled on.
        let damaged = |error: serde_json::Error| {
            at(&path)(format!("it is damaged at line {}; repair or delete it", error.line()))
        };
        match serde_json::from_str::<Versioned>(text).map_err(damaged)?.version {
            FORMAT_VERSION => serde_json::from_str(text).map(Some).map_err(damaged),
            other => Err(at(&path)(format!(
                "it has format version {other}, and this program reads {FORMAT_VERSION}; upgrade the program"
            ))),
        }
    }

    fn write_secret(&self, password: &str) -> Result<NamedTempFile> {
        let password = self.secrets().substitute(password)?;
        if password.ends_with(['\r', '\n']) {
            return Err(Error::option(
                PASSWORD,
                "ends in a line break, which a secret's file cannot hold; use an environment secret",
            ));
        }
        write_private(&self.secrets_folder(), "catalog-", &password)
    }

    /// `SHOW CREATE CATALOG` shows the reference, so another catalog may have come to use it.
    fn remove_secret(&self, secret: Option<String>) -> Result<()> {
        let Some(secret) = secret.filter(|secret| secrets::is_name(secret)) else { return Ok(()) };
        let reference = secrets::reference(&secret);
        let may_use = |name: &String| {
            self.read(name).map_or(true, |stored| {
                stored.is_some_and(|stored| stored.options.values().any(|v| v.contains(&reference)))
            })
        };
        if self.names()?.iter().any(may_use) {
            return Ok(());
        }
        let path = self.secrets_folder().join(secret);
        unless_missing(fs::remove_file(&path)).map(drop).map_err(at(&path))
    }

    /// Capitals are encoded too, since some file systems ignore letter case.
    fn path(&self, name: &str) -> PathBuf {
        let encode = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
            _ => percent_encode_byte(byte).to_owned(),
        };
        self.catalogs_folder().join(name.bytes().map(encode).collect::<String>() + ".json")
    }

    fn catalogs_folder(&self) -> PathBuf {
        self.home.join("catalogs")
    }

    fn secrets_folder(&self) -> PathBuf {
        self.home.join("secrets")
    }
}

/// A new file that only its owner can read. It is deleted on drop, unless it is kept.
fn write_private(folder: &Path, prefix: &str, text: &str) -> Result<NamedTempFile> {
    let write = || {
        let mut folders = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(folder)?;
        let mut file = NamedTempFile::with_prefix_in(prefix, folder)?;
        writeln!(file, "{text}")?;
        file.as_file().sync_all()?;
        io::Result::Ok(file)
    };
    write().map_err(at(folder))
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn at<E: Display>(path: &Path) -> impl FnOnce(E) -> Error + use<E> {
    let path = path.to_owned();
    move |problem| Error::Store { path, problem: problem.to_string() }
}
