//! The cache's read path, for integrations such as a tower layer.
//!
//! Use it where [`Named`](crate::Named) is not enough: when a value decides its own windows, when a
//! stored value suits only some requests, or when the caller needs to know a value's age and source.
//! All the cache's guarantees hold here too.
//!
//! [`Entries::lookup`] is the fast path, which only reads memory. After a miss, [`Entries::call`]
//! makes a [`Call`], whose [`get`](Call::get) waits for a load or runs one.
//!
//! ```
//! use std::time::Duration;
//! use cache_core::raw::{Fault, Key, Lifetime, Lookup, Served, Source, Tags};
//! use cache_core::{Cache, MessagePack, Policy};
//!
//! # #[tokio::main] async fn main() -> Result<(), Fault<String>> {
//! // A token, and the milliseconds until it expires.
//! type Token = (String, i64);
//! let tokens = Cache::default().raw::<Token, MessagePack>("token").lifetime(|(_, left)| Lifetime::fresh_for(*left));
//! let policy = Policy::new(Duration::ZERO).sync();
//!
//! let token_of = async |account: &str| -> Result<Served<Token>, Fault<String>> {
//!     let key = Key::new(|key| key.push(account)).expect("an account's name is short");
//!     if let Lookup::Hit(served) = tokens.lookup(&key, |_| true) {
//!         return Ok(served);
//!     }
//!     let call = tokens.call(&key, policy.clone(), Tags::default());
//!     call.get(|_load| async { Ok(("secret".to_owned(), 60_000)) }).await
//! };
//! assert_eq!(token_of("acme").await?.source, Source::Loaded);
//! assert_eq!(token_of("acme").await?.source, Source::Memory);
//! # Ok(()) }
//! ```

mod call;
mod entries;
pub(crate) mod hooks;
mod key;
mod lifetime;
mod load;
mod served;
mod tally;

pub use self::call::Call;
pub use self::entries::{Entries, Lookup};
pub use self::key::Key;
pub use self::lifetime::{Lifetime, Terms};
pub use self::load::{Load, UnsharedLoad};
pub use self::served::Served;
// It is the layers' own bookkeeping, as are the hidden methods of `Entries` and `Call`.
#[doc(hidden)]
pub use self::tally::Tally;
pub use crate::engine::Source;
pub use crate::invalidation::Tags;
pub use crate::time::Millis;
pub use crate::value::Fault;
