//! Decodes the mix of run-length encoding and bit-packing that stores levels and dictionary keys.
//!
//! The data is a sequence of runs, each of which starts with a varint. If the lowest bit of that is
//! 0, the other bits say how often one value is repeated. If it is 1, they give a number of groups
//! of eight bit-packed values.

use std::ops::Range;

const MAX_BIT_WIDTH: usize = 32;

/// The data is not as the fast path expects. It may be corrupt or only unusual, and the library
/// decides which.
#[derive(Debug, PartialEq, Eq)]
pub struct UnexpectedData;

/// One run of values.
pub enum Run<'a> {
    /// Every value of the run is this one.
    Repeated(usize),
    /// Each value of the run is stored.
    Packed(PackedValues<'a>),
}

/// Values that are stored one after another in `bit_width` bits each, lowest bit first.
pub struct PackedValues<'a> {
    /// Starts with the run and may go on past it, so that most values take a single load.
    bytes: &'a [u8],
    bit_width: usize,
}

impl PackedValues<'_> {
    /// The value at `index`, which must be within the run.
    #[inline]
    pub fn get(&self, index: usize) -> usize {
        let first_bit = index * self.bit_width;
        let bytes = &self.bytes[first_bit / 8..];
        let mut word = [0; 8];
        match bytes.first_chunk() {
            Some(whole_word) => word = *whole_word,
            None => word[..bytes.len()].copy_from_slice(bytes),
        }
        let mask = (1 << self.bit_width) - 1;
        ((u64::from_le_bytes(word) >> (first_bit % 8)) & mask) as usize
    }
}

/// Decodes a known number of values, a run at a time.
pub struct RunDecoder<'a> {
    remaining_bytes: &'a [u8],
    bit_width: usize,
    /// The positions of the values that have not been decoded yet.
    remaining_positions: Range<usize>,
}

impl<'a> RunDecoder<'a> {
    /// Creates a decoder for the first `value_count` values in `bytes`.
    pub fn new(
        bytes: &'a [u8],
        bit_width: usize,
        value_count: usize,
    ) -> Result<Self, UnexpectedData> {
        if bit_width > MAX_BIT_WIDTH {
            return Err(UnexpectedData);
        }
        Ok(Self {
            remaining_bytes: bytes,
            bit_width,
            remaining_positions: 0..value_count,
        })
    }

    /// Returns the next run with the positions of its values, or `None` after the last value.
    #[inline]
    pub fn next_run(&mut self) -> Result<Option<(Run<'a>, Range<usize>)>, UnexpectedData> {
        let max_len = self.remaining_positions.len();
        if max_len == 0 {
            return Ok(None);
        }
        let header = prost::encoding::decode_varint(&mut self.remaining_bytes)
            .map_err(|_| UnexpectedData)?;
        let header = usize::try_from(header).map_err(|_| UnexpectedData)?;
        let count = header >> 1;
        if count == 0 {
            return Err(UnexpectedData);
        }

        let len;
        let run;
        if header & 1 == 0 {
            len = count.min(max_len);
            let value_bytes = self.take_bytes(self.bit_width.div_ceil(8))?;
            run = Run::Repeated(little_endian(value_bytes));
        } else {
            len = count.saturating_mul(8).min(max_len);
            run = Run::Packed(PackedValues {
                bytes: self.remaining_bytes,
                bit_width: self.bit_width,
            });
            self.take_bytes((len * self.bit_width).div_ceil(8))?;
        }
        let start = self.remaining_positions.start;
        self.remaining_positions.start += len;
        Ok(Some((run, start..start + len)))
    }

    fn take_bytes(&mut self, len: usize) -> Result<&'a [u8], UnexpectedData> {
        self.remaining_bytes.split_off(..len).ok_or(UnexpectedData)
    }
}

/// The rows that begin in a page.
#[derive(Clone, Copy)]
pub struct RowStarts {
    /// How many there are.
    pub count: usize,
    /// Whether the end of an earlier row comes before them.
    pub begins_within_row: bool,
}

/// Counts the rows that begin in the first `level_count` of a page's repetition `levels`.
pub fn count_row_starts(levels: &[u8], max_level: i16, level_count: usize) -> Option<RowStarts> {
    let bit_width = max_level.checked_ilog2()? as usize + 1;
    let mut decoder = RunDecoder::new(levels, bit_width, level_count).ok()?;
    let mut starts = RowStarts {
        count: 0,
        begins_within_row: false,
    };
    while let Some((run, positions)) = decoder.next_run().ok()? {
        let first_level;
        match run {
            Run::Repeated(level) => {
                first_level = level;
                if level == 0 {
                    starts.count += positions.len();
                }
            }
            Run::Packed(packed) => {
                first_level = packed.get(0);
                let indices = 0..positions.len();
                starts.count += indices.filter(|&index| packed.get(index) == 0).count();
            }
        }
        if positions.start == 0 {
            starts.begins_within_row = first_level != 0;
        }
    }
    Some(starts)
}

fn little_endian(bytes: &[u8]) -> usize {
    let mut value = 0;
    for &byte in bytes.iter().rev() {
        value = (value << 8) | usize::from(byte);
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8], bit_width: usize, count: usize) -> Result<Vec<usize>, UnexpectedData> {
        let mut decoder = RunDecoder::new(bytes, bit_width, count)?;
        let mut values = Vec::new();
        while let Some((run, positions)) = decoder.next_run()? {
            assert_eq!(positions.start, values.len());
            for index in 0..positions.len() {
                values.push(match &run {
                    Run::Repeated(value) => *value,
                    Run::Packed(packed) => packed.get(index),
                });
            }
        }
        Ok(values)
    }

    /// The value 5 twice, and then one packed group of the values 0 to 7, in three bits each.
    const TWO_RUNS: [u8; 6] = [2 << 1, 5, (1 << 1) | 1, 0x88, 0xc6, 0xfa];

    #[test]
    fn both_kinds_of_run_are_decoded_up_to_the_count() {
        let all = vec![5, 5, 0, 1, 2, 3, 4, 5, 6, 7];
        for count in 0..=all.len() {
            assert_eq!(decode(&TWO_RUNS, 3, count), Ok(all[..count].to_vec()));
        }
        assert_eq!(decode(&[1 << 1, 0x34, 0x12], 13, 1), Ok(vec![0x1234]));
    }

    #[test]
    fn data_that_ends_early_or_has_an_empty_run_is_an_error() {
        for len in 0..TWO_RUNS.len() {
            assert_eq!(decode(&TWO_RUNS[..len], 3, 10), Err(UnexpectedData));
        }
        assert_eq!(decode(&[0, 0, 2, 1], 1, 1), Err(UnexpectedData));
    }
}
