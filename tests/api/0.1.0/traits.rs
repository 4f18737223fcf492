//! The traits that the release's types implement. The compiler checks these, so nothing here runs.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, LinkedList, VecDeque};
use std::fmt::Debug;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::{ffi, net, num, ops, path};

use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{Cache, CacheBuilder, CacheKey, Connection, Counts, Error, Handle, Health, KeepWarm, KeyWriter, Lock};
use cache_core::{LockGuard, MessagePack, Named, Normalized, OnOutage, Overrides, PlainHandle, Policy, Stats, Value};
use cache_core::{WarmError, WarmReport};
use cache_tower::{CacheLayer, CacheService, GenericCacheLayer, GenericCacheService, GrpcCacheLayer, GrpcCacheService};
use cache_tower::{Keyed, Public, ResponseBody, ResponseFuture, ScopeLayer, ScopeService};
use serde::de::DeserializeOwned;

/// Compiles only if each type has the bounds in the brackets.
macro_rules! implement {
    ([$($bounds:tt)*] $($type:ty),* $(,)?) => {
        const _: fn() = || {
            fn check<T: ?Sized + $($bounds)*>() {}
            $(check::<$type>();)*
        };
    };
}

type Body = http_body_util::Full<bytes::Bytes>;

implement!([Clone + Debug + Send + Sync + Unpin]
    Cache, CacheBuilder, Connection, Counts, Error, Health, Lock, MemoryLink, MemoryStore, Named<u8, u8>,
    Normalized<String>, OnOutage, Overrides, Policy, Stats,
    CacheLayer<Keyed>, CacheLayer<Public>, CacheService<()>, GenericCacheLayer<(), u8, u8>,
    GenericCacheService<(), (), u8, u8>, GrpcCacheLayer<Keyed>, GrpcCacheLayer<Public>, GrpcCacheService<()>,
    Keyed, Public, ScopeLayer, ScopeService<()>,
);
implement!([Debug + Send + Sync + Unpin]
    Handle<'static, u8, (u8,)>, KeepWarm, KeyWriter, LockGuard, MessagePack, PlainHandle<u8>, WarmError<u8>,
    WarmReport<u8, u8>, ResponseBody<Body>,
);
implement!([Debug + Send + Unpin + Future<Output = u8>] ResponseFuture<u8>);
implement!([UnwindSafe + RefUnwindSafe]
    Connection, Counts, Error, Health, KeepWarm, KeyWriter, MessagePack, Normalized<String>, OnOutage, Overrides,
    Policy, Stats, WarmError<u8>, WarmReport<u8, u8>, Keyed, Public, ResponseBody<Body>,
);
implement!([Copy] Counts, Normalized<&'static str>, OnOutage, Keyed, Public);
implement!([Default] Cache, CacheBuilder, Counts, MemoryStore, Normalized<String>, OnOutage, Overrides, Stats);
implement!([Eq] Connection, Counts, Error, OnOutage, Policy, WarmError<u8>);
implement!([std::error::Error] Error, WarmError<String>);
implement!([DeserializeOwned] Overrides, Policy);
implement!([Value] u8, String, std::sync::Arc<str>);

implement!([CacheKey]
    (), bool, char, f32, f64, str, String,
    i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize,
    num::NonZeroI8, num::NonZeroI16, num::NonZeroI32, num::NonZeroI64, num::NonZeroI128, num::NonZeroIsize,
    num::NonZeroU8, num::NonZeroU16, num::NonZeroU32, num::NonZeroU64, num::NonZeroU128, num::NonZeroUsize,
    net::IpAddr, net::Ipv4Addr, net::Ipv6Addr, net::SocketAddr, net::SocketAddrV4, net::SocketAddrV6,
    ffi::OsStr, ffi::OsString, path::Path, path::PathBuf, std::time::Duration, std::time::SystemTime,
    &'static str, &'static mut str, Box<str>, std::rc::Rc<str>, std::sync::Arc<str>, Cow<'static, str>,
    Option<u8>, Result<u8, u8>, ops::Range<u8>, ops::RangeInclusive<u8>, std::marker::PhantomData<str>,
    [u8], [u8; 3], Vec<u8>, VecDeque<u8>, LinkedList<u8>, BTreeSet<u8>, HashSet<u8>, BTreeMap<u8, u8>, HashMap<u8, u8>,
    (u8,),
    (u8, u8),
    (u8, u8, u8),
    (u8, u8, u8, u8),
    (u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8),
    (u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8, u8),
    bytes::Bytes, bytes::BytesMut, rust_decimal::Decimal, url::Url, uuid::Uuid,
    chrono::DateTime<chrono::Utc>, chrono::FixedOffset, chrono::NaiveDate, chrono::NaiveDateTime, chrono::NaiveTime,
    chrono::TimeDelta,
    time::Date, time::Duration, time::OffsetDateTime, time::PrimitiveDateTime, time::Time, time::UtcOffset,
    serde_json::Map<String, serde_json::Value>, serde_json::Number, serde_json::Value,
);
