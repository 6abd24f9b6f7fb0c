//! Listeners and their connections.

mod batched_io;
mod connection;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::error::{Result, invalid};
use crate::service::Service;

/// A failed `accept` is mostly a lack of descriptors, which takes a moment to pass.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The tasks of some listeners, and the two signals that end them.
#[derive(Debug, Default, Clone)]
pub struct Lifetime {
    tasks: TaskTracker,
    draining: CancellationToken,
    stopped: CancellationToken,
}

impl Lifetime {
    /// Stops accepting, lets requests in flight go on for up to `patience`, and then ends the rest.
    pub async fn drain(&self, patience: Duration) {
        self.draining.cancel();
        self.tasks.close();
        if tokio::time::timeout(patience, self.tasks.wait()).await.is_err() {
            self.stop();
            self.tasks.wait().await;
        }
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }
}

/// What a connection needs to know of the listener that took it.
#[derive(Debug, Clone, Copy)]
struct Port {
    serves_flight: bool,
    is_loopback: bool,
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `flag` is the option that sets `address`.
    pub async fn bind(address: &str, flag: &str) -> Result<Self> {
        let failed =
            |cause| invalid(format_args!("cannot listen on {address}: {cause}; give another HOST:PORT with {flag}"));
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: socket.local_addr().map_err(failed)?, socket })
    }

    pub fn is_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    /// Answers in the background until `lifetime` ends. Without `flight`, gRPC is refused.
    pub fn serve(self, service: Arc<Service>, flight: bool, lifetime: &Lifetime) {
        let (own, port) = (lifetime.clone(), Port { serves_flight: flight, is_loopback: self.is_loopback() });
        lifetime.spawn(async move {
            while let Some(accepted) = own.draining.run_until_cancelled(self.socket.accept()).await {
                match accepted {
                    Ok((socket, _)) => own.spawn(connection::serve(socket, service.clone(), port, own.clone())),
                    Err(cause) => {
                        tracing::warn!(%cause, "cannot accept a connection");
                        tokio::time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        });
    }
}
