//! A Delta table with changes that are not committed yet.
//!
//! Rows are changed by writing their file anew. To know which files those are, each has the range of its keys.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array};
use datafusion::arrow::compute::{filter_record_batch, max, min};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Int64Type, Schema, SchemaRef};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::arrow::{ArrowWriter, ProjectionMask};
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake_core::{DeltaTable, DeltaTableError};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde_json::{Value, json};
use uuid::Uuid;

use super::Delta;
use super::schema::{self, KEY, WRITER_FEATURES};
use super::sought::Sought;
use crate::catalog::SHARD_COLUMNS;
use crate::error::{Error, Result};
use crate::sync::sink::SCAN_BATCH_ROWS;
use crate::types::{TableName, cast_exactly, comparable_rows};

/// Each change to a row writes its file again, so files are kept small.
const MAX_FILE_ROWS: usize = 131_072;
const MAX_FILE_BYTES: usize = 64 << 20;
/// More files than this, of under an eighth of the size, are joined.
const MAX_SMALL_FILES: usize = 8;

pub(super) struct Staged {
    pub(super) delta: Delta,
    pub(super) name: TableName,
    /// As it is committed.
    pub(super) table: DeltaTable,
    /// The log file of that version. It differs in a table that was deleted and created again.
    pub(super) commit_file: Option<ObjectMeta>,
    pub(super) schema: SchemaRef,
    /// The JSON of its `metaData`, without the schema.
    pub(super) metadata: Value,
    pub(super) is_redefined: bool,
    has_features: bool,
    files: Vec<File>,
    removed: Vec<Value>,
}

struct File {
    path: Path,
    rows: usize,
    bytes: usize,
    /// The action that commits it if it `is_new`, or else the one that removes it.
    action: Value,
    is_new: bool,
    /// For some lists of columns, the least and the greatest of their values as bytes.
    ranges: HashMap<Vec<String>, RangeInclusive<Vec<u8>>>,
    /// The shards that have rows in it, once it has been read for that.
    shards: Option<HashSet<TableName>>,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn named(batch: &RecordBatch, columns: &[String]) -> Vec<ArrayRef> {
    columns.iter().filter_map(|name| batch.column_by_name(name)).cloned().collect()
}

fn range(batches: &[RecordBatch], columns: &[String]) -> Result<RangeInclusive<Vec<u8>>> {
    let all = batches.iter().map(|batch| comparable_rows(&named(batch, columns))).collect::<Result<Vec<_>, _>>()?;
    let rows = || all.iter().flatten().map(|row| row.data());
    Ok(rows().min().unwrap_or_default().to_vec()..=rows().max().unwrap_or_default().to_vec())
}

fn key_in(metadata: &Value) -> Vec<String> {
    metadata["configuration"][KEY].as_str().and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
}

/// The range of a key of integers, from a file's statistics. Without it the file must be read to know it.
fn stated_range(statistics: &str, schema: &Schema, key: &[String]) -> Option<RangeInclusive<Vec<u8>>> {
    let statistics: Value = serde_json::from_str(statistics).ok().filter(|_| !key.is_empty())?;
    let ends = |name: &String| {
        let field = schema
            .field_with_name(name)
            .ok()
            .filter(|field| field.data_type().is_integer() && statistics["nullCount"][name] == 0)?;
        let ends = vec![statistics["minValues"][name].as_i64()?, statistics["maxValues"][name].as_i64()?];
        Some((name.clone(), cast_exactly(&(Arc::new(Int64Array::from(ends)) as _), field.data_type()).ok()?))
    };
    range(&[RecordBatch::try_from_iter(key.iter().map(ends).collect::<Option<Vec<_>>>()?).ok()?], key).ok()
}

impl Staged {
    pub(super) fn create(delta: &Delta, name: &TableName, table: DeltaTable, schema: Schema) -> Self {
        let metadata = json!({
            "id": Uuid::new_v4().to_string(), "name": name.table, "format": {"provider": "parquet", "options": {}}, "partitionColumns": [], "configuration": {}, "createdTime": now(),
        });
        let (delta, name, schema) = (delta.clone(), name.clone(), Arc::new(schema));
        Self {
            delta,
            name,
            table,
            commit_file: None,
            schema,
            metadata,
            is_redefined: true,
            has_features: false,
            files: Vec::new(),
            removed: Vec::new(),
        }
    }

