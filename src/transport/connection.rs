//! Serves one TCP connection, which speaks HTTP/1 or HTTP/2, with or without TLS.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use slicewire_client::tls::explain_certificate_failure;
use slicewire_protocol::error::{Error, Tag};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::batched_socket::BatchedSocket;
use super::port::Port;
use super::rope_socket::RopeSocket;
use super::router::Router;
use super::task_group::{RequestExecutor, TaskGroup};
use crate::service::Permit;

/// HTTP/2's flow-control window for one upload. It is enough for 80 MB/s over a link of 50 ms. It
/// is also how much of an upload can wait in memory that the budget does not count.
const UPLOAD_WINDOW_BYTES: u32 = 4 << 20;
/// A frame of this size is still in the cache when it is copied to its segment, and the next one
/// arrives meanwhile.
const MAX_FRAME_BYTES: u32 = 256 << 10;
/// More calls than this on one connection wait in the client.
const MAX_CONCURRENT_STREAMS: u32 = 1_024;
/// How many calls a client may cancel before the server has seen them. Thousands of cancelled calls
/// on one connection are ordinary, and must not close it.
const MAX_PENDING_RESETS: usize = 20_000;
/// How often a client may break HTTP/2's rules on one connection, and so make the server reset a
/// stream. Ordinary clients do that rarely, when frames cross a cancellation.
const MAX_PROVOKED_RESETS: usize = 20_000;
/// How long a connection may stay open without a request that is admitted.
const ADMISSION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a refused or failed connection stays open, so that its client can be told why.
const LINGER_TIMEOUT: Duration = Duration::from_secs(2);
/// The first byte that a TLS client sends.
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// A failure of TCP, TLS or HTTP, after which the connection is closed.
type ConnectionError = Box<dyn std::error::Error + Send + Sync>;

/// Serves a connection until it is closed, and holds `_permit` for as long.
///
/// With a `refusal`, the connection gets only that error, but its health checks are answered.
pub(super) async fn serve(
    socket: TcpStream,
    peer_address: SocketAddr,
    port: Arc<Port>,
    refusal: Option<Error>,
    _permit: Permit,
) {
    let Ok(local_address) = socket.local_addr() else {
        return;
    };
    let deadline = match refusal {
        Some(_) => LINGER_TIMEOUT,
        None => ADMISSION_TIMEOUT,
    };
    let router = Router::new(port, peer_address, local_address, refusal);
    let admitted = router.admitted.clone();
    tokio::select! {
        outcome = serve_tls_or_plain(socket, router) => {
            if let Err(cause) = outcome {
                log_failure(&cause);
            }
        }
        () = expire_unless_admitted(deadline, &admitted) => {}
    }
}

/// Returns after `deadline`, or never if a request is admitted before then.
async fn expire_unless_admitted(deadline: Duration, admitted: &CancellationToken) {
    if timeout(deadline, admitted.cancelled()).await.is_ok() {
        std::future::pending().await
    }
}

fn log_failure(cause: &ConnectionError) {
    match explain_certificate_failure(&**cause) {
        // The client hears only that its certificate was refused, so the log must say why.
        Some(fault) => tracing::warn!(fault, "a client's certificate was refused"),
        None => tracing::debug!(%cause, "a connection failed"),
    }
}

/// A port with TLS also takes plain connections. That lets a probe without a certificate check the
/// server's health, and tells any other client that it needs TLS.
async fn serve_tls_or_plain(socket: TcpStream, mut router: Router) -> Result<(), ConnectionError> {
    let Some(tls_config) = router.port.service.gate.tls() else {
        return serve_http(socket, router).await;
    };
    let mut first_byte = [0];
    let peeking = socket.peek(&mut first_byte);
    let draining = router.port.tasks.draining();
    let Some(peeked_len) = draining.run_until_cancelled(peeking).await else {
        return Ok(());
    };
    if peeked_len? == 1 && first_byte == [TLS_HANDSHAKE_RECORD] {
        let socket = TlsAcceptor::from(tls_config).accept(socket).await?;
        return serve_http(socket, router).await;
    }
    let message = "this server needs TLS; connect with grpc+tls:// or https://";
    router.refusal = Some(Tag::Unauthenticated.error(message));
    serve_http(socket, router).await
}

/// Has hyper serve the connection, and sends what hyper has written each time that hyper yields.
async fn serve_http(socket: impl RopeSocket, router: Router) -> Result<(), ConnectionError> {
    let socket = BatchedSocket::new(socket, router.port.service.budget.clone());
    let tasks = router.port.tasks.clone();
    let router = Arc::new(router);
    let handler = service_fn(move |request| {
        let router = router.clone();
        async move { Ok::<_, Infallible>(router.answer(request).await) }
    });
    let builder = http_builder(&tasks);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket.clone()), handler));

    let mut drain_began = pin!(tasks.draining().cancelled());
    let mut is_draining = false;
    let outcome = poll_fn(|context| {
        if !is_draining && drain_began.as_mut().poll(context).is_ready() {
            is_draining = true;
            connection.as_mut().graceful_shutdown();
        }
        let progress = connection.as_mut().poll(context);
        match socket.poll_send(context) {
            Poll::Ready(Err(cause)) if progress.is_pending() => Poll::Ready(Err(cause.into())),
            _ => progress,
        }
    })
    .await;

    // After a failure, the last bytes may tell the client why.
    _ = timeout(LINGER_TIMEOUT, poll_fn(|context| socket.poll_send(context))).await;
    outcome
}

fn http_builder(tasks: &TaskGroup) -> Builder<RequestExecutor> {
    let mut builder = Builder::new(tasks.request_executor());
    builder.http1().timer(TokioTimer::new());
    builder
        .http2()
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(UPLOAD_WINDOW_BYTES)
        .initial_connection_window_size(2 * UPLOAD_WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
        .max_local_error_reset_streams(MAX_PROVOKED_RESETS);
    builder
}
