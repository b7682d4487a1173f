//! Groups and compares text as one of the server's collations does.
//!
//! # Invariants
//! - Values that are equal under the collation have the same group key. Unequal values may share one, so only
//!   [`Collator::compare_pairs`] proves equality.
//! - A group key is a function of the value's primary weights, which the server computes with `WEIGHT_STRING`. For
//!   printable ASCII without contractions, the same key is computed locally.
//! - A *canonical* value is its own group key, or that key in upper case. So it can be derived from any equal value.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::client::{Client, quote};
use crate::error::Result;
use crate::types::TextType;

const PRINTABLE_ASCII: RangeInclusive<u8> = b' '..=b'~';
/// A larger statement could exceed the server's limit on columns or on the packet size.
const MAX_EXPRESSIONS_PER_QUERY: usize = 500;
const MAX_QUERY_BYTES: usize = 512 << 10;
/// Encloses a weight that no ASCII character has. It is not valid in UTF-8.
const WEIGHT_DELIMITER: u8 = 0xff;

pub(super) struct Collator {
    client: Arc<Client>,
    text_type: TextType,
    /// `None` for a binary collation, where only trailing spaces can differ between equal values.
    weights: Option<AsciiWeights>,
}

struct AsciiWeights {
    weight_length: usize,
    /// Ends the primary weights in a collation with several levels.
    level_separator: Option<Vec<u8>>,
    /// One character for each primary weight, in lower case where there is a choice.
    characters: HashMap<Vec<u8>, u8>,
    /// By character code: the entry of `characters`, if the character has exactly one primary weight.
    folded: [Option<u8>; 128],
    /// By character code: a bit for each following character with which it forms a contraction, as in Czech `ch`.
    contractions: [u128; 128],
}

impl Collator {
    pub(super) async fn load(client: &Arc<Client>, text_type: &TextType) -> Result<Self> {
        let mut collator = Self { client: Arc::clone(client), text_type: text_type.clone(), weights: None };
        if !text_type.collation.ends_with("_bin") {
            let samples = list_ascii_samples();
            let weights = collator.query_weights(samples.iter().map(String::as_str).collect()).await?;
            collator.weights = Some(AsciiWeights::new(&samples.into_iter().zip(weights).collect()));
        }
        Ok(collator)
    }

    pub(super) fn is_canonical(&self, value: &str) -> bool {
        !value.ends_with(' ') && self.weights.as_ref().is_none_or(|weights| weights.is_canonical(value))
    }

    /// The canonical values that can have this group key.
    pub(super) fn list_canonical_values(&self, group_key: &[u8]) -> Vec<String> {
        let Ok(value) = str::from_utf8(group_key) else { return Vec::new() };
        let mut values = vec![value.to_owned()];
        values.extend(self.weights.is_some().then(|| value.to_ascii_uppercase()));
        values
    }

    pub(super) async fn compute_group_keys(&self, values: &[&str]) -> Result<Vec<Vec<u8>>> {
        // Some collations give trailing spaces a weight, and yet ignore them in comparisons.
        let values: Vec<&str> = values.iter().map(|value| value.trim_end_matches(' ')).collect();
        let Some(weights) = &self.weights else {
            return Ok(values.iter().map(|value| value.as_bytes().to_vec()).collect());
        };
        let remote_values = values.iter().copied().filter(|value| !weights.can_fold(value)).collect();
        let mut remote_weights = self.query_weights(remote_values).await?.into_iter();
        let compute_key = |value: &&str| match weights.can_fold(value) {
            true => value.bytes().filter_map(|code| weights.fold(code)).collect(),
            false => weights.decode(&remote_weights.next().unwrap_or_default()),
        };
        Ok(values.iter().map(compute_key).map(trim_spaces).collect())
    }

    /// For each pair, whether its two values are equal under the collation.
    pub(super) async fn compare_pairs(&self, pairs: &[[String; 2]]) -> Result<Vec<bool>> {
        let differing = pairs.iter().filter(|[left, right]| left != right);
        let comparisons = differing.map(|[left, right]| format!("{} = {}", self.to_sql(left), self.to_sql(right)));
        let mut results = self.evaluate(comparisons.collect()).await?.into_iter();
        Ok(pairs.iter().map(|[left, right]| left == right || results.next().is_some_and(|cell| cell == b"1")).collect())
    }

    async fn query_weights(&self, values: Vec<&str>) -> Result<Vec<Vec<u8>>> {
        self.evaluate(values.into_iter().map(|value| format!("WEIGHT_STRING({})", self.to_sql(value))).collect()).await
    }

    fn to_sql(&self, value: &str) -> String {
        convert_text(&self.text_type, &quote::text(value))
    }

    async fn evaluate(&self, expressions: Vec<String>) -> Result<Vec<Vec<u8>>> {
        let mut cells = Vec::with_capacity(expressions.len());
        for group in split_by_size(&expressions) {
            // Without an alias, the reply would repeat each expression as its column's name.
            let select_list = quote::list(group.iter().map(|expression| format!("{expression} AS v")));
            let row = self.client.rows(&format!("SELECT {select_list}")).await?.pop();
            let read_cell = |index| row.as_ref().and_then(|row| row.bytes(index)).unwrap_or_default().to_vec();
            cells.extend((0..group.len()).map(read_cell));
        }
        Ok(cells)
    }
}

/// SQL for a value in this character set and collation. DDL leaves the collation empty if it is the default one.
pub(super) fn convert_text(text_type: &TextType, value: &str) -> String {
    match text_type.collation.is_empty() {
        true => format!("CONVERT({value} USING {})", quote::identifier(&text_type.charset)),
        false => text_type.converted(value),
    }
}

