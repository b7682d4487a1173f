//! The definition of a column.

use super::NotUnderstood;
use super::alter::Place;
use super::tokens::{Cursor, Dialect, Token, tokenize};
use crate::client::quote;
use crate::options::MySqlOptions;
use crate::types::{ColumnDefault, ColumnType, Declaration, MySqlColumn, TextKind, fits_scale};

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) struct ColumnDefinition {
    pub(in crate::cdc) name: String,
    /// As `information_schema` names it.
    data_type: &'static str,
    sizes: Vec<u64>,
    unsigned: bool,
    /// A collation, or a character set for its default one.
    collation: Option<String>,
    compares_bytes: bool,
    pub(in crate::cdc) labels: Vec<String>,
    pub(in crate::cdc) nullable: bool,
    is_declared_null: bool,
    is_invisible: bool,
    /// `Unreadable` for any but a plain literal.
    default: Option<ColumnDefault>,
    /// The identifiers in the expression of a generated column.
    pub(in crate::cdc) inputs: Option<Vec<String>>,
    pub(in crate::cdc) counts_up: bool,
    /// That of its statement.
    pub(in crate::cdc) dialect: Dialect,
    pub(in crate::cdc) is_primary: bool,
    pub(in crate::cdc) place: Option<Place>,
}

/// The word in `MySqlColumn::extra` for an invisible column.
pub(in crate::cdc) const INVISIBLE: &str = "INVISIBLE";

/// Each type with its spellings, longer ones first.
const TYPES: &[(&str, &str)] = &[
    ("tinyint", "TINYINT|INT1|BOOLEAN|BOOL"),
    ("smallint", "SMALLINT|INT2"),
    ("mediumint", "MEDIUMINT|MIDDLEINT|INT3"),
    ("int", "INTEGER|INT|INT4"),
    ("bigint", "BIGINT|INT8|SERIAL"),
    ("bit", "BIT"),
    ("decimal", "DECIMAL|NUMERIC|DEC|FIXED"),
    ("float", "FLOAT|FLOAT4"),
    ("double", "DOUBLE PRECISION|DOUBLE|FLOAT8|REAL"),
    ("year", "YEAR|SQL_TSI_YEAR"),
    ("date", "DATE"),
    ("datetime", "DATETIME"),
    ("timestamp", "TIMESTAMP"),
    ("time", "TIME"),
    ("varchar", "VARCHAR|VARCHARACTER|CHAR VARYING|CHARACTER VARYING|NVARCHAR|NCHAR VARCHAR|NCHAR VARYING"),
    ("char", "CHARACTER|CHAR|NCHAR"),
    ("mediumblob", "MEDIUMBLOB|LONG VARBINARY"),
    ("mediumtext", "MEDIUMTEXT|LONG VARCHAR|LONG CHAR VARYING|LONG CHARACTER VARYING|LONG"),
    ("tinytext", "TINYTEXT"),
    ("text", "TEXT"),
    ("longtext", "LONGTEXT"),
    ("binary", "BINARY"),
    ("varbinary", "VARBINARY"),
    ("tinyblob", "TINYBLOB"),
    ("blob", "BLOB"),
    ("longblob", "LONGBLOB"),
    ("enum", "ENUM"),
    ("set", "SET"),
    ("json", "JSON"),
    ("vector", "VECTOR"),
    (
        "geometry",
        "GEOMETRY|POINT|LINESTRING|POLYGON|MULTIPOINT|MULTILINESTRING|MULTIPOLYGON|GEOMETRYCOLLECTION|GEOMCOLLECTION",
    ),
];