    /// The table must exist.
    pub(super) fn open(delta: &Delta, name: &TableName, table: DeltaTable) -> Result<Self> {
        let state = table.snapshot().map_err(|error| delta.failure(error))?;
        let (schema, metadata, protocol): (Schema, _, _) =
            (state.schema().as_ref().try_into_arrow()?, json!(state.metadata()), json!(state.protocol()));
        let is_plain = |feature: &Value| feature.as_str().is_some_and(|name| WRITER_FEATURES.contains(&name));
        let features = protocol["writerFeatures"].as_array().cloned().unwrap_or_default();
        let has_other_features =
            !matches!(protocol["minWriterVersion"].as_u64(), Some(1 | 2 | 7)) || !features.iter().all(is_plain);
        if has_other_features
            || metadata["partitionColumns"] != json!([])
            || !schema.fields().iter().all(|field| schema::is_known(field))
        {
            let reason = "it has partitions, nested columns, or a feature such as deletion vectors; let the job create a table of its own";
            return Err(Error::refused(format!("write to the Delta table {}", name.quoted()), reason));
        }
        let (log, key) = (state.log_data(), key_in(&metadata));
        let files = log.iter().map(|file| File {
            path: file.object_store_path(),
            rows: file.num_records().unwrap_or(MAX_FILE_ROWS),
            bytes: file.size() as usize,
            action: json!(file.remove_action(true)),
            is_new: false,
            shards: None,
            ranges: file
                .stats()
                .and_then(|stats| stated_range(&stats, &schema, &key))
                .map(|range| (key.clone(), range))
                .into_iter()
                .collect(),
        });
        let files = files.collect();
        let has_features = WRITER_FEATURES.iter().all(|name| features.contains(&json!(name)));
        Ok(Self { metadata, is_redefined: false, has_features, files, ..Self::create(delta, name, table, schema) })
    }

