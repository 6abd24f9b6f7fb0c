//! Decides which segments a read's client may map, and numbers them.
//!
//! A segment of a loaded dataset lives as long as the read's plan does. A segment of a fetched
//! chunk is evictable. The read pins such a segment while its frames may refer to it, and tells the
//! client when it has moved on.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use slicewire_core::segment::{Budget, PinPermit, Rope, SharedSegment};
use slicewire_protocol::responses::MappingProcess;
use slicewire_protocol::shm::{Piece, release_frame};

use crate::access::{Caller, Peer};

/// The segments that one read has used so far.
pub struct SegmentTable {
    budget: Arc<Budget>,
    caller: Caller,
    /// The entries are in the order of their addresses.
    entries: Vec<Entry>,
    /// How many segments the client has been allowed to map, which is also the last one's number.
    mapped_count: i64,
    unsent: Vec<UnsentSegment>,
    /// Whether the read has met any evictable segment.
    has_pins: bool,
}

struct Entry {
    addresses: Range<usize>,
    /// The number by which the client knows the segment, or `None` if the client may not map it.
    number: Option<i64>,
    /// Only an evictable segment has a pin.
    pin: Option<SegmentPin>,
    is_used_by_batch: bool,
}

/// Keeps an evictable segment alive, so that no other rows get its addresses.
#[derive(Clone)]
struct SegmentPin {
    _bytes_in_segment: Buffer,
    /// The segment's share of the quota for what clients pin, if the client maps the segment.
    _quota: Option<PinPermit>,
}

/// A segment whose descriptor the client still needs. It stays pinned until this value is dropped.
pub struct UnsentSegment {
    pub segment: Arc<SharedSegment>,
    _pin: Option<SegmentPin>,
}

impl SegmentTable {
    pub fn new(budget: Arc<Budget>, caller: Caller) -> Self {
        Self {
            budget,
            caller,
            entries: Vec::new(),
            mapped_count: 0,
            unsent: Vec::new(),
            has_pins: false,
        }
    }

    /// Returns where the client finds `bytes`, or `None` if it cannot map them.
    pub fn locate(&mut self, bytes: &Buffer) -> Option<Piece> {
        let address = bytes.as_ptr().addr();
        let index = self
            .entries
            .partition_point(|entry| entry.addresses.end <= address);
        let candidate = self.entries.get(index);
        let is_known = candidate.is_some_and(|entry| entry.addresses.contains(&address));
        if !is_known {
            let segment = self.budget.registry.shared.find(address)?;
            let entry = self.register(segment, bytes);
            self.entries.insert(index, entry);
        }
        let entry = &mut self.entries[index];
        entry.is_used_by_batch = true;
        Some(Piece {
            segment: entry.number?,
            offset: address - entry.addresses.start,
            len: bytes.len(),
        })
    }

    /// Decides whether the client may map `segment`, and if so, queues the segment to be sent.
    fn register(&mut self, segment: Arc<SharedSegment>, bytes_in_segment: &Buffer) -> Entry {
        let mut may_map = self.may_read_all_of(&segment);
        let mut pin = None;
        if segment.is_evictable() {
            self.has_pins = true;
            let mut quota = None;
            if may_map {
                quota = self
                    .budget
                    .registry
                    .shared
                    .try_pin(&segment, self.budget.pin_quota_bytes());
                may_map = quota.is_some();
            }
            pin = Some(SegmentPin {
                _bytes_in_segment: bytes_in_segment.clone(),
                _quota: quota,
            });
        }

        let addresses = segment.addresses.clone();
        let mut number = None;
        if may_map {
            self.mapped_count += 1;
            number = Some(self.mapped_count);
            self.record_mapping_process(&segment);
            self.unsent.push(UnsentSegment {
                segment,
                _pin: pin.clone(),
            });
        }
        Entry {
            addresses,
            number,
            pin,
            is_used_by_batch: false,
        }
    }

    /// A descriptor shows all of its segment, and not just the rows of this read. So the caller
    /// must have the right to read whatever the segment was allocated for.
    fn may_read_all_of(&self, segment: &SharedSegment) -> bool {
        let scope = segment.share_scope();
        scope.is_some_and(|name| self.caller.may_read(&name))
    }

    /// Lets the memory report name the process, if it still maps the segment after a drop.
    fn record_mapping_process(&self, segment: &SharedSegment) {
        if let Peer::Local(process, _user) = self.caller.peer {
            segment.record_client(MappingProcess {
                process,
                token_name: self.caller.sender().token_name,
            });
        }
    }

    /// Returns the segments that have been numbered since the last call, in the order of their
    /// numbers.
    pub fn take_unsent(&mut self) -> Vec<UnsentSegment> {
        std::mem::take(&mut self.unsent)
    }

    /// Unpins the evictable segments that the batch has not used, and adds their Release frames to
    /// `chunk`.
    pub fn finish_batch(&mut self, chunk: &mut Rope) {
        if !self.has_pins {
            return;
        }
        self.entries.retain_mut(|entry| {
            let was_used = std::mem::take(&mut entry.is_used_by_batch);
            if entry.pin.is_none() {
                return true;
            }
            // The bytes of a segment that the client does not map have gone into the frame.
            let Some(number) = entry.number else {
                return false;
            };
            if !was_used {
                chunk.append(release_frame(number).into());
                return false;
            }
            true
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_releases_the_evictable_segments_that_it_has_passed() {
        let evictable = |number, is_used_by_batch| Entry {
            addresses: 0..0,
            number,
            pin: Some(SegmentPin {
                _bytes_in_segment: Buffer::default(),
                _quota: None,
            }),
            is_used_by_batch,
        };
        let loaded = Entry {
            pin: None,
            ..evictable(Some(1), false)
        };
        let mut table = SegmentTable::new(Budget::new(0), Caller::server());
        table.has_pins = true;
        table.entries = vec![
            loaded,
            evictable(Some(2), false),
            evictable(Some(3), true),
            evictable(None, true),
        ];
        let mut chunk = Rope::default();
        table.finish_batch(&mut chunk);
        let kept: Vec<_> = table.entries.iter().map(|entry| entry.number).collect();
        assert_eq!(kept, [Some(1), Some(3)]);
        assert_eq!(chunk.pieces().collect::<Vec<_>>(), [release_frame(2)]);
    }
}
