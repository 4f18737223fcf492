//! The plain API, with its policies and codecs.

use std::time::Duration;

use cache_core::{Cache, Codec, CodecError, Error, MessagePack, Named, Policy};
use tokio::task::yield_now;

use crate::attribute::Utf8;
use crate::{HOUR, PATIENCE};

#[tokio::test]
async fn an_entry_is_loaded_replaced_and_removed() -> anyhow::Result<()> {
    let policy = Policy::new(Duration::ZERO)
        .ttl(2 * HOUR)
        .sync()
        .jitter(HOUR)
        .refresh(HOUR)
        .stale(HOUR)
        .stale_if_error(HOUR)
        .negative_ttl(HOUR)
        .error_ttl(HOUR)
        .timeout(2 * PATIENCE)
        .soft_timeout(PATIENCE)
        .lease(PATIENCE)
        .load_limit(HOUR);
    let lengths: Named<String, usize> = Cache::default()
        .named("length", policy)
        .version(2)
        .tags(|word: &String| [format!("word:{word}")])
        .ttl_with(|_| 2 * HOUR)
        .store_if(|length| *length > 0)
        .evict_on(|error: &String| error == "gone")
        .clone_errors::<String>()
        .fallback(|_: &Error| 0);

    assert_eq!(lengths.get_or_load("pen", || async { anyhow::Ok(3) }).await?, 3);
    assert_eq!(lengths.peek("pen").await?, Some(3));
    lengths.set("pen", 4).await?;
    assert_eq!(lengths.peek("pen").await?, Some(4));
    assert_eq!(lengths.refresh("pen", || async { anyhow::Ok(5) }).await?, 5);
    lengths.mark_stale("pen").await?;
    lengths.invalidate("pen").await?;
    assert_eq!(lengths.peek("pen").await?, None);

    // This loader borrows, and cannot be sent to another thread.
    let word = std::rc::Rc::new("pencil".to_owned());
    assert_eq!(lengths.get_or_load_borrowed(word.as_str(), || async { anyhow::Ok(word.len()) }).await?, 6);
    lengths.invalidate_all().await?;
    assert_eq!(lengths.peek("pencil").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_batch_caches_what_its_loader_leaves_out_as_none() -> anyhow::Result<()> {
    let stock = Cache::default().named::<u64, Option<u32>>("stock", Policy::new(HOUR).random_jitter(HOUR));
    let query = |_missing: Vec<u64>| async { anyhow::Ok([(1, 12)]) };
    assert_eq!(stock.get_many([1, 2], query).await?, [Some(12), None]);
    assert_eq!(stock.peek(&2).await?, Some(None));
    Ok(())
}

#[tokio::test]
async fn a_waiter_gets_the_text_of_the_loads_error() {
    let items = Cache::default().named::<u64, u64>("item", Policy::new(HOUR).sync());
    let fail = async || {
        yield_now().await;
        Err(anyhow::anyhow!("the origin is down"))
    };
    let (first, second) = tokio::join!(items.get_or_load(&7, fail), items.get_or_load(&7, fail));
    let errors = [first.unwrap_err(), second.unwrap_err()];
    let shared = errors.iter().find_map(|error| error.downcast_ref::<Error>());
    assert!(matches!(shared, Some(Error::Load { message, .. }) if message.contains("the origin is down")));
}

#[derive(Clone, Debug, PartialEq)]
struct WithoutSerde(u8);

#[tokio::test]
async fn a_value_stays_local_or_brings_its_codec() -> anyhow::Result<()> {
    let cache = Cache::default();
    let local = cache.named_local::<u8, WithoutSerde>("local", Policy::new(HOUR).local());
    local.set(&1, WithoutSerde(2)).await?;
    assert_eq!(local.peek(&1).await?, Some(WithoutSerde(2)));
    let texts = cache.named_with_codec::<u8, String, Utf8>("text", Policy::new(HOUR));
    texts.set(&1, "pen".to_owned()).await?;
    assert_eq!(texts.peek(&1).await?.as_deref(), Some("pen"));
    Ok(())
}

#[test]
fn codecs_are_called_directly() -> Result<(), CodecError> {
    let bytes = MessagePack::encode(&300_u32)?;
    assert_eq!(<MessagePack as Codec<u32>>::decode(&bytes)?, 300);
    assert_eq!(MessagePack::size(&300_u32)?, bytes.len());
    assert_eq!(Utf8::size(&"pen".to_owned())?, 3);
    Ok(())
}

#[test]
fn a_policy_comes_from_a_file() {
    assert_eq!(toml::from_str::<Policy>(r#"ttl = "1h""#).unwrap(), Policy::new(HOUR));
}