    /// Copies what an earlier version of the table has learned by reading its files.
    pub(super) fn inherit_file_cache(&mut self, previous: &Self) {
        if self.schema != previous.schema {
            return;
        }
        let known: HashMap<&Path, &File> = previous.files.iter().map(|file| (&file.path, file)).collect();
        for file in &mut self.files {
            if let Some(known) = known.get(&file.path) {
                file.ranges.extend(known.ranges.clone());
                file.shards.clone_from(&known.shards);
            }
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.is_redefined || !self.removed.is_empty() || self.files.iter().any(|file| file.is_new)
    }

    pub(super) fn has_rows(&self) -> bool {
        self.files.iter().any(|file| file.rows > 0)
    }

    pub(super) async fn has_shard(&mut self, shard: &TableName) -> Result<bool> {
        let contains_shard = |file: &File| file.shards.as_ref().is_some_and(|shards| shards.contains(shard));
        if self.files.iter().any(contains_shard) {
            return Ok(true);
        }
        let fields: Fields = SHARD_COLUMNS.iter().map(|name| Field::new(*name, DataType::Utf8, true)).collect();
        for index in (0..self.files.len()).rev() {
            if self.files[index].shards.is_some() {
                continue;
            }
            let mut shards = HashSet::new();
            for batch in self.read(&self.files[index].path, &fields).await? {
                let [databases, tables] = [0, 1].map(|field| batch.column(field).as_string::<i32>());
                let names: HashSet<_> = databases.iter().zip(tables).collect();
                shards
                    .extend(names.into_iter().filter_map(|(database, table)| Some(TableName::new(database?, table?))));
            }
            self.files[index].shards = Some(shards);
            if contains_shard(&self.files[index]) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn get_paths(&self) -> HashSet<Path> {
        self.files.iter().map(|file| file.path.clone()).collect()
    }

    /// Replaces the table's files with these. They count as committed, so they are never deleted from the store.
    pub(super) fn set_files(&mut self, paths: &[Path]) {
        let to_file = |path: &Path| File {
            path: path.clone(),
            rows: MAX_FILE_ROWS,
            bytes: MAX_FILE_BYTES,
            action: Value::Null,
            is_new: false,
            ranges: HashMap::new(),
            shards: None,
        };
        self.files = paths.iter().map(to_file).collect();
    }

    pub(super) async fn remove_files(&mut self, paths: &HashSet<Path>) -> Result<()> {
        for file in self.files.extract_if(.., |file| paths.contains(&file.path)).collect::<Vec<_>>() {
            self.discard(file).await?;
        }
        Ok(())
    }

    pub(super) fn scan(&self, fields: Fields) -> impl Stream<Item = Result<RecordBatch>> + Send + '_ {
        let read_file = move |index: usize| {
            let fields = fields.clone();
            async move { self.read(&self.files[index].path, &fields).await }
        };
        let files = stream::iter(0..self.files.len()).then(read_file);
        files.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten()
    }

    pub(super) fn key(&self) -> Vec<String> {
        key_in(&self.metadata)
    }

    pub(super) fn set_key(&mut self, key: impl Iterator<Item = String>) {
        self.metadata["configuration"][KEY] = json!(json!(key.collect::<Vec<_>>()).to_string());
    }

    /// The rows in these fields of the table. A column that they lack is NULL.
    pub(super) fn conformed(&self, rows: &RecordBatch, fields: &Fields) -> Result<RecordBatch> {
        let column = |field: &Arc<Field>| {
            let problem =
                |problem: String| Error::Column { table: self.name.quoted(), column: field.name().clone(), problem };
            let array = rows.column_by_name(field.name()).map_or_else(
                || Ok(new_null_array(field.data_type(), rows.num_rows())),
                |array| cast_exactly(array, field.data_type()),
            );
            let array = array.map_err(|error| problem(error.to_string()))?;
            if field.is_nullable() || array.null_count() == 0 {
                Ok(array)
            } else {
                Err(problem("it cannot be NULL".to_owned()))
            }
        };
        Ok(RecordBatch::try_new(
            Arc::new(Schema::new(fields.clone())),
            fields.iter().map(column).collect::<Result<_>>()?,
        )?)
    }

    /// The table's fields of these names, in their order.
    pub(super) fn fields<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<Fields> {
        Ok(names
            .map(|name| self.schema.field_with_name(name).map(|field| field.clone().with_nullable(true)))
            .collect::<Result<_, _>>()?)
    }

    pub(super) async fn read(&self, path: &Path, fields: &Fields) -> Result<Vec<RecordBatch>> {
        let bytes = match async { self.table.object_store().get(path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => {
                return Err(Error::target_changed(format!("the file {path} of {} is missing", self.name.quoted())));
            }
            bytes => bytes.map_err(|error| self.delta.failure(error))?,
        };
        let reading = async {
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes)?;
            let wanted =
                reader.schema().fields().iter().enumerate().filter(|(_, field)| fields.find(field.name()).is_some());
            let columns = ProjectionMask::roots(reader.parquet_schema(), wanted.map(|(index, _)| index));
            Ok::<_, DeltaTableError>(
                reader
                    .with_projection(columns)
                    .with_batch_size(SCAN_BATCH_ROWS)
                    .build()?
                    .collect::<Result<Vec<_>, _>>()?,
            )
        };
        reading
            .await
            .map_err(|error| self.delta.failure(error))?
            .iter()
            .map(|rows| self.conformed(rows, fields))
            .collect()
    }

    /// The rows must have the table's schema.
    pub(super) async fn append(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        for batch in batches {
            let row_bytes = batch.get_array_memory_size() / batch.num_rows().max(1);
            for start in (0..batch.num_rows()).step_by(8_192) {
                let count = 8_192.min(batch.num_rows() - start);
                group.push(batch.slice(start, count));
                (rows, bytes) = (rows + count, bytes + count * row_bytes);
                if rows >= MAX_FILE_ROWS || bytes >= MAX_FILE_BYTES {
                    self.write_file(&std::mem::take(&mut group)).await?;
                    (rows, bytes) = (0, 0);
                }
            }
        }
        if group.is_empty() { Ok(()) } else { self.write_file(&group).await }
    }

    async fn write_file(&mut self, batches: &[RecordBatch]) -> Result<()> {
        let (name, rows, key) = (
            format!("part-{}.snappy.parquet", Uuid::new_v4()),
            batches.iter().map(RecordBatch::num_rows).sum(),
            self.key(),
        );
        let writing = async {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(Vec::new(), Arc::clone(&self.schema), Some(properties))?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            let file = writer.into_inner()?;
            let bytes = file.len();
            self.table.object_store().put(&Path::from(name.as_str()), file.into()).await?;
            Ok::<_, DeltaTableError>(bytes)
        };
        let (bytes, mut statistics) =
            (writing.await.map_err(|error| self.delta.failure(error))?, json!({"numRecords": rows}));
        // Readers skip files by these.
        for field in self.schema.fields().iter().filter(|field| field.data_type().is_integer()) {
            let columns = batches
                .iter()
                .filter_map(|batch| batch.column_by_name(field.name()))
                .map(|column| cast_exactly(column, &DataType::Int64));
            let columns = columns.collect::<Result<Vec<_>, _>>()?;
            let numbers = || columns.iter().map(|column| column.as_primitive::<Int64Type>());
            if let Some((least, greatest)) = numbers().filter_map(min).min().zip(numbers().filter_map(max).max()) {
                (statistics["minValues"][field.name()], statistics["maxValues"][field.name()]) =
                    (json!(least), json!(greatest));
            }
            statistics["nullCount"][field.name()] =
                json!(columns.iter().map(|column| column.null_count()).sum::<usize>());
        }
        let action = json!({"path": name, "partitionValues": {}, "size": bytes, "modificationTime": now(), "dataChange": true, "stats": statistics.to_string()});
        let ranges = (!key.is_empty())
            .then(|| range(batches, &key).map(|range| (key, range)))
            .transpose()?
            .into_iter()
            .collect();
        self.files.push(File { path: Path::from(name), rows, bytes, action, is_new: true, ranges, shards: None });
        Ok(())
    }

    async fn discard(&mut self, mut file: File) -> Result<()> {
        if file.is_new {
            return self.table.object_store().delete(&file.path).await.map_err(|error| self.delta.failure(error));
        }
        file.action["deletionTimestamp"] = json!(now());
        self.removed.push(file.action);
        Ok(())
    }

    /// For each file that has some of the rows, its place and which they are.
    async fn find(&mut self, sought: &mut Sought) -> Result<Vec<(usize, Vec<BooleanArray>)>> {
        let (fields, mut found) = (self.fields(sought.columns.iter())?, Vec::new());
        for place in 0..self.files.len() {
            if !sought.may_be_in(self.files[place].ranges.get(&sought.columns)) {
                continue;
            }
            let (batches, mut masks) = (self.read(&self.files[place].path, &fields).await?, Vec::new());
            if !self.files[place].ranges.contains_key(&sought.columns) {
                self.files[place].ranges.insert(sought.columns.clone(), range(&batches, &sought.columns)?);
            }
            for batch in &batches {
                masks.push(
                    comparable_rows(batch.columns())?
                        .iter()
                        .map(|row| Some(sought.takes(row.data())))
                        .collect::<BooleanArray>(),
                );
            }
            found.extend(masks.iter().any(|mask| mask.true_count() > 0).then_some((place, masks)));
        }
        Ok(found)
    }

    pub(super) async fn matching(&mut self, mut sought: Sought, limit: usize) -> Result<Vec<RecordBatch>> {
        let mut found: Vec<RecordBatch> = Vec::new();
        for (place, masks) in self.find(&mut sought).await? {
            for (rows, mask) in self.read(&self.files[place].path, self.schema.fields()).await?.iter().zip(&masks) {
                found.extend(Some(filter_record_batch(rows, mask)?).filter(|rows| rows.num_rows() > 0));
            }
            if found.iter().map(RecordBatch::num_rows).sum::<usize>() >= limit {
                break;
            }
        }
        Ok(found)
    }

    pub(super) async fn delete(&mut self, sought: &mut Sought) -> Result<()> {
        for (place, masks) in self.find(sought).await?.into_iter().rev() {
            let file = self.files.remove(place);
            let kept = |(rows, mask): (&RecordBatch, &BooleanArray)| {
                filter_record_batch(rows, &BooleanArray::new(!mask.values(), None))
            };
            let kept = self
                .read(&file.path, self.schema.fields())
                .await?
                .iter()
                .zip(&masks)
                .map(kept)
                .collect::<Result<_, _>>()?;
            self.append(kept).await?;
            self.discard(file).await?;
        }
        Ok(())
    }

    pub(super) async fn join_small_files(&mut self) -> Result<()> {
        let is_small = |file: &File| file.rows < MAX_FILE_ROWS / 8 && file.bytes < MAX_FILE_BYTES / 64;
        if self.files.iter().filter(|file| is_small(file)).count() <= MAX_SMALL_FILES {
            return Ok(());
        }
        let mut rows = Vec::new();
        for file in self.files.extract_if(.., |file| is_small(file)).take(8 * MAX_SMALL_FILES).collect::<Vec<_>>() {
            rows.extend(self.read(&file.path, self.schema.fields()).await?);
            self.discard(file).await?;
        }
        self.append(rows).await
    }

    pub(super) async fn clear(&mut self) -> Result<()> {
        for file in std::mem::take(&mut self.files) {
            self.discard(file).await?;
        }
        Ok(())
    }

    /// Gives the table other fields. With `change`, all its rows are written anew as that makes them.
    pub(super) async fn redefine(
        &mut self,
        fields: Vec<Field>,
        change: Option<&(dyn Fn(RecordBatch) -> Result<RecordBatch> + Sync)>,
    ) -> Result<()> {
        let old = std::mem::replace(&mut self.schema, Arc::new(Schema::new(fields)));
        self.is_redefined = true;
        let Some(change) = change else { return Ok(()) };
        for file in std::mem::take(&mut self.files) {
            let rows = self
                .read(&file.path, old.fields())
                .await?
                .into_iter()
                .map(|rows| self.conformed(&change(rows)?, self.schema.fields()));
            let rows = rows.collect::<Result<_>>()?;
            self.append(rows).await?;
            self.discard(file).await?;
        }
        Ok(())
    }

    /// What a commit must hold. From now on that counts as committed.
    pub(super) fn take_actions(&mut self) -> Vec<Value> {
        let mut actions = Vec::new();
        let needs_features = self.has_changes() && schema::needs_features(&self.schema) && !self.has_features;
        self.has_features |= needs_features;
        if needs_features || self.table.version().is_none() {
            actions.push(json!({"protocol": schema::protocol(needs_features)}));
        }
        if std::mem::take(&mut self.is_redefined) {
            self.metadata["schemaString"] = json!(schema::schema_string(&self.schema));
            actions.push(json!({"metaData": self.metadata}));
        }
        actions.extend(self.removed.drain(..).map(|removed| json!({"remove": removed})));
        for file in self.files.iter_mut().filter(|file| file.is_new) {
            let removal = json!({"path": file.action["path"], "dataChange": true, "extendedFileMetadata": true, "partitionValues": {}, "size": file.bytes});
            actions.push(json!({"add": std::mem::replace(&mut file.action, removal)}));
            file.is_new = false;
        }
        actions
    }
}
