//! Version 1 UUIDs, which hold a time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;

/// They count in steps of 100 ns from 1582.
const TICKS_BEFORE_1970: i64 = 0x01B2_1DD2_1381_4000;
/// Those of one time sort as signed bytes.
const SIGN_BITS: u64 = 0x8080_8080_8080_8080;

/// Those of one time sort by `rank`. Nothing outside the years 1582 to 5236.
fn from_ticks(since_1970: i64, rank: u64) -> Option<Uuid> {
    let ticks = u64::try_from(since_1970.checked_add(TICKS_BEFORE_1970)?)
        .ok()
        .filter(|ticks| ticks >> 60 == 0)?;
    Some(Uuid::from_u64_pair(
        ticks << 32 | (ticks >> 32 & 0xffff) << 16 | 0x1000 | ticks >> 48,
        rank ^ SIGN_BITS,
    ))
}

pub(crate) fn ranked(micros: i64, rank: u64) -> Option<Uuid> {
    from_ticks(micros.checked_mul(10)?, rank)
}

/// The last of the millisecond, as in Cassandra, or else of the microsecond.
pub(crate) fn last_at(micros: i64) -> Option<Uuid> {
    from_ticks(
        micros.checked_mul(10)?.checked_add(if micros % 1000 == 0 { 9999 } else { 9 })?,
        u64::MAX,
    )
}

/// One that was never made before. Within a microsecond, later ones sort later.
pub(crate) fn unique_at(micros: i64) -> Option<Uuid> {
    // The two highest bits stay clear, which gives the usual variant.
    static NEXT: LazyLock<AtomicU64> =
        LazyLock::new(|| (Uuid::new_v4().as_u64_pair().1 << 3 >> 3).into());
    ranked(micros, NEXT.fetch_add(1, Ordering::Relaxed))
}

pub(crate) fn micros_of(uuid: Uuid) -> Option<i64> {
    let high = uuid.as_u64_pair().0;
    let ticks = (high & 0xfff) << 48 | (high >> 16 & 0xffff) << 32 | high >> 32;
    (uuid.get_version_num() == 1).then(|| (ticks as i64 - TICKS_BEFORE_1970).div_euclid(10))
}
