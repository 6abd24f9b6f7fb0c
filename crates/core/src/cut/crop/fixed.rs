//! Crops tensors that all have one shape, and are each stored as one flat list.

use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_data::ArrayData;
use arrow_schema::Field;

use super::lines::Lines;
use super::lists::{PatchOffsets, has_items, rows_of, wrong_shape};
use crate::cut::cutter::Cutter;
use crate::cut::error::CutResult;
use crate::cut::output::Cut;
use crate::cut::span::{Run, SpanList};
use crate::segment::{ClientBuffers, ClientExtent, DEFERRED_WRITE_BYTES, DeferredWrite};
use crate::tensor::lists::item_range;
use crate::tensor::{Axis, Patch, element_count, list_item, strides_of};

/// Lines that are shorter than this are copied at once, without a span for each.
const MAX_SHORT_LINE_BYTES: usize = 1 << 10;
/// Shorter lines are copied by the cut itself. A list of their places would be nearly as large as
/// they are, and would have to be kept until the write.
const MIN_DEFERRED_LINE_BYTES: usize = 32;

/// The element from which the lines of one row are counted: the first of its tensor, shifted by the
/// row's patch.
struct Origin<'a> {
    elements: &'a ArrayData,
    position: usize,
}

impl Origin<'_> {
    /// Returns where the element lies in its buffer, in which each has `width` bytes.
    fn byte_offset(&self, width: usize) -> usize {
        (self.elements.offset() + self.position) * width
    }
}

/// An axis on which the box has another place in each row.
struct PatchedAxis {
    patch: Patch,
    step: usize,
    stride: usize,
}

fn patched_axes(shape: &[usize], axes: &[Axis]) -> Vec<PatchedAxis> {
    let mut patched = Vec::new();
    for (axis, stride) in axes.iter().zip(strides_of(shape, 1)) {
        if let Some(patch) = axis.patch {
            patched.push(PatchedAxis {
                patch,
                step: axis.step,
                stride,
            });
        }
    }
    patched
}

impl Cutter<'_> {
    /// Finds the lines of the box once, and cuts them out of every row.
    pub(super) fn crop_fixed_tensors(
        &mut self,
        field: &Field,
        axes: &[Axis],
        runs: &[Run],
        patch_offsets: PatchOffsets,
    ) -> CutResult<Cut> {
        let shape: Vec<usize> = axes.iter().filter_map(|axis| axis.declared).collect();
        let (element_field, _) = list_item(field.data_type()).ok_or_else(|| wrong_shape(field))?;
        let mut cut = self.begin_crop(runs)?;
        let lines = self.find_lines(&shape, axes)?;
        let patched_axes = patched_axes(&shape, axes);
        let tensor_len = element_count(&shape);

        let mut origins = Vec::with_capacity(cut.len);
        let mut lengths = Vec::with_capacity(cut.len);
        for (number, (lists, row)) in rows_of(runs).enumerate() {
            if !has_items(lists, row) {
                lengths.push(0);
                continue;
            }
            let stored = item_range(lists, row);
            if Some(stored.len()) != tensor_len {
                return Err(wrong_shape(field));
            }
            let shift: usize = patched_axes
                .iter()
                .map(|axis| patch_offsets(number, axis.patch) * axis.step * axis.stride)
                .sum();
            origins.push(Origin {
                elements: &lists.child_data()[0],
                position: stored.start + shift,
            });
            lengths.push(lines.element_count());
        }
        cut.buffers = self.list_buffers(field.data_type(), &lengths)?;

        let has_null_elements = runs.iter().any(|run| run.child(0).null_count() > 0);
        let elements = match element_field.data_type().primitive_width() {
            Some(width) if !has_null_elements && lines.line_len * width < MAX_SHORT_LINE_BYTES => {
                self.copy_short_lines(&origins, &lines, width)?
            }
            _ => {
                self.reserve_spans(origins.len().saturating_mul(lines.starts.len()))?;
                let mut element_runs = SpanList::empty_of(runs[0].child(0));
                for origin in origins {
                    for start in &lines.starts {
                        element_runs.push(origin.elements, origin.position + start, lines.line_len);
                    }
                }
                self.column(element_field, element_runs.as_slice())?
            }
        };
        cut.children.push(elements);
        Ok(cut)
    }

    /// Copies the lines of each tensor, whose elements are numbers of `width` bytes without nulls.
    fn copy_short_lines(
        &mut self,
        origins: &[Origin],
        lines: &Lines,
        width: usize,
    ) -> CutResult<Cut> {
        let len = origins.len().saturating_mul(lines.element_count());
        let byte_len = len.saturating_mul(width);
        if lines.line_len * width >= MIN_DEFERRED_LINE_BYTES
            && let Some((buffers, extent)) = self.new_client_extent(byte_len)?
        {
            // SAFETY: whoever gave the cutter its client buffers vouches that no cut is read.
            let placeholder = unsafe { extent.placeholder() };
            defer_lines(origins, lines, width, buffers, extent);
            return Ok(Cut::of_numbers(len, placeholder.into()));
        }

        let mut output = self.new_buffer::<u8>(byte_len)?;
        for origin in origins {
            let tensor = &origin.elements.buffers()[0][origin.byte_offset(width)..];
            // One channel of an image is a line for each pixel, which is too short to pay for a
            // call of `memcpy`. With a constant length, the compiler needs no such call.
            match lines.line_len * width {
                1 => copy_lines::<1>(tensor, &lines.starts, width, &mut output),
                2 => copy_lines::<2>(tensor, &lines.starts, width, &mut output),
                4 => copy_lines::<4>(tensor, &lines.starts, width, &mut output),
                line_bytes => {
                    for start in &lines.starts {
                        output.extend_from_slice(&tensor[start * width..][..line_bytes]);
                    }
                }
            }
        }
        Ok(Cut::of_numbers(len, output.into()))
    }
}

/// Has the lines of each tensor written to `extent` later, on any core. Lines lie so far apart that
/// a core mostly waits for the memory, and two are twice as fast.
fn defer_lines(
    origins: &[Origin],
    lines: &Lines,
    width: usize,
    buffers: &ClientBuffers,
    mut extent: ClientExtent,
) {
    let line_bytes = lines.line_len * width;
    let line_offsets: Arc<[usize]> = lines.starts.iter().map(|start| start * width).collect();
    let tensor_bytes = lines.element_count() * width;
    for some_origins in origins.chunks(DEFERRED_WRITE_BYTES.div_ceil(tensor_bytes)) {
        let tensors: Vec<Buffer> = some_origins
            .iter()
            .map(|origin| origin.elements.buffers()[0].slice(origin.byte_offset(width)))
            .collect();
        let len = tensors.len() * tensor_bytes;
        let mut target = extent.split_off_front(len);
        let line_offsets = line_offsets.clone();
        // Uncached stores measured no faster for such short lines.
        buffers.defer(DeferredWrite::new(len, move |_stores| {
            for tensor in &tensors {
                for &offset in line_offsets.iter() {
                    target.append(&tensor[offset..][..line_bytes]);
                }
            }
        }));
    }
}

fn copy_lines<const LINE_BYTES: usize>(
    tensor: &[u8],
    starts: &[usize],
    width: usize,
    output: &mut Vec<u8>,
) {
    for start in starts {
        output.extend_from_slice(&tensor[start * width..][..LINE_BYTES]);
    }
}
