//! What `UNDELETE` means to the model. It watches which live values each statement hides as that
//! runs, where the engine must work it out afterwards from what its files still hold.

use super::truth::{Cause, Cell, Place, ROW, Stretch, Truth};

#[derive(Clone)]
pub struct Hiding {
    at: i64,
    key: Place,
    value: Cell,
    cause: Cause,
}

#[derive(Clone, Copy)]
pub enum Since {
    /// The latest statement that hid a live value.
    Latest,
    Second(i64),
    /// Also reaches a backdated value that was hidden from the start.
    Ever,
}

impl Truth {
    /// The timestamp and cause of each tombstone that hides `value`.
    fn hiders(&self, key: &Place, value: &Cell) -> Vec<(i64, Cause)> {
        let reaches = |cell: &&Cell| {
            cell.column == ROW
                || cell.column == value.column && [None, value.element].contains(&cell.element)
        };
        let cells = self.cells[key].iter().filter(|cell| cell.value.is_none()).filter(reaches);
        let spans = self.spans.iter().filter(|span| span.stretch.contains(key));
        let all = cells.map(|cell| (cell.timestamp, cell.cause));
        let all = all.chain(spans.map(|span| (span.timestamp, Cause::Delete)));
        all.filter(|(timestamp, _)| *timestamp >= value.timestamp).collect()
    }

    pub fn live_values(&self, now: i64) -> Vec<(Place, Cell)> {
        let of = |key: &Place| {
            self.live_cells(key, now)
                .into_iter()
                .map(|cell| (key.clone(), cell))
                .collect::<Vec<_>>()
        };
        self.cells.keys().flat_map(of).collect()
    }

    /// Notes which of the values that were live `before` a statement it has hidden.
    pub fn note_hidden(&mut self, before: Vec<(Place, Cell)>, at: i64) {
        for (key, value) in before {
            if let Some((_, cause)) = self.hiders(&key, &value).into_iter().min()
                && cause != Cause::Overwrite
            {
                self.hidings.push(Hiding { at, key, value, cause });
            }
        }
    }

    /// Returns the number of rows restored.
    pub fn undelete(&mut self, stretches: &[Stretch], since: Since, now: i64) -> usize {
        let is_there = |key: &Place| stretches.iter().any(|stretch| stretch.contains(key));
        let hidings: Vec<_> = self.hidings.iter().filter(|hiding| is_there(&hiding.key)).collect();
        let latest = hidings.iter().map(|hiding| hiding.at).max();
        let mut restored = Vec::new();
        for (key, cells) in self.cells.iter().filter(|(key, _)| is_there(key)) {
            for value in cells.iter().filter(|cell| cell.is_live(now)) {
                let is_later = |other: &Cell| {
                    (other.column, other.element) == (value.column, value.element)
                        && other.value.is_some()
                        && other.rank() > value.rank()
                };
                let hiders = self.hiders(key, value);
                let Some(&(top, top_cause)) = hiders.iter().max() else { continue };
                let hiding = hidings.iter().find(|it| (&it.key, &it.value) == (key, value));
                let is_chosen = match since {
                    Since::Ever => true,
                    Since::Second(second) => hiding.is_some_and(|hiding| hiding.at >= second),
                    Since::Latest => hiding.is_some_and(|hiding| {
                        Some(hiding.at) == latest
                            && (hiding.cause, top_cause) != (Cause::Delete, Cause::Null)
                    }),
                };
                let is_replaced = cells.iter().any(is_later)
                    || hiders.iter().any(|(_, cause)| *cause == Cause::Overwrite);
                if is_chosen && !is_replaced {
                    restored.push((key.clone(), Cell { timestamp: top + 1, ..value.clone() }));
                }
            }
        }
        let mut keys: Vec<_> = restored.iter().map(|(key, _)| key.clone()).collect();
        keys.dedup();
        restored.into_iter().for_each(|(key, cell)| self.cells.entry(key).or_default().push(cell));
        let is_alone = |key: &Place| keys.iter().filter(|other| other[0] == key[0]).count() == 1;
        keys.iter().filter(|key| !super::truth::is_static(key) || is_alone(key)).count()
    }
}
