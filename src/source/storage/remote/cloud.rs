//! The stores that `object_store` has a client for. It signs and retries their requests.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{BackoffConfig, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};

use super::odd_keys::{disguised, revealed};
use super::store::{CHANGED, MAX_RETRY_PAUSE, MAX_RETRY_TIME, Meta, Place, Store};
use crate::error::{Error, Result, Tag, invalid, refuse, root_cause};

/// The pages are needed to list by a prefix that ends within a name, as a glob's does.
struct Cloud<S> {
    client: S,
    /// What a user should look at when a request fails.
    advice: &'static str,
}

/// The place that `SCHEME://BUCKET/KEY` names. `client` is given the bucket's name.
pub fn place<S: ObjectStore + PaginatedListStore>(
    url: &str,
    advice: &'static str,
    client: impl FnOnce(&str) -> Result<S>,
) -> Result<Place> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        refuse!("{name:?} is not the name of a bucket; write {scheme}://BUCKET/KEY");
    }
    let store = Arc::new(Cloud { client: client(name)?, advice });
    Ok(Place { store, root: format!("{scheme}://{name}"), key: key.to_owned() })
}

/// With the library's ten retries, a store may be away for about fifteen seconds.
pub fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: MAX_RETRY_PAUSE, base: 4.0, ..BackoffConfig::default() };
    RetryConfig { backoff, retry_timeout: MAX_RETRY_TIME, ..RetryConfig::default() }
}

/// Whether an `endpoint` that the user gave in `variable` is plain HTTP, which the library must be told to allow.
pub fn is_plain_http(endpoint: &str, variable: &str) -> Result<bool> {
    match endpoint.parse::<http::Uri>().ok().as_ref().and_then(http::Uri::scheme_str) {
        Some(scheme @ ("http" | "https")) => Ok(scheme == "http"),
        _ => refuse!("{variable} is {endpoint:?}; give http://HOST:PORT or https://HOST"),
    }
}

fn meta_of(meta: ObjectMeta) -> Meta {
    // Some stores leave the quotes out of a listing.
    let stamp = meta
        .e_tag
        .as_ref()
        .map_or_else(|| meta.last_modified.timestamp().to_string(), |tag| tag.trim_matches('"').into());
    Meta {
        key: revealed(meta.location.as_ref()),
        len: meta.size,
        stamp: Some(stamp),
        entity_tag: meta.e_tag.map(Into::into).unwrap_or_default(),
    }
}

fn path_of(key: &str) -> Result<Path> {
    Path::parse(disguised(key)).map_err(invalid)
}

#[tonic::async_trait]
impl<S: ObjectStore + PaginatedListStore> Store for Cloud<S> {
    async fn head(&self, key: &str) -> Result<Option<Meta>> {
        match self.client.head(&path_of(key)?).await {
            Ok(meta) => Ok(Some(meta_of(meta))),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(failure(cause, self.advice)),
        }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Meta>> {
        let (mut objects, mut page_token) = (Vec::new(), None);
        loop {
            let options = PaginatedListOptions { page_token, ..PaginatedListOptions::default() };
            let page = self.client.list_paginated(Some(prefix), options).await;
            let page = page.map_err(|cause| failure(cause, self.advice))?;
            objects.extend(page.result.objects.into_iter().map(meta_of));
            // Azure ends its last page with an empty one.
            page_token = page.page_token.filter(|token| !token.is_empty());
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    async fn read(&self, object: &Meta, range: Range<u64>) -> Result<Bytes> {
        let failure = |cause| failure(cause, self.advice);
        let if_match = object.entity_tag.get().cloned();
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let answer = self.client.get_opts(&path_of(&object.key)?, options).await.map_err(failure)?;
        // Not every store heeds `If-Match`.
        let now = meta_of(answer.meta.clone());
        if (now.len, &now.stamp) != (object.len, &object.stamp) {
            return Err(Tag::StaleVersion.error(CHANGED));
        }
        answer.bytes().await.map_err(failure)
    }
}

pub fn failure(error: object_store::Error, advice: &str) -> Error {
    use object_store::Error::*;
    let (text, innermost) = (error.to_string(), root_cause(&error));
    let text = if text.contains(&innermost) { text } else { format!("{text}: {innermost}") };
    let text = without_markup(&text);
    // The library has no variants for a failed listing, so the status is read from its text.
    let status = text.split_once("status code: ").and_then(|(_, rest)| rest.get(..3)?.parse::<u16>().ok());
    let tag = match (&error, status) {
        (Precondition { .. }, _) => return Tag::StaleVersion.error(CHANGED),
        (NotFound { .. }, _) => return Tag::StaleVersion.error(format_args!("{CHANGED}: {text}")),
        // The object has become shorter than the range.
        (_, Some(416)) => return Tag::StaleVersion.error(CHANGED),
        (_, Some(401 | 403)) => Tag::Forbidden,
        (_, Some(404)) => Tag::NotFound,
        (_, Some(408 | 429 | 500..)) => Tag::Unavailable,
        (_, None) if text.contains("Error performing") || text.contains("HTTP error") => Tag::Unavailable,
        _ => Tag::InvalidRequest,
    };
    tag.error(format_args!("the store failed: {text}")).advise(advice)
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
