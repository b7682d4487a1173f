//! What a scan reads: one or more tables under one schema. A plain table is a source with one shard.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;

use super::condition::Condition;
use super::filter::Translator;
use crate::client::Client;
use crate::types::TableDef;

#[derive(Debug)]
pub(crate) struct Source {
    pub(crate) client: Arc<Client>,
    pub(crate) schema: SchemaRef,
    pub(crate) shards: Vec<Shard>,
}

#[derive(Debug, Clone)]
pub(crate) struct Shard {
    pub(crate) table: Arc<TableDef>,
    /// One for each field of the source's schema.
    pub(crate) bindings: Vec<Binding>,
}

#[derive(Debug, Clone)]
pub(crate) enum Binding {
    /// A column of the table, whose type may be narrower than the field's.
    Column(usize),
    /// The same value in every row: the shard's name, or NULL for a column that it lacks.
    Constant(ScalarValue),
}

impl Shard {
    pub(crate) fn column_of(&self, field: usize) -> Option<usize> {
        match self.bindings.get(field)? {
            Binding::Column(column) => Some(*column),
            Binding::Constant(_) => None,
        }
    }
}

impl Source {
    pub(super) fn translator<'a>(&'a self, shard: &'a Shard) -> Translator<'a> {
        Translator::new(&self.schema, shard, self.client.options())
    }

    /// Whether the filter can narrow the read of any shard. [`Self::scan`] applies in full every filter that it is given.
    pub(crate) fn can_use(&self, filter: &Expr) -> bool {
        self.shards
            .iter()
            .map(|shard| self.translator(shard).translate(filter))
            .any(|sent| sent.exact || sent.condition != Condition::Always)
    }

    /// For a write to a source of one table, a condition that holds for precisely the rows that pass the filter.
    pub(crate) fn exact_condition(&self, filter: &Expr) -> Option<String> {
        let sent = self.translator(self.shards.first()?).for_write().translate(filter);
        sent.exact.then(|| sent.condition.sql())
    }

    pub(super) fn is_exact(&self, filter: &Expr) -> bool {
        self.shards.iter().all(|shard| self.translator(shard).translate(filter).exact)
    }
}
