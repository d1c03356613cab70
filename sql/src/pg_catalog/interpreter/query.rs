//! What surrounds a `SELECT`: `WITH`, `UNION` and its kin, `VALUES` and `LIMIT`.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use postgres_types::Type;
use sqlparser::ast::{self, Expr, SetExpr, SetOperator, SetQuantifier};

use super::aggregate::Order;
use super::run::{Env, rows_bytes};
use super::{Code, Compiler, Named, Read, Source, lacking, matched};
use crate::error::{Error, Result, code};
use crate::pg_catalog::datum::{Datum, Row, Rows};
use crate::pg_catalog::{mentions_table, table_name};
use crate::syntax::normalize;

/// Each may run within the next, so this bounds the stack.
const NAMED_QUERIES_MAX: usize = 100;

/// The output that an item of `ORDER BY` or `GROUP BY` gives the number or the name of.
pub(super) fn output_position(expr: &Expr, names: &[String]) -> Result<Option<usize>> {
    match expr {
        Expr::Identifier(name) => Ok(names.iter().position(|own| *own == normalize(name))),
        Expr::Value(literal) if let ast::Value::Number(digits, _) = &literal.value => {
            let number = digits.parse().ok().filter(|number| (1..=names.len()).contains(number));
            let error = || {
                Error::new(code::UNKNOWN_COLUMN, format!("position {digits} is not in select list"))
            };
            Ok(Some(number.ok_or_else(error)? - 1))
        }
        _ => Ok(None),
    }
}

pub(super) fn sort_rows(rows: &mut [Row], order: &[(usize, Order)]) {
    rows.sort_by(|left, right| {
        let mut each = order.iter().map(|(at, order)| order.compare(&left[*at], &right[*at]));
        each.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    });
}

fn check_widths(left: usize, right: usize) -> Result<()> {
    let error = || Error::new(code::SYNTAX, "each part must have the same number of columns");
    (left == right).then_some(()).ok_or_else(error)
}

impl Source {
    fn types(&self) -> Vec<Type> {
        self.columns.iter().map(|(_, own_type)| own_type.clone()).collect()
    }

    /// Its rows are held until the caller releases them.
    fn rows_as(self, types: &[Type]) -> Code<Rows> {
        let pairs: Vec<_> = self.types().into_iter().zip(types.to_vec()).collect();
        Arc::new(move |env| {
            let convert = |(value, (from, to)): (&Datum, &(Type, Type))| match from == to {
                true => Ok(value.clone()),
                false => env.run.objects.convert(value.clone(), from, to),
            };
            let row = |row: &Row| {
                env.run.held(row.iter().zip(&pairs).map(convert).collect::<Result<_>>()?)
            };
            (self.rows)(env)?.iter().map(row).collect()
        })
    }

    /// A column that nothing gave a type holds only strings and NULLs.
    fn settled(mut self) -> Self {
        let unknown = self.columns.iter_mut().filter(|(_, own_type)| *own_type == Type::UNKNOWN);
        unknown.for_each(|(_, own_type)| *own_type = Type::TEXT);
        self
    }
}

