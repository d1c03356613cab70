//! Defines a view column by column, so that a query builds only those that it reads.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray,
    TimestampMicrosecondArray,
};
use arrow::datatypes::{Field, Schema, SchemaRef};
use barrow_engine::replication::Replica;
use barrow_engine::{Batch, ScalarType, ServerTime, Snapshot, Table};
use futures::{Stream, StreamExt, stream};

use super::{Input, Pieces, Rows};
use crate::error::Result;
use crate::response::record_batch;

/// Some rows, and what they are all about.
pub(super) type Page<A, R> = (A, Vec<R>);
type Build<A, R> = Box<dyn Fn(&A, &[R]) -> Result<ArrayRef> + Send + Sync>;
type Read<A, R> = Box<dyn Fn(Input) -> Pieces<Page<A, R>> + Send + Sync>;

pub(super) struct View<A, R> {
    read: Read<A, R>,
    fields: Vec<Field>,
    columns: Vec<Build<A, R>>,
}

/// A function that a view keeps for good.
pub(super) trait Kept: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Kept for T {}

impl<R: Kept> View<Arc<Table>, R> {
    /// Its first columns name the table.
    pub fn of_each_table<S>(read: impl Fn(Snapshot, &[Replica]) -> S + Copy + Kept) -> Self
    where
        S: Stream<Item = Result<Vec<R>>> + Send + 'static,
    {
        let pages = move |Input { snapshots, replicas, .. }| {
            stream::iter(snapshots).flat_map(move |snapshot| {
                let table = snapshot.table.clone();
                read(snapshot, &replicas).map(move |rows| Ok((table.clone(), rows?)))
            })
        };
        Self::new(move |input| pages(input).boxed())
            .text("keyspace_name", |table, _| Some(table.name.keyspace.as_str().into()))
            .text("table_name", |table, _| Some(table.name.table.as_str().into()))
    }
}

impl<R: Kept> View<(), R> {
    pub fn of_list(read: fn(Input) -> Vec<R>) -> Self {
        Self::new(move |input| stream::iter([Ok(((), read(input)))]).boxed())
    }
}

impl<A: Kept, R: Kept> View<A, R> {
    fn new(read: impl Fn(Input) -> Pieces<Page<A, R>> + Kept) -> Self {
        Self { read: Box::new(read), fields: Vec::new(), columns: Vec::new() }
    }

    pub fn array(
        mut self,
        name: &str,
        scalar_type: ScalarType,
        build: impl Fn(&A, &[R]) -> Result<ArrayRef> + Kept,
    ) -> Self {
        self.fields.push(Field::new(name, scalar_type.arrow(), true));
        self.columns.push(Box::new(build));
        self
    }

    pub fn text(
        self,
        name: &str,
        get: impl for<'a> Fn(&'a A, &'a R) -> Option<Cow<'a, str>> + Kept,
    ) -> Self {
        self.array(name, ScalarType::Text, move |about, rows| {
            Ok(Arc::new(rows.iter().map(|row| get(about, row)).collect::<StringViewArray>()))
        })
    }

    pub fn count(self, name: &str, get: impl Fn(&A, &R) -> u64 + Kept) -> Self {
        self.array(name, ScalarType::BigInt, move |about, rows| {
            Ok(Arc::new(Int64Array::from_iter_values(
                rows.iter().map(|row| get(about, row) as i64),
            )))
        })
    }

    pub fn number(self, name: &str, get: impl Fn(&A, &R) -> f64 + Kept) -> Self {
        self.array(name, ScalarType::Double, move |about, rows| {
            Ok(Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| get(about, row)))))
        })
    }

    pub fn flag(self, name: &str, get: impl Fn(&A, &R) -> bool + Kept) -> Self {
        self.array(name, ScalarType::Boolean, move |about, rows| {
            Ok(Arc::new(rows.iter().map(|row| Some(get(about, row))).collect::<BooleanArray>()))
        })
    }

    pub fn time(self, name: &str, get: impl Fn(&A, &R) -> Option<ServerTime> + Kept) -> Self {
        self.array(name, ScalarType::Timestamp, move |about, rows| {
            let times: TimestampMicrosecondArray =
                rows.iter().map(|row| get(about, row).map(|time| time.0)).collect();
            Ok(Arc::new(times.with_data_type(ScalarType::Timestamp.arrow())))
        })
    }

    pub fn finish(self) -> Box<dyn Rows> {
        Box::new(self)
    }
}

impl<A: Kept, R: Kept> Rows for View<A, R> {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    fn read(
        &'static self,
        input: Input,
        projection: Vec<usize>,
        schema: SchemaRef,
    ) -> Pieces<RecordBatch> {
        let batch = move |page: Result<Page<A, R>>| {
            let (about, rows) = page?;
            let columns = projection.iter().map(|index| self.columns[*index](&about, &rows));
            record_batch(
                &schema,
                Batch { columns: columns.collect::<Result<_>>()?, rows: rows.len() },
            )
        };
        (self.read)(input).map(batch).boxed()
    }
}
