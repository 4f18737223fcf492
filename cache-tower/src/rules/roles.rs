//! What a request header means to a cache. [`known_headers`](super::known_headers) gives each name its role.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Nobody knows what a service makes of it.
    Unknown,
    /// It describes the client's software or the request's way. It matters only if a response's `Vary` names it.
    Harmless,
    /// As `Harmless`, and its value belongs to one request. So it is not replayed from a response that echoes it.
    PerRequest,
    /// `Accept-Language`, which is harmless in a protocol whose services say when they vary on it.
    Language,
    /// W3C baggage, which carries both a tracer's own data and whatever an application adds, such as a tenant.
    Baggage,
    /// `X-Requested-With`, which is either a script's request for a fragment or the name of an Android app.
    RequestedWith,
    /// A proxy's own word for the scheme that the client used.
    Scheme,
    /// The path or the host before a proxy rewrote it, if it did.
    OriginalTarget,
    /// The workload that a service mesh has authenticated. Every request in a mesh has one.
    Peer,
    /// The user whom a gateway has authenticated.
    Identity,
    Authorization,
    Cookie,
    /// Any other secret of the caller's.
    Credential,
    /// Where the client sent the request. It is part of every key.
    Forwarding,
    Origin,
    Range,
    /// A condition that a cache can evaluate.
    Condition,
    /// The client's instructions to caches.
    Directive,
    Upgrade,
    /// It asks for something that only the inner service can do.
    ForOrigin,
}

/// A set of roles, such as those of one request's headers.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Roles(u32);

impl Roles {
    pub const NONE: Self = Self(0);

    pub const fn and(self, role: Role) -> Self {
        Self(self.0 | 1 << role as u32)
    }

    pub const fn has(self, role: Role) -> bool {
        self.has_any(Self::NONE.and(role))
    }

    pub const fn has_any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }
}
