//! The status page, and the two JSON routes that are its own. They are no part of the public interface.

mod thumbnails;

use std::sync::Arc;

use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::whole;
use crate::access::Caller;
use crate::error::Result;
use crate::service::Description;
use crate::service::Service;
use crate::sync::{lock, off_thread};
use crate::wire::http::Response;

const MAX_DATASETS_SHOWN: usize = 200;
const MAX_COLUMNS_SHOWN: usize = 40;

/// `None` for a path that is not the page's.
pub async fn answer(service: Arc<Service>, caller: Caller, uri: &Uri) -> Result<Option<Response>> {
    let file = |content_type, text: &str| Ok(Some(whole(content_type, text.to_owned())));
    let data = match uri.path() {
        "/" => return file("text/html; charset=utf-8", include_str!("page.html")),
        "/status/page.css" => return file("text/css; charset=utf-8", include_str!("page.css")),
        "/status/page.js" => return file("text/javascript; charset=utf-8", include_str!("page.js")),
        "/status/now" => off_thread(move || now(&service, &caller)).await?,
        "/status/thumbnails" => {
            let name = percent_decode_str(uri.query().unwrap_or_default()).decode_utf8_lossy().into_owned();
            off_thread(move || thumbnails::of(&*service.catalog.get(&caller, &name, None)?, &service.budget)).await?
        }
        _ => return Ok(None),
    };
    Ok(Some(whole("application/json", data.to_string())))
}

fn now(service: &Service, caller: &Caller) -> Result<Value> {
    let datasets = service.catalog.list(caller, b"").into_iter().take(MAX_DATASETS_SHOWN).map(|dataset| {
        let mut described = Description::of(&dataset)?;
        described.columns.truncate(MAX_COLUMNS_SHOWN);
        described.columns.shrink_to_fit();
        Ok(described)
    });
    let activity = lock(&service.activity).clone();
    Ok(json!({
        "stats": service.stats(caller),
        "state": service.check_ready().map_or_else(|error| error.to_string(), |()| "ready".to_owned()),
        "flight_port": service.flight_port,
        "needs_token": service.gate.has_tokens(),
        "bytes_sent": service.metrics.as_ref().map(|metrics| metrics.bytes_sent.get()),
        "datasets": datasets.collect::<Result<Vec<_>>>()?,
        "reads": activity.of_datasets(|name| caller.may_read(name)),
    }))
}
