//! `DoGet`.

use std::sync::Arc;

use hyper::body::Incoming;

use super::{reply, request};
use crate::error::Result;
use crate::service::{Read, ReadRecord, Response, Service};
use crate::wire::grpc;

pub async fn answer(service: Arc<Service>, body: Incoming) -> Result<Response> {
    let record = ReadRecord::begin(&service);
    let mut charge = service.budget.read_scratch();
    let ticket = async {
        service.check_ready()?;
        Ok(request::read::<arrow_flight::Ticket>(body, &mut charge).await?.ticket)
    };
    let read = Read::start(record, ticket.await).await?;
    Ok(reply::stream(read.into_chunks(grpc::frame)))
}
