//! The columns of a table at one position, and how DDL changes them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cascade::Cascade;
use super::column::Column;
use super::ddl::{
    Alteration, ColumnDefinition, Fill, INVISIBLE, NotUnderstood, Place, charset_of, collation_of, labels_of,
};
use super::engines::is_logged_engine;
use super::generated::mark_recomputed_columns;
use crate::options::MySqlOptions;
use crate::types::{ColumnType, Index, MySqlColumn, TableDef, TableName, TextKind, same_name};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct TableSchema {
    pub(crate) columns: Vec<Column>,
    /// The ids of the key's columns.
    pub(crate) key: Vec<usize>,
    /// The index of the key, unless that is the primary one.
    key_index: Option<String>,
    /// The default for new columns. It may be a character set.
    pub(crate) collation: String,
    next_id: usize,
    /// Those that change this table's rows, if the server does not log that.
    pub(super) cascades: Vec<Arc<Cascade>>,
    /// With ids for their columns.
    pub(crate) indexes: Vec<Index>,
    pub(crate) comment: String,
    /// Whether it is the server's own description. One made from DDL lacks new indexes, comments and most defaults.
    pub(crate) is_exact: bool,
    pub(super) engine: String,
    /// The server's estimates, when it was last asked.
    pub(crate) rows: Option<u64>,
    pub(super) bytes: Option<u64>,
}

impl TableSchema {
    pub(crate) fn of(table: &TableDef) -> Result<Self, NotUnderstood> {
        let column = |(id, definition): (usize, &MySqlColumn)| {
            let labels = match &definition.column_type {
                ColumnType::Text(text) if matches!(text.kind, TextKind::Enum | TextKind::Set) => {
                    // The metadata has `?` for a character of four bytes.
                    let has_wide = matches!(
                        text.charset.as_str(),
                        "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" | "binary"
                    );
                    labels_of(&definition.declared_type)?
                        .into_iter()
                        .map(|label| (!(has_wide && label.contains('?'))).then_some(label))
                        .collect()
                }
                _ => Vec::new(),
            };
            Ok(Column {
                id,
                definition: definition.clone(),
                labels,
                fill: Fill::Null,
                inputs: None,
                is_recomputed: false,
            })
        };
        let key = table.keys().next();
        Ok(Self {
            columns: table.columns.iter().enumerate().map(column).collect::<Result<_, NotUnderstood>>()?,
            key_index: key.as_ref().filter(|(index, _)| !index.is_primary()).map(|(index, _)| index.name.clone()),
            key: key.map(|(_, key)| key).unwrap_or_default(),
            collation: table.collation.clone(),
            next_id: table.columns.len(),
            cascades: Vec::new(),
            indexes: table.indexes.clone(),
            comment: table.comment.clone(),
            is_exact: true,
            engine: table.engine.clone(),
            rows: table.rows,
            bytes: table.bytes,
        })
    }

    /// The server's description under our ids, unless it is of another table than this.
    pub(super) fn described_as(&self, mut exact: Self) -> Option<Self> {
        let id = |position: &mut usize| *position = self.columns[*position].id;
        let is_same = |(ours, theirs): (&Column, &Column)| {
            let (ours, theirs) = (&ours.definition, &theirs.definition);
            ours.name == theirs.name
                && ours.column_type.arrow() == theirs.column_type.arrow()
                && ours.charset() == theirs.charset()
        };
        let has_other_engine = !is_logged_engine(&exact.engine) && exact.engine != self.engine;
        if has_other_engine
            || self.columns.len() != exact.columns.len()
            || !self.columns.iter().zip(&exact.columns).all(is_same)
        {
            return None;
        }
        for (column, ours) in exact.columns.iter_mut().zip(&self.columns) {
            column.id = ours.id;
            column.labels.iter_mut().zip(&ours.labels).for_each(|(label, ours)| *label = label.take().or(ours.clone()));
        }
        exact.key.iter_mut().for_each(id);
        exact
            .indexes
            .iter_mut()
            .flat_map(|index| &mut index.parts)
            .filter_map(|part| part.column.as_mut())
            .for_each(id);
        Some(Self { next_id: self.next_id, cascades: self.cascades.clone(), ..exact })
    }

    pub(super) fn without_cascades(&self) -> Self {
        Self { cascades: Vec::new(), is_exact: false, ..self.clone() }
    }

