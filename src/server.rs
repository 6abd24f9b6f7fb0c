//! A running server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::access::Gate;
use crate::data_dir::DataDir;
use crate::error::{Result, Tag, refuse};
use crate::fetch::DiskCache;
use crate::progress::{SharedProgress, unseen};
use crate::segment::{Budget, release_free_heap};
use crate::service::{Phase, Service};
use crate::settings::Settings;
use crate::sync::off_thread;
use crate::transport::{Lifetime, Listener, Port, serve_local, tls};
use crate::{shm, source};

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
        Self::start_showing(settings, unseen()).await
    }

    pub(crate) async fn start_showing(settings: Settings, progress: SharedProgress) -> Result<Self> {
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
        let sockets = shm::listen(&settings.local_socket)?;
        if !sockets.is_empty() {
            server.service.budget.shared.open();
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

fn load(settings: &Settings, service: &Service, progress: &SharedProgress) -> Result<()> {
    // A mistyped path or a locked directory is found before anything is read.
    let shared = settings.source_options();
    let mut specs =
        settings.sources.iter().map(|source| source::resolve(source, &shared)).collect::<Result<Vec<_>>>()?;
    let data_dir = settings.data_dir.as_deref().map(DataDir::open).transpose()?;
    match (&settings.cache_dir, settings.cache_limit.map(|limit| limit.as_u64())) {
        (Some(folder), limit) => {
            let cache =
                DiskCache::open(folder, limit).map_err(|it| it.context(format_args!("the cache {folder:?}")))?;
            let cache = service.fetcher.disk.get_or_init(|| cache.into());
            specs.iter_mut().for_each(|spec| spec.storage.cache = Some(cache.clone()));
        }
        (None, Some(_)) => refuse!("--cache-limit needs --cache-dir"),
        (None, None) => {}
    }
    if settings.demo {
        service.catalog.add_source(source::demo::NAME, || Ok(vec![source::demo::load(&service.budget)?]))?;
    }
    let mut unshaped = Vec::from_iter(shared.common_shapes.keys());
    for spec in &specs {
        let loaded = service.catalog.add_source(&spec.name, || {
            let datasets = source::load(spec, &service.budget, progress)?;
            unshaped.retain(|column| datasets.iter().all(|it| it.chunks.schema().column_with_name(column).is_none()));
            Ok(datasets)
        });
        loaded.map_err(|error| match source::explain_shortage(error, &specs, service.budget.limit()) {
            short if short.kind() == Tag::MemoryLimit && !spec.options.on_demand => {
                short.advise("or serve it with --on-demand")
            }
            other => other,
        })?;
    }
    if !unshaped.is_empty() {
        refuse!("--shapes names {}, but no source has such a column", crate::error::listed(unshaped));
    }
    data_dir.map(|data_dir| service.catalog.recover(data_dir, progress)).transpose()?;
    release_free_heap();
    Ok(())
}
