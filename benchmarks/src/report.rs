//! The table of ratios.

use crate::System;
use crate::measure::{Results, median};
use crate::targets::{self, Target};

pub struct Row {
    pub target: Target,
    barrow: Vec<f64>,
    /// The best rival that ran.
    pub rival: Option<(System, Vec<f64>)>,
}

impl Row {
    pub fn ratio(&self) -> Option<f64> {
        self.rival.as_ref().map(|(_, samples)| median(samples) / median(&self.barrow))
    }
}

/// One measure's samples or, of several, the geometric mean of their medians.
fn samples(results: &Results, measures: &[String], system: System) -> Option<Vec<f64>> {
    if let [only] = measures {
        return results.get(only, system).map(Vec::from);
    }
    let logs = measures
        .iter()
        .map(|measure| results.get(measure, system).map(|samples| median(samples).ln()));
    Some(vec![(logs.sum::<Option<f64>>()? / measures.len() as f64).exp()])
}

pub fn rows(results: &Results) -> Vec<Row> {
    let row = |target: Target| {
        let rivals = target
            .rivals
            .iter()
            .filter_map(|rival| Some((*rival, samples(results, &target.rival_measures, *rival)?)));
        let rival = rivals.min_by(|left, right| median(&left.1).total_cmp(&median(&right.1)));
        Some(Row { barrow: samples(results, &target.measures, System::Barrow)?, rival, target })
    };
    targets::all().into_iter().filter_map(row).collect()
}

/// Three significant digits, or all those before the point.
pub fn number(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).max(0.0) as usize)
}

/// The median, and half the range of the samples as a share of it.
pub fn figure(measure: &str, samples: &[f64]) -> String {
    let units = if measure.ends_with("bytes") {
        &[(1e6, "MB")][..]
    } else if measure.ends_with("amplification") {
        &[(1.0, "times")][..]
    } else {
        &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")]
    };
    let middle = median(samples);
    let (size, unit) =
        units.iter().find(|(size, _)| middle >= *size).unwrap_or(&units[units.len() - 1]);
    let range = samples.iter().copied().fold(0.0, f64::max)
        - samples.iter().copied().fold(f64::MAX, f64::min);
    let spread =
        if samples.len() > 1 { format!(" ±{:.0}%", 50.0 * range / middle) } else { String::new() };
    format!("{} {unit}{spread}", number(middle / size))
}

pub fn table(rows: &[Row]) -> String {
    let mut table =
        "| Work | Barrow | Against | Its figure | Ratio | Target |\n|---|--:|---|--:|--:|---|\n"
            .to_owned();
    for row in rows {
        let Target { label, rival_measures, ratio: wanted, .. } = &row.target;
        let (against, theirs) = match &row.rival {
            Some((System::Barrow, samples)) if rival_measures.len() > 1 => {
                let state = rival_measures[0].rsplit_once(", ").map(|(_, state)| state);
                (state.unwrap_or("compacted"), figure(label, samples))
            }
            Some((System::Barrow, samples)) => (rival_measures[0].as_str(), figure(label, samples)),
            Some((system, samples)) => (system.name(), figure(label, samples)),
            None => ("", String::new()),
        };
        let verdict = wanted.zip(row.ratio()).map(|(wanted, ratio)| {
            format!(
                "{}× {}",
                (wanted * 100.0).round() / 100.0,
                if ratio >= wanted { "met" } else { "**missed**" }
            )
        });
        let ratio = row.ratio().map(|ratio| format!("{}×", number(ratio))).unwrap_or_default();
        table += &format!(
            "| {label} | {} | {against} | {theirs} | {ratio} | {} |\n",
            figure(label, &row.barrow),
            verdict.unwrap_or_default()
        );
    }
    table
}
