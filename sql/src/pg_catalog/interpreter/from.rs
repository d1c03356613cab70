//! `FROM` and `WHERE`.

use std::sync::Arc;

use postgres_types::{Kind, Type};
use sqlparser::ast::{self, Expr, JoinConstraint, JoinOperator, TableFactor};

use super::call::function_name;
use super::join::{Condition, Item, Joins, Slots};
use super::operator::symbol;
use super::run::rows_bytes;
use super::{Code, Column, Compiler, FIRST_FROM_SLOT, Read, Source, Typed, lacking, meeting_type};
use crate::error::{Error, Result, code};
use crate::pg_catalog::datum::{Datum, Rows};
use crate::pg_catalog::relations::{RELATIONS, Relation};
use crate::pg_catalog::table_name;
use crate::query::system_view_schemas;
use crate::syntax::{conjuncts, normalize};

impl Source {
    pub fn renamed(mut self, alias: &ast::TableAlias) -> Result<Self> {
        if alias.columns.len() > self.columns.len() {
            let message =
                format!("\"{}\" has fewer columns than its alias names", alias.name.value);
            return Err(Error::new(code::SYNTAX, message).at(alias.name.span.start));
        }
        for ((name, _), new) in self.columns.iter_mut().zip(&alias.columns) {
            *name = normalize(&new.name);
        }
        Ok(self)
    }
}

