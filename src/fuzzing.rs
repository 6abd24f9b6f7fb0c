//! What the targets in `fuzz/` call.

use std::sync::{Arc, Once};

use crate::cpu::CpuPool;
use crate::cut::Delivery;
use crate::dataset::Dataset;
use crate::segment::{Arena, Budget};
use crate::slice::{Draft, Indexer, Ticket};
use crate::source;
use crate::wire::Encoder;

const MEMORY_LIMIT: usize = 32 << 20;
const MAX_BATCHES: usize = 8;

fn read_some(dataset: Arc<Dataset>, ticket: Ticket, budget: &Arc<Budget>) {
    static RUNTIME: std::sync::LazyLock<tokio::runtime::Runtime> =
        std::sync::LazyLock::new(|| tokio::runtime::Builder::new_current_thread().build().expect("a runtime starts"));
    let plan = Draft::new(ticket, |_, _| Ok(dataset.clone())).and_then(|mut draft| {
        RUNTIME.block_on(draft.index(&Indexer::new(budget, &CpuPool::new(1))))?;
        draft.into_plan()
    });
    let Ok(mut encoder) = plan.and_then(|plan| Encoder::new(plan, Delivery::Sent, budget)) else { return };
    (0..MAX_BATCHES).take_while(|_| !encoder.is_done() && encoder.next_messages().is_ok()).for_each(drop);
}

/// Loads `bytes` as a file of this name, and reads from what loads.
pub fn file(name: &str, bytes: &[u8]) {
    static HOOK: Once = Once::new();
    HOOK.call_once(crate::error::silence_contained_panics);
    let budget = Budget::new(MEMORY_LIMIT);
    for table in source::read_bytes(name, bytes, &Arena::new(&budget)) {
        let dataset = Arc::new(Dataset::new("d".into(), "v".into(), table.into_chunks(&budget)));
        assert!(crate::service::Description::of(&dataset).is_ok());
        read_some(dataset, Ticket { start: Some(1), batch_rows: Some(7), ..Ticket::whole("d") }, &budget);
    }
}

/// Reads from the demo with `bytes` as the ticket.
pub fn ticket(bytes: &[u8]) {
    static DEMO: std::sync::LazyLock<(Arc<Dataset>, Arc<Budget>)> = std::sync::LazyLock::new(|| {
        let budget = Budget::new(MEMORY_LIMIT);
        (Arc::new(source::demo::load(&budget).expect("the demo loads")), budget)
    });
    if let Ok(ticket) = Ticket::parse(bytes) {
        read_some(DEMO.0.clone(), ticket, &DEMO.1);
    }
}

/// Reads `bytes` as Ray's extension metadata.
pub fn pickle(bytes: &[u8]) {
    if let Some(shape) = crate::ipc::ray_shape_as_json(bytes) {
        assert!(serde_json::from_str::<serde_json::Value>(&shape).is_ok());
    }
}
