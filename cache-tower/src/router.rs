//! What an axum router knows of a request. Each release of axum has its own types for that, and its own feature here.
#![cfg_attr(not(any(feature = "axum", feature = "axum-07")), allow(unused, reason = "no router is known then"))]

use std::any::Any;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use futures_util::{FutureExt, StreamExt, stream};
use http::request::Parts;
use http::{Extensions, Uri};
use http_body_util::{BodyExt, BodyStream, StreamBody};

/// Runs the block for each release that is built in, with `$axum` as its crate.
macro_rules! for_each_axum {
    ($axum:ident, $block:block) => {
        #[cfg(feature = "axum")]
        {
            use ::axum as $axum;
            $block
        }
        #[cfg(feature = "axum-07")]
        {
            use ::axum_07 as $axum;
            $block
        }
    };
}

/// The URI as the outermost router saw it. A nested router sees only the end of the path.
#[inline]
pub(crate) fn original_uri(request: &Parts) -> Option<&Uri> {
    for_each_axum!(axum, {
        if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get() {
            return Some(uri);
        }
    });
    None
}

pub(crate) fn set_original_uri(request: &mut Parts, uri: &Uri) {
    for_each_axum!(axum, {
        if let Some(axum::extract::OriginalUri(original)) = request.extensions.get_mut() {
            original.clone_from(uri);
        }
    });
}

/// The names and the decoded values. It is empty outside a router.
pub(crate) fn path_parameters(request: &mut Parts) -> Vec<(String, String)> {
    for_each_axum!(axum, {
        use axum::extract::{FromRequestParts, RawPathParams};
        if let Some(Ok(parameters)) = RawPathParams::from_request_parts(request, &()).now_or_never() {
            return parameters.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        }
    });
    Vec::new()
}

/// Polls the body once, and puts back what it gives. `None` if that tells nothing, or the body is not axum's.
/// No other can be polled and then passed on, since it may have to stay pinned.
pub(crate) fn has_frame(body: &mut dyn Any) -> Option<bool> {
    for_each_axum!(axum, {
        if let Some(body) = body.downcast_mut::<axum::body::Body>() {
            let Some(first) = body.frame().now_or_never()? else {
                *body = axum::body::Body::empty();
                return Some(false);
            };
            let frames = stream::iter([first]).chain(BodyStream::new(std::mem::take(body)));
            *body = axum::body::Body::new(StreamBody::new(frames));
            return Some(true);
        }
    });
    None
}

/// Whether a router may have cut off the start of the path, and the whole cannot be read.
///
/// Every release of axum adds a `NestedPath` when it does that. Its type cannot be named here, but its name can be found.
#[inline]
pub(crate) fn hides_prefix(request: &Parts) -> bool {
    /// Should a later `http` stop showing the names, any extension may be that one.
    static ARE_NAMES_SHOWN: LazyLock<bool> = LazyLock::new(|| {
        let mut probe = Extensions::new();
        probe.insert(Uri::default());
        has_extension(&probe, "::Uri")
    });
    !request.extensions.is_empty()
        && original_uri(request).is_none()
        && (has_extension(&request.extensions, "::NestedPath") || !*ARE_NAMES_SHOWN)
}

fn has_extension(extensions: &Extensions, end_of_name: &str) -> bool {
    /// Fails at the name that it looks for, which ends the formatting.
    struct Search<'a>(&'a str);

    impl Write for Search<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            if text.ends_with(self.0) { Err(fmt::Error) } else { Ok(()) }
        }
    }
    write!(Search(end_of_name), "{extensions:?}").is_err()
}
