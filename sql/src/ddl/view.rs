//! `CREATE MATERIALIZED VIEW`.

use barrow_engine::{
    Column, Definition, Role, Schema, ServerTime, TableOptions, View, ViewCondition,
};
use sqlparser::ast::{Expr, Spanned};

use super::{Defining, invalid, options, table};
use crate::binder::Binder;
use crate::error::{Error, Result, code};
use crate::key_filter::Collector;
use crate::restriction::Restrictions;
use crate::scope;
use crate::syntax::{self, Shape, TableRef, ViewSpec};
use crate::term::{Inputs, Term};

/// A view's copy of a column of its base.
pub(super) fn copy_of(column: &Column) -> Column {
    Column { role: Role::Regular, default: None, ..column.clone() }
}

pub(super) fn check_options(options: &TableOptions) -> Result<()> {
    match options.default_time_to_live {
        0 => Ok(()),
        _ => {
            Err(Error::new(code::INVALID_DEFINITION, "a view's rows expire with those of its base")
                .with_hint("Set default_time_to_live on the base."))
        }
    }
}

fn condition(expr: &Expr, schema: &Schema, qualifier: &str) -> Result<ViewCondition> {
    let hint = "A view can compare the columns of its own key with constants: write column = 1, column > 1, IN or IS NOT NULL.";
    let unsupported = || Error::unsupported("this condition in a view", hint).at(expr.span().start);
    let (Expr::IsNotNull(column)
    | Expr::BinaryOp { left: column, .. }
    | Expr::InList { expr: column, .. }
    | Expr::Between { expr: column, .. }) = expr
    else {
        return Err(unsupported());
    };
    let role =
        syntax::column_named(column, schema, qualifier).map(|index| schema.columns[index].role);
    let Some(Role::Key(position)) = role else { return Err(unsupported()) };
    let (mut binder, mut restrictions) = (Binder::default(), Restrictions::new(schema));
    let mut collector = Collector::new(schema, qualifier, &mut binder, false);
    if !matches!(expr, Expr::IsNotNull(_)) && !collector.collect(expr)? {
        return Err(unsupported());
    }
    for condition in collector.conditions {
        if !condition.terms.iter().all(|term| matches!(term, Term::Constant(_))) {
            return Err(unsupported());
        }
        condition.restrict(&mut restrictions, schema, &Inputs::new(&[], ServerTime(0)))?;
    }
    let allowed = restrictions
        .allowed(position)
        .iter()
        .map(|range| (range.start.to_vec(), range.end.to_vec()))
        .collect();
    Ok(ViewCondition {
        position,
        text: expr.to_string()[column.to_string().len()..].trim().into(),
        allowed,
    })
}

impl Defining<'_> {
    pub(super) fn create_view(
        &mut self,
        name: &TableRef,
        spec: &ViewSpec,
        shape: &Shape,
    ) -> Result<()> {
        let full_name = self.new_name(name)?;
        let base = match &spec.base.keyspace {
            None if let Some(beside) =
                self.scope().find(Some(&full_name.keyspace), &spec.base.table.text) =>
            {
                beside
            }
            _ => self.scope().table(&spec.base)?,
        };
        if base.view.is_some()
            || crate::write::has_counters(&base)
            || base.name.keyspace != full_name.keyspace
        {
            return Err(invalid(&spec.base.table, "cannot have this view")
                .with_hint("Its base must be a table without counters, in the same keyspace."));
        }
        let key_names = || shape.partition_key.iter().chain(&shape.clustering);
        let key = key_names().map(|name| scope::column(&base, name)).collect::<Result<Vec<_>>>()?;
        let mut selected = scope::columns(&base, &spec.columns)?;
        selected.extend(key.iter().filter(|index| !selected.contains(index)).collect::<Vec<_>>());
        let sources: Vec<_> = selected.iter().map(|index| &base.schema.columns[*index]).collect();
        if let Some(column) = sources.iter().find(|column| column.role == Role::Static) {
            return Err(invalid(
                &name.table,
                &format!("cannot have the static column \"{}\"", column.name),
            )
            .with_hint("List the other columns."));
        }
        let mut schema =
            table::schema_of(name, sources.iter().map(|column| copy_of(column)).collect(), shape)?;
        // As in Cassandra, a column sorts as in the base unless the view says otherwise.
        for (part, source) in schema
            .key
            .iter_mut()
            .zip(&key)
            .skip(shape.partition_key.len())
            .filter(|_| shape.clustering_order.is_empty())
        {
            part.descending =
                base.schema.key.iter().any(|own| own.column == *source && own.descending);
        }
        let others: Vec<_> = (0..key.len())
            .filter(|position| !base.schema.columns[key[*position]].is_key())
            .collect();
        if others.len() > 1 || key.len() - others.len() != base.schema.key.len() {
            return Err(invalid(&name.table, "has the wrong key").with_hint(
                "A view's key has every column of its base's key, and at most one other.",
            ));
        }
        let conjuncts = syntax::conjuncts(spec.selection.as_ref());
        let conditions = conjuncts
            .iter()
            .map(|expr| condition(expr, &schema, &base.name.table))
            .collect::<Result<Vec<_>>>()?;
        if let Some(name) = others
            .iter()
            .find(|position| conditions.iter().all(|condition| condition.position != **position))
            .and_then(|position| key_names().nth(*position))
        {
            return Err(invalid(name, "is in the view's key, which cannot be NULL")
                .with_hint(format!("Add WHERE {} IS NOT NULL.", syntax::quoted(&name.text))));
        }
        // What a view's tombstones hide comes back with its base's rows.
        let mut view_options = TableOptions { undelete: false, ..TableOptions::default() };
        let notices = options::apply_table_options(&mut view_options, &shape.properties)?;
        check_options(&view_options)?;
        let view = View {
            base: base.id,
            sources: sources.iter().map(|column| column.id).collect(),
            selects_all: spec.columns.is_empty(),
            conditions,
        };
        let created = self
            .definer
            .create_table(Definition { name: full_name, schema, view: Some(view) }, view_options);
        created
            .map(|()| self.notices = notices)
            .map_err(|error| Error::from(error).at(name.table.at))
    }
}
