//! One `SELECT`, with the `ORDER BY` that follows it.

use std::collections::HashSet;
use std::sync::Arc;

use postgres_types::Type;
use sqlparser::ast::{self, Expr, SelectItem, SelectItemQualifiedWildcardKind};

use super::aggregate::{Order, groups, numbered};
use super::join::{Joins, Tuple, holds};
use super::query::{output_position, sort_rows};
use super::run::Env;
use super::{
    AGGREGATES_SLOT, Code, Column, Compiler, Form, Level, Read, SETS_SLOT, Source, Typed, evaluate,
    lacking,
};
use crate::error::{Error, Result, code};
use crate::pg_catalog::datum::{Datum, Row, Rows};
use crate::pg_catalog::table_name;
use crate::query::names::item_name;
use crate::syntax::normalize;

/// An item of the select list, once wildcards are expanded.
enum Output<'a> {
    Expression(&'a Expr),
    Column(Column),
}

struct Select {
    joins: Joins,
    /// Present if rows are grouped, if only into one group.
    group_keys: Option<Vec<Code<Datum>>>,
    having: Option<Code<Datum>>,
    level: Level,
    /// The first `width` are the result. The others are only sorted by.
    outputs: Vec<Code<Datum>>,
    width: usize,
    order: Vec<(usize, Order)>,
    /// The outputs in which rows must differ.
    distinct: Option<Vec<usize>>,
}

impl Compiler<'_> {
    pub(super) fn select(
        &mut self,
        select: &ast::Select,
        order_by: &[ast::OrderByExpr],
    ) -> Result<Source> {
        let group_by = match &select.group_by {
            _ if select.into.is_some() || select.qualify.is_some() || select.top.is_some() => {
                return Err(lacking("this clause"));
            }
            ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            _ => return Err(lacking("this kind of GROUP BY")),
        };
        let joins = self.from(&select.from, select.selection.as_ref())?;
        let (names, items) = self.items(&select.projection)?;
        let (group_keys, grouped) = self.group_keys(group_by, &names, &items)?;

        let start = self.reads.len();
        self.level()?.is_in_select_list = true;
        let mut outputs = items.iter().map(|item| self.output(item)).collect::<Result<Vec<_>>>()?;
        let having =
            select.having.as_ref().map(|own| self.of_type(own, &Type::BOOL)).transpose()?;
        let mut position = |expr: &Expr| {
            let same = || {
                items
                    .iter()
                    .position(|item| matches!(item, Output::Expression(own) if *own == expr))
            };
            output_position(expr, &names)?.or_else(same).map_or_else(
                || {
                    self.expression(expr)
                        .map(|hidden| outputs.push(hidden))
                        .map(|()| outputs.len() - 1)
                },
                Ok,
            )
        };
        let order =
            order_by.iter().map(|item| Ok((position(&item.expr)?, Order::of(&item.options))));
        let order = order.collect::<Result<_>>()?;
        let distinct = match &select.distinct {
            Some(ast::Distinct::Distinct) => Some((0..names.len()).collect()),
            Some(ast::Distinct::On(keys)) => {
                Some(keys.iter().map(position).collect::<Result<_>>()?)
            }
            Some(ast::Distinct::All) | None => None,
        };

        let level = std::mem::take(self.level()?);
        let is_grouped = !group_keys.is_empty() || !level.aggregates.is_empty() || having.is_some();
        if is_grouped {
            check_grouping(&self.reads[start..], &grouped, &level.columns)?;
        }
        let (width, types) = (names.len(), outputs.iter().map(|output| output.own_type.clone()));
        let columns = names.into_iter().zip(types).collect();
        let outputs = outputs.into_iter().map(|output| output.code).collect();
        let group_keys = is_grouped.then_some(group_keys);
        let select = Select { joins, group_keys, having, level, outputs, width, order, distinct };
        Ok(Source { columns, rows: Arc::new(move |env| env.run.releasing(|| select.rows(env))) })
    }

    fn items<'s>(
        &mut self,
        projection: &'s [SelectItem],
    ) -> Result<(Vec<String>, Vec<Output<'s>>)> {
        let (columns, mut items) = (&self.level()?.columns, Vec::new());
        for item in projection {
            let found: Vec<_> = match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    items.push((item_name(item).unwrap_or_default(), Output::Expression(expr)));
                    continue;
                }
                SelectItem::Wildcard(_) => {
                    columns.iter().filter(|column| !column.is_merged).collect()
                }
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(name),
                    _,
                ) => {
                    let (_, table) = table_name(name).unwrap_or_default();
                    let mut own: Vec<_> =
                        columns.iter().filter(|column| column.table == table).collect();
                    own.sort_by_key(|column| column.at);
                    own
                }
                _ => return Err(lacking("this kind of select item")),
            };
            if found.is_empty() {
                return Err(Error::new(
                    code::UNKNOWN_TABLE,
                    format!("{item} names no table in FROM"),
                ));
            }
            items.extend(
                found
                    .into_iter()
                    .map(|column| (column.name.clone(), Output::Column(column.clone()))),
            );
        }
        Ok(items.into_iter().unzip())
    }

    fn output(&mut self, item: &Output) -> Result<Typed> {
        match item {
            Output::Column(column) => Ok(self.read(column.at, column.own_type.clone())),
            Output::Expression(expr) => match self.expression(expr)? {
                parameter @ Typed { form: Form::Parameter(_), .. } => self.settle(parameter),
                other => Ok(other),
            },
        }
    }

    /// Also returns the keys that are plain columns.
    fn group_keys(
        &mut self,
        group_by: &[Expr],
        names: &[String],
        items: &[Output],
    ) -> Result<(Vec<Code<Datum>>, Vec<Read>)> {
        let (mut keys, mut columns, mut expressions) = (Vec::new(), Vec::new(), Vec::new());
        for expr in group_by {
            let inputs = &self.level()?.columns;
            let is_input = matches!(expr, Expr::Identifier(name) if inputs.iter().any(|own| own.name == normalize(name)));
            let own = Output::Expression(expr);
            let key =
                output_position(expr, names)?.filter(|_| !is_input).map_or(&own, |at| &items[at]);
            let (value, reads) = self.watching(|this| this.output(key))?;
            keys.push(value.code);
            match key {
                Output::Column(_)
                | Output::Expression(Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => {
                    columns.extend(reads)
                }
                Output::Expression(other) => expressions.push((*other).clone()),
            }
        }
        self.level()?.group_by = expressions;
        Ok((keys, columns))
    }
}

