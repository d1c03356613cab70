//! What a scan is asked for, and what it returns.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

use crate::bounds::Bounds;
use crate::scalar::ScalarType;
use crate::schema::{ColumnSet, Role, Schema};
use crate::types::ColumnType;

/// A column of a scan's result. The number is an index into [`Schema::columns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Output {
    Value(usize),
    /// For a value that is not frozen, this and `Ttl` are lists with one for each element or field.
    WriteTime(usize),
    MaxWriteTime(usize),
    /// The seconds left.
    Ttl(usize),
}

impl Output {
    pub fn column(self) -> usize {
        let (Self::Value(index)
        | Self::WriteTime(index)
        | Self::MaxWriteTime(index)
        | Self::Ttl(index)) = self;
        index
    }

    pub fn column_type(self, schema: &Schema) -> ColumnType {
        let column = &schema.columns[self.column()];
        let each = |scalar_type: ScalarType| {
            if column.is_multi_cell { ColumnType::list_of(scalar_type) } else { scalar_type.into() }
        };
        match self {
            Self::Value(_) => column.column_type.clone(),
            Self::WriteTime(_) => each(ScalarType::BigInt),
            Self::MaxWriteTime(_) => ScalarType::BigInt.into(),
            Self::Ttl(_) => each(ScalarType::Int),
        }
    }
}

/// A predicate on live rows. It runs inside the scan, so that a limit knows which row is its last.
pub trait Filter: Send + Sync {
    fn inputs(&self) -> &[Output];
    /// The result has no nulls.
    fn select(&self, inputs: Batch) -> Result<BooleanArray, ArrowError>;
}

/// Tells from bounds alone that some rows are of no use, so that their values are never read.
pub trait Pruner: Send + Sync {
    /// `bounds_of` takes an index into [`Schema::columns`].
    fn may_match(&self, bounds_of: &dyn Fn(usize) -> Option<Bounds>) -> bool;
}

/// What a scan reads, apart from where.
pub struct Projection {
    pub(super) outputs: Vec<Output>,
    pub(super) filter: Option<Box<dyn Filter>>,
    /// Tombstones of cells count only in these.
    pub(super) columns_read: ColumnSet,
    pub(super) reads_statics: bool,
    pub(super) has_statics: bool,
}

impl Projection {
    pub fn new(
        schema: &Schema,
        outputs: Vec<Output>,
        filter: Option<Box<dyn Filter>>,
    ) -> Arc<Self> {
        let read = outputs.iter().chain(filter.iter().flat_map(|filter| filter.inputs()));
        let read: Vec<_> = read.map(|output| &schema.columns[output.column()]).collect();
        Arc::new(Self {
            columns_read: read
                .iter()
                .filter(|column| !column.is_key())
                .map(|column| column.id)
                .collect(),
            reads_statics: read.iter().any(|column| column.role == Role::Static),
            has_statics: schema.has_statics(),
            outputs,
            filter,
        })
    }
}

/// Some rows. Without rows there may be no columns either.
#[derive(Debug, Default)]
pub struct Batch {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
}
