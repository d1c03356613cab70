//! The data: every value is a function of its row's number, so every answer can be checked.

use std::hash::BuildHasher;
use std::io::Write;
use std::ops::{AddAssign, Range};

const TEXT_OID: i32 = 25;

/// SplitMix64's output function.
pub fn mix(n: i64) -> u64 {
    let n = n.cast_unsigned().wrapping_add(0x9e37_79b9_7f4a_7c15);
    let n = (n ^ n >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let n = (n ^ n >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    n ^ n >> 31
}

pub fn below(n: i64, bound: i64) -> i64 {
    (mix(n) % bound.cast_unsigned()).cast_signed()
}

/// Visits `0..count` in a scattered order, if `count` has no prime factors but 2 and 5.
pub fn shuffled(n: i64, count: i64) -> i64 {
    n * (count * 618 / 1000 / 10 * 10 + 41) % count
}

/// 32 letters that compress by half at best.
pub fn text(n: i64) -> String {
    let halves = [mix(2 * n), mix(2 * n + 1)];
    (0..32)
        .map(|index| char::from(b'a' + (halves[index / 16] >> (index % 16 * 4) & 15) as u8))
        .collect()
}

#[derive(Clone, Debug)]
pub enum Field {
    Int(i64),
    Float(f64),
    Text(String),
    Texts(Vec<String>),
}

/// Each element after its length, which is how both protocols end a list.
pub fn list_bytes(header: &[i32], elements: &[String]) -> Vec<u8> {
    let mut bytes: Vec<_> = header.iter().flat_map(|word| word.to_be_bytes()).collect();
    for element in elements {
        bytes.extend((element.len() as i32).to_be_bytes());
        bytes.extend(element.as_bytes());
    }
    bytes
}

impl Field {
    /// PostgreSQL's binary form, which but for a list is Cassandra's too.
    pub fn with_bytes<T>(&self, take: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Int(value) => take(&value.to_be_bytes()),
            Self::Float(value) => take(&value.to_be_bytes()),
            Self::Text(text) => take(text.as_bytes()),
            Self::Texts(texts) => {
                take(&list_bytes(&[1, 0, TEXT_OID, texts.len() as i32, 1], texts))
            }
        }
    }
}

pub type Row = Vec<Field>;

pub fn ints<const N: usize>(values: [i64; N]) -> Row {
    values.map(Field::Int).into()
}

pub fn csv(rows: impl Iterator<Item = Row>) -> Vec<u8> {
    let mut out = Vec::new();
    for row in rows {
        for field in row {
            let written = match field {
                Field::Int(value) => write!(out, "{value},"),
                Field::Float(value) => write!(out, "{value},"),
                Field::Text(text) if text.contains(',') => write!(out, "\"{text}\","),
                Field::Text(text) => write!(out, "{text},"),
                Field::Texts(texts) => write!(out, "\"{{{}}}\",", texts.join(",")),
            };
            written.expect("a Vec takes any write");
        }
        out.pop();
        out.push(b'\n');
    }
    out
}

/// A result, boiled down. Digests of parts add up to that of the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Digest {
    pub rows: u64,
    hash: u64,
}

impl Digest {
    pub const ROW: Self = Self { rows: 1, hash: 0 };

    /// Adds a field to the digest of one row.
    pub fn with_field(self, bytes: &[u8]) -> Self {
        Self { hash: foldhash::fast::FixedState::with_seed(self.hash).hash_one(bytes), ..self }
    }

    pub fn of_row(row: &[Field]) -> Self {
        row.iter()
            .fold(Self::ROW, |digest, field| field.with_bytes(|bytes| digest.with_field(bytes)))
    }
}

impl AddAssign for Digest {
    fn add_assign(&mut self, other: Self) {
        *self = Self { rows: self.rows + other.rows, hash: self.hash.wrapping_add(other.hash) };
    }
}

/// The digest of any run of numbered rows, at no cost to the client while it is timed.
pub struct Digests(Vec<Digest>);

impl Digests {
    /// `row` gives nothing for a row that is deleted.
    pub fn new(count: i64, row: impl Fn(i64) -> Option<Row>) -> Self {
        let mut totals = vec![Digest::default()];
        for n in 0..count {
            let mut total = totals[n as usize];
            total += row(n).map(|row| Digest::of_row(&row)).unwrap_or_default();
            totals.push(total);
        }
        Self(totals)
    }

    pub fn of(&self, rows: Range<i64>) -> Digest {
        let (before, through) = (self.0[rows.start as usize], self.0[rows.end as usize]);
        Digest { rows: through.rows - before.rows, hash: through.hash.wrapping_sub(before.hash) }
    }
}

pub const SLICED_COLUMNS: &str = "k bigint, c bigint, v text, PRIMARY KEY (k, c)";

pub fn sliced_row(k: i64, c: i64) -> Row {
    vec![Field::Int(k), Field::Int(c), Field::Text(text(c))]
}

pub const EVENT_COLUMNS: &str = "device bigint, seq bigint, kind text, country text, amount bigint, score double precision, user_id bigint, PRIMARY KEY (device, seq)";
pub const EVENTS_PER_DEVICE: i64 = 1000;

pub fn event_user(n: i64) -> i64 {
    below(8 * n + 4, 1_000_000)
}

pub fn event(n: i64) -> Row {
    const KINDS: [&str; 8] =
        ["view", "click", "search", "add_to_cart", "purchase", "refund", "login", "logout"];
    vec![
        Field::Int(n / EVENTS_PER_DEVICE),
        Field::Int(n % EVENTS_PER_DEVICE),
        Field::Text(KINDS[below(8 * n, 8) as usize].into()),
        Field::Text(format!("country-{}", below(8 * n + 1, 200))),
        Field::Int(below(8 * n + 2, 1_000_000)),
        Field::Float(below(8 * n + 3, 10_000) as f64 / 10_000.0),
        Field::Int(event_user(n)),
    ]
}
