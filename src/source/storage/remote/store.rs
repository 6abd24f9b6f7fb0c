//! What every kind of store can do, and the objects in one.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use tokio::runtime::Handle;

use crate::crypto;
use crate::error::{Result, Tag};

pub const MAX_RETRY_PAUSE: Duration = Duration::from_secs(2);
/// No retry begins later than this, and no try takes longer. So a client hears of a store that hangs within a minute.
pub const MAX_RETRY_TIME: Duration = Duration::from_secs(30);
pub const CHANGED: &str = "it was changed or removed while it was being read; wait until its writer has finished";

/// One bucket, repository or web server.
#[tonic::async_trait]
pub trait Store: Send + Sync {
    async fn head(&self, key: &str) -> Result<Option<Meta>>;

    /// All objects whose keys begin with `prefix`, from as many pages as that takes.
    async fn list(&self, prefix: &str) -> Result<Vec<Meta>>;

    /// It fails if the object is no longer as it was.
    async fn read(&self, object: &Meta, range: Range<u64>) -> Result<Bytes>;
}

#[derive(Debug)]
pub struct Meta {
    pub key: String,
    pub len: u64,
    /// It changes whenever the contents do. Only a web server may have none to give.
    pub stamp: Option<String>,
    /// What the store's answers call this state of the object, once that is known.
    pub entity_tag: OnceLock<String>,
}

/// What a URL refers to.
pub struct Place {
    pub store: Arc<dyn Store>,
    /// The URL of the store's top, without any secret.
    pub root: String,
    pub key: String,
}

/// One kind of store.
pub struct Provider {
    pub scheme: &'static str,
    /// It takes a whole URL, and may block.
    pub connect: fn(&str) -> Result<Place>,
}

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn Store>,
    pub(super) runtime: Handle,
}

/// One state of an object.
pub struct Object {
    pub(super) bucket: Bucket,
    pub(super) meta: Meta,
}

/// A store's own `Debug` would show credentials.
impl std::fmt::Debug for Object {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.meta.fmt(out)
    }
}

pub fn runtime() -> Result<Handle> {
    Handle::try_current().map_err(|cause| Tag::Internal.error(cause))
}

impl Bucket {
    /// Also gives the URL of its top, and the key. This and the other functions that are not `async` block, and need a
    /// thread that belongs to a runtime.
    pub fn connect(provider: &Provider, url: &str) -> Result<(Self, String, String)> {
        // The HTTP client uses the process's default cryptography. If a host program has chosen one, that stays.
        let _ = Arc::unwrap_or_clone(crypto::provider()).install_default();
        let Place { store, root, key } = (provider.connect)(url)?;
        Ok((Self { store, runtime: runtime()? }, root, key))
    }

    /// `None` also for the empty object with which some stores mark a folder.
    pub fn head(&self, key: &str) -> Result<Option<Object>> {
        let meta = self.runtime.block_on(self.store.head(key))?;
        Ok(meta.filter(|meta| meta.len > 0).map(|meta| Object { bucket: self.clone(), meta }))
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<Object>> {
        let all = self.runtime.block_on(self.store.list(prefix))?;
        Ok(all.into_iter().map(|meta| Object { bucket: self.clone(), meta }).collect())
    }
}

impl Object {
    pub fn key(&self) -> &str {
        &self.meta.key
    }

    pub fn len(&self) -> u64 {
        self.meta.len
    }

    pub fn stamp(&self) -> Option<&str> {
        self.meta.stamp.as_deref()
    }

    /// This blocks.
    pub fn read_now(&self, range: Range<u64>) -> Result<Bytes> {
        self.bucket.runtime.block_on(self.read(range))
    }

    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let len = range.end - range.start;
        match self.bucket.store.read(&self.meta, range).await? {
            bytes if bytes.len() as u64 == len => Ok(bytes),
            bytes => Err(Tag::Unavailable
                .error(format_args!("the store sent {} of the {len} bytes that it was asked for", bytes.len()))),
        }
    }
}
