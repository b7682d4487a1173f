//! Comparisons on text and bytes, which DataFusion makes byte by byte.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::collation::Collation;
use super::condition::Condition;
use super::operand::Operand;
use crate::client::quote;
use crate::types::ColumnType;

/// The escape of the patterns that we send. Unlike the backslash, it means the same under every `sql_mode`.
const ESCAPE: char = '!';

pub(super) struct Strings<'a> {
    operand: Operand<'a>,
    /// The column as bytes.
    sql: String,
    /// `None` for a binary column, which the server compares byte by byte already.
    collation: Option<Collation<'a>>,
}

impl<'a> Strings<'a> {
    /// `None` for other types, and if a cast changes the bytes.
    pub(super) fn new(operand: Operand<'a>, casts: &[DataType]) -> Option<Self> {
        let collation = match &operand.column.column_type {
            ColumnType::Text(text) if casts.iter().all(|to| to.is_string() || is_variable_binary(to)) => {
                Some(Collation::new(operand.column, text))
            }
            ColumnType::Binary { .. }
                if casts
                    .iter()
                    .all(|to| is_variable_binary(to) || (to.is_string() && operand.column.is_binary_text())) =>
            {
                None
            }
            _ => return None,
        };
        Some(Self { operand, sql: operand.comparable()?, collation })
    }

    pub(super) fn compare(&self, operator: Operator, literal: &ScalarValue) -> Option<Condition> {
        let indexed = match operator {
            Operator::Eq => return self.any_of(&[literal]),
            Operator::NotEq => return self.none_of(&[literal]),
            Operator::Lt | Operator::LtEq => self.between(None, Some(literal)),
            Operator::Gt | Operator::GtEq => self.between(Some(literal), None),
            _ => return None,
        };
        let exact = Condition::Sql(format!("{} {operator} {}", self.exact(), quoted(literal)?));
        Some(match self.collation {
            Some(_) => indexed.and(exact),
            // An index compares a bound that it has cut or padded to the column's length, so the bound is included.
            None => self.binary_range(operator, literal)?.and(exact),
        })
    }

    pub(super) fn any_of(&self, literals: &[&ScalarValue]) -> Option<Condition> {
        let list = quoted_list(literals)?;
        let texts: Option<Vec<&str>> = literals.iter().map(|literal| literal.try_as_str()?).collect();
        let indexed = match (&self.collation, texts) {
            (Some(collation), Some(texts)) => collation.any_of(&texts),
            (Some(_), None) => Condition::Always,
            (None, _) => Condition::Sql(format!("{} IN ({list})", self.sql)),
        };
        let exact = if literals.len() == 1 {
            format!("{} = {list}", self.exact())
        } else {
            format!("{} IN ({list})", self.exact())
        };
        Some(indexed.and(Condition::Sql(exact)))
    }

    pub(super) fn none_of(&self, literals: &[&ScalarValue]) -> Option<Condition> {
        Some(Condition::Sql(format!("{} NOT IN ({})", self.exact(), quoted_list(literals)?)))
    }

    /// A condition for the index that holds at least from `low` to `high`.
    pub(super) fn between(&self, low: Option<&ScalarValue>, high: Option<&ScalarValue>) -> Condition {
        let [low, high] = [low, high].map(|bound| bound?.try_as_str()?);
        self.collation.as_ref().map_or(Condition::Always, |collation| collation.between(low, high))
    }

    pub(super) fn like(&self, pattern: &str, wanted: bool) -> Option<Condition> {
        let collation = self.collation.as_ref()?;
        let (prefix, pattern) = respell_pattern(pattern)?;
        let (name, not) = (self.operand.column.quoted(), if wanted { "" } else { "NOT " });
        let exact = format!(
            "CONVERT({name} USING utf8mb4) COLLATE utf8mb4_bin {not}LIKE {} ESCAPE '{ESCAPE}'",
            quote::text(&pattern)
        );
        Some(if wanted { collation.starts_with(&prefix) } else { Condition::Always }.and(Condition::Sql(exact)))
    }

    /// An expression that no index serves, so that the server must test the whole value.
    fn exact(&self) -> String {
        if self.collation.is_some() { self.sql.clone() } else { format!("CAST({} AS BINARY)", self.sql) }
    }

    fn binary_range(&self, operator: Operator, literal: &ScalarValue) -> Option<Condition> {
        let inclusive = if matches!(operator, Operator::Lt | Operator::LtEq) { "<=" } else { ">=" };
        Some(Condition::Sql(format!("{} {inclusive} {}", self.sql, quoted(literal)?)))
    }
}

fn is_variable_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

fn quoted(literal: &ScalarValue) -> Option<String> {
    match literal {
        ScalarValue::Binary(bytes) | ScalarValue::LargeBinary(bytes) | ScalarValue::BinaryView(bytes) => {
            Some(quote::bytes(bytes.as_ref()?))
        }
        text => Some(quote::text(text.try_as_str()??)),
    }
}

fn quoted_list(literals: &[&ScalarValue]) -> Option<String> {
    Some(quote::list(literals.iter().copied().map(quoted).collect::<Option<Vec<_>>>()?))
}

/// The text before the first wildcard, and the pattern with our escape. `None` for an unusual escape.
fn respell_pattern(pattern: &str) -> Option<(String, String)> {
    let (mut prefix, mut respelled, mut in_prefix) = (String::new(), String::new(), true);
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let plain = match character {
            '%' | '_' => {
                in_prefix = false;
                respelled.push(character);
                continue;
            }
            '\\' => characters.next().filter(|escaped| matches!(escaped, '%' | '_' | '\\'))?,
            plain => plain,
        };
        respelled.extend(matches!(plain, '%' | '_' | ESCAPE).then_some(ESCAPE));
        respelled.push(plain);
        prefix.extend(in_prefix.then_some(plain));
    }
    Some((prefix, respelled))
}
