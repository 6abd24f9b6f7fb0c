//! Where a request came from.

use std::fmt;
use std::net::SocketAddr;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Peer {
    Flight(SocketAddr),
    Http(SocketAddr),
    /// A process on the Unix socket. One in another container may have no id here.
    Local(Option<u32>),
    /// The server itself, at its start or on a signal.
    #[default]
    Server,
}

impl Peer {
    /// The connection has put it there.
    pub fn of(request: &http::Extensions) -> Self {
        request.get().copied().unwrap_or_default()
    }

    pub fn transport(self) -> &'static str {
        match self {
            Self::Flight(_) => "flight",
            Self::Http(_) => "http",
            Self::Local(_) => "local",
            Self::Server => "none",
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flight(address) | Self::Http(address) => address.fmt(out),
            Self::Local(Some(process)) => write!(out, "process {process}"),
            Self::Local(None) => out.write_str("another container"),
            Self::Server => out.write_str("the server"),
        }
    }
}

/// Who made a request, as logs and messages may say it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sender {
    pub token_name: Option<std::sync::Arc<str>>,
    pub peer: Peer,
}

impl fmt::Display for Sender {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.token_name {
            Some(name) => write!(out, "{name} ({})", self.peer),
            None => self.peer.fmt(out),
        }
    }
}
