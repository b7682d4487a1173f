//! A projection and a filter, and the expressions that they become for one table.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringViewArray, TimestampMicrosecondArray};
use datafusion::arrow::compute::kernels::numeric::div;
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::ast::{self, ExprWithAlias, Ident, visit_expressions_mut};

use crate::catalog::unify_numbers;
use crate::cdc::{Changes, TableSchema};
use crate::error::{Error, Result};
use crate::options::MySqlOptions;
use crate::types::{MySqlColumn, TableName, cast_exactly, named_columns, readable, same_name};

#[derive(Default)]
pub(crate) struct Transform {
    pub(crate) items: Vec<Item>,
    pub(crate) filter: Option<ast::Expr>,
    pub(crate) key: Option<Vec<String>>,
    pub(crate) comment: Option<String>,
    /// Whether a delete becomes an insert of the old row.
    pub(crate) deletes_softly: bool,
    /// A pipeline's `op_ts` is in milliseconds, and a statement's is a time.
    pub(crate) counts_milliseconds: bool,
    /// The words of the items and of the filter, which are the same for the same transform.
    pub(crate) words: Vec<String>,
    /// Where it begins in a pipeline's file.
    pub(crate) line: Option<usize>,
}

pub(crate) enum Item {
    All,
    /// It replaces an earlier column of its name.
    Named {
        name: String,
        value: Box<ast::Expr>,
        place: Option<Place>,
    },
}

pub(crate) enum Place {
    First,
    After(String),
}

/// What an expression can read.
#[derive(Clone, PartialEq)]
pub(super) enum Input {
    Column(usize, Box<MySqlColumn>),
    Database,
    Table,
    /// MySQL has no namespace.
    Namespace,
    Kind,
    Time {
        in_milliseconds: bool,
    },
}

impl Input {
    pub(super) fn id_and_type(&self) -> Option<(usize, DataType)> {
        if let Self::Column(id, column) = self { Some((*id, column.column_type.arrow())) } else { None }
    }

    /// A table's own column wins over one of metadata.
    pub(super) fn named(name: &str, schema: &TableSchema, transform: &Transform) -> Option<Self> {
        if let Some(column) = schema.named(name).map(|position| &schema.columns[position]) {
            return Some(Self::Column(column.id, Box::new(column.definition.clone())));
        }
        Some(match name.to_lowercase().as_str() {
            "__schema_name__" | "database_name" | "_db_name" => Self::Database,
            "__table_name__" | "table_name" | "_table_name" => Self::Table,
            "__namespace_name__" => Self::Namespace,
            "__data_event_type__" | "row_kind" => Self::Kind,
            "op_ts" => Self::Time { in_milliseconds: transform.counts_milliseconds },
            _ => return None,
        })
    }
}

impl Transform {
    pub(super) fn reads_time(&self) -> bool {
        self.words.iter().any(|word| word == "op_ts")
    }
}

/// Compiles the expressions of a transform for one table, and then gives them their input.
pub(super) struct Compiler {
    table: TableName,
    options: MySqlOptions,
    zone: Arc<str>,
    pub(super) inputs: Vec<Input>,
    fields: Vec<Field>,
}

pub(super) struct Compiled {
    pub(super) expr: Arc<dyn PhysicalExpr>,
    pub(super) field: Field,
    /// Whether a retraction gets the same value as the row that it retracts.
    pub(super) is_stable: bool,
}

impl Compiler {
    /// The options say how values read.
    pub(super) fn new(table: &TableName, options: MySqlOptions, zone: &str) -> Self {
        Self { table: table.clone(), options, zone: zone.into(), inputs: Vec::new(), fields: Vec::new() }
    }

