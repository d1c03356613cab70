//! The page. It has no script and fetches nothing.

use std::cmp::Reverse;
use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::{self, Verdict};
use super::facts::{Row, Table, commonest};
use super::timeline;
use super::wording::{bytes, count, counted, from_now, literal, percent, seconds, time};

const STYLE: &str = include_str!("style.css");

pub(super) fn render(data: &Path, now: i64, tables: &[Table]) -> Markup {
    let mut tables: Vec<_> = tables.iter().map(|table| (Verdict::of(table, now), table)).collect();
    tables.sort_by_key(|(verdict, table)| {
        (*verdict, Reverse(table.stats.count("reclaimable_bytes")))
    });
    let sum = |column| tables.iter().map(|(_, table)| table.stats.count(column)).sum::<u64>();
    let troubled = tables.iter().filter(|(verdict, _)| *verdict != Verdict::Fine).count();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "Tombstones in " (data.display()) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                p.note { "Barrow · tombstones in " (data.display()) " · " (time(now)) }
                h1 {
                    @match (tables.len(), troubled) {
                        (0, _) => "There are no tables",
                        (_, 0) => "No table needs attention",
                        (all, 1) => { "1 of " (counted(all as u64, "table")) " needs attention" }
                        (all, _) => { (troubled) " of " (counted(all as u64, "table")) " need attention" }
                    }
                }
                @if !tables.is_empty() {
                    p { (bytes(sum("reclaimable_bytes"))) " of " (bytes(sum("bytes"))) " is dead, with " (counted(sum("tombstones"), "tombstone")) "." }
                    (overview(&tables, now))
                }
                @for (number, (verdict, table)) in tables.iter().enumerate().filter(|(_, (_, table))| table.has_dead()) {
                    details id={ "table-" (number) } open[*verdict != Verdict::Fine] {
                        summary { h2 { (name(table)) } (badge(*verdict)) }
                        (section(table, now))
                    }
                }
                p.note {
                    "Sizes are estimates. Verdicts use each table's own thresholds, or else the defaults. "
                    "A running server knows which statements write the tombstones (" code { "system.statement_stats" }
                    ") and which readers hold on to them (" code { "system.purge_blockers" } ")."
                }
            }
        }
    }
}

fn name(table: &Table) -> Markup {
    html! { span.note { (literal(&table.keyspace)) "." } (literal(&table.name)) }
}

fn badge(verdict: Verdict) -> Markup {
    let (words, class) = verdict.label();
    html! { span.badge.(class) { (words) } }
}

fn bar(class: &str, part: u64, whole: u64) -> Markup {
    html! { @if part > 0 { i.(class) style=(format!("width:{:.1}%", percent(part, whole))) {} } }
}

fn overview(tables: &[(Verdict, &Table)], now: i64) -> Markup {
    html! {
        .card.scrolls { table {
            tr {
                th { "Table" } th {} th.number { "Live rows" } th.number { "Tombstones" } th.number { "Size" }
                th.number { "Dead" } th.wide { span.key.live { "live" } span.key.dead { "dead" } } th { "Grace ends" }
            }
            @for (number, (verdict, table)) in tables.iter().enumerate() {
                @let (size, dead) = (table.stats.count("bytes"), table.stats.count("reclaimable_bytes"));
                tr {
                    td { @if table.has_dead() { a href={ "#table-" (number) } { (name(table)) } } @else { (name(table)) } }
                    td { (badge(*verdict)) }
                    td.number { (count(table.stats.count("live_rows"))) }
                    td.number { (count(table.stats.count("tombstones"))) }
                    td.number { (bytes(size)) }
                    td.number { (bytes(dead)) }
                    td { .bar { (bar("live", size.saturating_sub(dead), size)) (bar("dead", dead, size)) } }
                    td.time { @if let Some(at) = table.grace_ends_at() { (from_now(at, now)) } }
                }
            }
        } }
    }
}

fn section(table: &Table, now: i64) -> Markup {
    let changes = advice::changes(table, now);
    html! {
        @if !changes.is_empty() {
            .advice { h3 { "What to change" } ol { @for change in changes { li { (change) } } } }
        }
        .columns {
            div { h3 { "Live against dead" } (breakdown(&table.stats)) }
            div { h3 { "Worst partitions" } (partitions(&table.worst_partitions)) }
            div {
                h3 { "When space comes back" } (timeline::chart(table, now))
                h3 { "What holds it" } (blockers(table, now))
            }
        }
    }
}

fn breakdown(stats: &Row) -> Markup {
    let longest = ["live_rows", "dead_rows", "tombstones"]
        .map(|column| stats.count(column))
        .into_iter()
        .fold(0, u64::max);
    let line = |label: &str, class, number| {
        html! { tr { td.time { (label) } td.wide { .bar { (bar(class, number, longest)) } } td.number { (count(number)) } } }
    };
    html! {
        table.plain {
            (line("live rows", "live", stats.count("live_rows")))
            @if stats.count("dead_rows") > 0 { (line("dead rows", "dead", stats.count("dead_rows"))) }
            @for (heading, counts) in [("kind", &stats.by_kind()[..]), ("cause", &stats.by_cause())] {
                @if stats.count("tombstones") > 0 { tr { th colspan="3" { "Tombstones by " (heading) } } }
                @for (label, number) in counts.iter().filter(|(_, number)| *number > 0) { (line(label, "dead", *number)) }
            }
        }
    }
}

fn partitions(worst: &[Row]) -> Markup {
    html! {
        @if worst.is_empty() {
            p.note { "No partition has a tombstone of its own." }
        } @else {
            table {
                tr { th { "Key" } th.number { "Tombstones" } th { "Mostly" } th.number { "Live rows" } th.number { "Dead" } }
                @for row in worst {
                    tr {
                        td.literal { (literal(row.text("partition_key").unwrap_or_default())) }
                        td.number { (count(row.count("tombstones"))) }
                        td { @if row.count("tombstones") > 0 { (commonest(row.by_kind())) } }
                        td.number { (count(row.count("live_rows"))) }
                        td.number { (bytes(row.count("reclaimable_bytes"))) }
                    }
                }
            }
        }
    }
}

fn blockers(table: &Table, now: i64) -> Markup {
    let deadline = seconds(table.stats.count("purge_deadline_seconds"));
    let in_grace = table.grace_ends_at().filter(|at| *at > now);
    let others: Vec<_> =
        table.blockers.iter().filter(|row| row.text("reason") != Some("grace")).collect();
    html! {
        ul {
            @if let Some(at) = in_grace {
                li { b { "Grace" } ", until " (time(at)) ". The purge follows within " (deadline) "." }
            }
            @for row in &others {
                li {
                    @if row.text("reason") == Some("overlap") { b { "Overlap" } " with older data in " } @else { b { "A reader" } ": " }
                    (row.text("blocker").unwrap_or_default())
                    @if row.count("blockers") > 1 { " and " (count(row.count("blockers") - 1)) " more" }
                    "."
                    @if let Some(at) = row.time("expected_at") { " Expected to clear " (from_now(at, now)) "." }
                }
            }
            @if in_grace.is_none() && others.is_empty() {
                li {
                    b { "Nothing." }
                    @if table.stats.count("tombstones") > 0 { " A running server purges it within " (deadline) " of the end of grace." }
                    @else { " Overwritten values go at the next compaction." }
                }
            }
        }
    }
}
