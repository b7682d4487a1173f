//! Corrects the types that DataFusion infers for CSV and JSON files, where they would lose text or digits.
//!
//! DataFusion looks at 1,000 rows, and takes `01234` for an integer and every fraction for a float. A column keeps that
//! type unless one of its values would change. Declared types are never changed.

mod profile;
mod targets;
mod text;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{CreateExternalTable, LogicalPlan};
use futures::StreamExt;

use self::profile::{ColumnProfile, TargetKind};
pub(super) use self::targets::{ColumnTarget, find_column_targets};

/// A query stops inspecting a file after this many rows, unless they have already changed a type.
const SAMPLE_ROW_COUNT: usize = 65_536;

/// How much of a file decides its types.
#[derive(Debug, Clone, Copy)]
pub(super) enum Inspection<'a> {
    /// DataFusion's types stay.
    Skipped,
    Sample,
    /// For a statement that stores the rows, in these columns.
    AllRows(&'a [ColumnTarget]),
}

/// The provider as a table of CSV files or JSON lines.
fn as_text_table(provider: &dyn TableProvider) -> Option<&ListingTable> {
    let table = provider.downcast_ref::<ListingTable>()?;
    let format = &table.options().format;
    let is_json_lines = format.downcast_ref::<JsonFormat>().is_some_and(JsonFormat::is_newline_delimited);
    (format.is::<CsvFormat>() || is_json_lines).then_some(table)
}

/// The type of `schema_source` is not exported, so it is compared with that of a configuration.
fn has_inferred_types(table: &ListingTable) -> bool {
    table.schema_source() != with_schema_config(table, table.schema()).schema_source()
}

pub(super) fn scans_text_table(node: &LogicalPlan) -> bool {
    let LogicalPlan::TableScan(scan) = node else { return false };
    source_as_provider(&scan.source).is_ok_and(|provider| as_text_table(provider.as_ref()).is_some())
}

fn get_location(table: &ListingTable) -> String {
    table.table_paths().iter().map(ToString::to_string).collect()
}

/// Returns `provider` with corrected types, if it is a table of files whose types were inferred.
pub(super) async fn correct_file_types(
    provider: Arc<dyn TableProvider>,
    inspection: Inspection<'_>,
    state: &SessionState,
) -> Result<Arc<dyn TableProvider>> {
    let Some(table) = as_text_table(provider.as_ref()).filter(|table| has_inferred_types(table)) else {
        return Ok(provider);
    };
    let (fields, targets, row_limit) = match inspection {
        Inspection::Skipped => return Ok(provider),
        Inspection::Sample => (get_file_fields(table), [].as_slice(), SAMPLE_ROW_COUNT),
        Inspection::AllRows(targets) => (infer_all_fields(table, state).await, targets, usize::MAX),
    };
    let mut profiles = profile_columns(table, &fields, row_limit, state).await?.into_iter();
    let (location, is_csv) = (get_location(table), table.options().format.is::<CsvFormat>());
    let correct_field = |field: &FieldRef| {
        let own_targets = targets.iter().filter(|target| target.location == location && target.column == *field.name());
        let target = own_targets.map(|target| target.kind).min_by_key(|kind| *kind != TargetKind::Text);
        map_leaves(field, &mut |inferred| match profiles.next().flatten() {
            _ if is_csv && target == Some(TargetKind::Text) => DataType::Utf8,
            Some(profile) => profile.choose_type(target),
            None => inferred.clone(),
        })
    };
    let corrected: Fields = fields.iter().map(correct_field).collect();
    if corrected == get_file_fields(table) {
        return Ok(provider);
    }
    Ok(Arc::new(with_file_schema(table, Arc::new(Schema::new(corrected)))?))
}

/// The fields without the partition columns, which come last.
fn get_file_fields(table: &ListingTable) -> Fields {
    let schema = table.schema();
    let file_field_count = schema.fields().len() - table.options().table_partition_cols.len();
    schema.fields().iter().take(file_field_count).cloned().collect()
}

