//! Who is calling, and what they may do.

mod caller;
mod passes;

use std::path::Path;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::HeaderMap;
use subtle::ConstantTimeEq;

use crate::error::{Result, Tag, invalid, io_error, refuse};
use crate::settings::{Access, Secret, Settings, TokenTable};
pub use caller::Caller;
use caller::Grant;
pub use passes::Passes;

/// Go's Flight client sends no padding.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug)]
pub struct Gate {
    tokens: Vec<(Secret, Grant)>,
    anonymous: Option<Grant>,
}

impl Gate {
    pub fn new(settings: &Settings) -> Result<Self> {
        let all = |access| Grant { access, prefix: String::new() };
        let from_file = settings.token_file.as_deref().map(read_token).transpose()?;
        let mut tokens: Vec<_> =
            settings.token.clone().into_iter().chain(from_file).map(|token| (token, all(Access::Write))).collect();
        for (at, table) in settings.tokens.iter().enumerate() {
            let token =
                token_of(table).map_err(|error| error.context(format_args!("in [[tokens]] number {}", at + 1)))?;
            tokens.push((token, Grant { access: table.access, prefix: table.prefix.clone() }));
        }
        for (Secret(token), _) in &mut tokens {
            *token = token.trim().to_owned();
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                refuse!(
                    "a token is empty, or has spaces or characters that are not ASCII; `openssl rand -hex 32` makes a good one"
                );
            }
        }
        // Without tokens or `--anonymous` the server listens only on loopback, and there anyone may write.
        let anonymous = settings.anonymous.or(tokens.is_empty().then_some(Access::Write)).map(all);
        Ok(Self { tokens, anonymous })
    }

    pub fn has_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    pub fn admits_without_token(&self, headers: &HeaderMap) -> bool {
        self.anonymous.is_some() && (!self.has_tokens() || presented_token(headers).is_none())
    }

    /// Looks at the headers alone, so that nothing more is read from a stranger.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Caller> {
        let Some(given) = presented_token(headers).filter(|_| self.has_tokens()) else {
            let anonymous = self.anonymous.clone().map(|grant| Caller::new(vec![grant], self.has_tokens()));
            return anonymous.ok_or_else(|| {
                Tag::Unauthenticated.error("this server needs a token; send `authorization: Bearer TOKEN`")
            });
        };
        let matching = self.tokens.iter().filter(|(Secret(token), _)| token.as_bytes().ct_eq(&given).into());
        let mut grants: Vec<_> = matching.map(|(_, grant)| grant.clone()).collect();
        if grants.is_empty() {
            return Err(Tag::Unauthenticated.error("the token is not one of this server's"));
        }
        grants.extend(self.anonymous.clone());
        Ok(Caller::new(grants, false))
    }
}

/// A bearer token, or the password of basic authentication, whose user name does not count.
pub fn presented_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(http::header::AUTHORIZATION)?.to_str().unwrap_or_default();
    let (scheme, credentials) = value.split_once(' ').unwrap_or_default();
    Some(match scheme.to_ascii_lowercase().as_str() {
        "bearer" => credentials.trim().into(),
        "basic" => {
            let pair = BASE64.decode(credentials.trim()).unwrap_or_default();
            pair.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default().to_vec()
        }
        _ => Vec::new(),
    })
}

pub fn read_token(path: &Path) -> Result<Secret> {
    let text = std::fs::read_to_string(path)
        .map_err(|cause| io_error(cause).context(format_args!("cannot read the token file {path:?}")))?;
    Ok(Secret(text.trim_start_matches('\u{feff}').trim().to_owned()))
}

fn token_of(table: &TokenTable) -> Result<Secret> {
    match (&table.token, &table.file, &table.variable) {
        (Some(token), None, None) => Ok(token.clone()),
        (None, Some(path), None) => read_token(path),
        (None, None, Some(name)) => {
            std::env::var(name).map(Secret).map_err(|_| invalid(format_args!("the variable {name} is not set")))
        }
        _ => refuse!("give exactly one of `token`, `file` and `variable`"),
    }
}
