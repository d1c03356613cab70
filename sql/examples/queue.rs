//! Statements, parameters, tombstone counts and a snapshot.

use barrow_sql::{Config, Database, Kind, Value};

pub fn main() -> barrow_sql::Result<()> {
    let database = Database::temporary(Config::default())?;
    let mut session = database.session();
    session.execute_batch(
        "CREATE TABLE jobs (queue text, id int, task text, PRIMARY KEY (queue, id))",
    )?;

    let insert = session.prepare("INSERT INTO jobs VALUES ('mail', $1, $2)")?;
    session.execute_batch("BEGIN")?;
    for id in 0..1500 {
        session.run(&insert, &[id.into(), format!("send {id}").into()])?;
    }
    session.execute_batch("COMMIT")?;

    let mut before = session.snapshot()?;
    // A condition that is not a range of keys leaves one tombstone for each row.
    let deleted = session.execute("DELETE FROM jobs WHERE id % 10 <> $1", &[0.into()])?;
    assert_eq!(deleted.tombstones_written()[Kind::Row], 1350);

    let mut waiting =
        session.execute("SELECT id, task FROM jobs WHERE queue = $1", &["mail".into()])?;
    for batch in &mut waiting {
        println!("a batch of {} rows", batch?.num_rows());
    }
    assert_eq!(waiting.tombstones_read()[Kind::Row], 1350);
    for warning in waiting.warnings() {
        println!("{}", warning.message);
    }

    assert_eq!(before.execute("SELECT count(*) FROM jobs", &[])?.rows()?, [[Value::Int(1500)]]);
    Ok(())
}
