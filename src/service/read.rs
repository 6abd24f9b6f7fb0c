//! One read, from its ticket to its last byte.

use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use http::HeaderMap;

use super::record::ReadRecord;
use super::{LONG_REQUEST_BYTES, Service};
use crate::error::{Result, refuse};
use crate::segment::{Reservation, Rope, page_in};
use crate::slice::Ticket;
use crate::sync::off_thread_if;
use crate::wire::{Encoder, Message};

/// Small messages go to the transport together: HTTP/2 peers close a connection over many tiny frames.
const MIN_CHUNK_BYTES: usize = 32 << 10;

/// A row number takes two bytes of JSON at least, and eight in a list that may be half empty.
const MAX_PARSED_BYTES_PER_BYTE: usize = 8;

/// Adds a message to a chunk, as a protocol frames it.
pub type Framing = fn(Message, &mut Rope);

pub struct Read {
    record: ReadRecord,
    /// Covers a long ticket, which is kept until the stream ends.
    _ticket: Reservation,
    /// Gone once the stream has failed.
    encoder: Option<Box<Encoder>>,
    /// An error that came after messages which are sent first.
    outcome: Result<()>,
}

impl Read {
    /// Fails, before anything is sent, for all that is wrong with the caller or the ticket. `ticket`
    /// reads the request's body, and is awaited only once the caller is let in.
    pub async fn start(
        service: &Arc<Service>,
        method: &'static str,
        headers: &HeaderMap,
        ticket: impl Future<Output = Result<Bytes>>,
    ) -> Result<Self> {
        let mut record = ReadRecord::begin(service, method, headers);
        let mut charge = service.budget.read_scratch();
        match Self::encoder(&mut record, &mut charge, headers, ticket).await {
            Ok(encoder) => Ok(Self { record, _ticket: charge, encoder: Some(encoder), outcome: Ok(()) }),
            Err(error) => Err(record.fail(error)),
        }
    }

    async fn encoder(
        record: &mut ReadRecord,
        charge: &mut Reservation,
        headers: &HeaderMap,
        ticket: impl Future<Output = Result<Bytes>>,
    ) -> Result<Box<Encoder>> {
        let service = record.service().clone();
        let caller = service.gate.admit(headers)?;
        service.check_ready()?;
        record.take_place()?;
        let bytes = ticket.await?;
        let long = bytes.len() > LONG_REQUEST_BYTES;
        let ticket_bytes = if long { bytes.len() } else { 0 };
        charge.grow(ticket_bytes * MAX_PARSED_BYTES_PER_BYTE)?;
        let ticket = off_thread_if(long, move || Ticket::parse(&bytes)).await?;
        charge.shrink_to(ticket_bytes + ticket.rows.as_ref().map_or(0, |rows| rows.capacity() * size_of::<usize>()));
        record.reads(&ticket.dataset, ticket.version.as_deref().unwrap_or_default());
        if ticket.partitions.is_some() {
            refuse!("`partitions` belongs in GetFlightInfo, whose endpoints hold the tickets to read");
        }
        let encoder =
            off_thread_if(long, move || Encoder::new(service.catalog.plan(&caller, ticket)?, &service.budget)).await?;
        record.reads(&encoder.dataset().name, &encoder.dataset().version);
        Ok(Box::new(encoder))
    }

    /// The stream's bytes. Each chunk is made when the transport asks for it, and an error is the last item.
    pub fn into_chunks(self, framing: Framing) -> impl Stream<Item = Result<Rope>> + Send {
        futures::stream::unfold(Some(self), move |read| async move {
            let mut read = read?;
            match read.next_chunk(framing).await {
                Ok(Some(chunk)) => Some((Ok(chunk), Some(read))),
                Ok(None) => None,
                Err(error) => Some((Err(read.record.fail(error)), None)),
            }
        })
    }

    async fn next_chunk(&mut self, framing: Framing) -> Result<Option<Rope>> {
        self.record.stop_waiting();
        let Some(mut encoder) = self.encoder.take().filter(|encoder| !encoder.is_done()) else {
            self.outcome.clone()?;
            self.record.succeed();
            return Ok(None);
        };
        // The connection sends the chunk before this one meanwhile, and other requests get their turn.
        if encoder.cost().messages > 0 {
            tokio::task::yield_now().await;
        }
        let (encoder, chunk, outcome) = off_thread_if(encoder.next_is_long(), move || {
            let mut chunk = Rope::default();
            let outcome = fill(&mut encoder, &mut chunk, framing);
            if encoder.dataset().is_mapped {
                chunk.pieces().for_each(page_in);
            }
            Ok((encoder, chunk, outcome))
        })
        .await?;
        self.record.cost = encoder.cost();
        self.encoder = outcome.is_ok().then_some(encoder);
        self.outcome = outcome;
        if chunk.is_empty() {
            self.outcome.clone()?;
        }
        self.record.handed_over(chunk.len());
        Ok(Some(chunk))
    }
}

fn fill(encoder: &mut Encoder, chunk: &mut Rope, framing: Framing) -> Result<()> {
    // Counted before compression, which can shrink any amount of work to next to nothing.
    let mut bytes = 0;
    // The first batch waits for no other.
    let min_bytes = if encoder.cost().messages == 0 { 1 } else { MIN_CHUNK_BYTES };
    while bytes < min_bytes && !encoder.is_done() {
        for message in encoder.next_messages()? {
            bytes += message.header.len() + message.plain_body_len;
            framing(message, chunk);
        }
    }
    Ok(())
}