impl ColumnDefinition {
    pub(super) fn parse(mut tokens: Cursor<'_>) -> Result<Self, NotUnderstood> {
        let name = tokens.name()?;
        let is_national = tokens.words("NATIONAL") || tokens.sees("NCHAR|NVARCHAR");
        let found = TYPES.iter().find_map(|(data_type, spellings)| Some((*data_type, tokens.any(spellings)?)));
        let (data_type, spelling) = found.ok_or_else(|| tokens.here())?;
        let arguments = tokens.group().map(Cursor::items).unwrap_or_default();
        let has_labels = matches!(data_type, "enum" | "set");
        let size = |mut size: Cursor<'_>| size.name()?.parse().map_err(|_| size.here());
        let mut column = Self {
            name,
            data_type: if spelling == "REAL" && tokens.dialect.real_is_float() { "float" } else { data_type },
            sizes: if spelling.starts_with("BOOL") {
                vec![1]
            } else {
                arguments.iter().copied().filter(|_| !has_labels).map(size).collect::<Result<_, _>>()?
            },
            labels: arguments.iter().copied().filter(|_| has_labels).map(label).collect::<Result<_, _>>()?,
            unsigned: spelling == "SERIAL",
            compares_bytes: false,
            collation: is_national.then(|| "utf8mb3".to_owned()),
            nullable: spelling != "SERIAL",
            is_declared_null: false,
            default: None,
            is_invisible: false,
            inputs: None,
            counts_up: spelling == "SERIAL",
            dialect: tokens.dialect,
            is_primary: false,
            place: None,
        };
        if let ("float", [bits]) = (column.data_type, column.sizes.as_slice()) {
            (column.data_type, column.sizes) = (if *bits > 24 { "double" } else { "float" }, Vec::new());
        }
        column.read_attributes(tokens)?;
        Ok(column)
    }

    fn read_attributes(&mut self, mut tokens: Cursor<'_>) -> Result<(), NotUnderstood> {
        let known = "UNSIGNED|ZEROFILL|CHARACTER SET|CHAR SET|CHARSET|COLLATE|ASCII|UNICODE|BYTE|BINARY|NOT NULL|NULL|UNIQUE KEY|PRIMARY KEY|KEY|FIRST|AFTER|REFERENCES|CONSTRAINT|\
                     DEFAULT NULL|DEFAULT|AS|AUTO_INCREMENT|SERIAL|PARTITION BY|INVISIBLE|SET NULL|SET DEFAULT";
        while let Some(attribute) = tokens.find(known) {
            match attribute {
                "UNSIGNED" | "ZEROFILL" => self.unsigned = true,
                "CHARACTER SET" | "CHAR SET" | "CHARSET" | "COLLATE" => {
                    self.collation = Some(tokens.name()?.to_ascii_lowercase())
                }
                "BINARY" => self.compares_bytes = true,
                "NULL" => (self.is_declared_null, self.nullable) = (true, !self.is_primary && !self.counts_up),
                "DEFAULT NULL" => self.is_declared_null = true,
                "INVISIBLE" => self.is_invisible = true,
                "ASCII" => self.collation = Some("latin1".to_owned()),
                "UNICODE" => self.collation = Some("ucs2".to_owned()),
                "BYTE" => self.collation = Some("binary".to_owned()),
                "NOT NULL" => self.nullable = false,
                "PRIMARY KEY" | "KEY" => (self.is_primary, self.nullable) = (true, false),
                "DEFAULT" => {
                    self.default = Some(literal(&mut tokens).map_or(ColumnDefault::Unreadable, ColumnDefault::Value))
                }
                "AS" => self.inputs = Some(tokens.group().map(list_identifiers).ok_or_else(|| tokens.here())?),
                "AUTO_INCREMENT" | "SERIAL" => (self.counts_up, self.nullable) = (true, false),
                "PARTITION BY" => break,
                "FIRST" => self.place = Some(Place::First),
                "AFTER" => self.place = Some(Place::After(tokens.name()?)),
                // A name follows, which may look like a keyword.
                "REFERENCES" | "CONSTRAINT" => drop(tokens.name()),
                _ => {}
            }
        }
        Ok(())
    }

