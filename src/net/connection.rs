//! One connection, of HTTP/1 or HTTP/2.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;

use super::batched_io::BatchedIo;
use super::{Lifetime, Port};
use crate::error::Tag;
use crate::service::{Request, Response, Service};
use crate::{flight, http};

/// Enough for 80 MB/s over a link of 50 ms. It is also what an upload can have waiting outside the budget.
const UPLOAD_WINDOW_BYTES: u32 = 4 << 20;
const MAX_FRAME_BYTES: u32 = 1 << 20;
const LAST_WORDS: Duration = Duration::from_secs(2);
/// More calls than this on one connection wait in the client.
const MAX_STREAMS: u32 = 1_024;
/// Thousands of cancelled calls on one connection are ordinary, and must not close it.
const MAX_UNSEEN_RESETS: usize = 20_000;

/// Requests are tracked like connections, so that a drain waits for their spans too.
#[derive(Clone)]
struct Executor(tokio_util::task::TaskTracker);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, request: F) {
        self.0.spawn(request);
    }
}

async fn answer(service: Arc<Service>, port: Port, request: Request) -> Result<Response, Infallible> {
    Ok(match (flight::is_grpc(&request), port.serves_flight) {
        (true, true) => flight::answer(service, request).await,
        (true, false) => flight::refusal(&Tag::Unimplemented.error("this is the HTTP port; Flight is at --listen")),
        (false, _) => http::answer(service, request, port.is_loopback).await,
    })
}

pub async fn serve(socket: TcpStream, service: Arc<Service>, port: Port, lifetime: Lifetime) {
    // It fails only for a socket that is closed already.
    let _ = socket.set_nodelay(true);
    let io = BatchedIo::new(socket);
    let mut protocols = Builder::new(Executor(lifetime.tasks.clone()));
    protocols.http1().timer(TokioTimer::new());
    protocols
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(UPLOAD_WINDOW_BYTES)
        .initial_connection_window_size(2 * UPLOAD_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_UNSEEN_RESETS);
    let requests = service_fn(move |request| answer(service.clone(), port, request));
    let mut connection = pin!(protocols.serve_connection(TokioIo::new(io.clone()), requests));

    let mut drain = pin!(lifetime.draining.cancelled());
    let mut is_draining = false;
    let outcome = poll_fn(|context| {
        if !is_draining && drain.as_mut().poll(context).is_ready() {
            is_draining = true;
            connection.as_mut().graceful_shutdown();
        }
        let state = connection.as_mut().poll(context);
        match io.poll_send(context) {
            Poll::Ready(Err(cause)) if state.is_pending() => Poll::Ready(Err(cause.into())),
            _ => state,
        }
    });
    if let Err(cause) = outcome.await {
        tracing::debug!(%cause, "a connection failed");
        // The last bytes may say why.
        let _ = tokio::time::timeout(LAST_WORDS, poll_fn(|context| io.poll_send(context))).await;
    }
}
