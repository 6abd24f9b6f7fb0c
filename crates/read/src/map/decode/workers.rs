//! Decodes a batch's images on all threads of the CPU executor.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use arrow_buffer::Buffer;
use futures::future::try_join_all;
use slicewire_core::clock::nanos_since;
use slicewire_core::executor::{CpuExecutor, TimeSlice};
use slicewire_core::segment::Budget;
use slicewire_core::sync::lock;
use slicewire_protocol::error::{Result, Tag};

use super::pixels::{ImagePixels, Staging};
use crate::fetch::FetchMetrics;
use crate::image::{CropBox, DecodeOptions, Shape};
use crate::plan::SeededRow;

/// One row of a column of images, before or after it is decoded.
pub(super) struct Image {
    /// The encoded image, or `None` for a null.
    pub bytes: Option<Buffer>,
    pub seeded_row: SeededRow,
    /// The height and width of the result.
    pub shape: Shape,
    /// The image's part of the batch's memory.
    pub tensor: ImagePixels,
    /// This is `None` until the image is decoded, and stays so for a null.
    pub outcome: Option<Result<CropBox>>,
}

impl Image {
    /// Returns the box that was decoded, or `None` if the row is null.
    pub fn decoded_box(&self) -> Option<CropBox> {
        match self.outcome {
            Some(Ok(decoded_box)) => Some(decoded_box),
            _ => None,
        }
    }

    fn lacked_memory(&self) -> bool {
        matches!(&self.outcome, Some(Err(error)) if error.kind() == Tag::MemoryLimit)
    }
}

/// An image with its index in the batch, since the workers finish in any order.
struct IndexedImage {
    index: usize,
    image: Image,
}

type Queue = Mutex<std::vec::IntoIter<IndexedImage>>;

/// What the tasks that decode one column share.
pub(super) struct Workers {
    pub options: Arc<DecodeOptions>,
    pub cpu: CpuExecutor,
    pub budget: Arc<Budget>,
    pub metrics: Arc<FetchMetrics>,
}

impl Workers {
    /// Returns the images in their order, each with its outcome.
    pub async fn decode_all(self: &Arc<Self>, images: Vec<Image>) -> Result<Vec<Image>> {
        let indexed = images
            .into_iter()
            .enumerate()
            .map(|(index, image)| IndexedImage { index, image });
        let mut done = self
            .decode_on(self.cpu.threads(), indexed.collect())
            .await?;

        // Large images that did not fit side by side may fit one at a time.
        let refused = done.extract_if(.., |entry| entry.image.lacked_memory());
        let refused = refused.collect();
        done.extend(self.decode_on(1, refused).await?);

        done.sort_unstable_by_key(|entry| entry.index);
        Ok(done.into_iter().map(|entry| entry.image).collect())
    }

    /// Decodes `images` in at most `max_tasks` tasks, which take them from one queue.
    async fn decode_on(
        self: &Arc<Self>,
        max_tasks: usize,
        images: Vec<IndexedImage>,
    ) -> Result<Vec<IndexedImage>> {
        let task_count = max_tasks.min(images.len());
        let queue = Arc::new(Mutex::new(images.into_iter()));
        let mut tasks = Vec::with_capacity(task_count);
        for _ in 0..task_count {
            tasks.push(self.cpu.spawn(self.clone().drain(queue.clone())));
        }
        let results = try_join_all(tasks).await?;
        Ok(results.into_iter().flatten().collect())
    }

    async fn drain(self: Arc<Self>, queue: Arc<Queue>) -> Result<Vec<IndexedImage>> {
        let mut done = Vec::new();
        let mut time_slice = TimeSlice::start();
        let mut staging = Staging::new(&self.budget);
        loop {
            let Some(mut entry) = lock(&queue).next() else {
                return Ok(done);
            };
            self.decode(&mut entry.image, &mut staging);
            done.push(entry);
            time_slice.yield_if_spent().await;
        }
    }

    fn decode(&self, image: &mut Image, staging: &mut Staging) {
        let start = Instant::now();
        if let Some(bytes) = &image.bytes {
            let draw = |number| image.seeded_row.draw(number);
            let decode = |tensor: &mut [u8]| self.options.decode(bytes, draw, tensor, &self.budget);
            image.outcome = Some(image.tensor.fill(staging, decode));
        }
        self.metrics
            .decode_ns
            .fetch_add(nanos_since(start), Relaxed);
    }
}
