//! The parts of `ALTER TABLE`, of which those of `CREATE TABLE` are a subset.

use super::NotUnderstood;
use super::column::ColumnDefinition;
use super::tokens::Cursor;
use crate::cdc::engines::normalize_engine;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) enum Place {
    First,
    After(String),
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::cdc) enum Alteration {
    Add(ColumnDefinition),
    /// The column of this name gets a new definition.
    Change(String, ColumnDefinition),
    Rename(String, String),
    Drop(String),
    /// No column stands for no key.
    PrimaryKey(Vec<String>),
    /// The primary key has a prefix or an order, which only the server can describe.
    KeyDetail,
    DefaultCharset(String),
    ConvertTo(String),
    /// A foreign key, by name if it has one, that changes this table's rows.
    Cascade(String),
    /// Or another kind of constraint, where the statement does not say.
    DropForeignKey(String),
    /// No index has this name any more.
    DropIndex(String),
    Visibility {
        column: String,
        is_visible: bool,
    },
    /// As `information_schema` spells it.
    Engine(String),
    /// A clause that may make the server copy the rows, and changes no column.
    Rebuild,
}

const CONSTRAINTS: &str = "CONSTRAINT|PRIMARY|UNIQUE|FOREIGN|CHECK|INDEX|KEY|FULLTEXT|SPATIAL";

/// What changes neither columns nor rows.
const HARMLESS: &str = "ALGORITHM|LOCK|FORCE|ALTER|DISABLE KEYS|ENABLE KEYS|WITH VALIDATION|WITHOUT VALIDATION|\
    DROP CHECK|SECONDARY_LOAD|SECONDARY_UNLOAD|UPGRADE PARTITIONING";

/// These take a list that runs to the end of the statement.
pub(super) const HARMLESS_TO_THE_END: &str = "ADD PARTITION|COALESCE PARTITION|REORGANIZE PARTITION|ANALYZE PARTITION|CHECK PARTITION|\
    OPTIMIZE PARTITION|REBUILD PARTITION";

/// These also end the statement, and copy every row.
pub(super) const REBUILDS_TO_THE_END: &str = "ORDER BY|PARTITION BY|REMOVE PARTITIONING";

pub(super) const TABLE_OPTIONS: &str = "DEFAULT|CHARACTER|CHAR|CHARSET|COLLATE|ENGINE|COMMENT|AUTO_INCREMENT|AUTOEXTEND_SIZE|AVG_ROW_LENGTH|CHECKSUM|\
    COMPRESSION|CONNECTION|DATA|INDEX DIRECTORY|DELAY_KEY_WRITE|ENCRYPTION|ENGINE_ATTRIBUTE|INSERT_METHOD|KEY_BLOCK_SIZE|MAX_ROWS|MIN_ROWS|\
    PACK_KEYS|PASSWORD|ROW_FORMAT|SECONDARY_ENGINE|SECONDARY_ENGINE_ATTRIBUTE|STATS_AUTO_RECALC|STATS_PERSISTENT|STATS_SAMPLE_PAGES|\
    STORAGE|TABLESPACE|TABLE_CHECKSUM|UNION";

pub(super) fn alterations(item: Cursor<'_>) -> Result<Vec<Alteration>, NotUnderstood> {
    let may_copy = item.clone().find("COPY|FORCE|FOREIGN KEY|CHECK|PARTITION BY|REMOVE PARTITIONING").is_some();
    let mut parsed = parse_clause(item)?;
    parsed.extend((may_copy && !item.sees("DROP")).then_some(Alteration::Rebuild));
    Ok(parsed)
}

