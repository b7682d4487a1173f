//! Local paths that outlive the working directory in which they were written.

use std::path::{Component, Path, PathBuf};

/// Expands a leading `~`, and resolves a relative path against the working directory.
///
/// Returns `None` for `~user`, for an empty path, and if the directory that it needs is unknown.
pub(super) fn resolve_path(path: &Path) -> Option<PathBuf> {
    if let Ok(rest) = path.strip_prefix("~") {
        return Some(std::env::home_dir()?.join(rest));
    }
    if path.is_absolute() {
        return Some(path.to_owned());
    }
    if path.as_os_str().is_empty() || path.to_string_lossy().starts_with('~') {
        return None;
    }
    let mut directory = std::env::current_dir().ok()?;
    let mut components = path.components().filter(|component| *component != Component::CurDir).peekable();
    // The result must not depend on a working directory that `..` has left.
    while components.next_if_eq(&Component::ParentDir).is_some() {
        directory.pop();
    }
    directory.extend(components);
    Some(directory)
}

/// As [`resolve_path`], for the value of an option. A URL, or a path that cannot be resolved, is returned unchanged.
pub(super) fn to_absolute_path(location: &str) -> String {
    let resolved = resolve_path(Path::new(location.trim())).filter(|_| !is_url(location));
    resolved.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or_else(|| location.to_owned())
}

pub(super) fn is_url(location: &str) -> bool {
    location.contains("://")
}
