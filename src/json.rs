//! Reads the JSON objects that clients send.

use std::fmt::Display;

use serde::de::DeserializeOwned;

use crate::error::{Result, invalid, quoted, refuse, shortened};

/// Parses `bytes` as the request called `what`. An error names the field at fault.
pub fn parse_request<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T> {
    // serde would also fill a struct from an array, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        refuse!(r#"the {what} must be a JSON object, such as {{"dataset": "train"}}"#);
    }
    let explain = |cause: &dyn Display| {
        let cause = cause.to_string().replace("expected usize", "expected a whole number, 0 or more");
        invalid(shortened(&cause, 900))
    };
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let request = serde_path_to_error::deserialize(&mut json).map_err(|cause| match cause.path().iter().next() {
        Some(_) => explain(cause.inner()).context(format_args!("bad {what}, at {}", quoted(&cause.path().to_string()))),
        None => explain(cause.inner()).context(format_args!("bad {what}")),
    })?;
    json.end().map_err(|cause| explain(&cause).context(format_args!("bad {what}")))?;
    Ok(request)
}