fn parse_clause(mut item: Cursor<'_>) -> Result<Vec<Alteration>, NotUnderstood> {
    if let Some(visibility) = parse_visibility(item) {
        return Ok(vec![visibility]);
    }
    if item.words("DROP PRIMARY KEY") {
        return Ok(vec![Alteration::PrimaryKey(Vec::new())]);
    }
    if item.any("DROP FOREIGN KEY|DROP CONSTRAINT").is_some() {
        return Ok(vec![Alteration::DropForeignKey(item.name()?)]);
    }
    if item.any("DROP INDEX|DROP KEY|RENAME INDEX|RENAME KEY").is_some() {
        return Ok(vec![dropped_index(item.name()?)]);
    }
    if item.rest.is_empty() || item.sees(HARMLESS) {
        return Ok(Vec::new());
    }
    let verb =
        item.any("ADD COLUMN|ADD|DROP COLUMN|DROP|MODIFY COLUMN|MODIFY|CHANGE COLUMN|CHANGE|RENAME COLUMN|CONVERT TO");
    Ok(vec![match verb.map(|verb| verb.trim_end_matches(" COLUMN")) {
        Some("ADD") => return item.group().map_or_else(|| element(item), elements),
        Some("DROP") => Alteration::Drop(item.name()?),
        Some("MODIFY") => Alteration::Change(item.clone().name()?, ColumnDefinition::parse(item)?),
        Some("CHANGE") => Alteration::Change(item.name()?, ColumnDefinition::parse(item)?),
        Some("RENAME") => {
            Alteration::Rename(item.name()?, item.words("TO").then(|| item.name()).ok_or_else(|| item.here())??)
        }
        Some(_) => Alteration::ConvertTo(default_charset(item)?.ok_or_else(|| item.here())?),
        None if item.sees(TABLE_OPTIONS) => {
            return parse_table_options(item);
        }
        None => return Err(item.here()),
    }])
}

fn parse_visibility(mut item: Cursor<'_>) -> Option<Alteration> {
    item.any("ALTER COLUMN|ALTER")?;
    let column = item.name().ok()?;
    Some(Alteration::Visibility { column, is_visible: item.any("SET VISIBLE|SET INVISIBLE")? == "SET VISIBLE" })
}

pub(super) fn parse_table_options(options: Cursor<'_>) -> Result<Vec<Alteration>, NotUnderstood> {
    let charset = default_charset(options)?.map(Alteration::DefaultCharset);
    Ok(charset.into_iter().chain(find_engine(options).map(Alteration::Engine)).collect())
}

pub(super) fn find_engine(mut options: Cursor<'_>) -> Option<String> {
    options.find("ENGINE")?;
    options.symbol('=');
    Some(normalize_engine(&options.name().ok()?))
}

pub(super) fn dropped_index(name: String) -> Alteration {
    if name.eq_ignore_ascii_case("PRIMARY") { Alteration::PrimaryKey(Vec::new()) } else { Alteration::DropIndex(name) }
}

/// The columns and constraints in parentheses.
pub(super) fn elements(list: Cursor<'_>) -> Result<Vec<Alteration>, NotUnderstood> {
    Ok(list.items().into_iter().map(element).collect::<Result<Vec<_>, _>>()?.concat())
}

fn element(mut item: Cursor<'_>) -> Result<Vec<Alteration>, NotUnderstood> {
    let cascades = item.clone().find("ON DELETE CASCADE|ON DELETE SET|ON UPDATE CASCADE|ON UPDATE SET").is_some();
    if !item.sees(CONSTRAINTS) {
        let column = ColumnDefinition::parse(item)?;
        let cascade = cascades.then(|| Alteration::Cascade(column.name.clone()));
        return Ok([Alteration::Add(column)].into_iter().chain(cascade).collect());
    }
    let name = if item.words("CONSTRAINT") && !item.sees(CONSTRAINTS) { item.name()? } else { String::new() };
    if !item.words("PRIMARY KEY") {
        return Ok(cascades.then_some(Alteration::Cascade(name)).into_iter().collect());
    }
    loop {
        match item.group() {
            Some(parts) => {
                let mut parts = parts.items();
                let key = Alteration::PrimaryKey(parts.iter_mut().map(Cursor::name).collect::<Result<_, _>>()?);
                let has_detail = parts.iter().any(|part| !part.rest.is_empty() && !part.sees("ASC"));
                return Ok([key].into_iter().chain(has_detail.then_some(Alteration::KeyDetail)).collect());
            }
            None if item.skip() => {}
            None => return Err(item.here()),
        }
    }
}

/// The collation, or else the character set, that table options name, if they do. Fails if they name only `DEFAULT`.
pub(super) fn default_charset(options: Cursor<'_>) -> Result<Option<String>, NotUnderstood> {
    let mut outcome = Ok(None);
    for keywords in ["COLLATE", "CHARACTER SET|CHAR SET|CHARSET"] {
        let mut value = options;
        if value.find(keywords).is_some() {
            value.symbol('=');
            if !value.sees("DEFAULT") {
                return Ok(Some(value.name()?.to_ascii_lowercase()));
            }
            outcome = Err(value.here());
        }
    }
    outcome
}
