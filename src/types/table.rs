//! One table or view on the server.

use serde::{Deserialize, Serialize};

use super::MySqlColumn;
use crate::client::{SessionSettings, TimeZone, quote};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct TableName {
    pub(crate) database: String,
    pub(crate) table: String,
}

impl TableName {
    pub(crate) fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    pub(crate) fn quoted(&self) -> String {
        quote::table(&self.database, &self.table)
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct TableDef {
    pub(crate) database: String,
    pub(crate) name: String,
    pub(crate) is_view: bool,
    pub(crate) engine: String,
    /// The default for new columns.
    pub(crate) collation: String,
    pub(crate) comment: String,
    /// The server's estimates. A view has none.
    pub(crate) rows: Option<u64>,
    pub(crate) bytes: Option<u64>,
    pub(crate) columns: Vec<MySqlColumn>,
    /// The primary key comes first.
    pub(crate) indexes: Vec<Index>,
    /// The zone in which the server evaluates its defaults, triggers, generated columns or view definition.
    pub(crate) time_zone: TimeZone,
    /// The version of MySQL. It is all zeros for MariaDB.
    pub(crate) mysql_version: (u16, u16, u16),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) name: String,
    pub(crate) unique: bool,
    /// Such as `BTREE` or `FULLTEXT`.
    pub(crate) method: String,
    /// Whether the server can read rows in its order.
    pub(crate) ordered: bool,
    pub(crate) parts: Vec<IndexPart>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct IndexPart {
    /// `None` for an expression, or for a column that the account cannot see.
    pub(crate) column: Option<usize>,
    /// The length, if only the start of each value is indexed.
    pub(crate) prefix: Option<u32>,
    pub(crate) descending: bool,
    /// The estimate of distinct values in the parts up to this one.
    #[serde(skip)]
    pub(crate) cardinality: Option<u64>,
}

impl Index {
    pub(crate) fn is_primary(&self) -> bool {
        self.name == "PRIMARY"
    }

    pub(crate) fn columns(&self) -> Option<Vec<usize>> {
        self.parts.iter().map(|part| part.column).collect()
    }
}

impl TableDef {
    pub(crate) fn table_name(&self) -> TableName {
        TableName::new(&self.database, &self.name)
    }

    pub(crate) fn quoted(&self) -> String {
        quote::table(&self.database, &self.name)
    }

    pub(crate) fn is_innodb(&self) -> bool {
        self.engine == "InnoDB"
    }

    /// The session zone for reading it. That is UTC unless the server evaluates expressions to produce its rows.
    pub(crate) fn read_time_zone(&self) -> &TimeZone {
        let is_virtual = |column: &MySqlColumn| column.extra.contains("VIRTUAL");
        let is_evaluated = || self.is_view || self.columns.iter().any(is_virtual);
        if self.time_zone.is_utc() || is_evaluated() { &self.time_zone } else { &TimeZone::Utc }
    }

    pub(crate) fn read_settings(&self) -> SessionSettings {
        SessionSettings { time_zone: self.read_time_zone().clone(), uses_server_date_modes: self.is_view }
    }

    /// Whether its `TIMESTAMP` columns hide the stored instant from `UNIX_TIMESTAMP`, as those of a merged view do.
    pub(crate) fn has_ambiguous_timestamps(&self) -> bool {
        self.is_view && self.time_zone.may_repeat_times()
    }

    /// Whether it has a generated column, or an index on an expression.
    pub(crate) fn has_generated_values(&self) -> bool {
        self.columns.iter().any(MySqlColumn::is_generated) || self.indexes.iter().any(|index| index.columns().is_none())
    }

    /// The unique indexes without NULLs, each with its columns.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&Index, Vec<usize>)> {
        let unique = self.indexes.iter().filter(|index| index.unique);
        let with_columns = unique.filter_map(|index| Some((index, index.columns()?)));
        with_columns.filter(|(_, columns)| columns.iter().all(|&column| !self.columns[column].nullable))
    }

    /// The ordered index that begins with the whole of this column.
    pub(crate) fn index_led_by(&self, column: usize) -> Option<&IndexPart> {
        let leading = self.indexes.iter().filter(|index| index.ordered).filter_map(|index| index.parts.first());
        leading.into_iter().find(|part| part.column == Some(column) && part.prefix.is_none())
    }
}
