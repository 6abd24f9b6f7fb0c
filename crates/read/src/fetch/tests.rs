//! Fetches from a fake file whose rows are their own numbers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow_array::{Array, UInt64Array};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use proptest::prelude::*;
use slicewire_core::dataset::stored::{ChunkSize, StoredColumn, StoredFile, StoredRows};
use slicewire_core::dataset::{Block, Table};
use slicewire_core::executor::CpuExecutor;
use slicewire_core::segment::{Arena, Budget};
use slicewire_protocol::error::{Result, Tag};
use slicewire_testing::seeded;
use tokio::sync::Semaphore;

use super::{ChunkReader, FetchMetrics, Fetcher, PinnedRows, Retention, WantedRows};

const CHUNKS: usize = 40;
const CHUNK_ROWS: usize = 2_000;
const CHUNK_BYTES: usize = CHUNK_ROWS * size_of::<u64>();
const STORED_BYTES: usize = 100;
/// The file refuses to give this chunk.
const FORBIDDEN_CHUNK: usize = CHUNKS;

struct FakeFile {
    ends: Vec<usize>,
    fetches: AtomicUsize,
    /// A fetch needs a permit, so a test can stall the file by holding the only one.
    gate: Semaphore,
}

fn schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(
        "row",
        DataType::UInt64,
        false,
    )]))
}

impl StoredFile for FakeFile {
    fn name(&self, _chunk: usize) -> String {
        "the fake file".into()
    }

    fn ends(&self) -> &[usize] {
        &self.ends
    }

    fn size(&self, _chunk: usize, _column: usize) -> ChunkSize {
        ChunkSize {
            stored: STORED_BYTES,
            decoded: CHUNK_BYTES,
        }
    }

    fn fetch<'a>(
        &'a self,
        chunk: usize,
        columns: &'a [usize],
    ) -> BoxFuture<'a, Result<Vec<Bytes>>> {
        async move {
            self.fetches.fetch_add(1, Relaxed);
            let _permit = self.gate.acquire().await;
            if chunk == FORBIDDEN_CHUNK {
                return Err(Tag::Forbidden.error("access is denied"));
            }
            Ok(vec![Bytes::from(vec![0; STORED_BYTES]); columns.len()])
        }
        .boxed()
    }

    fn decode(&self, chunk: usize, _column: usize, _bytes: Bytes, arena: &Arena) -> Result<Table> {
        let numbers = arena.store_numbers(CHUNK_ROWS, |row| (chunk * CHUNK_ROWS + row) as u64)?;
        let block = Block::new(CHUNK_ROWS, [UInt64Array::new(numbers, None).into_data()]);
        Table::new(schema(), [block])
    }
}

struct Fixture {
    budget: Arc<Budget>,
    fetcher: Arc<Fetcher>,
    file: Arc<FakeFile>,
    stored: StoredRows,
}

impl Fixture {
    fn new(memory_limit: usize) -> Self {
        let budget = Budget::new(memory_limit);
        let file = Arc::new(FakeFile {
            ends: (0..=FORBIDDEN_CHUNK)
                .map(|chunk| (chunk + 1) * CHUNK_ROWS)
                .collect(),
            fetches: AtomicUsize::new(0),
            gate: Semaphore::new(1),
        });
        let rows = file.ends[FORBIDDEN_CHUNK];
        let column = StoredColumn::new(
            vec![(file.clone(), 0)],
            &DataType::Int64,
            Box::new(|table, _| Ok(table)),
            "dataset".into(),
        );
        Self {
            fetcher: Fetcher::new(&budget, &CpuExecutor::new(1)),
            budget,
            file,
            stored: StoredRows::new(schema(), vec![column], rows).unwrap(),
        }
    }

    fn reader(&self) -> ChunkReader {
        ChunkReader::new(&self.fetcher, &Arc::default())
    }

    fn wanted(&self, ranges: &[Range<usize>]) -> WantedRows {
        let mut wanted = WantedRows::default();
        wanted.add(&self.stored.columns, ranges.to_vec());
        wanted
    }

    fn first_row_of(&self, chunk: usize) -> WantedRows {
        let row = chunk * CHUNK_ROWS;
        self.wanted(std::slice::from_ref(&(row..row + 1)))
    }

    fn assert_has_rows(&self, pinned: &PinnedRows, rows: Range<usize>) {
        let mut values = Vec::new();
        for run in pinned.column(&self.stored.columns[0]).runs(rows.clone()) {
            values.extend_from_slice(&run.source.buffer::<u64>(0)[run.range()]);
        }
        assert_eq!(values, rows.map(|row| row as u64).collect::<Vec<_>>());
    }

    fn fetches(&self) -> usize {
        self.file.fetches.load(Relaxed)
    }
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(future)
}

