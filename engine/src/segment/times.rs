use super::integers::Integers;
use crate::cell::Life;
use crate::codec::{Decoded, Reader};
use crate::row::Base;
use crate::time::{ServerTime, Timestamp};

/// The timestamp, server time and TTL that the cells of each entry share.
pub(crate) struct Times {
    offset: Base,
    timestamps: Series,
    lags: Series,
    ttls: Series,
}

/// Holds a single value if all are equal, as they are after a bulk load.
struct Series(Vec<i64>);

impl Series {
    #[inline]
    fn get(&self, entry: usize) -> i64 {
        self.0[entry.min(self.0.len() - 1)]
    }
}

impl Times {
    pub(super) fn decode(bytes: &[u8], entries: usize, offset: Base) -> Decoded<Self> {
        let mut reader = Reader(bytes);
        let mut next = || {
            let all = Integers::read(&mut reader, entries)?.decode_all();
            Ok(Series(if all.iter().all(|one| *one == all[0]) { vec![all[0]] } else { all }))
        };
        Ok(Self { offset, timestamps: next()?, lags: next()?, ttls: next()? })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        [&self.timestamps, &self.lags, &self.ttls]
            .iter()
            .map(|series| size_of_val(&*series.0))
            .sum()
    }

    #[inline]
    pub fn base(&self, entry: usize) -> Base {
        let stored = self.timestamps.get(entry);
        let written_at =
            stored.wrapping_add(self.lags.get(entry)).wrapping_add(self.offset.written_at.0);
        Base {
            timestamp: Timestamp(stored).offset(self.offset.timestamp.0),
            written_at: ServerTime(written_at),
        }
    }

    #[inline]
    pub fn life(&self, entry: usize) -> Life {
        Life::with_ttl(self.ttls.get(entry) as u32, self.base(entry).written_at)
    }
}
