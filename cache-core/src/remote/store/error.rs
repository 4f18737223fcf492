use std::fmt::Display;
use std::sync::Arc;

/// Why a store did not do what was asked. Its text is logged, so it must hold no password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct StoreError {
    pub(crate) kind: StoreErrorKind,
    pub(crate) reason: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoreErrorKind {
    Outage,
    Denied,
    Refused,
}

impl StoreError {
    /// The store is down, full, locked or read-only. The cache does without it until a write succeeds again.
    pub fn outage(reason: impl Display) -> Self {
        Self { kind: StoreErrorKind::Outage, reason: reason.to_string().into() }
    }

    /// An outage that someone has to fix, such as a wrong password or data in an unknown format. The pod is not ready.
    pub fn denied(reason: impl Display) -> Self {
        Self { kind: StoreErrorKind::Denied, ..Self::outage(reason) }
    }

    /// Only this call fails, as for a record that is too large.
    pub fn refused(reason: impl Display) -> Self {
        Self { kind: StoreErrorKind::Refused, ..Self::outage(reason) }
    }
}
