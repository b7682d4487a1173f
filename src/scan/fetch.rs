//! Reads a few rows at once, with no plan around them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ident, lit};
use futures::{StreamExt, TryStreamExt, stream};

use super::batch::BatchBuilder;
use super::filter::is_float_zero;
use super::request::{Request, Shape};
use super::select::Select;
use super::source::Source;
use crate::error::Result;
use crate::types::comparable_rows;

const SHARDS_AT_ONCE: usize = 4;
const BATCH_ROWS: usize = 8_192;

impl Source {
    /// These fields of at least the rows that have one of the keys, and that pass the filters.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        fields: &[usize],
        key: &[usize],
        keys: &[ArrayRef],
        filters: &[Expr],
    ) -> Result<Vec<RecordBatch>> {
        let names: Vec<&str> = key.iter().map(|field| self.schema.field(*field).name().as_str()).collect();
        let schema = Arc::new(self.schema.project(fields)?);
        let filters = filters.iter().cloned().chain(among(&names, keys)?).collect();
        let shape = Shape::Rows { fields: fields.to_vec(), order: Vec::new(), limit: None };
        let request = &Request { source: Arc::clone(self), filters, range: (None, None), shape, schema };
        let read = |select: Select| async move {
            let mut connection = self.client.start_select(&select.table.read_settings(), &select.sql()).await?;
            let (mut batches, mut more) = (Vec::new(), true);
            while more {
                let mut builder = BatchBuilder::try_new(&select, self.client.options(), BATCH_ROWS, 0)?;
                more = connection.read(&mut builder).await?;
                batches.push(builder.finish(&request.schema)?);
            }
            Result::<_>::Ok(batches)
        };
        stream::iter(request.selects().unwrap_or_default()).map(read).buffered(SHARDS_AT_ONCE).try_concat().await
    }
}

/// `(a = 1 AND b IN (1, 2)) OR ...`, for which the server reads one range of an index for each key.
fn among(names: &[&str], keys: &[ArrayRef]) -> Result<Option<Expr>> {
    let (Some((last_name, names)), Some((last, leading))) = (names.split_last(), keys.split_last()) else {
        return Ok(None);
    };
    let value = |array: &ArrayRef, row: usize| ScalarValue::try_from_array(array, row).map(lit);
    let prefixes = (!leading.is_empty()).then(|| comparable_rows(leading)).transpose()?;
    let prefix = |row: &usize| prefixes.as_ref().map(|prefixes| prefixes.row(*row));
    let mut rows: Vec<usize> = (0..last.len()).collect();
    rows.sort_by_key(prefix);
    let mut terms = Vec::new();
    for group in rows.chunk_by(|a, b| prefix(a) == prefix(b)) {
        let values: Vec<Expr> = group.iter().map(|row| value(last, *row)).collect::<Result<_, _>>()?;
        // A list with one of these would not be sent.
        let (zeros, others): (Vec<_>, Vec<_>) =
            values.into_iter().partition(|value| value.as_literal().is_some_and(is_float_zero));
        let listed = (!others.is_empty()).then(|| ident(*last_name).in_list(others, false));
        let listed = zeros.into_iter().map(|zero| ident(*last_name).eq(zero)).chain(listed).reduce(Expr::or);
        let equal = names.iter().zip(leading).map(|(name, array)| Ok(ident(*name).eq(value(array, group[0])?)));
        terms.extend(equal.chain(listed.map(Ok)).collect::<Result<Vec<_>>>()?.into_iter().reduce(Expr::and));
    }
    // A balanced tree keeps the recursion shallow.
    while terms.len() > 1 {
        let mut rest = terms.into_iter();
        terms = std::iter::from_fn(|| [rest.next()?].into_iter().chain(rest.next()).reduce(Expr::or)).collect();
    }
    Ok(terms.pop().or(Some(lit(false))))
}
