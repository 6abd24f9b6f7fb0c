//! Dataset repositories on the Hugging Face Hub: `hf://datasets/OWNER/NAME@REVISION/PATH`.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, LINK};
use http::{HeaderMap, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::store::{Meta, Place, Provider, Store, runtime};
use super::web::{self, Answer};
use crate::error::{Error, Result, Tag, invalid, refuse};

pub const HUB: Provider = Provider { scheme: "hf://", connect };
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const MAX_PAGE_BYTES: usize = 64 << 20;
const ADVICE: &str = "check the dataset's name and revision, and set HF_TOKEN if it is private or gated";

struct Repository {
    client: Client,
    endpoint: Url,
    /// The owner and the name.
    id: [String; 2],
    revision: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The owner, the name, the revision as it was typed, and the path.
fn parse(url: &str) -> Option<(&str, &str, Option<&str>, &str)> {
    let (owner, rest) = url.strip_prefix("hf://datasets/")?.split_once('/')?;
    let (name, rest) = rest.split_at(rest.find(['@', '/']).unwrap_or(rest.len()));
    let (revision, path) = match rest.strip_prefix('@') {
        None => (None, rest),
        Some(rest) => {
            // The Hub's own branches have slashes in their names. Any other needs `%2F`.
            let slashes = if rest.starts_with("refs/convert/") || rest.starts_with("refs/pr/") { 2 } else { 0 };
            let (revision, path) = rest.split_at(rest.match_indices('/').nth(slashes).map_or(rest.len(), |(at, _)| at));
            (Some(revision), path)
        }
    };
    let is_name = |name: &str| !name.is_empty() && !name.starts_with('.');
    (is_name(owner) && is_name(name) && revision.is_none_or(is_name)).then_some((
        owner,
        name,
        revision,
        path.trim_start_matches('/'),
    ))
}

fn connect(url: &str) -> Result<Place> {
    let Some((owner, name, typed, path)) = parse(url) else {
        refuse!("write hf://datasets/OWNER/NAME, and then any @REVISION and /PATH");
    };
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.to_owned());
    super::cloud::is_plain_http(&endpoint, "HF_ENDPOINT")?;
    let mut headers = HeaderMap::new();
    if let Some(token) = variable("HF_TOKEN") {
        let mut value =
            HeaderValue::from_str(&format!("Bearer {token}")).map_err(|_| invalid("HF_TOKEN is not a token"))?;
        value.set_sensitive(true);
        headers.insert(AUTHORIZATION, value);
    }
    let mut repository = Repository {
        client: web::client(headers)?,
        endpoint: Url::parse(&endpoint).map_err(|cause| invalid(cause).context("HF_ENDPOINT"))?,
        id: [owner, name].map(str::to_owned),
        revision: percent_decode_str(typed.unwrap_or("main")).decode_utf8_lossy().into_owned(),
    };
    runtime()?.block_on(repository.pin_commit())?;
    let at = typed.map(|revision| format!("@{}", revision.replace('/', "%2F"))).unwrap_or_default();
    Ok(Place { store: Arc::new(repository), root: format!("hf://datasets/{owner}/{name}{at}"), key: path.to_owned() })
}

fn advised(error: Error) -> Error {
    if matches!(error.kind(), Tag::Forbidden | Tag::NotFound) { error.advise(ADVICE) } else { error }
}

impl Repository {
    /// `route` goes before the repository's id, and `action` between that and the revision.
    fn url(&self, route: &[&str], action: &str, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut parts) = url.path_segments_mut() {
            parts.pop_if_empty().extend(route).extend(&self.id).extend([action, &self.revision]);
            parts.extend(path.split('/').filter(|part| !part.is_empty()));
        }
        url
    }

    /// `None` if the Hub has no such page.
    async fn page<T: DeserializeOwned>(&self, url: &Url) -> Result<Option<(T, Answer)>> {
        let answer = Answer::to(|| self.client.get(url.clone()), StatusCode::OK, MAX_PAGE_BYTES).await?;
        match answer.status {
            StatusCode::OK => match serde_json::from_slice(&answer.body) {
                Ok(page) => Ok(Some((page, answer))),
                Err(cause) => refuse!("the Hub's answer cannot be read: {cause}; check HF_ENDPOINT"),
            },
            StatusCode::NOT_FOUND if answer.header("x-error-code").is_none_or(|code| code == "EntryNotFound") => {
                Ok(None)
            }
            _ => Err(advised(answer.failure())),
        }
    }

    /// A branch may move on while a job runs, and a commit never does. A mirror may only know the branch.
    async fn pin_commit(&mut self) -> Result<()> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }
        if let Some((Revision { sha }, _)) = self.page(&self.url(&["api", "datasets"], "revision", "")).await? {
            self.revision = sha;
        }
        Ok(())
    }

    /// The token goes with each request, so the next page must be the Hub's own.
    fn next_page(&self, answer: &Answer, url: &Url) -> Result<Option<Url>> {
        let mut links = answer.header(LINK).unwrap_or_default().split('<').filter_map(|link| link.split_once('>'));
        let Some((next, _)) = links.find(|(_, role)| role.replace('"', "").contains("rel=next")) else {
            return Ok(None);
        };
        match url.join(next) {
            Ok(next) if next.origin() == self.endpoint.origin() && next != *url => Ok(Some(next)),
            _ => refuse!("the listing goes on at {next:?}, which is not a further page of HF_ENDPOINT"),
        }
    }
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    path: String,
    #[serde(default)]
    size: u64,
    /// Git's hash of the file, or of the pointer that holds a large file's hash.
    oid: Option<String>,
}

#[tonic::async_trait]
impl Store for Repository {
    async fn head(&self, key: &str) -> Result<Option<Meta>> {
        web::head(&self.client, &self.url(&["datasets"], "resolve", key), key).await.map_err(advised)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Meta>> {
        let mut url = self.url(&["api", "datasets"], "tree", prefix.rsplit_once('/').unwrap_or_default().0);
        url.set_query(Some("recursive=true"));
        let (mut files, mut next) = (Vec::new(), Some(url));
        while let Some(url) = next.take() {
            let Some((entries, answer)) = self.page::<Vec<Entry>>(&url).await? else {
                return if files.is_empty() {
                    Ok(files)
                } else {
                    Err(Tag::Unavailable.error("a page of the listing is gone"))
                };
            };
            let wanted = entries.into_iter().filter(|entry| entry.kind == "file" && entry.path.starts_with(prefix));
            files.extend(wanted.map(|it| Meta {
                key: it.path,
                len: it.size,
                stamp: it.oid,
                entity_tag: Default::default(),
            }));
            next = self.next_page(&answer, &url)?;
        }
        Ok(files)
    }

    async fn read(&self, object: &Meta, range: Range<u64>) -> Result<Bytes> {
        web::read(&self.client, &self.url(&["datasets"], "resolve", &object.key), object, range).await.map_err(advised)
    }
}
