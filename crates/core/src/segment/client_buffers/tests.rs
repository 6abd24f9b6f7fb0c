use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use proptest::prelude::*;
use slicewire_testing::seeded;

use super::pool::MIN_EXTENT_BYTES;
use super::{BufferNumber, BufferQuota, ClientBuffers};
use crate::segment::Budget;

const MIB: usize = 1 << 20;

fn pools<const COUNT: usize>(limit: usize) -> (Arc<Budget>, [Arc<ClientBuffers>; COUNT]) {
    let budget = Budget::new(limit);
    budget.registry.shared.enable();
    let quota = BufferQuota::new(&budget);
    let pools = std::array::from_fn(|_| ClientBuffers::new(&quota));
    (budget, pools)
}

/// Lends one buffer that begins with `len` bytes of `value`.
fn lend(pool: &ClientBuffers, len: usize, value: u8) -> Option<(BufferNumber, Option<File>)> {
    pool.take(len)?.append(&vec![value; len]);
    let loan = pool.lend_group().pop()?;
    Some((loan.number, loan.descriptor))
}

fn contents(file: &File, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, 0)
        .expect("the buffer is that long");
    bytes
}

#[test]
fn a_buffer_is_reused_only_after_the_client_has_returned_it() {
    let (_, [pool]) = pools(1024 * MIB);
    let (first, file) = lend(&pool, MIB, 1).unwrap();
    let file = file.unwrap();
    let (second, _) = lend(&pool, MIB, 2).unwrap();
    assert_ne!(first, second);
    assert_eq!(contents(&file, MIB), vec![1; MIB]);

    assert!(pool.take_back(first));
    assert!(!pool.take_back(first));
    let (third, descriptor) = lend(&pool, MIB, 3).unwrap();
    assert_eq!(third, first);
    assert!(descriptor.is_none());
    assert_eq!(contents(&file, MIB), vec![3; MIB]);
}

#[test]
fn a_buffer_that_a_failed_read_still_writes_is_not_reused() {
    let (_, [pool]) = pools(1024 * MIB);
    let mut straggler = pool.take(MIB).unwrap();
    pool.end_read();
    let (_, file) = lend(&pool, MIB, 1).unwrap();
    straggler.append(&vec![9; MIB]);
    assert_eq!(contents(&file.unwrap(), MIB), vec![1; MIB]);
}

#[test]
fn a_client_that_keeps_its_buffers_leaves_room_for_others() {
    let (budget, [greedy, other]) = pools(64 * MIB);
    while lend(&greedy, MIB, 1).is_some() {}
    assert!((3 * MIB..=4 * MIB).contains(&budget.used()));
    assert!(lend(&other, MIB, 2).is_some());
}

#[test]
fn buffers_leave_most_of_what_the_data_leaves() {
    let (budget, pools) = pools::<8>(1024 * MIB);
    let data = budget.reserve(896 * MIB).unwrap();
    for pool in &pools {
        while lend(pool, MIB, 1).is_some() {}
    }
    assert!((30 * MIB..=32 * MIB).contains(&(budget.used() - data.bytes())));
}

#[test]
fn a_small_group_does_not_get_a_huge_buffer() {
    let (budget, [pool]) = pools(1024 * MIB);
    let (huge, _) = lend(&pool, 20 * MIB, 1).unwrap();
    pool.take_back(huge);
    pool.end_read();
    assert_ne!(lend(&pool, MIB, 2).unwrap().0, huge);
    assert!(budget.used() < 2 * MIB);
}

#[test]
fn a_retired_buffer_has_no_pages_although_the_client_has_its_file() {
    let (budget, [pool]) = pools(1024 * MIB);
    let (number, file) = lend(&pool, 3 * MIB, 1).unwrap();
    pool.retire_free_buffers();
    assert!(budget.used() >= 3 * MIB);

    pool.take_back(number);
    pool.retire_free_buffers();
    assert_eq!(pool.take_retired(), [number]);
    assert_eq!(budget.used(), 0);
    assert_eq!(file.unwrap().metadata().unwrap().blocks(), 0);
}

#[test]
fn a_lent_buffer_counts_until_the_client_has_closed_it() {
    let (budget, [pool]) = pools(1024 * MIB);
    let (_, file) = lend(&pool, MIB, 1).unwrap();
    assert!(pool.retire_unmapped_buffers());
    assert!(budget.used() >= MIB);
    drop(file);
    assert!(!pool.retire_unmapped_buffers());
    assert_eq!(budget.used(), 0);
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn uncached_writes_join_pieces_of_any_length(
        pieces in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..1_500), 0..10),
    ) {
        let (_, [pool]) = pools(1024 * MIB);
        let mut extent = pool.take(MIN_EXTENT_BYTES).unwrap();
        extent.append_uncached(&pieces.iter().map(Vec::as_slice).collect::<Vec<_>>());
        extent.append(b"end");
        let file = pool.lend_group().remove(0).descriptor.unwrap();
        let expected = [&pieces.concat()[..], b"end\0"].concat();
        prop_assert_eq!(contents(&file, expected.len()), expected);
    }
}
