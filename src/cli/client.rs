//! The connection that client commands use.

use std::error::Error as _;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightClient};
use clap::Args;
use futures::TryStreamExt;
use serde_json::Value;
use tonic::transport::Endpoint;

use crate::error::{Error, Result, invalid, refuse};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const WINDOW_BYTES: u32 = 16 << 20;

#[derive(Debug, Args)]
pub struct ClientOptions {
    /// The server's Flight address
    #[arg(long, value_name = "URL", env = "SLICEWIRE_SERVER", default_value = "grpc://127.0.0.1:8815")]
    server: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl ClientOptions {
    pub async fn connect(&self) -> Result<FlightClient> {
        let server = &self.server;
        let address = match server.split_once("://") {
            None => server,
            Some(("grpc" | "grpc+tcp" | "http", address)) => address,
            Some(_) => refuse!("--server {server} is not supported; give grpc://HOST:PORT"),
        };
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|_| invalid(format_args!("--server {server} is not an address; give grpc://HOST:PORT")))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(CONNECT_TIMEOUT * 3)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(1 << 20);
        let channel = endpoint.connect().await.map_err(|failure| {
            let cause = std::iter::successors(failure.source(), |&cause| cause.source()).last().unwrap_or(&failure);
            invalid(format_args!("cannot connect to {server}: {cause}; is `slicewire serve` running there?"))
        })?;
        Ok(FlightClient::new_from_inner(FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX)))
    }
}

/// The server's own words, where the failure has them.
pub fn failed(failure: FlightError) -> Error {
    match failure {
        FlightError::Tonic(status) => invalid(status.message()),
        other => invalid(other),
    }
}

pub async fn act(client: &mut FlightClient, name: &str, body: Value) -> Result<Value> {
    let mut results = client.do_action(Action::new(name, body.to_string())).await.map_err(failed)?;
    let result = results.try_next().await.map_err(failed)?.unwrap_or_default();
    serde_json::from_slice(&result).map_err(|cause| invalid(cause).context("the server's answer is not slicewire's"))
}

/// The address at which this machine reaches a listener of its own.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
