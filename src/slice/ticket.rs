//! The request that a client writes.

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::json::parse_request;

/// Also the limit for descriptors and actions, which hold tickets.
pub const MAX_TICKET_BYTES: usize = 16 << 20;

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ticket {
    pub dataset: String,
    pub version: Option<String>,
    pub start: Option<usize>,
    pub stop: Option<usize>,
    pub columns: Option<Vec<String>>,
    pub batch_rows: Option<usize>,
    pub max_message_bytes: Option<usize>,
    pub compression: Option<Compression>,
    pub cost: Option<bool>,
    pub partitions: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Lz4,
    Zstd,
}

impl Ticket {
    pub fn whole(dataset: &str) -> Self {
        Self { dataset: dataset.to_owned(), ..Self::default() }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        parse_request("ticket", bytes)
    }

    /// Refuses what is wrong whatever the dataset holds.
    pub fn check(&self) -> Result<()> {
        if let (Some(start), Some(stop)) = (self.start, self.stop)
            && start > stop
        {
            refuse!("`start` {start} is after `stop` {stop}");
        }
        let counts = [
            ("batch_rows", self.batch_rows),
            ("max_message_bytes", self.max_message_bytes),
            ("partitions", self.partitions),
        ];
        match counts.iter().find(|(_, count)| *count == Some(0)) {
            Some((name, _)) => refuse!("`{name}` is 0; it must be at least 1"),
            None => Ok(()),
        }
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut fields = serde_json::json!(self);
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        fields.to_string().into_bytes()
    }
}
