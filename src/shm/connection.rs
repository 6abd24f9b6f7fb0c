//! Serves one connection: a greeting, and then either reads, one after another, or an upload.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use slicewire_core::executor::run_blocking;
use slicewire_core::segment::ClientBuffers;
use slicewire_protocol::shm::{BUFFERS_MARKER, BufferRequest, Greeting, UPLOAD_MARKER, VERSION};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::incoming::{Event, Incoming};
use super::read::{self, ReadHead};
use super::sockets::SEND_BUFFER_BYTES;
use super::upload;
use crate::access::{Caller, Peer, User};
use crate::service::Service;
use crate::wire::http::MAX_REQUEST_WAIT;

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection keeps its free buffers for the next read for this long. After a longer pause, the
/// time that new buffers take no longer matters.
const FREE_BUFFER_LIFETIME: Duration = Duration::from_millis(250);
/// The kernel does not say when a client unmaps a buffer, so the server asks at this interval.
const UNMAP_POLL_PAUSE: Duration = Duration::from_millis(100);

/// What follows the reads of a connection.
enum AfterReads {
    Close,
    Upload,
}

/// Serves a connection until the client closes it, or until it is idle while `draining`.
///
/// Whatever breaks the protocol, or a limit, just ends the connection. A client then reads over the
/// network, and hears the reason there.
pub async fn serve(
    mut socket: UnixStream,
    service: Arc<Service>,
    draining: CancellationToken,
) -> io::Result<()> {
    SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER_BYTES)?;
    let greeting =
        async { timeout(GREETING_TIMEOUT, answer_greeting(&mut socket, &service)).await? };
    let Some(admitted) = draining.run_until_cancelled(greeting).await else {
        return Ok(());
    };
    let mut caller = admitted?;

    let buffers = ClientBuffers::new(&service.buffer_quota);
    let outcome = serve_reads(&mut socket, &service, &mut caller, &buffers, &draining).await;
    if !buffers.is_empty() {
        tokio::spawn(count_until_unmapped(buffers));
    }
    match outcome? {
        AfterReads::Close => Ok(()),
        AfterReads::Upload => upload::serve(socket, service, caller).await,
    }
}

async fn serve_reads(
    socket: &mut UnixStream,
    service: &Arc<Service>,
    caller: &mut Caller,
    buffers: &Arc<ClientBuffers>,
    draining: &CancellationToken,
) -> io::Result<AfterReads> {
    let (receiving, mut sending) = socket.split();
    let mut incoming = Incoming::new(receiving, buffers.clone());
    loop {
        let waiting = wait_for_request(&mut incoming, buffers);
        let Some(Ok(Event::Request)) = draining.run_until_cancelled(waiting).await else {
            return Ok(AfterReads::Close);
        };
        let first_word = incoming.read_u32().await?;
        if first_word == UPLOAD_MARKER {
            return Ok(AfterReads::Upload);
        }
        let head = timeout(MAX_REQUEST_WAIT, read_head(&mut incoming, first_word)).await??;
        let outcome =
            read::serve(&mut incoming, &mut sending, service, caller, buffers, head).await;
        buffers.end_read();
        outcome?;
    }
}

/// Takes back buffers until a request begins, and frees those that stay unused meanwhile.
async fn wait_for_request(
    incoming: &mut Incoming<'_>,
    buffers: &Arc<ClientBuffers>,
) -> io::Result<Event> {
    loop {
        let event = if buffers.has_free_buffers() {
            timeout(FREE_BUFFER_LIFETIME, incoming.take_returns()).await
        } else {
            Ok(incoming.next_event().await)
        };
        match event {
            Ok(Ok(Event::Returned)) => {}
            Ok(other) => return other,
            Err(_elapsed) => {
                in_blocking_pool(buffers, ClientBuffers::retire_free_buffers).await;
            }
        }
    }
}

async fn read_head(incoming: &mut Incoming<'_>, first_word: u32) -> io::Result<ReadHead> {
    if first_word != BUFFERS_MARKER {
        return Ok(ReadHead {
            ticket_len: first_word as usize,
            buffer_request: None,
        });
    }
    let max_lent = incoming.read_u32().await?;
    let writable = incoming.read_u32().await?;
    let request = BufferRequest::new(max_lent, writable).ok_or(io::ErrorKind::InvalidData)?;
    Ok(ReadHead {
        ticket_len: incoming.read_u32().await? as usize,
        buffer_request: Some(request),
    })
}

/// Keeps the buffers of a closed connection in the budget for as long as the client maps them.
async fn count_until_unmapped(buffers: Arc<ClientBuffers>) {
    in_blocking_pool(&buffers, ClientBuffers::retire_free_buffers).await;
    while in_blocking_pool(&buffers, ClientBuffers::retire_unmapped_buffers).await {
        sleep(UNMAP_POLL_PAUSE).await;
    }
}

/// Freeing pages takes too long for an async worker.
async fn in_blocking_pool<T: Default + Send + 'static>(
    buffers: &Arc<ClientBuffers>,
    work: fn(&ClientBuffers) -> T,
) -> T {
    let buffers = buffers.clone();
    let result = run_blocking(move || Ok(work(&buffers))).await;
    result.unwrap_or_default()
}

/// Admits the client by the pass in its greeting. The answer is the pass's proof, by which the
/// client knows that it has reached the server that gave out the pass.
async fn answer_greeting(socket: &mut UnixStream, service: &Service) -> io::Result<Caller> {
    let mut greeting = [0; Greeting::BYTES];
    socket.read_exact(&mut greeting).await?;
    let pass = match Greeting::parse(&greeting) {
        Some(greeting) if greeting.version == VERSION => service.passes.redeem(greeting.pass),
        _ => None,
    };
    let Some(pass) = pass else {
        service.count_request("local", "unauthenticated");
        return Err(io::ErrorKind::PermissionDenied.into());
    };
    let peer = peer_of(socket)?;
    match service.gate.admit_again(&pass.caller, peer) {
        Ok(caller) => {
            socket.write_u128(pass.proof).await?;
            Ok(caller)
        }
        Err(refusal) => {
            service.count_request("local", refusal.tag());
            Err(io::Error::other(refusal))
        }
    }
}

fn peer_of(socket: &UnixStream) -> io::Result<Peer> {
    let credentials = socket.peer_cred()?;
    // The kernel gives 0 for a process in another container's namespace.
    let process_id = match credentials.pid() {
        Some(id) if id > 0 => Some(id.unsigned_abs()),
        _ => None,
    };
    Ok(Peer::Local(process_id, User::of_id(credentials.uid())))
}