    /// The table as a scan needs it, with no index but that of its key.
    pub(super) fn definition(&self, name: &TableName) -> TableDef {
        let mut index =
            self.indexes.iter().find(|index| index.name == self.key_index.as_deref().unwrap_or("PRIMARY")).cloned();
        index
            .iter_mut()
            .flat_map(|index| &mut index.parts)
            .for_each(|part| part.column = part.column.and_then(|id| self.with_id(id)));
        TableDef {
            database: name.database.clone(),
            name: name.table.clone(),
            is_view: false,
            engine: self.engine.clone(),
            collation: self.collation.clone(),
            comment: self.comment.clone(),
            rows: self.rows,
            bytes: self.bytes,
            columns: self.columns.iter().map(|column| column.definition.clone()).collect(),
            indexes: index.into_iter().collect(),
            ..TableDef::default()
        }
    }

    pub(crate) fn column(&self, id: usize) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// The id and the type of each column of the key.
    pub(super) fn typed_key(&self) -> Vec<(usize, ColumnType)> {
        self.key.iter().filter_map(|id| Some((*id, self.column(*id)?.definition.column_type.clone()))).collect()
    }

    /// A table without columns, to which those of a `CREATE TABLE` are added.
    pub(super) fn empty(collation: &str) -> Self {
        Self { collation: collation.to_owned(), ..Self::default() }
    }

