//! How the rows of one source table become those of one target.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Int8Type, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast;

use super::checkpoint::digest;
use super::plan::Plan;
use super::policy::ChangeKind;
use super::rule::Rule;
use super::shape::{IndexColumn, Shape, TargetIndex};
use super::sink::Identity;
use super::transform::{Compiled, Compiler, Input, Item, Place, Transform, column_of, read_as};
use crate::catalog::SHARD_COLUMNS;
use crate::cdc::{Changes, Fill, TableSchema, column_of_type};
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::types::{ColumnDefault, Index, MySqlColumn, RowKind, TableName, cast_exactly, declaration_for, same_name};
use crate::write::clamp_operation_times;

pub(super) struct Mapping {
    source: TableName,
    pub(super) columns: Vec<Mapped>,
    pub(super) key: Vec<IndexColumn>,
    pub(super) indexes: Vec<TargetIndex>,
    pub(super) comment: String,
    collation: String,
    pub(super) filter: Option<Compiled>,
    pub(super) compiler: Compiler,
    pub(super) deletes_softly: bool,
    /// Whether rows that differ in the source's key are sure to be different rows of the target.
    pub(super) keeps_rows_apart: bool,
    pub(super) recipe: String,
    /// How values are read, unless the sink takes them as they are.
    pub(super) reading: Option<MySqlOptions>,
}

pub(super) struct Mapped {
    /// As a target of its own would have it.
    pub(super) column: MySqlColumn,
    pub(super) value: Value,
    /// What the rows that exist get if it is new.
    pub(super) fill: Fill,
}

pub(super) enum Value {
    /// The source's column of this id.
    Column(usize, Box<MySqlColumn>),
    Constant(String),
    Computed(Box<Compiled>),
}

/// Where the columns of a mapping go in a target.
pub(super) struct Layout {
    pub(super) shape: Arc<Shape>,
    /// The mapping's column for each field.
    pub(super) columns: Vec<usize>,
    pub(super) schema: SchemaRef,
    pub(super) identity: Identity,
}

impl Layout {
    /// Rows that were read from the target, as they would be written to it.
    pub(super) fn restored(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let column =
            |field: &FieldRef| cast_exactly(rows.column(rows.schema().index_of(field.name())?), field.data_type());
        Ok(RecordBatch::try_new(
            Arc::clone(&self.schema),
            self.schema.fields().iter().map(column).collect::<Result<_, _>>()?,
        )?)
    }
}

impl Mapped {
    pub(super) fn id(&self) -> Option<usize> {
        if let Value::Column(id, _) = self.value { Some(id) } else { None }
    }

    fn is_stable(&self) -> bool {
        !matches!(&self.value, Value::Computed(compiled) if !compiled.is_stable)
    }
}

/// What is the same for the same transform.
pub(super) fn recipe(transform: Option<&Transform>, is_merged: bool) -> String {
    let flags = [is_merged, transform.is_some_and(|transform| transform.deletes_softly)].map(|flag| flag.to_string());
    let key =
        transform.and_then(|transform| transform.key.as_ref()).into_iter().flatten().map(|name| name.to_lowercase());
    digest(
        &flags
            .into_iter()
            .chain(key)
            .chain(transform.into_iter().flat_map(|transform| transform.words.clone()))
            .collect::<Vec<_>>(),
    )
}

