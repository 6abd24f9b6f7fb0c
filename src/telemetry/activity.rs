//! The latest and the costliest reads, for the status page.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

const KEPT: usize = 15;

/// The figures of a read's span.
#[derive(Debug, Serialize)]
pub struct PastRead {
    /// For a mix, the names of its components.
    pub dataset: String,
    /// Each name in `dataset`.
    #[serde(skip)]
    pub datasets: Vec<String>,
    pub version: String,
    pub status: &'static str,
    /// The error's message, which may name datasets that some viewers of the status page must not see.
    #[serde(skip)]
    pub error: Option<String>,
    pub rows: usize,
    pub blocks: usize,
    pub messages: usize,
    pub bytes_shared: usize,
    pub bytes_copied: usize,
    pub bytes_sent: usize,
    pub slice_ns: u64,
    pub encode_ns: u64,
    pub index_ns: u64,
    pub bytes_fetched: usize,
    pub fetch_ns: u64,
    pub decode_ns: u64,
    pub undecodable: usize,
    pub send_wait_ns: u64,
    /// The server's own work: planning, cutting and encoding.
    pub busy_ns: u64,
    pub total_ns: u64,
}

#[derive(Debug, Default, Clone)]
pub struct Activity {
    /// Latest first.
    recent: VecDeque<Arc<PastRead>>,
    /// By the server's own work, most first.
    costliest: Vec<Arc<PastRead>>,
}

impl Activity {
    pub fn add(&mut self, read: Arc<PastRead>) {
        let work = |read: &PastRead| read.index_ns + read.decode_ns + read.slice_ns + read.encode_ns;
        let place = self.costliest.partition_point(|other| work(other) >= work(&read));
        if place < KEPT && work(&read) > 0 {
            self.costliest.insert(place, read.clone());
            self.costliest.truncate(KEPT);
        }
        self.recent.push_front(read);
        self.recent.truncate(KEPT);
    }

    pub fn of_datasets(&self, is_shown: impl Fn(&str) -> bool) -> Value {
        let is_shown = |read: &&PastRead| match &read.datasets[..] {
            [] => is_shown(""),
            names => names.iter().all(|name| is_shown(name)),
        };
        json!({
            "recent": self.recent.iter().map(Arc::as_ref).filter(is_shown).collect::<Vec<_>>(),
            "costliest": self.costliest.iter().map(Arc::as_ref).filter(is_shown).collect::<Vec<_>>(),
        })
    }
}
