//! A database on a simulated disk, with a clock that moves only when told to.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::fs::{Fs, SimFs};
use barrow_engine::{ManualClock, ServerTime, Table};
use barrow_sql::{Config, Database, Response, Session, Value};
use tokio::net::TcpListener;

/// 2030-01-01 00:00:00 UTC.
pub const START: ServerTime = ServerTime(1_893_456_000_000_000);
pub const DATA: &str = "/data";

#[derive(Clone)]
pub struct Setup {
    pub fs: SimFs,
    pub clock: Arc<ManualClock>,
    pub config: Config,
}

pub struct Harness {
    pub session: Session,
    pub database: Database,
    pub setup: Setup,
}

impl Setup {
    pub fn new() -> Self {
        let mut config = Config::default();
        (config.engine.background, config.engine.reserve_bytes) = (false, 0);
        Self { fs: SimFs::default(), clock: Arc::new(ManualClock::new(START)), config }
    }

    /// For opening or checking any directory on the simulated disk.
    pub fn config_on_disk(&self) -> Config {
        let mut config = self.config.clone();
        (config.engine.fs, config.engine.clock) = (Arc::new(self.fs.clone()), self.clock.clone());
        config
    }

    pub fn try_open(&self) -> barrow_sql::Result<Harness> {
        self.try_open_at(DATA)
    }

    pub fn try_open_at(&self, directory: &str) -> barrow_sql::Result<Harness> {
        let database = Database::open_with(directory, self.config_on_disk())?;
        Ok(Harness { session: database.session(), database, setup: self.clone() })
    }

    pub fn open(&self) -> Harness {
        self.try_open().unwrap()
    }

    pub fn after_power_loss(&self, seed: u64) -> Self {
        Self { fs: self.fs.after_power_loss(seed), ..self.clone() }
    }

    pub fn after_kill(&self) -> Self {
        Self { fs: self.fs.after_kill(), ..self.clone() }
    }

    pub fn advance(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    /// What `barrow verify` finds wrong.
    pub fn problems_in(&self, directory: &str) -> Vec<String> {
        match Database::verify(directory, &self.config_on_disk()) {
            Ok(verified) => verified.problems.iter().map(ToString::to_string).collect(),
            Err(error) => vec![error.message.clone()],
        }
    }

    pub fn file_names(&self, directory: &str) -> Vec<String> {
        self.fs.list(Path::new(directory)).unwrap_or_default()
    }

    pub fn read_file(&self, path: impl AsRef<Path>) -> Vec<u8> {
        self.fs.open(path.as_ref()).unwrap().read_all().unwrap()
    }

    /// On a copy of the disk. A `path` that is relative is in the data directory.
    pub fn with_changed_file(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) -> Self {
        let (copy, path) = (self.after_kill(), Path::new(DATA).join(path));
        let mut bytes = self.read_file(&path);
        change(&mut bytes);
        copy.fs.create(&path).unwrap().append(&bytes).unwrap();
        copy
    }
}

/// Each row as its values, with spaces between.
pub fn lines(response: &mut Response) -> barrow_sql::Result<Vec<String>> {
    let line = |row: Vec<Value>| row.iter().map(Value::to_string).collect::<Vec<_>>().join(" ");
    Ok(response.rows()?.into_iter().map(line).collect())
}

impl Harness {
    pub fn new() -> Self {
        Setup::new().open()
    }

    pub fn reopen(self) -> Self {
        let setup = self.setup.clone();
        drop(self);
        setup.open()
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        self.session.execute_batch(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    }

    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Vec<String> {
        let rows = self.session.execute(sql, &[]).and_then(|mut response| lines(&mut response));
        rows.unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// Asserts the rows on the direct path and through DataFusion.
    #[track_caller]
    pub fn expect(&mut self, sql: &str, rows: &[&str]) {
        for direct in ["off", "on"] {
            self.session.set("enable_direct_path", direct).unwrap();
            assert_eq!(self.query(sql), rows, "{sql}, with the direct path {direct}");
        }
    }

    pub fn advance(&self, seconds: u64) {
        self.setup.advance(seconds);
    }

    /// Lets time pass as it does for a server, which looks for work each second.
    pub fn idle(&self, seconds: u64) {
        for _ in 0..seconds {
            self.advance(1);
            self.database.engine().maintain().unwrap();
        }
    }

    pub fn table(&self, name: &str) -> Arc<Table> {
        let catalog = self.database.engine().catalog();
        catalog.tables.values().find(|table| table.name.table == name).unwrap().clone()
    }

    /// Serves the database until the runtime ends, and returns the port.
    pub async fn serve(&self) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(
            barrow_server::Server::new(self.database.clone(), None, None).accept(listener),
        );
        port
    }
}

/// The seeds to run: `usual` of them, unless `BARROW_SEEDS` gives a range such as `100..5000`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("BARROW_SEEDS") else { return 0..usual };
    let (start, end) = range.split_once("..").expect("BARROW_SEEDS is FIRST..END");
    start.parse().unwrap()..end.parse().unwrap()
}