    /// `computed` are the columns of the projection that a filter may name.
    pub(super) fn compile(
        &mut self,
        value: &ast::Expr,
        computed: &[Item],
        (schema, transform): (&TableSchema, &Transform),
        state: &SessionState,
    ) -> Result<Compiled> {
        let (mut value, mut is_stable) = (value.clone(), true);
        let _ = visit_expressions_mut(&mut value, |expr| {
            let is_named =
                |name: &String| matches!(&*expr, ast::Expr::Identifier(word) if same_name(&word.value, name));
            let own = computed.iter().rev().find_map(|item| {
                if let Item::Named { name, value, .. } = item { is_named(name).then_some(value) } else { None }
            });
            own.cloned().into_iter().for_each(|own| *expr = ast::Expr::Nested(own));
            ControlFlow::<()>::Continue(())
        });
        let unknown = visit_expressions_mut(&mut value, |expr| {
            let ast::Expr::Identifier(word) = expr else { return ControlFlow::Continue(()) };
            let Some(input) = Input::named(&word.value, schema, transform) else {
                return ControlFlow::Break(word.value.clone());
            };
            is_stable &= !matches!(input, Input::Kind | Input::Time { .. });
            *word = Ident::with_quote('"', self.field_for(input, &word.value));
            ControlFlow::Continue(())
        });
        if let ControlFlow::Break(name) = unknown {
            return Err(Error::not_found(
                "column",
                &name,
                format!(" in {}, whose transform names it", self.table.quoted()),
            ));
        }
        let input = Arc::new(DFSchema::try_from(Schema::new(self.fields.clone()))?);
        let logical = state.create_logical_expr_from_sql_expr(ExprWithAlias { expr: value, alias: None }, &input)?;
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_schema(Arc::clone(&input)).with_current_time().build());
        let logical = simplifier.simplify(simplifier.coerce(unify_numbers(logical, &input)?, &input)?)?;
        let (is_stable, expr) = (is_stable && !logical.is_volatile(), state.create_physical_expr(logical, &input)?);
        Ok(Compiled { field: expr.return_field(input.as_arrow())?.as_ref().clone(), expr, is_stable })
    }

    /// The name of the input's field.
    fn field_for(&mut self, input: Input, name: &str) -> String {
        let position = self.inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
            let moment = DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(&self.zone)));
            let data_type = match &input {
                Input::Column(_, column) => match column.as_read(&self.options).arrow() {
                    DataType::Timestamp(_, Some(_)) => moment,
                    other => other,
                },
                Input::Time { in_milliseconds: true } => DataType::Int64,
                Input::Time { .. } => moment,
                _ => DataType::Utf8View,
            };
            self.fields.push(Field::new(name, data_type, true));
            self.inputs.push(input);
            self.inputs.len() - 1
        });
        self.fields[position].name().clone()
    }

    /// The batch that the expressions are evaluated on.
    pub(super) fn input(&self, changes: &Changes) -> Result<RecordBatch> {
        let rows = changes.kinds.len();
        let constant = |text: Option<&str>| ScalarValue::Utf8View(text.map(str::to_owned)).to_array_of_size(rows);
        let array = |(input, field): (&Input, &Field)| -> Result<ArrayRef> {
            let micros = || {
                changes
                    .micros
                    .clone()
                    .unwrap_or_else(|| Arc::new(TimestampMicrosecondArray::from_value(0, rows).with_timezone("UTC")))
            };
            Ok(match input {
                Input::Column(id, column) => {
                    read_as(&self.table, column, changes, *id, field.data_type(), &self.options)?
                }
                Input::Database => constant(Some(&self.table.database))?,
                Input::Table => constant(Some(&self.table.table))?,
                Input::Namespace => constant(None)?,
                Input::Kind => {
                    Arc::new(StringViewArray::from_iter_values(changes.kinds.iter().map(|kind| kind.symbol())))
                }
                Input::Time { in_milliseconds: false } => cast_exactly(&micros(), field.data_type())?,
                Input::Time { .. } => {
                    div(&cast_exactly(&micros(), &DataType::Int64)?, &ScalarValue::from(1_000_i64).to_scalar()?)?
                }
            })
        };
        let arrays = self.inputs.iter().zip(&self.fields).map(array).collect::<Result<Vec<_>>>()?;
        Ok(named_columns(self.fields.iter().map(|field| field.name().as_str()).zip(arrays), rows)?)
    }
}

pub(super) fn column_of(table: &TableName, column: &MySqlColumn, changes: &Changes, id: usize) -> Result<ArrayRef> {
    changes
        .column(id)
        .ok_or_else(|| Error::not_found("column", &column.name, format!(" in a change to {}", table.quoted())))
}

/// A column's values as a query would see them.
pub(super) fn read_as(
    table: &TableName,
    column: &MySqlColumn,
    changes: &Changes,
    id: usize,
    to: &DataType,
    options: &MySqlOptions,
) -> Result<ArrayRef> {
    readable(&column.column_type, &column_of(table, column, changes, id)?, to, options).map_err(|problem| {
        Error::Column { table: table.quoted(), column: column.name.clone(), problem: problem.into() }
    })
}
