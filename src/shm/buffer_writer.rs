//! Copies the scattered pieces of batches into a client's buffers, on all cores.
//!
//! The cutter and the framer only note what must be copied where. A group's copies then run while
//! the next groups are cut, and its frames are held back until they are done.

use std::sync::Arc;

use arrow_buffer::Buffer;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use slicewire_core::executor::CpuExecutor;
use slicewire_core::segment::{
    BufferNumber, ClientBuffers, DEFERRED_WRITE_BYTES, DeferredWrite, Rope, Stores,
};
use slicewire_protocol::error::Result;
use slicewire_protocol::shm::Piece;

/// One task copies about this much, which takes well under a millisecond.
const TASK_BYTES: usize = 4 << 20;
/// A group with less than this is copied at once, since a change of threads would cost as much.
const MIN_SPAWNED_BYTES: usize = 1 << 20;

/// Frames tell buffers from segments by their sign.
pub fn wire_number(buffer: BufferNumber) -> i64 {
    -(buffer.0 as i64)
}

/// Undoes [`wire_number`].
pub fn buffer_with_wire_number(number: i64) -> Option<BufferNumber> {
    let number = u64::try_from(number.checked_neg()?).ok()?;
    Some(BufferNumber(number))
}

/// Completes once the bytes of a group are in their buffers. Dropping it stops the copies.
pub type Copying = BoxFuture<'static, Result<()>>;

/// Puts the bytes of one read into the buffers of its connection.
pub struct BufferWriter {
    pub buffers: Arc<ClientBuffers>,
    cpu: CpuExecutor,
    /// The bytes that the whole read has put into buffers, including those that it cut there.
    pub total_bytes: usize,
}

impl BufferWriter {
    pub fn new(buffers: Arc<ClientBuffers>, cpu: CpuExecutor) -> Self {
        Self {
            buffers,
            cpu,
            total_bytes: 0,
        }
    }

    /// Returns where the client finds `bytes`, if the stream has written them into a buffer itself.
    pub fn locate(&mut self, bytes: &Buffer) -> Option<Piece> {
        let (buffer, offset) = self.buffers.locate(bytes)?;
        self.total_bytes += bytes.len();
        Some(Piece {
            segment: wire_number(buffer),
            offset,
            len: bytes.len(),
        })
    }

    /// Takes all of `pieces` to be copied, and returns where the client will find them joined. If
    /// they get no room in a buffer, this returns `None` and leaves them alone.
    pub fn copy_later(&mut self, pieces: &mut Rope) -> Option<Piece> {
        let mut extent = self.buffers.take(pieces.len())?;
        // SAFETY: the placeholder is only located.
        let piece = self.locate(&unsafe { extent.placeholder() });
        while !pieces.is_empty() {
            let len = pieces.len().min(DEFERRED_WRITE_BYTES);
            let source = pieces.split_off_front(len);
            let mut target = extent.split_off_front(len);
            self.buffers.defer(DeferredWrite::new(len, move |stores| {
                let slices: Vec<_> = source.pieces().collect();
                target.append_all(&slices, stores);
            }));
        }
        piece
    }

    /// Starts the group's copies, unless they are so few that they are made here and now.
    /// `reservations` covers their sources, and is kept until those are copied.
    pub fn start_copying(&mut self, reservations: Rope) -> Option<Copying> {
        let writes = self.buffers.take_deferred_writes();
        let group_bytes: usize = writes.iter().map(|write| write.len).sum();
        if group_bytes < MIN_SPAWNED_BYTES {
            for write in writes {
                write.run(Stores::Cached);
            }
            return None;
        }
        let reservations = Arc::new(reservations);
        let mut running = Vec::new();
        for task in divide_into_tasks(writes) {
            let reservations = reservations.clone();
            running.push(self.cpu.spawn(async move {
                for write in task {
                    write.run(Stores::Uncached);
                }
                drop(reservations);
                Ok(())
            }));
        }
        Some(try_join_all(running).map(|done| done.map(drop)).boxed())
    }
}

fn divide_into_tasks(writes: Vec<DeferredWrite>) -> Vec<Vec<DeferredWrite>> {
    let mut tasks = Vec::new();
    let mut task = Vec::new();
    let mut task_bytes = 0;
    for write in writes {
        if task_bytes >= TASK_BYTES {
            tasks.push(std::mem::take(&mut task));
            task_bytes = 0;
        }
        task_bytes += write.len;
        task.push(write);
    }
    tasks.push(task);
    tasks
}
