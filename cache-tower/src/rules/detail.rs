//! Why a request was passed through, or a response was not stored.

macro_rules! details {
    ($($variant:ident = $token:literal,)*) => {
        /// The `detail` parameter of `Cache-Status`. `docs/http.md` explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Detail {
            $($variant,)*
        }

        impl Detail {
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $token,)*
                }
            }
        }
    };
}

details! {
    // About the request
    Credentials = "credentials",
    RequestBody = "request-body",
    RequestHeader = "request-header",
    When = "when",
    NoKey = "no-key",
    NestedRouter = "nested-router",
    RouteParameter = "route-parameter",
    Disabled = "disabled",
    ReadOnly = "read-only",
    Uncacheable = "uncacheable",
    RareVariant = "rare-variant",
    Split = "split",
    // About the response
    Status = "status",
    SetCookie = "set-cookie",
    Private = "private",
    NoStore = "no-store",
    NoLifetime = "no-lifetime",
    Expired = "expired",
    Vary = "vary",
    StoreIf = "store-if",
    Redirect = "redirect",
    Stream = "stream",
    TooLarge = "too-large",
    BuffersFull = "buffers-full",
    Incomplete = "incomplete",
    Overtaken = "overtaken",
    Unwatched = "unwatched",
    UnknownReads = "unknown-reads",
    NotInKey = "not-in-key",
    Shadow = "shadow",
}

impl Detail {
    /// For a response that the layer would have stored, and the engine did not.
    pub fn of_unstored(reason: Option<&str>) -> Self {
        let lasting = [Self::Unwatched, Self::UnknownReads, Self::NotInKey];
        lasting.into_iter().find(|detail| Some(detail.as_str()) == reason).unwrap_or(Self::Overtaken)
    }

    /// Whether the next response may well be stored, although it says the same as this one.
    pub fn is_bad_luck(self) -> bool {
        matches!(self, Self::Incomplete | Self::BuffersFull | Self::Stream)
    }
}
