//! Conditional functions that replace DataFusion's.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::cmp::{gt_eq, lt_eq};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{and_kleene, is_not_null};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::binary::{comparison_coercion, type_union_coercion};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    /// DataFusion's converts decimals to floats, and takes only two arguments.
    Nvl,
    /// It evaluates each argument once for all rows, so planning does not copy them.
    EagerCoalesce,
    /// Likewise.
    EagerBetween,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Conditional {
    kind: Kind,
    signature: Signature,
}

pub(super) fn create_conditionals() -> [ScalarUDF; 3] {
    let create =
        |kind| ScalarUDF::from(Conditional { kind, signature: Signature::user_defined(Volatility::Immutable) });
    [create(Kind::Nvl).with_aliases(["ifnull"]), create(Kind::EagerCoalesce), create(Kind::EagerBetween)]
}

impl ScalarUDFImpl for Conditional {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Nvl => "nvl",
            Kind::EagerCoalesce => "eager_coalesce",
            Kind::EagerBetween => "eager_between",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let coerce = if self.kind == Kind::EagerBetween { comparison_coercion } else { type_union_coercion };
        let common_type = types.iter().try_fold(DataType::Null, |common, next| coerce(&common, next));
        let common_type = common_type.ok_or_else(|| plan_datafusion_err!("the arguments have no common type"))?;
        Ok(vec![common_type; types.len()])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::Nvl | Kind::EagerCoalesce => types.first().cloned().unwrap_or(DataType::Null),
            Kind::EagerBetween => DataType::Boolean,
        })
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        match self.kind {
            Kind::Nvl => coalesce().simplify(arguments, context),
            Kind::EagerCoalesce | Kind::EagerBetween => Ok(ExprSimplifyResult::Original(arguments)),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|argument| argument.to_array(call.number_rows));
        let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
        Ok(ColumnarValue::Array(match self.kind {
            Kind::Nvl | Kind::EagerCoalesce => {
                let last = arrays.pop().ok_or_else(|| plan_datafusion_err!("{} requires an argument", self.name()))?;
                arrays.iter().try_rfold(last, |rest, array| zip(&is_not_null(array)?, array, &rest))?
            }
            Kind::EagerBetween => {
                let [value, low, high] = take_function_args(self.name(), arrays)?;
                Arc::new(and_kleene(&gt_eq(&value, &low)?, &lt_eq(&value, &high)?)?)
            }
        }))
    }
}
