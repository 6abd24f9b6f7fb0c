//! Cuts the layouts whose rows lie in order: bitmaps, fixed-width values, strings and lists.

use arrow_array::OffsetSizeTrait;
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use arrow_schema::Field;

use super::cutter::{Cutter, Delivery};
use super::error::{CutResult, checked_index};
use super::output::Cut;
use super::span::{Run, Span, SpanList};
use crate::segment::Rope;

/// Up to this many pieces are always shared, however small they are. That covers a range of rows
/// that crosses a few block edges.
const ALWAYS_SHARED_PIECES: usize = 4;

/// Pieces that are smaller on average cost more to hand over one by one than to copy together.
fn min_shared_piece_bytes(delivery: Delivery) -> usize {
    match delivery {
        Delivery::Sent => 2 << 10,
        Delivery::Mapped => 512,
    }
}

/// A range of the bits in a bitmap.
#[derive(Clone, Copy)]
struct BitRange<'a> {
    /// Without a bitmap, all the bits are set.
    bitmap: Option<&'a Buffer>,
    start: usize,
    len: usize,
}

impl<'a> BitRange<'a> {
    fn validity_of(run: &Run<'a>) -> Self {
        match run.source.nulls() {
            Some(nulls) => Self {
                bitmap: Some(nulls.buffer()),
                start: nulls.offset() + run.start,
                len: run.len,
            },
            None => Self {
                bitmap: None,
                start: 0,
                len: run.len,
            },
        }
    }

    fn booleans_of(run: &Run<'a>) -> Self {
        Self {
            bitmap: Some(&run.source.buffers()[0]),
            start: run.source.offset() + run.start,
            len: run.len,
        }
    }

    fn count_unset(self) -> usize {
        match self.bitmap {
            Some(bitmap) => self.len - bitmap.count_set_bits_offset(self.start, self.len),
            None => 0,
        }
    }

    /// Returns the bytes that hold a range which starts at a byte's first bit.
    fn to_bytes(self) -> Option<Span<'a, Buffer>> {
        Some(Span {
            source: self.bitmap?,
            start: self.start / 8,
            len: self.len.div_ceil(8),
        })
    }
}

/// Returns whether the ranges can be joined without shifting any bit. Only the last one may end
/// within a byte.
fn join_at_byte_edges<'a>(ranges: impl Iterator<Item = BitRange<'a>>) -> bool {
    let mut output_bits = 0_usize;
    for range in ranges {
        let is_aligned = range.start.is_multiple_of(8) && output_bits.is_multiple_of(8);
        if range.bitmap.is_none() || !is_aligned {
            return false;
        }
        output_bits += range.len;
    }
    true
}

/// Returns the offsets of a run of strings or lists: one for each row, and the end of the last.
fn offsets_of<'a, O: OffsetSizeTrait>(run: &Run<'a>) -> &'a [O] {
    &run.source.buffer::<O>(0)[run.start..=run.start + run.len]
}

/// A call of `memcpy` for a single number costs more than the copy, and keeps the loads of
/// scattered rows from overlapping. So the usual widths are copied with a known length.
#[inline(always)]
fn append_bytes(joined: &mut Vec<u8>, bytes: &[u8]) {
    if let Ok(number) = <&[u8; 8]>::try_from(bytes) {
        joined.extend_from_slice(number);
    } else if let Ok(number) = <&[u8; 4]>::try_from(bytes) {
        joined.extend_from_slice(number);
    } else {
        joined.extend_from_slice(bytes);
    }
}

