//! `#[cached]` with each option, its handles, and warming.

use std::sync::Arc;
use std::time::Duration;

use cache_core as renamed;
use cache_core::{Cache, Codec, CodecError, Error, Handle, KeepWarm, PlainHandle, Tag, WarmError, WarmReport, cached};

use crate::{HOUR, until};

pub struct Utf8;

impl Codec<String> for Utf8 {
    fn encode(value: &String) -> Result<Vec<u8>, CodecError> {
        Ok(value.clone().into_bytes())
    }

    fn decode(bytes: &[u8]) -> Result<String, CodecError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

#[derive(Tag)]
#[tag("product:{tenant}:{id}")]
struct ProductTag<'a> {
    tenant: &'a str,
    id: u64,
}

#[derive(Tag)]
#[tag("shelf:{0}", crate = renamed)]
struct ShelfTag<T>(T);

#[derive(Clone)]
struct Database;

#[cached(
    sync, ttl = "45m", jitter = "15s", refresh = "30m", stale = "1h 30m", stale_if_error = HOUR,
    negative_ttl = "5m", error_ttl = "1s", timeout = "30s", soft_timeout = "20s", lease = "5s", load_limit = "40s",
    name = "title", version = 2, skip(_database), tags(ProductTag { tenant, id }, "tenant:{tenant}"),
    handle = title_entry, fallback = || None, evict_on = |error| error.to_string() == "gone",
)]
async fn title(_database: &Database, tenant: &str, id: u64) -> anyhow::Result<Option<String>> {
    Ok(Some(format!("product {id} of {tenant}")))
}

#[tokio::test]
async fn a_function_that_returns_a_result_has_a_handle() -> anyhow::Result<()> {
    let cache = Cache::default();
    let calls = async {
        let loaded = Some("product 42 of acme".to_owned());
        assert_eq!(title(&Database, "acme", 42).await?, loaded);
        let entry: Handle<'_, anyhow::Result<Option<String>>, _> = title_entry("acme", 42);
        assert_eq!(entry.peek().await?, Some(loaded.clone()));
        entry.set(None).await?;
        assert_eq!(title(&Database, "acme", 42).await?, None);
        entry.mark_stale().await?;
        entry.invalidate().await?;
        assert_eq!(entry.peek().await?, None);
        assert_eq!(entry.refresh(&Database).await??, loaded);

        cache.invalidate_tag(ProductTag { tenant: "acme", id: 42 }).await?;
        assert_eq!(title_entry("acme", 42).peek().await?, None);
        anyhow::Ok(())
    };
    cache.scope(calls).await?;
    assert_eq!(cache.stats().of("title").loads_started, 2);
    assert_eq!(ShelfTag(7).text(), "shelf:7");
    Ok(())
}

macro_rules! with_skipped_parameters {
    ($($function:ident $handle:ident $name:literal ($($skipped:ident = $value:literal),*);)*) => {
        $(
            #[cached(ttl = "1h", name = $name, skip($($skipped),*), handle = $handle)]
            async fn $function(id: u8, $($skipped: u8),*) -> u8 {
                id $(+ $skipped)*
            }
        )*

        #[tokio::test]
        async fn refresh_takes_up_to_six_skipped_parameters() {
            $(
                let calls = async {
                    assert_eq!($handle(1).refresh($($value),*).await, Ok(1 $(+ $value)*));
                    assert_eq!($function(1, $($value + 1),*).await, 1 $(+ $value)*);
                };
                Cache::default().scope(calls).await;
            )*
        }
    };
}

with_skipped_parameters! {
    one one_entry "one" (a = 1);
    two two_entry "two" (a = 1, b = 2);
    three three_entry "three" (a = 1, b = 2, c = 3);
    four four_entry "four" (a = 1, b = 2, c = 3, d = 4);
    five five_entry "five" (a = 1, b = 2, c = 3, d = 4, e = 5);
    six six_entry "six" (a = 1, b = 2, c = 3, d = 4, e = 5, f = 6);
}

