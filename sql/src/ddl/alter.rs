//! `ALTER TABLE` and `ALTER MATERIALIZED VIEW`.

use std::sync::Arc;

use barrow_engine::{
    self as engine, Base, Batch, Cell, Column, Definition, Engine, KeyRange, Life, Object, Output,
    Projection, Role, Scan, Table, TableOptions,
};

use super::{Defining, check_name, in_use, invalid, options, table, view};
use crate::error::{Error, Result, code};
use crate::scope;
use crate::syntax::{Alteration, ColumnSpec, Name};
use crate::write::{DefaultValue, RowWriter};

/// A table's new definition, and then those of its views.
struct Draft {
    family: Vec<(Arc<Table>, Definition)>,
    /// New columns whose default goes into the existing rows.
    filled: Vec<(Column, DefaultValue)>,
}

impl Draft {
    fn column(&mut self, name: &Name) -> Result<usize> {
        let (table, definition) = &self.family[0];
        definition
            .schema
            .position(&name.text)
            .ok_or_else(|| scope::unknown_column(table, &name.text).at(name.at))
    }

    fn add(&mut self, column: Column, default: Option<DefaultValue>, name: &Name) -> Result<()> {
        let ((_, own), views) = self.family.split_first_mut().expect("the table is first");
        own.schema.add_column(column).map_err(|error| Error::from(error).at(name.at))?;
        let column = &own.schema.columns[own.schema.columns.len() - 1];
        for (table, Definition { schema, view, .. }) in views {
            let Some(view) = view.as_mut().filter(|view| view.selects_all) else { continue };
            if column.role == Role::Static || default.is_some() {
                let hint =
                    "Drop the view first, or add the column as a plain one and then SET DEFAULT.";
                return Err(invalid(
                    name,
                    &format!("cannot join view {}, which selects every column", table.name),
                )
                .with_hint(hint));
            }
            schema.add_column(view::copy_of(column))?;
            view.sources.push(column.id);
        }
        self.filled.extend(default.map(|default| (column.clone(), default)));
        Ok(())
    }

    /// Fails if a row has no value for a column that is to be `NOT NULL`.
    fn check_not_null(&self, engine: &Engine) -> Result<()> {
        let (table, Definition { schema, .. }) = &self.family[0];
        for column in schema.columns.iter().filter(|column| column.not_null && !column.is_key()) {
            let old = table.schema.columns.iter().position(|old| old.id == column.id);
            if old.is_some_and(|index| table.schema.columns[index].not_null)
                || self.filled.iter().any(|(filled, _)| filled.id == column.id)
            {
                continue;
            }
            let outputs = old.map(Output::Value).into_iter().collect();
            let mut scan = Scan::new(
                engine.snapshot(table, engine.last_commit())?,
                Projection::new(&table.schema, outputs, None),
                [KeyRange::all()],
            );
            while let Some(Batch { columns, rows }) = scan.next_batch()? {
                if columns.first().map_or(rows, |values| values.null_count()) > 0 {
                    let problem = format!("some rows have no value for column \"{}\"", column.name);
                    return Err(Error::new(code::NULL_NOT_ALLOWED, problem));
                }
            }
        }
        Ok(())
    }

    fn rename(&mut self, index: usize, to: &Name) -> Result<()> {
        let own = &mut self.family[0].1.schema;
        check_name(to)?;
        if own.position(&to.text).is_some() {
            return Err(Error::from(engine::Error::AlreadyExists(Object::Column(to.text.clone())))
                .at(to.at));
        }
        let id = own.columns[index].id;
        for (_, Definition { schema, view, .. }) in &mut self.family {
            let copy = view
                .as_ref()
                .map_or(Some(index), |view| view.sources.iter().position(|source| *source == id));
            copy.into_iter().for_each(|index| schema.columns[index].name.clone_from(&to.text));
        }
        Ok(())
    }
}

