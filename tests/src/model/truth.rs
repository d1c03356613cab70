//! The model: it keeps every write, and works each answer out afresh from the rules.

use std::collections::{BTreeMap, BTreeSet};

use super::undo::Hiding;

/// A key or a bound as numbers that sort in key order. Descending values are negated.
pub type Place = Vec<i64>;
pub type Stretch = std::ops::Range<Place>;

pub const BEFORE: i64 = i64::MIN;
pub const STATIC: i64 = i64::MIN + 1;
pub const FIRST_ROW: i64 = i64::MIN + 2;
pub const AFTER: i64 = i64::MAX;

pub fn place(prefix: &[i64], end: i64) -> Place {
    [prefix, &[end]].concat()
}

pub const KINDS: [&str; 6] = ["partition", "row", "range", "cell", "collection", "ttl"];
pub const ROW: &str = "(row)";
pub const MARKER: &str = "(marker)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Overwrite,
    Null,
    Delete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    pub column: &'static str,
    pub element: Option<i64>,
    pub timestamp: i64,
    /// `None` for a tombstone.
    pub value: Option<i64>,
    /// When it was deleted or expires, in seconds.
    pub ends_at: Option<i64>,
    pub ttl: i64,
    /// Of a tombstone.
    pub cause: Cause,
}

impl Cell {
    pub fn is_live(&self, now: i64) -> bool {
        self.value.is_some() && self.ends_at.is_none_or(|end| now < end)
    }

    /// Cassandra's order. Values compare as unsigned bytes, which puts negative ones on top.
    pub fn rank(&self) -> impl Ord {
        (
            self.timestamp,
            self.ends_at.is_some(),
            self.value.is_none(),
            self.ends_at,
            -self.ttl,
            self.value.map(i64::cast_unsigned),
        )
    }
}

/// Levels go from a range of partitions (0), through a partition (1), to a range of rows (2).
#[derive(Clone, Debug)]
pub struct Span {
    pub level: usize,
    pub stretch: Stretch,
    pub timestamp: i64,
    pub deleted_at: i64,
}

#[derive(Clone, Default)]
pub struct Truth {
    pub has_clustering: bool,
    pub cells: BTreeMap<Place, Vec<Cell>>,
    pub spans: Vec<Span>,
    pub hidings: Vec<Hiding>,
}

/// What a scan is asked.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub stretches: Vec<Stretch>,
    pub columns_read: Vec<&'static str>,
    pub reversed: bool,
    pub limit: Option<usize>,
    /// Takes rows whose `a` is at least this.
    pub least_a: Option<i64>,
}

#[derive(Default)]
pub struct Answer {
    /// Each row's key, with its live cells and those of its static row.
    pub rows: Vec<(Place, Vec<Cell>)>,
    pub live_rows: usize,
    pub counts: BTreeMap<&'static str, u64>,
    pub by_partition: BTreeMap<i64, u64>,
}

pub fn is_static(key: &Place) -> bool {
    key[1] == STATIC
}

impl Truth {
    fn covering(&self, at: &Place, below_level: usize) -> Option<i64> {
        let covers =
            self.spans.iter().filter(|span| span.level < below_level && span.stretch.contains(at));
        covers.map(|span| span.timestamp).max()
    }

    /// The disjoint pieces that nothing wider covers.
    fn pieces(&self) -> Vec<Span> {
        let mut pieces: Vec<Span> = Vec::new();
        for level in 0..3 {
            let spans = || self.spans.iter().filter(move |span| span.level == level);
            let bounds: BTreeSet<&Place> =
                spans().flat_map(|span| [&span.stretch.start, &span.stretch.end]).collect();
            for (start, end) in bounds.iter().zip(bounds.iter().skip(1)) {
                let Some(winner) = spans()
                    .filter(|span| span.stretch.contains(start))
                    .max_by_key(|span| span.timestamp)
                else {
                    continue;
                };
                match pieces.last_mut() {
                    _ if self.covering(start, level) >= Some(winner.timestamp) => {}
                    Some(last)
                        if (last.level, last.timestamp, &last.stretch.end)
                            == (level, winner.timestamp, start) =>
                    {
                        last.stretch.end.clone_from(end);
                    }
                    _ => pieces
                        .push(Span { stretch: (*start).clone()..(*end).clone(), ..winner.clone() }),
                }
            }
        }
        pieces
    }

    /// The winners that nothing covers, by column and element.
    fn row(&self, key: &Place) -> Vec<Cell> {
        let mut winners = BTreeMap::new();
        for cell in self.cells.get(key).into_iter().flatten() {
            let winner = winners.entry((cell.column, cell.element)).or_insert(cell);
            if cell.rank() > winner.rank() {
                *winner = cell;
            }
        }
        let deleted = |column| {
            winners
                .get(&(column, None))
                .filter(|cell| cell.value.is_none())
                .map(|cell| cell.timestamp)
        };
        let stands = |cell: &&&Cell| {
            let by_row = deleted(ROW).filter(|_| cell.column != ROW);
            let by_collection = cell.element.and(deleted(cell.column));
            Some(cell.timestamp) > self.covering(key, 3).max(by_row).max(by_collection)
        };
        winners.values().filter(stands).map(|cell| (*cell).clone()).collect()
    }