    pub(in crate::cdc) fn column(&self, table_collation: &str, options: &MySqlOptions) -> MySqlColumn {
        let named = self.collation.as_deref().unwrap_or(table_collation);
        let charset = &charset_of(named)[..];
        let data_type = match (self.data_type, charset) {
            ("char", "binary") => "binary",
            ("varchar", "binary") => "varbinary",
            ("tinytext", "binary") => "tinyblob",
            ("text", "binary") => "blob",
            ("mediumtext", "binary") => "mediumblob",
            ("longtext", "binary") => "longblob",
            (data_type, _) => data_type,
        };
        let size = |index: usize| self.sizes.get(index).and_then(|size| u8::try_from(*size).ok());
        let sizes = if self.sizes.is_empty() {
            String::new()
        } else {
            format!("({})", self.sizes.iter().map(u64::to_string).collect::<Vec<_>>().join(","))
        };
        let sizes = if self.labels.is_empty() { sizes } else { label_list(&self.labels) };
        let declared_type = format!("{data_type}{sizes}{}", if self.unsigned { " unsigned" } else { "" });
        let declaration = Declaration {
            data_type,
            column_type: &declared_type,
            precision: size(0).filter(|size| *size > 0).or(Some(if data_type == "bit" { 1 } else { 10 })),
            scale: size(1).map(u8::cast_signed).or((data_type == "decimal").then_some(0)),
            second_digits: size(0),
            max_length: self.sizes.first().copied().or(matches!(data_type, "char" | "binary").then_some(1)),
            charset: (data_type != "json").then(|| charset.to_owned()),
            collation: (data_type != "json")
                .then(|| if self.compares_bytes { format!("{charset}_bin") } else { collation_of(named) }),
        };
        let column_type = ColumnType::new(declaration, options);
        let (name, nullable) = (self.name.clone(), self.nullable);
        let extra = [self.counts_up.then_some("auto_increment"), self.is_invisible.then_some(INVISIBLE)];
        MySqlColumn {
            name,
            declared_type,
            column_type,
            nullable,
            default: None,
            extra: extra.into_iter().flatten().collect::<Vec<_>>().join(" "),
            comment: String::new(),
            srid: 0,
        }
    }

    /// Whether the server may make a `TIMESTAMP` column of this definition `NOT NULL` although it does not say so.
    pub(in crate::cdc) fn may_imply_not_null(&self) -> bool {
        self.data_type == "timestamp" && self.dialect.has_implicit_timestamp_defaults && !self.is_declared_null
    }

    /// What the rows that exist get when this becomes that column.
    pub(in crate::cdc) fn fill(&self, column: &MySqlColumn) -> Fill {
        // Unless explicit_defaults_for_timestamp is on, a TIMESTAMP has a default that nobody wrote.
        let may_be_implied = matches!(column.column_type, ColumnType::Timestamp { .. }) && !self.is_declared_null;
        let value = match (&self.default, &column.column_type) {
            _ if self.inputs.is_some() || self.counts_up || may_be_implied => None,
            (None, _) if self.nullable => return Fill::Null,
            (None, ColumnType::Text(text)) if text.kind == TextKind::Enum => self.labels.first().cloned(),
            (None, ColumnType::Text(_)) => Some(String::new()),
            (None, _) => Some("0".to_owned()),
            (Some(ColumnDefault::Value(value)), _) => Some(value.clone()),
            (Some(_), _) => None,
        };
        value.filter(|value| self.is_stored_as_written(column, value)).map_or(Fill::Unknown, Fill::Value)
    }

    fn is_stored_as_written(&self, column: &MySqlColumn, value: &str) -> bool {
        match &column.column_type {
            ColumnType::Integer { .. } | ColumnType::Flag => value.parse::<i128>().is_ok(),
            ColumnType::Decimal { scale, .. } => !value.is_empty() && fits_scale(value, *scale),
            ColumnType::Float { rounded: false, .. } => value.parse::<f64>().is_ok(),
            ColumnType::Date => value.len() == 10 && value.parse::<chrono::NaiveDate>().is_ok(),
            ColumnType::Text(text) => match text.kind {
                // The server pads, trims and converts, and prints a number in its own way.
                TextKind::Plain => {
                    let is_odd_number = value.parse::<f64>().is_ok()
                        && !value.parse::<i64>().is_ok_and(|number| number.to_string() == value);
                    value.is_ascii() && !value.ends_with(' ') && !is_odd_number
                }
                TextKind::Enum => value.parse::<u32>().is_err() && self.labels.iter().any(|label| label == value),
                TextKind::Set => value.is_empty(),
                TextKind::Json => false,
            },
            _ => false,
        }
    }
}

