//! `IF`, `IF EXISTS` and `IF NOT EXISTS`, and the row that tells whether they held.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema as ArrowSchema, SchemaRef};
use barrow_engine::{
    ArrayBuilder, ColumnType, Key, Output, Role, ScalarType, Schema, Snapshot, Table, Write,
};

use super::change::Selector;
use super::run::Gathered;
use super::{Action, Statement, in_column, invalid};
use crate::binder::Binder;
use crate::direct::output_field;
use crate::error::{Error, Result, code};
use crate::execution::Execution;
use crate::query::contained_type;
use crate::restriction::Comparison;
use crate::scope;
use crate::syntax::{self, Test};
use crate::term::{Inputs, Term};
use crate::value::Value;

pub(super) enum Condition {
    Exists(bool),
    All(Vec<Check>),
}

pub(super) struct Check {
    column: usize,
    selector: Option<Selector>,
    test: Test,
    operand_type: ColumnType,
    operands: Vec<Term>,
}

/// The value of one column. A row that does not exist has only nulls, and its partition's statics.
fn stored_value(snapshot: &Snapshot, key: &[u8], index: usize) -> Result<Value> {
    let column = &snapshot.schema().columns[index];
    if column.is_multi_cell || column.is_key() {
        return Ok(Value::from_array(
            &snapshot.read_rows([key], &[Output::Value(index)])?.columns[0],
            0,
        ));
    }
    let key = if column.role == Role::Static { snapshot.schema().partition_of(key) } else { key };
    Ok(snapshot.with_row(key, |cells| {
        let cell = barrow_engine::cells_of(cells, column.id)
            .iter()
            .find(|cell| cell.is_live(snapshot.now));
        cell.map_or(Ok(Value::Null), |cell| Value::from_datum(cell.value, &column.column_type))
    })??)
}

impl Condition {
    pub fn bind(condition: &syntax::Condition, table: &Table, binder: &mut Binder) -> Result<Self> {
        let mut bind = |(target, test, operands): &(syntax::Target, Test, Vec<_>)| {
            let index = scope::column(table, &target.column)?;
            let column = &table.schema.columns[index];
            let mut check = || {
                if column.is_key() {
                    return Err(invalid("a key column belongs in WHERE, not in IF"));
                }
                let selector = target
                    .part
                    .as_ref()
                    .map(|part| Selector::bind(part, column, binder))
                    .transpose()?;
                let own_type =
                    selector.as_ref().map_or(&column.column_type, |selector| &selector.part_type);
                let operand_type = if let Test::Contains { keys } = test {
                    contained_type(own_type, *keys)?
                } else {
                    own_type
                }
                .clone();
                if matches!(test, Test::Compare(comparison) if *comparison != Comparison::Equal)
                    && operand_type.has_scalar(ScalarType::Duration)
                {
                    return Err(invalid("durations have no order"));
                }
                let operands = operands
                    .iter()
                    .map(|operand| binder.bind(operand, &operand_type))
                    .collect::<Result<_>>()?;
                Ok(Check { column: index, selector, test: *test, operand_type, operands })
            };
            check().map_err(|error| in_column(error, column).at(target.column.at))
        };
        Ok(match condition {
            syntax::Condition::Exists(exists) => Self::Exists(*exists),
            syntax::Condition::All(checks) => {
                Self::All(checks.iter().map(&mut bind).collect::<Result<_>>()?)
            }
        })
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        let checks = if let Self::All(checks) = self { checks.as_slice() } else { &[] };
        checks.iter().map(|check| check.column)
    }

    pub fn reads_only_statics(&self, schema: &Schema) -> bool {
        self.columns().all(|index| schema.columns[index].role == Role::Static)
    }

    fn holds(&self, snapshot: &Snapshot, key: &[u8], inputs: &Inputs) -> Result<bool> {
        match self {
            Self::Exists(exists) => Ok(snapshot.is_live(key)? == *exists),
            Self::All(checks) => checks
                .iter()
                .try_fold(true, |all, check| Ok(check.holds(snapshot, key, inputs)? && all)),
        }
    }
}

