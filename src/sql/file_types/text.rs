//! Reads the values of a CSV or JSON table as they are written in its files.

use std::sync::Arc;

use async_stream::try_stream;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::object_store::ObjectStoreExt;
use datafusion::physical_plan::execute_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::with_file_schema;

type Batches<'a> = BoxStream<'a, Result<RecordBatch>>;

/// Reads `table` with `text_schema`, which has text in place of some types of the files' schema.
pub(super) async fn read_text<'a>(
    table: &'a ListingTable,
    text_schema: SchemaRef,
    state: &'a SessionState,
) -> Result<Batches<'a>> {
    if let Some(format) = table.options().format.downcast_ref::<JsonFormat>() {
        return Ok(read_json_text(table, format.options().compression.into(), text_schema, state));
    }
    let projection = (0..text_schema.fields().len()).collect();
    let plan = with_file_schema(table, text_schema)?.scan(state, Some(&projection), &[], None).await?;
    Ok(execute_stream(plan, state.task_ctx())?.boxed())
}

/// DataFusion's reader rejects a JSON number where the schema has text.
fn read_json_text<'a>(
    table: &'a ListingTable,
    compression: FileCompressionType,
    text_schema: SchemaRef,
    state: &'a SessionState,
) -> Batches<'a> {
    Box::pin(try_stream! {
        for path in table.table_paths() {
            let store = state.runtime_env().object_store(path)?;
            for await file in path.list_all_files(state, store.as_ref(), &table.options().file_extension).await? {
                let bytes = store.get(&file?.location).await?.into_stream().map_err(DataFusionError::from);
                let reader = ReaderBuilder::new(Arc::clone(&text_schema)).with_coerce_primitive(true);
                let mut decoder = reader.build_decoder()?;
                for await chunk in compression.convert_stream(bytes.boxed())? {
                    let mut chunk = chunk?;
                    loop {
                        chunk = chunk.slice(decoder.decode(&chunk)?..);
                        if chunk.is_empty() {
                            break;
                        }
                        if let Some(batch) = decoder.flush()? {
                            yield batch;
                        }
                    }
                }
                if let Some(batch) = decoder.flush()? {
                    yield batch;
                }
            }
        }
    })
}
