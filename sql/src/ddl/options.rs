//! The options of keyspaces and tables.

use barrow_engine::TableOptions;

use crate::error::{Error, Report, Result, code};
use crate::settings::{self, FAILURE_THRESHOLD, WARN_THRESHOLD};
use crate::syntax::{Name, Property};
use crate::write::TTL_SECONDS_MAX;

const KEYSPACE_TUNING_OPTIONS: [&str; 2] = ["replication", "durable_writes"];
/// Cassandra's, accepted so that existing schemas load.
const TABLE_TUNING_OPTIONS: [&str; 19] = [
    "additional_write_policy",
    "allow_auto_snapshot",
    "bloom_filter_fp_chance",
    "caching",
    "cdc",
    "compaction",
    "compression",
    "crc_check_chance",
    "dclocal_read_repair_chance",
    "extensions",
    "id",
    "incremental_backups",
    "max_index_interval",
    "memtable",
    "memtable_flush_period_in_ms",
    "min_index_interval",
    "read_repair",
    "read_repair_chance",
    "speculative_retry",
];

fn no_effect(names: &[&str]) -> Vec<Report> {
    let verb = if names.len() == 1 { "has" } else { "have" };
    let notice = || Report::notice(format!("{} {verb} no effect in Barrow", names.join(", ")));
    (!names.is_empty()).then(notice).into_iter().collect()
}

fn unknown_option(name: &Name, known: &str) -> Error {
    Error::new(code::INVALID_PARAMETER, format!("unknown option \"{}\"", name.text))
        .with_hint(format!("The options are {known}."))
        .at(name.at)
}

/// Returns the notices to give.
pub(crate) fn check_keyspace_options(properties: &[Property]) -> Result<Vec<Report>> {
    let check = |Property { name, .. }: &Property| {
        let known = KEYSPACE_TUNING_OPTIONS.into_iter().find(|known| *known == name.text);
        known.ok_or_else(|| unknown_option(name, "replication and durable_writes"))
    };
    Ok(no_effect(&properties.iter().map(check).collect::<Result<Vec<_>>>()?))
}

/// Returns the notices to give.
pub(crate) fn apply_table_options(
    options: &mut TableOptions,
    properties: &[Property],
) -> Result<Vec<Report>> {
    let mut without_effect = Vec::new();
    for Property { name, value } in properties {
        if TABLE_TUNING_OPTIONS.contains(&name.text.as_str()) {
            without_effect.push(name.text.as_str());
        } else {
            set_table_option(options, name, value.as_deref().unwrap_or("{...}"))
                .map_err(|error| error.at(name.at))?;
        }
    }
    Ok(no_effect(&without_effect))
}

fn set_table_option(options: &mut TableOptions, option: &Name, value: &str) -> Result<()> {
    let name = option.text.as_str();
    let seconds = |max: u32| {
        let seconds = value.parse().ok().filter(|seconds| *seconds <= max);
        seconds.ok_or_else(|| {
            settings::invalid_value(name, value, &format!("a number of seconds from 0 to {max}"))
        })
    };
    let threshold = || (value != "default").then(|| settings::threshold(name, value)).transpose();
    match name {
        "gc_grace_seconds" => options.gc_grace_seconds = seconds(i32::MAX as u32)?,
        "default_time_to_live" => options.default_time_to_live = seconds(TTL_SECONDS_MAX)?,
        "purge_deadline_seconds" => options.purge_deadline_seconds = seconds(i32::MAX as u32)?,
        "undelete" => options.undelete = settings::switch(name, value)?,
        WARN_THRESHOLD => options.tombstone_warn_threshold = threshold()?,
        FAILURE_THRESHOLD => options.tombstone_failure_threshold = threshold()?,
        "comment" => options.comment = value.into(),
        _ => {
            let known = format!(
                "gc_grace_seconds, default_time_to_live, purge_deadline_seconds, undelete, {WARN_THRESHOLD}, {FAILURE_THRESHOLD} and comment"
            );
            return Err(unknown_option(option, &known));
        }
    }
    Ok(())
}

/// Each option that has a value, as a statement would set it.
pub(crate) fn option_texts(options: &TableOptions) -> Vec<(&'static str, String)> {
    let texts = [
        ("comment", Some(format!("'{}'", options.comment.replace('\'', "''")))),
        ("default_time_to_live", Some(options.default_time_to_live.to_string())),
        ("gc_grace_seconds", Some(options.gc_grace_seconds.to_string())),
        ("purge_deadline_seconds", Some(options.purge_deadline_seconds.to_string())),
        (
            FAILURE_THRESHOLD,
            options.tombstone_failure_threshold.map(|threshold| threshold.to_string()),
        ),
        (WARN_THRESHOLD, options.tombstone_warn_threshold.map(|threshold| threshold.to_string())),
        ("undelete", Some(options.undelete.to_string())),
    ];
    texts.into_iter().filter_map(|(name, text)| Some((name, text?))).collect()
}
