//! MySQL's statements for the steps of a target.

use crate::catalog::SHARD_COLUMNS;
use crate::client::quote;
use crate::sync::shape::{IndexColumn, Shape, Step, TargetIndex};
use crate::types::{ColumnDefault, ColumnType, MySqlColumn, TableDef, TableName, TextKind, same_name};

/// The primary key of a table whose source has none, on a server with `sql_require_primary_key`.
const SURROGATE_KEY: &str = "_datafusion_mysql_row_id";

pub(super) struct Ddl<'a> {
    pub(super) shape: &'a Shape,
    pub(super) version: (u16, u16, u16),
}

pub(super) fn checkpoints(table: &TableName) -> String {
    format!(
        "CREATE TABLE IF NOT EXISTS {} (job VARCHAR(200) NOT NULL, part VARCHAR(32) NOT NULL, sequence BIGINT NOT NULL, \
         checkpoint LONGTEXT NOT NULL, PRIMARY KEY (job, part)) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE utf8mb4_bin",
        table.quoted()
    )
}

pub(super) fn shard_condition(shard: &TableName) -> String {
    let [database_column, table_column] = SHARD_COLUMNS;
    format!("{database_column} = {} AND {table_column} = {}", quote::text(&shard.database), quote::text(&shard.table))
}

fn parts(columns: &[IndexColumn]) -> String {
    quote::list(columns.iter().map(|part| {
        let prefix = part.prefix.map(|length| format!("({length})")).unwrap_or_default();
        format!("{}{prefix}{}", quote::identifier(&part.name), if part.descending { " DESC" } else { "" })
    }))
}

