//! Tells the processor of loads that it cannot foresee, such as those of scattered rows.

/// The unit in which the processor loads memory.
pub(crate) const CACHE_LINE_BYTES: usize = 64;

/// Begins to load the cache line of `byte`. On processors other than x86-64 this does nothing.
#[inline]
pub(crate) fn prefetch(byte: &u8) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has this instruction, which changes nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(std::ptr::from_ref(byte).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = byte;
}

/// Begins to load all the cache lines of `bytes`.
#[inline]
pub fn prefetch_all(bytes: &[u8]) {
    // Bytes that do not begin at the edge of a line may end in one more line.
    for byte in bytes.iter().step_by(CACHE_LINE_BYTES).chain(bytes.last()) {
        prefetch(byte);
    }
}
