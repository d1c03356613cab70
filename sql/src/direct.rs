//! The direct path: a `SELECT` of plain columns by key or slice goes straight to the engine's scan.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::ServerTime;
use barrow_engine::{
    ColumnType, Engine, Output, Projection, Role, ScalarType, Scan, Schema, SeqNo, Snapshot, Table,
};
use sqlparser::ast::{
    self, Expr, LimitClause, OrderByKind, Query, SelectItem, SetExpr, TableFactor,
};

use crate::binder::Binder;
use crate::error::{Error, Result, code};
use crate::key_filter::{Collector, KeyFilter};
use crate::response::{Source, record_batch};
use crate::restriction::scan_direction;
use crate::scope::Scope;
use crate::syntax::{self, column_named, simple_call};
use crate::term::{Inputs, Term};
use crate::value::Value;

const LIMIT_TYPE: ColumnType = ColumnType::Scalar(ScalarType::BigInt);

pub(crate) struct DirectRead {
    pub table: Arc<Table>,
    pub schema: SchemaRef,
    projection: Arc<Projection>,
    pub filter: KeyFilter,
    pub reversed: bool,
    limit: Option<Term>,
}

/// The output that `function(column)` stands for, if it is `writetime` or the like.
pub(crate) fn cell_property(function: &str, schema: &Schema, column: usize) -> Option<Output> {
    let output = match function {
        "writetime" => Output::WriteTime(column),
        "maxwritetime" => Output::MaxWriteTime(column),
        "ttl" => Output::Ttl(column),
        _ => return None,
    };
    (!schema.columns[column].is_key()).then_some(output)
}

pub(crate) fn output_field(output: Output, schema: &Schema) -> Field {
    let column = &schema.columns[output.column()];
    let name = match output {
        Output::Value(_) => column.name.clone(),
        Output::WriteTime(_) => format!("writetime({})", column.name),
        Output::MaxWriteTime(_) => format!("maxwritetime({})", column.name),
        Output::Ttl(_) => format!("ttl({})", column.name),
    };
    Field::new(name, output.column_type(schema).arrow(), true)
}

/// The output that [`output_field`] gave this name.
pub(crate) fn output_named(name: &str, schema: &Schema) -> Option<Output> {
    schema.position(name).map(Output::Value).or_else(|| {
        let (function, column) = name.strip_suffix(')')?.split_once('(')?;
        cell_property(function, schema, schema.position(column)?)
    })
}

/// The one `SELECT` of a query that has at most `WHERE`, `ORDER BY` and `LIMIT` besides.
fn plain_select(query: &Query) -> Option<(&ast::Select, &ast::ObjectName, Option<&ast::Ident>)> {
    let Query {
        with: None,
        body,
        order_by: _,
        limit_clause: _,
        fetch: None,
        locks,
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators,
    } = query
    else {
        return None;
    };
    let SetExpr::Select(select) = &**body else { return None };
    let ast::Select {
        distinct: None,
        top: None,
        exclude: None,
        into: None,
        prewhere: None,
        having: None,
        qualify: None,
        group_by: ast::GroupByExpr::Expressions(groups, modifiers),
        ..
    } = &**select
    else {
        return None;
    };
    let [
        ast::TableWithJoins {
            relation:
                TableFactor::Table {
                    name,
                    alias,
                    args: None,
                    version: None,
                    sample: None,
                    with_hints,
                    with_ordinality: false,
                    ..
                },
            joins,
        },
    ] = select.from.as_slice()
    else {
        return None;
    };
    let other_clauses = [
        locks.len(),
        pipe_operators.len(),
        groups.len(),
        modifiers.len(),
        joins.len(),
        with_hints.len(),
    ];
    let dialect_clauses = [
        select.lateral_views.len(),
        select.connect_by.len(),
        select.cluster_by.len(),
        select.distribute_by.len(),
        select.sort_by.len(),
        select.named_window.len(),
    ];
    let is_plain = other_clauses.iter().chain(&dialect_clauses).all(|count| *count == 0)
        && alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
    is_plain.then_some((select, name, alias.as_ref().map(|alias| &alias.name)))
}

pub(crate) fn outputs_of(
    items: &[SelectItem],
    schema: &Schema,
    qualifier: &str,
) -> Option<Vec<(Output, Field)>> {
    let output_of = |expr: &Expr| {
        column_named(expr, schema, qualifier).map(Output::Value).or_else(|| {
            let (function, arguments) = simple_call(expr)?;
            let [column] = arguments.as_slice() else { return None };
            cell_property(&function, schema, column_named(column, schema, qualifier)?)
        })
    };
    let named = |output| (output, output_field(output, schema));
    let mut outputs = Vec::new();
    for item in items {
        match item {
            SelectItem::Wildcard(options) if *options == Default::default() => {
                outputs.extend((0..schema.columns.len()).map(Output::Value).map(named));
            }
            SelectItem::UnnamedExpr(expr) => outputs.push(named(output_of(expr)?)),
            SelectItem::ExprWithAlias { expr, alias } => {
                let (output, field) = named(output_of(expr)?);
                outputs.push((output, field.with_name(syntax::normalize(alias))));
            }
            _ => return None,
        }
    }
    Some(outputs).filter(|outputs| !outputs.is_empty())
}