    pub fn live_cells(&self, key: &Place, now: i64) -> Vec<Cell> {
        self.row(key).into_iter().filter(|cell| cell.is_live(now)).collect()
    }

    /// What a full compaction with no grace leaves.
    pub fn purge(&mut self, now: i64) {
        self.cells =
            self.cells.keys().map(|key| (key.clone(), self.live_cells(key, now))).collect();
        self.spans.clear();
        self.hidings.clear();
    }

    /// The highest timestamp of anything that ended at or before `horizon`.
    pub fn max_purgeable(&self, horizon: i64) -> Option<i64> {
        let cells = self
            .cells
            .values()
            .flatten()
            .filter(|cell| cell.ends_at.is_some_and(|end| end <= horizon));
        let spans = self.spans.iter().filter(|span| span.deleted_at <= horizon);
        cells.map(|cell| cell.timestamp).chain(spans.map(|span| span.timestamp)).max()
    }

    /// The keys that a scan of everything returns.
    pub fn visible_keys(&self, now: i64) -> Vec<Place> {
        let live: Vec<&Place> =
            self.cells.keys().filter(|key| !self.live_cells(key, now).is_empty()).collect();
        let is_alone = |key: &Place| live.iter().filter(|other| other[0] == key[0]).count() == 1;
        live.iter()
            .filter(|key| !is_static(key) || is_alone(key))
            .map(|key| (*key).clone())
            .collect()
    }

    pub fn answer(&self, request: &Request, now: i64) -> Answer {
        let mut answer = Answer::default();
        let mut keys = self.visible_keys(now);
        keys.retain(|key| request.stretches.iter().any(|stretch| stretch.contains(key)));
        if request.reversed {
            keys.reverse();
        }
        let mut passed = request.stretches.clone();
        if request.columns_read.contains(&"s") {
            let static_rows = request.stretches.iter().filter(|stretch| {
                stretch.start.len() > 1 && stretch.start[1] != BEFORE && stretch.start[1] != AFTER
            });
            passed.extend(
                static_rows.map(|stretch| {
                    vec![stretch.start[0], STATIC]..vec![stretch.start[0], STATIC, 0]
                }),
            );
        }
        for key in keys {
            answer.live_rows += 1;
            let mut cells = self.live_cells(&key, now);
            if !is_static(&key) {
                cells.extend(self.live_cells(&vec![key[0], STATIC], now));
            }
            if request.least_a.is_none_or(|least| {
                cells.iter().any(|cell| cell.column == "a" && cell.value >= Some(least))
            }) {
                answer.rows.push((key.clone(), cells));
            }
            if Some(answer.rows.len()) == request.limit {
                for stretch in &mut passed {
                    match request.reversed {
                        true => stretch.start = stretch.start.clone().max(key.clone()),
                        false => stretch.end = stretch.end.clone().min(place(&key, 0)),
                    }
                }
                break;
            }
        }
        passed.retain(|stretch| !stretch.is_empty());
        self.count(&passed, &request.columns_read, now, &mut answer);
        answer
    }

    fn count(&self, passed: &[Stretch], columns_read: &[&str], now: i64, answer: &mut Answer) {
        let mut add = |kind, partition: Option<i64>| {
            *answer.counts.entry(kind).or_default() += 1;
            partition
                .into_iter()
                .for_each(|partition| *answer.by_partition.entry(partition).or_default() += 1);
        };
        for Span { level, stretch, .. } in self.pieces() {
            if passed.iter().any(|passed| passed.start < stretch.end && stretch.start < passed.end)
            {
                add(
                    if level == 1 { "partition" } else { "range" },
                    (level > 0).then_some(stretch.start[0]),
                );
            }
        }
        for key in self.cells.keys().filter(|key| passed.iter().any(|passed| passed.contains(key)))
        {
            let row = self.row(key);
            let has_expired = !is_static(key)
                && row.iter().any(|cell| cell.value.is_some())
                && !row.iter().any(|cell| cell.is_live(now));
            if has_expired {
                add("ttl", Some(key[0]));
            }
            for cell in row.iter().filter(|cell| !cell.is_live(now)) {
                let kind = match (cell.column, cell.element, cell.value) {
                    (ROW, ..) if self.has_clustering => "row",
                    (ROW, ..) => "partition",
                    (column, ..) if !columns_read.contains(&column) => continue,
                    (_, _, Some(_)) if has_expired => continue,
                    (_, _, Some(_)) => "ttl",
                    ("m" | "tags", None, None) => "collection",
                    (_, _, None) => "cell",
                };
                add(kind, Some(key[0]));
            }
        }
    }
}
