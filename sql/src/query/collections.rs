//! Collections, tuples and user types in expressions.

use std::sync::Arc;

use arrow::datatypes::DataType;
use barrow_engine::{ColumnType, ScalarType, Table};
use datafusion::common::{DFSchema, Result as DataFusionResult};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_nested::expr_fn::{
    array_element, array_has, map_extract, map_keys, map_values,
};
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr,
};
use datafusion::logical_expr::{
    Expr, ExprSchemable, GetFieldAccess, Operator, ReturnFieldArgs, binary_expr, lit,
};
use serde::{Deserialize, Serialize};
use sqlparser::ast::BinaryOperator;

use super::functions::{self, Kind, mismatch, type_of};
use crate::error::{Error, Result, code};
use crate::restriction::Comparison;
use crate::syntax::SLICE;
use crate::value::{Value, record_type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Operation {
    Set,
    Map,
    Record,
    Tuple,
    Contains {
        keys: bool,
    },
    /// `c[key]`, of a set or a map.
    Element,
    /// `c[low..high]`, likewise. As in Cassandra, only a slice of a frozen value can be empty.
    Slice {
        is_frozen: bool,
    },
    /// A map from each element, key or field of a value to its property, given a list of those or
    /// one for all.
    ByElement,
}

/// The type that holds all of these, as far as numbers go; otherwise that of the first.
fn common_type<'a>(types: impl Iterator<Item = &'a DataType>) -> ColumnType {
    let types = types.filter(|data_type| !data_type.is_null());
    type_of(
        types
            .reduce(|known, next| if next.is_floating() { next } else { known })
            .unwrap_or(&DataType::Null),
    )
}

fn pairs(values: Vec<Value>) -> impl Iterator<Item = (Value, Value)> {
    let mut values = values.into_iter();
    std::iter::from_fn(move || values.next().zip(values.next()))
}

/// The type of the items that `CONTAINS` looks among.
pub(crate) fn contained_type(collection: &ColumnType, keys: bool) -> Result<&ColumnType> {
    match (collection, keys) {
        (ColumnType::Map(of, _), true)
        | (ColumnType::Map(_, of) | ColumnType::Set(of) | ColumnType::List(of), false) => Ok(of),
        _ => Err(mismatch("CONTAINS takes a collection, and CONTAINS KEY a map")),
    }
}

impl Operation {
    pub fn call_on(self, arguments: Vec<Expr>) -> Expr {
        functions::function(&format!("{self:?}").to_lowercase(), Kind::Collection(self))
            .call(arguments)
    }

    /// Nothing if it takes any number.
    pub fn arguments(self) -> Option<usize> {
        match self {
            Self::Set | Self::Map | Self::Record | Self::Tuple => None,
            Self::Slice { .. } => Some(3),
            _ => Some(2),
        }
    }

    /// The value of a literal.
    pub fn gather(self, values: Vec<Value>) -> Option<Value> {
        Some(match self {
            Self::Set => Value::List(values),
            Self::Tuple => Value::Tuple(values),
            Self::Map => Value::Map(pairs(values).collect()),
            Self::Record => Value::Record(
                pairs(values).map(|(name, value)| (name.to_string(), value)).collect(),
            ),
            _ => return None,
        })
    }

