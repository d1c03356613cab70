//! Starting and stopping the servers, each on a fresh directory and a free loopback port.

mod replica_set;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::statement::Consistency;
use tempfile::TempDir;

pub use self::replica_set::ReplicaSet;
use self::replica_set::Seat;
use crate::client::Client;
use crate::wire::Wire;
use crate::{Options, System};

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65_534;
/// Each gets about the 4 GiB that Barrow has by default.
const POSTGRES_SETTINGS: [&str; 6] = [
    "shared_buffers=2GB",
    "work_mem=512MB",
    "maintenance_work_mem=512MB",
    "max_wal_size=16GB",
    "checkpoint_timeout=1h",
    "unix_socket_directories=",
];
const JVM_FLAGS: &str = "-Xms3g -Xmx3g -XX:+UseParallelGC -XX:+AlwaysPreTouch -Djdk.attach.allowAttachSelf=true \
    -Dio.netty.tryReflectionSetAccessible=true -Dcassandra-foreground=yes -Dcassandra.skip_wait_for_gossip_to_settle=0";
const JVM_EXPORTS: &str = "java.base/jdk.internal.misc java.base/jdk.internal.ref java.base/jdk.internal.util \
    java.management.rmi/com.sun.jmx.remote.internal.rmi java.rmi/sun.rmi.registry java.rmi/sun.rmi.server java.sql/java.sql";
const JVM_OPENS: &str = "java.lang java.lang.module java.lang.reflect java.io java.nio java.math java.net java.util \
    java.util.concurrent java.util.concurrent.atomic sun.nio.ch jdk.internal.loader jdk.internal.ref \
    jdk.internal.reflect jdk.internal.math jdk.internal.module jdk.internal.util.jar";

#[derive(Clone, Copy, PartialEq)]
pub enum Cores {
    /// The server on one core, and this process on the other.
    OneEach,
    Both,
}

pub struct Server {
    pub system: System,
    command: Command,
    process: Child,
    directory: TempDir,
    host: String,
    port: u16,
    /// Cassandra's.
    session: Option<Arc<Session>>,
    nodetool: Vec<String>,
}

fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub fn succeed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Moves this process, and so whatever it starts next, to these cores.
pub fn run_on(cores: &str) -> Result<()> {
    succeed(Command::new("taskset").args([
        "--all-tasks",
        "--cpu-list",
        "--pid",
        cores,
        &std::process::id().to_string(),
    ]))
    .map(drop)
}

fn unprivileged(command: &mut Command) -> &mut Command {
    if geteuid().is_root() { command.uid(NOBODY).gid(NOBODY) } else { command }
}

fn jvm_arguments(jars: &Path) -> Vec<String> {
    let exports = JVM_EXPORTS
        .split_whitespace()
        .map(|package| format!("--add-exports={package}=ALL-UNNAMED"));
    let opens = JVM_OPENS
        .split_whitespace()
        .map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
    let rest = [
        "--add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED".into(),
        concat!("-Dlogback.configurationFile=", env!("CARGO_MANIFEST_DIR"), "/peers/logback.xml")
            .into(),
        "-cp".into(),
        format!("{}/*", jars.display()),
    ];
    exports.chain(opens).chain(rest).collect()
}

fn spawn(command: &mut Command, directory: &Path) -> Result<Child> {
    let log = File::create(directory.join("log"))?;
    Ok(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?)
}

impl Server {
    /// `settings` are Barrow's `name=value`, or lines for Cassandra's YAML.
    pub async fn start(
        options: &Options,
        system: System,
        cores: Cores,
        settings: &[&str],
    ) -> Result<Self> {
        Self::start_in(Seat::alone()?, options, system, cores, settings).await
    }

