//! The Arrow Flight service.
//!
//! It speaks gRPC over hyper's bodies directly. tonic's server would copy each response, and would
//! refuse an oversized request in words of its own, without a tag.

mod actions;
mod discovery;
mod do_get;
mod do_put;
mod reply;
mod request;

use std::sync::Arc;

pub use reply::refusal;

use crate::error::{Result, Tag, quoted};
use crate::service::{Request, Response, Service};

const SERVICE_PATH: &str = "/arrow.flight.protocol.FlightService/";

pub fn is_grpc(request: &Request) -> bool {
    let content_type = request.headers().get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub async fn answer(service: Arc<Service>, request: Request) -> Response {
    route(service, request).await.unwrap_or_else(|error| refusal(&error))
}

async fn route(service: Arc<Service>, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let method = head.uri.path().strip_prefix(SERVICE_PATH);
    if method == Some("DoGet") {
        return do_get::answer(service, body).await;
    }
    service.check_ready()?;
    match method {
        Some("DoPut") => do_put::answer(service, body).await,
        Some("ListFlights") => reply::to_message(service, body, discovery::list_flights).await,
        Some("GetFlightInfo") => reply::to_message(service, body, discovery::get_flight_info).await,
        Some("PollFlightInfo") => reply::to_message(service, body, discovery::poll_flight_info).await,
        Some("GetSchema") => reply::to_message(service, body, discovery::get_schema).await,
        Some("ListActions") => reply::to_message(service, body, actions::list).await,
        Some("DoAction") => reply::to_message(service, body, actions::run).await,
        _ => Err(Tag::Unimplemented.error(format_args!("this server has no method {}", quoted(head.uri.path())))),
    }
}
