//! The columns of the generated tables: values to store, and literals to compare them with.

pub(super) struct Column {
    pub(super) declaration: &'static str,
    /// In MySQL's SQL.
    pub(super) values: &'static [&'static str],
    /// In DataFusion's SQL.
    pub(super) literals: &'static [&'static str],
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Exact,
    Float,
    Text,
    Bytes,
    Date,
    Time,
    Flag,
}

const NUMBERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "2",
    "5",
    "69",
    "127",
    "128",
    "-128",
    "255",
    "1999",
    "2001",
    "2147483647",
    "4294967295",
    "9007199254740993",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "0.1",
    "1.5",
    "-1.5",
    "1.25",
    "1e30",
    "CAST(0.1 AS REAL)",
    "CAST('1.255' AS DECIMAL(5,3))",
    "CAST('NaN' AS DOUBLE)",
    "'5'",
];
const STORED_TEXT: &[&str] = &[
    "''", "' '", "'a'", "'A'", "'a '", "'a\\t'", "'á'", "'ab'", "'aB'", "'B'", "'b%'", "'b_'", "'ß'", "'ss'", "'?'",
    "'a😀'", "'数据'", "'it''s'", "'\\\\'", "'a\\0'", "'5'", "'!'",
];
const TEXT: &[&str] = &[
    "''",
    "' '",
    "'a'",
    "'A'",
    "'a '",
    "'á'",
    "'ab'",
    "'B'",
    "'b%'",
    "'ß'",
    "'ss'",
    "'?'",
    "'a😀'",
    "'😀'",
    "'数据'",
    "'it''s'",
    "'\\'",
    "'2'",
    "'a,B'",
    "'abcdefghijklmnop'",
];
pub(super) const PATTERNS: &[&str] = &[
    "'a%'", "'A%'", "'%a'", "'_'", "'a_'", "'%'", "'b\\%'", "'b\\_%'", "'%\\\\%'", "'数%'", "'% '", "'s%s'", "'!%'",
    "'%😀'", "'it''%'",
];
const STORED_BYTES: &[&str] =
    &["x''", "x'00'", "x'61'", "x'6100'", "x'6120'", "x'41'", "x'ff'", "x'610000'", "x'ffffff'"];
const BYTES: &[&str] =
    &["x''", "x'00'", "x'61'", "x'6100'", "x'610000'", "x'6120'", "x'ff'", "x'61000000'", "x'ffffffff'", "'a'"];
const STORED_DATES: &[&str] = &[
    "'0000-00-00'",
    "'0001-01-01'",
    "'1969-12-31 23:59:59.5'",
    "'1970-01-01 00:00:01'",
    "'2020-02-29'",
    "'2020-02-29 12:00:00.25'",
    "'2020-03-01'",
    "'2038-01-19 03:14:07'",
    "'2200-01-01'",
];
/// Some of these read as NULL only by option.
pub(super) const IMPOSSIBLE_DATES: &[&str] = &["'2020-00-10'", "'2020-02-30'", "'2020-03-00'", "'0000-02-29'"];
const DATES: &[&str] = &[
    "DATE '2020-02-29'",
    "DATE '1969-12-31'",
    "DATE '1970-01-01'",
    "DATE '0001-01-01'",
    "DATE '9999-12-31'",
    "'2020-03-01'",
    "TIMESTAMP '2020-02-29 12:00:00.25'",
    "TIMESTAMP '2020-02-29 12:00:00.250000001'",
    "TIMESTAMP '2020-02-29 00:00:00.000001'",
    "TIMESTAMP '1969-12-31 23:59:59.5'",
    "TIMESTAMP '2038-01-19 03:14:07'",
    "TIMESTAMP WITH TIME ZONE '2020-02-29 20:00:00.25+08:00'",
    "arrow_cast('2020-02-29T20:00:00.25', 'Timestamp(µs, \"+08:00\")')",
];
const STORED_TIMES: &[&str] =
    &["'00:00:00'", "'-00:00:00.25'", "'12:00:00'", "'24:00:00'", "'838:59:59'", "'-838:59:59'"];
const TIMES: &[&str] = &[
    "arrow_cast(0, 'Duration(µs)')",
    "arrow_cast(-250000, 'Duration(µs)')",
    "arrow_cast(-250001, 'Duration(µs)')",
    "arrow_cast(86400000000, 'Duration(µs)')",
    "arrow_cast(3020399000000, 'Duration(µs)')",
    "arrow_cast(-9000000000000, 'Duration(µs)')",
];
/// The session is not strict, so each is cut to fit the column.
const STORED_NUMBERS: &[&str] =
    &["0", "1", "-1", "2", "5", "0.1", "1.25", "-1.5", "128", "2001", "9007199254740993", "-1e30", "1e30", "-0e0"];

const fn column(declaration: &'static str, kind: Kind) -> Column {
    let (values, literals) = match kind {
        Kind::Exact | Kind::Float => (STORED_NUMBERS, NUMBERS),
        Kind::Text => (STORED_TEXT, TEXT),
        Kind::Bytes => (STORED_BYTES, BYTES),
        Kind::Date => (STORED_DATES, DATES),
        Kind::Time => (STORED_TIMES, TIMES),
        Kind::Flag => (&["0", "1", "2"] as &[&str], &["true", "false"] as &[&str]),
    };
    Column { declaration, values, literals, kind }
}

pub(super) const COLUMNS: &[Column] = &[
    column("TINYINT", Kind::Exact),
    column("SMALLINT UNSIGNED", Kind::Exact),
    column("MEDIUMINT", Kind::Exact),
    column("INT", Kind::Exact),
    column("INT UNSIGNED", Kind::Exact),
    column("BIGINT", Kind::Exact),
    column("BIGINT UNSIGNED", Kind::Exact),
    column("YEAR", Kind::Exact),
    column("BIT(9)", Kind::Exact),
    column("BIT(64)", Kind::Exact),
    column("DECIMAL(5,2)", Kind::Exact),
    column("DECIMAL(20,1) UNSIGNED", Kind::Exact),
    column("DECIMAL(50,10)", Kind::Exact),
    column("FLOAT", Kind::Float),
    column("DOUBLE", Kind::Float),
    column("FLOAT(7,1)", Kind::Float),
    column("BIT(1)", Kind::Flag),
    column("VARCHAR(9)", Kind::Text),
    column("CHAR(4)", Kind::Text),
    column("VARCHAR(9) COLLATE utf8mb4_bin", Kind::Text),
    column("CHAR(9) COLLATE utf8mb4_unicode_ci", Kind::Text),
    column("VARCHAR(2) CHARSET utf8", Kind::Text),
    column("VARCHAR(9) CHARSET latin1", Kind::Text),
    column("CHAR(9) CHARSET gbk", Kind::Text),
    column("VARCHAR(9) CHARSET utf16", Kind::Text),
    column("TEXT", Kind::Text),
    column("ENUM('b%', 'ab', 'a', '2', 'it''s', 'a😀')", Kind::Text),
    column("SET('B', 'a', 'ss')", Kind::Text),
    column("BINARY(3)", Kind::Bytes),
    column("VARBINARY(3)", Kind::Bytes),
    column("BLOB", Kind::Bytes),
    column("DATE", Kind::Date),
    column("DATETIME", Kind::Date),
    column("DATETIME(6)", Kind::Date),
    column("TIMESTAMP(2)", Kind::Date),
    column("TIME", Kind::Time),
    column("TIME(2)", Kind::Time),
];

pub(super) const BOOLEAN_BY_OPTION: Column = column("TINYINT(1)", Kind::Flag);
