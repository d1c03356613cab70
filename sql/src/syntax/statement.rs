//! Statements as parsed. Queries and expressions are `sqlparser`'s own.

use barrow_engine::ColumnType;
use sqlparser::ast::{Expr, Query};
use sqlparser::tokenizer::Location;

/// One parsed statement, not yet checked against any table.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) body: Body,
    pub(crate) at: Location,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Query(Box<Query>),
    Insert(Insert),
    Update(Box<Update>),
    Delete(Box<Delete>),
    Copy(Copy),
    Explain { analyze: bool, body: Box<Body> },
    Command(Command),
}

/// A statement that is looked at only when it runs.
#[derive(Clone, Debug)]
pub(crate) enum Command {
    CreateKeyspace {
        name: Name,
        if_not_exists: bool,
        properties: Vec<Property>,
    },
    AlterKeyspace {
        name: Name,
        properties: Vec<Property>,
    },
    DropKeyspace {
        name: Name,
        if_exists: bool,
        with_tables: bool,
    },
    CreateTable(CreateTable),
    AlterTable {
        table: TableRef,
        if_exists: bool,
        properties: Vec<Property>,
    },
    DropTable {
        table: TableRef,
        if_exists: bool,
    },
    Use(Name),
    /// Without a value, back to the default.
    Set {
        name: Name,
        value: Option<String>,
    },
    ResetAll,
    Show(Name),
    Flush(Option<TableRef>),
    Compact(Option<TableRef>),
}

/// An identifier, in lower case unless it was quoted.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub at: Location,
}

#[derive(Clone, Debug)]
pub(crate) struct TableRef {
    pub keyspace: Option<Name>,
    pub table: Name,
}

#[derive(Clone, Debug)]
pub(crate) struct Property {
    pub name: Name,
    /// Absent for a map, which only options without effect have.
    pub value: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct CreateTable {
    pub table: TableRef,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnSpec>,
    pub partition_key: Vec<Name>,
    pub clustering: Vec<Name>,
    /// With whether each descends.
    pub clustering_order: Vec<(Name, bool)>,
    pub properties: Vec<Property>,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnSpec {
    pub name: Name,
    pub column_type: ColumnType,
    pub is_static: bool,
    pub not_null: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Using {
    pub ttl: Option<Box<Expr>>,
    pub timestamp: Option<Box<Expr>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    pub table: TableRef,
    /// Empty means all, as declared.
    pub columns: Vec<Name>,
    pub rows: Vec<Vec<Expr>>,
    pub using: Using,
}

/// A column, or one element of it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub column: Name,
    pub element: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Update {
    pub table: TableRef,
    pub using: Using,
    pub assignments: Vec<(Target, Expr)>,
    pub selection: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Delete {
    /// Empty means whole rows.
    pub targets: Vec<Target>,
    pub table: TableRef,
    pub using: Using,
    pub selection: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub table: TableRef,
    pub columns: Vec<Name>,
    pub options: Vec<Property>,
}
