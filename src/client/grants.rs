//! What `SHOW GRANTS` says of an account, its active roles included.

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::kernels::comparison::like;

use super::Connection;
use crate::error::Result;

impl Connection {
    pub(crate) async fn read_grants(&mut self) -> Result<Grants> {
        Ok(Grants::parse(self.rows("SHOW GRANTS").await?.iter().map(|row| row.text(0))))
    }
}

pub(crate) struct Grants(Vec<Grant>);

struct Grant {
    privileges: Vec<String>,
    /// A `LIKE` pattern, or `None` for all databases.
    database: Option<String>,
    /// `None` for all tables of the database.
    table: Option<String>,
    /// Whether a server with `partial_revokes` takes the privileges away again.
    is_revoked: bool,
}

impl Grants {
    pub(crate) fn parse(lines: impl Iterator<Item = String>) -> Self {
        Self(lines.filter_map(|line| Grant::parse(&line)).collect())
    }

    pub(crate) fn has_global(&self, privilege: &str) -> bool {
        self.0.iter().any(|grant| grant.database.is_none() && grant.names(privilege))
    }

    /// Whether the account has the privilege globally, and no partial revoke excludes a database.
    pub(crate) fn has_everywhere(&self, privilege: &str) -> bool {
        self.has_global(privilege) && !self.0.iter().any(|grant| grant.is_revoked && grant.names(privilege))
    }

    /// Whether the account has the privilege on this table: globally, on its database, or on the table itself.
    pub(crate) fn has_on_table(&self, privilege: &str, database: &str, table: &str) -> bool {
        let grants = || self.0.iter().filter(|grant| grant.names(privilege) && grant.covers(database));
        let is_revoked = grants().any(|grant| grant.is_revoked);
        grants().filter(|grant| !grant.is_revoked).any(|grant| match &grant.table {
            Some(granted) => granted == table,
            // A partial revoke restricts only the global grant.
            None => grant.database.is_some() || !is_revoked,
        })
    }

    /// Whether the account has the privilege on anything in the database, or without one, on anything at all.
    pub(crate) fn has(&self, privilege: &str, database: Option<&str>) -> bool {
        let naming =
            |is_revoked| self.0.iter().filter(move |grant| grant.is_revoked == is_revoked && grant.names(privilege));
        match database {
            None => naming(false).next().is_some(),
            Some(database) => {
                naming(false).any(|grant| grant.covers(database)) && !naming(true).any(|grant| grant.covers(database))
            }
        }
    }
}

impl Grant {
    /// Reads ``GRANT SELECT (`a`, `b`), INSERT ON `shop`.* TO ...``. A line that grants a role has no `ON`.
    fn parse(line: &str) -> Option<Self> {
        let (verb, rest) = line.split_once(' ')?;
        let (privileges, target) = rest.split_once(" ON ")?;
        let (database, table) = match split_identifier(target) {
            Some((database, rest)) => {
                (Some(database), split_identifier(rest.strip_prefix('.')?).map(|(table, _)| table))
            }
            None if target.starts_with("*.*") => (None, None),
            None => return None,
        };
        let privileges =
            privileges.split(',').map(|privilege| privilege.split('(').next().unwrap_or_default().trim().to_owned());
        Some(Self { privileges: privileges.collect(), database, table, is_revoked: verb == "REVOKE" })
    }

    fn names(&self, privilege: &str) -> bool {
        self.privileges.iter().any(|granted| granted == privilege || granted == "ALL PRIVILEGES")
    }

    fn covers(&self, database: &str) -> bool {
        let matches = |pattern| {
            like(&StringArray::new_scalar(database), &StringArray::new_scalar(pattern))
                .is_ok_and(|found| found.value(0))
        };
        self.database.as_deref().is_none_or(matches)
    }
}

/// Splits a leading identifier in backticks from the text after it.
fn split_identifier(text: &str) -> Option<(String, &str)> {
    let (mut name, mut rest) = (String::new(), text.strip_prefix('`')?);
    loop {
        let (part, after) = rest.split_once('`')?;
        name.push_str(part);
        let Some(after_escape) = after.strip_prefix('`') else { return Some((name, after)) };
        name.push('`');
        rest = after_escape;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table_privilege_respects_scope_and_partial_revokes() {
        let lines = [
            "GRANT SELECT ON *.* TO `u`@`%`",
            "REVOKE SELECT ON `hr`.* FROM `u`@`%`",
            "GRANT TRIGGER ON `shop`.`a``b` TO `u`@`%`",
        ];
        let grants = Grants::parse(lines.into_iter().map(str::to_owned));
        assert!(grants.has_on_table("TRIGGER", "shop", "a`b"));
        assert!(!grants.has_on_table("TRIGGER", "shop", "other"));
        assert!(grants.has_on_table("SELECT", "shop", "other"));
        assert!(!grants.has_on_table("SELECT", "hr", "salaries"));
        assert!(!grants.has_everywhere("SELECT"));
    }
}