impl Ddl<'_> {
    pub(super) fn create(&self) -> String {
        let key = &self.shape.key;
        self.create_with_key((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", parts(key))))
    }

    pub(super) fn create_with_surrogate_key(&self) -> String {
        let visibility = if self.version >= (8, 0, 23) { " INVISIBLE" } else { "" };
        self.create_with_key(Some(format!(
            "{SURROGATE_KEY} BIGINT UNSIGNED NOT NULL AUTO_INCREMENT{visibility} PRIMARY KEY"
        )))
    }

    fn create_with_key(&self, key: Option<String>) -> String {
        let Shape { name, columns, comment, collation, .. } = self.shape;
        let elements: Vec<_> =
            columns.iter().map(|column| self.column(&self.with_key_collation(column))).chain(key).collect();
        let default = match collation.as_str() {
            "" => "CHARACTER SET utf8mb4".to_owned(),
            charset if !charset.contains('_') => format!("CHARACTER SET {}", quote::identifier(charset)),
            collation => self.collate(collation),
        };
        let (elements, comment) = (elements.join(",\n  "), quote::plain_text(comment));
        format!(
            "CREATE TABLE IF NOT EXISTS {} (\n  {elements}\n) ENGINE = InnoDB {default} COMMENT {comment}",
            name.quoted()
        )
    }

    /// `table` is the target as it is. `None` if there is nothing to do.
    pub(super) fn step(&self, step: &Step, table: Option<&TableDef>) -> Option<String> {
        let name = self.shape.name.quoted();
        let existing = |name: &str| table?.columns.iter().find(|column| same_name(&column.name, name));
        let has_index =
            |name: &str| table.is_some_and(|table| table.indexes.iter().any(|index| same_name(&index.name, name)));
        let clauses = match step {
            Step::Create => return Some(self.create()),
            Step::Drop => return Some(format!("DROP TABLE IF EXISTS {name}")),
            Step::Clear(None) => return Some(format!("TRUNCATE TABLE {name}")),
            Step::Clear(Some(shard)) => return Some(format!("DELETE FROM {name} WHERE {}", shard_condition(shard))),
            Step::AddIndexes(indexes) => {
                // InnoDB builds only one full-text index in a statement.
                let (alone, together): (Vec<_>, Vec<_>) = indexes
                    .iter()
                    .filter(|index| !has_index(&index.name))
                    .partition(|index| index.method == "FULLTEXT");
                let groups = together.chunks(usize::MAX).chain(alone.chunks(1));
                let statements: Vec<_> = groups
                    .map(|group| {
                        format!("ALTER TABLE {name} {}", quote::list(group.iter().map(|index| add_index(index))))
                    })
                    .collect();
                return (!statements.is_empty()).then(|| statements.join("; "));
            }
            Step::DropIndex(index) => has_index(index).then(|| format!("DROP INDEX {}", quote::identifier(index)))?,
            Step::Add { column, .. } => {
                format!("ADD COLUMN {} {}", self.column(column), self.place(&column.name, table?))
            }
            Step::Change { column, keeps_values: true } => format!("MODIFY COLUMN {}", self.column(column)),
            Step::Change { column, .. } => {
                format!(
                    "DROP COLUMN {}, ADD COLUMN {} {}",
                    column.quoted(),
                    self.column(column),
                    self.place(&column.name, table?)
                )
            }
            Step::Rename { from, to } if self.version >= (8, 0, 3) => {
                format!("RENAME COLUMN {} TO {}", quote::identifier(from), quote::identifier(to))
            }
            Step::Rename { from, to } => {
                format!(
                    "CHANGE COLUMN {} {}",
                    quote::identifier(from),
                    self.column(&MySqlColumn { name: to.clone(), ..existing(from)?.clone() })
                )
            }
            Step::Remove(column) => format!("DROP COLUMN {}", quote::identifier(column)),
            Step::Arrange => {
                let (table, columns) = (table?, &self.shape.columns);
                let is_in_place = |(wanted, found): (&MySqlColumn, &MySqlColumn)| same_name(&wanted.name, &found.name);
                let in_place = columns.iter().zip(&table.columns).take_while(|pair| is_in_place(*pair)).count();
                let moves = columns[in_place..]
                    .iter()
                    .map(|column| format!("MODIFY COLUMN {} {}", self.column(column), self.place(&column.name, table)));
                quote::list(moves.chain([format!("COMMENT {}", quote::plain_text(&self.shape.comment))]))
            }
        };
        Some(format!("ALTER TABLE {name} {clauses}"))
    }

    /// After the nearest column before it that exists.
    fn place(&self, name: &str, table: &TableDef) -> String {
        let before = &self.shape.columns[..self.shape.position(name).unwrap_or(0)];
        let exists = |column: &&MySqlColumn| table.columns.iter().any(|known| same_name(&known.name, &column.name));
        before.iter().rfind(exists).map_or_else(|| "FIRST".to_owned(), |column| format!("AFTER {}", column.quoted()))
    }

    /// Logged DDL may name only the character set, and the default collation of `utf8mb4` differs between servers.
    /// Until the source's is known, a key column gets a collation that keeps all values distinct.
    fn with_key_collation(&self, column: &MySqlColumn) -> MySqlColumn {
        let mut column = column.clone();
        if let ColumnType::Text(text) = &mut column.column_type
            && text.charset == "utf8mb4"
            && text.collation.is_empty()
            && self.shape.is_key(&column.name)
        {
            text.collation = "utf8mb4_0900_bin".to_owned();
        }
        column
    }

    fn collate(&self, collation: &str) -> String {
        // The fallback ignores only trailing spaces, which `key_fit` then rejects in a key.
        let first_version = if collation == "utf8mb4_0900_bin" { (8, 0, 17) } else { (8, 0, 0) };
        let is_missing = self.version < first_version && collation.contains("_0900_");
        format!("COLLATE {}", quote::identifier(if is_missing { "utf8mb4_bin" } else { collation }))
    }

    fn column(&self, column: &MySqlColumn) -> String {
        let mut words = vec![column.quoted(), column.declared_type.clone()];
        if let ColumnType::Text(text) = &column.column_type
            && text.kind != TextKind::Json
        {
            words.push(format!("CHARACTER SET {}", quote::identifier(&text.charset)));
            words.extend((!text.collation.is_empty()).then(|| self.collate(&text.collation)));
        }
        words.push(if column.nullable { "NULL" } else { "NOT NULL" }.to_owned());
        words.extend((column.srid != 0 && self.version >= (8, 0, 3)).then(|| format!("SRID {}", column.srid)));
        words.extend(self.default(column).map(|default| format!("DEFAULT {default}")));
        let extra = column.extra.to_ascii_uppercase();
        if extra.contains("ON UPDATE CURRENT_TIMESTAMP") {
            words.push(format!("ON UPDATE CURRENT_TIMESTAMP({})", column.column_type.second_digits()));
        }
        // Such a column must begin an index, and the others come later.
        if extra.contains("AUTO_INCREMENT")
            && self.shape.key.first().is_some_and(|first| same_name(&first.name, &column.name))
        {
            words.push("AUTO_INCREMENT".to_owned());
        }
        words.extend((extra.contains("INVISIBLE") && self.version >= (8, 0, 23)).then(|| "INVISIBLE".to_owned()));
        words.extend((!column.comment.is_empty()).then(|| format!("COMMENT {}", quote::plain_text(&column.comment))));
        words.join(" ")
    }

    fn default(&self, column: &MySqlColumn) -> Option<String> {
        let is_hexadecimal = |digits: &&str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        match (column.default.as_ref()?, &column.column_type) {
            (ColumnDefault::Value(_), _) if column.is_long() => None,
            (ColumnDefault::Value(bytes), ColumnType::Binary { .. }) => {
                bytes.strip_prefix("0x").filter(is_hexadecimal).map(|digits| format!("x'{digits}'"))
            }
            (ColumnDefault::Value(value), _) => Some(quote::plain_text(value)),
            (ColumnDefault::Expression(plain), _)
                if plain.starts_with("CURRENT_TIMESTAMP") || plain.starts_with("b'") =>
            {
                Some(plain.clone())
            }
            // We would send it in another character set than it names.
            (ColumnDefault::Expression(text), _) if !text.is_ascii() && !text.contains("_utf8") => None,
            // The metadata has one more level of backslashes than the expression.
            (ColumnDefault::Expression(escaped), _) if self.version >= (8, 0, 13) => Some(format!(
                "({})",
                escaped.split("\\\\").map(|part| part.replace('\\', "")).collect::<Vec<_>>().join("\\")
            )),
            _ => None,
        }
    }
}

fn add_index(index: &TargetIndex) -> String {
    let (kind, columns) = match index.method.as_str() {
        kind @ ("FULLTEXT" | "SPATIAL") => {
            (kind, index.columns.iter().map(|part| IndexColumn::whole(&part.name)).collect())
        }
        _ => (if index.unique { "UNIQUE" } else { "" }, index.columns.clone()),
    };
    format!("ADD {kind} INDEX {} ({})", quote::identifier(&index.name), parts(&columns))
}
