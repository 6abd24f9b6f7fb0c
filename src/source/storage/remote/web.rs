//! A file on a web server that answers requests for ranges.
//!
//! `object_store`'s HTTP client is for WebDAV. It cannot follow a listing's pages, and does not wait as a server asks.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_RANGE, ETAG, LAST_MODIFIED, RANGE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::{Client, RequestBuilder, Url};

use super::store::{CHANGED, MAX_RETRY_PAUSE, MAX_RETRY_TIME, Meta, Place, Provider, Store};
use crate::error::{Error, Result, Tag, invalid, refuse, root_cause, shortened};

pub const HTTPS: Provider = Provider { scheme: "https://", connect };
pub const HTTP: Provider = Provider { scheme: "http://", connect };
const MAX_RETRIES: usize = 10;

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Empty, unless the status is the one that was wanted.
    pub body: Bytes,
}

/// Follows redirects, and drops the credentials at one to another host.
pub fn client(headers: HeaderMap) -> Result<Client> {
    let builder =
        Client::builder().user_agent(concat!("slicewire/", env!("CARGO_PKG_VERSION"))).default_headers(headers);
    builder
        .connect_timeout(Duration::from_secs(5))
        .timeout(MAX_RETRY_TIME)
        .build()
        .map_err(|cause| invalid(root_cause(&cause)))
}

impl Answer {
    /// Tries again while the server is out of reach, fails or throttles. A body may have up to `max_bytes`.
    pub async fn to(request: impl Fn() -> RequestBuilder, wanted: StatusCode, max_bytes: usize) -> Result<Self> {
        let pauses =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(MAX_RETRY_PAUSE);
        let (began, mut pauses) = (Instant::now(), pauses.with_max_times(MAX_RETRIES).build());
        loop {
            let (error, asked) = match Self::once(request(), wanted, max_bytes).await {
                Ok(answer) if !answer.is_passing() => return Ok(answer),
                Ok(answer) => (answer.failure(), answer.pause()),
                Err(error) if error.is_retryable() => (error, None),
                Err(error) => return Err(error),
            };
            match pauses.next().map(|own| asked.map_or(own, |asked| own.max(asked))) {
                Some(pause) if pause <= MAX_RETRY_TIME.saturating_sub(began.elapsed()) => {
                    tokio::time::sleep(pause).await
                }
                _ => {
                    return Err(
                        asked.map_or(error.clone(), |asked| error.advise(format_args!("it asks to wait {asked:?}")))
                    );
                }
            }
        }
    }

    async fn once(request: RequestBuilder, wanted: StatusCode, max_bytes: usize) -> Result<Self> {
        // The URL's query may be a signature.
        let broken = |cause: reqwest::Error| {
            let (is_final, cause) = (cause.is_redirect() || cause.is_builder(), root_cause(&cause.without_url()));
            let tag = if is_final || cause.contains("certificate") { Tag::InvalidRequest } else { Tag::Unavailable };
            tag.error(format_args!("the server cannot be reached: {cause}"))
        };
        let (mut response, mut body) = (request.send().await.map_err(broken)?, BytesMut::new());
        body.reserve(
            response.content_length().filter(|_| response.status() == wanted).unwrap_or(0).min(max_bytes as u64)
                as usize,
        );
        while response.status() == wanted
            && let Some(more) = response.chunk().await.map_err(broken)?
        {
            if body.len() + more.len() > max_bytes {
                refuse!("the server sent more than the {max_bytes} bytes that were expected");
            }
            body.extend_from_slice(&more);
        }
        Ok(Self { status: response.status(), headers: std::mem::take(response.headers_mut()), body: body.freeze() })
    }

    pub fn header(&self, name: impl http::header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn is_passing(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..)
    }

    /// How long the server asks to be left alone. Hugging Face says it as `RateLimit: "api";r=0;t=55`.
    fn pause(&self) -> Option<Duration> {
        let limit = self.header("ratelimit").filter(|_| self.status == StatusCode::TOO_MANY_REQUESTS);
        let reset = || limit?.split(';').find_map(|part| part.trim().strip_prefix("t="));
        self.header(RETRY_AFTER).or_else(reset)?.trim().parse().ok().map(Duration::from_secs)
    }