/// Includes the JSON keys that first appear after DataFusion's sample.
async fn infer_all_fields(table: &ListingTable, state: &SessionState) -> Fields {
    let format = table.options().format.downcast_ref::<JsonFormat>();
    let (Some(format), [path]) = (format, table.table_paths().as_slice()) else { return get_file_fields(table) };
    let mut options = table.options().clone();
    options.format =
        Arc::new(JsonFormat::default().with_options(format.options().clone()).with_schema_infer_max_rec(usize::MAX));
    // Files can disagree on a type in a way that the profiles resolve. Any other error recurs when they are read.
    options.infer_schema(state, path).await.map_or_else(|_| get_file_fields(table), |schema| schema.fields().clone())
}

/// One entry for each leaf of `fields`, in the order of [`map_leaves`].
async fn profile_columns(
    table: &ListingTable,
    fields: &Fields,
    row_limit: usize,
    state: &SessionState,
) -> Result<Vec<Option<ColumnProfile>>> {
    let mut profiles = Vec::new();
    let mut add_profile = |inferred: &DataType| {
        profiles.push(ColumnProfile::new(inferred));
        DataType::Utf8
    };
    let text_fields: Fields = fields.iter().map(|field| map_leaves(field, &mut add_profile)).collect();
    if profiles.iter().all(Option::is_none) {
        return Ok(profiles);
    }
    let mut batches = text::read_text(table, Arc::new(Schema::new(text_fields)), state).await?;
    let mut row_count = 0;
    while let Some(batch) = batches.next().await {
        let batch = match batch {
            // A query may not read the malformed row or column.
            Err(_) if row_limit < usize::MAX => break,
            batch => batch?,
        };
        let leaves = batch.columns().iter().flat_map(|column| get_leaves(column.as_ref()));
        for (profile, leaf) in profiles.iter_mut().zip(leaves) {
            if let (Some(profile), Some(values)) = (profile, leaf.as_string_opt::<i32>()) {
                values.iter().flatten().for_each(|value| profile.add_value(value));
            }
        }
        row_count += batch.num_rows();
        if row_count >= row_limit && profiles.iter().flatten().all(ColumnProfile::keeps_inferred_type) {
            break;
        }
    }
    Ok(profiles)
}

/// Replaces each type in `field` that is not a struct or a list.
fn map_leaves(field: &FieldRef, replace: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| map_leaves(field, replace)).collect()),
        DataType::List(element) => DataType::List(map_leaves(element, replace)),
        leaf => replace(leaf),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn get_leaves(array: &dyn Array) -> Vec<&dyn Array> {
    match array.data_type() {
        DataType::Struct(_) => {
            array.as_struct().columns().iter().flat_map(|column| get_leaves(column.as_ref())).collect()
        }
        DataType::List(_) => get_leaves(array.as_list::<i32>().values().as_ref()),
        _ => vec![array],
    }
}

fn get_config(table: &ListingTable) -> ListingTableConfig {
    ListingTableConfig::new_with_multi_paths(table.table_paths().clone()).with_listing_options(table.options().clone())
}

fn with_schema_config(table: &ListingTable, file_schema: SchemaRef) -> ListingTableConfig {
    get_config(table).with_schema(file_schema)
}

fn with_file_schema(table: &ListingTable, file_schema: SchemaRef) -> Result<ListingTable> {
    rebuild_table(table, with_schema_config(table, file_schema))
}

fn rebuild_table(table: &ListingTable, config: ListingTableConfig) -> Result<ListingTable> {
    Ok(ListingTable::try_new(config)?
        .with_constraints(table.constraints().cloned().unwrap_or_default())
        .with_definition(table.get_table_definition().map(str::to_owned)))
}

/// Marks an external table without a column list as inferred. DataFusion's factory marks every schema as declared.
#[derive(Debug)]
pub(super) struct InferringTableFactory(pub(super) Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for InferringTableFactory {
    async fn create(&self, state: &dyn Session, command: &CreateExternalTable) -> Result<Arc<dyn TableProvider>> {
        let provider = self.0.create(state, command).await?;
        match provider.downcast_ref::<ListingTable>().filter(|_| command.schema.fields().is_empty()) {
            Some(table) => Ok(Arc::new(rebuild_table(table, get_config(table).infer_schema(state).await?)?)),
            None => Ok(provider),
        }
    }
}
