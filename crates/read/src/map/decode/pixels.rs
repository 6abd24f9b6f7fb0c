//! The memory that a batch's images are decoded into: the server's own, or a client buffer.

use std::sync::Arc;

use arrow_buffer::Buffer;
use slicewire_core::segment::{Budget, ClientExtent, Extent, Reservation};
use slicewire_protocol::error::Result;

/// The one allocation for all images of a batch, less the parts that have been split off.
pub(super) enum BatchPixels {
    Private(Extent),
    Shared {
        extent: ClientExtent,
        /// Stands for the whole allocation in the batch's column.
        placeholder: Buffer,
    },
}

impl BatchPixels {
    /// Returns the part for the next image.
    pub fn split_off_front(&mut self, len: usize) -> ImagePixels {
        match self {
            Self::Private(extent) => ImagePixels::Private(extent.split_off_front(len)),
            Self::Shared { extent, .. } => ImagePixels::Shared {
                extent: extent.split_off_front(len),
                len,
            },
        }
    }

    /// Takes back all the parts, in their order, and returns the pixels of the whole batch.
    pub fn join(self, parts: impl DoubleEndedIterator<Item = ImagePixels>) -> Buffer {
        let mut joined = self;
        for part in parts.rev() {
            match (part, joined) {
                (ImagePixels::Private(front), Self::Private(rest)) => {
                    joined = Self::Private(front.join(rest));
                }
                (ImagePixels::Shared { mut extent, .. }, shared @ Self::Shared { .. }) => {
                    // A null has not been written, and would show an image of an earlier batch.
                    extent.fill_with_zeros();
                    joined = shared;
                }
                _ => unreachable!("a part is of the same kind as its batch"),
            }
        }
        match joined {
            Self::Private(extent) => extent.seal(),
            Self::Shared { placeholder, .. } => placeholder,
        }
    }
}

/// One image's part of its batch's allocation.
pub(super) enum ImagePixels {
    Private(Extent),
    Shared { extent: ClientExtent, len: usize },
}

impl ImagePixels {
    pub fn len(&self) -> usize {
        match self {
            Self::Private(extent) => extent.len(),
            Self::Shared { len, .. } => *len,
        }
    }

    /// Has `decode` write the image. If that fails, it may be tried again.
    pub fn fill<T>(
        &mut self,
        staging: &mut Staging,
        decode: impl FnOnce(&mut [u8]) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Private(extent) => decode(extent),
            Self::Shared { extent, len } => {
                let pixels = staging.zeroed(*len)?;
                let decoded = decode(pixels)?;
                extent.append(pixels);
                Ok(decoded)
            }
        }
    }
}

/// Room for one image on its way to a client buffer.
///
/// Codecs may read back what they have written, and a client could change it meanwhile. So they
/// write here, where the pixels are still in the processor's cache when they are passed on.
pub(super) struct Staging {
    bytes: Vec<u8>,
    reservation: Reservation,
}

impl Staging {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self {
            bytes: Vec::new(),
            reservation: budget.read_reservation(),
        }
    }

    fn zeroed(&mut self, len: usize) -> Result<&mut [u8]> {
        if len > self.bytes.capacity() {
            self.bytes = Vec::new();
            self.reservation.resize(len)?;
            self.bytes.reserve_exact(len);
        }
        self.bytes.clear();
        self.bytes.resize(len, 0);
        Ok(&mut self.bytes)
    }
}
