//! Keys that S3 allows and `object_store` does not, such as `train//part-0.parquet`.
//!
//! One such key would fail its whole listing. So an HTTP layer puts a stand-in into each empty part of a
//! listed key, and takes it out of requests again.

use std::sync::{Arc, OnceLock};

use http::header::AUTHORIZATION;
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// From Unicode's range for private use, so no real key has it as a part.
const STAND_IN: &str = "\u{e000}";
const STAND_IN_IN_URL: &str = "/%EE%80%80";

/// `key` as `object_store` accepts it. Parts that no URL can name keep a name, but cannot be read.
pub fn disguised(key: &str) -> String {
    let (key, last_slash) = key.strip_suffix('/').map_or((key, ""), |folder| (folder, "/"));
    let parts = key.split('/').map(|part| match part {
        "" | "." | ".." => format!("{part}{STAND_IN}"),
        _ => part.replace(|c: char| c.is_ascii_control(), "\u{fffd}"),
    });
    parts.collect::<Vec<_>>().join("/") + last_slash
}

/// The parts `.` and `..` stay disguised, so that they are skipped like other names that start with a dot.
pub fn revealed(key: &str) -> String {
    key.split('/').map(|part| if part == STAND_IN { "" } else { part }).collect::<Vec<_>>().join("/")
}

/// Makes the HTTP clients of one bucket.
#[derive(Debug, Clone)]
pub struct OddKeys {
    pub region: String,
    /// They exist only once the store has been built with this.
    pub credentials: Arc<OnceLock<AwsCredentialProvider>>,
}

impl HttpConnector for OddKeys {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Layer { inner: ReqwestConnector::default().connect(options)?, signing: self.clone() }))
    }
}

#[derive(Debug)]
struct Layer {
    inner: HttpClient,
    signing: OddKeys,
}

#[tonic::async_trait]
impl HttpService for Layer {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.uri().path().contains(STAND_IN_IN_URL) {
            self.reveal(&mut request).await.map_err(|cause| HttpError::new(HttpErrorKind::Request, cause))?;
        }
        let is_listing = request.uri().query().is_some_and(|query| query.contains("list-type=2"));
        let response = self.inner.execute(request).await?;
        if !is_listing {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(HttpResponse::from_parts(head, with_disguised_keys(&String::from_utf8_lossy(&body.bytes().await?)).into()))
    }
}

impl Layer {
    async fn reveal(&self, request: &mut HttpRequest) -> std::io::Result<()> {
        let url = request.uri().to_string().replace(STAND_IN_IN_URL, "/");
        *request.uri_mut() = url.parse().map_err(std::io::Error::other)?;
        // The signature covers the path.
        if let Some((_, provider)) = request.headers_mut().remove(AUTHORIZATION).zip(self.signing.credentials.get()) {
            let credential = provider.get_credential().await?;
            AwsAuthorizer::new(&credential, "s3", &self.signing.region).try_authorize(request, None)?;
        }
        Ok(())
    }
}

/// XML writes `<` in text as `&lt;`, so `<Key>` can only be the element.
fn with_disguised_keys(listing: &str) -> String {
    let mut parts = listing.split("<Key>");
    let head = parts.next().unwrap_or_default().to_owned();
    parts.fold(head, |xml, part| {
        let (key, rest) = part.split_at(part.find('<').unwrap_or(0));
        // macOS leaves files named `Icon` and a carriage return.
        let key =
            ["&#13;", "&#xD;", "&#x0D;", "&#xd;"].iter().fold(key.to_owned(), |key, code| key.replace(code, "\r"));
        xml + "<Key>" + &disguised(&key) + rest
    })
}