    async fn start_in(
        Seat { host, port, storage_port, arguments }: Seat,
        options: &Options,
        system: System,
        cores: Cores,
        settings: &[&str],
    ) -> Result<Self> {
        let directory = tempfile::Builder::new().prefix("barrow-bench-").tempdir()?;
        let (root, data) = (directory.path().display(), directory.path().join("data"));
        let (mut command, mut nodetool) = (Command::new("taskset"), Vec::new());
        command
            .args(["--cpu-list", if cores == Cores::Both { "0,1" } else { "0" }])
            .current_dir(directory.path());
        match system {
            System::Barrow => {
                command
                    .arg(&options.barrow)
                    .args(["serve", "--listen", &format!("127.0.0.1:{port}"), "--data"])
                    .arg(data)
                    .args(arguments);
                command.args(
                    ["tombstone_failure_threshold=off"]
                        .iter()
                        .chain(settings)
                        .flat_map(|setting| ["--set", setting]),
                );
            }
            System::Postgres => {
                let bin = options.peers.join("conda/bin");
                std::os::unix::fs::chown(
                    directory.path(),
                    geteuid().is_root().then_some(NOBODY),
                    None,
                )?;
                succeed(unprivileged(
                    Command::new(bin.join("initdb"))
                        .args(["--username=bench", "--locale=C", "--encoding=UTF8"])
                        .arg(&data),
                ))?;
                unprivileged(
                    command
                        .arg(bin.join("postgres"))
                        .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-D"])
                        .arg(data),
                );
                command.args(POSTGRES_SETTINGS.iter().flat_map(|setting| ["-c", setting]));
            }
            _ => {
                let yaml =
                    include_str!("../../peers/cassandra.yaml").replace("@PORT@", &port.to_string());
                fs::write(
                    directory.path().join("cassandra.yaml"),
                    yaml.replace("@STORAGE_PORT@", &storage_port.to_string())
                        .replace("_address: 127.0.0.1", &format!("_address: {host}"))
                        + &settings.join("\n"),
                )?;
                let (jars, jmx_port) = (options.peers.join("cassandra"), free_port()?);
                command
                    .arg("java")
                    .args(JVM_FLAGS.split_whitespace())
                    .args(arguments)
                    .args(jvm_arguments(&jars))
                    .args([
                        &format!("-javaagent:{}", jars.join("jamm-0.4.0.jar").display()),
                        &format!("-Dcassandra.config=file://{root}/cassandra.yaml"),
                        &format!("-Dcassandra.storagedir={root}"),
                        &format!("-Dcassandra.jmx.local.port={jmx_port}"),
                        "org.apache.cassandra.service.CassandraDaemon",
                    ]);
                nodetool = jvm_arguments(&jars);
                nodetool.extend([
                    "org.apache.cassandra.tools.NodeTool".into(),
                    "-p".into(),
                    jmx_port.to_string(),
                ]);
            }
        }
        let process = spawn(&mut command, directory.path())?;
        let mut server =
            Self { system, command, process, directory, host, port, session: None, nodetool };
        server.wait_until_ready().await?;
        run_on(if cores == Cores::Both { "0,1" } else { "1" })?;
        Ok(server)
    }

