//! The column map for a ticket's `decode`: it turns encoded images into tensors of pixels.

mod arrays;
mod pixels;
mod workers;

use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use futures::FutureExt;
use pixels::BatchPixels;
use slicewire_core::segment::{ClientExtent, Extent};
use slicewire_protocol::error::{Result, Tag, quoted};
use workers::{Image, Workers};

use super::column_map::{ColumnMap, MapContext, MapInput, MapOutput, MapTask, MapWork};
use crate::image::{DecodeOptions, OnError, Shape};
use crate::plan::{Plan, SeededRow};

/// Returns a map for each column that `plan` decodes.
pub(super) fn decoders(plan: &Plan, context: MapContext) -> Vec<Box<dyn ColumnMap>> {
    let mut decoders = Vec::<Box<dyn ColumnMap>>::new();
    for (name, options) in plan.decoded_columns() {
        let Some(pixels) = OutputColumn::named(plan, name) else {
            continue;
        };
        let boxes = match &options.box_column {
            Some(box_name) => OutputColumn::named(plan, box_name),
            None => None,
        };
        let workers = Arc::new(Workers {
            options: options.clone(),
            cpu: context.cpu.clone(),
            budget: context.budget.clone(),
            metrics: plan.fetch_metrics.clone(),
        });
        decoders.push(Box::new(Arc::new(ImageDecoder {
            name: name.clone(),
            pixels,
            boxes,
            workers,
        })));
    }
    decoders
}

/// Decodes one column of images for one stream.
struct ImageDecoder {
    name: String,
    pixels: OutputColumn,
    /// The column that says which box of each image was taken, if the ticket asks for it.
    boxes: Option<OutputColumn>,
    workers: Arc<Workers>,
}

struct OutputColumn {
    /// The column's position in the plan's schema.
    position: usize,
    /// The column's type before any crop.
    data_type: DataType,
}

impl OutputColumn {
    fn named(plan: &Plan, name: &str) -> Option<Self> {
        let position = plan.schema.index_of(name).ok()?;
        let uncropped = &plan.components[0].columns[position].layout.field;
        Some(Self {
            position,
            data_type: uncropped.data_type().clone(),
        })
    }
}

impl ColumnMap for Arc<ImageDecoder> {
    fn column_position(&self) -> usize {
        self.pixels.position
    }

    fn measure(&self, input: MapInput) -> Box<dyn MapTask> {
        let mut rows = Vec::with_capacity(input.values.len());
        for (bytes, &seeded_row) in input.values.into_iter().zip(input.row_seeds) {
            // An image whose header cannot be read gets no room. Decoding it will say what is
            // wrong.
            let encoded = bytes.as_deref().unwrap_or_default();
            let shape = self.options().shape_of(encoded).unwrap_or_default();
            rows.push(MeasuredImage {
                bytes,
                seeded_row,
                shape,
            });
        }
        Box::new(DecodeTask {
            decoder: self.clone(),
            rows,
        })
    }
}

/// The images of one batch, of which only the headers have been read.
struct DecodeTask {
    decoder: Arc<ImageDecoder>,
    rows: Vec<MeasuredImage>,
}

struct MeasuredImage {
    bytes: Option<Buffer>,
    seeded_row: SeededRow,
    shape: Shape,
}

impl MapTask for DecodeTask {
    fn output_bytes(&self) -> usize {
        let rows = self.rows.iter();
        rows.map(|row| self.decoder.tensor_bytes(row.shape))
            .fold(0, usize::saturating_add)
    }

    fn allocate(self: Box<Self>) -> Result<MapWork> {
        let extent = Extent::for_read(&self.decoder.workers.budget, self.output_bytes())?;
        Ok(self.decode_into(BatchPixels::Private(extent)))
    }

    unsafe fn write_into(self: Box<Self>, extent: ClientExtent) -> MapWork {
        // SAFETY: `arrays::tensors` reads no pixel, and the caller vouches for all later steps.
        let placeholder = unsafe { extent.placeholder() };
        self.decode_into(BatchPixels::Shared {
            extent,
            placeholder,
        })
    }
}

impl DecodeTask {
    /// Gives each image its part of the batch's one allocation, and returns the work of decoding.
    fn decode_into(self, mut pixels: BatchPixels) -> MapWork {
        let Self { decoder, rows } = self;
        let mut images = Vec::with_capacity(rows.len());
        for row in rows {
            images.push(Image {
                bytes: row.bytes,
                seeded_row: row.seeded_row,
                shape: row.shape,
                tensor: pixels.split_off_front(decoder.tensor_bytes(row.shape)),
                outcome: None,
            });
        }
        decoder.decode(images, pixels).boxed()
    }
}

impl ImageDecoder {
    fn options(&self) -> &DecodeOptions {
        &self.workers.options
    }

    fn tensor_bytes(&self, shape: Shape) -> usize {
        self.options().channels() * shape.pixels()
    }

    /// `pixels` is the allocation that the images' tensors were split from.
    async fn decode(self: Arc<Self>, images: Vec<Image>, pixels: BatchPixels) -> Result<MapOutput> {
        let images = self.workers.decode_all(images).await?;
        let null_results = self.count_undecodable(&images)?;
        let mut columns = Vec::new();
        if let Some(boxes) = &self.boxes {
            columns.push((boxes.position, arrays::boxes(&images, &boxes.data_type)?));
        }
        let tensors = arrays::tensors(images, pixels, self.options(), &self.pixels.data_type)?;
        columns.push((self.pixels.position, tensors));
        Ok(MapOutput {
            columns,
            null_results,
        })
    }

    /// Returns how many bad images become nulls. Any other failure fails the batch.
    fn count_undecodable(&self, images: &[Image]) -> Result<usize> {
        let mut count = 0;
        for image in images {
            let Some(Err(error)) = &image.outcome else {
                continue;
            };
            let is_bad_image = error.kind() == Tag::InvalidRequest;
            if is_bad_image && self.options().on_error == Some(OnError::Null) {
                count += 1;
                continue;
            }
            let error = error.clone().context(format_args!(
                "cannot decode row {} of the column {}",
                image.seeded_row.row,
                quoted(&self.name)
            ));
            if is_bad_image {
                return Err(error.with_advice(r#""on_error": "null" gives a null for it"#));
            }
            return Err(error);
        }
        Ok(count)
    }
}
