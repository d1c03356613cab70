//! Workers that die, hang, lack the secret or are told to stop.

use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use tokio_postgres::NoTls;

use crate::barrow::{Barrow, Listening};

const TOTALS: &str = "SELECT count(*), sum(k) FROM t";
const RIGHT: &str = "40000,800020000";
/// It would take hours.
const ENDLESS: &str = "SELECT a.k % 2, max(a.k * 0.5 + b.k + c.k) FROM t a, t b, t c GROUP BY 1";

fn with_backup() -> Barrow {
    let barrow = Barrow::new();
    let sql =
        "CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t SELECT * FROM generate_series(1, 40000);
               FLUSH; BACKUP TO 'backup'";
    barrow.sql("data", sql).unwrap();
    barrow
}

/// Waits until the process uses the processor, or until it has stopped doing so.
async fn wait_until_busy(process: &Listening, is_wanted: bool) {
    let ticks = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.process.0.id()));
        stat.unwrap().split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum::<u64>()
    };
    let began = Instant::now();
    loop {
        let before = ticks();
        tokio::time::sleep(Duration::from_secs(1)).await;
        if if is_wanted { ticks() - before > 4 } else { ticks() == before } {
            return;
        }
        assert!(
            began.elapsed() < Duration::from_secs(60),
            "it is never {is_wanted} that it is busy"
        );
    }
}

#[tokio::test]
async fn one_that_dies_or_hangs_fails_the_query_and_is_left_out_until_it_is_back() {
    let barrow = with_backup();
    for signal in [Signal::KILL, Signal::TERM, Signal::STOP] {
        let workers = [barrow.start(&["worker"]), barrow.start(&["worker"])];
        let server = barrow.coordinate("backup", &workers, &[]);
        let client = server.connect().await;
        let interfere = async {
            wait_until_busy(&workers[1], true).await;
            workers[1].signal(signal);
        };
        let (outcome, ()) = tokio::join!(client.query(ENDLESS), interfere);
        let expected = format!("58030 worker {} failed during the query", workers[1].address);
        assert!(outcome.as_ref().unwrap_err().starts_with(&expected), "{signal:?}: {outcome:?}");
        assert_eq!(client.query(TOTALS).await.unwrap(), RIGHT);

        let addresses = workers.map(|worker| worker.address);
        let error = client.query(TOTALS).await.unwrap_err();
        assert!(error.starts_with("58030 no worker can run the query"), "{error}");
        assert!(addresses.iter().all(|address| error.contains(address)), "{error}");
        let _again = barrow.start_at(&addresses[1], &["worker"]);
        assert_eq!(client.query(TOTALS).await.unwrap(), RIGHT);
    }
}

#[tokio::test]
async fn a_cancel_a_timeout_and_the_end_of_the_coordinator_stop_them() {
    let barrow = with_backup();
    let workers = [barrow.start(&["worker"])];
    let server = barrow.coordinate("backup", &workers, &[]);
    let client = server.connect().await;
    let cancel = async {
        wait_until_busy(&workers[0], true).await;
        client.0.cancel_token().cancel_query(NoTls).await.unwrap();
    };
    assert!(tokio::join!(client.query(ENDLESS), cancel).0.unwrap_err().starts_with("57014"));
    wait_until_busy(&workers[0], false).await;

    client.query("SET statement_timeout = '2s'").await.unwrap();
    assert!(client.query(ENDLESS).await.unwrap_err().contains("statement timeout"));
    wait_until_busy(&workers[0], false).await;

    client.query("RESET statement_timeout").await.unwrap();
    let kill = async {
        wait_until_busy(&workers[0], true).await;
        server.signal(Signal::KILL);
    };
    assert!(tokio::join!(client.0.simple_query(ENDLESS), kill).0.is_err());
    wait_until_busy(&workers[0], false).await;
}