    /// Any command of Barrow's that listens.
    pub async fn start_barrow(
        options: &Options,
        cores: &str,
        arguments: &[String],
    ) -> Result<Self> {
        let (directory, port) = (tempfile::tempdir()?, free_port()?);
        let mut command = Command::new("taskset");
        command.args(["--cpu-list", cores]).arg(&options.barrow).args(arguments);
        command
            .args(["--set=tombstone_failure_threshold=off", &format!("--listen=127.0.0.1:{port}")]);
        let (system, process) = (System::Barrow, spawn(&mut command, directory.path())?);
        let mut server = Self {
            system,
            command,
            process,
            directory,
            host: "127.0.0.1".into(),
            port,
            session: None,
            nodetool: Vec::new(),
        };
        server.wait_until_ready().await.map(|()| server)
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn stop_and_back_up(&mut self, options: &Options) -> Result<PathBuf> {
        self.shut_down()?;
        let mut command = Command::new(&options.barrow);
        command.args(["run", "--data=data", "-c", "BACKUP TO 'backup'"]);
        succeed(command.current_dir(&self.directory)).map(|_| self.directory.path().join("backup"))
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        while self.try_connect().await.is_err() {
            if self.process.try_wait()?.is_some() {
                bail!(
                    "it did not start:\n{}",
                    fs::read_to_string(self.directory.path().join("log"))?
                );
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn try_connect(&mut self) -> Result<()> {
        if self.command.get_args().any(|argument| argument == "worker") {
            return Ok(std::net::TcpStream::connect(self.address()).map(drop)?);
        } else if self.system != System::Cassandra {
            return Wire::connect(self.port).await.map(drop);
        }
        self.open_session(Consistency::One).await
    }

    async fn open_session(&mut self, consistency: Consistency) -> Result<()> {
        let profile =
            ExecutionProfile::builder().consistency(consistency).request_timeout(None).build();
        let builder = SessionBuilder::new()
            .known_node(self.address())
            .keepalive_timeout(Duration::from_secs(300));
        let session =
            builder.default_execution_profile_handle(profile.into_handle()).build().await?;
        let keyspace = "CREATE KEYSPACE IF NOT EXISTS bench WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";
        session.query_unpaged(keyspace, ()).await?;
        session.use_keyspace("bench", false).await?;
        self.session = Some(Arc::new(session));
        Ok(())
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(match &self.session {
            Some(session) => Client::Cql(session.clone()),
            None => Client::Wire(Wire::connect(self.port).await?),
        })
    }

    /// Empties its caches, though not the operating system's.
    pub async fn restart(&mut self) -> Result<()> {
        self.shut_down()?;
        self.process = self.command.spawn()?;
        self.wait_until_ready().await
    }

    pub fn shut_down(&mut self) -> Result<()> {
        self.stop(Signal::INT)
    }

    fn stop(&mut self, signal: Signal) -> Result<()> {
        if self.process.try_wait()?.is_none() {
            kill_process(Pid::from_child(&self.process), signal)?;
            self.process.wait()?;
        }
        Ok(())
    }

    async fn maintain(&self, barrow: &str, postgres: &[&str], nodetool: &[&str]) -> Result<()> {
        let mut client = self.connect().await?;
        match self.system {
            System::Barrow => drop(client.run(barrow).await?),
            System::Postgres => {
                for sql in postgres {
                    client.run(sql).await?;
                }
            }
            _ => {
                for command in nodetool {
                    succeed(Command::new("java").args(&self.nodetool).args([command, "bench"]))?;
                }
            }
        }
        self.wait_until_idle().await
    }

    /// Writes what is in memory to its place on disk.
    pub async fn flush(&self) -> Result<()> {
        self.maintain("FLUSH", &["CHECKPOINT"], &["flush"]).await
    }

    /// The system's own remedy for deleted rows.
    pub async fn compact(&self) -> Result<()> {
        self.maintain("COMPACT", &["VACUUM ANALYZE", "CHECKPOINT"], &["flush", "compact"]).await
    }

    fn proc_file(&self, name: &str) -> Result<String> {
        Ok(fs::read_to_string(format!("/proc/{}/{name}", self.process.id()))?)
    }

    /// Waits for background work to end.
    pub async fn wait_until_idle(&self) -> Result<()> {
        let ticks = || {
            anyhow::Ok(
                self.proc_file("stat")?
                    .split(' ')
                    .skip(13)
                    .take(2)
                    .filter_map(|ticks| ticks.parse::<u64>().ok())
                    .sum::<u64>(),
            )
        };
        let start = Instant::now();
        loop {
            let before = ticks()?;
            tokio::time::sleep(Duration::from_millis(300)).await;
            if ticks()? - before <= 2 || start.elapsed() > Duration::from_secs(120) {
                return Ok(());
            }
        }
    }

    pub fn peak_memory_bytes(&self) -> Result<f64> {
        let status = self.proc_file("status")?;
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        Ok(kibibytes.unwrap_or_default().parse::<f64>()? * 1024.0)
    }

    /// All that it has sent to the disk, its log included.
    pub fn written_bytes(&self) -> Result<f64> {
        let io = self.proc_file("io")?;
        let bytes = io.lines().find_map(|line| line.strip_prefix("write_bytes: "));
        Ok(bytes.unwrap_or_default().parse()?)
    }

    /// The size of its tables' files. Barrow's log is in it, and Cassandra's is not.
    pub fn disk_bytes(&self) -> Result<f64> {
        let tables: PathBuf = self.directory.path().join(if self.system == System::Cassandra {
            "data/bench"
        } else {
            "data"
        });
        // `du` fails if a file goes while it counts, but still prints the total of the others.
        let usage = Command::new("du").args(["--summarize", "--bytes"]).arg(tables).output()?;
        Ok(String::from_utf8(usage.stdout)?.split('\t').next().unwrap_or_default().parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGQUIT has PostgreSQL end its children too.
        let _ =
            self.stop(if self.system == System::Postgres { Signal::QUIT } else { Signal::KILL });
    }
}
