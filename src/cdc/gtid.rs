//! Sets of GTIDs, such as `3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:9:tag:1-3`.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::binlog::events::GtidEvent;
use serde::{Deserialize, Serialize};

/// A server's UUID, and a tag that may be empty.
type Source = (u128, String);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "GtidSet", try_from = "GtidSet")]
pub(super) struct Gtid(Source, u64);

impl Gtid {
    /// `None` for an anonymous transaction.
    pub(super) fn of(event: &GtidEvent) -> Option<Self> {
        let tag: &str = event.tag().map_or("", |tag| tag);
        (event.gno() > 0).then(|| Self((u128::from_be_bytes(event.sid()), tag.to_owned()), event.gno()))
    }
}

/// For each source, the first and the last number of each run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct GtidSet(BTreeMap<Source, Vec<(u64, u64)>>);

impl GtidSet {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        // The mysql client prints the server's line breaks as `\n`.
        for source in text.replace("\\n", "").split(',').map(str::trim).filter(|source| !source.is_empty()) {
            let (uuid, parts) = source.split_once(':')?;
            let (uuid, mut tag) = (u128::from_str_radix(&uuid.trim().replace('-', ""), 16).ok()?, String::new());
            for part in parts.split(':').map(str::trim) {
                if part.starts_with(|c: char| c.is_ascii_digit()) {
                    let (first, last) = part.split_once('-').unwrap_or((part, part));
                    set.0.entry((uuid, tag.clone())).or_default().push((first.parse().ok()?, last.parse().ok()?));
                } else if part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                    tag = part.to_ascii_lowercase();
                } else {
                    return None;
                }
            }
        }
        Some(set)
    }

    pub(super) fn contains(&self, Gtid(source, number): &Gtid) -> bool {
        self.0.get(source).is_some_and(|runs| runs.iter().any(|(first, last)| (first..=last).contains(&number)))
    }

    pub(super) fn insert(&mut self, gtid: Gtid) {
        if self.contains(&gtid) {
            return;
        }
        let (runs, number) = (self.0.entry(gtid.0).or_default(), gtid.1);
        let next = runs.iter().position(|(first, _)| *first == number + 1).map(|next| runs.remove(next));
        let last = next.map_or(number, |(_, last)| last);
        match runs.iter_mut().find(|(_, end)| *end == number - 1) {
            Some(previous) => previous.1 = last,
            None => runs.push((number, last)),
        }
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((uuid, tag), runs)) in self.0.iter().enumerate() {
            let (comma, hex) = (if index > 0 { "," } else { "" }, format!("{uuid:032x}"));
            write!(f, "{comma}{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])?;
            if !tag.is_empty() {
                write!(f, ":{tag}")?;
            }
            runs.iter().try_for_each(|(first, last)| write!(f, ":{first}-{last}"))?;
        }
        Ok(())
    }
}

impl From<Gtid> for GtidSet {
    fn from(Gtid(source, number): Gtid) -> Self {
        Self(BTreeMap::from([(source, vec![(number, number)])]))
    }
}

impl TryFrom<GtidSet> for Gtid {
    type Error = &'static str;

    fn try_from(mut set: GtidSet) -> Result<Self, Self::Error> {
        let first = set.0.pop_first().and_then(|(source, runs)| Some(Self(source, runs.first()?.0)));
        first.ok_or("an empty GTID set")
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for GtidSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a malformed GTID set")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_any_order_join_into_runs() {
        let uuid = "3e11fa47-71ca-11e1-9e33-c80aa9429562";
        let mut set = GtidSet::parse(&format!("{uuid}:1-2:tag:7")).unwrap();
        let source = set.0.keys().next().unwrap().clone();
        [5, 3, 2, 9, 4].into_iter().for_each(|number| set.insert(Gtid(source.clone(), number)));
        assert_eq!(set.to_string(), format!("{uuid}:1-5:9-9,{uuid}:tag:7-7"));
    }
}
