//! The log, the metrics, the report and the queue guide, through the `barrow` binary and psql.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use tempfile::TempDir;

const BARROW: &str = env!("CARGO_BIN_EXE_barrow");

struct Server {
    child: Child,
    log: std::io::Lines<BufReader<ChildStderr>>,
    directory: TempDir,
    port: String,
    metrics_address: String,
}

/// The port of the loopback address in a line of the log.
fn port_in(line: &str) -> Option<String> {
    Some(line.split_once("127.0.0.1:")?.1.chars().take_while(char::is_ascii_digit).collect())
}

impl Server {
    fn start(arguments: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(BARROW);
        command.args(arguments.split_whitespace()).args(["--listen", "127.0.0.1:0"]);
        let mut child = command.current_dir(&directory).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut ports = log.by_ref().filter_map(|line| port_in(&line.unwrap()));
        let metrics_address = format!("127.0.0.1:{}", ports.next().unwrap());
        Self { port: ports.next().unwrap(), child, log, directory, metrics_address }
    }

    /// All that a shell command prints.
    fn shell(&self, script: &str, stdin: &str) -> String {
        let path = format!(
            "{}:{}",
            Path::new(BARROW).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("exec 2>&1; {script}")])
            .current_dir(&self.directory)
            .env("PATH", path);
        let mut child = command
            .env("no_proxy", "*")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "{script}: {printed}");
        printed
    }

    fn psql(&self, sql: &str) -> String {
        self.shell(&format!("psql -X -h 127.0.0.1 -p {}", self.port), sql)
    }

    fn send(&self, request: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.metrics_address).unwrap();
        write!(socket, "{request}\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        socket
    }

    fn get(&self, path: &str) -> String {
        let mut response = String::new();
        self.send(&format!("GET {path} HTTP/1.0")).read_to_string(&mut response).unwrap();
        response
    }

    /// Shuts it down, and returns the rest of its log.
    fn stop(&mut self) -> Vec<String> {
        self.shell(&format!("kill {}", self.child.id()), "");
        let log = self.log.by_ref().map(Result::unwrap).collect();
        assert!(self.child.wait().unwrap().success());
        log
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Compares lines without regard to the widths of columns. `…` stands for any text.
fn reads_as(printed: &str, expected: &str) -> bool {
    let lines = |text: &str| -> Vec<String> {
        let is_content = |line: &&str| !line.chars().all(|character| "-+ ".contains(character));
        text.lines()
            .filter(is_content)
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()
    };
    let matches = |(line, pattern): (&String, &String)| match pattern.split_once('…') {
        None => line == pattern,
        Some((start, rest)) => {
            let mut parts = rest.rsplit('…');
            let middle = line.strip_prefix(start).and_then(|line| line.strip_suffix(parts.next()?));
            middle
                .and_then(|middle| {
                    parts.try_fold(middle, |text, part| Some(text.rsplit_once(part)?.0))
                })
                .is_some()
        }
    };
    let (printed, expected) = (lines(printed), lines(expected));
    printed.len() == expected.len() && printed.iter().zip(&expected).all(matches)
}

#[test]
fn the_queue_guide_runs_as_printed() {
    let blocks = include_str!("../../docs/queue-guide.md").split("```").skip(1).step_by(2);
    let mut blocks = blocks.map(|block| block.split_once('\n').unwrap()).peekable();
    let serve = blocks.next().unwrap().1.strip_prefix("barrow").unwrap();
    let (server, mut faults) = (Server::start(&serve.replace(":9442", ":0")), String::new());
    while let Some((language, commands)) = blocks.next() {
        let printed = match language {
            "sql" => server.psql(commands),
            "sh" => server.shell(&commands.replace("127.0.0.1:9442", &server.metrics_address), ""),
            _ => panic!("a result follows no command: {commands}"),
        };
        let expected =
            blocks.next_if(|(language, _)| *language == "text").map_or("", |(_, text)| text);
        if !reads_as(&printed, expected) {
            faults += &format!("{commands}printed\n{printed}and not\n{expected}\n");
        }
    }
    assert!(faults.is_empty(), "{faults}");
    let report = server.shell("cat report.html", "");
    for words in [
        "1 of 1 table needs attention",
        "Partition reads warn",
        "Delete rows by range",
        "<td class=\"time\">in 10 days</td>",
        "<bdi>mail</bdi>",
    ] {
        assert!(report.contains(words), "{words} is not in {report}");
    }
}

/// Reads of `noisy` warn 100 times, and then one of a table with an awkward name aborts.
fn raise_alarms(server: &Server) {
    let awkward = "\"a\"\"b\\c\nd\"";
    let mut sql = String::from("SET tombstone_warn_threshold = 0;");
    for table in ["noisy", awkward] {
        sql += &format!(
            "CREATE TABLE {table} (k text PRIMARY KEY); DELETE FROM {table} WHERE k = 'secret'; FLUSH;"
        );
    }
    sql += &"SELECT k AS secret FROM noisy;".repeat(100);
    sql += &format!("SET tombstone_failure_threshold = 0; SELECT * FROM {awkward};");
    assert_eq!(server.psql(&sql).matches("WARNING").count(), 100);
}

#[test]
fn metrics_count_by_table_and_hold_no_data() {
    let mut server = Server::start("serve --metrics 127.0.0.1:0");
    raise_alarms(&server);
    let _stalled = server.send("POST /metrics HTTP/1.1\r\nContent-Length: 1000000");
    let metrics = server.get("/metrics");
    for line in [
        r#"barrow_tombstone_warnings_total{keyspace="public",table="noisy"} 100"#,
        r#"barrow_tombstone_aborts_total{keyspace="public",table="a\"b\\c\nd"} 1"#,
        r#"barrow_table_flushed_tombstones{keyspace="public",table="noisy"} 1"#,
        r#"barrow_table_purge_overdue_seconds{keyspace="public",table="noisy"} 0"#,
        r#"barrow_tombstones_written_total{kind="partition"} 2"#,
        r#"barrow_tombstones_read_total{kind="partition"} 101"#,
        "barrow_statements_total 109",
        "barrow_statement_errors_total 1",
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("secret"), "{metrics}");
    assert!(server.get("/").starts_with("HTTP/1.0 404"));

    let log = server.stop();
    let aborted = r#"tombstones in public.a"b\c\nd; query aborted"#;
    assert!(log.iter().any(|line| line.contains(aborted)), "{log:#?}");
}

#[test]
fn metrics_are_refused_an_address_that_others_could_reach() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["serve", "--listen", "127.0.0.1:0", "--metrics", "0.0.0.0:0"];
    let output = Command::new(BARROW).args(arguments).current_dir(&directory).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("is not a loopback address"));
}