impl Defining<'_> {
    pub(super) fn alter_table(
        &mut self,
        table: &Arc<Table>,
        name: &Name,
        alterations: &[(Alteration, bool)],
    ) -> Result<()> {
        let engine = &self.planner.shared.engine;
        if let [(Alteration::Options(properties), _)] = alterations {
            let mut options = TableOptions::clone(&table.options());
            self.notices = options::apply_table_options(&mut options, properties)?;
            table.view.iter().try_for_each(|_| view::check_options(&options))?;
            table::check_counters(&table.schema, &options)?;
            if self.is_rehearsal {
                return Ok(());
            }
            return Ok(self.definer.alter_options(table, options)?);
        }
        let family = [table].into_iter().chain(self.scope().catalog.views_of(table));
        let mut draft = Draft {
            family: family.map(|table| (table.clone(), table.definition())).collect(),
            filled: Vec::new(),
        };
        for (alteration, is_tolerant) in alterations {
            let altered = self.alter(&mut draft, name, alteration);
            let code = if let Alteration::Add(_) = alteration {
                code::DUPLICATE_COLUMN
            } else {
                code::UNKNOWN_COLUMN
            };
            self.tolerate(altered, *is_tolerant, code)?;
        }
        table::check_counters(&draft.family[0].1.schema, &table.options())?;
        draft.check_not_null(engine)?;
        if self.is_rehearsal {
            return Ok(());
        }

        let Draft { family, mut filled } = draft;
        filled.retain(|(column, _)| family[0].1.schema.column(column.id).is_some());
        let (now, list_epoch) = (engine.now(), engine.next_timestamp());
        // The new cells are as old, and last as long, as the row.
        let mut fill = |oldest: &Cell, put: &mut dyn FnMut(&[Cell]) -> engine::Result<()>| {
            let base = Base {
                timestamp: oldest.timestamp,
                written_at: oldest.life.written_at().unwrap_or(now),
            };
            let ttl_seconds =
                if let Life::Expiring { ttl_seconds, .. } = oldest.life { ttl_seconds } else { 0 };
            let mut row = RowWriter::new(base, ttl_seconds, list_epoch);
            for (column, default) in &filled {
                let value = default.evaluate(column, now)?;
                (!value.is_null()).then(|| row.assign(column, &value)).transpose()?;
            }
            put(&row.cells(false))
        };
        Ok(self
            .definer
            .alter_tables(&family, (!filled.is_empty()).then_some(&mut fill), |_| Ok(()))?)
    }

    fn alter(&self, draft: &mut Draft, name: &Name, alteration: &Alteration) -> Result<()> {
        let is_view = draft.family[0].0.view.is_some();
        let mut change_column = |name: &Name, change: &dyn Fn(&mut Column)| {
            let index = draft.column(name)?;
            let column = &mut draft.family[0].1.schema.columns[index];
            change(column);
            self.check_default(column).map(drop).map_err(|error| error.at(name.at))
        };
        match alteration {
            Alteration::Options(_) => Err(Error::unsupported(
                "changing options and columns together",
                "Use two statements.",
            )),
            Alteration::RenameTable(to) => {
                check_name(to).map(|()| draft.family[0].1.name.table.clone_from(&to.text))
            }
            _ if is_view => Err(invalid(name, "has the columns of its base")
                .with_hint("Alter that, or create another view.")),
            Alteration::SetDefault(column, text) => {
                change_column(column, &|column| column.default.clone_from(text))
            }
            Alteration::SetNotNull(column, not_null) => {
                change_column(column, &|column| column.not_null = *not_null)
            }
            Alteration::Rename(from, to) => {
                draft.column(from).and_then(|index| draft.rename(index, to))
            }
            Alteration::Add(spec @ ColumnSpec { name, .. }) => {
                let column = self.column(spec, &draft.family[0].0.name.keyspace)?;
                let default = self.check_default(&column)?;
                draft.add(column, default, name)
            }
            Alteration::Drop(column) => {
                let index = draft.column(column)?;
                // Even a column that no view shows can be all that keeps a row in one.
                match draft.family.as_mut_slice() {
                    [(_, own)] => own
                        .schema
                        .drop_column(index)
                        .map_err(|error| Error::from(error).at(column.at)),
                    family => Err(in_use(name, format_args!("view {}", family[1].0.name))
                        .with_hint("Drop its views before dropping a column.")),
                }
            }
        }
    }
}