impl Mapping {
    pub(super) fn new(
        plan: &Plan,
        rule: &Rule,
        source: &TableName,
        schema: &TableSchema,
        is_merged: bool,
    ) -> Result<Self> {
        let plain = Transform { items: vec![Item::All], ..Transform::default() };
        let transform = rule.transform_of(source).unwrap_or(&plain);
        let options =
            plan.source.clone().with_tinyint1_as_boolean(rule.options.tinyint1_as_boolean).with_time_as_time64(false);
        let mut mapping = Self {
            source: source.clone(),
            columns: Vec::new(),
            key: Vec::new(),
            indexes: Vec::new(),
            comment: transform
                .comment
                .clone()
                .unwrap_or_else(|| if rule.options.keeps_comments { schema.comment.clone() } else { String::new() }),
            collation: schema.collation.clone(),
            filter: None,
            compiler: Compiler::new(source, options.clone(), &rule.options.time_zone),
            deletes_softly: transform.deletes_softly,
            keeps_rows_apart: true,
            recipe: recipe(rule.transform_of(source), is_merged),
            reading: (!plan.destination.traits().is_mysql).then_some(options),
        };
        let placed = |key: &'static str| {
            move |error: Error| match transform.line {
                Some(line) => Error::Pipeline { line, problem: format!("'{key}' of the transform: {error}") },
                None => error,
            }
        };
        transform
            .items
            .iter()
            .try_for_each(|item| mapping.add(item, (schema, transform), plan))
            .map_err(placed("projection"))?;
        let filter = transform
            .filter
            .as_ref()
            .map(|filter| mapping.compiler.compile(filter, &transform.items, (schema, transform), &plan.state));
        mapping.filter = filter.transpose().map_err(placed("filter"))?;
        if mapping
            .filter
            .as_ref()
            .is_some_and(|filter| !matches!(filter.field.data_type(), DataType::Boolean | DataType::Null))
        {
            return Err(placed("filter")(mapping.refusal("its filter is not true or false")));
        }
        if is_merged {
            mapping.add_shard_columns()?;
        }
        mapping.choose_key(schema, transform, is_merged).map_err(placed("primary-keys"))?;

