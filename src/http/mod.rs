//! The plain HTTP routes.

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, header};
use http_body_util::{BodyExt, Full};

use crate::segment::Rope;
use crate::service::{Request, Response, Service};

pub async fn answer(service: Arc<Service>, request: Request) -> Response {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
    }
    match request.uri().path() {
        "/healthz" => text(StatusCode::OK, "ok"),
        "/readyz" => match service.check_ready() {
            Ok(()) => text(StatusCode::OK, "ready"),
            Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, &error.for_client()),
        },
        "/" => text(StatusCode::OK, concat!("slicewire ", env!("CARGO_PKG_VERSION"), ": see /healthz and /readyz")),
        _ => text(StatusCode::NOT_FOUND, "not_found: the routes are /healthz and /readyz"),
    }
}

fn text(status: StatusCode, line: &str) -> Response {
    let body = Full::new(Rope::from(format!("{line}\n").into_bytes()));
    let mut response = Response::new(body.map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
