//! Scripts: cut into statements, parsed, bound and run.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use barrow_sql::{Client, Database, Interrupt, Origin, Result, Script, Session, Statement, Value};

use crate::sample::{self, FLUSHED, WRITES};

const READS: &str = include_str!("../seeds/statements.sql");
/// A query may rightly take for ever, so long as it can be canceled.
const PATIENCE: Duration = Duration::from_secs(1);

static FOR_PARSING: LazyLock<Database> = LazyLock::new(open);

fn open() -> Database {
    sample::open(sample::disk(&FLUSHED), false).unwrap()
}

pub fn seeds() -> Vec<Vec<u8>> {
    READS.lines().chain(WRITES.lines()).map(Vec::from).collect()
}

pub fn run(input: &[u8]) {
    let mut script = Script::new(input);
    while let Ok(Some(_)) = script.next_statement() {}
    let Ok(text) = str::from_utf8(input) else { return };
    let Ok(statements) = FOR_PARSING.session().parse(text) else { return };
    // Such a client can name no file and no URL.
    let origin = Origin::Network { role: None, files: None };
    let mut session = open().session_for(Client { origin, ..Client::default() });
    let began = Instant::now();
    Interrupt::asking(Rc::new(move || began.elapsed() > PATIENCE), || {
        statements.into_iter().for_each(|statement| drop(execute(&mut session, statement)));
    });
}

fn execute(session: &mut Session, statement: Statement) -> Result<()> {
    let prepared = session.prepare_statement(statement, &[])?;
    let parameters = vec![Value::Int(1); prepared.parameter_types().len()];
    session.run(&prepared, &parameters)?.try_for_each(|batch| batch.map(drop))
}
