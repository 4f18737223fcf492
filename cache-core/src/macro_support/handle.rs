//! What the `handle` option gives.

use std::fmt;
use std::ops::Deref;

use futures_util::future::BoxFuture;

use super::probe::Shape;
use crate::engine::Transaction;
use crate::error::Error;
use crate::explain::Explanation;
use crate::raw::Call;
use crate::value::{Fault, Value};

type Body<'a, R, Skipped> = Box<dyn FnOnce(Skipped) -> (Option<Transaction>, BoxFuture<'a, R>) + Send + Sync + 'a>;

/// One entry of a `#[cached]` function that returns `R`, from the function that its `handle`
/// option names.
///
/// For a function that returns a `Result`, [`set`](Self::set) and [`peek`](Self::peek) deal in its
/// `Ok` type. For any other they come from [`PlainHandle`].
///
/// ```
/// use cache_core::cached;
///
/// struct Db;
///
/// #[cached(ttl = "5m", name = "title", skip(db), handle = title_entry)]
/// async fn title(db: &Db, id: u64) -> anyhow::Result<String> {
///     Ok(format!("product {id}"))
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// title_entry(42).set("a new title".to_owned()).await?;
/// assert_eq!(title(&Db, 42).await?, "a new title");
/// assert_eq!(title_entry(42).refresh(&Db).await??, "product 42");
/// title_entry(42).invalidate().await?;
/// assert_eq!(title_entry(42).peek().await?, None);
/// # Ok(()) }
/// ```
#[must_use = "a handle does nothing until one of its methods is awaited"]
pub struct Handle<'a, R, Skipped = ()> {
    plain: PlainHandle<R>,
    body: Body<'a, R, Skipped>,
}

/// The part of a [`Handle`] that does not depend on what the function returns or skips.
pub struct PlainHandle<R>(Box<dyn Operations<R>>);

impl<R: Send + 'static, V: Value, E: Send + 'static> Shape<R, V, E> {
    pub fn plain_handle(self, call: Call<V, E>) -> PlainHandle<R> {
        PlainHandle(Box::new((self, call)))
    }

    pub fn handle<'a, Skipped, F: Future<Output = R> + Send + 'a>(
        self,
        call: Call<V, E>,
        body: impl FnOnce(Skipped) -> (Option<Transaction>, F) + Send + Sync + 'a,
    ) -> Handle<'a, R, Skipped> {
        let body: Body<'a, R, Skipped> = Box::new(|skipped| {
            let (transaction, future) = body(skipped);
            (transaction, Box::pin(future))
        });
        Handle { plain: self.plain_handle(call), body }
    }
}

impl<R> PlainHandle<R> {
    /// Removes the value on every pod. No load that began earlier can store its result.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](crate::Cache::invalidate_tag).
    pub async fn invalidate(&self) -> Result<(), Error> {
        self.0.invalidate().await
    }

    /// Ends the value's lifetime on every pod. It is then served for its stale window while it
    /// refreshes in the background.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate).
    pub async fn mark_stale(&self) -> Result<(), Error> {
        self.0.mark_stale().await
    }

    /// Invalidates the entry on every pod, then stores this value, unless it is an `Err`.
    ///
    /// # Errors
    ///
    /// As [`invalidate`](Self::invalidate), in which case the value is not stored.
    pub async fn set(&self, value: R) -> Result<(), Error> {
        self.0.set(value).await
    }

    /// Returns the fresh or stale value, from memory or Redis, and never loads.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if memory has no value and Redis does not answer.
    pub async fn peek(&self) -> Result<Option<R>, Error> {
        self.0.peek().await
    }

    /// Says where the entry is and what last happened to it. It loads nothing.
    pub async fn explain(&self) -> Explanation {
        self.0.explain().await
    }

    #[doc(hidden)]
    pub async fn __refresh(
        &self,
        transaction: Option<Transaction>,
        body: impl Future<Output = R> + Send,
    ) -> Result<R, Error> {
        if transaction.is_none() {
            return self.0.refresh(Box::pin(body)).await;
        }
        self.invalidate().await?;
        Ok(body.await)
    }
}

