//! `CREATE`, `ALTER`, `DROP` and `TRUNCATE`, as parsed.

use barrow_engine::ScalarType;
use sqlparser::ast::Expr;

use super::{Name, Property, TableRef};

#[derive(Clone, Debug)]
pub(crate) struct Definition {
    pub tag: &'static str,
    /// Whether it has `IF EXISTS` or `IF NOT EXISTS`.
    pub is_tolerant: bool,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    CreateKeyspace(Name, Vec<Property>),
    AlterKeyspace(Name, Vec<Property>),
    DropKeyspace { name: Name, cascades: bool },
    CreateTable(TableRef, Vec<ColumnSpec>, Shape),
    CreateView(TableRef, Box<ViewSpec>, Shape),
    AlterTable { table: TableRef, is_view: bool, alterations: Vec<(Alteration, bool)> },
    DropTables { tables: Vec<TableRef>, are_views: bool, cascades: bool },
    Truncate(Vec<TableRef>),
    CreateType(TableRef, Vec<ColumnSpec>),
    AlterType(TableRef, Vec<(Alteration, bool)>),
    DropType(TableRef),
}

/// Each comes with whether it has `IF EXISTS` or `IF NOT EXISTS`.
#[derive(Clone, Debug)]
pub(crate) enum Alteration {
    Options(Vec<Property>),
    Add(ColumnSpec),
    Drop(Name),
    Rename(Name, Name),
    RenameTable(Name),
    SetDefault(Name, Option<String>),
    SetNotNull(Name, bool),
}

/// The key and the options of a table or view.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub partition_key: Vec<Name>,
    pub clustering: Vec<Name>,
    /// With whether each descends.
    pub clustering_order: Vec<(Name, bool)>,
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug)]
pub(crate) struct ViewSpec {
    /// Empty means all.
    pub columns: Vec<Name>,
    pub base: TableRef,
    pub selection: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnSpec {
    pub name: Name,
    pub column_type: TypeSpec,
    pub is_static: bool,
    pub not_null: bool,
    pub default: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum TypeSpec {
    Scalar(ScalarType),
    /// `varchar(n)`.
    BoundedText(u32),
    User(TableRef),
    Frozen(Box<Self>),
    Set(Box<Self>),
    List(Box<Self>),
    Map(Box<Self>, Box<Self>),
    Tuple(Vec<Self>),
}