/// Splits SQL fragments into groups that each fit in one statement.
pub(super) fn split_by_size(fragments: &[String]) -> Vec<&[String]> {
    let mut groups = Vec::new();
    let mut start = 0;
    let mut byte_count = 0;
    for (index, fragment) in fragments.iter().enumerate() {
        let is_full = index - start == MAX_EXPRESSIONS_PER_QUERY || byte_count + fragment.len() > MAX_QUERY_BYTES;
        if is_full && index > start {
            groups.push(&fragments[start..index]);
            start = index;
            byte_count = 0;
        }
        byte_count += fragment.len();
    }
    groups.extend((start < fragments.len()).then(|| &fragments[start..]));
    groups
}

fn trim_spaces(mut key: Vec<u8>) -> Vec<u8> {
    while key.pop_if(|last| *last == b' ').is_some() {}
    key
}

fn to_text(codes: &[u8]) -> String {
    codes.iter().copied().map(char::from).collect()
}

/// Every printable ASCII character, and every pair of them.
fn list_ascii_samples() -> Vec<String> {
    let pairs = PRINTABLE_ASCII.flat_map(|first| PRINTABLE_ASCII.map(move |second| to_text(&[first, second])));
    PRINTABLE_ASCII.map(|code| to_text(&[code])).chain(pairs).collect()
}

impl AsciiWeights {
    /// `samples` has the weight string of each value of [`list_ascii_samples`].
    fn new(samples: &HashMap<String, Vec<u8>>) -> Self {
        let get_sample = |codes: &[u8]| samples.get(&to_text(codes)).map_or(&[][..], Vec::as_slice);
        let single = get_sample(b"b");
        let common_length = single.iter().zip(get_sample(b"bb")).take_while(|(left, right)| left == right).count();
        let weight_length = common_length.max(1);
        let mut weights = Self {
            weight_length,
            level_separator: single.get(weight_length..2 * weight_length).map(<[u8]>::to_vec),
            characters: HashMap::new(),
            folded: [None; 128],
            contractions: [0; 128],
        };
        for code in std::iter::once(b' ').chain(b'a'..=b'z').chain(PRINTABLE_ASCII) {
            if let [weight] = weights.split_primary(get_sample(&[code]))[..] {
                weights.folded[usize::from(code)] = Some(*weights.characters.entry(weight.to_vec()).or_insert(code));
            }
        }
        for first in PRINTABLE_ASCII {
            for second in PRINTABLE_ASCII {
                let expected: Vec<u8> = [first, second].into_iter().filter_map(|code| weights.fold(code)).collect();
                let is_contraction = weights.decode(get_sample(&[first, second])) != expected;
                weights.contractions[usize::from(first)] |= u128::from(is_contraction) << second;
            }
        }
        weights
    }

    fn split_primary<'a>(&self, weight_string: &'a [u8]) -> Vec<&'a [u8]> {
        let weights = weight_string.chunks(self.weight_length);
        weights.take_while(|weight| Some(*weight) != self.level_separator.as_deref()).collect()
    }

    fn decode(&self, weight_string: &[u8]) -> Vec<u8> {
        let mut key = Vec::new();
        for weight in self.split_primary(weight_string) {
            match self.characters.get(weight) {
                Some(code) => key.push(*code),
                None => key.extend([&[WEIGHT_DELIMITER], weight, &[WEIGHT_DELIMITER]].concat()),
            }
        }
        key
    }

    fn fold(&self, code: u8) -> Option<u8> {
        *self.folded.get(usize::from(code))?
    }

    fn can_fold(&self, value: &str) -> bool {
        let is_contraction = |pair: &[u8]| self.contractions[usize::from(pair[0])] >> pair[1] & 1 == 1;
        value.bytes().all(|code| self.fold(code).is_some()) && !value.as_bytes().windows(2).any(is_contraction)
    }

    fn is_canonical(&self, value: &str) -> bool {
        let is_folded = |code| self.fold(code) == Some(code);
        let is_upper_case = |code| self.fold(code).map(|folded| folded.to_ascii_uppercase()) == Some(code);
        self.can_fold(value) && (value.bytes().all(is_folded) || value.bytes().all(is_upper_case))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two levels, no difference in case on the first, and `ch` as one letter.
    fn compute_weight_string(value: &str) -> Vec<u8> {
        let letters = value.to_ascii_lowercase().replace("ch", "\u{1}");
        let primary = letters.bytes().flat_map(|code| [0x1c, code]);
        primary.chain([0, 0]).chain(value.bytes()).collect()
    }

    #[test]
    fn local_keys_equal_decoded_weights() {
        let samples = list_ascii_samples().into_iter().map(|sample| (sample.clone(), compute_weight_string(&sample)));
        let weights = AsciiWeights::new(&samples.collect());
        assert_eq!(weights.decode(&compute_weight_string("Ab-1")), b"ab-1");
        for (value, can_fold, is_canonical) in [
            ("ab-1", true, true),
            ("AB-1", true, true),
            ("Ab", true, false),
            ("ach", false, false),
            ("é", false, false),
        ] {
            assert_eq!((weights.can_fold(value), weights.is_canonical(value)), (can_fold, is_canonical), "{value}");
        }
    }

    #[test]
    fn groups_are_bounded_by_count_and_size() {
        let get_lengths =
            |fragments: &[String]| split_by_size(fragments).iter().map(|group| group.len()).collect::<Vec<_>>();
        assert_eq!(get_lengths(&vec![String::new(); 501]), [500, 1]);
        assert_eq!(get_lengths(&vec!["x".repeat(MAX_QUERY_BYTES + 1); 2]), [1, 1]);
        assert!(get_lengths(&[]).is_empty());
    }
}
