//! Reads some fields of a source from the live copies of its shards.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;

use super::catalog::{LiveTables, version_of};
use super::keeper::Versions;
use super::segment::MAX_ROWS;
use super::version::Version;
use crate::error::{Error, Result};
use crate::scan::{Binding, Shard, Source};
use crate::types::{ColumnType, TableName, readable, widens_to};

#[derive(Debug)]
pub(crate) struct Reader {
    pub(super) live: Arc<LiveTables>,
    pub(super) source: Arc<Source>,
    pub(super) tables: Arc<[TableName]>,
    fields: Vec<usize>,
    pub(super) schema: SchemaRef,
}

impl Reader {
    pub(crate) fn new(live: &Arc<LiveTables>, source: &Arc<Source>, fields: Vec<usize>) -> Result<Self> {
        Ok(Self {
            live: Arc::clone(live),
            source: Arc::clone(source),
            tables: source.shards.iter().map(|shard| shard.table.table_name()).collect(),
            schema: Arc::new(source.schema.project(&fields)?),
            fields,
        })
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.live.size(&self.tables).is_some()
    }

    pub(crate) async fn load(&self) -> Result<()> {
        let versions = self.live.versions(self.tables.to_vec()).await?;
        self.tables.iter().try_for_each(|name| version_of(&versions, name).map(drop))
    }

    /// At least the rows that have these values in these fields now.
    pub(crate) async fn find(&self, key: &[usize], values: &[ArrayRef]) -> Result<Vec<RecordBatch>> {
        self.find_in(&self.live.versions(self.tables.to_vec()).await?, key, values)
    }

    pub(super) fn find_in(&self, versions: &Versions, key: &[usize], values: &[ArrayRef]) -> Result<Vec<RecordBatch>> {
        let mut batches = Vec::new();
        for (shard, name) in self.source.shards.iter().zip(self.tables.iter()) {
            let version = version_of(versions, name)?;
            let (mut sought, columns) = (Vec::new(), self.columns(shard, version)?);
            for (field, values) in key.iter().zip(values).filter(|(field, _)| shard.column_of(**field).is_some()) {
                let column = self.column(shard, version, *field)?;
                let stored = version.schema.columns[column].definition.column_type.arrow();
                // A value of any other kind is not stored as it reads, and a float has two zeros.
                if widens_to(&stored, values.data_type())
                    && !stored.is_floating()
                    && version.schema.columns[column].definition.column_type != ColumnType::Geometry
                {
                    sought.push((column, cast(values, &stored)?));
                }
            }
            if sought.is_empty() {
                for slot in 0..version.slots.len() {
                    batches.extend(self.read(shard, version, slot)?);
                }
                continue;
            }
            let (key, values): (Vec<_>, Vec<_>) = sought.into_iter().unzip();
            for places in version.find(&key, &values, false)?.chunks(MAX_ROWS) {
                batches.push(self.batch(shard, version, &columns, version.take(&columns, places)?, places.len())?);
            }
        }
        Ok(batches)
    }

    pub(super) fn read(&self, shard: &Shard, version: &Version, slot: usize) -> Result<Vec<RecordBatch>> {
        let Some(segment) = &version.slots[slot] else { return Ok(Vec::new()) };
        let columns = self.columns(shard, version)?;
        segment
            .read(&columns, false)?
            .into_iter()
            .map(|(arrays, rows)| self.batch(shard, version, &columns, arrays, rows))
            .collect()
    }

    /// The position in the copy of each field that is a column.
    fn columns(&self, shard: &Shard, version: &Version) -> Result<Vec<usize>> {
        self.fields
            .iter()
            .filter(|field| shard.column_of(**field).is_some())
            .map(|field| self.column(shard, version, *field))
            .collect()
    }

    /// The table may have been altered since the query was planned.
    fn column(&self, shard: &Shard, version: &Version, field: usize) -> Result<usize> {
        let (position, name) = (shard.column_of(field).unwrap_or(0), self.source.schema.field(field).name());
        let planned = &shard.table.columns[position];
        let is_named = |column: &usize| {
            version.schema.columns.get(*column).is_some_and(|column| column.definition.name == planned.name)
        };
        let fits = |column: &usize| {
            let stored = &version.schema.columns[*column].definition.column_type;
            let is_by_option = matches!(
                (&planned.column_type, stored),
                (ColumnType::Flag, ColumnType::Integer { bits: 8, unsigned: false })
                    | (ColumnType::Time { .. }, ColumnType::Time { .. })
            );
            let is_binary_text = planned.is_binary_text() && matches!(stored, ColumnType::Binary { .. });
            is_by_option || is_binary_text || widens_to(&stored.arrow(), self.source.schema.field(field).data_type())
        };
        Some(position).filter(is_named).or_else(|| version.schema.named(name)).filter(fits).ok_or_else(|| {
            Error::Column {
                table: shard.table.quoted(),
                column: name.clone(),
                problem: "it has been altered since the query was planned; run the query again".to_owned(),
            }
        })
    }

    fn batch(
        &self,
        shard: &Shard,
        version: &Version,
        columns: &[usize],
        arrays: Vec<ArrayRef>,
        rows: usize,
    ) -> Result<RecordBatch> {
        let (mut stored, mut output) = (columns.iter().zip(arrays), Vec::with_capacity(self.fields.len()));
        for (index, field) in self.fields.iter().zip(self.schema.fields()) {
            if let Binding::Constant(value) = &shard.bindings[*index] {
                output.push(value.to_array_of_size(rows)?);
            } else if let Some((column, array)) = stored.next() {
                let column = &version.schema.columns[*column].definition;
                output.push(
                    readable(&column.column_type, &array, field.data_type(), self.source.client.options()).map_err(
                        |problem| Error::Column {
                            table: shard.table.quoted(),
                            column: column.name.clone(),
                            problem: problem.into(),
                        },
                    )?,
                );
            }
        }
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            output,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?)
    }
}
