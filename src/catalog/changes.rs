//! A table as a stream of its changes.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::MySqlTable;
use super::check::{Purpose, Verdict, examine};
use super::float_literals::restore_float_literals;
use super::shards::SHARD_COLUMNS;
use crate::cdc::{Capture, MySqlChangesExec, Part, View};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::options::{MetadataColumn, StreamOptions};
use crate::scan::{Binding, fields_to_read};

/// The end of the name under which a table's changes are a table.
pub(super) const CHANGES_SUFFIX: &str = "$changes";
/// The name under which the row kind travels through the plan of a changelog.
pub(crate) const KIND_COLUMN: &str = "(row kind)";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum StreamForm {
    /// Each change is a row, with `_op_type`, `_op_ts` and `_position`.
    Changes,
    /// Each change is a row, with the table's columns alone.
    AppendOnly,
    /// As a query sees a changelog: the table's columns alone.
    Changelog,
    /// As a changelog is run: with [`KIND_COLUMN`] at the end.
    ChangelogWithKind,
}

#[derive(Debug)]
pub(crate) struct StreamTable {
    pub(crate) table: Arc<MySqlTable>,
    pub(crate) options: StreamOptions,
    pub(crate) form: StreamForm,
    schema: SchemaRef,
    parts: Vec<Part>,
}

impl StreamTable {
    pub(crate) fn try_new(table: Arc<MySqlTable>, options: StreamOptions, form: StreamForm) -> Result<Self> {
        let source = &table.source;
        let refusal = |reason: String| Error::refused(format!("follow the changes of {}", table.quoted_name()), reason);
        if table.table_type() == TableType::View {
            return Err(refusal("it is a view, and the binlog has only tables; follow those".to_owned()));
        }
        let is_stored =
            |field: usize| source.shards.iter().any(|shard| matches!(shard.bindings[field], Binding::Column(_)));
        // A column may become nullable while the stream runs, and an old row may be from before it existed.
        let own = source.schema.fields().iter().enumerate().map(|(index, field)| match is_stored(index) {
            true => (field.as_ref().clone().with_nullable(true), Part::Column),
            false => (field.as_ref().clone(), described_by(field.name())),
        });
        let text = |name: &str, nullable| Field::new(name, DataType::Utf8View, nullable);
        let time = Field::new("_op_ts", DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), false);
        let added = match form {
            StreamForm::Changes => vec![
                (text("_op_type", false), Part::Kind),
                (time, Part::Time),
                (text("_position", true), Part::Position),
            ],
            StreamForm::ChangelogWithKind => vec![(text(KIND_COLUMN, false), Part::Kind)],
            StreamForm::AppendOnly | StreamForm::Changelog => Vec::new(),
        };
        if let Some((taken, _)) = added.iter().find(|(field, _)| source.schema.column_with_name(field.name()).is_some())
        {
            return Err(refusal(format!(
                "it has a column `{}` of its own; read it with an OPTIONS hint instead",
                taken.name()
            )));
        }
        let (fields, parts): (Vec<_>, _) = own.chain(added).unzip();
        Ok(Self { table, options, form, schema: Arc::new(Schema::new(fields)), parts })
    }

    pub(crate) fn part(&self, field: &str) -> Option<&Part> {
        self.parts.get(self.schema.index_of(field).ok()?)
    }

    /// What a feed must give for these fields.
    pub(crate) fn view(&self, fields: &[usize]) -> Result<View> {
        Ok(View {
            tables: self.table.source.shards.iter().map(|shard| shard.table.table_name()).collect(),
            pattern: self.table.pattern.as_ref().map(|(_, pattern)| pattern.clone()),
            parts: fields.iter().map(|field| self.parts[*field].clone()).collect(),
            schema: Arc::new(self.schema.project(fields)?),
        })
    }
}

/// Fails unless the server's binlog can be followed.
pub(crate) async fn require_fit_server(client: &Arc<Client>) -> Result<()> {
    let report = examine(client, None).await?;
    let faults = report
        .findings
        .iter()
        .filter(|finding| finding.purpose == Purpose::ChangeStreams && finding.verdict == Verdict::Unfit);
    let (problems, cures): (Vec<_>, Vec<_>) =
        faults.map(|finding| (finding.problem.as_str(), finding.cure.as_str())).unzip();
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::binlog(problems.join(", and "), format!("to mend it: {}", cures.join(" "))))
    }
}

fn described_by(name: &str) -> Part {
    let is = |column: MetadataColumn| name == column.name();
    match name {
        _ if name == SHARD_COLUMNS[0] || is(MetadataColumn::DatabaseName) => Part::Database,
        _ if is(MetadataColumn::OpTs) => Part::Time,
        _ if is(MetadataColumn::RowKind) => Part::Kind,
        _ => Part::Table,
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Exact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if self.form == StreamForm::Changelog {
            return Err(Error::refused(
                "read a changelog here",
                "its row kinds would be lost; read the table's $changes",
            )
            .into());
        }
        require_fit_server(self.table.client()).await?;
        let filter = conjunction(restore_float_literals(filters, &self.schema, session)?);
        let (fields, width) = fields_to_read(&self.schema, projection, filter.as_ref())?;
        let schema = Arc::new(self.schema.project(&fields)?);
        let filter = filter
            .map(|filter| session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?))
            .transpose()?;
        let mut capture =
            Capture::of_views(Arc::clone(self.table.client()), self.options.clone(), vec![self.view(&fields)?], false);
        capture.is_chronicle = true;
        Ok(Arc::new(MySqlChangesExec::try_new(capture, width, filter, session.config()).await?))
    }
}
