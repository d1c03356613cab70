//! `sstabledump` JSON, loaded into the table that its first byte picks.

use crate::sample::{self, EMPTY, FLUSHED, TABLES};

pub fn seeds() -> Vec<Vec<u8>> {
    let database = sample::open(sample::disk(&FLUSHED), false).unwrap();
    let mut seeds = Vec::new();
    for (number, table) in (0..).zip(TABLES) {
        let (mut array, mut lines) = (vec![number], Vec::new());
        database.dump(table, false, &mut array).unwrap();
        database.dump(table, true, &mut lines).unwrap();
        seeds.push(array);
        seeds.extend(lines.split(|byte| *byte == b'\n').map(|line| [&[number], line].concat()));
    }
    seeds
}

pub fn run(input: &[u8]) {
    let Some((number, json)) = input.split_first() else { return };
    let table = TABLES[usize::from(*number) % TABLES.len()];
    let database = sample::open(sample::disk(&EMPTY), false).unwrap();
    if database.load(table, [Ok(("input".into(), json))]).is_err() {
        return;
    }
    // What a load accepts must be fit to store, and to dump and load again.
    database.session().execute_batch(&format!("FLUSH TABLE {table}")).unwrap();
    sample::read_table(&database, table);
    let mut dumped = Vec::new();
    database.dump(table, true, &mut dumped).unwrap();
    database.load(table, [Ok(("output".into(), &dumped[..]))]).unwrap();
}
