//! The `barrow` binary, as a process.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::pin::pin;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio_postgres::{Client, NoTls};

struct Output {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

fn spawn(arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_barrow"));
    command.args(arguments).current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn barrow(arguments: &[&str], stdin: &str) -> Output {
    let mut child = spawn(arguments);
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        succeeded: output.status.success(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

#[test]
fn the_tour_shows_six_kinds_a_warning_and_the_cure() {
    let Output { succeeded, stdout, stderr } = barrow(&["run", "examples/tour.sql"], "");
    assert!(succeeded, "{stderr}");
    assert!(
        stdout.contains(
            "Tombstones read: 6 (partition 1, row 1, range 1, cell 1, collection 1, ttl 1)"
        ),
        "{stdout}"
    );
    assert!(stdout.ends_with(" tombstones\n------------\n          0\n(1 row)\n\n"), "{stdout}");
    assert_eq!(
        stderr.matches("WARNING:  Read 3 live rows and 6 tombstones in public.messages").count(),
        1,
        "{stderr}"
    );
    assert!(stderr.ends_with("its 1 table was discarded; --data DIR keeps one\n"), "{stderr}");
}

#[test]
fn csv_holds_no_formula() {
    let query =
        "SELECT '=1+1' AS \"@a\", '-inf' AS b, '-1.5e3' AS c, -2 AS d, NULL::text AS e, '+x' AS f";
    let printed = barrow(&["run", "--format=csv"], query).stdout;
    assert_eq!(printed, "'@a,b,c,d,e,f\n'=1+1,'-inf,-1.5e3,-2,,'+x\n");
}

#[test]
fn a_script_stops_at_its_first_error_and_says_where() {
    let script = "\u{feff}SELECT ';' AS a; -- it's fine;\r\n/* a /* nested ; */ comment */ SELECT $x$;'$x$ AS b,\n  E'\\';' AS c; SELECT\n   1 +; SELECT 2";
    let Output { succeeded, stdout, stderr } = barrow(&["run", "--format", "csv"], script);
    assert_eq!((succeeded, stdout.as_str()), (false, "a\n;\nb,c\n;',';\n"));
    assert_eq!(
        stderr,
        "stdin:4:7: ERROR:  syntax error: expected an expression, found ; (SQLSTATE 42601)\n"
    );
    assert_eq!(
        barrow(&["run", "--format=csv"], "-- old line ends\rSELECT 1 -- one\r AS a;\r").stdout,
        "a\n1\n"
    );
    assert!(!barrow(&["run"], "SELECT 1; /* never closed; SELECT 2;").succeeded);
}

#[test]
fn results_print_as_csv_json_and_tables() {
    let script = "CREATE TABLE t (k int PRIMARY KEY, v text, s set<int>);\nCOPY t FROM STDIN;\n1\t\t{1,2}\n2\t\\N\t\\N\n3\t\"\\033[2J\t\\N\n\\.\nSELECT * FROM t;";
    let printed = |format| barrow(&["run", "--format", format], script).stdout;
    assert_eq!(printed("csv"), "k,v,s\n1,\"\",\"{1,2}\"\n2,,\n3,\"\"\"\x1b[2J\",\n");
    assert!(printed("json").starts_with(
        "{\"k\": 1, \"v\": \"\", \"s\": [1, 2]}\n{\"k\": 2, \"v\": null, \"s\": null}\n"
    ));
    assert!(
        printed("table").ends_with(" 2 |            |\n 3 | \"\\u{1b}[2J |\n(3 rows)\n\n"),
        "{}",
        printed("table")
    );
}

#[test]
fn settings_come_from_a_file_and_then_from_flags() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"tombstone_warn_threshold = 7\ntombstone_failure_threshold = \"off\"\nmemory_limit = \"1GB\"").unwrap();
    let script = "SHOW tombstone_failure_threshold; SHOW memory_limit; CREATE TABLE t (k int PRIMARY KEY); DELETE FROM t WHERE k = 1; SELECT * FROM t;
        ALTER TABLE t WITH tombstone_warn_threshold = 1; SELECT * FROM t";
    let output = barrow(
        &[
            "run",
            "--format=csv",
            "--config",
            file.path().to_str().unwrap(),
            "--set",
            "tombstone_warn_threshold=0",
        ],
        script,
    );
    assert_eq!(output.stdout, "tombstone_failure_threshold\noff\nmemory_limit\n1024MiB\nk\nk\n");
    assert_eq!(output.stderr.matches("WARNING").count(), 1);
    assert_eq!(
        barrow(&["run", "--set", "nope=1"], "").stderr,
        "barrow: unknown setting \"nope\". SHOW ALL lists the settings.\n"
    );
}

#[test]
fn the_longest_expression_allowed_does_not_overflow_the_stack() {
    let sum = |terms| format!("SELECT 0{} AS n FROM (VALUES (1)) AS one (v)", " + v".repeat(terms));
    assert_eq!(barrow(&["run", "--format=csv"], &sum(490)).stdout, "n\n490\n");
    let nested = |depth, inner: &str| {
        format!("SELECT {}1{}", "(".repeat(depth), format!("{inner})").repeat(depth))
    };
    for too_deep in [
        sum(100_000),
        nested(1, &" NOTNULL".repeat(100_000)),
        nested(60, &" + 1".repeat(900)),
        nested(40, " BETWEEN 1 AND 2"),
    ] {
        assert!(barrow(&["run"], &too_deep).stderr.contains("54001"));
    }
}

#[test]
fn the_server_refuses_an_address_that_others_could_reach() {
    let output = barrow(&["serve", "--listen", "0.0.0.0:0", "--data", "/nonexistent/unused"], "");
    assert!(
        !output.succeeded && output.stderr.contains("is not a loopback address"),
        "{}",
        output.stderr
    );
}

struct Server {
    child: Child,
    log: std::io::Lines<BufReader<std::process::ChildStderr>>,
}

impl Server {
    async fn start(data: &str) -> (Self, Client) {
        let mut child = spawn(&["serve", "--data", data, "--listen", "127.0.0.1:0"]);
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let ready = log.by_ref().map(Result::unwrap).find(|line| line.contains("serving")).unwrap();
        let port = ready.rsplit(':').next().unwrap();
        let (client, connection) =
            tokio_postgres::connect(&format!("host=127.0.0.1 port={port} user=test"), NoTls)
                .await
                .unwrap();
        tokio::spawn(connection);
        (Self { child, log }, client)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[tokio::test]
async fn a_killed_server_keeps_its_commits_and_its_log_holds_no_keys() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    let (mut server, client) = Server::start(data.to_str().unwrap()).await;
    let writes = "CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t VALUES ('kept'), ('secret'); SET synchronous_commit = off;
        DELETE FROM t WHERE k = 'secret'; SET tombstone_warn_threshold = 0; SELECT * FROM t";
    client.batch_execute(writes).await.unwrap();
    let warning = server.log.next().unwrap().unwrap();
    assert!(
        warning.contains(
            "Read 1 live rows and 1 tombstones in public.t (see tombstone_warn_threshold)"
        ),
        "{warning}"
    );
    assert!(
        barrow(&["run", "--data", data.to_str().unwrap()], "")
            .stderr
            .contains("is in use by another process")
    );
    drop(server);

    let (_server, client) = Server::start(data.to_str().unwrap()).await;
    assert_eq!(client.query_one("SELECT k FROM t", &[]).await.unwrap().get::<_, &str>(0), "kept");
    for path in data.read_dir().unwrap().map(|entry| entry.unwrap().path()).chain([data]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn sigterm_stops_a_running_statement_rolls_back_and_exits_cleanly() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().to_str().unwrap();
    let (mut server, client) = Server::start(data).await;
    client
        .batch_execute("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1)")
        .await
        .unwrap();
    client.batch_execute("BEGIN; INSERT INTO t VALUES (2)").await.unwrap();
    let mut endless = pin!(client.batch_execute(
        "SELECT count(*) FROM generate_series(1, 1000000000000) AS g(n) WHERE n % 7 = 8"
    ));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut endless).await.is_err());
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    assert!(endless.await.is_err());
    assert!(server.child.wait().unwrap().success());
    assert_eq!(
        barrow(&["run", "--data", data, "--format", "csv"], "SELECT * FROM t").stdout,
        "k\n1\n"
    );
}

#[test]
fn a_dump_script_loads_and_one_that_is_cut_short_keeps_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        barrow(&["run", "--data", directory.path().to_str().unwrap(), "--format", "csv"], script)
    };
    run("CREATE TABLE t (k int PRIMARY KEY, v text)");
    let start = "\\restrict abc\nSET lock_timeout = 0;\nSELECT pg_catalog.set_config('search_path', '', false);\n";
    let data = "COPY public.t (k, v) FROM stdin;\n1\ta\n";
    for (script, problem) in [
        (format!("{start}{data}2\tb"), "it may have been cut short"),
        (format!("{start}{data}x\tb\n\\.\n"), "COPY, line 6: column \"k\""),
        (format!("BEGIN;\n{data}\\.\n"), "did not reach a COMMIT"),
    ] {
        let output = run(&script);
        assert!(!output.succeeded && output.stderr.contains(problem), "{}", output.stderr);
    }
    assert_eq!(run("SELECT * FROM t").stdout, "k,v\n");
    assert!(run(&format!("{start}{data}\\.\n\\unrestrict abc\n")).succeeded);
    assert_eq!(run("COPY t TO STDOUT").stdout, "1\ta\n");
}