/// Lets the other tasks of this thread run until they all wait.
async fn settle() {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}

fn scattered_ranges() -> impl Strategy<Value = Vec<Range<usize>>> {
    const MAX_LEN: usize = 50;
    let range =
        (0..CHUNKS * CHUNK_ROWS - MAX_LEN, 1..MAX_LEN).prop_map(|(start, len)| start..start + len);
    prop::collection::vec(range, 1..30)
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn readers_get_their_rows_under_a_small_budget_and_give_all_memory_back(
        requests in prop::collection::vec(scattered_ranges(), 1..4),
    ) {
        let fixture = Fixture::new(10 * CHUNK_BYTES);
        let read = async |ranges: &Vec<Range<usize>>| {
            let reader = fixture.reader();
            let pinned = reader.retain(&fixture.wanted(ranges), Retention::Chunks).await.unwrap();
            for rows in ranges {
                fixture.assert_has_rows(&pinned, rows.clone());
            }
        };
        block_on(futures::future::join_all(requests.iter().map(read)));

        fixture.fetcher.evict_datasets([&fixture.stored].into_iter());
        prop_assert_eq!(fixture.fetcher.chunk_bytes(), 0);
        prop_assert_eq!(fixture.stored.resident_bytes(), 0);
        prop_assert_eq!(fixture.budget.used(), 0);
    }
}

#[tokio::test]
async fn two_readers_share_one_fetch_and_the_first_pays_for_it() {
    let fixture = Fixture::new(1 << 20);
    let metrics = [Arc::<FetchMetrics>::default(), Arc::default()];
    let readers = metrics
        .each_ref()
        .map(|metrics| ChunkReader::new(&fixture.fetcher, metrics));
    let reads = readers
        .each_ref()
        .map(|reader| reader.pin(fixture.first_row_of(3)));
    for pinned in futures::future::try_join_all(reads).await.unwrap() {
        fixture.assert_has_rows(&pinned, 3 * CHUNK_ROWS..4 * CHUNK_ROWS);
    }
    assert_eq!(fixture.fetches(), 1);
    assert_eq!(
        metrics.map(|metrics| metrics.bytes_fetched.load(Relaxed)),
        [STORED_BYTES, 0]
    );
}

#[tokio::test]
async fn a_fetch_that_nobody_waits_for_stops_and_frees_its_memory() {
    let fixture = Fixture::new(1 << 20);
    let _stall = fixture.file.gate.acquire().await;
    let reader = fixture.reader();
    let read = tokio::spawn(reader.pin(fixture.first_row_of(0)));
    settle().await;
    assert_eq!(fixture.budget.used(), STORED_BYTES + CHUNK_BYTES);

    read.abort();
    settle().await;
    assert_eq!(fixture.budget.used(), 0);
}

#[tokio::test]
async fn prefetches_stay_within_the_share_and_are_not_repeated() {
    let fixture = Fixture::new(8 * CHUNK_BYTES);
    let mut reader = fixture.reader();
    assert_eq!(reader.memory_share() / CHUNK_BYTES, 2);
    let prefetch = |reader: &mut ChunkReader, chunk: usize| {
        reader.prefetch(&fixture.first_row_of(chunk), chunk + 1, &Default::default())
    };
    assert!(prefetch(&mut reader, 0));
    assert!(prefetch(&mut reader, 1));
    assert!(!prefetch(&mut reader, 2));
    settle().await;
    assert_eq!(fixture.fetches(), 2);

    for chunk in [0, 1] {
        reader.pin(fixture.first_row_of(chunk)).await.unwrap();
    }
    assert_eq!(fixture.fetches(), 2);
    reader.advance_to(1);
    assert!(prefetch(&mut reader, 2));
}

#[tokio::test]
async fn a_chunk_beyond_the_limit_is_refused_before_it_is_fetched() {
    let fixture = Fixture::new(CHUNK_BYTES);
    let error = fixture
        .reader()
        .pin(fixture.first_row_of(0))
        .await
        .err()
        .unwrap();
    assert_eq!(error.kind(), Tag::MemoryLimit);
    assert!(error.to_string().contains("--memory-limit 16MiB would do"));
    assert_eq!(fixture.fetches(), 0);
}

#[tokio::test]
async fn a_file_that_the_server_may_not_read_is_not_the_clients_fault() {
    let fixture = Fixture::new(1 << 20);
    let reader = fixture.reader();
    let error = reader
        .pin(fixture.first_row_of(FORBIDDEN_CHUNK))
        .await
        .err()
        .unwrap();
    assert_eq!(error.kind(), Tag::Unavailable);
    assert!(error.to_string().contains("in the fake file"));
    assert_eq!(fixture.budget.used(), 0);
}
