//! The dead that are still in grace, from now until none are.

use maud::{Markup, html};

use super::facts::Table;
use super::wording::{bytes, counted, from_now, percent};

const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 80.0;
/// Room before now, so that what may go at once shows as a step too.
const MARGIN: f64 = 24.0;

pub(super) fn chart(table: &Table, now: i64) -> Markup {
    // NULLs that hide nothing take next to no space, and still have their time.
    let column =
        if table.stats.count("reclaimable_bytes") > 0 { "reclaimable_bytes" } else { "tombstones" };
    let (total, end) = (table.stats.count(column), table.grace_ends_at().unwrap_or(now).max(now));
    let amount = if column == "tombstones" {
        counted(total, "tombstone")
    } else {
        format!("{} dead", bytes(total))
    };

    let x = |at: i64| {
        MARGIN
            + (WIDTH - MARGIN - 1.0) * percent(at.max(now).abs_diff(now), end.abs_diff(now)) / 100.0
    };
    let (mut outline, mut gone) = (String::from("M0 0"), 0);
    for slot in &table.schedule {
        gone += slot.count(column);
        let at = slot.time("purgeable_at").unwrap_or(now);
        outline += &format!("H{:.1}V{:.1}", x(at), HEIGHT * percent(gone, total) / 100.0);
    }
    let ticks = [(now, "middle"), (now.midpoint(end), "middle"), (end, "end")];
    html! {
        svg viewBox=(format!("0 -18 {WIDTH} {}", HEIGHT + 40.0)) role="img"
            aria-label={ (amount) ", of which the last may go " (from_now(end, now)) } {
            path.area d={ (outline) "V" (HEIGHT) "H0Z" } {}
            path.edge d=(outline) {}
            path.axis d={ "M0 " (HEIGHT) "H" (WIDTH) } {}
            text x="0" y="-6" { (amount) }
            @for (at, anchor) in &ticks[..if end > now { 3 } else { 1 }] {
                path.axis d={ "M" (x(*at).round()) " " (HEIGHT) "v4" } {}
                text x=(x(*at).round()) y=(HEIGHT + 17.0) text-anchor=(anchor) { (from_now(*at, now)) }
            }
        }
    }
}
