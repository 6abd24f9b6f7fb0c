//! Amazon S3, and the stores that speak its protocol.

use std::sync::Arc;

use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

use super::odd_keys::OddKeys;
use super::store::{Provider, Store, failure, retries};
use crate::error::{Result, refuse};

pub const S3: Provider = Provider {
    scheme: "s3://",
    advice: "check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the AWS_* credentials",
    connect,
};

/// As the `AWS_*` variables say.
fn connect(name: &str) -> Result<Arc<dyn Store>> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
        refuse!("{name:?} is not the name of a bucket; write s3://BUCKET/KEY");
    }
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retries());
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
    let store = builder.with_http_connector(connector.clone()).build().map_err(|cause| failure(cause, &S3))?;
    connector.credentials.get_or_init(|| store.credentials().clone());
    Ok(Arc::new(store))
}
