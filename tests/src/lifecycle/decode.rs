//! Looks for a marker in every file of a directory, listed in the manifest or not. It follows
//! `docs/format.md` and shares no code with the engine, so it cannot overlook what that does.

use std::path::Path;

use crate::harness::Setup;

const HEADER_BYTES: usize = 12;

/// The extensions of the files that hold `marker`, each once.
pub fn holders_of(setup: &Setup, directory: &str, marker: &str) -> Vec<String> {
    let mut kinds = Vec::new();
    for name in setup.file_names(directory) {
        let bytes = setup.read_file(Path::new(directory).join(&name));
        let kind = name.rsplit('.').next().unwrap();
        let mut parts =
            if ["segment", "history", "run"].contains(&kind) { chunks(&bytes) } else { vec![] };
        parts.push(bytes);
        if parts.iter().any(|part| part.windows(marker.len()).any(|at| at == marker.as_bytes())) {
            kinds.push(kind.to_owned());
        }
    }
    kinds.sort();
    kinds.dedup();
    kinds
}

fn word(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(bytes[..4].try_into().unwrap())
}

/// Every chunk, decompressed. One ends where the next four bytes are its checksum.
fn chunks(file: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut chunks) = (&file[HEADER_BYTES..file.len() - 4], Vec::new());
    while !rest.is_empty() {
        let mut crc = u32::MAX;
        let is_last = |index: &usize| {
            crc = (0..8).fold(crc ^ u32::from(rest[*index]), |crc, _| {
                (crc >> 1) ^ if crc & 1 == 1 { 0xedb8_8320 } else { 0 }
            });
            *index >= 3 && !crc == word(&rest[index + 1..])
        };
        let end = (0..rest.len() - 4).find(is_last).expect("chunks fill the file") + 1;
        let (payload, size) = (&rest[..end - 4], word(&rest[end - 4..]));
        chunks.push(if size == 0 { payload.to_vec() } else { decompress(payload, size as usize) });
        rest = &rest[end + 4..];
    }
    chunks
}

/// LZ4's block format.
fn decompress(block: &[u8], size: usize) -> Vec<u8> {
    fn length(nibble: u8, input: &mut impl Iterator<Item = u8>) -> usize {
        let (mut length, mut goes_on) = (usize::from(nibble), nibble == 15);
        while goes_on {
            let more = input.next().unwrap();
            (length, goes_on) = (length + usize::from(more), more == 255);
        }
        length
    }
    let (mut input, mut out) = (block.iter().copied(), Vec::new());
    while let Some(token) = input.next() {
        let literals = length(token >> 4, &mut input);
        out.extend(input.by_ref().take(literals));
        let Some(low) = input.next() else { break };
        let distance = usize::from(u16::from_le_bytes([low, input.next().unwrap()]));
        (0..length(token & 15, &mut input) + 4).for_each(|_| out.push(out[out.len() - distance]));
    }
    assert_eq!(out.len(), size);
    out
}
