//! The plain HTTP routes.

mod browsers;
mod get;

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Full};

use crate::error::{Error, Result, Tag};
use crate::segment::Rope;
use crate::service::{Request, Response, Service};

const ROUTES: &str = "the routes are GET /healthz, GET /readyz and POST /v1/get";

pub async fn answer(service: Arc<Service>, request: Request, on_loopback: bool) -> Response {
    let origin = browsers::allowed_origin(&request, &service.cors_origins);
    let mut response = route(service, request, on_loopback).await.unwrap_or_else(|error| refusal(&error));
    browsers::allow(origin, response.headers_mut());
    response
}

async fn route(service: Arc<Service>, request: Request, on_loopback: bool) -> Result<Response> {
    let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
    match request.uri().path() {
        "/healthz" if is_get => return Ok(text(StatusCode::OK, "ok")),
        "/readyz" if is_get => return service.check_ready().map(|()| text(StatusCode::OK, "ready")),
        _ if on_loopback => browsers::check_host(&request)?,
        _ => {}
    }
    match (request.uri().path(), request.method()) {
        ("/v1/get", &Method::POST) => get::answer(service, request.into_body()).await,
        ("/v1/get", &Method::OPTIONS) => Ok(text(StatusCode::OK, "POST a ticket")),
        ("/", _) if is_get => Ok(text(StatusCode::OK, &format!("slicewire {}: {ROUTES}", env!("CARGO_PKG_VERSION")))),
        ("/" | "/healthz" | "/readyz" | "/v1/get", _) => {
            Ok(text(StatusCode::METHOD_NOT_ALLOWED, &format!("invalid_request: {ROUTES}")))
        }
        _ => Err(Tag::NotFound.error(ROUTES)),
    }
}

fn refusal(error: &Error) -> Response {
    let status = match error.kind() {
        Tag::InvalidRequest | Tag::SchemaMismatch | Tag::IncompleteUpload | Tag::OutOfRange => StatusCode::BAD_REQUEST,
        Tag::Forbidden => StatusCode::FORBIDDEN,
        Tag::NotFound => StatusCode::NOT_FOUND,
        Tag::AlreadyExists | Tag::StaleVersion | Tag::ReadOnly => StatusCode::CONFLICT,
        Tag::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Tag::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        Tag::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Tag::MemoryLimit | Tag::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    text(status, &error.for_client())
}

fn text(status: StatusCode, line: &str) -> Response {
    let body = Full::new(Rope::from(format!("{line}\n").into_bytes()));
    let mut response = Response::new(body.map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    // An error repeats what the client sent, which must stay text.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
