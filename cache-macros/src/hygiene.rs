//! Keeps the local variables of an expansion apart from the user's.

/// Like `quote!`, but the user's code can neither see nor shadow the variables in it.
///
/// With `hygienic!(@span => …)`, the compiler's errors about these tokens point at `span`.
macro_rules! hygienic {
    (@$at:expr => $($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site().located_at($at)=> $($tokens)*)
    };
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}
pub(crate) use hygienic;
