//! The tools that someone who comes from Cassandra tries first, as real processes.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};

const TABLE: &str = "CREATE TABLE t (k int, c int, v text, PRIMARY KEY (k, c))";

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn finish(mut child: Child, stdin: &str) -> (String, String) {
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let Output { stdout, stderr, .. } = child.wait_with_output().unwrap();
    (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn barrow(command: &str, data: &Path, arguments: &[&str]) -> Child {
    piped(
        Command::new(env!("CARGO_BIN_EXE_barrow"))
            .args([command, "--data"])
            .arg(data)
            .args(arguments),
    )
}

struct Server {
    process: Child,
    port: String,
}

impl Server {
    fn start(data: &Path) -> Self {
        let mut process = barrow("serve", data, &["--listen", "127.0.0.1:0"]);
        let mut log = BufReader::new(process.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
        let ready = log.find(|line| line.contains("serving")).unwrap();
        let after_host = ready.split("127.0.0.1:").nth(1).unwrap();
        Self { port: after_host.chars().take_while(char::is_ascii_digit).collect(), process }
    }

    fn psql(&self) -> Child {
        piped(Command::new("psql").args([
            "-XqAt",
            "-h",
            "127.0.0.1",
            "-U",
            "test",
            "-p",
            &self.port,
        ]))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn a_batch_that_psql_splits_is_still_one_write() {
    let directory = tempfile::tempdir().unwrap();
    let server = Server::start(&directory.path().join("data"));
    let script = format!(
        "{TABLE};
        BEGIN BATCH
            INSERT INTO t (k, c, v) VALUES (1, 1, 'a; APPLY BATCH');
            UPDATE t SET v = 'b' WHERE k = 2 AND c = 1; -- a comment;
        APPLY BATCH;
        BEGIN UNLOGGED BATCH
            DELETE FROM t WHERE k = 1;
            INSERT INTO t (k, c, v) VALUES (3, 'one', 'c');
            DELETE FROM t WHERE k = 2;
        APPLY BATCH;
        BEGIN BATCH
            INSERT INTO t (k, c, v) VALUES (1, 1, 'd') IF NOT EXISTS;
            INSERT INTO t (k, c, v) VALUES (1, 2, 'e');
        APPLY BATCH;
        BEGIN BATCH
            DELETE FROM t WHERE k = 1;"
    );
    let (stdout, stderr) = finish(server.psql(), &script);
    assert_eq!(stdout, "f|1|1|a; APPLY BATCH\n", "{stderr}");
    assert!(stderr.contains("ERROR:  column \"c\""), "{stderr}");
    let read = "SELECT string_agg(v, ',' ORDER BY k), count(DISTINCT writetime(v)) FROM t";
    assert_eq!(finish(server.psql(), read).0, "a; APPLY BATCH,b|1\n");
}

#[test]
fn a_dump_beside_a_busy_server_is_one_moment_of_it() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    let server = Server::start(&data);
    finish(
        server.psql(),
        &format!("{TABLE} WITH gc_grace_seconds = 0; INSERT INTO t VALUES (0, 0, ''), (0, 1, '')"),
    );
    // Each commit replaces both rows, and compactions keep removing the files that a dump reads.
    let turn = |k: usize| {
        let chore = ["COMPACT;", "", "FLUSH;", ""][k % 4];
        format!(
            "BEGIN BATCH DELETE FROM t WHERE k = {} INSERT INTO t VALUES ({k}, 0, '') INSERT INTO t VALUES ({k}, 1, '') APPLY BATCH; {chore}\n",
            k - 1
        )
    };
    let mut writer = server.psql();
    for round in 0..3 {
        let turns: String = (1..=60).map(|k| turn(60 * round + k)).collect();
        writer.stdin.as_mut().unwrap().write_all(turns.as_bytes()).unwrap();
        let (dump, stderr) = finish(barrow("dump", &data, &["t"]), "");
        assert_eq!(stderr, "");

        let copy = directory.path().join(round.to_string());
        finish(barrow("run", &copy, &["-c", TABLE]), "");
        let (loaded, stderr) = finish(barrow("load", &copy, &["t", "-"]), &dump);
        assert!(loaded.starts_with("Loaded "), "{stderr}");
        let read = ["--format=csv", "-c", "SELECT count(*) AS n, count(DISTINCT k) AS keys FROM t"];
        assert_eq!(finish(barrow("run", &copy, &read), "").0, "n,keys\n2,1\n", "{dump}");
    }
    let (stdout, stderr) = finish(writer, "SELECT k FROM t");
    assert!(stdout.ends_with("\n180\n180\n") && stderr.is_empty(), "{stdout}{stderr}");
    let refusal = finish(barrow("load", &data, &["t", "-"]), "").1;
    assert!(refusal.contains("is in use by another process"), "{refusal}");
}

#[test]
fn a_refused_file_cannot_act_on_the_terminal() {
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("data");
    finish(barrow("run", &data, &["-c", TABLE]), "");
    let file = r#"{"partition": {"key": ["\u001b[2J"]}, "rows": []}"#;
    let refusal = finish(barrow("load", &data, &["t", "-"]), file).1;
    assert!(refusal.contains("\\u{1b}[2J") && !refusal.contains('\u{1b}'), "{refusal}");
}
