//! Azure Blob Storage. A bucket is a container of the account that the environment names.

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzure, MicrosoftAzureBuilder};

use super::cloud::{failure, is_plain_http, place, retries};
use super::store::Provider;
use crate::error::Result;

pub const AZURE: Provider = Provider { scheme: "az://", connect: |url| place(url, ADVICE, client) };
const ADVICE: &str = "check the container's name, AZURE_STORAGE_ACCOUNT_NAME and the AZURE_* credentials";

/// As the `AZURE_*` variables say.
fn client(container: &str) -> Result<MicrosoftAzure> {
    let mut builder = MicrosoftAzureBuilder::from_env().with_container_name(container).with_retry(retries());
    if let Some(endpoint) = builder.get_config_value(&Key::Endpoint)
        && is_plain_http(&endpoint, "AZURE_STORAGE_ENDPOINT")?
    {
        builder = builder.with_allow_http(true);
    }
    builder.build().map_err(|cause| failure(cause, ADVICE))
}
