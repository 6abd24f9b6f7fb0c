//! What one request may do.

use std::sync::Arc;

use crate::error::{Result, Tag, quoted};
use crate::settings::Access;

/// Writing includes reading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub access: Access,
    pub prefix: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    grants: Arc<[Grant]>,
    /// Whether it sent no token to a server that has some.
    lacks_token: bool,
}

impl Caller {
    pub(super) fn new(grants: Vec<Grant>, lacks_token: bool) -> Self {
        Self { grants: grants.into(), lacks_token }
    }

    pub fn may_read(&self, name: &str) -> bool {
        self.grants.iter().any(|grant| name.starts_with(&grant.prefix))
    }

    /// The answer is the same whether or not the dataset exists.
    pub fn check_read(&self, name: &str) -> Result<()> {
        if self.may_read(name) {
            Ok(())
        } else {
            Err(Tag::Forbidden.error(format_args!("this token may not read {}", quoted(name))))
        }
    }

    /// Whether it may write anything, which is known before a request's body is read.
    pub fn check_writer(&self) -> Result<()> {
        match self.grants.iter().any(|grant| grant.access == Access::Write) {
            true => Ok(()),
            false if self.lacks_token => {
                Err(Tag::Unauthenticated.error("writing needs a token; send `authorization: Bearer TOKEN`"))
            }
            false => Err(Tag::Forbidden
                .error("this caller may only read; writing needs a token for it, or a server with --anonymous write")),
        }
    }

    pub fn check_write(&self, name: &str) -> Result<()> {
        self.check_writer()?;
        if !self.grants.iter().any(|grant| grant.access == Access::Write && name.starts_with(&grant.prefix)) {
            return Err(Tag::Forbidden.error(format_args!("this token may not write {}", quoted(name))));
        }
        Ok(())
    }
}
