//! A call of one message, which is answered off the async workers.

use std::sync::Arc;

use futures::stream;
use serde::de::DeserializeOwned;

use super::{reply, request};
use crate::access::Caller;
use crate::error::Result;
use crate::json::{parse_request, parsed_bytes};
use crate::segment::{Reservation, Rope};
use crate::service::{Request, Response, Service};
use crate::sync::{Cancellation, off_thread};
use crate::wire::grpc::frame_protobuf;

/// A long list of answers is made this many bytes at a time, as its client takes them.
const CHUNK_BYTES: usize = 256 << 10;

pub struct Call {
    pub service: Arc<Service>,
    pub caller: Caller,
    /// Covers the request, and all that is made for its next answer.
    pub charge: Reservation,
    pub cancelled: Cancellation,
}

impl Call {
    pub fn parse<T: DeserializeOwned>(&mut self, what: &str, json: &[u8]) -> Result<T> {
        self.charge.grow_if_large(parsed_bytes(json))?;
        parse_request(what, json)
    }

    /// Reads the request, and runs `handler` on it.
    async fn handle<Asked: prost::Message + Default + 'static, T: Send + 'static>(
        service: Arc<Service>,
        caller: Caller,
        request: Request,
        handler: impl FnOnce(&mut Self, Asked) -> Result<T> + Send + 'static,
    ) -> Result<(Self, T)> {
        let mut charge = service.budget.read_scratch();
        let asked = request::read(request.into_body(), &mut charge).await?;
        let mut call = Self { service, caller, charge, cancelled: Cancellation::default() };
        let _cancels = call.cancelled.on_drop();
        off_thread(move || handler(&mut call, asked).map(|handled| (call, handled))).await
    }

    /// The answer keeps a charge for itself until it is sent. What else the call took is given back.
    fn frame(&mut self, answer: impl prost::Message) -> Result<Rope> {
        let mut own = self.service.budget.read_scratch();
        own.grow_if_large(answer.encoded_len())?;
        let mut framed = frame_protobuf(&answer);
        framed.hold(own);
        drop(answer);
        self.charge.shrink_to(0);
        Ok(framed)
    }
}

/// Answers with the one message that `handler` makes.
pub async fn answer<Asked: prost::Message + Default + 'static, Answer: prost::Message + 'static>(
    service: Arc<Service>,
    caller: Caller,
    request: Request,
    handler: fn(&mut Call, Asked) -> Result<Answer>,
) -> Result<Response> {
    let framed = move |call: &mut Call, asked| handler(call, asked).and_then(|answer| call.frame(answer));
    let (_, framed) = Call::handle(service, caller, request, framed).await?;
    Ok(reply::stream(stream::iter([Ok(framed)])))
}

/// Answers with a message for each item that `list` gives, as `describe` makes it.
pub async fn answer_each<
    Asked: prost::Message + Default + 'static,
    Item: Send + 'static,
    Answer: prost::Message + 'static,
>(
    service: Arc<Service>,
    caller: Caller,
    request: Request,
    list: fn(&mut Call, Asked) -> Result<Vec<Item>>,
    describe: fn(&mut Call, Item) -> Result<Answer>,
) -> Result<Response> {
    let (call, items) = Call::handle(service, caller, request, list).await?;
    let chunks = stream::try_unfold((call, items.into_iter()), move |(mut call, mut items)| {
        off_thread(move || {
            let mut chunk = Rope::default();
            while chunk.len() < CHUNK_BYTES
                && let Some(item) = items.next()
            {
                chunk.append(describe(&mut call, item).and_then(|answer| call.frame(answer))?);
            }
            Ok((!chunk.is_empty()).then_some((chunk, (call, items))))
        })
    });
    Ok(reply::stream(chunks))
}
