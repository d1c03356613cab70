//! Statements as parsed. Queries and expressions are `sqlparser`'s own.

use sqlparser::ast::{Expr, Query, SelectItem, TableWithJoins};
use sqlparser::tokenizer::Location;

use super::{Control, Declaration, Definition, Fetch, Lifecycle, RoleChange};
use crate::restriction::Comparison;

/// One parsed statement, not yet checked against any table.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) body: Body,
    pub(crate) at: Location,
    pub(crate) shape: crate::statistics::Shape,
    /// No less than that of its syntax tree.
    pub(crate) depth: usize,
    /// Roughly what it takes once it is planned.
    pub(crate) memory_bytes: usize,
    /// Of the whole text that it came in, if that is long.
    pub(crate) memory: Option<std::sync::Arc<barrow_engine::Reservation>>,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Query {
        query: Box<Query>,
        as_json: bool,
    },
    Write(Box<Write>),
    Batch(Batch),
    /// A batch whose text ended before `APPLY BATCH`, as psql sends one.
    OpenBatch(Batch),
    ApplyBatch,
    CopyFrom(Copy),
    CopyTo(Copy),
    Control(Control),
    Execute(Name, Vec<Expr>),
    Declare(Declaration, Box<Body>),
    Fetch(Fetch),
    /// A text with no statement in it, which the protocol lets a client prepare.
    Empty,
    Lifecycle(Box<Lifecycle>),
    Explain {
        analyze: bool,
        body: Box<Body>,
    },
    Command(Command),
}

/// A statement that is looked at only when it runs.
#[derive(Clone, Debug)]
pub(crate) enum Command {
    Define(Box<Definition>),
    Describe(Described),
    Role(Box<RoleChange>),
    Show(Name),
    Flush(Option<TableRef>),
    Compact(Option<TableRef>),
    Repair(Option<TableRef>),
    RemoveReplica(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Described {
    Keyspaces,
    Tables,
    Types,
    Schema,
    /// Without a name, the current one.
    Keyspace {
        name: Option<Name>,
        only: bool,
    },
    Table(TableRef),
    Type(TableRef),
    /// A keyspace, or else a table.
    Any(TableRef),
}

/// An identifier, in lower case unless it was quoted.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub text: String,
    pub at: Location,
}

/// Also the name of a view or a type.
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

#[derive(Clone, Debug, Default)]
pub(crate) struct Using {
    pub ttl: Option<Box<Expr>>,
    pub timestamp: Option<Box<Expr>>,
}

/// An `INSERT`, `UPDATE` or `DELETE`.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub table: TableRef,
    pub alias: Option<Name>,
    pub action: Action,
    pub using: Using,
    pub condition: Option<Condition>,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Insert(Box<Insert>),
    Modify(Box<Modify>),
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    /// Empty means all, as declared.
    pub columns: Vec<Name>,
    pub source: InsertSource,
    pub on_conflict: Option<OnConflict>,
}

#[derive(Clone, Debug)]
pub(crate) enum InsertSource {
    Values(Vec<Vec<Expr>>),
    Json { text: Box<Expr>, leaves_omitted: bool },
    Query(Box<Query>),
}

#[derive(Clone, Debug)]
pub(crate) struct OnConflict {
    pub columns: Vec<Name>,
    /// Empty for `DO NOTHING`.
    pub changes: Vec<Change>,
    pub selection: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) struct Modify {
    pub is_delete: bool,
    /// Empty when whole rows are deleted.
    pub changes: Vec<Change>,
    /// Other tables that the expressions can name.
    pub from: Vec<TableWithJoins>,
    pub selection: Option<Expr>,
}

/// `target = value` or, without a value, `DELETE target`.
pub(crate) type Change = (Target, Option<Expr>);

/// A column, or a part of its value.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub column: Name,
    pub part: Option<Part>,
}

#[derive(Clone, Debug)]
pub(crate) enum Part {
    Element(Box<Expr>),
    Field(Name),
}

#[derive(Clone, Debug)]
pub(crate) enum Condition {
    Exists(bool),
    All(Vec<(Target, Test, Vec<Expr>)>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Test {
    /// Equality with several values is `IN`.
    Compare(Comparison),
    NotEqual,
    Contains {
        keys: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    pub is_of_counters: bool,
    pub is_logged: bool,
    pub timestamp: Option<Box<Expr>>,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug)]
pub(crate) struct Copy {
    pub rows: CopyRows,
    /// Without one, the client has or takes the data.
    pub file: Option<String>,
    pub options: Vec<Property>,
}

#[derive(Clone, Debug)]
pub(crate) enum CopyRows {
    /// With its columns. None means all, as declared.
    Table(TableRef, Vec<Name>),
    Query(Box<Body>),
}

impl Statement {
    pub(crate) fn empty() -> Self {
        Self {
            body: Body::Empty,
            at: Location::empty(),
            shape: crate::statistics::Shape::of([].into_iter()),
            depth: 0,
            memory_bytes: 0,
            memory: None,
        }
    }
}

impl Body {
    /// Whether running it changes the database, or keeps others from it.
    pub fn writes(&self) -> bool {
        match self {
            Self::Write(_)
            | Self::Batch(_)
            | Self::OpenBatch(_)
            | Self::ApplyBatch
            | Self::CopyFrom(_)
            | Self::Lifecycle(_) => true,
            Self::Query { query, .. } => !query.locks.is_empty(),
            Self::Explain { analyze, body } => *analyze && body.writes(),
            Self::Declare(_, query) | Self::CopyTo(Copy { rows: CopyRows::Query(query), .. }) => {
                query.writes()
            }
            Self::Command(command) => !matches!(command, Command::Describe(_) | Command::Show(_)),
            _ => false,
        }
    }
}
