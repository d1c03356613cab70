//! The allocator, which keeps tens of megabytes in hand for speed unless memory is short.

use std::ffi::{c_int, c_long};

use mimalloc::MiMalloc;

const AMPLE_MEMORY_BYTES: usize = 1 << 30;
/// `mi_option_purge_delay` in `mimalloc.h`, where options keep their numbers.
const PURGE_DELAY: c_int = 15;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

unsafe extern "C" {
    safe fn mi_option_set(option: c_int, value: c_long);
}

/// Under a low limit, freed memory goes back at once and no page is a huge one. Call it before any
/// other thread runs.
pub fn fit_to(memory_limit_bytes: usize) {
    if memory_limit_bytes >= AMPLE_MEMORY_BYTES {
        return;
    }
    mi_option_set(PURGE_DELAY, 0);
    #[cfg(target_os = "linux")]
    // SAFETY: this operation takes only numbers, and changes no memory.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_u64, 0_u64, 0_u64, 0_u64)
    };
}
