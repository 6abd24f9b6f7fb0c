//! Reads the one message of a call.

use hyper::body::Incoming;

use crate::error::{Result, Tag, invalid, refuse};
use crate::segment::Reservation;
use crate::service::read_request;
use crate::wire::grpc::PREFIX_BYTES;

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
    let framed_len =
        |bytes: &[u8]| bytes.first_chunk().map(|prefix| Ok(PREFIX_BYTES + declared_len(prefix)?)).transpose();
    let bytes = read_request(body, charge, framed_len).await?;
    let Some(end) = framed_len(&bytes)?.filter(|&end| end <= bytes.len()) else {
        refuse!("the request ended before its message did");
    };
    T::decode(bytes.slice(PREFIX_BYTES..end))
        .map_err(|cause| invalid(format_args!("the request is not valid protobuf: {cause}")))
}
