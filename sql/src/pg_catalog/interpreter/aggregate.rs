//! Sorting, grouping, aggregates and `row_number()`.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};

use postgres_types::Type;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};

use super::expression::array_type;
use super::join::Tuple;
use super::run::Env;
use super::{AGGREGATES_SLOT, Code, Compiler, ROW_NUMBERS_SLOT, Typed, evaluate, lacking};
use crate::error::Result;
use crate::pg_catalog::convert::in_range;
use crate::pg_catalog::datum::{Datum, Row};
use crate::pg_catalog::library::joined;
use crate::pg_catalog::types::{Family, family};

const AGGREGATES: [&str; 9] =
    ["count", "min", "max", "sum", "bool_and", "every", "bool_or", "array_agg", "string_agg"];

#[derive(Clone, Copy)]
pub(super) struct Order {
    descending: bool,
    nulls_first: bool,
}

pub(super) type SortKey = (Code<Datum>, Order);

/// Takes the arguments for each row.
type Fold = fn(&[Row]) -> Result<Datum>;

pub(super) struct Aggregate {
    arguments: Vec<Code<Datum>>,
    filter: Option<Code<Datum>>,
    order: Vec<SortKey>,
    is_distinct: bool,
    fold: Fold,
}

impl Order {
    pub fn of(options: &ast::OrderByOptions) -> Self {
        let descending = options.asc == Some(false);
        Self { descending, nulls_first: options.nulls_first.unwrap_or(descending) }
    }

    pub fn compare(self, left: &Datum, right: &Datum) -> Ordering {
        let reversed =
            if left.is_null() || right.is_null() { self.nulls_first } else { self.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    }
}

/// Of the level within `outer`.
fn sorted(tuples: Vec<Tuple>, keys: &[SortKey], outer: &Env) -> Result<Vec<Tuple>> {
    let keyed = tuples.into_iter().map(|tuple| {
        let values =
            keys.iter().map(|(key, _)| key(&outer.inner(&tuple))).collect::<Result<_>>()?;
        Ok((outer.run.held(values)?, tuple))
    });
    let mut keyed = keyed.collect::<Result<Vec<_>>>()?;
    keyed.sort_by(|(left, _), (right, _)| {
        let each = keys.iter().zip(left.iter().zip(&**right));
        each.fold(Ordering::Equal, |so_far, ((_, order), (left, right))| {
            so_far.then_with(|| order.compare(left, right))
        })
    });
    Ok(keyed.into_iter().map(|(_, tuple)| tuple).collect())
}

/// The tuples with equal keys, in the order in which each key first comes.
pub(super) fn groups(
    tuples: Vec<Tuple>,
    keys: &[Code<Datum>],
    outer: &Env,
) -> Result<Vec<Vec<Tuple>>> {
    let (mut positions, mut groups) = (HashMap::new(), Vec::<Vec<Tuple>>::new());
    for tuple in tuples {
        let key = outer.run.held(evaluate(keys, &outer.inner(&tuple))?)?;
        let position = *positions.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(tuple);
    }
    Ok(groups)
}

/// Adds one more number to each tuple's slot for them.
pub(super) fn numbered(
    tuples: Vec<Tuple>,
    (partition, order): &(Vec<Code<Datum>>, Vec<SortKey>),
    outer: &Env,
) -> Result<Vec<Tuple>> {
    let mut all = Vec::new();
    for group in groups(tuples, partition, outer)? {
        for (number, mut tuple) in (1..).zip(sorted(group, order, outer)?) {
            let earlier = tuple[ROW_NUMBERS_SLOT].iter().cloned();
            tuple[ROW_NUMBERS_SLOT] = earlier.chain([Datum::Int(number)]).collect();
            all.push(tuple);
        }
    }
    Ok(all)
}

impl Aggregate {
    pub fn over(&self, group: &[Tuple], outer: &Env) -> Result<Datum> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        for tuple in sorted(group.to_vec(), &self.order, outer)? {
            let env = outer.inner(&tuple);
            if self
                .filter
                .as_ref()
                .map_or(Ok(true), |filter| filter(&env).map(|own| own.is_true()))?
            {
                let row = env.run.held(evaluate(&self.arguments, &env)?)?;
                if !self.is_distinct || seen.insert(row.clone()) {
                    rows.push(row);
                }
            }
        }
        if self.is_distinct && self.order.is_empty() {
            rows.sort();
        }
        (self.fold)(&rows)
    }
}

fn present(rows: &[Row]) -> impl Iterator<Item = &Datum> {
    rows.iter().map(|row| &row[0]).filter(|value| !value.is_null())
}

fn sum(rows: &[Row]) -> Result<Datum> {
    match present(rows).map(|value| i128::from(value.int())).reduce(|sum, value| sum + value) {
        Some(sum) => in_range(sum.try_into().ok(), &Type::INT8),
        None => Ok(Datum::Null),
    }
}

