//! The headline ratios as bars, on a logarithmic axis that starts from parity.

use crate::report::{Row, number};

const WIDTH: usize = 860;
const ROW_HEIGHT: usize = 24;
const TOP: usize = 64;
const LABELS_END: f64 = 330.0;
const PARITY_X: f64 = 490.0;
const DECADE_WIDTH: f64 = 105.0;

fn x(ratio: f64) -> f64 {
    (PARITY_X + ratio.log10() * DECADE_WIDTH).clamp(LABELS_END + 10.0, WIDTH as f64 - 50.0)
}

pub fn svg(rows: &[Row]) -> String {
    let bars: Vec<_> = rows
        .iter()
        .filter(|row| row.target.is_charted)
        .filter_map(|row| Some((row, row.rival.as_ref()?.0, row.ratio()?)))
        .collect();
    let bottom = TOP + bars.len() * ROW_HEIGHT;
    let mut lines = vec![
        format!(r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="13" fill="#222">"##, bottom + 32),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
        r#"<text x="16" y="26" font-size="16" font-weight="bold">Barrow against the best peer: the peer's cost divided by Barrow's</text>"#.into(),
        r##"<text x="16" y="46" fill="#555">Right of 1× Barrow is ahead. A black tick is the target; orange bars are behind the peer or short of the target.</text>"##.into(),
    ];
    for ratio in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        let (x, colour) = (x(ratio), if ratio == 1.0 { "#555" } else { "#ddd" });
        lines.push(format!(r#"<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/><text x="{x}" y="{}" text-anchor="middle">{ratio}×</text>"#, bottom + 18));
    }
    for (index, (row, rival, ratio)) in bars.into_iter().enumerate() {
        let (y, end, target) = (TOP + index * ROW_HEIGHT + 4, x(ratio), row.target.ratio);
        let colour = if ratio >= target.unwrap_or(1.0) { "#2a6fb0" } else { "#e08a1e" };
        lines.push(format!(
            r#"<text x="{LABELS_END}" y="{}" text-anchor="end">{} ({})</text>"#,
            y + 13,
            row.target.label,
            rival.name()
        ));
        lines.push(format!(
            r#"<path d="M{PARITY_X} {y}H{end:.1}v16H{PARITY_X}z" fill="{colour}"/>"#
        ));
        lines.extend(target.map(|target| {
            format!(r#"<path d="M{:.1} {}v20" stroke="black" stroke-width="2"/>"#, x(target), y - 2)
        }));
        lines.push(format!(
            r#"<text x="{:.1}" y="{}">{}×</text>"#,
            end.max(x(target.unwrap_or(1.0))) + 6.0,
            y + 13,
            number(ratio)
        ));
    }
    lines.join("\n") + "\n</svg>\n"
}
