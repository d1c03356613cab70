//! What the fuzzer runs. A target may refuse any input, but must not panic, hang or fill memory.

mod dump;
mod log;
mod sample;
mod segment;
mod statement;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    pub run: fn(&[u8]),
}

pub static TARGETS: [Target; 4] = [
    Target { name: "statement", seeds: statement::seeds, run: statement::run },
    Target { name: "dump", seeds: dump::seeds, run: dump::run },
    Target { name: "log", seeds: log::seeds, run: log::run },
    Target { name: "segment", seeds: segment::seeds, run: segment::run },
];
