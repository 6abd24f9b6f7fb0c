//! Reads `FlightData` messages field by field, so that a body can be decoded while it arrives.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Take};
use std::sync::Arc;

use arrow_flight::FlightDescriptor;

use super::incoming::BlockingBody;
use crate::error::{Result, Size, Tag, refuse};
use crate::flight::request::{declared_len, decode};
use crate::ingest::{MAX_HEADER_BYTES, unreadable};
use crate::segment::{Budget, Extent, Reservation};
use crate::slice::MAX_TICKET_BYTES;
use crate::wire::grpc::{APP_METADATA_FIELD, BODY_FIELD, HEADER_FIELD, PREFIX_BYTES};

const DESCRIPTOR_FIELD: u32 = 1;
const COMMIT: &[u8] = b"commit";
/// Protobuf's limit.
const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// A message, but for a body that is still to come.
pub struct Envelope {
    /// With the charge for it.
    pub descriptor: Option<(FlightDescriptor, Reservation)>,
    pub header: Extent,
    pub body_len: usize,
    /// A body that was not the last field had to be read past.
    pub spooled_body: Option<Extent>,
}

pub enum Body<'a> {
    Arriving(Arriving<'a>),
    Spooled(Extent),
}

pub struct Messages {
    /// Limited to the rest of the current message.
    rest: Take<BlockingBody>,
    budget: Arc<Budget>,
    last_said_commit: bool,
}

impl Messages {
    pub fn new(body: BlockingBody, budget: &Arc<Budget>) -> Self {
        Self { rest: body.take(0), budget: budget.clone(), last_said_commit: false }
    }

    pub fn last_said_commit(&self) -> bool {
        self.last_said_commit
    }

    /// `None` at a clean end of the stream.
    pub fn next(&mut self) -> Result<Option<Envelope>> {
        self.skip(self.left())?;
        if self.rest.get_mut().fill_buf().map_err(unreadable)?.is_empty() {
            return Ok(None);
        }
        let mut prefix = [0; PREFIX_BYTES];
        self.rest.get_mut().read_exact(&mut prefix).map_err(unreadable)?;
        self.rest.set_limit(within("a message", declared_len(&prefix)?, MAX_MESSAGE_BYTES)? as u64);
        self.last_said_commit = false;

        let mut envelope = Envelope { descriptor: None, header: self.spool(0)?, body_len: 0, spooled_body: None };
        while self.left() > 0 {
            let (field, len) = self.field_start()?;
            match field {
                DESCRIPTOR_FIELD => {
                    let bytes = self.spool(within("a descriptor", len, MAX_TICKET_BYTES)?)?;
                    let mut charge = self.budget.read_scratch();
                    envelope.descriptor = Some((decode(&bytes[..], &mut charge)?, charge));
                }
                HEADER_FIELD => envelope.header = self.spool(within("an IPC header", len, MAX_HEADER_BYTES)?)?,
                APP_METADATA_FIELD if len == COMMIT.len() => self.last_said_commit = *self.spool(len)? == *COMMIT,
                BODY_FIELD => {
                    envelope.body_len = len;
                    envelope.spooled_body = (len < self.left()).then(|| self.spool(len)).transpose()?;
                    if envelope.spooled_body.is_none() {
                        break;
                    }
                }
                _ => self.skip(len)?,
            }
        }
        if envelope.header.is_empty() && envelope.body_len > 0 {
            refuse!("a message has a body but no IPC header");
        }
        Ok(Some(envelope))
    }

    /// The current message's body. It is held whole only if it cannot be read `in_order`.
    pub fn body(&mut self, spooled: Option<Extent>, in_order: bool) -> Result<Body<'_>> {
        Ok(match spooled {
            Some(bytes) => Body::Spooled(bytes),
            None if in_order => Body::Arriving(Arriving { len: self.rest.limit(), rest: &mut self.rest }),
            None => Body::Spooled(self.spool(self.left())?),
        })
    }

    fn left(&self) -> usize {
        self.rest.limit() as usize
    }

    /// A field's number, and the length of what is left of it.
    fn field_start(&mut self) -> Result<(u32, usize)> {
        let key = self.varint()?;
        // Only fields with a length are known, so the others get the number of none.
        let (field, len) = match key & 7 {
            0 => (0, self.varint().map(|_| 0)?),
            1 => (0, 8),
            2 => (u32::try_from(key >> 3).unwrap_or(0), self.varint()? as usize),
            5 => (0, 4),
            _ => refuse!("a message is not valid protobuf"),
        };
        if len > self.left() {
            refuse!("a field claims {}, but its message has only {} left", Size(len), Size(self.left()));
        }
        Ok((field, len))
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.rest.read_exact(&mut byte).map_err(unreadable)?;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        refuse!("a message is not valid protobuf")
    }

    fn spool(&mut self, len: usize) -> Result<Extent> {
        let mut bytes = Extent::alone(&self.budget, len)?;
        self.rest.read_exact(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }

    fn skip(&mut self, len: usize) -> Result<()> {
        skip(&mut self.rest, len as u64).map_err(unreadable)
    }
}

fn within(what: &str, len: usize, limit: usize) -> Result<usize> {
    if len > limit {
        return Err(Tag::TooLarge.error(format_args!("{what} has {}; the limit is {}", Size(len), Size(limit))));
    }
    Ok(len)
}

fn skip(rest: &mut Take<BlockingBody>, len: u64) -> io::Result<()> {
    let skipped = io::copy(&mut rest.take(len), &mut io::sink())?;
    if skipped < len { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// A body on its way in, which can seek only forwards.
pub struct Arriving<'a> {
    rest: &'a mut Take<BlockingBody>,
    len: u64,
}

impl Read for Arriving<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.rest.read(bytes)
    }
}

impl Seek for Arriving<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = self.len - self.rest.limit();
        match to {
            SeekFrom::Current(0) => Ok(position),
            SeekFrom::Start(target) if target >= position => skip(self.rest, target - position).map(|()| target),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}