    pub fn failure(&self) -> Error {
        let tag = match self.status.as_u16() {
            401 | 403 => Tag::Forbidden,
            404 | 410 => Tag::NotFound,
            _ if self.is_passing() => Tag::Unavailable,
            _ => Tag::InvalidRequest,
        };
        let detail = self.header("x-error-message").map(|text| format!(": {:?}", shortened(text, 300)));
        tag.error(format_args!("the server answered {}{}", self.status, detail.unwrap_or_default()))
    }
}

/// The bytes, the file's length, and what the server calls its state. `None` if there is no such file or range.
async fn get_range(client: &Client, url: &Url, range: &Range<u64>) -> Result<Option<(Bytes, u64, Option<String>)>> {
    let asked = format!("{}-{}", range.start, range.end - 1);
    let request = || client.get(url.clone()).header(RANGE, format!("bytes={asked}"));
    let answer = Answer::to(request, StatusCode::PARTIAL_CONTENT, (range.end - range.start) as usize).await?;
    match answer.status.as_u16() {
        206 => {}
        404 | 410 | 416 => return Ok(None),
        200 => refuse!("the server does not answer requests for a range of bytes; download the file first"),
        _ => return Err(answer.failure()),
    }
    let sent = answer.header(CONTENT_RANGE).and_then(|sent| sent.strip_prefix("bytes ")?.split_once('/'));
    let Some((sent, Ok(len))) = sent.map(|(sent, len)| (sent, len.parse())) else {
        refuse!("the server's answer does not say how long the file is");
    };
    if sent != asked && len >= range.end {
        refuse!("the server sent the bytes {sent:?} when it was asked for {asked}");
    }
    let state = answer.header(ETAG).or(answer.header(LAST_MODIFIED)).map(str::to_owned);
    Ok(Some((answer.body, len, state)))
}

/// It asks for one byte, since a signed URL is not valid for `HEAD`.
pub async fn head(client: &Client, url: &Url, key: &str) -> Result<Option<Meta>> {
    Ok(get_range(client, url, &(0..1)).await?.map(|(_, len, state)| Meta {
        key: key.to_owned(),
        len,
        entity_tag: state.clone().map(Into::into).unwrap_or_default(),
        stamp: state,
    }))
}

pub async fn read(client: &Client, url: &Url, object: &Meta, range: Range<u64>) -> Result<Bytes> {
    let is_same = |state: String| *object.entity_tag.get_or_init(|| state.clone()) == state;
    match get_range(client, url, &range).await? {
        Some((bytes, len, state)) if len == object.len && state.clone().is_none_or(is_same) => Ok(bytes),
        _ => Err(Tag::StaleVersion.error(CHANGED)),
    }
}

struct Web {
    client: Client,
    url: Url,
    key: String,
}

fn connect(url: &str) -> Result<Place> {
    let url = Url::parse(url).map_err(|cause| invalid(cause).context("it is not a URL"))?;
    let key = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into_owned();
    let root = url.origin().ascii_serialization();
    Ok(Place { store: Arc::new(Web { client: client(HeaderMap::new())?, url, key: key.clone() }), root, key })
}

impl Web {
    /// Any key but its own is that of a file beside it, with another extension.
    fn url_of(&self, key: &str) -> Url {
        let mut url = self.url.clone();
        if let Some(((stem, _), (_, extension))) =
            self.url.path().rsplit_once('.').zip(key.rsplit_once('.')).filter(|_| key != self.key)
        {
            url.set_path(&format!("{stem}.{extension}"));
        }
        url
    }
}

#[tonic::async_trait]
impl Store for Web {
    async fn head(&self, key: &str) -> Result<Option<Meta>> {
        head(&self.client, &self.url_of(key), key).await
    }

    async fn list(&self, _: &str) -> Result<Vec<Meta>> {
        Err(Tag::NotFound.error("there is no such file; a web server has no listings, so give the URL of one file"))
    }

    async fn read(&self, object: &Meta, range: Range<u64>) -> Result<Bytes> {
        read(&self.client, &self.url_of(&object.key), object, range).await
    }
}
