//! Conditions in MySQL's SQL.
//!
//! Only whether a condition is true matters: NULL and false both drop the row. `NOT` is therefore never applied
//! to a condition; the translator pushes it down to the comparisons instead.

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Condition {
    Always,
    Never,
    /// Binds at least as tightly as `AND`.
    Sql(String),
}

impl Condition {
    pub(super) fn of(holds: bool) -> Self {
        if holds { Self::Always } else { Self::Never }
    }

    pub(super) fn all(conditions: impl IntoIterator<Item = Self>) -> Self {
        match terms(conditions, &Self::Never) {
            None => Self::Never,
            Some(terms) if terms.is_empty() => Self::Always,
            Some(terms) => Self::Sql(terms.join(" AND ")),
        }
    }

    pub(super) fn any(conditions: impl IntoIterator<Item = Self>) -> Self {
        match terms(conditions, &Self::Always) {
            None => Self::Always,
            Some(terms) if terms.is_empty() => Self::Never,
            Some(terms) if terms.len() == 1 => Self::Sql(terms.concat()),
            Some(terms) => Self::Sql(format!("({})", terms.join(" OR "))),
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self::all([self, other])
    }

    /// Holds for precisely the rows that `self` drops.
    pub(super) fn complement(self) -> Self {
        match self {
            Self::Always => Self::Never,
            Self::Never => Self::Always,
            Self::Sql(sql) => Self::Sql(format!("({sql}) IS NOT TRUE")),
        }
    }

    pub(super) fn sql(self) -> String {
        match self {
            Self::Always => "TRUE".to_owned(),
            Self::Never => "FALSE".to_owned(),
            Self::Sql(sql) => sql,
        }
    }

    /// Empty, or ` WHERE ...`.
    pub(super) fn clause(&self) -> String {
        match self {
            Self::Always => String::new(),
            Self::Never => " WHERE FALSE".to_owned(),
            Self::Sql(sql) => format!(" WHERE {sql}"),
        }
    }
}

/// The terms that are not constant, or `None` if one is `decisive`.
fn terms(conditions: impl IntoIterator<Item = Condition>, decisive: &Condition) -> Option<Vec<String>> {
    let mut terms = Vec::new();
    for condition in conditions {
        match condition {
            Condition::Sql(sql) if terms.last() == Some(&sql) => {}
            Condition::Sql(sql) => terms.push(sql),
            constant if constant == *decisive => return None,
            _ => {}
        }
    }
    Some(terms)
}
