//! Builds the physical plan of a scan.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExecBuilder;

use super::exec::MySqlScanExec;
use super::request::{Request, Shape};
use super::source::Source;

impl Source {
    /// A plan for the rows that pass all the filters.
    ///
    /// What the server cannot decide exactly is filtered here, and not left to DataFusion: its optimizer may
    /// rewrite a filter after we have taken it, into a form that we translate less well.
    pub(crate) async fn scan(
        self: &Arc<Self>,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let local = conjunction(filters.iter().filter(|filter| !self.is_exact(filter)).cloned());
        let (fields, projected) = fields_to_read(&self.schema, projection, local.as_ref())?;
        let schema = Arc::new(self.schema.project(&fields)?);
        let shape = Shape::Rows { fields, order: Vec::new(), limit: limit.filter(|_| local.is_none()) };
        let request =
            Request { source: Arc::clone(self), filters: filters.to_vec(), range: (None, None), shape, schema };
        let scan = Arc::new(MySqlScanExec::try_new(request, session.config().target_partitions()).await?);
        Self::apply_local_filter(scan, local, projected, session)
    }

    /// Applies `filter` to a scan of [`fields_to_read`], and keeps its first `projected_count` fields.
    pub(crate) fn apply_local_filter(
        scan: Arc<dyn ExecutionPlan>,
        filter: Option<Expr>,
        projected_count: usize,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(filter) = filter else { return Ok(scan) };
        let predicate = session.create_physical_expr(filter, &DFSchema::try_from(scan.schema())?)?;
        let filter = FilterExecBuilder::new(predicate, scan).apply_projection(Some((0..projected_count).collect()))?;
        Ok(Arc::new(filter.build()?))
    }
}

/// The projected fields followed by the others that the filter needs, and how many the former are.
pub(crate) fn fields_to_read(
    schema: &Schema,
    projection: Option<&Vec<usize>>,
    filter: Option<&Expr>,
) -> Result<(Vec<usize>, usize)> {
    let mut fields = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
    let projected = fields.len();
    for column in filter.into_iter().flat_map(Expr::column_refs) {
        let field = schema.index_of(&column.name)?;
        if !fields.contains(&field) {
            fields.push(field);
        }
    }
    Ok((fields, projected))
}