    pub(crate) fn named(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.definition.name, name))
    }

    pub(crate) fn with_id(&self, id: usize) -> Option<usize> {
        self.columns.iter().position(|column| column.id == id)
    }

    /// As the server does it: columns are dropped, changed and renamed by their old names, all at once. Then they
    /// are added and moved in the order written. `None` if the statement names a column that we do not have.
    pub(super) fn altered(&self, alterations: &[Alteration], options: &MySqlOptions) -> Option<Self> {
        let mut new = Self { is_exact: false, ..self.clone() };
        for alteration in alterations {
            if let Alteration::DefaultCharset(charset) | Alteration::ConvertTo(charset) = alteration {
                new.collation.clone_from(charset);
            }
            if let Alteration::Engine(engine) = alteration {
                new.engine.clone_from(engine);
            }
            if let Alteration::Visibility { column, is_visible } = alteration {
                new.set_visibility(column, *is_visible);
            }
            if let Alteration::DropIndex(name) | Alteration::DropForeignKey(name) = alteration {
                new.indexes.retain(|index| !index.name.eq_ignore_ascii_case(name));
                if new.key_index.take_if(|index| index.eq_ignore_ascii_case(name)).is_some() {
                    new.key.clear();
                }
            }
        }
        let id_of = |name: &str| self.named(name).map(|index| self.columns[index].id);
        for alteration in alterations {
            let (Alteration::Drop(name) | Alteration::Rename(name, _) | Alteration::Change(name, _)) = alteration
            else {
                continue;
            };
            // A column that this same statement adds is changed below.
            let Some(index) = id_of(name).and_then(|id| new.with_id(id)) else {
                matches!(alteration, Alteration::Change(..)).then_some(())?;
                continue;
            };
            match alteration {
                Alteration::Rename(_, to) => new.columns[index].definition.name.clone_from(to),
                Alteration::Change(_, to) => new.columns[index] = new.defined(new.columns[index].id, to, options),
                _ => drop(new.columns.remove(index)),
            }
        }
        for alteration in alterations {
            match alteration {
                Alteration::Add(added) => {
                    new.next_id += 1;
                    new.place(new.defined(new.next_id - 1, added, options), added, new.columns.len())?;
                }
                Alteration::Change(name, changed) => {
                    let index = id_of(name).and_then(|id| new.with_id(id)).or_else(|| new.named(name))?;
                    let id = new.columns.remove(index).id;
                    new.place(new.defined(id, changed, options), changed, index)?;
                }
                _ => {}
            }
        }
        // The server drops the old key before it adds a new one, whatever the order.
        let keys = alterations.iter().filter_map(|alteration| match alteration {
            Alteration::PrimaryKey(names) => Some(names.clone()),
            Alteration::Add(column) | Alteration::Change(_, column) => {
                column.is_primary.then(|| vec![column.name.clone()])
            }
            _ => None,
        });
        if let Some(names) = keys.max_by_key(Vec::len) {
            new.key_index = None;
            new.indexes.retain(|index| !index.is_primary());
            new.key =
                names.iter().map(|name| new.named(name).map(|index| new.columns[index].id)).collect::<Option<_>>()?;
            for column in new.columns.iter_mut().filter(|column| new.key.contains(&column.id)) {
                column.definition.nullable = false;
            }
        }
        if let Some(index) = self.get_generated_key().and_then(|key| new.with_id(key.id)) {
            new.columns[..=index].rotate_right(1);
        }
        new.key = new.key.iter().copied().filter(|id| new.with_id(*id).is_some()).collect();
        if alterations.iter().any(|alteration| matches!(alteration, Alteration::ConvertTo(_))) {
            new.convert();
        }
        mark_recomputed_columns(self, alterations, &mut new);
        Some(new)
    }

    /// The generated invisible primary key, which the server keeps first. It recognizes one by its definition alone.
    fn get_generated_key(&self) -> Option<&Column> {
        self.columns.first().filter(|Column { id, definition, .. }| {
            self.key == [*id]
                && same_name(&definition.name, "my_row_id")
                && definition.column_type == ColumnType::Integer { bits: 64, unsigned: true }
                && definition.extra.contains("auto_increment")
                && definition.extra.contains(INVISIBLE)
        })
    }

    fn set_visibility(&mut self, column: &str, is_visible: bool) {
        let Some(index) = self.named(column) else { return };
        let extra = &mut self.columns[index].definition.extra;
        let other_words = extra.split_whitespace().filter(|word| *word != INVISIBLE);
        *extra = other_words.chain((!is_visible).then_some(INVISIBLE)).collect::<Vec<_>>().join(" ");
    }

    /// The schema before a statement that only added and renamed columns. Others destroy what we would need.
    pub(super) fn before(&self, alterations: &[Alteration]) -> Option<Self> {
        let mut old = Self { is_exact: self.is_exact && alterations.is_empty(), ..self.clone() };
        for alteration in alterations {
            let index = |name: &str| old.with_id(self.columns[self.named(name)?].id);
            match alteration {
                Alteration::Add(added) => drop(old.columns.remove(index(&added.name)?)),
                Alteration::Rename(from, to) => {
                    let index = index(to)?;
                    old.columns[index].definition.name.clone_from(from);
                }
                Alteration::Visibility { column, is_visible } => old.set_visibility(column, !is_visible),
                Alteration::DropForeignKey(_)
                | Alteration::DropIndex(_)
                | Alteration::Cascade(_)
                | Alteration::Engine(_)
                | Alteration::Rebuild => {}
                Alteration::DefaultCharset(_)
                | Alteration::Change(..)
                | Alteration::Drop(_)
                | Alteration::ConvertTo(_)
                | Alteration::KeyDetail
                | Alteration::PrimaryKey(_) => {
                    return None;
                }
            }
        }
        Some(old)
    }

    fn defined(&self, id: usize, definition: &ColumnDefinition, options: &MySqlOptions) -> Column {
        let labels = definition.labels.iter().cloned().map(Some).collect();
        let column = definition.column(&self.collation, options);
        Column {
            id,
            fill: definition.fill(&column),
            definition: column,
            labels,
            inputs: definition.inputs.clone(),
            is_recomputed: false,
        }
    }

    fn place(&mut self, column: Column, definition: &ColumnDefinition, unmoved: usize) -> Option<()> {
        let index = match &definition.place {
            None => unmoved,
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.named(name)? + 1,
        };
        self.columns.insert(index, column);
        Some(())
    }

    fn convert(&mut self) {
        for column in &mut self.columns {
            match &mut column.definition.column_type {
                ColumnType::Text(text) if text.kind == TextKind::Plain && self.collation == "binary" => {
                    column.definition.column_type = ColumnType::Unsupported
                }
                ColumnType::Text(text) if text.kind != TextKind::Json && text.charset != "binary" => {
                    // The server reinterprets the bytes of labels instead of converting them.
                    if charset_of(&text.charset) != charset_of(&self.collation) {
                        column.labels.iter_mut().for_each(|label| drop(label.take_if(|label| !label.is_ascii())));
                    }
                    (text.charset, text.collation) = (charset_of(&self.collation), collation_of(&self.collation));
                }
                _ => {}
            }
        }
    }
}
