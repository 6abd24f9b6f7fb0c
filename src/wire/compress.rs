//! Arrow IPC body compression.

use std::io::{self, Write};
use std::sync::Arc;

use arrow_ipc::CompressionType;
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};

use crate::error::{Result, Tag};
use crate::segment::{Budget, Reservation, Rope};
use crate::slice::{Compression, cut::Tally};

/// Arrow's default. Higher levels are slower than most links.
const ZSTD_LEVEL: i32 = 1;
/// In place of a length: the buffer follows as it is.
const NOT_COMPRESSED: i64 = -1;

/// Compresses the buffers of one batch, and counts what became of their bytes.
pub struct Compressor {
    compression: Compression,
    budget: Arc<Budget>,
    /// Bytes that go out compressed, and those that go out as they were.
    pub compressed: usize,
    pub passed: usize,
}

impl Compressor {
    pub fn new(compression: Compression, budget: &Arc<Budget>) -> Self {
        Self { compression, budget: budget.clone(), compressed: 0, passed: 0 }
    }

    pub fn codec(&self) -> CompressionType {
        match self.compression {
            Compression::Lz4 => CompressionType::LZ4_FRAME,
            Compression::Zstd => CompressionType::ZSTD,
        }
    }

    /// Corrects a cut's tally: what was compressed was written anew, and is no longer shared.
    pub fn correct(&self, tally: &mut Tally) {
        tally.shared = tally.shared.min(self.passed);
        tally.copied += self.compressed;
    }

    /// The buffer as IPC stores it: its length, and then its bytes in whichever form is smaller.
    pub fn compress(&mut self, buffer: &Rope) -> Result<Rope> {
        if buffer.is_empty() {
            return Ok(Rope::default());
        }
        let mut charge: Reservation = self.budget.read_scratch();
        let room = zstd::zstd_safe::compress_bound(buffer.len()) + 8;
        charge.grow(room)?;
        let mut packed = Vec::with_capacity(room);
        packed.extend((buffer.len() as i64).to_le_bytes());
        self.write(buffer, &mut packed).map_err(|cause| Tag::Internal.error(cause))?;
        if packed.len() - 8 >= buffer.len() {
            self.passed += buffer.len();
            let mut plain = Rope::from(NOT_COMPRESSED.to_le_bytes().to_vec());
            plain.share(buffer);
            return Ok(plain);
        }
        packed.shrink_to_fit();
        charge.shrink_to(packed.len());
        self.compressed += packed.len();
        let mut packed = Rope::from(packed);
        packed.hold(charge);
        Ok(packed)
    }

    fn write(&self, buffer: &Rope, packed: &mut Vec<u8>) -> io::Result<()> {
        let feed = |encoder: &mut dyn Write| buffer.pieces().try_for_each(|piece| encoder.write_all(piece));
        match self.compression {
            Compression::Lz4 => {
                let mut encoder =
                    FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), packed);
                feed(&mut encoder)?;
                encoder.finish()?;
            }
            Compression::Zstd => {
                let mut encoder = zstd::Encoder::new(packed, ZSTD_LEVEL)?;
                encoder.set_pledged_src_size(Some(buffer.len() as u64))?;
                feed(&mut encoder)?;
                encoder.finish()?;
            }
        }
        Ok(())
    }
}
