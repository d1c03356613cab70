//! The newest log file, with its checksums made right so that they hide nothing behind them.

use crate::sample::{self, EMPTY, Files, LOGGED, TABLES, WRITES};

const HEADER_BYTES: usize = 12;
const START_BYTES: usize = 41;
const PREFIX_BYTES: usize = 32;

fn newest_log(files: &mut Files) -> &mut Vec<u8> {
    files.iter_mut().rfind(|(name, _)| name.ends_with(".log")).unwrap().1
}

pub fn seeds() -> Vec<Vec<u8>> {
    let one_commit = WRITES.lines().map(|write| sample::after(&EMPTY, write));
    one_commit
        .chain([LOGGED.clone()])
        .map(|mut files| without_room(newest_log(&mut files)))
        .collect()
}

/// Cuts off the zeros that await more records, and takes them out of the size that it states.
fn without_room(log: &[u8]) -> Vec<u8> {
    let end = log.iter().rposition(|byte| *byte != 0).unwrap() + PREFIX_BYTES;
    let mut log = log[..end.min(log.len())].to_vec();
    log[HEADER_BYTES..][..8].fill(0);
    log
}

/// A record that is too long for the file is cut to fit, so that the last one can shrink.
fn repair(log: &mut [u8]) {
    if let Some(start) = log.get_mut(HEADER_BYTES..START_BYTES) {
        let (fields, checksum) = start.split_last_chunk_mut().unwrap();
        *checksum = crc32fast::hash(fields).to_le_bytes();
    }
    let mut offset = START_BYTES;
    while let Some(room) = log.len().checked_sub(offset + PREFIX_BYTES) {
        let record = &mut log[offset..];
        if record.iter().all(|byte| *byte == 0) {
            return;
        }
        let body_len = u32::from_le_bytes(record[4..8].try_into().unwrap()).min(room as u32);
        record[4..8].copy_from_slice(&body_len.to_le_bytes());
        let len = PREFIX_BYTES + body_len as usize;
        let mut checksum = crc32fast::Hasher::new_with_initial(offset as u32);
        checksum.update(&record[4..len]);
        record[..4].copy_from_slice(&checksum.finalize().to_le_bytes());
        offset += len;
    }
}

pub fn run(input: &[u8]) {
    let mut files = LOGGED.clone();
    let log = newest_log(&mut files);
    input.clone_into(log);
    repair(log);
    let Ok(database) = sample::open(sample::disk(&files), false) else { return };
    for table in TABLES {
        let _ = database.dump(table, true, std::io::sink());
    }
    let _ = database.session().execute_batch("FLUSH");
    sample::read_table(&database, TABLES[0]);
}