    pub fn result_type(self, call: &ReturnFieldArgs) -> Result<ColumnType> {
        let types = || call.arg_fields.iter().map(|field| field.data_type());
        let every_second = |first| common_type(types().skip(first).step_by(2)).into();
        let first = type_of(types().next().unwrap_or(&DataType::Null));
        Ok(match (self, &first) {
            (Self::Map | Self::Record, _) if !types().len().is_multiple_of(2) => {
                return Err(Error::new(code::SYNTAX, "each key of a map needs a value"));
            }
            (Self::Tuple | Self::Record, _) if types().len() == 0 => {
                return Err(mismatch("a row needs a value"));
            }
            (Self::Set, _) => ColumnType::Set(common_type(types()).into()),
            (Self::Map, _) => ColumnType::Map(every_second(0), every_second(1)),
            (Self::Tuple, _) => ColumnType::Tuple(types().map(type_of).collect()),
            (Self::Record, _) => {
                let names = call
                    .scalar_arguments
                    .iter()
                    .step_by(2)
                    .map(|name| name.map(ToString::to_string).unwrap_or_default());
                record_type(names.zip(types().skip(1).step_by(2).map(type_of)).collect())
            }
            (Self::Contains { keys }, _) => {
                contained_type(&first, keys).map(|_| ScalarType::Boolean)?.into()
            }
            (Self::Element, ColumnType::Set(element) | ColumnType::Map(_, element)) => {
                (**element).clone()
            }
            (Self::Slice { .. }, ColumnType::Set(_) | ColumnType::Map(..)) => first,
            (Self::Element | Self::Slice { .. }, _) => {
                return Err(mismatch("only a set or a map has slices such as [a..b]"));
            }
            (Self::ByElement, _) => {
                let (key, property) = (
                    first.item_type(0).filter(|_| first.is_collection()),
                    type_of(call.arg_fields[1].data_type()),
                );
                let key = key.cloned().unwrap_or(ScalarType::Text.into());
                ColumnType::Map(
                    key.into(),
                    property.item_type(0).unwrap_or(&property).clone().into(),
                )
            }
        })
    }

    pub fn call(self, mut arguments: Vec<Value>, types: &[ColumnType]) -> Result<Value> {
        if self.arguments().is_none() {
            let has_null =
                matches!(self, Self::Set | Self::Map) && arguments.iter().any(Value::is_null);
            let value = self.gather(arguments).filter(|_| !has_null);
            return value.ok_or_else(|| {
                Error::new(code::NULL_NOT_ALLOWED, "a collection cannot hold NULL")
            });
        }
        let (whole, key_type) = (arguments.remove(0), types[0].path_type());
        // A bound as the keys' type has it, and the comparison that then holds.
        let restated = |value: &Value, of, comparison| {
            value
                .compared_with(of, comparison)
                .map(|(comparison, value)| (comparison, value.into_owned()))
        };
        Ok(match self {
            _ if whole.is_null() => Value::Null,
            Self::Contains { .. } | Self::Element if arguments[0].is_null() => Value::Null,
            Self::Contains { keys } => {
                let of = contained_type(&types[0], keys)?;
                let (comparison, wanted) = restated(&arguments[0], of, Comparison::Equal)?;
                (comparison == Comparison::Equal && whole.contains(&wanted, of, keys)).into()
            }
            Self::Element => match restated(&arguments[0], key_type, Comparison::Equal)? {
                (Comparison::Equal, key) => whole.element(&key, &types[0]).clone(),
                _ => Value::Null,
            },
            Self::Slice { is_frozen } => {
                let bounds = arguments
                    .iter()
                    .zip([Comparison::GreaterOrEqual, Comparison::LessOrEqual])
                    .filter(|(bound, _)| !bound.is_null());
                let bounds = bounds
                    .map(|(bound, comparison)| restated(bound, key_type, comparison))
                    .collect::<Result<Vec<_>>>()?;
                let is_within = |key: &Value| {
                    bounds.iter().all(|(comparison, bound)| {
                        comparison.holds(key.sort_key(key_type).cmp(&bound.sort_key(key_type)))
                    })
                };
                let slice = match whole {
                    Value::Map(entries) => {
                        Value::Map(entries.into_iter().filter(|(key, _)| is_within(key)).collect())
                    }
                    set => Value::List(
                        set.items().filter(|element| is_within(element)).cloned().collect(),
                    ),
                };
                Some(slice).filter(|slice| is_frozen || slice.items().next().is_some()).into()
            }
            _ => {
                let keys: Vec<Value> = match whole {
                    Value::Map(entries) => entries.into_iter().map(|(key, _)| key).collect(),
                    Value::Record(fields) => {
                        fields.into_iter().map(|(name, _)| name.into()).collect()
                    }
                    set => set.items().cloned().collect(),
                };
                match &arguments[0] {
                    Value::List(each) => {
                        Value::Map(keys.into_iter().zip(each.iter().cloned()).collect())
                    }
                    one => Value::Map(keys.into_iter().map(|key| (key, one.clone())).collect()),
                }
            }
        })
    }
}

