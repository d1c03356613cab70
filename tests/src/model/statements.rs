//! Random statements, each with what it means to the model.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::truth::{
    AFTER, BEFORE, Cause, Cell, FIRST_ROW, MARKER, Place, ROW, Request, STATIC, Span, Stretch,
    Truth, place,
};

const KEY_COLUMNS: [&str; 3] = ["p", "c", "d"];

/// The table of one history. Few keys make for many overlaps.
pub struct Shape {
    /// For each key column, how many values it takes and whether it descends.
    key: Vec<(i64, bool)>,
    pub columns: Vec<&'static str>,
    /// Whether `c` is text too long for any short cut on keys.
    long_keys: bool,
}

/// A `WHERE` clause on the key.
struct Selection {
    conditions: Vec<String>,
    stretches: Vec<Stretch>,
    /// How many key columns have `=` or `IN`.
    fixed: usize,
    has_bounds: bool,
}

impl Selection {
    fn clause(&self) -> String {
        if self.conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", self.conditions.join(" AND "))
        }
    }
}

impl Shape {
    pub fn random(rng: &mut StdRng) -> Self {
        let parts = *[1, 2, 2, 3, 3].choose(rng).unwrap();
        let most = [40, 12, 5][parts - 1];
        let key = (0..parts)
            .map(|part| {
                (
                    rng.random_range(2..=if part == 0 && parts > 1 { 5 } else { most }),
                    part > 0 && rng.random(),
                )
            })
            .collect();
        let columns = ["a", "b", "m", "tags"]
            .into_iter()
            .chain((parts > 1 && rng.random()).then_some("s"))
            .collect();
        Self { key, columns, long_keys: rng.random_ratio(1, 4) }
    }

    pub fn has_clustering(&self) -> bool {
        self.key.len() > 1
    }

    pub fn create_table(&self) -> String {
        let key = &KEY_COLUMNS[..self.key.len()];
        let key_columns: String = key
            .iter()
            .map(|name| {
                format!("{name} {}, ", if *name == "c" && self.long_keys { "text" } else { "int" })
            })
            .collect();
        let directions: Vec<_> = (1..key.len())
            .map(|part| format!("{} {}", key[part], if self.key[part].1 { "DESC" } else { "ASC" }))
            .collect();
        let order = if self.has_clustering() {
            format!(" WITH CLUSTERING ORDER BY ({})", directions.join(", "))
        } else {
            String::new()
        };
        let statics = if self.columns.contains(&"s") { "s int STATIC, " } else { "" };
        format!(
            "CREATE TABLE t ({key_columns}{statics}a int, b text, m map<int, int>, tags set<int>, PRIMARY KEY ({})){order}",
            key.join(", ")
        )
    }

    /// A key value from its sorting form, as results show it.
    pub fn key_text(&self, part: usize, sorting: i64) -> String {
        let value = if self.key[part].1 { -sorting } else { sorting };
        if part == 1 && self.long_keys {
            format!("a-rather-long-shared-prefix-{}", value + 50)
        } else {
            value.to_string()
        }
    }

    fn literal(&self, part: usize, sorting: i64) -> String {
        let text = self.key_text(part, sorting);
        if part == 1 && self.long_keys { format!("'{text}'") } else { text }
    }

    fn key_value(&self, part: usize, rng: &mut StdRng) -> i64 {
        rng.random_range(0..self.key[part].0) - 1
    }

