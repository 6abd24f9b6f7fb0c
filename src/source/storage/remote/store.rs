//! Requests to one bucket of any kind of store. `object_store` signs and retries them.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{BackoffConfig, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Handle;

use super::odd_keys::{disguised, revealed};
use crate::crypto;
use crate::error::{Error, Result, Tag, root_cause};

/// With the library's ten retries, a store may be away for about fifteen seconds.
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
const CHANGED: &str = "it was changed or removed while it was being read; wait until its writer has finished";

/// The pages are needed to list by a prefix that ends within a name, as a glob's does.
pub trait Store: ObjectStore + PaginatedListStore {}

impl<S: ObjectStore + PaginatedListStore> Store for S {}

/// One kind of store.
pub struct Provider {
    pub scheme: &'static str,
    /// What a user should look at when a request fails.
    pub advice: &'static str,
    /// Makes the client for a bucket of this name.
    pub connect: fn(&str) -> Result<Arc<dyn Store>>,
}

pub fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: MAX_RETRY_PAUSE, base: 4.0, ..BackoffConfig::default() };
    RetryConfig { backoff, ..RetryConfig::default() }
}

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn Store>,
    provider: &'static Provider,
    pub(super) runtime: Handle,
}

/// The library's own `Debug` would show credentials.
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
    /// This and the other functions that are not `async` block. They need a thread that belongs to a runtime.
    pub fn connect(provider: &'static Provider, name: &str) -> Result<Self> {
        // The HTTP client uses the process's default cryptography. If a host program has chosen one, that stays.
        let _ = Arc::unwrap_or_clone(crypto::provider()).install_default();
        let runtime = Handle::try_current().map_err(|cause| Tag::Internal.error(cause))?;
        Ok(Self { store: (provider.connect)(name)?, provider, runtime })
    }

    /// `None` also for the empty object with which some stores mark a folder.
    pub fn head(&self, key: &str) -> Result<Option<Object>> {
        match self.runtime.block_on(self.store.head(&Path::parse(disguised(key)).map_err(crate::error::invalid)?)) {
            Ok(meta) => Ok((meta.size > 0).then(|| Object { bucket: self.clone(), meta })),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(failure(cause, self.provider)),
        }
    }

    /// All objects whose keys begin with `prefix`, from as many pages as that takes.
    pub fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page = self
                .runtime
                .block_on(self.store.list_paginated(Some(prefix), options))
                .map_err(|cause| failure(cause, self.provider))?;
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
        let failure = |cause| failure(cause, self.bucket.provider);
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
            return Err(Tag::StaleVersion.error(CHANGED));
        }
        match answer.bytes().await.map_err(failure)? {
            bytes if bytes.len() as u64 == len => Ok(bytes),
            bytes => Err(Tag::Unavailable
                .error(format_args!("the store sent {} of the {len} bytes that it was asked for", bytes.len()))),
        }
    }
}

pub fn failure(error: object_store::Error, provider: &Provider) -> Error {
    use object_store::Error::*;
    let (text, innermost) = (error.to_string(), root_cause(&error));
    let text = if text.contains(&innermost) { text } else { format!("{text}: {innermost}") };
    let text = without_markup(&text);
    // The library has no variants for a failed listing, so the status is read from its text.
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let tag = match (&error, status) {
        (Precondition { .. }, _) => return Tag::StaleVersion.error(CHANGED),
        (NotFound { .. }, _) => return Tag::StaleVersion.error(format_args!("{CHANGED}: {text}")),
        (_, Some(401 | 403)) => Tag::Forbidden,
        (_, Some(404)) => Tag::NotFound,
        (_, Some(408 | 429 | 500..)) => Tag::Unavailable,
        (_, None) if text.contains("Error performing") => Tag::Unavailable,
        _ => Tag::InvalidRequest,
    };
    tag.error(format_args!("the store failed: {text}")).advise(provider.advice)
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