/// The merge needs all of one partition before any of the next, which is more than a buffer holds.
#[tokio::test]
async fn a_large_sort_comes_back_whole() {
    let barrow = with_backup();
    let workers = [barrow.start(&["worker"])];
    let server = barrow.coordinate("backup", &workers, &[]);
    let client = server.connect().await;
    client.query("SET statement_timeout = '10min'").await.unwrap();
    let sql =
        "SELECT k, repeat(k::text, 30) AS wide FROM t, generate_series(1, 10) ORDER BY k * 2, wide";
    assert!(client.query(&format!("EXPLAIN {sql}")).await.unwrap().contains("[Stage 1]"));
    let expected = (1..=40_000).flat_map(|k| vec![format!("{k},{}", k.to_string().repeat(30)); 10]);
    assert!(client.query(sql).await.unwrap().lines().eq(expected));
}

#[tokio::test]
async fn one_that_finds_other_data_than_the_coordinator_runs_nothing() {
    let barrow = with_backup();
    let workers = [barrow.start(&["worker"])];
    let server = barrow.coordinate("data", &workers, &[]);
    let client = server.connect().await;
    assert_eq!(client.query(TOTALS).await.unwrap(), RIGHT);
    barrow.sql("data", "DELETE FROM t WHERE k = 1").unwrap();
    assert_eq!(client.query(TOTALS).await.unwrap(), RIGHT);

    let [address] = workers.map(|worker| worker.address);
    let worker = barrow.start_at(&address, &["worker"]);
    let changed = client.query(TOTALS).await.unwrap_err();
    assert!(changed.contains("does not find the data that the coordinator has open"), "{changed}");
    std::fs::rename(barrow.path("data"), barrow.path("moved")).unwrap();
    assert_eq!(client.query(TOTALS).await.unwrap_err(), changed);
    assert!(worker.log.lock().unwrap().contains("has changed"));
}

#[tokio::test]
async fn with_a_secret_and_tls_only_their_holders_get_work_done() {
    let barrow = with_backup();
    for name in ["ours", "theirs"] {
        let script = format!(
            "openssl rand -hex 32 > {name}.secret
             new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             $new -subj /CN={name} -keyout ca.key -out {name}.ca
             $new -subj /CN=worker -keyout {name}.key -out {name}.pem -CA {name}.ca -CAkey ca.key \
                 -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
        );
        let made = Command::new("sh").args(["-ec", &script]).current_dir(barrow.path("")).output();
        assert!(made.unwrap().status.success());
    }
    let options = |secret, ca| ["--peer-secret-file", secret, "--peer-ca", ca];
    let worker = ["worker", "--peer-cert", "ours.pem", "--peer-key", "ours.key"];
    let workers =
        [(); 2].map(|()| barrow.start(&[&worker[..], &options("ours.secret", "ours.ca")].concat()));
    let shuffled = "SELECT count(*) FROM (SELECT DISTINCT k % 1000 FROM t) AS rests";
    let cases: [(&[&str], _); 5] = [
        (&options("ours.secret", "ours.ca"), Ok("1000")),
        (&options("theirs.secret", "ours.ca"), Err("the secret in --peer-secret-file differs")),
        (&["--peer-ca", "ours.ca"], Err("the secret in --peer-secret-file differs")),
        (&options("ours.secret", "theirs.ca"), Err("certificate")),
        (&["--peer-secret-file", "ours.secret"], Err("no worker can run the query")),
    ];
    for (options, expected) in cases {
        let server = barrow.coordinate("backup", &workers, options);
        match (server.connect().await.query(shuffled).await, expected) {
            (Err(error), Err(part)) => assert!(error.contains(part), "{options:?}: {error}"),
            (outcome, _) => assert_eq!(outcome.as_deref().ok(), expected.ok(), "{outcome:?}"),
        }
    }
}

#[test]
fn bad_options_are_refused_at_the_start() {
    let barrow = Barrow::new();
    let cases: [(&[&str], _); 4] = [
        (&["serve", "--workers", "127.0.0.1:1"], "--read-only"),
        (&["serve", "--read-only", "--workers", "127.0.0.1"], "HOST:PORT"),
        (&["serve", "--read-only"], "there is no database in barrow-data"),
        (
            &["worker", "--listen", "127.0.0.1:0", "--peer-secret-file", "none"],
            "could not read none",
        ),
    ];
    for (arguments, expected) in cases {
        let error = barrow.run(arguments).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
