//! What a function's return type can do, learned through method resolution.
//!
//! A method on `&&Probe<T>` is found before one on `&Probe<T>`, and that before one on `Probe<T>`,
//! but each only if its bounds hold. This sees through aliases, which a macro cannot.

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::value::{Sharing, Value, ValueType};

pub struct Probe<T>(PhantomData<fn() -> T>);

pub fn probe<T>() -> Probe<T> {
    Probe(PhantomData)
}

/// How a return type `R` is a value `V` or an error `E`.
pub struct Shape<R, V, E> {
    pub split: fn(R) -> Result<V, E>,
    pub join: fn(Result<V, E>) -> R,
}

impl<R, V, E> Clone for Shape<R, V, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, V, E> Copy for Shape<R, V, E> {}

impl<R, V, E> Shape<R, V, E> {
    pub fn value(self) -> Probe<V> {
        probe()
    }

    pub fn error(self) -> Probe<E> {
        probe()
    }
}

/// Each row declares a trait with one method, for a probe behind this many references.
macro_rules! probes {
    ($($trait:ident [$($generics:tt)*] for $probe:ty [$($bounds:tt)*] fn $method:ident() -> $output:ty $body:block)*) => {
        $(
            pub trait $trait {
                type Output;
                fn $method(&self) -> Self::Output;
            }

            impl<$($generics)*> $trait for $probe where $($bounds)* {
                type Output = $output;
                #[inline]
                fn $method(&self) -> $output $body
            }
        )*
        pub mod probes {
            $(pub use super::$trait as _;)*
        }
    };
}

probes! {
    IsResult [V, E] for &Probe<Result<V, E>> [] fn __shape() -> Shape<Result<V, E>, V, E> {
        Shape { split: |result| result, join: |result| result }
    }
    IsPlain [R] for Probe<R> [] fn __shape() -> Shape<R, R, Infallible> {
        Shape { split: Ok, join: |Ok(value)| value }
    }

    IsSerde [V] for &&Probe<V> [V: Serialize + DeserializeOwned] fn __encoding() -> Serde { Serde }
    WrapsSerde [V, T] for &Probe<V> [V: Deref<Target = T> + From<T>, T: Serialize + DeserializeOwned] fn __encoding() -> SerdeInside {
        const {
            assert!(
                size_of::<V>() == size_of::<T>(),
                "the cached type has no serde, and holds more than what it dereferences to: derive it, or add `local`",
            );
        }
        SerdeInside
    }
    IsNotSerde [V] for Probe<V> [] fn __encoding() -> NoEncoding { NoEncoding }

    IsSerialize [V] for &&Probe<V> [V: Serialize] fn __weighing() -> Serde { Serde }
    PointsToSerialize [V] for &Probe<V> [V: Deref<Target: Serialize>] fn __weighing() -> SerdeInside { SerdeInside }
    IsNotSerialize [V] for Probe<V> [] fn __weighing() -> NoEncoding { NoEncoding }

    IsClone [E] for &&Probe<E> [E: Clone + Send + 'static] fn __sharing() -> (Sharing<E>, Cloned) { (Sharing::cloned(), Cloned) }
    IsDisplay [E] for &Probe<E> [E: Display + 'static] fn __sharing() -> (Sharing<E>, NotCloned) { (Sharing::described(), NotCloned) }
    IsOpaque [E] for Probe<E> [E: 'static] fn __sharing() -> (Sharing<E>, NotCloned) { (Sharing::opaque(), NotCloned) }

    IsFrom [E] for &Probe<E> [E: From<Error>] fn __conversion() -> Conversion<fn(Error) -> E> { Conversion(E::from) }
    IsNotFrom [E] for Probe<E> [] fn __conversion() -> NoConversion { NoConversion }
}

pub struct Cloned;
pub struct NotCloned;
pub struct Serde;
pub struct SerdeInside;
pub struct NoEncoding;
pub struct Conversion<F>(pub(super) F);
pub struct NoConversion;

/// How a `local` value is weighed.
pub trait Weighs<V> {
    fn local_type(self) -> ValueType;
}

impl<V: Value + Serialize> Weighs<V> for Serde {
    fn local_type(self) -> ValueType {
        ValueType::local::<V>()
    }
}

impl<V: Value + Deref<Target: Serialize>> Weighs<V> for SerdeInside {
    fn local_type(self) -> ValueType {
        ValueType::local_pointer::<V>()
    }
}

impl<V: Value> Weighs<V> for NoEncoding {
    fn local_type(self) -> ValueType {
        ValueType::opaque::<V>()
    }
}

#[diagnostic::on_unimplemented(
    message = "`{V}` cannot be stored in Redis",
    label = "this needs serde's `Serialize` and `Deserialize`",
    note = "add `#[derive(serde::Serialize, serde::Deserialize)]` to the type",
    note = "or keep it in this process with the option `local`, or give another encoding with `codec = …`"
)]
pub trait Encodes<V> {
    fn shared_type(self) -> ValueType
    where
        V: Value;
}

#[diagnostic::do_not_recommend]
impl<V: Serialize + DeserializeOwned> Encodes<V> for Serde {
    fn shared_type(self) -> ValueType
    where
        V: Value,
    {
        ValueType::serde::<V>()
    }
}

#[diagnostic::do_not_recommend]
impl<V: Deref<Target = T> + From<T>, T: Serialize + DeserializeOwned> Encodes<V> for SerdeInside {
    fn shared_type(self) -> ValueType
    where
        V: Value,
    {
        ValueType::wrapper::<V, T>()
    }
}

#[diagnostic::on_unimplemented(
    message = "this option can fail the call, but the function cannot return a `cache_core::Error`",
    label = "the function's error type is `{E}`",
    note = "give a stand-in value: `fallback = || …`",
    note = "or return a `Result` whose error has `From<cache_core::Error>`, or convert with `map_err = |error| …`"
)]
pub trait MakesErrors<E> {}

#[diagnostic::do_not_recommend]
impl<E, F: FnOnce(Error) -> E> MakesErrors<E> for Conversion<F> {}

#[diagnostic::on_unimplemented(
    message = "callers that share a failed load cannot be given a `{E}`",
    label = "this gives one load's error to several callers",
    note = "add `#[derive(Clone)]` to the error. A variant such as `Db(#[from] sqlx::Error)` becomes `Db(Arc<sqlx::Error>)`, with `impl From<sqlx::Error> for … {{ fn from(error: sqlx::Error) -> Self {{ Self::Db(Arc::new(error)) }} }}`",
    note = "or give it a variant `#[error(transparent)] Cache(#[from] cache_core::Error)`, or add the option `map_err = |error| …`. Those who waited then get only the error's text, so a `NotFound` is no longer one to them",
    note = "if the function returns `sqlx::Error` itself, turn on the `sqlx` feature of cache-core"
)]
pub trait SharesErrors<E> {}

#[diagnostic::do_not_recommend]
impl<E, C> SharesErrors<E> for (&Cloned, &C) {}

#[diagnostic::do_not_recommend]
impl<E, F> SharesErrors<E> for (&NotCloned, &Conversion<F>) {}
