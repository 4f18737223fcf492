//! What a list of tags in an attribute expands to.
//!
//! A template fills in each item of a list, and `null` for a `None`. Which a placeholder is, is learned
//! through method resolution, as in [`probe`](super::probe).

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet, VecDeque};
use std::fmt;
use std::iter::Once;
use std::sync::Arc;

use crate::api::digests_of;
use crate::invalidation::{Tag, Tags, digest_of, table_tag};
use crate::key::Digest;

/// The tags of an entry, up to their limit.
#[derive(Default)]
pub struct EntryTags(Tags);

impl EntryTags {
    pub fn add(&mut self, tag: &(impl Tag + ?Sized)) {
        self.0.add(&tag.text());
    }

    pub fn add_text(&mut self, text: fmt::Arguments<'_>) {
        self.0.add_formatted(text);
    }

    pub fn add_table(&mut self, name: &str) {
        self.0.add(&table_tag(name));
    }

    pub fn is_full(&self) -> bool {
        self.0.is_past_limit()
    }

    pub fn finish(self) -> Tags {
        self.0
    }

    /// `tags_with` is called with one lifetime, so its iterator may borrow from the value.
    pub fn of<'a, V, I: IntoIterator<Item: Tag>>(value: &'a V, tags_with: impl FnOnce(&'a V) -> I) -> Tags {
        tags_with(value).into_iter().collect()
    }
}

/// The tags that a write invalidates. They have no limit, since leaving one out would keep old values.
#[derive(Default)]
pub struct WriteTags(pub(super) Vec<Digest>);

impl WriteTags {
    pub fn add(&mut self, tag: &(impl Tag + ?Sized)) {
        self.0.push(digest_of(tag));
    }

    pub fn add_text(&mut self, text: fmt::Arguments<'_>) {
        self.add(&text);
    }

    pub fn is_full(&self) -> bool {
        false
    }

    pub fn finish(self) -> Self {
        self
    }

    /// As [`EntryTags::of`]. An `Err` has no value, and so no tags.
    pub fn of<'a, V, I: IntoIterator<Item: Tag>>(value: Option<&'a V>, tags_with: impl FnOnce(&'a V) -> I) -> Self {
        Self(value.map(tags_with).map(digests_of).unwrap_or_default())
    }
}

/// A type that stands for its items. None of these is a `Tag` or has `Display`.
pub trait List {
    type Item;
    fn items(&self) -> impl Iterator<Item = &Self::Item>;

    fn is_null(&self) -> bool {
        false
    }

    /// Its items, or one null.
    fn values(&self) -> impl Iterator<Item = Nullable<'_, Self::Item>> {
        self.items().map(Some).chain(self.is_null().then_some(None)).map(Nullable)
    }
}

impl<T> List for Option<T> {
    type Item = T;
    fn items(&self) -> impl Iterator<Item = &T> {
        self.iter()
    }

    fn is_null(&self) -> bool {
        self.is_none()
    }
}

/// Writes a `None` as a watched table writes a NULL.
pub struct Nullable<'a, T>(Option<&'a T>);

impl<T: fmt::Display> fmt::Display for Nullable<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(value) => value.fmt(f),
            None => f.write_str("null"),
        }
    }
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty,)*) => {$(
        impl<$($generics)*> List for $list {
            type Item = T;
            fn items(&self) -> impl Iterator<Item = &T> {
                self.iter()
            }
        }
    )*};
}

lists! {
    [T] [T],
    [T, const N: usize] [T; N],
    [T] Vec<T>,
    [T] VecDeque<T>,
    [T] BTreeSet<T>,
    [T, S] HashSet<T, S>,
    [T: Clone] Cow<'_, [T]>,
}

macro_rules! pointers {
    ($($pointer:ty,)*) => {$(
        impl<L: List + ?Sized> List for $pointer {
            type Item = L::Item;
            fn items(&self) -> impl Iterator<Item = &L::Item> {
                L::items(self)
            }

            fn is_null(&self) -> bool {
                L::is_null(self)
            }
        }
    )*};
}

pointers! { &L, &mut L, Box<L>, Arc<L>, }

/// `(&&&Each(&value)).__items()` iterates over the value's items, or over the value alone. `__values()` does the same for
/// a placeholder, and gives a null for a `None`.
pub struct Each<'a, T: ?Sized>(pub &'a T);

pub trait IsListOfLists<'a> {
    type Item: 'a;
    fn __items(&self) -> impl Iterator<Item = &'a Self::Item>;
    fn __values(&self) -> impl Iterator<Item = Nullable<'a, Self::Item>>;
}

impl<'a, L: List<Item: List> + ?Sized> IsListOfLists<'a> for &&Each<'a, L> {
    type Item = <L::Item as List>::Item;
    fn __items(&self) -> impl Iterator<Item = &'a Self::Item> {
        self.0.items().flat_map(List::items)
    }

    fn __values(&self) -> impl Iterator<Item = Nullable<'a, Self::Item>> {
        self.0.items().flat_map(List::values).chain(self.0.is_null().then_some(Nullable(None)))
    }
}

pub trait IsList<'a> {
    type Item: 'a;
    fn __items(&self) -> impl Iterator<Item = &'a Self::Item>;
    fn __values(&self) -> impl Iterator<Item = Nullable<'a, Self::Item>>;
}

impl<'a, L: List + ?Sized> IsList<'a> for &Each<'a, L> {
    type Item = L::Item;
    fn __items(&self) -> impl Iterator<Item = &'a L::Item> {
        self.0.items()
    }

    fn __values(&self) -> impl Iterator<Item = Nullable<'a, L::Item>> {
        self.0.values()
    }
}

pub trait IsOne<'a, T: ?Sized> {
    fn __items(&self) -> Once<&'a T>;

    fn __values(&self) -> Once<&'a T> {
        self.__items()
    }
}

impl<'a, T: ?Sized> IsOne<'a, T> for Each<'a, T> {
    fn __items(&self) -> Once<&'a T> {
        std::iter::once(self.0)
    }
}

pub mod each {
    pub use super::{IsList as _, IsListOfLists as _, IsOne as _};
}
