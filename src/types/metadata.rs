//! Reads the definitions of tables from `information_schema`, in one round trip however many they are.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{ColumnDefault, ColumnType, Declaration, Index, IndexPart, MySqlColumn, TableDef, TableName};
use crate::client::{Client, ServerFacts, TextRow, quote};
use crate::error::Result;
use crate::options::MySqlOptions;

type Tables = BTreeMap<(String, String), TableDef>;

/// The tables that have the name of one of these in the database of one of these, in order of their names.
pub(crate) async fn load(client: &Arc<Client>, tables: &[TableName]) -> Result<Vec<TableDef>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let (databases, names): (BTreeSet<_>, BTreeSet<_>) =
        tables.iter().map(|name| (&name.database, &name.table)).unzip();
    let [databases, names] =
        [databases, names].map(|names| quote::list(names.into_iter().map(|name| quote::text(name))));
    let wanted = format!("WHERE TABLE_SCHEMA IN ({databases}) AND TABLE_NAME IN ({names})");
    let sql = format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, TABLE_COMMENT, TABLE_ROWS, DATA_LENGTH, TABLE_COLLATION \
         FROM information_schema.TABLES {wanted}; \
         SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, DATA_TYPE, COLUMN_TYPE, NUMERIC_PRECISION, NUMERIC_SCALE, \
         DATETIME_PRECISION, CHARACTER_MAXIMUM_LENGTH, CHARACTER_SET_NAME, COLLATION_NAME, IS_NULLABLE, \
         COLUMN_DEFAULT, EXTRA, COLUMN_COMMENT, ORDINAL_POSITION /*!80003 , SRS_ID */ \
         FROM information_schema.COLUMNS {wanted}; \
         SELECT TABLE_SCHEMA, TABLE_NAME, INDEX_NAME, NON_UNIQUE, INDEX_TYPE, COLUMN_NAME, SUB_PART, COLLATION, \
         CARDINALITY, SEQ_IN_INDEX /*!80000 , IS_VISIBLE */ \
         FROM information_schema.STATISTICS {wanted}"
    );
    let (connection, results) = client.start(&sql, |connection, sql| Box::pin(connection.query(sql))).await?;
    let mut results = results.into_iter();
    let [table_rows, mut column_rows, mut index_rows] = std::array::from_fn(|_| results.next().unwrap_or_default());

    let mut tables: Tables = table_rows.iter().map(|row| (table_key(row), table(row, connection.facts()))).collect();
    column_rows.sort_by_cached_key(|row| row.number::<u32>(15));
    for row in &column_rows {
        if let Some(table) = tables.get_mut(&table_key(row)) {
            table.columns.push(column(row, table.is_view, client.options()));
        }
    }
    index_rows.sort_by_cached_key(|row| (row.text(2) != "PRIMARY", row.text(2), row.number::<u32>(9)));
    for row in &index_rows {
        if let Some(table) = tables.get_mut(&table_key(row)) {
            add_index_part(table, row);
        }
    }
    Ok(tables.into_values().collect())
}

fn table_key(row: &TextRow) -> (String, String) {
    (row.text(0), row.text(1))
}

fn table(row: &TextRow, facts: &ServerFacts) -> TableDef {
    let is_view = row.text(2).contains("VIEW");
    TableDef {
        database: row.text(0),
        name: row.text(1),
        is_view,
        engine: row.text(3),
        collation: row.text(7),
        // For a view this holds the word VIEW, or what is wrong with it.
        comment: Some(row.text(4)).filter(|comment| !is_view || comment != "VIEW").unwrap_or_default(),
        rows: row.number(5).filter(|_| !is_view),
        bytes: row.number(6).filter(|_| !is_view),
        columns: Vec::new(),
        indexes: Vec::new(),
        time_zone: facts.time_zone.clone(),
        mysql_version: Some(facts.version_number).filter(|version| facts.is_mysql_from(*version)).unwrap_or_default(),
    }
}

fn column(row: &TextRow, in_view: bool, options: &MySqlOptions) -> MySqlColumn {
    let (data_type, declared_type, extra) = (row.text(3), row.text(4), row.text(13));
    let declaration = Declaration {
        data_type: &data_type,
        column_type: &declared_type,
        precision: row.number(5),
        scale: row.number(6),
        second_digits: row.number(7),
        max_length: row.number(8),
        charset: row.optional_text(9),
        collation: row.optional_text(10),
    };
    let column_type = ColumnType::new(declaration, options);
    let default = row.optional_text(12).filter(|_| !in_view).map(|default| match &column_type {
        _ if extra.contains("DEFAULT_GENERATED") => ColumnDefault::Expression(decoded(default)),
        dated if dated.has_date() && default.starts_with("CURRENT_TIMESTAMP") => ColumnDefault::Expression(default),
        ColumnType::Bit { .. } => ColumnDefault::Expression(default),
        // MySQL 8 shows it in the zone of the session that defined it.
        ColumnType::Timestamp { .. } if !default.starts_with("0000") => ColumnDefault::Unreadable,
        // The metadata cuts bytes short, and has `?` for a character of four bytes.
        ColumnType::Binary { .. } => ColumnDefault::Unreadable,
        ColumnType::Text(_) if default.contains('?') => ColumnDefault::Unreadable,
        _ => ColumnDefault::Value(default),
    });
    MySqlColumn {
        name: row.text(2),
        // DataFusion trusts NOT NULL, and the server claims it for some columns of views that do yield NULL.
        nullable: in_view || row.text(11) == "YES",
        default,
        extra: extra.replace("DEFAULT_GENERATED", "").trim().to_owned(),
        comment: row.text(14),
        srid: row.number(16).unwrap_or(0),
        declared_type,
        column_type,
    }
}

/// The metadata shows each byte of an expression as a character.
fn decoded(expression: String) -> String {
    let bytes: Option<Vec<u8>> = expression.chars().map(|byte| u8::try_from(byte).ok()).collect();
    bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(expression)
}

fn add_index_part(table: &mut TableDef, row: &TextRow) {
    let (name, column) = (row.text(2), row.optional_text(5));
    let part = IndexPart {
        column: table.columns.iter().position(|known| Some(&known.name) == column.as_ref()),
        prefix: row.number(6),
        descending: row.text(7) == "D",
        cardinality: row.number(8),
    };
    match table.indexes.last_mut().filter(|index| index.name == name) {
        Some(index) => index.parts.push(part),
        None => table.indexes.push(Index {
            name,
            unique: row.number(3) == Some(0),
            method: row.text(4),
            ordered: row.text(4) == "BTREE" && row.text(10) != "NO",
            parts: vec![part],
        }),
    }
}
