//! The password for a new connection, which may have been rotated since the options were read.

use std::fmt;
use std::sync::Arc;

use secrecy::SecretString;

#[derive(Clone)]
pub(crate) struct PasswordSource(pub(crate) Arc<dyn Fn() -> Option<SecretString> + Send + Sync>);

impl PasswordSource {
    /// Returns the current password of `source`, or `initial` if there is no source or it cannot be read.
    pub(crate) fn read_password(source: Option<&Self>, initial: Option<&SecretString>) -> Option<SecretString> {
        source.and_then(|source| (source.0)()).or_else(|| initial.cloned())
    }
}

impl fmt::Debug for PasswordSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordSource")
    }
}