impl Compiler<'_> {
    /// It runs only once if it reads nothing outside itself.
    pub(super) fn subquery(&mut self, query: &ast::Query) -> Result<Source> {
        let (source, reads) = self.watching(|this| this.query(query))?;
        Ok(self.kept_if_fixed(source.settled(), &reads))
    }

    fn kept_if_fixed(&mut self, source: Source, reads: &[Read]) -> Source {
        if reads.is_empty() {
            Source { rows: self.once(source.rows, rows_bytes), ..source }
        } else {
            source
        }
    }

    fn query(&mut self, query: &ast::Query) -> Result<Source> {
        let named = self.named.len();
        if let Some(with) = &query.with {
            with.cte_tables.iter().try_for_each(|cte| self.name(cte, with.recursive))?;
        }
        let order_by = match query.order_by.as_ref().map(|order_by| &order_by.kind) {
            Some(ast::OrderByKind::Expressions(items)) => &items[..],
            Some(ast::OrderByKind::All(_)) => return Err(lacking("ORDER BY ALL")),
            None => &[],
        };
        let source = self.body(&query.body, order_by)?;
        let source = self.limited(source, query)?;
        self.named.truncate(named);
        Ok(source)
    }

    fn body(&mut self, body: &SetExpr, order_by: &[ast::OrderByExpr]) -> Result<Source> {
        let Source { columns, rows } = match body {
            SetExpr::Select(select) => {
                return self.within_level(|this| this.select(select, order_by));
            }
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let sides = [self.body(left, &[])?, self.body(right, &[])?];
                set_operation(sides, *op, *set_quantifier == SetQuantifier::All)?
            }
            _ => return Err(lacking("this kind of query")),
        };
        let names: Vec<_> = columns.iter().map(|(name, _)| name.clone()).collect();
        let order = order_by.iter().map(|item| match output_position(&item.expr, &names)? {
            Some(position) => Ok((position, Order::of(&item.options))),
            None => Err(lacking("this ORDER BY on other than a result column")),
        });
        let order = order.collect::<Result<Vec<_>>>()?;
        let sorted = move |env: &Env| {
            let mut rows = rows(env)?.to_vec();
            sort_rows(&mut rows, &order);
            Ok(rows.into())
        };
        Ok(Source { columns, rows: Arc::new(sorted) })
    }

    fn values(&mut self, values: &ast::Values) -> Result<Source> {
        let (count, width) =
            (values.rows.len(), values.rows.first().map_or(0, |row| row.content.len()));
        values.rows.iter().try_for_each(|row| check_widths(width, row.content.len()))?;
        let (mut columns, mut codes) = (Vec::new(), Vec::new());
        // They are no part of a surrounding select list.
        let is_in_select_list =
            self.levels.last_mut().map(|level| std::mem::take(&mut level.is_in_select_list));
        for index in 0..width {
            let column = self.expressions(values.rows.iter().map(|row| &row.content[index]))?;
            let (own_type, column) = self.unify(column)?;
            columns.push((format!("column{}", index + 1), own_type));
            codes.push(column);
        }
        if let Some(before) = is_in_select_list {
            self.level()?.is_in_select_list = before;
        }
        let rows = move |env: &Env| {
            let row = |at: usize| {
                env.run.held(codes.iter().map(|column| column[at](env)).collect::<Result<_>>()?)
            };
            env.run.releasing(|| (0..count).map(row).collect())
        };
        Ok(Source { columns, rows: Arc::new(rows) })
    }

    fn limited(&mut self, source: Source, query: &ast::Query) -> Result<Source> {
        let (limit, offset) = match (&query.limit_clause, &query.fetch) {
            (None, None) => return Ok(source),
            (Some(ast::LimitClause::LimitOffset { limit, offset, .. }), None) => (limit, offset),
            _ => return Err(lacking("this kind of limit")),
        };
        let mut count =
            |expr: Option<&Expr>| expr.map(|expr| self.of_type(expr, &Type::INT8)).transpose();
        let (limit, offset) =
            (count(limit.as_ref())?, count(offset.as_ref().map(|own| &own.value))?);
        let Source { columns, rows } = source;
        let rows = move |env: &Env| {
            let count = |code: &Option<Code<Datum>>, otherwise| match code
                .as_ref()
                .map(|code| code(env))
                .transpose()?
            {
                Some(Datum::Int(count)) => usize::try_from(count).map_err(|_| {
                    Error::new(code::DATA_EXCEPTION, "LIMIT and OFFSET must not be negative")
                }),
                _ => Ok(otherwise),
            };
            Ok(rows(env)?
                .iter()
                .skip(count(&offset, 0)?)
                .take(count(&limit, usize::MAX)?)
                .cloned()
                .collect())
        };
        Ok(Source { columns, rows: Arc::new(rows) })
    }

    fn name(&mut self, cte: &ast::Cte, may_recurse: bool) -> Result<()> {
        if self.named.len() >= NAMED_QUERIES_MAX {
            return Err(lacking(format_args!("WITH of more than {NAMED_QUERIES_MAX} queries")));
        }
        let (name, start) = (normalize(&cte.alias.name), self.reads.len());
        let is_own = |table: &ast::ObjectName| table_name(table) == Some((None, name.clone()));
        let source = match may_recurse && mentions_table(&cte.query, is_own) {
            true => self.recursive(cte)?,
            false => self.query(&cte.query)?.settled().renamed(&cte.alias)?,
        };
        let mut reads = self.reads.split_off(start);
        reads.sort();
        reads.dedup();
        let source = self.kept_if_fixed(source, &reads);
        self.named.push(Named { name, level: self.levels.len(), source, reads });
        Ok(())
    }

    /// The step runs in a level of its own, whose one slot holds the last step's rows as arrays.
    fn recursive(&mut self, ast::Cte { alias, query, .. }: &ast::Cte) -> Result<Source> {
        let is_plain =
            query.with.is_none() && query.order_by.is_none() && query.limit_clause.is_none();
        let (SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }, true) =
            (&*query.body, is_plain)
        else {
            return Err(lacking("this kind of recursion"));
        };
        let first = self.body(left, &[])?.settled().renamed(alias)?;
        let (columns, types) = (first.columns.clone(), first.types());
        let step = self.within_level(|this| {
            let rows: Code<Rows> =
                Arc::new(|env| Ok(env.slots[0].iter().map(|row| row.items().into()).collect()));
            let (level, source) = (this.levels.len(), Source { columns: columns.clone(), rows });
            let reads = vec![Read { level, slot: 0, index: 0 }];
            this.named.push(Named { name: normalize(&alias.name), level, source, reads });
            let step = this.body(right, &[]);
            this.named.pop();
            step
        })?;
        check_widths(types.len(), step.columns.len())?;
        types.iter().zip(step.types()).try_for_each(|(own, next)| matched(own, &next).map(drop))?;
        let (first, step, keeps_all) =
            (first.rows_as(&types), step.rows_as(&types), *set_quantifier == SetQuantifier::All);
        let rows = move |env: &Env| {
            let (mut all, mut seen, mut last) = (Vec::new(), HashSet::new(), first(env)?);
            loop {
                let start = all.len();
                all.extend(
                    last.iter().filter(|row| keeps_all || seen.insert((*row).clone())).cloned(),
                );
                if all.len() == start {
                    return Ok(all.into());
                }
                let work = all[start..].iter().map(|row| Datum::Array(row.clone(), 1)).collect();
                last = step(&env.inner(&[work]))?;
            }
        };
        Ok(Source { columns, rows: Arc::new(move |env| env.run.releasing(|| rows(env))) })
    }
}