/// DataFusion's own functions in place of these, where it has them, since those take whole arrays.
pub(super) fn lower(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some((
        Kind::Collection(operation @ (Operation::Contains { .. } | Operation::Element)),
        [whole, operand],
    )) = functions::as_call(expr)
    else {
        return Ok(None);
    };
    let whole_type = type_of(&whole.get_type(schema)?);
    let of = match operation {
        Operation::Contains { keys } => contained_type(&whole_type, *keys)?,
        _ => whole_type.path_type(),
    };
    let Some(value) = functions::constant(operand)?.filter(|value| !value.is_null()) else {
        return Ok(None);
    };
    let (Comparison::Equal, value) = value.compared_with(of, Comparison::Equal)? else {
        return Ok(None);
    };
    let Ok(operand) = value.to_scalar(of).map(lit) else { return Ok(None) };
    let is_plain = whole_type
        .parts()
        .all(|part| part.scalar().is_some_and(|scalar| !scalar.arrow().is_floating()));
    Ok(Some(match (operation, &whole_type, whole.clone()) {
        (_, _, whole) if !is_plain => operation.call_on(vec![whole, operand]),
        (Operation::Element, ColumnType::Map(..), map) => {
            array_element(map_extract(map, operand), lit(1i64))
        }
        (Operation::Element, _, set) => operation.call_on(vec![set, operand]),
        (Operation::Contains { keys: true }, _, map) => array_has(map_keys(map), operand),
        (_, ColumnType::Map(..), map) => array_has(map_values(map), operand),
        (_, _, list) => array_has(list, operand),
    }))
}

/// Arrow's types do not say what is frozen, so this asks the tables that a query reads.
pub(super) fn mark_frozen_slice(expr: &Expr, tables: &[Arc<Table>]) -> Option<Expr> {
    let (Kind::Collection(Operation::Slice { .. }), arguments) = functions::as_call(expr)? else {
        return None;
    };
    let is_frozen = match (&arguments[0], functions::as_call(&arguments[0])) {
        (Expr::Column(named), _) => !tables
            .iter()
            .flat_map(|table| &table.schema.columns)
            .any(|column| column.name == named.name && column.is_multi_cell),
        (_, call) => !matches!(call, Some((Kind::Collection(Operation::ByElement), _))),
    };
    Some(Operation::Slice { is_frozen }.call_on(arguments.to_vec()))
}

/// What subscripts and `+` mean in CQL.
#[derive(Debug)]
pub(super) struct Planner;

impl ExprPlanner for Planner {
    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> DataFusionResult<PlannerResult<RawFieldAccessExpr>> {
        let selector = match &access.field_access {
            GetFieldAccess::NamedStructField { name } => lit(name.clone()),
            GetFieldAccess::ListIndex { key } => (**key).clone(),
            GetFieldAccess::ListRange { .. } => return Ok(PlannerResult::Original(access)),
        };
        let whole = type_of(&access.expr.get_type(schema)?);
        // The parts of a nested literal may have no common type but the one that the key gives.
        let as_key = |key: Expr| match functions::constant(&key)? {
            Some(value) if value.is_nested() => value.to_scalar(whole.path_type()).map(lit),
            _ => Ok(key),
        };
        Ok(PlannerResult::Planned(match (&whole, selector) {
            (_, Expr::ScalarFunction(slice)) if slice.name() == SLICE => {
                let arguments =
                    [Ok(access.expr)].into_iter().chain(slice.args.into_iter().map(as_key));
                Operation::Slice { is_frozen: false }.call_on(arguments.collect::<Result<_>>()?)
            }
            (ColumnType::Set(_) | ColumnType::Map(..), key) => {
                Operation::Element.call_on(vec![access.expr, as_key(key)?])
            }
            (ColumnType::Tuple(_), Expr::Literal(position, _)) => {
                get_field(access.expr, position.to_string())
            }
            _ => return Ok(PlannerResult::Original(access)),
        }))
    }

    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> DataFusionResult<PlannerResult<RawBinaryExpr>> {
        let is_text =
            |side: &Expr| side.get_type(schema).is_ok_and(|data_type| data_type.is_string());
        Ok(match expr.op == BinaryOperator::Plus && is_text(&expr.right) && is_text(&expr.left) {
            true => {
                PlannerResult::Planned(binary_expr(expr.left, Operator::StringConcat, expr.right))
            }
            false => PlannerResult::Original(expr),
        })
    }
}