/// What the rows of a table get for a column that is added.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Fill {
    #[default]
    Null,
    /// As text that MySQL and Arrow read alike.
    Value(String),
    /// Only the server can tell.
    Unknown,
}

impl Fill {
    pub(crate) fn value(&self) -> Option<&str> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

fn list_identifiers(expression: Cursor<'_>) -> Vec<String> {
    let get_identifier = |token: &Token| match token {
        Token::Word(name) | Token::Quoted(name) => Some(name.clone()),
        Token::Text(_) | Token::Symbol(_) => None,
    };
    expression.rest.iter().filter_map(get_identifier).collect()
}

/// A default that is one string or one plain number.
fn literal(tokens: &mut Cursor<'_>) -> Option<String> {
    let is_digits = |word: &String| word.bytes().all(|byte| byte.is_ascii_digit());
    if let Some(truth) = tokens.any("TRUE|FALSE") {
        return Some(u8::from(truth == "TRUE").to_string());
    }
    let sign = if tokens.symbol('-') { "-" } else { "" };
    match tokens.rest {
        [Token::Text(_), Token::Text(_), ..] => None,
        [Token::Text(text), ..] => Some(text.clone()),
        [Token::Word(whole), Token::Symbol('.'), rest @ ..] => match rest {
            [Token::Word(fraction), ..] if is_digits(whole) && is_digits(fraction) => {
                Some(format!("{sign}{whole}.{fraction}"))
            }
            _ => None,
        },
        [Token::Word(whole), ..] if is_digits(whole) => Some(format!("{sign}{whole}")),
        _ => None,
    }
}

/// `('a','b')`
pub(in crate::cdc) fn label_list(labels: &[String]) -> String {
    format!("({})", labels.iter().map(|label| quote::plain_text(label)).collect::<Vec<_>>().join(","))
}

/// A column that has a type in MySQL's words, such as `VARCHAR(20)`, and allows NULL.
pub(crate) fn column_of_type(name: &str, data_type: &str, options: &MySqlOptions) -> Option<MySqlColumn> {
    let (dialect, sql) = (Dialect::default(), format!("{} {data_type}", quote::identifier(name)));
    Some(ColumnDefinition::parse(Cursor { rest: &tokenize(&sql, dialect), dialect }).ok()?.column("utf8mb4", options))
}

/// The collation that a name stands for. It is empty for the default one of a character set.
pub(in crate::cdc) fn collation_of(name: &str) -> String {
    if name.contains('_') || name == "binary" { name.to_owned() } else { String::new() }
}

/// The character set that a name of one, or of a collation, stands for.
pub(in crate::cdc) fn charset_of(name: &str) -> String {
    match name.to_ascii_lowercase().split('_').next().unwrap_or_default() {
        "utf8" => "utf8mb3".to_owned(),
        charset => charset.to_owned(),
    }
}

/// The server drops a label's trailing spaces.
fn label(tokens: Cursor<'_>) -> Result<String, NotUnderstood> {
    let from_hex = |digits: &str| String::from_utf8(quote::from_hexadecimal(digits)?).ok();
    let text = match tokens.rest {
        [Token::Text(text)] => Some(text.clone()),
        [Token::Word(x), Token::Text(digits)] if x.eq_ignore_ascii_case("x") => from_hex(digits),
        [Token::Word(number)] => number.strip_prefix("0x").and_then(from_hex),
        _ => None,
    };
    text.map(|text| text.trim_end_matches(' ').to_owned()).ok_or_else(|| tokens.here())
}

/// The labels in a type as `information_schema` prints it, such as `enum('a','b')`.
pub(in crate::cdc) fn labels_of(declared_type: &str) -> Result<Vec<String>, NotUnderstood> {
    let tokens = tokenize(&format!("name {declared_type}"), Dialect::default());
    Ok(ColumnDefinition::parse(Cursor { rest: &tokens, dialect: Dialect::default() })?.labels)
}
