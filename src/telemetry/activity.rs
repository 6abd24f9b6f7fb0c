//! The latest and the costliest reads, for the status page.

use std::collections::VecDeque;

use serde::Serialize;

const KEPT: usize = 15;

#[derive(Debug, Clone, Serialize)]
pub struct PastRead {
    pub dataset: String,
    pub status: &'static str,
    pub rows: usize,
    pub bytes_shared: usize,
    pub bytes_copied: usize,
    pub slice_ns: u64,
    pub encode_ns: u64,
    pub total_ns: u64,
}

#[derive(Debug, Default, Clone, Serialize)]
pub struct Activity {
    /// Latest first.
    recent: VecDeque<PastRead>,
    /// By the server's own work, most first.
    costliest: Vec<PastRead>,
}

impl Activity {
    pub fn add(&mut self, read: PastRead) {
        let work = |read: &PastRead| read.slice_ns + read.encode_ns;
        let place = self.costliest.partition_point(|other| work(other) >= work(&read));
        if place < KEPT && work(&read) > 0 {
            self.costliest.insert(place, read.clone());
            self.costliest.truncate(KEPT);
        }
        self.recent.push_front(read);
        self.recent.truncate(KEPT);
    }

    pub fn of_datasets(mut self, is_shown: impl Fn(&str) -> bool) -> Self {
        self.recent.retain(|read| is_shown(&read.dataset));
        self.costliest.retain(|read| is_shown(&read.dataset));
        self
    }
}