    fn selection(
        &self,
        fixed: usize,
        has_bounds: bool,
        may_list: bool,
        rng: &mut StdRng,
    ) -> Selection {
        let (mut conditions, mut prefixes) = (Vec::new(), vec![Vec::new()]);
        for (part, name) in KEY_COLUMNS.iter().enumerate().take(fixed) {
            let count = if may_list && rng.random_ratio(1, 5) { rng.random_range(2..5) } else { 1 };
            let mut values: Vec<_> = (0..count).map(|_| self.key_value(part, rng)).collect();
            let literals = values
                .iter()
                .map(|value| self.literal(part, *value))
                .collect::<Vec<_>>()
                .join(", ");
            conditions.push(if count == 1 {
                format!("{name} = {literals}")
            } else {
                format!("{name} IN ({literals})")
            });
            values.sort_unstable();
            values.dedup();
            prefixes = prefixes
                .iter()
                .flat_map(|prefix| values.iter().map(|value| place(prefix, *value)))
                .collect();
        }
        let has_bounds = has_bounds && fixed < self.key.len();
        let (mut start, mut end) =
            (vec![if has_bounds && fixed == 1 { FIRST_ROW } else { BEFORE }], vec![AFTER]);
        let sides = if has_bounds { rng.random_range(1..4) } else { 0 };
        for (is_start, bound) in [(true, &mut start), (false, &mut end)] {
            if sides & if is_start { 1 } else { 2 } != 0 {
                let (value, inclusive) = (self.key_value(fixed, rng), rng.random::<bool>());
                *bound = vec![value, if inclusive == is_start { BEFORE } else { AFTER }];
                let operator = if is_start != self.key[fixed].1 { ">" } else { "<" };
                conditions.push(format!(
                    "{} {operator}{} {}",
                    KEY_COLUMNS[fixed],
                    if inclusive { "=" } else { "" },
                    self.literal(fixed, value)
                ));
            }
        }
        let stretches = prefixes
            .iter()
            .map(|prefix| [&prefix[..], &start].concat()..[&prefix[..], &end].concat());
        Selection {
            conditions,
            stretches: stretches.filter(|stretch| !stretch.is_empty()).collect(),
            fixed,
            has_bounds,
        }
    }

    /// A view keyed by `a`, unless the table has statics, which no view takes.
    pub fn create_view(&self) -> Option<String> {
        let key = [&["a"], &KEY_COLUMNS[..self.key.len()]].concat();
        let present: Vec<_> = key.iter().map(|name| format!("{name} IS NOT NULL")).collect();
        (!self.columns.contains(&"s")).then(|| {
            let (present, key) = (present.join(" AND "), key.join(", "));
            format!(
                "CREATE MATERIALIZED VIEW v AS SELECT * FROM t WHERE {present} PRIMARY KEY ({key})"
            )
        })
    }

    /// A `WHERE` clause that is a key range, and its keys.
    pub fn key_range(&self, rng: &mut StdRng) -> (String, Vec<Stretch>) {
        let selection =
            self.selection(rng.random_range(0..=self.key.len()), rng.random_ratio(1, 3), true, rng);
        (selection.clause(), selection.stretches)
    }

    /// The text of a query and the items that it selects.
    pub fn query(&self, rng: &mut StdRng) -> (String, Vec<String>, Request) {
        let selection =
            self.selection(rng.random_range(0..=self.key.len()), rng.random_ratio(1, 3), true, rng);
        let mut request = Request { stretches: selection.stretches.clone(), ..Request::default() };
        let mut items: Vec<String> =
            KEY_COLUMNS[..self.key.len()].iter().map(|name| (*name).into()).collect();
        for column in &self.columns {
            match (rng.random_range(0..8), *column) {
                (0..4, _) => items.push((*column).into()),
                (4, "a" | "b" | "s") => {
                    items.push(format!("{}({column})", ["writetime", "ttl"].choose(rng).unwrap()))
                }
                _ => continue,
            }
            request.columns_read.push(column);
        }
        let mut selection = selection;
        if rng.random_ratio(1, 12) {
            let least = *request.least_a.insert(rng.random_range(-1..3));
            selection.conditions.push(format!("a >= {least}"));
            request.columns_read.push("a");
        }
        let mut sql = format!("SELECT {} FROM t{}", items.join(", "), selection.clause());
        // With every key column fixed, a scan has no direction to choose.
        if rng.random_ratio(2, 5) && selection.fixed < self.key.len() {
            request.reversed = true;
            let order = self.key.iter().zip(KEY_COLUMNS).map(|((_, descends), name)| {
                format!("{name} {}", if *descends { "ASC" } else { "DESC" })
            });
            sql += &format!(" ORDER BY {}", order.collect::<Vec<_>>().join(", "));
        }
        if rng.random_ratio(2, 5) {
            sql += &format!(" LIMIT {}", request.limit.insert(rng.random_range(1..6)));
        }
        (sql, items, request)
    }
}