fn set_operation(
    [left, right]: [Source; 2],
    operator: SetOperator,
    keeps_all: bool,
) -> Result<Source> {
    if keeps_all && operator != SetOperator::Union {
        return Err(lacking(format_args!("{operator} ALL")));
    }
    check_widths(left.columns.len(), right.columns.len())?;
    let pairs = left.columns.iter().zip(&right.columns);
    let columns = pairs.map(|((name, own), (_, other))| Ok((name.clone(), matched(own, other)?)));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let types: Vec<_> = columns.iter().map(|(_, own_type)| own_type.clone()).collect();
    let (left, right) = (left.rows_as(&types), right.rows_as(&types));
    let rows = move |env: &Env| {
        let (left, right) = (left(env)?, right(env)?);
        let mut rows: Vec<_> = match operator {
            SetOperator::Union => left.iter().chain(&*right).collect(),
            _ => {
                let (right, is_wanted) =
                    (HashSet::<_>::from_iter(&*right), operator == SetOperator::Intersect);
                left.iter().filter(|row| right.contains(row) == is_wanted).collect()
            }
        };
        let mut seen = HashSet::new();
        rows.retain(|row| keeps_all || seen.insert(*row));
        Ok(rows.into_iter().cloned().collect())
    };
    Ok(Source { columns, rows: Arc::new(move |env| env.run.releasing(|| rows(env))) })
}
