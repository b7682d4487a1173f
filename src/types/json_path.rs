//! Paths into JSON documents, as the server prints them.

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Leg {
    Member(String),
    Cell(usize),
    /// So many cells before the last.
    FromEnd(usize),
}

/// Reads a path such as `$.a."b c"[2][last-1]`.
pub(crate) fn parse_path(path: &str) -> Option<Vec<Leg>> {
    let (mut rest, mut legs) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let (leg, after) = if let Some(cell) = rest.strip_prefix('[') {
            let (inside, after) = cell.split_once(']')?;
            match inside.strip_prefix("last") {
                Some(back) => (Leg::FromEnd(back.strip_prefix('-').map_or(Some(0), |back| back.parse().ok())?), after),
                None => (Leg::Cell(inside.parse().ok()?), after),
            }
        } else if rest.starts_with(".\"") {
            let mut keys = serde_json::Deserializer::from_str(&rest[1..]).into_iter();
            (Leg::Member(keys.next()?.ok()?), &rest[1 + keys.byte_offset()..])
        } else {
            let member = rest.strip_prefix('.')?;
            let (key, after) = member.split_at(member.find(['.', '[']).unwrap_or(member.len()));
            (Leg::Member(key.to_owned()), after)
        };
        legs.push(leg);
        rest = after;
    }
    Some(legs)
}