/// Makes one write, applies it to the model, and gives its text.
pub struct Writer<'a> {
    pub shape: &'a Shape,
    pub truth: &'a mut Truth,
    pub rng: &'a mut StdRng,
    pub timestamp: i64,
    pub now: i64,
    pub ttl: i64,
    /// Of the tombstones that it writes next.
    pub cause: Cause,
}

impl Writer<'_> {
    fn push(
        &mut self,
        key: &Place,
        column: &'static str,
        element: Option<i64>,
        value: Option<i64>,
        timestamp: i64,
    ) {
        let ends_at = if value.is_some() {
            (self.ttl > 0).then_some(self.now + self.ttl)
        } else {
            Some(self.now)
        };
        let key = if column == "s" { vec![key[0], STATIC] } else { key.clone() };
        let (ttl, cause) = (value.map_or(0, |_| self.ttl), self.cause);
        let cell = Cell { column, element, timestamp, value, ends_at, ttl, cause };
        self.truth.cells.entry(key).or_default().push(cell);
    }

    fn push_all(
        &mut self,
        keys: &[Place],
        column: &'static str,
        element: Option<i64>,
        value: Option<i64>,
    ) {
        keys.iter().for_each(|key| self.push(key, column, element, value, self.timestamp));
    }

    /// Adds random elements, and returns their literal.
    fn elements(&mut self, keys: &[Place], column: &'static str) -> String {
        let mut literals = Vec::new();
        for element in 0..3 {
            if self.rng.random() {
                let value = if column == "m" { self.rng.random_range(-1..3) } else { 0 };
                self.push_all(keys, column, Some(element), Some(value));
                literals.push(if column == "m" {
                    format!("{element}: {value}")
                } else {
                    element.to_string()
                });
            }
        }
        format!("{{{}}}", literals.join(", "))
    }

    /// Assigns a random value, and returns its literal.
    fn assign(&mut self, keys: &[Place], column: &'static str) -> String {
        let is_null = self.rng.random_ratio(1, 4);
        self.cause = if is_null { Cause::Null } else { Cause::Overwrite };
        if matches!(column, "m" | "tags") {
            keys.iter().for_each(|key| self.push(key, column, None, None, self.timestamp - 1));
            return if is_null { "NULL".into() } else { self.elements(keys, column) };
        }
        let value =
            (!is_null).then(|| self.rng.random_range(if column == "b" { 0 } else { -1 }..3));
        self.push_all(keys, column, None, value);
        value.map_or("NULL".into(), |value| {
            if column == "b" { format!("'text number {value}'") } else { value.to_string() }
        })
    }

    fn some_columns(&mut self) -> Vec<&'static str> {
        let count = self.rng.random_range(1..=self.shape.columns.len());
        self.shape.columns.choose_multiple(self.rng, count).copied().collect()
    }

    fn full_keys(&mut self, may_list: bool) -> (Selection, Vec<Place>) {
        let selection = self.shape.selection(self.shape.key.len(), false, may_list, self.rng);
        let keys = selection
            .stretches
            .iter()
            .map(|stretch| place(&stretch.start[..self.shape.key.len()], 0))
            .collect();
        (selection, keys)
    }

    pub fn insert(&mut self) -> String {
        let columns = if self.rng.random_ratio(1, 10) { Vec::new() } else { self.some_columns() };
        // Rows of one statement that share a static row would repeat its key.
        let may_list = !columns.contains(&"s");
        let mut rows = Vec::new();
        for key in self.full_keys(may_list).1 {
            let keys = [key.clone()];
            self.push_all(&keys, MARKER, None, Some(0));
            let mut values: Vec<_> =
                (0..self.shape.key.len()).map(|part| self.shape.literal(part, key[part])).collect();
            values.extend(columns.iter().map(|column| self.assign(&keys, column)));
            rows.push(format!("({})", values.join(", ")));
        }
        let names = [&KEY_COLUMNS[..self.shape.key.len()], &columns].concat().join(", ");
        format!(
            "INSERT INTO t ({names}) VALUES {} USING TIMESTAMP {} AND TTL {}",
            rows.join(", "),
            self.timestamp,
            self.ttl
        )
    }

    pub fn update(&mut self) -> String {
        let (selection, keys) = self.full_keys(true);
        let mut changes = Vec::new();
        for column in self.some_columns() {
            let element = self.rng.random_range(0..3);
            changes.push(match (column, self.rng.random_range(0..4)) {
                ("m" | "tags", 0) => {
                    format!("{column} = {column} + {}", self.elements(&keys, column))
                }
                ("m" | "tags", 1) => {
                    self.cause = Cause::Delete;
                    self.push_all(&keys, column, Some(element), None);
                    format!("{column} = {column} - {{{element}}}")
                }
                ("m", 2) => {
                    self.cause = Cause::Null;
                    let value = self.rng.random::<bool>().then_some(7);
                    self.push_all(&keys, column, Some(element), value);
                    format!("m[{element}] = {}", if value.is_some() { "7" } else { "NULL" })
                }
                _ => format!("{column} = {}", self.assign(&keys, column)),
            });
        }
        format!(
            "UPDATE t USING TTL {} AND TIMESTAMP {} SET {}{}",
            self.ttl,
            self.timestamp,
            changes.join(", "),
            selection.clause()
        )
    }

    pub fn delete_cells(&mut self) -> String {
        let (selection, keys) = self.full_keys(true);
        let mut targets = Vec::new();
        for column in self.some_columns().into_iter().filter(|column| *column != "s") {
            let element = Some(self.rng.random_range(0..6))
                .filter(|element| *element < 3 && matches!(column, "m" | "tags"));
            self.push_all(&keys, column, element, None);
            targets.push(element.map_or(column.into(), |element| format!("{column}[{element}]")));
        }
        if targets.is_empty() {
            self.push_all(&keys, ROW, None, None);
        }
        format!(
            "DELETE {} FROM t USING TIMESTAMP {}{}",
            targets.join(", "),
            self.timestamp,
            selection.clause()
        )
    }

    pub fn delete_rows(&mut self) -> String {
        let (selection, keys) = self.full_keys(true);
        self.push_all(&keys, ROW, None, None);
        format!("DELETE FROM t USING TIMESTAMP {}{}", self.timestamp, selection.clause())
    }

    pub fn delete_span(&mut self) -> String {
        let parts = self.shape.key.len();
        let fixed = if parts == 1 || self.rng.random_ratio(1, 8) {
            0
        } else {
            self.rng.random_range(1..parts)
        };
        let has_bounds = fixed == 0 || self.rng.random_ratio(3, 4);
        let selection = self.shape.selection(fixed, has_bounds, true, self.rng);
        let level = match (selection.fixed, selection.has_bounds) {
            (0, _) => 0,
            (1, false) => 1,
            _ => 2,
        };
        let span = |stretch: &Stretch| Span {
            level,
            stretch: stretch.clone(),
            timestamp: self.timestamp,
            deleted_at: self.now,
        };
        self.truth.spans.extend(selection.stretches.iter().map(span));
        format!("DELETE FROM t USING TIMESTAMP {}{}", self.timestamp, selection.clause())
    }
}
