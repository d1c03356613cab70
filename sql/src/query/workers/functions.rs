//! Barrow's own functions, on workers. A plan that travels has only the names of its functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::{AggregateUDF, Operator, ScalarUDF};
use serde::{Deserialize, Serialize};

use super::protocol;
use crate::query::checked::Checked;
use crate::query::extremes::own_extreme;
use crate::query::floats;
use crate::query::frames::without_subtracting;
use crate::query::functions::{self, Kind};
use crate::query::sum::checked_sum;

/// Enough to make a scalar function again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Definition {
    Function(String, Kind),
    Checked(String),
}

impl Definition {
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        let name = function.name().to_owned();
        match functions::kind_of(function) {
            Some(kind) => Some(Self::Function(name, kind.clone())),
            None => function.inner().is::<Checked>().then_some(Self::Checked(name)),
        }
    }

    fn build(&self) -> Arc<ScalarUDF> {
        match self {
            Self::Function(name, kind) => functions::function(name, kind.clone()),
            Self::Checked(name) => {
                let operators = name.chars().filter_map(|sign| {
                    let all =
                        [Operator::Plus, Operator::Minus, Operator::Multiply, Operator::Divide];
                    all.into_iter().find(|operator| operator.to_string().starts_with(sign))
                });
                Arc::new(Checked::function(operators.collect()))
            }
        }
    }
}

pub(super) fn register(definitions: &[Definition], state: &mut SessionState) -> Result<()> {
    for definition in definitions {
        state.register_udf(definition.build())?;
    }
    for data_type in [DataType::Float32, DataType::Float64] {
        state.register_udf(floats::canonical(data_type))?;
    }
    for aggregate in [checked_sum(), own_extreme(min_udaf()), own_extreme(max_udaf())] {
        state.register_udaf(aggregate)?;
    }
    let framed = state.aggregate_functions().values().filter_map(without_subtracting);
    for aggregate in Vec::from_iter(framed) {
        state.register_udaf(aggregate)?;
    }
    Ok(())
}

/// The functions that some stages call.
#[derive(Debug, Default)]
pub(super) struct Called {
    pub scalars: Vec<ScalarUDF>,
    pub aggregates: Vec<AggregateUDF>,
}

impl Called {
    /// As a worker will have them.
    pub fn definitions(&self) -> crate::Result<Vec<Definition>> {
        let by_name: BTreeMap<_, _> = self.scalars.iter().map(|it| (it.name(), it)).collect();
        let own = by_name.into_values().filter_map(Definition::of);
        protocol::decode(&protocol::encode(&Vec::from_iter(own)))
    }

    /// Whether each name leads to the very function that was meant.
    pub fn are_known_to(&self, state: &SessionState) -> bool {
        self.scalars.iter().all(|meant| state.udf(meant.name()).is_ok_and(|it| *it == *meant))
            && (self.aggregates.iter())
                .all(|meant| state.udaf(meant.name()).is_ok_and(|it| *it == *meant))
    }
}
