//! Tests that spare pages are reused and counted, and that none of their old bytes stays.

use std::sync::Arc;

use arrow_buffer::Buffer;
use proptest::prelude::*;
use slicewire_protocol::error::{Result, invalid};
use slicewire_testing::seeded;

use super::*;

const MIB: usize = 1 << 20;
const OLD_BYTE: u8 = 0xa5;

fn sharing_budget(limit: usize) -> Arc<Budget> {
    let budget = Budget::new(limit);
    budget.registry.shared.enable();
    budget
}

fn store_old_bytes(arena: &Arena, len: usize) -> Buffer {
    arena.store(&vec![OLD_BYTE; len]).unwrap()
}

/// Returns all pages of the segment that `buffer` lies in, which must be closed.
fn whole_segment<'a>(budget: &Budget, buffer: &'a Buffer) -> &'a [u8] {
    let (start, len) = budget.registry.segment_of(buffer).unwrap();
    // SAFETY: `buffer` keeps its segment alive, and nothing writes to that any more.
    unsafe { std::slice::from_raw_parts(buffer.as_ptr().with_addr(start), len) }
}

/// What becomes of an extent.
#[derive(Debug, Clone, Copy)]
enum Filling {
    LeftAsZeros,
    Overwritten,
    FailsHalfway,
    Abandoned,
}

fn fill(arena: &Arena, len: usize, filling: Filling) -> Option<Buffer> {
    let extent = arena.allocate_dirty(len).unwrap();
    let write_all = |bytes: &mut [u8]| -> Result<()> {
        bytes.fill(1);
        Ok(())
    };
    let write_half = |bytes: &mut [u8]| -> Result<()> {
        bytes[..len / 2].fill(1);
        Err(invalid("the input ends"))
    };
    let filled = match filling {
        Filling::LeftAsZeros => extent.zeroed(),
        Filling::Overwritten => extent.overwrite(write_all).ok()?,
        Filling::FailsHalfway => extent.overwrite(write_half).ok()?,
        Filling::Abandoned => return None,
    };
    Some(filled.seal())
}

fn fillings() -> impl Strategy<Value = Filling> {
    prop_oneof![
        Just(Filling::LeftAsZeros),
        Just(Filling::Overwritten),
        Just(Filling::FailsHalfway),
        Just(Filling::Abandoned),
    ]
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn no_old_byte_stays_in_a_segment_however_its_extents_are_filled(
        old_lens in prop::collection::vec(TINY_BYTES..3 * MIB, 1..8),
        extents in prop::collection::vec((TINY_BYTES..3 * MIB, fillings()), 1..8),
        is_shared: bool,
    ) {
        let budget = if is_shared { sharing_budget(1 << 30) } else { Budget::new(1 << 30) };
        let arena = Arena::new(&budget);
        let old: Vec<_> = old_lens.iter().map(|&len| store_old_bytes(&arena, len)).collect();
        drop((arena, old));
        prop_assert!(budget.spare_bytes() >= old_lens.iter().sum());

        let arena = Arena::new(&budget);
        let fill_one = |&(len, filling)| fill(&arena, len, filling);
        let buffers: Vec<_> = extents.iter().filter_map(fill_one).collect();
        drop(arena);
        for buffer in &buffers {
            prop_assert!(!whole_segment(&budget, buffer).contains(&OLD_BYTE));
        }
        drop(buffers);
        budget.release_spare_pages();
        prop_assert_eq!((budget.used(), budget.spare_bytes()), (0, 0));
    }
}

#[test]
fn a_spare_segment_is_reused_and_its_room_is_counted_once() {
    let budget = Budget::new(1 << 30);
    let first = Extent::standalone(&budget, MIB).unwrap();
    let address = first.as_ptr();
    drop(first);
    assert_eq!((budget.used(), budget.spare_bytes()), (0, MIB));
    let second = Extent::standalone(&budget, MIB).unwrap();
    assert_eq!(second.as_ptr(), address);
    assert_eq!((budget.used(), budget.spare_bytes()), (MIB, 0));
}

#[test]
fn spare_pages_make_way_before_chunks_do() {
    let budget = Budget::new(16 * MIB);
    let chunks = Arc::new(ChunkCache::default());
    chunks.insert((0, 0), Arc::new(budget.reserve(MIB).unwrap()), MIB);
    budget.register_chunk_cache(Arc::<ChunkCache>::downgrade(&chunks));
    drop(Extent::standalone(&budget, 10 * MIB).unwrap());

    let _all_the_rest = budget.reserve(14 * MIB).unwrap();
    assert_eq!((budget.spare_bytes(), chunks.cached_bytes()), (0, MIB));
}

#[test]
#[cfg(target_os = "linux")]
fn a_stalled_arena_keeps_only_the_spare_pages_that_it_has_reached() {
    let budget = sharing_budget(64 * MIB);
    drop(store_old_bytes(&Arena::new(&budget), 40 * MIB));
    let stalled = Arena::new(&budget);
    let first = stalled.store(&vec![1; 4 * MIB]).unwrap();
    assert_eq!((budget.used(), budget.spare_bytes()), (4 * MIB, 36 * MIB));

    drop(budget.reserve(56 * MIB).unwrap());
    assert_eq!(budget.spare_bytes(), 0);
    let second = stalled.allocate(4 * MIB).unwrap();
    assert!(first.as_slice() == vec![1; 4 * MIB] && *second == *vec![0; 4 * MIB]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_segment_is_sealed_when_it_is_first_shared_and_is_then_never_spare() {
    let shares: [fn(&SharedSegment); 2] = [
        |segment| drop(segment.file.open_for_client().unwrap()),
        |segment| assert!(segment.lend_to_socket(1)),
    ];
    for share in shares {
        let budget = sharing_budget(1 << 30);
        let buffer = store_old_bytes(&Arena::new(&budget), SHAREABLE_BYTES);
        let segment = budget.registry.shared.find(buffer.as_ptr().addr()).unwrap();
        let write = || rustix::io::pwrite(&segment.file, &[OLD_BYTE], 0);
        assert!(write().is_ok());
        share(&segment);
        assert!(write().is_err());
        drop((segment, buffer));
        assert_eq!((budget.used(), budget.spare_bytes()), (0, 0));
    }
}