fn check_grouping(reads: &[Read], grouped: &[Read], columns: &[Column]) -> Result<()> {
    let grouped: Vec<_> = columns.iter().filter(|column| grouped.contains(&column.at)).collect();
    let is_decided = |column: &Column| {
        grouped.iter().any(|key| key.at == column.at || key.is_key && key.at.slot == column.at.slot)
    };
    match columns.iter().find(|column| reads.contains(&column.at) && !is_decided(column)) {
        Some(Column { table, name, .. }) => Err(Error::new(
            code::GROUPING,
            format!("column \"{table}.{name}\" must be in GROUP BY or in an aggregate function"),
        )),
        None => Ok(()),
    }
}

impl Select {
    fn rows(&self, outer: &Env) -> Result<Rows> {
        let mut tuples = self.joins.tuples(outer)?;
        if let Some(keys) = &self.group_keys {
            tuples = self.aggregated(tuples, keys, outer)?;
        }
        for window in &self.level.windows {
            tuples = numbered(tuples, window, outer)?;
        }
        let mut rows = Vec::new();
        for mut tuple in tuples {
            // Sets advance together, and NULL follows the end of a shorter one.
            let sets = evaluate(&self.level.sets, &outer.inner(&tuple))?;
            for index in 0..sets.iter().map(|set| set.items().len()).max().unwrap_or(1) {
                if !sets.is_empty() {
                    tuple[SETS_SLOT] =
                        sets.iter().map(|set| set.items().get(index).into()).collect();
                }
                rows.push(outer.run.held(evaluate(&self.outputs, &outer.inner(&tuple))?)?);
            }
        }
        sort_rows(&mut rows, &self.order);
        if let Some(positions) = &self.distinct {
            let mut seen = HashSet::<Row>::new();
            rows.retain(|row| seen.insert(positions.iter().map(|at| row[*at].clone()).collect()));
        }
        let shown = |row: Row| if row.len() == self.width { row } else { row[..self.width].into() };
        Ok(rows.into_iter().map(shown).collect())
    }

    /// A tuple of each group stands for it, with the aggregates in their slot.
    fn aggregated(
        &self,
        tuples: Vec<Tuple>,
        keys: &[Code<Datum>],
        outer: &Env,
    ) -> Result<Vec<Tuple>> {
        let mut kept = Vec::new();
        for group in if keys.is_empty() { vec![tuples] } else { groups(tuples, keys, outer)? } {
            let values = self.level.aggregates.iter().map(|own| {
                let value = outer.run.releasing(|| own.over(&group, outer))?;
                outer.run.hold(value.bytes()).map(|()| value)
            });
            let values = values.collect::<Result<_>>()?;
            let mut tuple = group.into_iter().next().unwrap_or_else(|| self.joins.empty_tuple());
            tuple[AGGREGATES_SLOT] = values;
            if holds(self.having.as_slice(), &outer.inner(&tuple))? {
                kept.push(tuple);
            }
        }
        Ok(kept)
    }
}
