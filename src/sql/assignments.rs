//! Converts the numbers that an `INSERT` or `UPDATE` writes as MySQL does, in place of DataFusion's casts.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, Projection, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Values, Volatility, WriteOp, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

use crate::catalog::unify_plan_numbers;
use crate::types::{convert_numbers, needs_number_conversion};

/// Keeps numbers exact in queries and writes. It must run before DataFusion's type coercion, and is idempotent.
#[derive(Debug)]
pub(super) struct ExactNumbers;

impl AnalyzerRule for ExactNumbers {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let convert_node = |mut node: LogicalPlan| {
            let LogicalPlan::Dml(statement) = &mut node else { return Ok(Transformed::no(node)) };
            match (&statement.op, Arc::make_mut(&mut statement.input)) {
                (WriteOp::Insert(_), LogicalPlan::Projection(row)) => convert_inserted(row, config)?,
                (WriteOp::Update, LogicalPlan::Projection(row)) => convert_updated(row)?,
                _ => {}
            }
            Ok(Transformed::yes(node))
        };
        unify_plan_numbers(plan)?.transform_down(convert_node).data()
    }

    fn name(&self) -> &str {
        "exact_numbers"
    }
}

fn convert_inserted(row: &mut Projection, config: &ConfigOptions) -> Result<()> {
    if let LogicalPlan::Values(values) = Arc::make_mut(&mut row.input) {
        return convert_values(values);
    }
    // The type of a CASE or a UNION is known only after coercion.
    let source = TypeCoercion::new().analyze(row.input.as_ref().clone(), config)?;
    for (expr, field) in row.expr.iter_mut().zip(row.schema.fields()) {
        let value = skip_alias(expr);
        let column = skip_cast(value).try_as_col();
        let index = column.and_then(|column| row.input.schema().maybe_index_of_column(column));
        let source_field = index.and_then(|index| source.schema().fields().get(index));
        if source_field.is_some_and(|source| needs_number_conversion(source.data_type(), field.data_type())) {
            replace_cast(value, field.data_type())?;
        }
    }
    Ok(())
}

fn convert_values(Values { schema, values }: &mut Values) -> Result<()> {
    let mut cells = values.iter_mut().flat_map(|row| row.iter_mut().zip(schema.fields()));
    cells.try_for_each(|(value, field)| convert_constant(value, field.data_type()))
}

/// MySQL itself converts a value that depends on the row.
fn convert_updated(row: &mut Projection) -> Result<()> {
    let mut constants = row.expr.iter_mut().zip(row.schema.fields()).filter(|(expr, _)| !expr.any_column_refs());
    constants.try_for_each(|(expr, field)| convert_constant(skip_alias(expr), field.data_type()))
}

fn convert_constant(value: &mut Expr, target: &DataType) -> Result<()> {
    let needs_conversion = match skip_cast(value) {
        Expr::Literal(literal, _) => needs_number_conversion(&literal.data_type(), target),
        Expr::Placeholder(_) => false,
        Expr::ScalarFunction(call) if call.func.inner().is::<ConvertNumber>() => false,
        _ => target.is_numeric(),
    };
    if needs_conversion { replace_cast(value, target) } else { Ok(()) }
}

fn skip_alias(expr: &mut Expr) -> &mut Expr {
    match expr {
        Expr::Alias(alias) => &mut alias.expr,
        other => other,
    }
}

fn skip_cast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}

fn replace_cast(value: &mut Expr, target: &DataType) -> Result<()> {
    let arguments = vec![skip_cast(value).clone(), lit(ScalarValue::try_from(target)?)];
    *value = create_convert_number().call(arguments);
    Ok(())
}

pub(super) fn create_convert_number() -> ScalarUDF {
    ConvertNumber(Signature::any(2, Volatility::Immutable)).into()
}

/// `convert_number(value, typed_null)` converts `value` to the type of its second argument.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ConvertNumber(Signature);

impl ScalarUDFImpl for ConvertNumber {
    fn name(&self) -> &str {
        "convert_number"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, argument_types: &[DataType]) -> Result<DataType> {
        let [_, target] = take_function_args(self.name(), argument_types)?;
        Ok(target.clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let [value, target] = take_function_args(self.name(), arguments.arg_fields)?;
        Ok(Arc::new(target.as_ref().clone().with_nullable(value.is_nullable())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value, _] = take_function_args(self.name(), &call.args)?;
        Ok(ColumnarValue::Array(convert_numbers(&value.to_array(call.number_rows)?, call.return_type())?))
    }
}
