//! Copies with streaming stores, which bypass the cache and need not read what they overwrite.

pub(crate) use system::{copy, finish};

/// Copies `source` to `target`, which is not going to be read soon.
///
/// # Panics
/// If the two differ in length.
pub fn copy_past_cache(source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    // SAFETY: the target has the source's length, and an exclusive borrow overlaps no other.
    unsafe { copy(source, target.as_mut_ptr(), &[]) };
    finish();
}

#[cfg(target_arch = "x86_64")]
mod system {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    use std::ptr::copy_nonoverlapping;

    use crate::prefetch::{CACHE_LINE_BYTES, prefetch};

    /// How far the loads are announced ahead. The processor's own prefetching stops at the end of
    /// each row, and cannot know where the next begins.
    const PREFETCH_DISTANCE: usize = 2 << 10;

    /// Copies `source`, and begins to load the `upcoming` bytes. [`finish`] must follow.
    ///
    /// # Safety
    /// `target` must be valid for writes of `source`'s length, and must not overlap `source`.
    pub unsafe fn copy(source: &[u8], target: *mut u8, upcoming: &[u8]) {
        // Only whole cache lines can bypass the cache.
        let head_len = target.align_offset(CACHE_LINE_BYTES).min(source.len());
        let (head, rest) = source.split_at(head_len);
        let (lines, tail) = rest.as_chunks::<CACHE_LINE_BYTES>();
        // SAFETY: the head is the beginning of the source.
        unsafe { copy_nonoverlapping(head.as_ptr(), target, head.len()) };

        let mut position = head_len;
        for line in lines {
            let ahead = position + PREFETCH_DISTANCE;
            let ahead = match ahead.checked_sub(source.len()) {
                Some(past_the_end) => upcoming.get(past_the_end),
                None => source.get(ahead),
            };
            if let Some(byte) = ahead {
                prefetch(byte);
            }
            for vector in line.as_chunks::<{ size_of::<__m128i>() }>().0 {
                // SAFETY: every x86-64 processor has SSE2. The position is that of the vector in
                // the source, and is aligned in the target because the lines are.
                unsafe {
                    let bytes = _mm_loadu_si128(vector.as_ptr().cast());
                    _mm_stream_si128(target.add(position).cast(), bytes);
                }
                position += vector.len();
            }
        }
        // SAFETY: the tail is the end of the source, and begins at this position.
        unsafe { copy_nonoverlapping(tail.as_ptr(), target.add(position), tail.len()) };
    }

    /// Orders the streaming stores before later ones, such as those that tell the client.
    pub fn finish() {
        // SAFETY: every x86-64 processor has this instruction.
        unsafe { _mm_sfence() };
    }
}

/// Other processors get an ordinary copy.
#[cfg(not(target_arch = "x86_64"))]
mod system {
    /// # Safety
    /// `target` must be valid for writes of `source`'s length, and must not overlap `source`.
    pub unsafe fn copy(source: &[u8], target: *mut u8, _upcoming: &[u8]) {
        // SAFETY: the caller vouches for the target.
        unsafe { std::ptr::copy_nonoverlapping(source.as_ptr(), target, source.len()) };
    }

    pub fn finish() {}
}