#[test]
fn the_log_counts_repeated_warnings_and_names_their_statement() {
    let mut server = Server::start("serve --metrics 127.0.0.1:0 --log-format json");
    raise_alarms(&server);
    let id = server.psql("\\pset tuples_only on\nSELECT statement_id FROM system.statement_stats WHERE warnings = 100");
    let fields = format!(
        r#""event":"tombstone_warning","keyspace":"public","table":"noisy","live_rows":0,"tombstones":1,"statement_id":"{}"}}"#,
        id.trim()
    );
    let (mut logged, mut suppressed, mut aborts) = (0, 0, 0);
    while logged + suppressed < 100 || aborts == 0 {
        let line = server.log.next().unwrap().unwrap();
        assert!(line.starts_with(r#"{"timestamp":"#) && !line.contains("secret"), "{line}");
        match line.split_once(r#""suppressed":"#) {
            Some((_, count)) => suppressed += count.trim_end_matches('}').parse::<u32>().unwrap(),
            None if line.contains(r#""event":"tombstone_abort""#) => aborts += 1,
            None if line.ends_with(&fields) => logged += 1,
            None => panic!("{line}"),
        }
    }
    assert_eq!((logged + suppressed, aborts), (100, 1));
    assert!(logged <= 15, "{logged}");
}

#[test]
fn the_report_keeps_keys_and_names_as_text_and_changes_nothing() {
    let mut server = Server::start("serve --data data --metrics 127.0.0.1:0");
    assert!(server.shell("barrow report --data data", "").contains("There are no tables"));
    server.psql(
        "CREATE TABLE \"<img src=x>\" (k text, c int, \"<i>\" int, PRIMARY KEY (k, c)) WITH tombstone_failure_threshold = 2;
         INSERT INTO \"<img src=x>\" SELECT '</td><script>alert(1)</script>\u{202e}नमस्ते', value, NULL FROM generate_series(1, 3);
         CREATE TABLE calm (k int PRIMARY KEY); INSERT INTO calm VALUES (1);",
    );
    let beside_the_server = server.shell("barrow report --data data", "");
    server.stop();
    let files = server.shell("cksum data/*", "");
    for report in [beside_the_server, server.shell("barrow report --data data", "")] {
        for words in [
            "1 of 2 tables needs attention",
            "Partition reads abort",
            r"&lt;/td&gt;&lt;script&gt;alert(1)&lt;/script&gt;\u{202e}नमस्ते",
            "above all in <code><bdi>&lt;i&gt;</bdi>",
            "PURGE TABLE public.&quot;&lt;img src=x&gt;&quot;",
        ] {
            assert!(report.contains(words), "{words} is not in {report}");
        }
        assert!(!["<script", "<img", "http:", "https:"].iter().any(|text| report.contains(text)));
    }
    assert_eq!(server.shell("cksum data/*", ""), files);
    let missing = server.shell("! barrow report --data nowhere; test ! -e nowhere", "");
    assert!(missing.contains("nowhere"), "{missing}");
}

#[test]
fn the_report_says_when_a_closed_database_has_missed_its_purge_deadline() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = barrow_sql::Config::default();
    config.engine.background = false;
    let data = directory.path().join("data");
    let sql = "CREATE TABLE t (k int PRIMARY KEY) WITH gc_grace_seconds = 0 AND purge_deadline_seconds = 1;
               DELETE FROM t WHERE k = 1";
    barrow_sql::Database::open_with(&data, config).unwrap().session().execute_batch(sql).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    let report = Command::new(BARROW).arg("report").arg("--data").arg(data).output().unwrap();
    let report = String::from_utf8(report.stdout).unwrap();
    assert!(
        report.contains("Purge is overdue") && report.contains("COMPACT TABLE public.t"),
        "{report}"
    );
}