impl Check {
    /// As in Cassandra, and unlike in SQL, a null equals a null.
    fn holds(&self, snapshot: &Snapshot, key: &[u8], inputs: &Inputs) -> Result<bool> {
        let (column, whole) =
            (&snapshot.schema().columns[self.column], stored_value(snapshot, key, self.column)?);
        let refuse =
            |message: &str| Err(in_column(Error::new(code::NULL_NOT_ALLOWED, message), column));
        let value =
            match self.selector.as_ref().map(|selector| selector.evaluate(inputs)).transpose()? {
                Some(Value::Int(..0)) if matches!(column.column_type, ColumnType::List(_)) => {
                    return refuse("the index is negative");
                }
                Some(selector) => whole.element(&selector, &column.column_type),
                None => &whole,
            };
        let of = &self.operand_type;
        let empty_is_null = column.is_multi_cell
            && self.selector.is_none()
            && of.is_collection()
            && !matches!(self.test, Test::Contains { .. });
        for operand in &self.operands {
            let operand =
                operand.evaluate_as(of, inputs).map_err(|error| in_column(error, column))?;
            let is_null = operand.is_null() || empty_is_null && operand.items().next().is_none();
            let order =
                (!is_null && !value.is_null() && !matches!(self.test, Test::Contains { .. }))
                    .then(|| value.sort_key(of).cmp(&operand.sort_key(of)));
            let is_equal = order.map_or(is_null && value.is_null(), |order| order.is_eq());
            let holds = match self.test {
                _ if *operand == Value::Unset => return refuse("a condition cannot be UNSET"),
                Test::Compare(Comparison::Equal) => is_equal,
                Test::NotEqual => !is_equal,
                _ if is_null => return refuse("only =, != and IN can compare with NULL"),
                Test::Compare(comparison) => order.is_some_and(|order| comparison.holds(order)),
                Test::Contains { keys } => value.contains(&operand, of, keys),
            };
            if holds {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The result of conditional writes: `[applied]` and, if they were not, what the conditions found.
pub(super) struct Outcome {
    columns: Vec<usize>,
    pub schema: SchemaRef,
}

impl Outcome {
    pub fn of(statements: &[Statement], is_batch: bool) -> Result<Option<Self>> {
        let conditional = || {
            statements
                .iter()
                .filter_map(|statement| Some((&statement.table, statement.condition.as_ref()?)))
        };
        let Some((table, _)) = conditional().next() else { return Ok(None) };
        if conditional().any(|(other, _)| other.id != table.id) {
            return Err(invalid("the conditions of a batch must all be on one table"));
        }
        let schema = &*table.schema;
        let shows_all = conditional().any(
            |(_, condition)| matches!(condition, Condition::Exists(exists) if is_batch || !exists || schema.has_statics()),
        );
        let keys = schema.key.iter().map(|part| part.column).filter(|_| is_batch);
        let mut columns = Vec::from_iter((0..schema.columns.len()).filter(|_| shows_all));
        for index in keys.chain(conditional().flat_map(|(_, condition)| condition.columns())) {
            columns.extend((!columns.contains(&index)).then_some(index));
        }
        let applied = Field::new("[applied]", ScalarType::Boolean.arrow(), true);
        let fields = [applied]
            .into_iter()
            .chain(columns.iter().map(|index| output_field(Output::Value(*index), schema)));
        Ok(Some(Self { schema: Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>())), columns }))
    }

    /// Returns whether all conditions hold, and the result.
    pub fn decide(
        &self,
        statements: &[Statement],
        computed: &[Vec<Value>],
        execution: &Execution,
        write: &mut Write,
        shared: &mut Gathered,
    ) -> Result<(bool, RecordBatch)> {
        let (mut holds, mut keys, mut table) = (true, Vec::<Key>::new(), &statements[0].table);
        for (statement, computed) in statements.iter().zip(computed) {
            let Some(condition) = &statement.condition else { continue };
            table = &statement.table;
            let write = write.of(table);
            let inputs = Inputs { computed, ..execution.inputs(write.base.written_at) };
            let key = match &statement.action {
                Action::Insert(insert) => insert.only_key(execution, &inputs)?,
                Action::Modify(modify) => modify
                    .only_key(table, &inputs)?
                    .ok_or_else(|| invalid("no row can have this key"))?,
            };
            holds &= condition.holds(write.snapshot()?, &key, &inputs)?;
            let timestamp = write.timestamp_above(&key)?;
            shared.least_timestamp = shared
                .least_timestamp
                .max(Some(timestamp).filter(|above| *above != write.base.timestamp));
            let is_on_statics = matches!(condition, Condition::All(_))
                && condition.reads_only_statics(&table.schema);
            keys.push(if is_on_statics { table.schema.partition_of(&key).into() } else { key });
        }
        let rows = if holds { Vec::new() } else { self.found(write.of(table).snapshot()?, keys)? };
        let types = self.columns.iter().map(|index| &table.schema.columns[*index].column_type);
        let mut columns =
            vec![Arc::new(arrow::array::BooleanArray::from(vec![holds; rows.len().max(1)])) as _];
        for (position, column_type) in types.enumerate() {
            let mut builder = ArrayBuilder::new(column_type);
            let mut values = (0..rows.len().max(1))
                .map(|row| rows.get(row).map_or(&Value::Null, |row| &row[position]));
            values.try_for_each(|value| value.append_to(&mut builder, column_type))?;
            columns.push(builder.finish()?);
        }
        Ok((holds, RecordBatch::try_new(self.schema.clone(), columns)?))
    }

    /// The rows at `keys` that exist or, for a partition that has none of them, its statics.
    fn found(&self, snapshot: &Snapshot, mut keys: Vec<Key>) -> Result<Vec<Vec<Value>>> {
        let schema = snapshot.schema();
        let shows_statics =
            self.columns.iter().any(|index| schema.columns[*index].role == Role::Static);
        let partitions = keys
            .iter()
            .filter(|_| shows_statics)
            .map(|key| schema.partition_of(key).into())
            .collect::<Vec<_>>();
        keys.extend(partitions);
        keys.sort();
        keys.dedup();
        let (mut rows, mut later) = (Vec::new(), None::<&Key>);
        for key in keys.iter().rev() {
            if !later.is_some_and(|later| later.starts_with(key)) && snapshot.is_live(key)? {
                rows.push(
                    self.columns
                        .iter()
                        .map(|index| stored_value(snapshot, key, *index))
                        .collect::<Result<_>>()?,
                );
                later = Some(key);
            }
        }
        rows.reverse();
        Ok(rows)
    }
}
