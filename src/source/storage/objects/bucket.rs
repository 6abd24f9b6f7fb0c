//! Requests to one bucket. `object_store` signs and retries them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;

use super::odd_keys::{OddKeys, disguised, revealed};
use crate::crypto;
use crate::error::{Error, Result, Tag, invalid, refuse, root_cause};

/// With the library's ten retries, a store may be away for about fifteen seconds.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
const CHANGED: &str = "it was changed or removed while it was being read; wait until its writer has finished";

#[derive(Clone)]
pub struct Bucket {
    store: Arc<AmazonS3>,
    pub(super) runtime: Handle,
}

/// The library's would show credentials.
impl std::fmt::Debug for Bucket {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}", self.store)
    }
}

/// One state of an object.
#[derive(Debug)]
pub struct Object {
    pub(super) bucket: Bucket,
    meta: ObjectMeta,
}

impl Bucket {
    /// As the `AWS_*` variables say. This and the other plain functions block, on a thread of a runtime's.
    pub fn connect(name: &str) -> Result<Self> {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            refuse!("{name:?} is not the name of a bucket; write s3://BUCKET/KEY");
        }
        // The HTTP client takes the process's provider. One that a host program has chosen stays.
        let _ = Arc::unwrap_or_clone(crypto::provider()).install_default();
        let backoff = BackoffConfig { max_backoff: MAX_RETRY_PAUSE, base: 4.0, ..BackoffConfig::default() };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_retry(RetryConfig { backoff, ..RetryConfig::default() });
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint];
        if let Some(endpoint) = endpoint.iter().find_map(|key| builder.get_config_value(key)) {
            let scheme = endpoint.parse::<http::Uri>().ok().and_then(|url| url.scheme_str().map(str::to_owned));
            match scheme.as_deref() {
                Some("https") => {}
                Some("http") => {
                    builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp), "true")
                }
                _ => refuse!("AWS_ENDPOINT_URL is {endpoint:?}; give http://HOST:PORT or https://HOST"),
            }
        }
        let region = builder.get_config_value(&AmazonS3ConfigKey::Region).unwrap_or_else(|| "us-east-1".to_owned());
        let connector = OddKeys { region, credentials: Arc::default() };
        let store = builder.with_http_connector(connector.clone()).build().map_err(failure)?;
        connector.credentials.get_or_init(|| store.credentials().clone());
        Ok(Self { store: Arc::new(store), runtime: Handle::try_current().map_err(invalid)? })
    }

    /// `None` also for the empty object with which some stores mark a folder.
    pub fn head(&self, key: &str) -> Result<Option<Object>> {
        match self.runtime.block_on(self.store.head(&Path::parse(disguised(key)).map_err(invalid)?)) {
            Ok(meta) => Ok((meta.size > 0).then(|| Object { bucket: self.clone(), meta })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(failure(cause)),
        }
    }

    /// All objects whose keys begin with `prefix`, from as many pages as that takes.
    pub fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page = self.runtime.block_on(self.store.list_paginated(Some(prefix), options)).map_err(failure)?;
            objects.extend(page.result.objects.into_iter().map(|meta| Object { bucket: self.clone(), meta }));
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }
}

impl Object {
    pub fn key(&self) -> String {
        revealed(self.meta.location.as_ref())
    }

    pub fn len(&self) -> u64 {
        self.meta.size
    }

    /// Reads a few bytes with a request of their own. This blocks.
    pub fn fill(&self, start: u64, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            bytes.copy_from_slice(&self.bucket.runtime.block_on(self.read(start..start + bytes.len() as u64))?);
        }
        Ok(())
    }

    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let len = range.end - range.start;
        let options =
            GetOptions { if_match: self.meta.e_tag.clone(), range: Some(range.into()), ..GetOptions::default() };
        let answer = self.bucket.store.get_opts(&self.meta.location, options).await.map_err(failure)?;
        // Not every store heeds `If-Match`, and some leave the quotes out of a listing.
        let state = |meta: &ObjectMeta| match &meta.e_tag {
            Some(tag) => (meta.size, tag.trim_matches('"').to_owned()),
            None => (meta.size, meta.last_modified.timestamp().to_string()),
        };
        if state(&answer.meta) != state(&self.meta) {
            refuse!("{CHANGED}");
        }
        match answer.bytes().await.map_err(failure)? {
            bytes if bytes.len() as u64 == len => Ok(bytes),
            bytes => refuse!("the store sent {} of the {len} bytes that it was asked for", bytes.len()),
        }
    }
}

fn failure(error: object_store::Error) -> Error {
    use object_store::Error::*;
    let (text, innermost) = (error.to_string(), root_cause(&error));
    let text = if text.contains(&innermost) { text } else { format!("{text}: {innermost}") };
    let text = without_markup(&text);
    let advice = "check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the AWS_* credentials";
    match error {
        Precondition { .. } => invalid(CHANGED),
        NotFound { .. } => invalid(format_args!("{CHANGED}: {text}")),
        // The library has no variant for a listing that is refused.
        _ if matches!(error, PermissionDenied { .. }) || text.contains("403 Forbidden") => {
            Tag::Forbidden.error(format_args!("the store refused: {text}; {advice}"))
        }
        _ => invalid(format_args!("the store failed: {text}; {advice}")),
    }
}

/// An error ends with the body of the store's answer. Of S3's XML this keeps the code and the message,
/// and of a proxy's HTML nothing.
fn without_markup(text: &str) -> String {
    let Some((before, body)) = text.split_once('<') else { return text.to_owned() };
    let element = |name: &str| {
        let inner = body.split_once(&format!("<{name}>"))?.1.split('<').next()?;
        Some(quick_xml::escape::unescape(inner).map_or_else(|_| inner.to_owned(), Into::into))
    };
    let parts = [Some(before.trim_end_matches([':', ' ', '\n']).to_owned()), element("Code"), element("Message")];
    parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
}
