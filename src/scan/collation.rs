//! Conditions in a column's own collation, which let the server use an index on text.
//!
//! Each holds for at least the rows whose bytes match, and is sent beside the exact test.
//!
//! A prefix is not sent as `LIKE 'a%'`: through an index the server misses `a😀` under `utf8mb4_unicode_ci` and
//! `utf8mb4_bin`, and other rows under `utf8mb4_0900_ai_ci`. It is sent as the range between the neighbours of its
//! last letter, for the collations that keep those letters in order.

use std::ops::RangeInclusive;

use super::condition::Condition;
use crate::client::quote;
use crate::types::{MySqlColumn, TextKind, TextType};

/// Runs of characters whose order is that of their code points.
const ALPHABETS: [RangeInclusive<char>; 3] = ['0'..='9', 'A'..='Z', 'a'..='z'];
/// Likewise, in the Unicode collations.
const IDEOGRAPHS: RangeInclusive<char> = '\u{4e00}'..='\u{9fa5}';

/// These have two codes for some characters, so a literal may convert to the code that is not stored.
const AMBIGUOUS_CHARSETS: [&str; 5] = ["armscii8", "cp932", "eucjpms", "sjis", "ujis"];

pub(super) struct Collation<'a> {
    name: String,
    text: &'a TextType,
}

impl<'a> Collation<'a> {
    pub(super) fn new(column: &MySqlColumn, text: &'a TextType) -> Self {
        Self { name: column.quoted(), text }
    }

    pub(super) fn any_of(&self, values: &[&str]) -> Condition {
        let searchable = match self.text.kind {
            TextKind::Plain => true,
            // The index cannot find the empty value that stands for a rejected label.
            TextKind::Enum => !values.contains(&""),
            TextKind::Set | TextKind::Json => false,
        };
        let literals: Option<Vec<_>> = values.iter().map(|value| self.literal(value)).collect();
        match literals.filter(|_| searchable).as_deref() {
            None => Condition::Always,
            Some([only]) => Condition::Sql(format!("{} = {only}", self.name)),
            Some(literals) => Condition::Sql(format!("{} IN ({})", self.name, quote::list(literals))),
        }
    }

    pub(super) fn starts_with(&self, prefix: &str) -> Condition {
        self.above_all_before(prefix).and(self.below_all_after(prefix))
    }

    /// For the values whose bytes are from `low` to `high`.
    pub(super) fn between(&self, low: Option<&str>, high: Option<&str>) -> Condition {
        let in_byte_order =
            |bound: &&str| self.text.collation.ends_with("_bin") && (self.is_utf8() || bound.is_ascii());
        if [low, high].iter().flatten().all(in_byte_order) {
            return Condition::all(
                [low.map(|low| self.above_all_before(low)), high.map(|high| self.below_all_after(high))]
                    .into_iter()
                    .flatten(),
            );
        }
        // In any other collation, all that is known is that the values begin as both bounds do.
        let (Some(low), Some(high)) = (low, high) else { return Condition::Always };
        match low.char_indices().zip(high.chars()).find(|((_, first), last)| first != last) {
            Some(((shared, first), last))
                if self.alphabet_of(first).is_some_and(|alphabet| alphabet.contains(&last)) =>
            {
                let end = shared + first.len_utf8();
                self.above_all_before(&low[..end]).and(self.below_all_after(&high[..end]))
            }
            Some(((shared, _), _)) => self.starts_with(&low[..shared]),
            None => self.starts_with(low),
        }
    }

    /// Just below `user5` is `user4zz`. The prefix itself would not do, as padding puts `user5<tab>` below it.
    fn above_all_before(&self, prefix: &str) -> Condition {
        self.bound(">", prefix, |last, alphabet| match last {
            '0' => Some("/".to_owned()),
            'a' | 'A' => Some("9zz".to_owned()),
            _ => char::from_u32(u32::from(last) - 1)
                .filter(|before| alphabet.contains(before))
                .map(|before| format!("{before}zz")),
        })
    }

    fn below_all_after(&self, prefix: &str) -> Condition {
        self.bound("<", prefix, |last, alphabet| match last {
            '9' => Some("A".to_owned()),
            _ => char::from_u32(u32::from(last) + 1).filter(|after| alphabet.contains(after)).map(String::from),
        })
    }

    /// Replaces the last character that has a neighbour, and drops what follows it.
    fn bound(
        &self,
        operator: &str,
        prefix: &str,
        neighbour: fn(char, RangeInclusive<char>) -> Option<String>,
    ) -> Condition {
        // A character that the set lacks would be converted to `?`, which sorts elsewhere.
        let is_unfit = |letter: char| letter.is_control() || (letter > '\u{ffff}' && self.text.charset != "utf8mb4");
        let printable = prefix.split(is_unfit).next().unwrap_or_default();
        let mut bounds = printable.char_indices().rev().filter_map(|(position, last)| {
            self.literal(&format!("{}{}", &printable[..position], neighbour(last, self.alphabet_of(last)?)?))
        });
        match bounds.next().filter(|_| self.keeps_alphabets()) {
            Some(bound) => Condition::Sql(format!("{} {operator}= {bound}", self.name)),
            None => Condition::Always,
        }
    }

    fn alphabet_of(&self, letter: char) -> Option<RangeInclusive<char>> {
        ALPHABETS.into_iter().chain(self.is_utf8().then_some(IDEOGRAPHS)).find(|alphabet| alphabet.contains(&letter))
    }

    /// A language's collation may move a letter (Estonian `z`) or join two (Czech `ch`).
    fn keeps_alphabets(&self) -> bool {
        let (charset, variant) = self.text.collation.split_once('_').unwrap_or_default();
        self.text.kind == TextKind::Plain
            && matches!(
                (charset, variant),
                ("utf8" | "utf8mb3" | "utf8mb4", "bin" | "general_ci" | "unicode_ci" | "unicode_520_ci")
                    | ("utf8mb4", "0900_bin" | "0900_ai_ci" | "0900_as_ci" | "0900_as_cs")
                    | ("latin1" | "ascii", "bin" | "general_ci" | "swedish_ci")
                    | ("gbk" | "gb2312" | "gb18030", "bin" | "chinese_ci")
            )
    }

    fn is_utf8(&self) -> bool {
        self.text.charset.starts_with("utf8")
    }

    /// A literal in the column's character set, if it is sure to match the stored form of the same text.
    fn literal(&self, value: &str) -> Option<String> {
        let charset = &self.text.charset;
        if charset == "utf8mb4" {
            return Some(quote::text(value));
        }
        let is_safe = match charset.as_str() {
            "binary" => false,
            ambiguous if AMBIGUOUS_CHARSETS.contains(&ambiguous) => {
                value.chars().all(|c| c.is_ascii_alphanumeric() || " _@".contains(c))
            }
            // A stored code that Unicode lacks reads as one of these.
            _ => self.is_utf8() || !value.contains(['?', char::REPLACEMENT_CHARACTER]),
        };
        // Left to convert it, the server fails the query over a character that the set lacks.
        is_safe.then(|| self.text.converted(&quote::text(value)))
    }
}
