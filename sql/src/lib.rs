//! Barrow's CQL and SQL front end, and the way to embed it.
//!
//! ```
//! use barrow_sql::{Config, Database, Value};
//!
//! let database = Database::temporary(Config::default())?;
//! let mut session = database.session();
//! session.execute_batch("CREATE TABLE jobs (queue text, id int, task text, PRIMARY KEY (queue, id))")?;
//!
//! let insert = session.prepare("INSERT INTO jobs VALUES ('mail', $1, $2)")?;
//! for id in 0..3 {
//!     session.run(&insert, &[id.into(), "send".into()])?;
//! }
//! let deleted = session.execute("DELETE FROM jobs WHERE queue = 'mail' AND id < $1", &[2.into()])?;
//! assert_eq!(deleted.tag(), "DELETE 2");
//!
//! let rows = session.execute("SELECT id FROM jobs WHERE queue = 'mail'", &[])?.rows()?;
//! assert_eq!(rows, [[Value::Int(2)]]);
//! # Ok::<(), barrow_sql::Error>(())
//! ```

mod binder;
mod builtin;
mod client;
mod command;
mod copy;
mod database;
mod ddl;
mod direct;
mod dump;
mod embed;
mod error;
mod execution;
mod explain;
mod guard;
mod interrupt;
mod key_filter;
mod key_text;
mod lifecycle;
#[doc(hidden)]
pub mod limits;
mod locking;
mod lookup;
mod meter;
mod pg_catalog;
mod planner;
#[doc(hidden)]
pub mod postgres;
mod prepared;
mod query;
mod replicas;
mod response;
mod restriction;
mod roles;
mod scope;
mod session;
mod settings;
mod statistics;
mod storage;
mod syntax;
mod term;
mod value;
mod write;

pub use barrow_engine::{ColumnType, Counts, Kind, ScalarType};
pub use copy::{CopyIn, CopyOut};
pub use database::Database;
pub use error::{Error, Position, Report, Result, code};
pub use guard::THREAD_STACK_BYTES;
pub use interrupt::Interrupt;
pub use prepared::Prepared;
pub use query::TableProvider;
pub use response::Response;
pub use session::{Session, TransactionState};
pub use settings::Config;
pub use value::Value;
pub use {arrow, datafusion};

// What the server and the commands need besides.
#[cfg(feature = "workers")]
#[doc(hidden)]
pub use query::workers::{Messages, Transport, Worker, WorkerChannel};
#[doc(hidden)]
pub use {
    barrow_engine::{Allowance, Reservation},
    client::{Client, Origin},
    copy::RowEncoder,
    dump::Loaded,
    response::Step,
    roles::Login,
    session::{Cursor, Formats, Portal, STALE_PLAN},
    statistics::{Alarms, Totals},
    storage::{Location, Prefix},
    syntax::{Script, ScriptStatement, Statement, spelled},
    value::{Digits, TextColumn, column_type_of, narrow_decimals},
};
