//! The one provider of cryptography, for TLS in both directions.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::{CryptoProvider, ring};

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but aws-lc would add minutes to every build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}
