//! The `barrow` command.

mod allocator;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use barrow_server::{Format, ScriptSource, ServeOptions, WorkerOptions, explain_error};
use barrow_sql::{Config, THREAD_STACK_BYTES};
use clap::{Args, Parser, Subcommand};

/// A wide-column database whose deletes are cheap to read past and easy to see.
#[derive(Parser)]
#[command(name = "barrow", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve Postgres clients.
    Serve {
        #[command(flatten)]
        options: ServeOptions,
        #[command(flatten)]
        settings: Settings,
    },
    /// Run scripts, or standard input, without a server. Stops at the first error.
    Run {
        /// The data directory. Without it, the database is temporary.
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
        /// Only read the data, which may then be a backup's URL or in use by a server.
        #[arg(long, requires = "data")]
        read_only: bool,
        #[arg(long, value_enum, default_value = "table")]
        format: Format,
        /// Statements to run, after any files.
        #[arg(short, long = "command", value_name = "SQL", allow_hyphen_values = true)]
        commands: Vec<String>,
        /// Scripts to run in order; - is standard input.
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Print what a table stores, tombstones included, as sstabledump JSON. Works beside a server.
    Dump {
        #[arg(long, value_name = "DIR|URL")]
        data: PathBuf,
        /// Print one line for each partition, and no array around them.
        #[arg(short, long)]
        lines: bool,
        /// With its keyspace, if several have a table of that name.
        table: String,
    },
    /// Load sstabledump JSON into an existing table, in one commit.
    Load {
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        table: String,
        /// Arrays or JSON Lines; - is standard input.
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Print one HTML page on the tombstones of every table. Works beside a server.
    Report {
        #[arg(long, value_name = "DIR|URL")]
        data: PathBuf,
    },
    /// Copy a backup to a new data directory, and check the copy.
    Restore {
        /// A directory that is new or empty.
        #[arg(long, value_name = "DIR")]
        data: PathBuf,
        /// A directory, or s3://bucket/prefix.
        backup: PathBuf,
    },
    /// Check every checksum and invariant, and name any damaged file. Works beside a server.
    Verify {
        #[arg(long, value_name = "DIR|URL")]
        data: PathBuf,
    },
    /// Run parts of queries for a server that was started with --workers.
    Worker {
        #[command(flatten)]
        options: WorkerOptions,
        #[command(flatten)]
        settings: Settings,
    },
}

#[derive(Args)]
struct Settings {
    /// A setting, such as tombstone_warn_threshold=500 or memory_limit=1GiB.
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// A TOML file of settings, which --set overrides.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Settings {
    fn read(&self) -> anyhow::Result<Config> {
        let mut config = Config::default();
        if let Some(path) = &self.config {
            let mut read_file = || {
                std::fs::read_to_string(path)?.parse::<toml::Table>()?.iter().try_for_each(
                    |(name, value)| {
                        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                        config.set(name, &text).map_err(explain_error)
                    },
                )
            };
            read_file().with_context(|| path.display().to_string())?;
        }
        for assignment in &self.set {
            let Some((name, value)) = assignment.split_once('=') else {
                bail!("--set takes NAME=VALUE, not \"{assignment}\"")
            };
            config.set(name, value).map_err(explain_error)?;
        }
        allocator::fit_to(config.engine.memory_limit_bytes);
        Ok(config)
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve { options, settings } => {
            barrow_server::serve(&options, settings.read()?).map(|()| ExitCode::SUCCESS)
        }
        Command::Worker { options, settings } => {
            barrow_server::work(&options, settings.read()?).map(|()| ExitCode::SUCCESS)
        }
        Command::Report { data } => barrow_server::report(&data).map(|()| ExitCode::SUCCESS),
        Command::Restore { data, backup } => {
            barrow_server::restore(&backup, &data).map(|()| ExitCode::SUCCESS)
        }
        Command::Verify { data } => barrow_server::verify(&data).map(|()| ExitCode::SUCCESS),
        Command::Dump { data, lines, table } => {
            barrow_server::dump(&data, &table, lines).map(|()| ExitCode::SUCCESS)
        }
        Command::Load { data, table, files } => {
            barrow_server::load(&data, &table, &files).map(|()| ExitCode::SUCCESS)
        }
        Command::Run { data, read_only, format, commands, files, settings } => {
            let files = files.into_iter().map(|path| {
                if path.as_os_str() == "-" { ScriptSource::Stdin } else { ScriptSource::File(path) }
            });
            let mut sources: Vec<_> =
                files.chain(commands.into_iter().map(ScriptSource::Text)).collect();
            sources.extend(sources.is_empty().then_some(ScriptSource::Stdin));
            let mut config = settings.read()?;
            config.engine.read_only = read_only;
            barrow_server::run(data.as_deref(), config, format, &sources)
        }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let thread = std::thread::Builder::new().stack_size(THREAD_STACK_BYTES).spawn(|| run(command));
    match thread
        .map_err(anyhow::Error::from)
        .and_then(|thread| thread.join().unwrap_or(Ok(ExitCode::FAILURE)))
    {
        Ok(code) => code,
        Err(error) => {
            eprintln!("barrow: {error:#}");
            ExitCode::FAILURE
        }
    }
}
