//! Keys and tags that the program defines.

use std::borrow::Cow;

use cache_core as renamed;
use cache_core::{Cache, CacheKey, KeyWriter, Normalized, Policy, Tag};

use crate::HOUR;

#[derive(Clone, CacheKey)]
struct Filter<T> {
    text: T,
    #[cache_key(with = lowercase)]
    locale: String,
    #[cache_key(skip)]
    _request_id: u64,
}

fn lowercase(locale: &str, key: &mut KeyWriter) {
    key.push(&locale.to_lowercase());
}

#[derive(Clone, CacheKey)]
#[cache_key(crate = renamed)]
enum Audience {
    Everyone,
    Tenant(String),
    User { id: u64 },
}

#[derive(Clone)]
struct Point(i32, i32);

impl CacheKey for Point {
    fn write_key(&self, key: &mut KeyWriter) {
        key.group(|key| {
            key.push(&self.0);
            self.1.write_key(key);
        });
    }
}

async fn are_one_key<K: CacheKey + Clone>(first: K, second: K) -> bool {
    let entries = Cache::default().named::<K, ()>("entry", Policy::new(HOUR));
    entries.set(&first, ()).await.unwrap();
    entries.peek(&second).await.unwrap().is_some()
}

#[tokio::test]
async fn derived_and_written_keys_tell_values_apart() {
    let filter = |text, locale: &str, id| Filter { text, locale: locale.to_owned(), _request_id: id };
    assert!(are_one_key(filter("pen", "en", 1), filter("pen", "EN", 2)).await);
    assert!(!are_one_key(filter("pen", "en", 1), filter("ink", "en", 1)).await);
    assert!(!are_one_key(Audience::Everyone, Audience::Tenant(String::new())).await);
    assert!(are_one_key(Audience::User { id: 1 }, Audience::User { id: 1 }).await);
    assert!(!are_one_key(Point(1, 2), Point(2, 1)).await);
    assert!(are_one_key(Normalized(" a  pen"), Normalized("a pen")).await);
    assert_eq!(Normalized(" a  pen").0, " a  pen");
}

struct Everything;

impl Tag for Everything {
    fn text(&self) -> Cow<'_, str> {
        Cow::Borrowed("all")
    }
}

#[test]
fn texts_and_the_programs_own_types_are_tags() {
    assert_eq!(Tag::text(&Everything), "all");
    assert_eq!(<&Everything as Tag>::text(&&Everything), "all");
    assert_eq!(<str as Tag>::text("all"), "all");
    assert_eq!(<String as Tag>::text(&"all".to_owned()), "all");
    assert_eq!(<Cow<'_, str> as Tag>::text(&Cow::Borrowed("all")), "all");
    assert_eq!(Tag::text(&format_args!("product:{}", 7)), "product:7");
}
