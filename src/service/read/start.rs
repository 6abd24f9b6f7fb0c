//! The beginning of a read: from the bytes of its ticket to a stream that is ready to be polled.

use std::sync::Arc;

use bytes::Bytes;
use slicewire_core::executor::Effort;
use slicewire_core::segment::{BacklogMarker, Reservation, Rope};
use slicewire_protocol::error::{Result, refuse};
use slicewire_protocol::json::max_parse_memory;
use slicewire_protocol::ticket::Ticket;
use slicewire_read::plan::Planner;
use slicewire_read::stream::{MemoryWait, MessageStream};

use super::protocol::Framing;
use super::record::ReadRecord;
use crate::access::Caller;
use crate::service::{LONG_REQUEST_BYTES, Service};

/// A read's messages, with the protocol that frames them. It moves between threads as one value.
pub(super) struct FramedStream<P> {
    pub caller: Caller,
    pub messages: MessageStream,
    pub protocol: P,
    /// The reservation for a long ticket and a wide schema, which stay until the stream ends.
    _plan_memory: Reservation,
}

/// Some framed messages, which are written to the transport together.
pub(super) struct FramedBytes {
    pub bytes: Rope,
    /// Tells reads that lack memory that the bytes may soon leave it.
    pub _backlog_marker: BacklogMarker,
}

impl<P: Framing> FramedStream<P> {
    /// Finds all that is wrong with the ticket, except a batch that is too large.
    pub async fn open(
        record: &mut ReadRecord,
        caller: Caller,
        protocol: P,
        ticket_json: Bytes,
    ) -> Result<Box<Self>> {
        let service = record.service().clone();
        let ticket_effort = Effort::long_if(ticket_json.len() > LONG_REQUEST_BYTES);
        let parsing = parse_ticket(service.clone(), ticket_json);
        let (ticket, mut memory) = record.run(ticket_effort, parsing).await?;
        record.note_datasets(&ticket);
        if ticket.partitions.is_some() {
            refuse!(
                "`partitions` belongs in GetFlightInfo, whose endpoints hold the tickets to read"
            );
        }

        let finding = find_datasets(service.clone(), caller.clone(), ticket);
        let mut planner = record.run(ticket_effort, finding).await?;
        record.wait_for_indexes(&mut planner).await?;
        MemoryWait::new(&service.budget)
            .grow(&mut memory, planner.plan_bytes())
            .await?;

        let plan_effort = ticket_effort.max(planner.effort());
        let planning = Self::plan(service, caller, protocol, planner, memory);
        let stream = record.run(plan_effort, planning).await?;
        record.note_stream(&stream.messages);
        Ok(stream)
    }

    async fn plan(
        service: Arc<Service>,
        caller: Caller,
        mut protocol: P,
        planner: Planner,
        mut memory: Reservation,
    ) -> Result<Box<Self>> {
        let mut plan = planner.into_plan()?;
        // The plan takes over the ticket's reservation. If that were given back first, another read
        // could take it.
        let needed = plan.bytes() + MessageStream::header_bytes(&plan.schema);
        memory.shrink_to(needed);
        let missing = needed - memory.bytes();
        MemoryWait::new(&service.budget)
            .grow(&mut memory, missing)
            .await?;

        let delivery = protocol.begin(&caller, &mut plan);
        let mut messages = service.engine.messages(plan, delivery)?;
        protocol.prepare(&mut messages);
        Ok(Box::new(Self {
            caller,
            messages,
            protocol,
            _plan_memory: memory,
        }))
    }

    /// Makes and frames the next group of messages. Returns `None` after the last one.
    pub async fn next(&mut self) -> Result<Option<FramedBytes>> {
        let Some(group) = self.messages.next_group(P::MIN_WRITE_BYTES).await? else {
            return Ok(None);
        };
        let mut bytes = Rope::default();
        for message in group.messages {
            self.protocol.frame(message, &mut bytes)?;
        }
        if let Some(pin_quota) = group.pin_quota {
            bytes.hold_shared(pin_quota);
        }
        self.protocol.finish_group(&mut bytes)?;
        Ok(Some(FramedBytes {
            bytes,
            _backlog_marker: group.backlog_marker,
        }))
    }
}

/// Returns the ticket, and the reservation for its memory.
async fn parse_ticket(service: Arc<Service>, json: Bytes) -> Result<(Ticket, Reservation)> {
    let mut memory = service.budget.read_reservation();
    MemoryWait::new(&service.budget)
        .grow(&mut memory, max_parse_memory(&json))
        .await?;
    Ok((Ticket::parse(&json)?, memory))
}

async fn find_datasets(service: Arc<Service>, caller: Caller, ticket: Ticket) -> Result<Planner> {
    service.planner(&caller, ticket)
}
