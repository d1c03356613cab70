/// Runs `work` compiled for wider vector registers, if the processor has them. The baseline of
/// x86-64 cannot even compare 64-bit integers in a vector. Only what is inlined into `work` gains.
#[inline(always)]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has just been found to have it.
        return unsafe { with_avx2(work) };
    }
    work()
}
