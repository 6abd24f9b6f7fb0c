//! Copies the scattered pieces of batches into a client's buffers, on all cores.
//!
//! The framer only notes what must be copied where. A group's copies then run while the next groups
//! are cut, and its frames are held back until they are done.

use std::sync::Arc;

use arrow_buffer::Buffer;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use slicewire_core::executor::CpuExecutor;
use slicewire_core::segment::{BufferNumber, ClientBuffers, ClientExtent, Rope};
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
    /// The copies for the group that is being framed.
    tasks: Vec<CopyTask>,
    /// The bytes that the whole read has put into buffers, including those that it cut there.
    pub total_bytes: usize,
}

/// The copies that one thread makes in one go.
#[derive(Default)]
struct CopyTask {
    copies: Vec<JoinedCopy>,
    len: usize,
}

/// Pieces that go into an extent, one after another.
struct JoinedCopy {
    pieces: Rope,
    target: ClientExtent,
}

impl BufferWriter {
    pub fn new(buffers: Arc<ClientBuffers>, cpu: CpuExecutor) -> Self {
        Self {
            buffers,
            cpu,
            tasks: Vec::new(),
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
            if self.tasks.last().is_none_or(|task| task.len == TASK_BYTES) {
                self.tasks.push(CopyTask::default());
            }
            let task = self.tasks.last_mut().expect("a task was just added");
            let len = pieces.len().min(TASK_BYTES - task.len);
            task.len += len;
            task.copies.push(JoinedCopy {
                pieces: pieces.split_off_front(len),
                target: extent.split_off_front(len),
            });
        }
        piece
    }

    /// Starts the group's copies, unless they are so few that they are made here and now.
    /// `reservations` covers the pieces, and is kept until they are copied.
    pub fn start_copying(&mut self, reservations: Rope) -> Option<Copying> {
        let tasks = std::mem::take(&mut self.tasks);
        let group_bytes: usize = tasks.iter().map(|task| task.len).sum();
        if group_bytes < MIN_SPAWNED_BYTES {
            for task in tasks {
                task.run(Stores::Cached);
            }
            return None;
        }
        let reservations = Arc::new(reservations);
        let mut running = Vec::with_capacity(tasks.len());
        for task in tasks {
            let reservations = reservations.clone();
            running.push(self.cpu.spawn(async move {
                task.run(Stores::Uncached);
                drop(reservations);
                Ok(())
            }));
        }
        Some(try_join_all(running).map(|done| done.map(drop)).boxed())
    }
}

/// Whether the copied bytes stay in the processor's caches.
#[derive(Clone, Copy)]
enum Stores {
    /// The client is waiting for these bytes, and they are few.
    Cached,
    /// The bytes of several groups will be written before the client reads these.
    Uncached,
}

impl CopyTask {
    fn run(self, stores: Stores) {
        for JoinedCopy { pieces, mut target } in self.copies {
            match stores {
                Stores::Uncached => target.append_uncached(&pieces.pieces().collect::<Vec<_>>()),
                Stores::Cached => {
                    for piece in pieces.pieces() {
                        target.append(piece);
                    }
                }
            }
        }
    }
}
