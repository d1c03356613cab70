//! `barrow run`.

mod print;
mod progress;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use barrow_sql::{
    Config, Database, Error, Position, Report, Response, Script, ScriptStatement, Session,
    TransactionState, code,
};
use indicatif::ProgressBar;

pub use self::print::Format;
pub(crate) use self::print::visible;
use self::progress::Watched;
use crate::explain_error;

pub enum ScriptSource {
    File(PathBuf),
    Stdin,
    Text(String),
}

enum Stop {
    Statement(Error),
    Input(io::Error),
    Output(io::Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Statement(error)
    }
}

struct Runner {
    session: Session,
    format: Format,
    out: BufWriter<io::StdoutLock<'static>>,
    /// Whether standard input is free to be the data of a `COPY`.
    stdin_is_free: bool,
    /// Of the script that is running.
    bar: ProgressBar,
}

pub fn run(
    data: Option<&Path>,
    mut config: Config,
    format: Format,
    sources: &[ScriptSource],
) -> anyhow::Result<ExitCode> {
    // Tombstone warnings are printed with their statements, so only the engine logs.
    crate::logging::to_stderr(&["barrow_engine"], Default::default());
    let database = match data {
        Some(path) => Database::open_with(path, config),
        None => config.set("synchronous_commit", "off").and_then(|()| Database::temporary(config)),
    };
    let database = database.map_err(explain_error)?;
    let stdin_is_free = !sources.iter().any(|source| matches!(source, ScriptSource::Stdin));
    let mut runner = Runner {
        session: database.session(),
        format,
        out: BufWriter::new(io::stdout().lock()),
        stdin_is_free,
        bar: ProgressBar::hidden(),
    };
    let mut succeeded = true;
    for source in sources {
        succeeded = succeeded && runner.run_source(source)?;
    }
    if runner.session.transaction_state() != TransactionState::None {
        let rollback = runner.session.execute("ROLLBACK", &[])?;
        eprintln!("barrow: the transaction did not reach a COMMIT, and was rolled back");
        rollback.notices().iter().for_each(|notice| eprintln!("WARNING:  {}", notice.message));
        succeeded = false;
    }
    let tables = database.engine().catalog().tables.len();
    if data.is_none() && tables > 0 {
        eprintln!(
            "NOTICE:  the database was temporary, so its {tables} {} discarded; --data DIR keeps one",
            if tables == 1 { "table was" } else { "tables were" }
        );
    }
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_report(name: &str, Position { line, column }: Position, report: &Report) {
    let code = if report.severity() == "ERROR" {
        format!(" (SQLSTATE {})", report.code)
    } else {
        String::new()
    };
    eprintln!(
        "{name}:{line}:{column}: {}:  {}{code}",
        report.severity(),
        print::visible(&report.message)
    );
    for (label, text) in [("DETAIL", &report.detail), ("HINT", &report.hint)] {
        text.iter().for_each(|text| eprintln!("{label}:  {}", print::visible(text)));
    }
}

impl Runner {
    /// Returns whether every statement succeeded.
    fn run_source(&mut self, source: &ScriptSource) -> anyhow::Result<bool> {
        let (name, input): (String, Box<dyn BufRead>) = match source {
            ScriptSource::File(path) => {
                let file = File::open(path)
                    .with_context(|| format!("could not open {}", path.display()))?;
                let name = path.display().to_string();
                let watched = Watched::file(&name, file);
                self.bar = watched.bar.clone();
                (name, Box::new(BufReader::new(watched)))
            }
            ScriptSource::Stdin => ("stdin".into(), Box::new(io::stdin().lock())),
            ScriptSource::Text(text) => ("-c".into(), Box::new(text.as_bytes())),
        };
        let copies_stdin = self.stdin_is_free && matches!(source, ScriptSource::Text(_));
        let mut script = Script::new(input);
        let unreadable =
            |script: &Script<_>| format!("could not read line {} of {name}", script.line());
        while let Some(statement) = script.next_statement().with_context(|| unreadable(&script))? {
            match self.run_statement(&name, &statement, &mut script, copies_stdin) {
                Ok(()) => {}
                Err(Stop::Statement(error)) => {
                    self.bar.finish_and_clear();
                    self.out.flush()?;
                    print_report(&name, statement.locate(error.position), &error);
                    return Ok(false);
                }
                Err(Stop::Input(error)) => return Err(error).context(unreadable(&script)),
                // As when piped into `head`: stop, with nothing to say.
                Err(Stop::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
                    return Ok(false);
                }
                Err(Stop::Output(error)) => {
                    return Err(error).context("could not write the results");
                }
            }
        }
        self.bar.finish_and_clear();
        anyhow::ensure!(
            !self.session.is_in_batch(),
            "{name} ends in a batch without APPLY BATCH, so none of the batch was applied"
        );
        Ok(true)
    }

    fn run_statement(
        &mut self,
        name: &str,
        text: &ScriptStatement,
        script: &mut Script<impl BufRead>,
        copies_stdin: bool,
    ) -> Result<(), Stop> {
        for statement in self.session.parse(&text.text)? {
            let prepared = self.session.prepare_statement(statement, &[])?;
            let mut response = match prepared.copies_from_client() || prepared.copies_from_file() {
                true => self.copy(&prepared, script, copies_stdin)?,
                false => self.session.run(&prepared, &[])?,
            };
            let Self { session, format, out, bar, .. } = self;
            bar.suspend(|| {
                match prepared.copy_out() {
                    Some(copy) => print::copy_out(&copy, &mut response, out)?,
                    None => format.print(&mut response, out)?,
                }
                let notices = response.notices().iter().filter(|notice| session.shows(notice));
                out.flush()
                    .map(|()| {
                        notices.for_each(|notice| print_report(name, text.locate(None), notice))
                    })
                    .map_err(Stop::Output)
            })?;
        }
        Ok(())
    }

    /// As in psql, the data follows the statement in a script, and is standard input with `-c`.
    fn copy(
        &mut self,
        prepared: &barrow_sql::Prepared,
        script: &mut Script<impl BufRead>,
        from_stdin: bool,
    ) -> Result<Response, Stop> {
        let mut copy = self.session.start_copy(prepared)?;
        if let Some(file) = copy.take_file() {
            copy.read_from(Watched::file("COPY", file))?;
        } else if prepared.copies_from_file() {
            // It reads the file itself as it finishes.
        } else if from_stdin && io::stdin().is_terminal() {
            copy.read_from(io::stdin().lock())?;
        } else if from_stdin {
            copy.read_from(Watched::new("COPY", io::stdin().lock(), None))?;
        } else {
            let rest = script.rest_of_line().trim();
            if !rest.is_empty() && !rest.starts_with("--") {
                return Err(Error::new(
                    code::SYNTAX,
                    "COPY must end its line, since its data follows",
                )
                .into());
            }
            copy.start_at_line(script.line() + 1);
            while let Some(line) = script.next_copy_line().map_err(Stop::Input)? {
                copy.write(line.as_bytes())?;
            }
            if script.has_ended() {
                let problem = "the script ends before the \\. that ends the data of this COPY, so it may have been cut short";
                return Err(Error::new(code::BAD_COPY_FORMAT, problem).into());
            }
        }
        Ok(self.session.finish_copy(copy)?)
    }
}
