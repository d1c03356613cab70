//! `CREATE TABLE`.

use barrow_engine::{Column, Definition, Role, Schema, TableOptions};

use super::{Defining, check_name, invalid, options};
use crate::error::{Error, Result, code};
use crate::syntax::{ColumnSpec, Shape, TableRef, TypeSpec};
use crate::write::DefaultValue;

/// `name` is that of the table or view.
pub(super) fn schema_of(name: &TableRef, columns: Vec<Column>, shape: &Shape) -> Result<Schema> {
    if shape.partition_key.is_empty() {
        return Err(invalid(&name.table, "needs a primary key")
            .with_hint("Add PRIMARY KEY (partition key, clustering columns)."));
    }
    for (position, (name, _)) in shape.clustering_order.iter().enumerate() {
        if shape.clustering.get(position).is_none_or(|clustering| clustering.text != name.text) {
            return Err(invalid(name, "is not the next clustering column")
                .with_hint("CLUSTERING ORDER BY lists them as the key does."));
        }
    }
    let directions = shape
        .partition_key
        .iter()
        .map(|_| false)
        .chain(shape.clustering_order.iter().map(|(_, descending)| *descending));
    let mut key = Vec::new();
    for (name, descending) in shape
        .partition_key
        .iter()
        .chain(&shape.clustering)
        .zip(directions.chain(std::iter::repeat(false)))
    {
        let index = columns.iter().position(|column| column.name == name.text);
        let unknown = || {
            Error::new(
                code::UNKNOWN_COLUMN,
                format!("key column \"{}\" is not declared", name.text),
            )
            .at(name.at)
        };
        key.push((index.ok_or_else(unknown)?, descending));
    }
    Ok(Schema::new(columns, &key, shape.partition_key.len())?)
}

/// A counter is read and written anew by each increment, which would undo a TTL or a backdated write.
pub(super) fn check_counters(schema: &Schema, options: &TableOptions) -> Result<()> {
    let values = || schema.columns.iter().filter(|column| !column.is_key());
    if values().any(Column::is_counter)
        && (!values().all(Column::is_counter) || options.default_time_to_live > 0)
    {
        let error = Error::new(
            code::INVALID_DEFINITION,
            "a table with a counter has only counters outside its key, and no TTL",
        );
        return Err(error.with_hint("Use a bigint: SET n = n + 1 loses no update."));
    }
    Ok(())
}

impl Defining<'_> {
    pub(super) fn column(&self, spec: &ColumnSpec, keyspace: &str) -> Result<Column> {
        check_name(&spec.name)?;
        let (column_type, chars_max) = match &spec.column_type {
            TypeSpec::BoundedText(chars) => (barrow_engine::ScalarType::Text.into(), Some(*chars)),
            other => (
                self.resolve(other, keyspace, false).map_err(|error| error.at(spec.name.at))?,
                None,
            ),
        };
        let column = Column {
            role: if spec.is_static { Role::Static } else { Role::Regular },
            not_null: spec.not_null,
            chars_max,
            default: spec.default.clone(),
            ..Column::new(
                spec.name.text.clone(),
                column_type,
                matches!(spec.column_type, TypeSpec::Frozen(_)),
            )
        };
        self.check_default(&column).map(|_| column).map_err(|error| error.at(spec.name.at))
    }

    pub(super) fn check_default(&self, column: &Column) -> Result<Option<DefaultValue>> {
        if column.default.is_some() && (column.role == Role::Static || column.is_counter()) {
            return Err(Error::unsupported(
                "a DEFAULT for a static column or a counter",
                "Leave it out: every INSERT would overwrite the value.",
            ));
        }
        let default = DefaultValue::bind(column, self.planner)?;
        default.iter().try_for_each(|default| {
            default.evaluate(column, self.planner.shared.engine.now()).map(drop)
        })?;
        Ok(default)
    }

    pub(super) fn create_table(
        &mut self,
        name: &TableRef,
        columns: &[ColumnSpec],
        shape: &Shape,
    ) -> Result<()> {
        let (full_name, mut table_options) = (self.new_name(name)?, TableOptions::default());
        let columns = columns
            .iter()
            .map(|column| self.column(column, &full_name.keyspace))
            .collect::<Result<_>>()?;
        let schema = schema_of(name, columns, shape)?;
        let notices = options::apply_table_options(&mut table_options, &shape.properties)?;
        check_counters(&schema, &table_options)?;
        let created = self
            .definer
            .create_table(Definition { name: full_name, schema, view: None }, table_options);
        created
            .map(|()| self.notices = notices)
            .map_err(|error| Error::from(error).at(name.table.at))
    }
}