fn string_agg(rows: &[Row]) -> Result<Datum> {
    let rows = rows.iter().filter(|row| !row[0].is_null());
    let mut parts = rows.flat_map(|row| [row[1].text(), row[0].text()]);
    // The first value has no delimiter before it.
    parts.next().map_or(Ok(Datum::Null), |_| joined(parts, ""))
}

impl Compiler<'_> {
    /// Nothing if it is neither an aggregate nor a window function.
    pub(super) fn over_rows(
        &mut self,
        name: &str,
        function: &ast::Function,
    ) -> Result<Option<Typed>> {
        match (&function.over, &function.args) {
            (Some(ast::WindowType::WindowSpec(window)), _)
                if name == "row_number" && window.window_name.is_none() =>
            {
                let earlier = self.level()?.windows.len() + self.level()?.sets.len();
                let partition = self.expressions(&window.partition_by)?;
                let keys = (
                    partition.into_iter().map(|own| own.code).collect(),
                    self.sort_keys(&window.order_by)?,
                );
                if self.level()?.windows.len() + self.level()?.sets.len() != earlier {
                    return Err(lacking("this function within a window"));
                }
                self.computed(ROW_NUMBERS_SLOT, Type::INT8, keys, |level| &mut level.windows)
                    .map(Some)
            }
            (Some(_), _) => Err(lacking(format_args!("window function {name}"))),
            (None, FunctionArguments::List(list)) if AGGREGATES.contains(&name) => {
                let start = self.reads.len();
                let is_allowed = std::mem::take(&mut self.level()?.is_in_select_list);
                let (own_type, aggregate) =
                    self.aggregate(name, list, function.filter.as_deref())?;
                let levels = self.reads[start..].iter().map(|read| read.level);
                if levels.max().is_some_and(|innermost| innermost < self.levels.len()) {
                    return Err(lacking("an aggregate of an outer query's columns"));
                }
                self.forget_own_reads(start);
                self.level()?.is_in_select_list = is_allowed;
                self.computed(AGGREGATES_SLOT, own_type, aggregate, |level| &mut level.aggregates)
                    .map(Some)
            }
            _ => Ok(None),
        }
    }

    fn sort_keys(&mut self, items: &[ast::OrderByExpr]) -> Result<Vec<SortKey>> {
        items
            .iter()
            .map(|item| Ok((self.expression(&item.expr)?.code, Order::of(&item.options))))
            .collect()
    }

    fn aggregate(
        &mut self,
        name: &str,
        list: &ast::FunctionArgumentList,
        filter: Option<&ast::Expr>,
    ) -> Result<(Type, Aggregate)> {
        let unknown = || lacking(format_args!("this call of {name}"));
        // An argument is not a grouped expression, even if it is spelled as one.
        let group_by = std::mem::take(&mut self.level()?.group_by);
        let arguments = match list.args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if name == "count" => {
                vec![Typed::constant(Type::BOOL, true)]
            }
            _ => self.arguments(&list.args)?,
        };
        let arguments =
            arguments.into_iter().map(|own| self.settle(own)).collect::<Result<Vec<_>>>()?;
        let order = match &list.clauses[..] {
            [] => Vec::new(),
            [FunctionArgumentClause::OrderBy(items)] => self.sort_keys(items)?,
            _ => return Err(unknown()),
        };
        let filter = filter.map(|filter| self.of_type(filter, &Type::BOOL)).transpose()?;
        self.level()?.group_by = group_by;

        let first = arguments.first().ok_or_else(unknown)?.own_type.clone();
        let families: Vec<_> = arguments.iter().map(|own| family(&own.own_type)).collect();
        let (own_type, fold): (_, Fold) = match (name, &families[..]) {
            ("count", [_]) => (Type::INT8, |rows| Ok(present(rows).count().into())),
            ("min", [_]) | ("bool_and" | "every", [Family::Bool]) => {
                (first, |rows| Ok(present(rows).min().into()))
            }
            ("max", [_]) | ("bool_or", [Family::Bool]) => {
                (first, |rows| Ok(present(rows).max().into()))
            }
            ("sum", [Family::Integer]) => (Type::INT8, sum),
            ("string_agg", [Family::Text, Family::Text]) => (Type::TEXT, string_agg),
            ("array_agg", [_]) => (array_type(&first)?, |rows| {
                Ok((!rows.is_empty()).then(|| Datum::array(rows.iter().map(|row| &row[0]))).into())
            }),
            _ => return Err(unknown()),
        };
        let arguments = arguments.into_iter().map(|own| own.code).collect();
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        Ok((own_type, Aggregate { arguments, filter, order, is_distinct, fold }))
    }
}