        for Mapped { column, .. } in &mut mapping.columns {
            let is_key = mapping.key.iter().any(|part| part.name == column.name);
            column.comment.truncate(if rule.options.keeps_comments { column.comment.len() } else { 0 });
            // Such a default may name a column that is left out, or stand in the way of renaming one.
            column.default.take_if(|default| matches!(default, ColumnDefault::Expression(sql) if sql.contains('`')));
            // A shard may lack a column, and outside MySQL a zero date is NULL.
            column.nullable = !is_key
                && (column.nullable || is_merged || (mapping.reading.is_some() && column.column_type.has_date()));
            if is_merged || column.is_generated() {
                (column.default, column.extra) = (None, String::new());
            }
        }
        mapping.indexes = schema
            .indexes
            .iter()
            .filter_map(|index| mapping.index(index))
            .filter(|index| index.columns != mapping.key)
            .collect();
        // A row that the source no longer has, or that another shard has, may take the values of a unique index.
        let may_clash = is_merged || transform.deletes_softly || !rule.policy.allows(ChangeKind::TruncateTable);
        mapping.indexes.iter_mut().for_each(|index| index.unique &= !may_clash);
        Ok(mapping)
    }

    fn refusal(&self, reason: impl Into<String>) -> Error {
        Error::refused(format!("copy {}", self.source.quoted()), reason)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|mapped| same_name(&mapped.column.name, name))
    }

    fn add(&mut self, item: &Item, (schema, transform): (&TableSchema, &Transform), plan: &Plan) -> Result<()> {
        let copy = |id: usize, name: Option<&String>| {
            let source = schema.column(id)?;
            let mut column = source.ungarbled();
            column.name = name.unwrap_or(&column.name).clone();
            self.reading.iter().for_each(|options| column.column_type = column.as_read(options));
            Some(Mapped {
                column,
                value: Value::Column(id, Box::new(source.definition.clone())),
                fill: source.fill.clone(),
            })
        };
        let (added, place): (Vec<Mapped>, _) = match item {
            Item::All => (schema.columns.iter().filter_map(|column| copy(column.id, None)).collect(), &None),
            Item::Named { name, value, place } => {
                let input = if let ast::Expr::Identifier(word) = value.as_ref() {
                    Input::named(&word.value, schema, transform)
                } else {
                    None
                };
                let copied = if let Some(Input::Column(id, _)) = input { copy(id, Some(name)) } else { None };
                (vec![copied.map_or_else(|| self.computed(name, value, (schema, transform), plan), Ok)?], place)
            }
        };
        for mapped in added {
            let replaced = self.position(&mapped.column.name).inspect(|position| drop(self.columns.remove(*position)));
            let position = match place {
                None => replaced.unwrap_or(self.columns.len()),
                Some(Place::First) => 0,
                Some(Place::After(name)) => {
                    self.position(name)
                        .ok_or_else(|| Error::not_found("column", name, format!(" in {}", self.source.quoted())))?
                        + 1
                }
            };
            self.columns.insert(position, mapped);
        }
        Ok(())
    }

    fn computed(
        &mut self,
        name: &str,
        value: &ast::Expr,
        table: (&TableSchema, &Transform),
        plan: &Plan,
    ) -> Result<Mapped> {
        let compiled = self.compiler.compile(value, &[], table, &plan.state)?;
        let column = declaration_for(&compiled.field, false)
            .and_then(|declared| column_of_type(name, &declared, &plan.source.for_copies()));
        let unfit =
            || self.refusal(format!("no column can hold `{name}`, which is {}; cast it", compiled.field.data_type()));
        Ok(Mapped {
            column: column.ok_or_else(unfit)?,
            value: Value::Computed(Box::new(compiled)),
            fill: Fill::Unknown,
        })
    }

    fn typed(&self, name: &str, data_type: &str) -> Result<MySqlColumn> {
        column_of_type(name, data_type, &MySqlOptions::new("", ""))
            .ok_or_else(|| self.refusal(format!("`{name}` is no name for a column")))
    }

    fn add_shard_columns(&mut self) -> Result<()> {
        for (position, (name, value)) in
            SHARD_COLUMNS.into_iter().zip([self.source.database.clone(), self.source.table.clone()]).enumerate()
        {
            if self.position(name).is_some() {
                return Err(self.refusal(format!(
                    "it has a column `{name}` of its own, which a merged table needs; rename it in a projection"
                )));
            }
            let column = self.typed(name, "VARCHAR(64) COLLATE utf8mb4_bin")?;
            self.columns.insert(position, Mapped { column, value: Value::Constant(value), fill: Fill::Unknown });
        }
        Ok(())
    }

    fn choose_key(&mut self, schema: &TableSchema, transform: &Transform, is_merged: bool) -> Result<()> {
        let parts = |ids: &[usize]| {
            schema
                .indexes
                .iter()
                .find(|index| index.unique && index.columns().as_deref() == Some(ids))
                .and_then(|index| self.parts(index))
        };
        let own = |id: &usize| {
            let name = &schema.column(*id)?.definition.name;
            let mapped = self
                .columns
                .iter()
                .find(|mapped| mapped.id() == Some(*id))
                .or(self.position(name).map(|position| &self.columns[position]));
            Some(IndexColumn::whole(&mapped?.column.name))
        };
        let shard = SHARD_COLUMNS.into_iter().filter(|_| is_merged && !schema.key.is_empty()).map(IndexColumn::whole);
        let natural = parts(&schema.key)
            .or_else(|| schema.key.iter().map(own).collect())
            .map(|own| shard.chain(own).collect::<Vec<_>>());
        let stated = |name: &String| {
            let missing = || {
                Error::not_found(
                    "column",
                    name,
                    format!(" in the copy of {}, whose key names it", self.source.quoted()),
                )
            };
            Ok(IndexColumn::whole(&self.columns[self.position(name).ok_or_else(missing)?].column.name))
        };
        let key = match &transform.key {
            Some(names) => names.iter().map(stated).collect::<Result<_>>()?,
            None => natural.clone().ok_or_else(|| {
                self.refusal("its projection leaves out a column of its key; add that, or state 'primary-keys'")
            })?,
        };
        let has = |part: &IndexColumn| key.iter().any(|own: &IndexColumn| own.name == part.name);
        self.keeps_rows_apart =
            natural.is_some_and(|natural| natural.is_empty() == key.is_empty() && natural.iter().all(has));
        for position in 0..self.columns.len() {
            let (mapped, part) =
                (&self.columns[position], key.iter().find(|part| part.name == self.columns[position].column.name));
            if !mapped.is_stable() && (key.is_empty() || part.is_some()) {
                return Err(self.refusal(format!(
                    "a change could not find its row by `{}`, whose value varies; use a key without it",
                    mapped.column.name
                )));
            }
            if part.is_some_and(|part| part.prefix.is_none()) && mapped.column.is_long() {
                let short = if mapped.column.charset().is_some() {
                    "VARCHAR(255) COLLATE utf8mb4_0900_bin"
                } else {
                    "VARBINARY(255)"
                };
                self.columns[position].column = self.typed(&mapped.column.name, short)?;
            }
        }
        if key.is_empty() && (self.deletes_softly || self.filter.as_ref().is_some_and(|filter| !filter.is_stable)) {
            return Err(self.refusal("its transform needs a key to find rows by; state 'primary-keys'"));
        }
        self.key = key;
        Ok(())
    }

    /// `None` unless each of its columns is copied as it is.
    fn parts(&self, index: &Index) -> Option<Vec<IndexColumn>> {
        let copy = |id: usize| self.columns.iter().find(|mapped| mapped.id() == Some(id));
        index
            .parts
            .iter()
            .map(|part| {
                Some(IndexColumn {
                    name: copy(part.column?)?.column.name.clone(),
                    prefix: part.prefix,
                    descending: part.descending,
                })
            })
            .collect()
    }

    fn index(&self, index: &Index) -> Option<TargetIndex> {
        let name = if index.is_primary() { "source_key".to_owned() } else { index.name.clone() };
        if index.is_primary() && self.columns.iter().any(|mapped| matches!(mapped.value, Value::Constant(_))) {
            return None;
        }
        Some(TargetIndex {
            name,
            unique: index.unique && !index.is_primary(),
            method: index.method.clone(),
            columns: self.parts(index)?,
        })
    }

    /// Whether an expression reads the column of this id.
    pub(super) fn computes_from(&self, id: usize) -> bool {
        self.compiler.inputs.iter().any(|input| matches!(input, Input::Column(read, _) if *read == id))
    }

    pub(super) fn shape(&self, name: TableName) -> Shape {
        let columns = self.columns.iter().map(|mapped| mapped.column.clone()).collect();
        Shape { name, columns, key: self.key.clone(), comment: self.comment.clone(), collation: self.collation.clone() }
    }

    /// A column that the target lacks is left out.
    pub(super) fn layout(&self, shape: &Arc<Shape>) -> Layout {
        let placed = self
            .columns
            .iter()
            .enumerate()
            .filter_map(|(index, mapped)| Some((shape.position(&mapped.column.name)?, index)));
        let mut placed: Vec<(usize, usize)> = placed.collect();
        placed.sort_unstable();
        let fields: Vec<_> =
            placed.iter().map(|(position, _)| shape.columns[*position].field().with_nullable(true)).collect();
        let key = shape
            .key
            .iter()
            .filter_map(|part| fields.iter().position(|field| same_name(field.name(), &part.name)))
            .collect();
        let (columns, schema) = (placed.into_iter().map(|(_, index)| index).collect(), Arc::new(Schema::new(fields)));
        Layout { shape: Arc::clone(shape), columns, schema, identity: Identity { key, group: None } }
    }

    /// The changes for the target, and the time of each if that is known.
    pub(super) fn apply(
        &self,
        changes: &Changes,
        layout: &Layout,
    ) -> Result<(RecordBatch, Vec<RowKind>, Option<ArrayRef>)> {
        let (mut input, mut filtered) = (self.compiler.input(changes)?, None);
        if let Some(filter) = &self.filter {
            let passes =
                cast_exactly(&filter.expr.evaluate(&input)?.into_array(input.num_rows())?, &DataType::Boolean)?;
            // A filter on the clock may have let the row in, and would keep its retraction out.
            let is_forced =
                |kind: &RowKind| !filter.is_stable && !kind.adds() && !self.compiler.inputs.contains(&Input::Kind);
            let kept: Vec<bool> = passes
                .as_boolean()
                .iter()
                .zip(&changes.kinds)
                .map(|(passes, kind)| passes == Some(true) || is_forced(kind))
                .collect();
            let mut whole = changes.clone();
            for (row, kind) in whole.kinds.iter_mut().enumerate() {
                match kind {
                    RowKind::UpdateBefore if kept.get(row + 1) != Some(&true) => *kind = RowKind::Delete,
                    RowKind::UpdateAfter if row == 0 || !kept[row - 1] => *kind = RowKind::Insert,
                    _ => {}
                }
            }
            (filtered, input) = (Some(whole.only(&kept)?), filter_record_batch(&input, &BooleanArray::from(kept))?);
        }
        let changes = filtered.as_ref().unwrap_or(changes);
        let arrays = layout
            .columns
            .iter()
            .zip(layout.schema.fields())
            .map(|(index, field)| self.values(&self.columns[*index], changes, &input, field.data_type()));
        let mut batch = RecordBatch::try_new(Arc::clone(&layout.schema), arrays.collect::<Result<_>>()?)?;
        // Only a MySQL target has no `reading`.
        if self.reading.is_none() && self.compiler.inputs.contains(&Input::Time { in_milliseconds: false }) {
            batch = clamp_operation_times(&batch)?;
        }
        if let Some(field) = layout.identity.key.iter().find(|field| batch.column(**field).null_count() > 0) {
            let problem = "it is part of the target's key, and a row has NULL or a zero date in it".to_owned();
            return Err(Error::Column {
                table: self.source.quoted(),
                column: layout.schema.field(*field).name().clone(),
                problem,
            });
        }
        let kind =
            |kind: &RowKind| if self.deletes_softly && *kind == RowKind::Delete { RowKind::Insert } else { *kind };
        Ok((batch, changes.kinds.iter().map(kind).collect(), changes.micros.clone()))
    }

    fn values(&self, mapped: &Mapped, changes: &Changes, input: &RecordBatch, to: &DataType) -> Result<ArrayRef> {
        let problem = |problem: String| Error::Column {
            table: self.source.quoted(),
            column: mapped.column.name.clone(),
            problem,
        };
        let array = match (&mapped.value, &self.reading) {
            (Value::Column(id, source), None) => column_of(&self.source, source, changes, *id)?,
            (Value::Column(id, source), Some(options)) => {
                let array = read_as(&self.source, source, changes, *id, &source.column_type.arrow(), options)?;
                let mut numbers = array
                    .as_primitive_opt::<Int8Type>()
                    .filter(|_| *to == DataType::Boolean)
                    .into_iter()
                    .flatten()
                    .flatten();
                if let Some(number) = numbers.find(|number| !matches!(number, 0 | 1)) {
                    return Err(problem(format!(
                        "a boolean cannot hold {number}; correct the row, or set 'treat-tinyint1-as-boolean.enabled' (in a pipeline) or 'catalog.table.treat-tinyint1-as-boolean' (in a catalog) to false"
                    )));
                }
                array
            }
            (Value::Constant(text), _) => {
                ScalarValue::Utf8View(Some(text.clone())).to_array_of_size(input.num_rows())?
            }
            (Value::Computed(compiled), _) => compiled
                .expr
                .evaluate(input)
                .and_then(|value| value.into_array(input.num_rows()))
                .map_err(|error| problem(error.strip_backtrace()))?,
        };
        cast_exactly(&array, to).map_err(|error| problem(error.to_string()))
    }
}
