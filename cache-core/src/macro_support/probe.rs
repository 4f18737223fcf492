//! What a function's return type can do, learned through method resolution.
//!
//! A method on `&&Probe<T>` is found before one on `&Probe<T>`, and that before one on `Probe<T>`,
//! but each only if its bounds hold. This sees through aliases, which a macro cannot.

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::value::{AsDebug, IsEqual, Sharing, Trace, Value, ValueType, typed};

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

impl<R> Shape<R, R, Infallible> {
    #[inline]
    pub fn plain() -> Self {
        Self { split: Ok, join: |Ok(value)| value }
    }
}

impl<R, V, E> Shape<R, V, E> {
    pub fn value(self) -> Probe<V> {
        probe()
    }

    pub fn error(self) -> Probe<E> {
        probe()
    }
}

/// Fails to compile unless `V` can be cached. The compiler then does not know the result's value type, and so
/// reports none of the bounds that follow.
#[inline(always)]
pub fn checked<R, V, E, Found: Cacheable<V>>(shape: Shape<R, V, E>, _: Found) -> Shape<R, Found::Same, E> {
    Found::same(shape)
}

#[diagnostic::on_unimplemented(
    message = "`{V}` cannot be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`",
    note = "add `#[derive(Clone)]` to the type, or return it in an `Arc`",
    note = "to cache an HTTP or gRPC `Response`, use `CacheLayer` or `GrpcCacheLayer` of cache-tower",
    note = "for actix-web's `Json`, turn on the `actix-web` feature of cache-core"
)]
pub trait Cacheable<V> {
    type Same;
    fn same<R, E>(shape: Shape<R, V, E>) -> Shape<R, Self::Same, E>;
}

#[diagnostic::do_not_recommend]
impl<V> Cacheable<V> for Cloned {
    type Same = V;

    #[inline(always)]
    fn same<R, E>(shape: Shape<R, V, E>) -> Shape<R, V, E> {
        shape
    }
}

/// Each row declares a trait with one method, for a probe behind this many references.
macro_rules! declare_probes {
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
        pub mod traits {
            $(pub use super::$trait as _;)*
        }
    };
}
pub(super) use declare_probes;

declare_probes! {
    IsResult [V, E] for &Probe<Result<V, E>> [] fn __shape() -> Shape<Result<V, E>, V, E> {
        Shape { split: |result| result, join: |result| result }
    }
    IsPlain [R] for Probe<R> [] fn __shape() -> Shape<R, R, Infallible> { Shape::plain() }

    IsValue [V] for &Probe<V> [V: Value] fn __cloning() -> Cloned { Cloned }
    IsNotValue [V] for Probe<V> [] fn __cloning() -> NotCloned { NotCloned }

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

    IsDeserialize [V] for &&Probe<V> [V: DeserializeOwned] fn __tracing() -> Option<Trace> { Some(Trace::of::<V>()) }
    PointsToDeserialize [V, T] for &Probe<V> [V: Deref<Target = T>, T: DeserializeOwned] fn __tracing() -> Option<Trace> {
        Some(Trace::of::<T>())
    }
    IsNotDeserialize [V] for Probe<V> [] fn __tracing() -> Option<Trace> { None }

    IsDebug [V] for &Probe<V> [V: Debug + 'static] fn __describing() -> Option<AsDebug> { Some(|value| typed::<V>(value)) }
    IsNotDebug [V] for Probe<V> [] fn __describing() -> Option<AsDebug> { None }

    IsPartialEq [V] for &Probe<V> [V: PartialEq + 'static] fn __comparing() -> Option<IsEqual> {
        Some(|first, second| typed::<V>(first) == typed::<V>(second))
    }
    IsNotPartialEq [V] for Probe<V> [] fn __comparing() -> Option<IsEqual> { None }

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
    note = "name the variants that they get a clone of, as in `clone_errors(AppError::NotFound)`",
    note = "or add `own_errors`, which works with any type: after a failure they load one at a time, each for itself",
    note = "if the function returns `sqlx::Error` itself, turn on the feature `sqlx` or `sqlx-08` of cache-core"
)]
pub trait SharesErrors<E> {}

#[diagnostic::do_not_recommend]
impl<E, C> SharesErrors<E> for (&Cloned, &C) {}

#[diagnostic::do_not_recommend]
impl<E, F> SharesErrors<E> for (&NotCloned, &Conversion<F>) {}
