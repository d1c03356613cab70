//! The views of what statements have done.

use barrow_engine::Kind;

use super::Rows;
use super::columns::View;
use crate::statistics::{StatementTotals, Totals};

pub(super) fn last_statement() -> Box<dyn Rows> {
    View::of_list(|input| {
        let (written, read) = input.last_counts;
        Kind::ALL.map(|kind| (kind, written[kind], read[kind])).into()
    })
    .text("kind", |_, (kind, ..)| Some(kind.name().into()))
    .count("tombstones_written", |_, (_, written, _)| *written)
    .count("tombstones_read", |_, (.., read)| *read)
    .finish()
}

fn milliseconds(totals: &Totals) -> f64 {
    totals.time.as_nanos() as f64 / 1e6
}

pub(super) fn statement_stats() -> Box<dyn Rows> {
    let mut view = View::<_, StatementTotals>::of_list(|input| input.statistics.statements())
        .text("statement_id", |_, row| Some(row.id.as_str().into()))
        .text("statement", |_, row| Some(row.text.as_str().into()))
        .count("calls", |_, row| row.totals.calls)
        .number("total_time_ms", |_, row| milliseconds(&row.totals))
        .number("mean_time_ms", |_, row| milliseconds(&row.totals) / row.totals.calls as f64)
        .count("tombstones_written", |_, row| row.totals.written.iter().sum())
        .count("tombstones_read", |_, row| row.totals.read.iter().sum())
        .count("warnings", |_, row| row.totals.warnings)
        .count("aborts", |_, row| row.totals.aborts)
        .count("errors", |_, row| row.totals.errors);
    for kind in Kind::ALL {
        view =
            view.count(&format!("{kind}_written"), move |_, row| row.totals.written[kind as usize]);
    }
    for kind in Kind::ALL {
        view = view.count(&format!("{kind}_read"), move |_, row| row.totals.read[kind as usize]);
    }
    view.finish()
}
