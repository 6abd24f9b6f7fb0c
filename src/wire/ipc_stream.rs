//! Frames messages as an Arrow IPC stream.

use super::Message;
use crate::segment::Rope;

const CONTINUATION: [u8; 4] = [0xff; 4];
/// A message of no bytes.
pub const END: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// Adds `message` to `out`. The format has no place for its `app_metadata`.
pub fn frame(message: Message, out: &mut Rope) {
    // Bodies are multiples of 16 too, so each is aligned for any type.
    let lead_len = (END.len() + message.header.len()).next_multiple_of(16);
    let mut lead = Vec::with_capacity(lead_len);
    lead.extend(CONTINUATION);
    lead.extend(((lead_len - END.len()) as u32).to_le_bytes());
    lead.extend(message.header);
    lead.resize(lead_len, 0);
    out.append(lead.into());
    out.append(message.body);
}
