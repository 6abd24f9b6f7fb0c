//! Holds the server to zero copy by counting what it allocates, whatever `cost` reports.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::error::Error;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use arrow_flight::{FlightClient, Ticket};
use futures::TryStreamExt;
use slicewire::{Server, Settings};
use tokio::runtime::{Builder, Runtime};

const ROWS: usize = 700;
const ROW_BYTES: usize = 150_528;

static SERVER_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_SERVER: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

// SAFETY: every call goes unchanged to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_SERVER.get() {
            SERVER_BYTES.fetch_add(layout.size(), Relaxed);
        }
        // SAFETY: the caller's promises are the same for both allocators.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Reads a ticket, compares its bytes, and returns how many the server allocated meanwhile.
async fn allocated_for(server: &Server, ticket: &'static str, mut expected: &[u8]) -> Result<usize, Box<dyn Error>> {
    // This client keeps HTTP/2's small default frames, which the server joins.
    let channel = tonic::transport::Endpoint::new(format!("http://{}", server.flight_address()))?;
    let mut client = FlightClient::new(channel.connect().await?);
    let before = SERVER_BYTES.load(Relaxed);
    let mut batches = client.do_get(Ticket::new(ticket)).await?;
    while let Some(batch) = batches.try_next().await? {
        let values = batch.column(0).as_fixed_size_list().values().as_primitive::<UInt8Type>().values().clone();
        expected = expected.strip_prefix(&values[..]).ok_or("wrong bytes")?;
    }
    assert!(expected.is_empty());
    Ok(SERVER_BYTES.load(Relaxed) - before)
}

#[test]
fn a_scan_of_100_mb_allocates_no_room_for_its_tensors() -> Result<(), Box<dyn Error>> {
    let mut pixels = Vec::from_iter(0..251).repeat(ROWS * ROW_BYTES / 251 + 1);
    pixels.truncate(ROWS * ROW_BYTES);
    let mut file = tempfile::Builder::new().suffix(".npy").tempfile()?;
    let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({ROWS}, 224, 224, 3)}}");
    file.write_all(&[b"\x93NUMPY\x01\x00\x76\x00", format!("{header:<117}\n").as_bytes(), &pixels].concat())?;

    let mut settings = Settings::default().with_source(format!("images={}", file.path().display()));
    (settings.listen, settings.http) = ("127.0.0.1:0".into(), "127.0.0.1:0".into());
    let counted = Builder::new_multi_thread().enable_all().on_thread_start(|| IS_SERVER.set(true)).build()?;
    let server = counted.block_on(Server::start(settings))?;

    let client = Runtime::new()?;
    let plain = client.block_on(allocated_for(&server, r#"{"dataset": "images"}"#, &pixels))?;
    assert!(plain < pixels.len() / 20, "the server allocated {plain} bytes");

    // The count does see a copy when there is one.
    let (ticket, some) = (r#"{"dataset": "images", "stop": 20, "compression": "lz4"}"#, &pixels[..20 * ROW_BYTES]);
    assert!(client.block_on(allocated_for(&server, ticket, some))? > some.len());
    Ok(())
}