/// The key position that each `ORDER BY` item names, and whether it descends.
fn key_order(
    query: &Query,
    outputs: &[(Output, Field)],
    schema: &Schema,
    qualifier: &str,
) -> Option<Vec<(usize, bool)>> {
    let items = match &query.order_by {
        None => &[][..],
        Some(ast::OrderBy { kind: OrderByKind::Expressions(items), interpolate: None }) => items,
        Some(_) => return None,
    };
    let key_item = |item: &ast::OrderByExpr| {
        let index = column_named(&item.expr, schema, qualifier)?;
        let column = &schema.columns[index];
        // ORDER BY takes a name for an output first.
        let is_shadowed = outputs
            .iter()
            .any(|(output, field)| *field.name() == column.name && *output != Output::Value(index));
        match column.role {
            Role::Key(position) if !is_shadowed && item.with_fill.is_none() => {
                Some((position, item.options.asc == Some(false)))
            }
            _ => None,
        }
    };
    items.iter().map(key_item).collect()
}

impl DirectRead {
    /// Returns nothing if the query needs DataFusion.
    pub fn bind(query: &Query, scope: &Scope, binder: &mut Binder) -> Result<Option<Self>> {
        Self::bind_with(query, scope, binder, outputs_of)
    }

    /// `outputs_of` says what to read for a select list, given the table's schema and qualifier.
    pub fn bind_with(
        query: &Query,
        scope: &Scope,
        binder: &mut Binder,
        outputs_of: impl FnOnce(&[SelectItem], &Schema, &str) -> Option<Vec<(Output, Field)>>,
    ) -> Result<Option<Self>> {
        let Some((select, name, alias)) = plain_select(query) else { return Ok(None) };
        let Some(table) = scope.find_by_object_name(name) else { return Ok(None) };
        let (schema, qualifier) =
            (&*table.schema, alias.map_or_else(|| table.name.table.clone(), syntax::normalize));
        let Some(outputs) = outputs_of(&select.projection, schema, &qualifier) else {
            return Ok(None);
        };
        let filter = KeyFilter::bind(
            select.selection.as_ref(),
            Collector::new(schema, &qualifier, binder, false).taking_arrays(true),
        )?;
        let Some((filter, _)) = filter.filter(|(_, others)| others.is_empty()) else {
            return Ok(None);
        };
        let order = key_order(query, &outputs, schema, &qualifier);
        let Some(reversed) = order.and_then(|order| {
            scan_direction(schema, order, |position| filter.has_one_value(position))
        }) else {
            return Ok(None);
        };
        let limit = match &query.limit_clause {
            None => None,
            Some(LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by })
                if limit_by.is_empty() =>
            {
                let Some(limit) = binder.try_bind(limit, &LIMIT_TYPE)? else { return Ok(None) };
                Some(limit)
            }
            Some(_) => return Ok(None),
        };
        let (outputs, fields): (_, Vec<_>) = outputs.into_iter().unzip();
        let projection = Projection::new(schema, outputs, None);
        Ok(Some(Self {
            table,
            schema: Arc::new(ArrowSchema::new(fields)),
            projection,
            filter,
            reversed,
            limit,
        }))
    }

    /// Answers a lookup of one key that has no tombstone, or returns nothing.
    #[inline]
    pub fn read_plain_row(
        &self,
        engine: &Engine,
        own_seq: SeqNo,
        began_at: Option<ServerTime>,
        parameters: &[Value],
    ) -> Result<Option<Source>> {
        let schema = &*self.table.schema;
        if !self.filter.is_one_key(schema)
            || !matches!(self.limit, None | Some(Term::Constant(Value::Int(1..))))
        {
            return Ok(None);
        }
        let Ok(snapshot) = engine.snapshot(&self.table, own_seq) else { return Ok(None) };
        let Some(key) = self
            .filter
            .only_prefix(schema, &Inputs::new(parameters, began_at.unwrap_or(snapshot.now)))?
        else {
            return Ok(None);
        };
        Ok(match snapshot.read_plain_row(&key, &self.projection)? {
            Some(batch) if batch.rows > 0 => {
                Some(Source::Batch(record_batch(&self.schema, batch)?))
            }
            Some(_) => Some(Source::Finished),
            None => None,
        })
    }

    #[inline]
    pub fn scan(&self, snapshot: Snapshot, inputs: &Inputs) -> Result<Scan> {
        let limit = match self
            .limit
            .as_ref()
            .map(|limit| limit.evaluate_as(&LIMIT_TYPE, inputs))
            .transpose()?
            .as_deref()
        {
            Some(Value::Int(..0)) => {
                return Err(Error::new(code::INVALID_PARAMETER, "LIMIT must not be negative"));
            }
            Some(Value::Int(limit)) => Some(*limit as usize),
            _ => None,
        };
        let ranges = self.filter.ranges(&self.table.schema, inputs)?;
        Ok(Scan::new(snapshot, self.projection.clone(), ranges).ordered(self.reversed, limit))
    }
}
