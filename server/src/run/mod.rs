//! `barrow run`.

mod print;

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use barrow_sql::{
    Config, Database, Error, Position, Report, Response, Script, ScriptStatement, Session, code,
};

pub use self::print::Format;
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
    };
    let mut succeeded = true;
    for source in sources {
        succeeded = succeeded && runner.run_source(source)?;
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
                (path.display().to_string(), Box::new(BufReader::new(file)))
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
            let mut response = match prepared.is_copy() {
                true => self.copy(&prepared, script, copies_stdin)?,
                false => self.session.run(&prepared, &[])?,
            };
            self.format.print(&mut response, &mut self.out)?;
            self.out.flush().map_err(Stop::Output)?;
            response
                .notices()
                .iter()
                .for_each(|notice| print_report(name, text.locate(None), notice));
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
        if from_stdin {
            let mut stdin = BufReader::with_capacity(1 << 20, io::stdin().lock());
            while let piece @ [_, ..] = stdin.fill_buf().map_err(Stop::Input)? {
                copy.write(piece)?;
                let used = piece.len();
                stdin.consume(used);
            }
        } else {
            let rest = script.rest_of_line().trim();
            if !rest.is_empty() && !rest.starts_with("--") {
                return Err(Error::new(
                    code::SYNTAX,
                    "COPY must end its line, since its data follows",
                )
                .into());
            }
            while let Some(line) = script.next_copy_line().map_err(Stop::Input)? {
                copy.write(line.as_bytes())?;
            }
        }
        Ok(self.session.finish_copy(copy)?)
    }
}
