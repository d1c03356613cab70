//! Settings: of the server, which a session starts from, and of the session.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use barrow_engine::replication::{self, Consistency};
use barrow_engine::{DEFAULT_KEYSPACE, Options, Threshold};

use crate::error::{Error, Report, Result, code};
use crate::limits::{DEFAULT_MAX_CONNECTIONS, STATEMENT_MEMORY_BYTES_MIN};
use crate::value::parse_boolean;

pub(crate) const WARN_THRESHOLD: &str = "tombstone_warn_threshold";
pub(crate) const FAILURE_THRESHOLD: &str = "tombstone_failure_threshold";
pub(crate) const DEFAULT_WARN_THRESHOLD: Threshold = Threshold::Count(1000);
pub(crate) const DEFAULT_FAILURE_THRESHOLD: Threshold = Threshold::Count(100_000);
pub(crate) const ISOLATION: &str = "transaction_isolation";
pub(crate) const DEFAULT_ISOLATION: &str = "default_transaction_isolation";
pub(crate) const READ_ONLY: &str = "transaction_read_only";
pub(crate) const DEFAULT_READ_ONLY: &str = "default_transaction_read_only";
/// As in PostgreSQL, asking for the weaker gives the stronger.
const ISOLATION_LEVELS: &[&str] = &["read committed", "read uncommitted"];
const MESSAGE_LEVELS: [&str; 10] = [
    "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "notice", "warning", "error",
];
const TIME_UNITS: [(&str, f64); 7] = [
    ("us", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("min", 60.0),
    ("h", 3600.0),
    ("d", 86400.0),
    ("", 1e-3),
];
const TIMEOUT_MAX: Duration = Duration::from_millis(i32::MAX as u64);
const MEMORY_LIMIT: &str = "memory_limit";
const MAX_CONNECTIONS: &str = "max_connections";
const HINTED_HANDOFF: &str = "hinted_handoff";
const HINT_WINDOW: &str = "max_hint_window_seconds";
const REPAIR_INTERVAL: &str = "repair_interval_seconds";
/// Those that no session can change.
const SERVER_SETTINGS: [&str; 5] =
    [MEMORY_LIMIT, MAX_CONNECTIONS, HINTED_HANDOFF, HINT_WINDOW, REPAIR_INTERVAL];
const MEMORY_LIMIT_BYTES_MIN: usize = 16 << 20;
/// A longer one is cut, as in PostgreSQL, since the client is sent it back.
const APPLICATION_NAME_BYTES_MAX: usize = 255;
const SIZE_UNITS: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

/// Settings that clients ask about or set, each with its value and then other spellings that mean it.
pub(crate) const FIXED_SETTINGS: &[(&str, &[&str])] = &[
    ("server_version", &["15.0"]),
    ("server_version_num", &["150000"]),
    ("server_encoding", &["UTF8"]),
    ("client_encoding", &["UTF8", "UTF-8", "'utf-8'", "unicode", "SQL_ASCII"]),
    ("DateStyle", &["ISO, YMD", "ISO", "ISO, MDY", "ISO, DMY"]),
    ("IntervalStyle", &["postgres"]),
    ("TimeZone", &["UTC", "Etc/UTC", "GMT", "+00:00", "0"]),
    ("integer_datetimes", &["on"]),
    ("standard_conforming_strings", &["on"]),
    ("in_hot_standby", &["off"]),
    ("bytea_output", &["hex"]),
    ("lc_collate", &["C"]),
    ("jit", &["off"]),
    ("max_identifier_length", &["255"]),
    ("max_index_keys", &["1600"]),
    ("password_encryption", &["scram-sha-256"]),
    (ISOLATION, ISOLATION_LEVELS),
    (DEFAULT_ISOLATION, ISOLATION_LEVELS),
    // Scripts from pg_dump begin by setting these.
    ("lock_timeout", &["0"]),
    ("idle_in_transaction_session_timeout", &["0"]),
    ("transaction_timeout", &["0"]),
    ("check_function_bodies", &["off", "false"]),
    ("xmloption", &["content"]),
    ("row_security", &["off"]),
    ("default_tablespace", &[""]),
];

const CHANGEABLE_SETTINGS: [&str; 13] = [
    "application_name",
    "client_min_messages",
    "consistency",
    "enable_direct_path",
    "extra_float_digits",
    "null_writes",
    "search_path",
    "statement_timeout",
    "synchronous_commit",
    READ_ONLY,
    DEFAULT_READ_ONLY,
    FAILURE_THRESHOLD,
    WARN_THRESHOLD,
];

/// What `SET` and `set_config` ask for.
#[derive(Clone, Debug)]
pub(crate) struct SettingChange {
    pub name: String,
    /// Without one, back to the default.
    pub value: Option<String>,
    /// Whether it ends with the transaction.
    pub is_local: bool,
}

/// How to open a database.
#[derive(Clone, Default)]
pub struct Config {
    pub engine: Options,
    #[doc(hidden)]
    pub replicas: replication::Settings,
    pub(crate) defaults: Settings,
    max_connections: Option<NonZeroUsize>,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` leaves it to the next level: from the session to the table, then to the server.
    pub warn_threshold: Option<Threshold>,
    pub failure_threshold: Option<Threshold>,
    pub synchronous_commit: bool,
    pub consistency: Consistency,
    pub skip_nulls: bool,
    pub direct_path: bool,
    pub search_path: Arc<[String]>,
    pub statement_timeout: Option<Duration>,
    /// Of the open transaction.
    pub read_only: Option<bool>,
    pub default_read_only: bool,
    pub application_name: Arc<str>,
    least_message: &'static str,
    /// What `RESET` goes back to, if the client chose any as it connected.
    initial: Option<Arc<Settings>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            warn_threshold: None,
            failure_threshold: None,
            synchronous_commit: true,
            consistency: Consistency::default(),
            skip_nulls: false,
            direct_path: true,
            search_path: [DEFAULT_KEYSPACE.to_owned()].into(),
            statement_timeout: None,
            read_only: None,
            default_read_only: false,
            application_name: "".into(),
            least_message: "notice",
            initial: None,
        }
    }
}

pub(crate) fn invalid_value(name: &str, value: &str, expected: &str) -> Error {
    Error::new(code::INVALID_PARAMETER, format!("invalid value for {name}: \"{value}\""))
        .with_hint(format!("It takes {expected}."))
}

pub(crate) fn threshold(name: &str, value: &str) -> Result<Threshold> {
    match value.trim() {
        off if off.eq_ignore_ascii_case("off") => Ok(Threshold::Off),
        count => count
            .parse()
            .map(Threshold::Count)
            .map_err(|_| invalid_value(name, value, "a whole number, or off")),
    }
}

pub(crate) fn switch(name: &str, value: &str) -> Result<bool> {
    parse_boolean(value.trim()).ok_or_else(|| invalid_value(name, value, "on or off"))
}

fn timeout(name: &str, value: &str) -> Result<Option<Duration>> {
    let timeout = TIME_UNITS.iter().find_map(|(unit, seconds)| {
        let count: f64 = value.trim().strip_suffix(unit)?.trim().parse().ok()?;
        Duration::try_from_secs_f64(count * seconds).ok().filter(|timeout| *timeout <= TIMEOUT_MAX)
    });
    let invalid = || invalid_value(name, value, "milliseconds, or a time such as '30s'; 0 is none");
    Ok(Some(timeout.ok_or_else(invalid)?).filter(|timeout| !timeout.is_zero()))
}

/// In the largest unit that it is a whole number of.
fn timeout_text(timeout: Duration) -> String {
    let units =
        TIME_UNITS.iter().rev().skip(1).map(|(unit, seconds)| (unit, (seconds * 1e6) as u128));
    let mut whole = units.filter(|(_, micros)| timeout.as_micros().is_multiple_of(*micros));
    let (unit, micros) = whole.next().expect("every time is a number of microseconds");
    format!("{}{unit}", timeout.as_micros() / micros)
}

fn memory_limit(value: &str) -> Result<usize> {
    let size = value.trim().to_ascii_uppercase();
    let size = size.strip_suffix("IB").or(size.strip_suffix('B')).unwrap_or(&size);
    let bytes = SIZE_UNITS.iter().find_map(|(unit, shift)| {
        size.strip_suffix(unit)?.trim().parse::<usize>().ok()?.checked_mul(1 << shift)
    });
    bytes.filter(|bytes| *bytes >= MEMORY_LIMIT_BYTES_MIN).ok_or_else(|| {
        invalid_value(MEMORY_LIMIT, value, "a size of at least 16MiB, such as 512MiB or 4GiB")
    })
}

fn unknown_setting(name: &str) -> Error {
    Error::new(code::UNKNOWN_OBJECT, format!("unknown setting \"{name}\""))
        .with_hint("SHOW ALL lists the settings.")
}

fn fixed_setting(name: &str) -> Option<&'static [&'static str]> {
    FIXED_SETTINGS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .map(|(_, spellings)| *spellings)
}

impl Config {
    /// Sets one of the server's settings, such as `memory_limit`, or the default of a session's.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let name = &name.trim().to_ascii_lowercase();
        let seconds = || {
            value
                .trim()
                .parse()
                .map_err(|_| invalid_value(name, value, "a whole number of seconds"))
        };
        match name.as_str() {
            MEMORY_LIMIT => self.engine.memory_limit_bytes = memory_limit(value)?,
            MAX_CONNECTIONS => {
                let invalid = |_| invalid_value(name, value, "a whole number above 0");
                self.max_connections = Some(value.trim().parse().map_err(invalid)?)
            }
            HINTED_HANDOFF => self.replicas.hinted_handoff = switch(name, value)?,
            HINT_WINDOW => self.replicas.max_hint_window_seconds = seconds()?,
            REPAIR_INTERVAL => self.replicas.repair_interval_seconds = seconds()?,
            _ => self.defaults.set(name, value)?,
        }
        Ok(())
    }

    #[doc(hidden)]
    pub fn max_connections(&self) -> usize {
        self.max_connections.map_or(DEFAULT_MAX_CONNECTIONS, NonZeroUsize::get)
    }

    pub(crate) fn statement_memory_bytes(&self) -> usize {
        self.engine.query_memory_bytes().max(STATEMENT_MEMORY_BYTES_MIN)
    }

    /// What a session starts with. The server's thresholds rank below a table's, so they stay out.
    pub(crate) fn session_settings(&self) -> Settings {
        Settings { warn_threshold: None, failure_threshold: None, ..self.defaults.clone() }
    }

    pub(crate) fn show(&self, session: &Settings, name: &str) -> Result<String> {
        let on_off = |on| if on { "on" } else { "off" }.to_owned();
        let server = &self.defaults;
        Ok(match name {
            WARN_THRESHOLD => session
                .warn_threshold
                .or(server.warn_threshold)
                .unwrap_or(DEFAULT_WARN_THRESHOLD)
                .to_string(),
            FAILURE_THRESHOLD => session
                .failure_threshold
                .or(server.failure_threshold)
                .unwrap_or(DEFAULT_FAILURE_THRESHOLD)
                .to_string(),
            "synchronous_commit" => on_off(session.synchronous_commit),
            "enable_direct_path" => on_off(session.direct_path),
            "null_writes" => if session.skip_nulls { "skip" } else { "tombstone" }.into(),
            "search_path" => session.search_path.join(", "),
            "application_name" => session.application_name.to_string(),
            "client_min_messages" => session.least_message.into(),
            "statement_timeout" => session.statement_timeout.map_or("0".into(), timeout_text),
            READ_ONLY => on_off(session.is_read_only()),
            DEFAULT_READ_ONLY => on_off(session.default_read_only),
            "extra_float_digits" => "1".into(),
            "consistency" => session.consistency.name().into(),
            HINTED_HANDOFF => on_off(self.replicas.hinted_handoff),
            HINT_WINDOW => self.replicas.max_hint_window_seconds.to_string(),
            REPAIR_INTERVAL => self.replicas.repair_interval_seconds.to_string(),
            MAX_CONNECTIONS => self.max_connections().to_string(),
            MEMORY_LIMIT => format!("{}MiB", self.engine.memory_limit_bytes >> 20),
            _ => fixed_setting(name).ok_or_else(|| unknown_setting(name))?[0].into(),
        })
    }

    pub(crate) fn setting_names() -> impl Iterator<Item = &'static str> {
        CHANGEABLE_SETTINGS
            .into_iter()
            .chain(SERVER_SETTINGS)
            .chain(FIXED_SETTINGS.iter().map(|(name, _)| *name))
    }
}

impl Settings {
    /// `name` is in lower case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        match name {
            WARN_THRESHOLD => self.warn_threshold = Some(threshold(name, value)?),
            FAILURE_THRESHOLD => self.failure_threshold = Some(threshold(name, value)?),
            "synchronous_commit" => self.synchronous_commit = switch(name, value)?,
            "enable_direct_path" => self.direct_path = switch(name, value)?,
            "null_writes" => {
                self.skip_nulls = match value.trim().to_ascii_lowercase().as_str() {
                    "skip" => true,
                    "tombstone" => false,
                    _ => return Err(invalid_value(name, value, "tombstone or skip")),
                };
            }
            "search_path" => {
                self.search_path = value
                    .split(',')
                    .map(|keyspace| keyspace.trim().trim_matches('"').into())
                    .collect()
            }
            "application_name" => {
                self.application_name =
                    value[..value.floor_char_boundary(APPLICATION_NAME_BYTES_MAX)].into()
            }
            "statement_timeout" => self.statement_timeout = timeout(name, value)?,
            READ_ONLY => self.read_only = Some(switch(name, value)?),
            DEFAULT_READ_ONLY => self.default_read_only = switch(name, value)?,
            "client_min_messages" => {
                let level = MESSAGE_LEVELS
                    .into_iter()
                    .find(|level| level.eq_ignore_ascii_case(value.trim()));
                self.least_message =
                    level.ok_or_else(|| invalid_value(name, value, "notice, warning or error"))?;
            }
            // Every value above zero asks for the shortest exact digits, which is what Barrow writes.
            "extra_float_digits" if matches!(value.trim(), "1" | "2" | "3") => {}
            "extra_float_digits" => return Err(invalid_value(name, value, "1, 2 or 3")),
            "consistency" => {
                let level = Consistency::ALL
                    .into_iter()
                    .find(|level| level.name().eq_ignore_ascii_case(value.trim()));
                self.consistency =
                    level.ok_or_else(|| invalid_value(name, value, "one, quorum or all"))?;
            }
            _ if SERVER_SETTINGS.contains(&name) => {
                let problem = format!("{name} cannot be changed while the database is open");
                return Err(Error::new(code::FIXED_SETTING, problem)
                    .with_hint(format!("Start with --set {name}=VALUE.")));
            }
            _ => {
                let spellings = fixed_setting(name).ok_or_else(|| unknown_setting(name))?;
                if !spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(value.trim())) {
                    return Err(Error::unsupported(
                        format_args!("{name} \"{value}\""),
                        format!("It is always {}.", spellings[0]),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Sets a value that `RESET` comes back to.
    pub fn set_initial(&mut self, name: &str, value: &str) -> Result<()> {
        self.set(name, value)?;
        self.initial = Some(Arc::new(Self { initial: None, ..self.clone() }));
        Ok(())
    }

    /// What `RESET ALL` gives.
    pub fn initial(&self, config: &Config) -> Self {
        let initial = self.initial.as_deref().cloned().unwrap_or_else(|| config.session_settings());
        Self { initial: self.initial.clone(), read_only: self.read_only, ..initial }
    }

    pub fn reset(&mut self, name: &str, config: &Config) -> Result<()> {
        let initial = self.initial(config);
        match name {
            WARN_THRESHOLD => self.warn_threshold = initial.warn_threshold,
            FAILURE_THRESHOLD => self.failure_threshold = initial.failure_threshold,
            READ_ONLY => self.read_only = None,
            _ => self.set(name, &config.show(&initial, name)?)?,
        }
        Ok(())
    }

    pub fn apply(&mut self, change: &SettingChange, config: &Config) -> Result<()> {
        match &change.value {
            Some(value) => self.set(&change.name, value),
            None => self.reset(&change.name, config),
        }
    }

    #[inline]
    pub fn is_read_only(&self) -> bool {
        self.read_only.unwrap_or(self.default_read_only)
    }

    /// Whether `client_min_messages` lets it through.
    pub fn shows(&self, report: &Report) -> bool {
        let rank =
            |level: &str| MESSAGE_LEVELS.iter().position(|known| known.eq_ignore_ascii_case(level));
        rank(report.severity()) >= rank(self.least_message)
    }
}
