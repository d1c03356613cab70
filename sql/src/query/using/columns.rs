//! The columns of the parts of a query, in PostgreSQL's order, before DataFusion has planned it.

use datafusion::sql::planner::SqlToRel;
use sqlparser::ast::{
    self, Expr, Ident, JoinConstraint, SelectItem, SelectItemQualifiedWildcardKind, SetExpr,
    TableFactor,
};

use super::{merging, unsupported};
use crate::error::{Error, Result, code};
use crate::query::names::item_name;
use crate::query::resolver::Resolver;
use crate::query::sql_tree::{self, quoted};
use crate::syntax::normalize;

pub(super) struct Column {
    table: Vec<Ident>,
    pub name: String,
}

impl Column {
    pub fn expr(&self) -> Expr {
        match &self.table[..] {
            [] => Expr::Identifier(quoted(&self.name)),
            table => Expr::CompoundIdentifier([table, &[quoted(&self.name)]].concat()),
        }
    }
}

fn renamed(mut names: Vec<String>, alias: Option<&ast::TableAlias>) -> Vec<String> {
    let given = alias.iter().flat_map(|alias| &alias.columns);
    names.iter_mut().zip(given).for_each(|(name, new)| *name = normalize(&new.name));
    names
}

pub(super) struct Known<'a> {
    pub resolver: &'a Resolver<'a>,
    /// The `WITH` queries in sight. An error matters only to a query that needs those columns.
    pub named: Vec<(String, Result<Vec<String>>)>,
}

impl Known<'_> {
    pub fn define(&mut self, cte: &ast::Cte) {
        let names = self.of_query(&cte.query).map(|names| renamed(names, Some(&cte.alias)));
        self.named.push((normalize(&cte.alias.name), names));
    }

    fn of_query(&mut self, query: &ast::Query) -> Result<Vec<String>> {
        let outer = self.named.len();
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.define(cte));
        let names = self.of_body(&query.body);
        self.named.truncate(outer);
        names
    }

    fn of_body(&mut self, body: &SetExpr) -> Result<Vec<String>> {
        let select = match body {
            SetExpr::Select(select) => select,
            SetExpr::Query(query) => return self.of_query(query),
            SetExpr::SetOperation { left, .. } => return self.of_body(left),
            SetExpr::Values(values) => {
                let count = values.rows.first().map_or(0, |row| row.len());
                return Ok((1..=count).map(|number| format!("column{number}")).collect());
            }
            _ => return Err(unsupported()),
        };
        if let Some(names) = select.projection.iter().map(item_name).collect() {
            return Ok(names);
        }
        let mut all = Vec::new();
        let (shown, mut names) = (self.of_from(&select.from, &mut all)?, Vec::new());
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(_) => names.extend(shown.iter().map(|it| it.name.clone())),
                SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(table),
                    _,
                ) => {
                    let table = table.0.last().and_then(|part| part.as_ident()).map(normalize);
                    let own = all.iter().filter(|it| it.table.last().map(normalize) == table);
                    names.extend(own.map(|it| it.name.clone()));
                }
                _ => names.push(item_name(item).ok_or_else(unsupported)?),
            }
        }
        Ok(names)
    }

    /// Returns what `*` stands for, and adds each table's own columns to `all`.
    pub fn of_from(
        &mut self,
        from: &[ast::TableWithJoins],
        all: &mut Vec<Column>,
    ) -> Result<Vec<Column>> {
        let mut shown = Vec::new();
        for ast::TableWithJoins { relation, joins } in from {
            let mut left = self.of_factor(relation, all)?;
            for join in joins {
                let mut right = self.of_factor(&join.relation, all)?;
                let names: Vec<_> = match merging(join) {
                    Some(JoinConstraint::Using(names)) => (names.iter())
                        .filter_map(|name| name.0.last()?.as_ident().map(normalize))
                        .collect(),
                    Some(_) => (left.iter().map(|it| it.name.clone()))
                        .filter(|name| right.iter().any(|it| it.name == *name))
                        .collect(),
                    None => Vec::new(),
                };
                for name in names.iter().rev() {
                    let (on_left, on_right) = (only(&left, name)?, only(&right, name)?);
                    left[..=on_left].rotate_right(1);
                    right.remove(on_right);
                }
                left.extend(right);
            }
            shown.extend(left);
        }
        Ok(shown)
    }

    fn of_factor(&mut self, factor: &TableFactor, all: &mut Vec<Column>) -> Result<Vec<Column>> {
        let (own_name, names, alias) = match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.of_from(std::slice::from_ref(table_with_joins), all);
            }
            TableFactor::NestedJoin { .. } => return Err(unsupported()),
            TableFactor::Derived { subquery, alias, .. } => {
                (Vec::new(), self.of_query(subquery)?, alias.as_ref())
            }
            TableFactor::Table { name, alias, args: None, .. }
                if let [ast::ObjectNamePart::Identifier(name)] = &name.0[..]
                    && let Some((_, names)) =
                        self.named.iter().rfind(|(known, _)| *known == normalize(name)) =>
            {
                (vec![name.clone()], names.clone()?, alias.as_ref())
            }
            _ => self.as_planned(factor).map(|(table, names)| (table, names, None))?,
        };
        let table = alias.map_or(own_name, |alias| vec![alias.name.clone()]);
        let names = renamed(names, alias);
        let columns =
            || names.iter().map(|name| Column { table: table.clone(), name: name.clone() });
        all.extend(columns());
        Ok(columns().collect())
    }

    /// The name and the columns of a table or a function.
    fn as_planned(&self, factor: &TableFactor) -> Result<(Vec<Ident>, Vec<String>)> {
        let from = vec![ast::TableWithJoins { relation: factor.clone(), joins: Vec::new() }];
        let query = sql_tree::select(vec![SelectItem::Wildcard(Default::default())], from, None);
        let plan =
            SqlToRel::new(self.resolver).sql_statement_to_plan(ast::Statement::Query(query))?;
        let table = plan.schema().iter().find_map(|(table, _)| table);
        let parts = table.into_iter().flat_map(|table| table.to_vec());
        let names = plan.schema().fields().iter().map(|field| field.name().clone());
        Ok((parts.map(|part| quoted(&part)).collect(), names.collect()))
    }
}

fn only(columns: &[Column], name: &str) -> Result<usize> {
    let mut found = (0..columns.len()).filter(|at| columns[*at].name == name);
    found.next().filter(|_| found.next().is_none()).ok_or_else(|| {
        let message = format!("column \"{name}\" must be once on each side of the join");
        Error::new(code::UNKNOWN_COLUMN, message)
    })
}
