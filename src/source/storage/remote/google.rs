//! Google Cloud Storage.

use object_store::ClientConfigKey::AllowHttp;
use object_store::gcp::{GoogleCloudStorage, GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::cloud::{failure, is_plain_http, place, retries};
use super::store::Provider;
use crate::error::Result;

pub const GOOGLE: Provider = Provider { scheme: "gs://", connect: |url| place(url, ADVICE, client) };
const ADVICE: &str = "check the bucket's name and GOOGLE_APPLICATION_CREDENTIALS, or set GOOGLE_SKIP_SIGNATURE=true";
/// As for Google's own clients, it also turns signing off.
const EMULATOR: &str = "STORAGE_EMULATOR_HOST";

/// As the `GOOGLE_*` variables say.
fn client(bucket: &str) -> Result<GoogleCloudStorage> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retries());
    if let Some(host) = std::env::var(EMULATOR).ok().filter(|host| !host.is_empty()) {
        let url = if host.contains("://") { host } else { format!("http://{host}") };
        builder = builder.with_config(Key::BaseUrl, url.trim_end_matches('/')).with_skip_signature(true);
    }
    if let Some(endpoint) = builder.get_config_value(&Key::BaseUrl)
        && is_plain_http(&endpoint, "GOOGLE_BASE_URL")?
    {
        builder = builder.with_config(Key::Client(AllowHttp), "true");
    }
    builder.build().map_err(|cause| failure(cause, ADVICE))
}
