//! Cells as bytes, for the log, memtables, history and whatever fits no column of a segment.
//!
//! Times are written relative to a [`Base`]. Most cells share it and spend nothing on them,
//! and a whole load can be stamped at commit by changing the base alone.

use crate::cell::{Cause, Cell, Cells, Life};
use crate::codec::{Decoded, Encode, Reader};
use crate::error::Malformed;
use crate::scalar::Datum;
use crate::schema::ColumnId;
use crate::time::{ServerTime, Timestamp};

const LIFE_BITS: u8 = 0b111;
const PERMANENT: u8 = 0;
const EXPIRING: u8 = 1;
const FIRST_CAUSE: u8 = 2;
const OWN_TIMESTAMP: u8 = 1 << 3;
const OWN_TIME: u8 = 1 << 4;
const PATH: u8 = 1 << 5;
const WORD: u8 = 1 << 6;
const BYTES: u8 = 1 << 7;

/// The two times of a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Base {
    pub timestamp: Timestamp,
    pub written_at: ServerTime,
}

impl Base {
    /// The base that most of these cells are likely to share.
    pub(crate) fn of(cells: &[Cell]) -> Self {
        let leader = cells.iter().find(|cell| !cell.is_deleted()).or(cells.first());
        let timestamp = leader.map_or(Timestamp(0), |cell| cell.timestamp);
        let written_at = leader.into_iter().chain(cells).find_map(|cell| cell.life.written_at());
        Self { timestamp, written_at: written_at.unwrap_or(ServerTime(timestamp.0)) }
    }

    pub(crate) fn encode(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.timestamp.0.to_le_bytes());
        out.put_signed(self.written_at.0.wrapping_sub(self.timestamp.0));
    }

    #[inline]
    pub(crate) fn encode_cell(self, cell: &Cell, out: &mut Vec<u8>) {
        let own_timestamp = cell.timestamp.0.wrapping_sub(self.timestamp.0);
        let own_time = cell.life.written_at().map_or(0, |at| at.0.wrapping_sub(self.written_at.0));
        let flag = |flag, set: bool| if set { flag } else { 0 };
        let life = match cell.life {
            Life::Permanent => PERMANENT,
            Life::Expiring { .. } => EXPIRING,
            Life::Deleted { cause, .. } => FIRST_CAUSE + cause as u8,
        };
        out.push(
            life | flag(OWN_TIMESTAMP, own_timestamp != 0)
                | flag(OWN_TIME, own_time != 0)
                | flag(PATH, !cell.path.is_empty())
                | flag(WORD, matches!(cell.value, Datum::Word(_)))
                | flag(BYTES, matches!(cell.value, Datum::Bytes(_))),
        );
        out.put_varint(cell.column.0.into());
        if own_timestamp != 0 {
            out.put_signed(own_timestamp);
        }
        if own_time != 0 {
            out.put_signed(own_time);
        }
        if let Life::Expiring { ttl_seconds, .. } = cell.life {
            out.put_varint(ttl_seconds.into());
        }
        if !cell.path.is_empty() {
            out.put_bytes(cell.path);
        }
        match cell.value {
            Datum::Empty => {}
            Datum::Word(word) => out.put_signed(word),
            Datum::Bytes(bytes) => out.put_bytes(bytes),
        }
    }

    /// Appends the cells in `bytes` to `cells`.
    pub(crate) fn decode_cells<'a>(self, bytes: &'a [u8], cells: &mut Cells<'a>) -> Decoded<()> {
        let mut reader = Reader(bytes);
        while !reader.is_empty() {
            let tag = reader.byte()?;
            let column = ColumnId(reader.number()?);
            let mut offset = |flag| if tag & flag == 0 { Ok(0) } else { reader.signed() };
            let timestamp = self.timestamp.offset(offset(OWN_TIMESTAMP)?);
            let at = ServerTime(self.written_at.0.wrapping_add(offset(OWN_TIME)?));
            let life = match tag & LIFE_BITS {
                PERMANENT => Life::Permanent,
                EXPIRING => Life::with_ttl(reader.number()?, at),
                code => {
                    let cause = Cause::ALL.get(usize::from(code - FIRST_CAUSE));
                    Life::Deleted { cause: *cause.ok_or(Malformed)?, at }
                }
            };
            let path = if tag & PATH == 0 { &[] } else { reader.bytes()? };
            let value = match tag & (WORD | BYTES) {
                0 => Datum::Empty,
                WORD => Datum::Word(reader.signed()?),
                _ => Datum::Bytes(reader.bytes()?),
            };
            cells.push(Cell { column, path, timestamp, life, value });
        }
        Ok(())
    }
}

pub(crate) fn encode(cells: &[Cell], out: &mut Vec<u8>) {
    let base = Base::of(cells);
    base.encode(out);
    for cell in cells {
        base.encode_cell(cell, out);
    }
}

/// Appends the cells of an encoded row to `cells`.
pub(crate) fn decode<'a>(bytes: &'a [u8], cells: &mut Cells<'a>) -> Decoded<()> {
    let mut reader = Reader(bytes);
    let timestamp = i64::from_le_bytes(reader.array()?);
    let written_at = ServerTime(timestamp.wrapping_add(reader.signed()?));
    Base { timestamp: Timestamp(timestamp), written_at }.decode_cells(reader.0, cells)
}