impl<V, E, Skipped> Handle<'_, Result<V, E>, Skipped> {
    /// Invalidates the entry on every pod, then stores this value.
    ///
    /// # Errors
    ///
    /// As [`PlainHandle::invalidate`], in which case the value is not stored.
    pub async fn set(&self, value: V) -> Result<(), Error> {
        self.plain.set(Ok(value)).await
    }

    /// Returns the fresh or stale value, from memory or Redis, and never loads.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if memory has no value and Redis does not answer.
    pub async fn peek(&self) -> Result<Option<V>, Error> {
        Ok(self.plain.peek().await?.and_then(Result::ok))
    }
}

macro_rules! refresh_with {
    ($(($($argument:ident: $type:ident),*))*) => {$(
        impl<R, $($type),*> Handle<'_, R, ($($type,)*)> {
            /// Invalidates the entry on every pod, then runs the function with these skipped
            /// arguments, stores its value and returns what it returned. In a database transaction
            /// it stores nothing.
            ///
            /// # Errors
            ///
            /// As [`PlainHandle::invalidate`], or [`Error::Overloaded`]. The function has then not run.
            pub async fn refresh(self, $($argument: $type),*) -> Result<R, Error> {
                let (transaction, body) = (self.body)(($($argument,)*));
                self.plain.__refresh(transaction, body).await
            }
        }
    )*};
}

refresh_with! { () (a: A) (a: A, b: B) (a: A, b: B, c: C) (a: A, b: B, c: C, d: D) (a: A, b: B, c: C, d: D, e: E) (a: A, b: B, c: C, d: D, e: E, f: F) }

impl<R, Skipped> Deref for Handle<'_, R, Skipped> {
    type Target = PlainHandle<R>;

    fn deref(&self) -> &PlainHandle<R> {
        &self.plain
    }
}

impl<R, Skipped> fmt::Debug for Handle<'_, R, Skipped> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}

impl<R> fmt::Debug for PlainHandle<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PlainHandle").finish_non_exhaustive()
    }
}

/// A call in terms of the return type, since a signature cannot name the value type behind an alias.
trait Operations<R>: Send + Sync {
    fn invalidate(&self) -> BoxFuture<'_, Result<(), Error>>;
    fn mark_stale(&self) -> BoxFuture<'_, Result<(), Error>>;
    fn set(&self, value: R) -> BoxFuture<'_, Result<(), Error>>;
    fn peek(&self) -> BoxFuture<'_, Result<Option<R>, Error>>;
    fn explain(&self) -> BoxFuture<'_, Explanation>;
    fn refresh<'a>(&'a self, body: BoxFuture<'a, R>) -> BoxFuture<'a, Result<R, Error>>;
}

impl<R: Send + 'static, V: Value, E: Send + 'static> Operations<R> for (Shape<R, V, E>, Call<V, E>) {
    fn invalidate(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.1.invalidate())
    }

    fn explain(&self) -> BoxFuture<'_, Explanation> {
        Box::pin(self.1.explain())
    }

    fn mark_stale(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(self.1.mark_stale())
    }

    fn set(&self, value: R) -> BoxFuture<'_, Result<(), Error>> {
        match (self.0.split)(value) {
            Ok(value) => Box::pin(self.1.set(value)),
            Err(_never_stored) => self.invalidate(),
        }
    }

    fn peek(&self) -> BoxFuture<'_, Result<Option<R>, Error>> {
        Box::pin(async { Ok(self.1.peek().await?.map(|served| (self.0.join)(Ok(served.value)))) })
    }

    fn refresh<'a>(&'a self, body: BoxFuture<'a, R>) -> BoxFuture<'a, Result<R, Error>> {
        Box::pin(async {
            match self.1.clone().refresh(|| self.0.run(body)).await {
                Ok(served) => Ok((self.0.join)(Ok(served.value))),
                Err(Fault::Origin(error)) => Ok((self.0.join)(Err(error))),
                Err(Fault::Cache(error)) => Err(error),
            }
        })
    }
}
