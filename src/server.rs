//! A running server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::access::Gate;
use crate::error::{Result, refuse};
use crate::net::{Lifetime, Listener, Port, serve_local, tls};
use crate::segment::{Budget, release_free_heap};
use crate::service::{Phase, Service};
use crate::settings::Settings;
use crate::store::Store;
use crate::sync::off_thread;
use crate::{local, source};

/// A server that answers on the current tokio runtime. Dropping it cuts its connections at once.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), slicewire::Error> {
/// let mut settings = slicewire::Settings::default();
/// settings.demo = true;
/// settings.listen = "127.0.0.1:0".into();
/// settings.http = "127.0.0.1:0".into();
/// let server = slicewire::Server::start(settings).await?;
/// assert_ne!(server.flight_address().port(), 0);
/// server.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Server {
    service: Arc<Service>,
    flight: (SocketAddr, Lifetime),
    http: (SocketAddr, Lifetime),
    patience: Duration,
}

impl Server {
    /// Listens, loads every source, and returns when all can be read. Health checks answer meanwhile.
    ///
    /// # Errors
    /// If an address is in use or is not allowed, or a source cannot be loaded.
    pub async fn start(settings: Settings) -> Result<Self> {
        Self::start_showing(settings, ProgressBar::hidden()).await
    }

    pub(crate) async fn start_showing(settings: Settings, progress: ProgressBar) -> Result<Self> {
        let flight = Listener::bind(&settings.listen, "--listen").await?;
        let http = Listener::bind(&settings.http, "--http").await?;
        let (gate, tls) = (Gate::new(&settings)?, tls::acceptor(&settings)?);
        if let Some(open) = [&flight, &http].into_iter().find(|listener| !listener.is_loopback()) {
            if settings.anonymous.is_none() && !gate.has_tokens() {
                refuse!(
                    "{} is open to other machines; set SLICEWIRE_TOKEN, or allow anyone with --anonymous read or --anonymous write",
                    open.address
                );
            }
            if gate.has_tokens() && tls.is_none() {
                tracing::warn!("without --tls-cert, tokens cross the network in the clear");
            }
        }
        let limit = Budget::limit_or_default(settings.memory_limit)?;
        let server = Self {
            service: Arc::new(Service::new(Budget::new(limit), gate, flight.address.port(), &settings).await),
            flight: (flight.address, Lifetime::default()),
            http: (http.address, Lifetime::default()),
            patience: Duration::from_secs(settings.drain_seconds),
        };
        for (listener, (_, lifetime), serves_flight) in [(flight, &server.flight, true), (http, &server.http, false)] {
            let (service, lifetime, is_loopback) = (server.service.clone(), lifetime.clone(), listener.is_loopback());
            let keepalive_seconds = settings.keepalive_seconds;
            listener.serve(Port { service, lifetime, tls: tls.clone(), keepalive_seconds, serves_flight, is_loopback });
        }
        let sockets = local::listen(&settings.local_socket)?;
        if !sockets.is_empty() {
            server.service.budget.shelf.open();
            server.service.local_sockets.get_or_init(|| sockets.iter().map(|socket| socket.name.clone()).collect());
        }
        sockets.into_iter().for_each(|socket| serve_local(socket, server.service.clone(), server.flight.1.clone()));
        let service = server.service.clone();
        off_thread(move || load(&settings, &service, &progress)).await?;
        server.service.enter(Phase::Serving).await;
        Ok(server)
    }

    /// Where Arrow Flight is served.
    pub fn flight_address(&self) -> SocketAddr {
        self.flight.0
    }

    /// Where the HTTP routes are served.
    pub fn http_address(&self) -> SocketAddr {
        self.http.0
    }

    /// Takes no more requests, and waits up to [`Settings::drain_seconds`] for those in flight.
    pub async fn shutdown(self) {
        self.service.enter(Phase::Draining).await;
        tracing::info!(active_streams = self.service.active_streams(), "shutting down");
        // The HTTP port stays open meanwhile, to say that the server is not ready.
        let began = Instant::now();
        self.flight.1.drain(self.patience).await;
        self.http.1.drain(self.patience.saturating_sub(began.elapsed())).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.flight.1.stop();
        self.http.1.stop();
    }
}

fn load(settings: &Settings, service: &Service, progress: &ProgressBar) -> Result<()> {
    // A mistyped path or a locked directory is found before anything is read.
    let shared = settings.source_options();
    let specs = settings.sources.iter().map(|source| source::resolve(source, &shared)).collect::<Result<Vec<_>>>()?;
    let store = settings.data_dir.as_deref().map(Store::open).transpose()?;
    if settings.demo {
        service.catalog.add_source(source::demo::load(&service.budget)?)?;
    }
    for spec in &specs {
        let loaded = source::load(spec, &service.budget, progress);
        for dataset in loaded.map_err(|error| source::explain_shortage(error, &specs, service.budget.limit()))? {
            let (name, version, table) = (dataset.name.as_str(), dataset.version.as_str(), &dataset.table);
            tracing::info!(dataset = name, version, rows = table.rows(), bytes = table.bytes(), "loaded");
            service.catalog.add_source(dataset)?;
        }
    }
    store.map(|store| service.catalog.recover(store, progress)).transpose()?;
    release_free_heap();
    Ok(())
}
