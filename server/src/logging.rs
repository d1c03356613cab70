//! The log, on standard error.

use std::collections::HashMap;
use std::fmt;
use std::io::IsTerminal;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{self, Writer};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

const PERIOD: Duration = Duration::from_secs(10);
const LINES_PER_PERIOD_MAX: u64 = 5;
/// The field of the line that says how many others were left out.
const SUPPRESSED: &str = "suppressed";

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    /// One object on each line.
    Json,
}

pub(crate) fn to_stderr(targets: &[&'static str], format: LogFormat) {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => {
            let fields = format::debug_fn(write_field).delimited(" ");
            lines.with_ansi(std::io::stderr().is_terminal()).fmt_fields(fields).boxed()
        }
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let targets = targets.iter().chain([&module_path!()]);
    let filter = Targets::new().with_targets(targets.map(|target| (*target, Level::INFO)));
    let repeats = Repeats::default();
    tracing_subscriber::registry().with(lines).with(repeats.clone()).with(filter).init();
    // Only the place: the message may hold a key or a value.
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("panicked at {place}");
    }));
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(PERIOD);
            repeats.end_period();
        }
    });
}

/// A name may hold a line break, which must not start a line of the log.
fn write_field(writer: &mut Writer, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|character| match character.is_control() {
        true => write!(writer, "{}", character.escape_default()),
        false => writer.write_char(character),
    })
}

/// Keeps a query that warns a hundred thousand times a second from filling the log, and from
/// hiding the warnings of other tables.
#[derive(Clone, Default)]
struct Repeats(Arc<Mutex<HashMap<Subject, Repeated>>>);

/// A place in the code, and the table that it speaks of.
#[derive(PartialEq, Eq, Hash)]
struct Subject(Identifier, String);

struct Repeated {
    first_message: String,
    count: u64,
}

/// The values of these fields, run together.
fn text_of(event: &Event, names: &[&str]) -> String {
    let mut text = String::new();
    event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
        if names.contains(&field.name()) {
            text += &format!("{value:?}");
        }
    });
    text
}

impl Repeats {
    fn end_period(&self) {
        let ended = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        for Repeated { first_message, count } in ended.into_values() {
            if let Some(suppressed @ 1..) = count.checked_sub(LINES_PER_PERIOD_MAX) {
                tracing::warn!(
                    { SUPPRESSED } = suppressed,
                    "{suppressed} more lines like this were left out: {first_message}"
                );
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event, _: Context<S>) -> bool {
        let metadata = event.metadata();
        if *metadata.level() > Level::WARN || metadata.fields().field(SUPPRESSED).is_some() {
            return true;
        }
        let subject = Subject(metadata.callsite(), text_of(event, &["keyspace", "table"]));
        let mut subjects = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let first = || Repeated { first_message: text_of(event, &["message"]), count: 0 };
        let repeated = subjects.entry(subject).or_insert_with(first);
        repeated.count += 1;
        repeated.count <= LINES_PER_PERIOD_MAX
    }
}
