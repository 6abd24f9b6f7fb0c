//! Reads the one message of a call.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::error::{Result, Size, Tag, invalid, refuse};
use crate::segment::Reservation;
use crate::slice::MAX_TICKET_BYTES;
use crate::wire::grpc::PREFIX_BYTES;

const MAX_WAIT: Duration = Duration::from_secs(60);
/// Requests up to this size are always taken, so that `stats` answers when memory is full.
const UNCHARGED_BYTES: usize = 16 << 10;
/// Room for the fields around a ticket.
const ENVELOPE_BYTES: usize = 1 << 10;

/// The length in a gRPC message's prefix.
pub fn declared_len(prefix: &[u8; PREFIX_BYTES]) -> Result<usize> {
    let [compressed, len @ ..] = *prefix;
    if compressed != 0 {
        return Err(Tag::Unimplemented.error("gRPC message compression is not supported; turn it off in the client"));
    }
    Ok(u32::from_be_bytes(len) as usize)
}

/// The message, which `charge` grows to cover.
pub async fn read<T: prost::Message + Default>(body: Incoming, charge: &mut Reservation) -> Result<T> {
    let bytes = tokio::time::timeout(MAX_WAIT, read_bytes(body, charge)).await;
    let bytes = bytes.map_err(|_| invalid(format_args!("the request did not arrive within {MAX_WAIT:?}")))??;
    T::decode(bytes).map_err(|cause| invalid(format_args!("the request is not valid protobuf: {cause}")))
}

async fn read_bytes(mut body: Incoming, charge: &mut Reservation) -> Result<Bytes> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(invalid)?.into_data() else { continue };
        charge.resize((bytes.len() + data.len()).saturating_sub(UNCHARGED_BYTES))?;
        bytes.extend_from_slice(&data);
        let Some(len) = bytes.first_chunk().map(declared_len).transpose()? else { continue };
        if len > MAX_TICKET_BYTES + ENVELOPE_BYTES {
            let limit = Size(MAX_TICKET_BYTES);
            return Err(Tag::TooLarge.error(format_args!("the request has {}; the limit is {limit}", Size(len))));
        }
        if bytes.len() >= PREFIX_BYTES + len {
            return Ok(Bytes::from(bytes).slice(PREFIX_BYTES..PREFIX_BYTES + len));
        }
    }
    refuse!("the request ended before its message did")
}
