//! Running the binary in a temporary directory, with no environment but what a test gives it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio_postgres::{NoTls, SimpleQueryMessage};

#[derive(Clone)]
pub struct Barrow {
    directory: Arc<TempDir>,
    variables: Vec<(&'static str, String)>,
}

/// Ends when it is dropped.
pub struct Process(pub Child);

pub struct Listening {
    pub process: Process,
    pub address: String,
    pub log: Arc<Mutex<String>>,
}

pub struct Client(pub tokio_postgres::Client);

impl Barrow {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap().into(), variables: Vec::new() }
    }

    pub fn with_variable(&self, name: &'static str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.variables.push((name, value.into()));
        changed
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_barrow"));
        command.args(arguments).current_dir(self.path("")).env_clear().envs(self.variables.clone());
        command
    }

    /// Its standard output or, if it fails, its standard error.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    fn last_row(&self, arguments: &[&str], sql: &str) -> Result<String, String> {
        let rows = self.run(&[&["run", "--format", "csv", "-c", sql], arguments].concat())?;
        Ok(rows.lines().last().unwrap_or_default().into())
    }

    pub fn sql(&self, data: &str, sql: &str) -> Result<String, String> {
        self.last_row(&["--data", data], sql)
    }

    pub fn read(&self, data: &str, sql: &str) -> Result<String, String> {
        self.last_row(&["--data", data, "--read-only"], sql)
    }

    pub fn start(&self, arguments: &[&str]) -> Listening {
        self.start_at("127.0.0.1:0", arguments)
    }

    pub fn start_at(&self, address: &str, arguments: &[&str]) -> Listening {
        let mut command = self.command(&[arguments, &["--listen", address]].concat());
        let mut process = Process(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut lines =
            BufReader::new(process.0.stderr.take().unwrap()).lines().map(Result::unwrap);
        let log = Arc::new(Mutex::new(String::new()));
        let address = lines.find_map(|line| {
            log.lock().unwrap().push_str(&line);
            line.split_once(" on 127.0.0.1:").map(|(_, port)| format!("127.0.0.1:{port}"))
        });
        let address = address.unwrap_or_else(|| panic!("{}", log.lock().unwrap()));
        let growing = log.clone();
        std::thread::spawn(move || lines.for_each(|line| growing.lock().unwrap().push_str(&line)));
        Listening { process, address, log }
    }

    pub fn coordinate(&self, data: &str, workers: &[Listening], more: &[&str]) -> Listening {
        let workers = Vec::from_iter(workers.iter().map(|worker| &*worker.address)).join(",");
        self.start(
            &[&["serve", "--read-only", "--data", data, "--workers", &workers], more].concat(),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Listening {
    pub async fn connect(&self) -> Client {
        let url = format!("postgresql://test@{}/test", self.address);
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await.unwrap();
        tokio::spawn(connection);
        Client(client)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.0), signal).unwrap();
    }
}

impl Client {
    /// The rows, with commas between their values; or the SQLSTATE, message and detail.
    pub async fn query(&self, sql: &str) -> Result<String, String> {
        let messages = self.0.simple_query(sql).await.map_err(|error| {
            let error = error.as_db_error().expect("the connection stays usable");
            let detail = error.detail().unwrap_or_default();
            format!("{} {} {detail}", error.code().code(), error.message())
        })?;
        let rows = messages.iter().filter_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some(Vec::from_iter((0..row.len()).map(|it| row.get(it).unwrap_or("NULL"))).join(","))
        });
        Ok(Vec::from_iter(rows).join("\n"))
    }
}
