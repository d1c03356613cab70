//! Many sessions at once, on real files, with the background threads flushing and compacting.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use barrow_sql::{Config, Database, Session, Value};

fn database(tables: &str) -> Database {
    let mut config = Config::default();
    (config.engine.memtable_bytes, config.engine.block_rows) = (16 << 10, 16);
    config.set("synchronous_commit", "off").unwrap();
    let database = Database::temporary(config).unwrap();
    database.session().execute_batch(tables).unwrap();
    database
}

fn on_threads<T: Send>(
    database: &Database,
    count: i64,
    work: impl Fn(&mut Session, i64) -> T + Sync,
) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count)
            .map(|number| scope.spawn(move || work(&mut database.session(), number)))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn rows(session: &mut Session, sql: &str) -> Vec<Vec<Value>> {
    session.execute(sql, &[]).unwrap().rows().unwrap()
}

#[test]
fn of_concurrent_deletes_of_a_row_only_one_reports_it() {
    let database = database("CREATE TABLE t (k int, c int, PRIMARY KEY (k, c))");
    on_threads(&database, 4, |session, k| {
        (0..300).for_each(|c| {
            session.execute_batch(&format!("INSERT INTO t VALUES ({k}, {c})")).unwrap()
        })
    });
    let reported = on_threads(&database, 4, |session, number| {
        let operator = if number % 2 == 0 { "=" } else { "<=" };
        let delete = session
            .prepare(&format!("DELETE FROM t WHERE k IN (0, 1, 2, 3) AND c {operator} $1"))
            .unwrap();
        (0..300)
            .map(|c| session.run(&delete, &[c.into()]).unwrap().row_count().unwrap())
            .sum::<u64>()
    });
    assert_eq!(reported.iter().sum::<u64>(), 1200);
}

#[test]
fn a_long_statement_on_one_table_does_not_stop_flushes_of_another() {
    let database =
        database("CREATE TABLE a (k int PRIMARY KEY); CREATE TABLE b (k int PRIMARY KEY)");
    let (catalog, mut session) = (database.engine().catalog(), database.session());
    let [a, b] = [0, 1].map(|index| catalog.tables.values().nth(index).unwrap());
    session.execute_batch("INSERT INTO a VALUES (1)").unwrap();
    let _held = database.engine().write([a], None, &|| Ok(())).unwrap();
    // Enough to make the table that is held pin the log, and so be due.
    (0..5000).for_each(|k| session.execute_batch(&format!("INSERT INTO b VALUES ({k})")).unwrap());
    for _ in 0..3 {
        database.engine().maintain().unwrap();
    }
    assert!(b.file_bytes() > 0);
}

#[test]
fn no_increment_is_lost() {
    let database =
        database("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)");
    on_threads(&database, 4, |session, _| {
        (0..25).for_each(|_| session.execute_batch("UPDATE t SET n = n + 1 WHERE k = 1").unwrap())
    });
    let by_subquery = "INSERT INTO t VALUES (1, (SELECT n + 1 FROM t)); UPDATE t SET n = (SELECT max(n) + 1 FROM t) WHERE k = 1";
    on_threads(&database, 4, |session, _| {
        (0..10).for_each(|_| session.execute_batch(by_subquery).unwrap())
    });
    assert_eq!(rows(&mut database.session(), "SELECT n FROM t"), [[Value::Int(180)]]);
}

#[test]
fn readers_of_a_queue_see_whole_commits_and_nothing_consumed() {
    let database =
        database("CREATE TABLE q (k int, c int, PRIMARY KEY (k, c)) WITH gc_grace_seconds = 0");
    let is_done = AtomicBool::new(false);
    on_threads(&database, 3, |session, number| {
        if number == 0 {
            for c in (0..6000).step_by(2) {
                let consumed = if c % 6 == 0 {
                    format!("c < {}", c - 18)
                } else {
                    format!("c IN ({}, {})", c - 20, c - 19)
                };
                session.execute_batch(&format!("INSERT INTO q VALUES (1, {c}), (1, {}); DELETE FROM q WHERE k = 1 AND {consumed}", c + 1)).unwrap();
            }
            return is_done.store(true, Ordering::SeqCst);
        }
        let mut head = 0;
        while !is_done.load(Ordering::SeqCst) {
            let found = rows(session, "SELECT c FROM q WHERE k = 1").concat();
            let Some(&Value::Int(first)) = found.first() else { continue };
            assert!(
                first >= head
                    && first % 2 == 0
                    && found.len().is_multiple_of(2)
                    && found.len() <= 22,
                "{found:?} after {head}"
            );
            assert!(
                found.iter().zip(first..).all(|(value, c)| *value == Value::Int(c)),
                "{found:?}"
            );
            head = first;
        }
    });
    assert_eq!(
        rows(&mut database.session(), "SELECT min(c), count(*) FROM q"),
        [[Value::Int(5980), Value::Int(20)]]
    );
    assert!(database.engine().catalog().tables.values().all(|table| table.file_bytes() > 0));
}
