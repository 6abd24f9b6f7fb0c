//! Amazon S3, and the stores that speak its protocol.

use std::sync::Arc;

use object_store::ClientConfigKey::AllowHttp;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};

use super::cloud::{failure, is_plain_http, place, retries};
use super::odd_keys::OddKeys;
use super::store::Provider;
use crate::error::Result;

pub const S3: Provider = Provider { scheme: "s3://", connect: |url| place(url, ADVICE, client) };
const ADVICE: &str = "check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the AWS_* credentials";

/// As the `AWS_*` variables say.
fn client(bucket: &str) -> Result<AmazonS3> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries());
    if let Some(endpoint) = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key))
        && is_plain_http(&endpoint, "AWS_ENDPOINT_URL")?
    {
        builder = builder.with_config(Key::Client(AllowHttp), "true");
    }
    let region = builder.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".to_owned());
    let connector = OddKeys { region, credentials: Arc::default() };
    let client = builder.with_http_connector(connector.clone()).build().map_err(|cause| failure(cause, ADVICE))?;
    connector.credentials.get_or_init(|| client.credentials().clone());
    Ok(client)
}
