//! Exports spans, as the standard `OTEL_*` variables say. A full queue drops spans, so a dead
//! collector slows nothing.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HeaderExtractor, HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::runtime::Handle;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use crate::error::{Result, invalid, refuse};

const DEFAULT_TIMEOUT_MILLISECONDS: u64 = 10_000;
const MAX_ANSWER_BYTES: usize = 1 << 20;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An exporter's setting, for traces or else for all signals.
fn exporter_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// `None` unless an endpoint or the exporter is named.
pub fn provider() -> Result<Option<SdkTracerProvider>> {
    let is_wanted = variable("OTEL_TRACES_EXPORTER").map_or_else(
        || exporter_setting("ENDPOINT").is_some(),
        |names| names.split(',').any(|name| name.trim() == "otlp"),
    );
    if !is_wanted || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(None);
    }
    let exporter = match exporter_setting("PROTOCOL").as_deref() {
        Some("grpc") => SpanExporter::builder().with_tonic().build(),
        None | Some("http/protobuf") => SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(Poster::new()?)
            .build(),
        Some(other) => refuse!(
            "the OTLP protocol {other:?} is not supported; set OTEL_EXPORTER_OTLP_PROTOCOL to grpc or http/protobuf"
        ),
    };
    let exporter = exporter.map_err(|cause| invalid(cause).context("bad OTEL_EXPORTER_OTLP settings"))?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name"));
    let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("slicewire") };
    Ok(Some(SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build()))
}

pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(provider: &SdkTracerProvider) -> impl Layer<S> + use<S> {
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("slicewire"));
    layer.with_location(false).with_threads(false).with_tracked_inactivity(false)
}

/// Makes `span` a child of the client's W3C `traceparent`, if it sent one.
pub fn continue_trace(span: &Span, headers: &HeaderMap) {
    if headers.contains_key("traceparent") {
        // It fails only when no spans are exported.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
    }
}

/// Posts for the exporter, whose own thread has no runtime.
#[derive(Debug)]
struct Poster {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    runtime: Handle,
    timeout: Duration,
}

impl Poster {
    fn new() -> Result<Self> {
        // An image without root certificates can still reach a plain collector.
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(crate::crypto::provider()).with_safe_default_protocol_versions();
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.map_err(invalid)?.with_root_certificates(roots).with_no_client_auth());
        let timeout =
            exporter_setting("TIMEOUT").and_then(|value| value.parse().ok()).unwrap_or(DEFAULT_TIMEOUT_MILLISECONDS);
        Ok(Self {
            client: Client::builder(TokioExecutor::new()).build(connector.https_or_http().enable_http1().build()),
            runtime: Handle::current(),
            timeout: Duration::from_millis(timeout),
        })
    }
}

#[tonic::async_trait]
impl HttpClient for Poster {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (client, timeout) = (self.client.clone(), self.timeout);
        let post = async move {
            let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
            Ok(Response::from_parts(head, Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes()))
        };
        self.runtime.spawn(async move { tokio::time::timeout(timeout, post).await }).await??
    }
}