impl Cutter<'_> {
    /// Joins ranges of bytes into one buffer. This is where the cutter chooses between sharing and
    /// copying.
    pub(super) fn join_bytes<'b>(
        &mut self,
        spans: impl Iterator<Item = Span<'b, Buffer>> + Clone,
    ) -> CutResult<Rope> {
        let spans = spans.filter(|span| span.len > 0);
        let mut pieces = 0;
        let mut total_bytes = 0_usize;
        for span in spans.clone() {
            pieces += 1;
            total_bytes = total_bytes.saturating_add(span.len);
        }

        let is_worth_sharing = pieces <= ALWAYS_SHARED_PIECES
            || total_bytes / pieces >= min_shared_piece_bytes(self.delivery);
        if is_worth_sharing {
            self.count_shared(total_bytes)?;
            let mut rope = Rope::with_capacity(pieces);
            for span in spans {
                rope.push(span.source.slice_with_length(span.start, span.len));
            }
            return Ok(rope);
        }

        let mut joined = self.new_buffer::<u8>(total_bytes)?;
        for span in spans {
            append_bytes(&mut joined, &span.source[span.range()]);
        }
        Ok(joined.into())
    }

    /// Cuts the first buffer of a type that has `width` bytes there for each row.
    pub(super) fn fixed_width(&mut self, runs: &[Run], width: usize) -> CutResult<Rope> {
        self.join_bytes(runs.iter().map(|run| Span {
            source: &run.source.buffers()[0],
            start: (run.source.offset() + run.start) * width,
            len: run.len * width,
        }))
    }

    pub(super) fn add_validity(&mut self, cut: &mut Cut, runs: &[Run]) -> CutResult<()> {
        let ranges = runs.iter().map(BitRange::validity_of);
        cut.null_count = ranges.clone().map(BitRange::count_unset).sum();
        let bitmap = if cut.null_count == 0 {
            Rope::default()
        } else {
            self.join_bits(ranges, cut.len)?
        };
        cut.validity = Some(bitmap);
        Ok(())
    }

    /// Cuts the values of a boolean array, of which the runs have `len`.
    pub(super) fn booleans(&mut self, runs: &[Run], len: usize) -> CutResult<Rope> {
        self.join_bits(runs.iter().map(BitRange::booleans_of), len)
    }

    fn join_bits<'b>(
        &mut self,
        ranges: impl Iterator<Item = BitRange<'b>> + Clone,
        total_bits: usize,
    ) -> CutResult<Rope> {
        let may_share_last_byte = total_bits.is_multiple_of(8) || self.allows_trailing_bits;
        if may_share_last_byte && join_at_byte_edges(ranges.clone()) {
            return self.join_bytes(ranges.filter_map(BitRange::to_bytes));
        }

        self.count_copied(total_bits.div_ceil(8))?;
        let mut joined = BooleanBufferBuilder::new(total_bits);
        for BitRange { bitmap, start, len } in ranges {
            match bitmap {
                Some(bitmap) => joined.append_packed_range(start..start + len, bitmap),
                None => joined.append_n(len, true),
            }
        }
        Ok(joined.finish().into_inner().into())
    }

    /// Adds the offsets and the bytes of strings or binaries.
    pub(super) fn add_strings<O: OffsetSizeTrait>(
        &mut self,
        cut: &mut Cut,
        runs: &[Run],
    ) -> CutResult<()> {
        let bytes = self.add_offsets::<O, _>(cut, runs, |strings| &strings.buffers()[1])?;
        cut.buffers
            .push(self.join_bytes(bytes.as_slice().iter().copied())?);
        Ok(())
    }

    /// Adds the offsets and the items of lists or maps.
    pub(super) fn add_lists<O: OffsetSizeTrait>(
        &mut self,
        cut: &mut Cut,
        item: &Field,
        runs: &[Run],
    ) -> CutResult<()> {
        let items = self.add_offsets::<O, _>(cut, runs, |lists| &lists.child_data()[0])?;
        cut.children.push(self.column(item, items.as_slice())?);
        Ok(())
    }

    /// Adds offsets that count from zero, and returns the ranges of values that the rows refer to.
    /// `values_of` finds what an array's offsets point into.
    fn add_offsets<'b, O: OffsetSizeTrait, T>(
        &mut self,
        cut: &mut Cut,
        runs: &[Run<'b>],
        values_of: impl Fn(&'b ArrayData) -> &'b T,
    ) -> CutResult<SpanList<'b, T>> {
        let mut values = SpanList::with_capacity(runs.len());
        for run in runs {
            let offsets = offsets_of::<O>(run);
            let start = offsets[0].as_usize();
            let end = offsets[run.len].as_usize();
            values.push(values_of(run.source), start, end - start);
        }
        checked_index::<O>(values.output_len(), "offsets")?;

        let offsets = match runs {
            // These offsets count from zero already, so they can be shared.
            [run] if offsets_of::<O>(run)[0].as_usize() == 0 => {
                let with_last_end = Run {
                    len: run.len + 1,
                    ..*run
                };
                self.fixed_width(&[with_last_end], size_of::<O>())?
            }
            _ => self.rebased_offsets::<O>(runs, cut.len)?,
        };
        cut.buffers.push(offsets);
        Ok(values)
    }

    /// Writes the offsets of so many `rows`, with each run shifted to where the one before it ends.
    fn rebased_offsets<O: OffsetSizeTrait>(
        &mut self,
        runs: &[Run],
        rows: usize,
    ) -> CutResult<Rope> {
        let mut rebased = self.new_buffer::<O>(rows + 1)?;
        rebased.push(O::usize_as(0));
        for run in runs {
            let offsets = offsets_of::<O>(run);
            let old_start = offsets[0];
            let new_start = rebased[rebased.len() - 1];
            rebased.extend(offsets[1..].iter().map(|&end| end - old_start + new_start));
        }
        Ok(Buffer::from_vec(rebased).into())
    }
}
