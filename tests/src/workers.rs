//! The same queries on the same backup, in one process and on workers that it reaches by gRPC.

use std::path::Path;
use std::sync::Arc;

use barrow_server::{Connections, PeerSecurity, serve_worker};
use barrow_sql::{Config, Database, Report, Session, Worker};
use sqllogictest::{DefaultColumnType, Record};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::harness::{Harness, Setup, lines, seeds};

struct Cluster {
    runtime: Runtime,
    addresses: Vec<String>,
    config: Config,
    backups: usize,
}

/// Sessions on one backup.
struct Pair {
    alone: Session,
    spread: Session,
}

/// The rows, the warnings and the tombstone counts; or the error.
type Outcome = Result<(Vec<String>, Vec<Report>, Vec<String>), (&'static str, String)>;

impl Cluster {
    /// The workers' clock is a day ahead, and must not matter.
    fn start(setup: &Setup, workers: usize) -> Self {
        let (runtime, security) = (Runtime::new().unwrap(), PeerSecurity::default());
        let mut config = setup.config_on_disk();
        config.engine.read_only = true;
        let start = |_| {
            let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let (address, mut config) =
                (listener.local_addr().unwrap().to_string(), config.clone());
            config.engine.clock = Arc::new(barrow_engine::ManualClock::new(
                barrow_engine::ServerTime(crate::harness::START.0 + 86_400_000_000),
            ));
            let connections = Connections::new(security.clone(), runtime.handle().clone());
            let worker = Worker::new(config, Arc::new(connections)).unwrap();
            let server = security.server(&address).unwrap();
            runtime.spawn(serve_worker(worker, server, listener, security.clone()));
            address
        };
        let addresses = (0..workers).map(start).collect();
        Self { runtime, addresses, config, backups: 0 }
    }

    fn on_backup_of(&mut self, db: &Harness) -> Pair {
        self.backups += 1;
        let path = format!("/backup-{}", self.backups);
        db.database.session().execute_batch(&format!("BACKUP TO '{path}'")).unwrap();
        let [alone, spread] =
            [(); 2].map(|()| Database::open_with(&path, self.config.clone()).unwrap());
        let connections = Connections::new(PeerSecurity::default(), self.runtime.handle().clone());
        spread.use_workers(path.as_ref(), &self.addresses, Arc::new(connections)).unwrap();
        Pair { alone: alone.session(), spread: spread.session() }
    }
}

fn rows(session: &mut Session, sql: &str) -> Vec<String> {
    session.execute(sql, &[]).and_then(|mut response| lines(&mut response)).unwrap_or_default()
}

fn outcome(session: &mut Session, sql: &str, is_ordered: bool) -> Outcome {
    let answer = session.execute(sql, &[]).and_then(|mut it| Ok((lines(&mut it)?, it)));
    let (mut lines, response) = answer.map_err(|error| (error.code, error.message.clone()))?;
    if !is_ordered {
        lines.sort();
    }
    Ok((lines, response.notices().to_vec(), rows(session, "SELECT * FROM system.last_statement")))
}

impl Pair {
    fn run(&mut self, sql: &str) {
        let outcomes = [&mut self.alone, &mut self.spread].map(|it| it.execute_batch(sql).is_ok());
        assert_eq!(outcomes[0], outcomes[1], "{sql}");
    }

    /// Returns whether the query went to the workers, and adds to `differences` if that mattered.
    fn compare(&mut self, sql: &str, differences: &mut Vec<String>) -> bool {
        let plan = rows(&mut self.spread, &format!("EXPLAIN {sql}")).join("\n");
        if !plan.contains("[Stage 1]") {
            return false;
        }
        let is_ordered = plan.contains("In key order") || plan.contains("SortPreservingMerge");
        let [alone, spread] =
            [&mut self.alone, &mut self.spread].map(|session| outcome(session, sql, is_ordered));
        let is_random = || ["uuid()", "random()", "now()"].iter().any(|call| sql.contains(call));
        if alone != spread && !is_random() {
            differences.push(format!("{sql}\n{plan}\nalone: {alone:?}\nspread: {spread:?}"));
        }
        true
    }
}

/// With a row to a block, even their small tables are split among the workers.
#[test]
fn the_queries_of_the_scripts_get_the_same_answers() {
    let (mut differences, mut spread) = (Vec::new(), 0);
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts").read_dir().unwrap() {
        let mut setup = Setup::new();
        setup.config.engine.block_rows = 1;
        let (mut db, mut cluster, mut pair) = (setup.open(), Cluster::start(&setup, 2), None);
        let mut settings = vec!["SET enable_direct_path = off".to_owned()];
        for record in sqllogictest::parse_file::<DefaultColumnType>(entry.unwrap().path()).unwrap()
        {
            let (Record::Statement { sql, .. } | Record::Query { sql, .. }) = record else {
                continue;
            };
            let starts_with = |words: &[&str]| words.iter().any(|word| sql.starts_with(word));
            if let Some(seconds) = sql.strip_prefix("ADVANCE CLOCK ") {
                db.advance(seconds.parse().unwrap());
            } else if starts_with(&["SELECT", "WITH"]) && sql.contains("FROM") {
                let pair = pair.get_or_insert_with(|| {
                    db.database.session().execute_batch("FLUSH").unwrap();
                    let mut pair = cluster.on_backup_of(&db);
                    settings.iter().for_each(|setting| pair.run(setting));
                    pair
                });
                spread += usize::from(pair.compare(&sql, &mut differences));
            } else if sql != "NOTICES" && db.session.execute_batch(&sql).is_ok() {
                settings.extend(
                    starts_with(&["SET tombstone", "RESET tombstone", "SET search", "USE"])
                        .then_some(sql),
                );
                pair = None;
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    assert!(spread > 80, "only {spread} queries went to workers");
}

const FOR_WORKERS: &[&str] = &[
    "SELECT count(*), sum(amount), min(label), avg(amount), count(DISTINCT number) FROM events",
    "SELECT label, count(*), sum(amount), max(amount / 2.0::float), min(amount::float) FROM events GROUP BY 1",
    "SELECT number, label, count(*) FROM events GROUP BY ROLLUP (number, label)",
    "SELECT device, median(amount) FROM events GROUP BY 1",
    "SELECT device, sum(10 / seq) FILTER (WHERE seq > 9), first_value(label ORDER BY seq) FROM events GROUP BY device",
    "SELECT amount, device, seq FROM events ORDER BY amount DESC, device, seq LIMIT 17 OFFSET 3",
    "SELECT label, device, seq FROM events ORDER BY label NULLS FIRST, device DESC, seq",
    "SELECT device, seq, amount + 1, amount::text, seq::decimal / 7, ttl(label), writetime(amount) FROM events WHERE amount % 3 = 0",
    "SELECT device, seq - 1 FROM events WHERE device IN (3, 11, 12, 29) AND label LIKE '%1' ORDER BY device DESC, seq DESC",
    "SELECT DISTINCT ON (label) label, device, seq FROM events ORDER BY label, device, seq",
    "SELECT device, seq, rank() OVER (PARTITION BY amount % 7 + 1 ORDER BY amount), lag(amount) OVER (PARTITION BY device ORDER BY seq) FROM events",
    "SELECT device, seq, sum(amount) OVER (ORDER BY device, seq ROWS 2 PRECEDING) FROM events",
    "SELECT tag, count(*), sum(amount) FROM tags JOIN events ON id = device GROUP BY tag",
    "SELECT tag, seq FROM tags LEFT JOIN events ON id = device AND amount > 4000",
    "SELECT id, device, seq FROM tags FULL JOIN events ON id = device AND seq = 5",
    "SELECT a.device, count(*) FROM events a JOIN events b ON a.amount = b.amount + 1 GROUP BY 1",
    "SELECT count(*) FROM tags, events WHERE amount < id",
    "SELECT count(*) FROM events WHERE amount NOT IN (SELECT seq::int FROM events)",
    "SELECT count(*) FROM events WHERE seq NOT IN (SELECT amount FROM events)",
    "SELECT id, tag FROM tags WHERE NOT EXISTS (SELECT 1 FROM events WHERE device = id AND amount > 4900)",
    "SELECT count(*) FROM events WHERE amount > (SELECT avg(amount) FROM events)",
    "SELECT id, (SELECT count(*) FROM events WHERE device = id) FROM tags",
    "SELECT device, seq FROM events WHERE amount > 4500 UNION ALL SELECT id, 0 FROM tags UNION ALL SELECT 1, 2",
    "SELECT device FROM events WHERE amount > 4900 UNION SELECT id FROM tags EXCEPT SELECT seq FROM events WHERE seq < 4",
    "SELECT count(*), sum(n) FROM events JOIN (VALUES (1, 10), (2, 20)) AS v (id, n) ON id = device",
    "SELECT count(*) FROM events JOIN generate_series(1, 9) AS g (n) ON n = device",
    "SELECT sum(e.amount) FROM (SELECT * FROM events LIMIT 70) AS first JOIN events e ON e.seq = first.seq",
    "SELECT max(now() + seq * interval '1 hour'), count(*) FILTER (WHERE extras CONTAINS 2), sum(cardinality(extras)) FROM events",
    "SELECT device, string_agg(label, ',' ORDER BY seq) FROM events GROUP BY 1",
    "SELECT device, seq, avg(seq) OVER (PARTITION BY device), count(DISTINCT label) OVER (PARTITION BY device) FROM events",
    "SELECT device, seq, sum(CASE seq WHEN 3 THEN 1e300::float ELSE 1 END) OVER (PARTITION BY device ORDER BY seq ROWS 1 PRECEDING) FROM events",
    "SELECT count(*) FROM events e JOIN tags ON id = device AND number IS NOT DISTINCT FROM amount OR tag = label",
    "SELECT item, count(*) FROM (SELECT unnest(extras) AS item FROM events) AS items GROUP BY 1",
    "SELECT device, seq FROM events PER PARTITION LIMIT 2",
    "SELECT sum(100 / (seq - 59)) FROM events",
    "SELECT max(device * 9223372036854775807) FROM events",
    "SELECT count(('x' || (device / 29))::uuid) FROM events",
];

const FOR_THE_COORDINATOR: &[&str] = &[
    "SELECT seq + 1 FROM events WHERE amount > 0 LIMIT 900",
    "SELECT count(*) FROM events WHERE amount > (SELECT amount FROM events WHERE seq = 1)",
    "WITH RECURSIVE r (n) AS (SELECT 0::bigint UNION SELECT seq + 1 FROM r JOIN events ON seq = n WHERE n < 3) SELECT count(*) FROM r",
    "SELECT device, seq, lag(amount) IGNORE NULLS OVER (PARTITION BY device ORDER BY seq) FROM events ORDER BY 1, 2",
    "SELECT device, seq, sum(seq) FILTER (WHERE amount > 0) OVER (PARTITION BY device) FROM events ORDER BY 1, 2",
    "SELECT device, seq, lag(seq) OVER (PARTITION BY device ORDER BY seq), lag(seq, 2) OVER (PARTITION BY device ORDER BY seq DESC) FROM events ORDER BY 1, 2",
    "SELECT device, array_agg(amount ORDER BY seq DESC) FROM events GROUP BY 1 ORDER BY 1",
    "SELECT count(quote_ident(label)) FROM events",
];

/// With every kind of tombstone, in segments and in the log.
fn events(seed: u64) -> Harness {
    let (mut db, _) = crate::analytics::events(seed);
    db.run_in_turn(
        "CREATE TABLE tags (id bigint, tag text, PRIMARY KEY (id, tag));
         INSERT INTO tags SELECT n / 2, 'tag ' || n % 5 FROM generate_series(0, 199) AS g (n);
         ALTER TABLE events ADD extras set<int>;
         UPDATE events SET extras = {1, 2} WHERE device = 14 AND seq IN (1, 2, 3);
         DELETE FROM events WHERE device = 7; DELETE FROM events WHERE device > 13 AND device < 17 AND seq % 2 = 0;
         DELETE FROM events WHERE device = 15 AND seq > 20; FLUSH;
         DELETE FROM events WHERE device >= 21 AND device <= 24;
         UPDATE events USING TTL 5 SET label = 'gone' WHERE device = 2 AND seq IN (1, 2);
         UPDATE events USING TTL 500 SET label = 'going' WHERE device = 28 AND seq IN (1, 2)",
    );
    db.advance(10);
    db
}

#[test]
fn analytic_queries_get_the_same_rows_counts_warnings_and_errors() {
    let mut differences = Vec::new();
    for seed in seeds(1) {
        let db = events(seed);
        let mut cluster = Cluster::start(&db.setup, 3 - seed as usize % 3);
        let mut pair = cluster.on_backup_of(&db);
        pair.run("SET tombstone_warn_threshold = 0");
        for sql in FOR_WORKERS {
            if !pair.compare(sql, &mut differences) {
                differences.push(format!(
                    "{sql} stayed on the coordinator: {:?}",
                    outcome(&mut pair.spread, sql, true).err()
                ));
            }
        }
        for sql in FOR_THE_COORDINATOR {
            assert!(!pair.compare(sql, &mut differences), "{sql} went to workers");
            assert_eq!(outcome(&mut pair.alone, sql, true), outcome(&mut pair.spread, sql, true));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn the_failure_threshold_is_for_the_whole_statement() {
    let (db, sql) = (events(0), "SELECT sum(amount) FROM events");
    let mut cluster = Cluster::start(&db.setup, 3);
    let mut pair = cluster.on_backup_of(&db);
    rows(&mut pair.alone, sql);
    let total = rows(&mut pair.alone, "SELECT sum(tombstones_read) FROM system.last_statement");
    let total: u64 = total[0].parse().unwrap();

    pair.run(&format!("SET tombstone_failure_threshold = {total}"));
    assert!(outcome(&mut pair.spread, sql, true).is_ok());
    pair.run(&format!("SET tombstone_failure_threshold = {}", total - 1));
    let [alone, spread] = [&mut pair.alone, &mut pair.spread]
        .map(|session| session.execute(sql, &[]).and_then(|mut it| it.rows()).unwrap_err());
    assert_eq!(
        (spread.code, &spread.message, &spread.hint),
        ("54000", &alone.message, &alone.hint)
    );
}
