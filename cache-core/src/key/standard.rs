//! Keys for the standard library's types. Borrowed and owned forms encode alike.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, LinkedList, VecDeque};
use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::num::NonZero;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{CacheKey, KeyWriter, Kind};

/// Implements `CacheKey` from one line per type.
macro_rules! keys {
    ($($(#[$doc:meta])* [$($generics:tt)*] $type:ty => |$value:pat_param, $key:pat_param| $write:expr;)*) => {$(
        $(#[$doc])*
        impl<$($generics)*> CacheKey for $type {
            // An optimized build then knows where each word of a short key goes.
            #[cfg_attr(not(debug_assertions), inline(always))]
            fn write_key(&self, $key: &mut KeyWriter) {
                let $value = self;
                $write
            }
        }
    )*};
}
#[allow(unused_imports, reason = "used only behind features")]
pub(super) use keys;

macro_rules! integers {
    ($($type:ty => $kind:ident as $width:ty),*) => {keys! {$(
        [] $type => |n, key| key.fixed(Kind::$kind, (*n as $width).to_le_bytes());
        [] NonZero<$type> => |n, key| key.push(&n.get());
    )*}};
}

integers! {
    u16 => U16 as u16, u32 => U32 as u32, u64 => U64 as u64, u128 => U128 as u128, usize => U64 as u64,
    i8 => I8 as i8, i16 => I16 as i16, i32 => I32 as i32, i64 => I64 as i64, i128 => I128 as i128,
    isize => I64 as i64
}

impl CacheKey for u8 {
    #[inline]
    fn write_key(&self, key: &mut KeyWriter) {
        key.fixed(Kind::U8, [*self]);
    }

    #[inline]
    fn __write_items<'a>(slices: impl Iterator<Item = &'a [Self]>, key: &mut KeyWriter) {
        key.bytes.extend(&[Kind::U8 as u8]);
        slices.for_each(|slice| key.bytes.extend(slice));
    }
}

keys! {
    [] NonZero<u8> => |n, key| key.push(&n.get());
    [] bool => |flag, key| key.fixed(Kind::Bool, [u8::from(*flag)]);
    [] char => |c, key| key.fixed(Kind::Char, u32::from(*c).to_le_bytes());

    /// Every NaN is one key. `-0.0` and `0.0` are two, since a function can tell them apart.
    [] f32 => |x, key| key.fixed(Kind::F32, if x.is_nan() { [0xff; 4] } else { x.to_le_bytes() });
    /// Every NaN is one key. `-0.0` and `0.0` are two, since a function can tell them apart.
    [] f64 => |x, key| key.fixed(Kind::F64, if x.is_nan() { [0xff; 8] } else { x.to_le_bytes() });

    [] str => |text, key| key.sized(Kind::Text, text.as_bytes());
    [] String => |text, key| key.push(text.as_str());
    [] OsStr => |text, key| key.sized(Kind::Path, text.as_encoded_bytes());
    [] OsString => |text, key| key.push(text.as_os_str());
    /// Keyed as written: `a/b` and `a//b` are two keys.
    [] Path => |path, key| key.push(path.as_os_str());
    [] PathBuf => |path, key| key.push(path.as_path());

    [] Ipv4Addr => |ip, key| key.fixed(Kind::Ipv4, ip.octets());
    [] Ipv6Addr => |ip, key| key.fixed(Kind::Ipv6, ip.octets());
    [] IpAddr => |ip, key| match ip {
        IpAddr::V4(ip) => key.push(ip),
        IpAddr::V6(ip) => key.push(ip),
    };
    [] SocketAddrV4 => |address, key| key.push(&(address.ip(), address.port()));
    [] SocketAddrV6 => |a, key| key.push(&(a.ip(), a.port(), a.flowinfo(), a.scope_id()));
    [] SocketAddr => |address, key| match address {
        SocketAddr::V4(address) => key.push(address),
        SocketAddr::V6(address) => key.push(address),
    };

    [] Duration => |length, key| key.fixed(Kind::Duration, length.as_nanos().to_le_bytes());
    [] SystemTime => |time, key| {
        let nanos = match time.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_nanos().cast_signed(),
            Err(before) => -before.duration().as_nanos().cast_signed(),
        };
        key.fixed(Kind::Instant, nanos.to_le_bytes());
    };

    [T: CacheKey + ?Sized] &T => |inner, key| T::write_key(inner, key);
    [T: CacheKey + ?Sized] &mut T => |inner, key| T::write_key(inner, key);
    [T: CacheKey + ?Sized] Box<T> => |inner, key| T::write_key(inner, key);
    [T: CacheKey + ?Sized] Rc<T> => |inner, key| T::write_key(inner, key);
    [T: CacheKey + ?Sized] Arc<T> => |inner, key| T::write_key(inner, key);
    [T: CacheKey + ToOwned + ?Sized] Cow<'_, T> => |inner, key| T::write_key(inner, key);
    [T: ?Sized] PhantomData<T> => |_, _| ();
    [] () => |_, _| ();

    [T: CacheKey] Option<T> => |option, key| match option {
        None => key.fixed(Kind::None, []),
        Some(inner) => {
            key.fixed(Kind::Some, []);
            key.push(inner);
        }
    };
    [T: CacheKey, E: CacheKey] Result<T, E> => |result, key| {
        key.fixed(if result.is_ok() { Kind::Ok } else { Kind::Err }, []);
        match result {
            Ok(inner) => key.push(inner),
            Err(inner) => key.push(inner),
        }
    };
    [T: CacheKey] Range<T> => |range, key| key.push(&(&range.start, &range.end, false));
    [T: CacheKey] RangeInclusive<T> => |range, key| key.push(&(range.start(), range.end(), true));

    [T: CacheKey] [T] => |items, key| key.list(items.len(), [items]);
    [T: CacheKey, const N: usize] [T; N] => |items, key| key.push(items.as_slice());
    [T: CacheKey] Vec<T> => |items, key| key.push(items.as_slice());
    [T: CacheKey] VecDeque<T> => |items, key| key.list(items.len(), <[_; 2]>::from(items.as_slices()));
    [T: CacheKey] LinkedList<T> => |items, key| key.list(items.len(), items.iter().map(std::slice::from_ref));
    [T: CacheKey] BTreeSet<T> => |items, key| key.unordered(Kind::Set, items.iter());
    [T: CacheKey, S] HashSet<T, S> => |items, key| key.unordered(Kind::Set, items.iter());
    [K: CacheKey, V: CacheKey] BTreeMap<K, V> => |pairs, key| key.unordered(Kind::Map, pairs.iter());
    [K: CacheKey, V: CacheKey, S] HashMap<K, V, S> => |pairs, key| key.unordered(Kind::Map, pairs.iter());
}

/// A tuple is its components in a row, so `(a, b)` is the key of a function of `a` and `b`.
macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        keys! {
            #[allow(non_snake_case)]
            [$first: CacheKey, $($rest: CacheKey),*] ($first, $($rest),*) => |($first, $($rest),*), key| {
                key.push($first);
                $(key.push($rest);)*
            };
        }
        tuples!($($rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