#[cached(ttl = HOUR, name = "double", handle = double_entry)]
async fn double(number: u32) -> u32 {
    number * 2
}

#[tokio::test]
async fn a_function_that_returns_a_plain_value_has_a_handle() -> Result<(), Error> {
    let calls = async {
        let entry: Handle<'_, u32> = double_entry(4);
        let plain: &PlainHandle<u32> = &entry;
        plain.set(9).await?;
        assert_eq!(double(4).await, 9);
        assert_eq!(plain.peek().await?, Some(9));
        plain.mark_stale().await?;
        plain.invalidate().await?;
        assert_eq!(plain.peek().await?, None);
        assert_eq!(entry.refresh().await?, 8);
        Ok(())
    };
    Cache::default().scope(calls).await
}

struct Failure(String);

struct Template(String);

struct Page {
    path: String,
}

struct Site {
    cache: Cache,
    tenant: String,
}

impl Site {
    #[cached(ttl = "5m", local, cache = self.cache, skip(self))]
    async fn template(&self, name: &str) -> Arc<Template> {
        Arc::new(Template(format!("<h1>{name}</h1>")))
    }

    #[cached(
        ttl_with = |_| HOUR, random_jitter = "1s", store_if = |text| !text.is_empty(), when = page.path != "private",
        key = "{self.tenant}:{page.path}", name = "page", cache = self.cache, codec = Utf8, crate = renamed,
    )]
    async fn page(&self, page: &Page) -> String {
        page.path.clone()
    }
}

#[cached(sync, ttl = "5m", timeout = Duration::from_millis(1), map_err = |error| Failure(error.to_string()))]
async fn never() -> Result<u32, Failure> {
    std::future::pending().await
}

#[cached(sync, ttl = "5m", timeout = "1ms", fallback = |error: &Error| error.to_string())]
async fn never_with_a_fallback() -> String {
    std::future::pending().await
}

#[tokio::test]
async fn methods_choose_their_cache_their_key_and_what_is_stored() {
    let site = Site { cache: Cache::default(), tenant: "acme".to_owned() };
    let template = site.template("pens").await;
    assert_eq!(template.0, "<h1>pens</h1>");
    assert!(Arc::ptr_eq(&template, &site.template("pens").await));
    for path in ["pens", "pens", "", "", "private", "private"] {
        assert_eq!(site.page(&Page { path: path.to_owned() }).await, path);
    }
    assert_eq!(site.cache.stats().of("page").hits, 1);
}

#[tokio::test]
async fn the_caches_own_errors_are_mapped_or_replaced() {
    let cache = Cache::default();
    let timeout = Error::Timeout.to_string();
    assert!(matches!(cache.scope(never()).await, Err(Failure(text)) if text == timeout));
    assert_eq!(cache.scope(never_with_a_fallback()).await, timeout);
}

#[cached(ttl = "1h")]
async fn stock(id: u64) -> Result<u64, String> {
    if id == 0 { Err("no such product".to_owned()) } else { Ok(12) }
}

#[tokio::test]
async fn keys_are_warmed_and_kept_warm() {
    let cache = Cache::default();
    // A function without a `name` goes by its full path.
    let name = concat!(module_path!(), "::stock");
    let report: WarmReport<u64, String> = cache.scope(cache_core::warm([0, 1, 2], 2, stock)).await;
    assert_eq!(report.warmed, 2);
    assert_eq!(report.failed, [(0, WarmError::Call("no such product".to_owned()))]);
    assert_ne!(WarmError::<String>::NotStored, WarmError::TimedOut);

    let _kept: KeepWarm = cache.scope(async { cache_core::keep_warm([3], 1, stock) }).await;
    until("the key is loaded", async || cache.stats().of(name).loads_started == 4).await;
}