impl Compiler<'_> {
    /// Gives the current level its columns.
    pub(super) fn from(
        &mut self,
        from: &[ast::TableWithJoins],
        selection: Option<&Expr>,
    ) -> Result<Joins> {
        let (mut items, mut conditions) = (Vec::new(), Vec::new());
        for ast::TableWithJoins { relation, joins } in from {
            let start = self.level()?.columns.len();
            self.add_item(relation, &mut items)?;
            for join in joins {
                let (constraint, is_outer) = match &join.join_operator {
                    JoinOperator::Join(own)
                    | JoinOperator::Inner(own)
                    | JoinOperator::CrossJoin(own) => (own, false),
                    JoinOperator::Left(own) | JoinOperator::LeftOuter(own) => (own, true),
                    _ => return Err(lacking("this kind of join")),
                };
                self.add_item(&join.relation, &mut items)?;
                // A join's condition cannot see what comes before the last comma.
                let earlier: Vec<_> = self.level()?.columns.drain(..start).collect();
                let on = self.constraint(constraint)?;
                self.level()?.columns.splice(..0, earlier);
                match items.last_mut().filter(|_| is_outer) {
                    Some(item) => item.outer_on = Some(on),
                    None => conditions.extend(on),
                }
            }
        }
        conditions.extend(self.conditions(selection)?);
        Ok(self.joins(items, conditions))
    }

    fn add_item(&mut self, factor: &TableFactor, items: &mut Vec<Item>) -> Result<()> {
        if items.len() == Slots::ITEMS_MAX {
            return Err(lacking(format_args!("a join of more than {} tables", Slots::ITEMS_MAX)));
        }
        let ((own_name, source, alias), reads) = self.watching(|this| this.factor(factor))?;
        let is_relation = matches!(factor, TableFactor::Table { args: None, .. })
            && self.named.iter().all(|named| named.name != own_name);
        let key = source.columns.iter().position(|(name, _)| is_relation && name == "oid");
        let (table, Source { columns, rows }) = match alias {
            Some(alias) => (normalize(&alias.name), source.renamed(alias)?),
            None => (own_name, source),
        };
        let (level, slot) = (self.levels.len(), FIRST_FROM_SLOT + items.len());
        let columns = columns.into_iter().enumerate().map(|(index, (name, own_type))| Column {
            table: table.clone(),
            name,
            own_type,
            at: Read { level, slot, index },
            is_merged: false,
            is_key: key == Some(index),
        });
        self.level()?.columns.extend(columns);
        let rows: Code<Rows> = match reads.is_empty() {
            true => rows,
            // The join's tuples keep these rows.
            false => Arc::new(move |env| {
                rows(env).and_then(|rows| env.run.hold(rows_bytes(&rows)).map(|()| rows))
            }),
        };
        items.push(Item { rows, reads: Slots::of(&reads, level), outer_on: None });
        Ok(())
    }

    /// With the name that it has without an alias.
    fn factor<'f>(
        &mut self,
        factor: &'f TableFactor,
    ) -> Result<(String, Source, Option<&'f ast::TableAlias>)> {
        let (name, arguments, with_ordinality, alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => {
                let (keyspace, name) =
                    table_name(name).ok_or_else(|| lacking(format_args!("table {name}")))?;
                return Ok((name.clone(), self.table(keyspace.as_deref(), &name)?, alias.as_ref()));
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let hidden =
                    if *lateral { Vec::new() } else { std::mem::take(&mut self.level()?.columns) };
                let source = self.subquery(subquery)?;
                self.level()?.columns.extend(hidden);
                return Ok((String::new(), source, alias.as_ref()));
            }
            TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality,
                ..
            }
            | TableFactor::Function { name, args, with_ordinality, alias, .. } => (
                function_name(name),
                self.watching(|this| this.arguments(args))?,
                with_ordinality,
                alias,
            ),
            TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => (
                Some("unnest".into()),
                self.watching(|this| this.expressions(array_exprs))?,
                with_ordinality,
                alias,
            ),
            _ => return Err(lacking("this kind of FROM item")),
        };
        let (name, (arguments, reads)) = (name.ok_or_else(|| lacking("this function"))?, arguments);
        let column = alias.as_ref().map_or_else(|| name.clone(), |alias| normalize(&alias.name));
        let mut source = self.function_rows(&name, arguments, column, *with_ordinality)?;
        if reads.is_empty() {
            source.rows = self.once(source.rows, rows_bytes);
        }
        Ok((name, source, alias.as_ref()))
    }

    fn table(&mut self, keyspace: Option<&str>, name: &str) -> Result<Source> {
        if let Some(named) =
            self.named.iter().rfind(|named| keyspace.is_none() && named.name == name)
        {
            self.reads.extend(&named.reads);
            let (Source { columns, rows }, depth) =
                (named.source.clone(), self.levels.len() - named.level);
            return Ok(Source { columns, rows: Arc::new(move |env| rows(env.up(depth))) });
        }
        let Some(position) = Relation::position(keyspace, name, self.scope) else {
            let is_system = system_view_schemas().iter().any(|(own, _)| *own == name);
            return Err(match is_system || self.scope.find(keyspace, name).is_some() {
                true => lacking(format_args!("table \"{name}\"")),
                false => self.scope.unknown_table(keyspace, name),
            });
        };
        let relation = &RELATIONS[position];
        Ok(Source {
            columns: relation
                .columns
                .iter()
                .map(|own| (own.name.into(), own.own_type.clone()))
                .collect(),
            // No query can make these larger than the schema does.
            rows: Arc::new(move |env| {
                env.run.once(position, || Ok(relation.rows(env.run.objects)), |_| 0).cloned()
            }),
        })
    }

    /// `column` names the result, unless it is a record.
    fn function_rows(
        &mut self,
        name: &str,
        arguments: Vec<Typed>,
        column: String,
        with_ordinality: bool,
    ) -> Result<Source> {
        let (own_type, set) = match self.set(name, &arguments)? {
            Some(set) => set,
            None => {
                let value = self.apply(name, arguments)?;
                (
                    value.own_type.clone(),
                    value.map(Type::ANYARRAY, |only| Datum::array([only])).code,
                )
            }
        };
        let (mut columns, is_record) = match own_type.kind() {
            Kind::Composite(fields) => {
                (fields.iter().map(|own| (own.name().into(), own.type_().clone())).collect(), true)
            }
            _ => (vec![(column, own_type)], false),
        };
        columns.extend(with_ordinality.then(|| ("ordinality".into(), Type::INT8)));
        let rows: Code<Rows> = Arc::new(move |env| {
            let row = |(item, number): (&Datum, i64)| {
                let values = if is_record { item.items() } else { std::slice::from_ref(item) };
                env.run.held(
                    values
                        .iter()
                        .cloned()
                        .chain(with_ordinality.then_some(number.into()))
                        .collect(),
                )
            };
            env.run.releasing(|| set(env)?.items().iter().zip(1..).map(row).collect())
        });
        Ok(Source { columns, rows })
    }

    fn constraint(&mut self, constraint: &JoinConstraint) -> Result<Vec<Condition>> {
        match constraint {
            JoinConstraint::On(on) => self.conditions(Some(on)),
            JoinConstraint::Using(names) => {
                names.iter().rev().map(|name| self.merge(name)).collect()
            }
            JoinConstraint::None => Ok(Vec::new()),
            JoinConstraint::Natural => Err(lacking("NATURAL JOIN")),
        }
    }

    /// For `USING`. The left column stands for both, and comes first.
    fn merge(&mut self, name: &ast::ObjectName) -> Result<Condition> {
        let (name, columns) = (table_name(name).unwrap_or_default().1, &mut self.level()?.columns);
        let last_slot = columns.iter().map(|column| column.at.slot).max();
        let named: Vec<_> = (0..columns.len())
            .filter(|at| columns[*at].name == name && !columns[*at].is_merged)
            .collect();
        let (left, right) = match named[..] {
            [left, right]
                if [left, right].map(|at| Some(columns[at].at.slot) == last_slot)
                    == [false, true] =>
            {
                (left, right)
            }
            _ => {
                let message = format!("column \"{name}\" in USING must be once on each side");
                return Err(Error::new(code::UNKNOWN_COLUMN, message));
            }
        };
        let sides = [left, right].map(|at| columns[at].clone());
        columns[right].is_merged = true;
        columns[..=left].rotate_right(1);
        let [left, right] =
            sides.map(|column| (self.read(column.at, column.own_type), vec![column.at]));
        self.equality(left, right)
    }

    fn conditions(&mut self, all: Option<&Expr>) -> Result<Vec<Condition>> {
        let condition = |expr: &Expr| match expr {
            Expr::BinaryOp { left, op, right } if symbol(op) == "=" => {
                let left = self.watching(|this| this.expression(left))?;
                let right = self.watching(|this| this.expression(right))?;
                self.equality(left, right)
            }
            _ => {
                let (code, reads) = self.watching(|this| this.of_type(expr, &Type::BOOL))?;
                Ok(Condition { code, reads: Slots::of(&reads, self.levels.len()), sides: None })
            }
        };
        conjuncts(all).into_iter().map(condition).collect()
    }

    /// Each side comes with what it reads.
    fn equality(
        &mut self,
        left: (Typed, Vec<Read>),
        right: (Typed, Vec<Read>),
    ) -> Result<Condition> {
        let [left_reads, right_reads] =
            [left.1, right.1].map(|reads| Slots::of(&reads, self.levels.len()));
        let code = self.binary(left.0.clone(), "=", right.0.clone())?.code;
        let common = meeting_type([&left.0.own_type, &right.0.own_type])?;
        let [left, right] = self.both([left.0, right.0], &common)?;
        let sides = Some([(left.code, left_reads), (right.code, right_reads)]);
        Ok(Condition { code, reads: left_reads.with(right_reads), sides })
    }
}
