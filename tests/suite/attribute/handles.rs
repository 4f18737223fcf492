//! The `handle` option.

use std::io;

use super::*;

#[derive(Clone)]
struct Shop {
    cache: Cache,
    tenant: &'static str,
}

impl Shop {
    #[cached(sync, ttl = "1h", stale = "1h", name = "stock", cache = self.cache, key = "{self.tenant}:{item}", skip(origin), handle = stock_entry)]
    async fn stock(&self, origin: &Origin, item: &str) -> io::Result<u64> {
        origin.clone().load().await
    }
}

#[tokio::test]
async fn a_handle_reaches_the_functions_entry_on_every_pod() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let shop = async |tenant| Shop { cache: fleet.cache().await, tenant };
    let (here, other_tenant) = (shop("acme").await, shop("globex").await);
    let elsewhere = async || shop("acme").await.stock(&origin, "pen").await.unwrap();
    assert_eq!(here.stock_entry("pen").peek().await, Ok(None));
    assert_eq!((elsewhere().await, here.stock_entry("pen").peek().await), (1, Ok(Some(1))));
    assert_eq!(other_tenant.stock_entry("pen").peek().await, Ok(None));

    here.stock_entry("pen").set(50).await.unwrap();
    assert_eq!(elsewhere().await, 50);
    origin.write();
    assert_eq!((send(here.stock_entry("pen").refresh(&origin)).await.unwrap().unwrap(), elsewhere().await), (2, 2));
    origin.write();
    here.stock_entry("pen").invalidate().await.unwrap();
    assert_eq!(here.stock(&origin, "pen").await.unwrap(), 3);
    origin.write();
    here.stock_entry("pen").mark_stale().await.unwrap();
    assert_eq!(here.stock(&origin, "pen").await.unwrap(), 3);
    eventually("it refreshes", async || here.stock_entry("pen").peek().await == Ok(Some(4))).await;
}

#[tokio::test]
async fn a_generic_function_that_cannot_fail_has_a_handle_per_type() {
    #[cached(ttl = "1h", name = "width", handle = width_entry)]
    async fn width<T: Send>(count: usize) -> usize {
        size_of::<T>() * count
    }

    width_entry::<u16>(3).set(0).await.unwrap();
    assert_eq!([width::<u16>(3).await, width::<u32>(3).await], [0, 12]);
    assert_eq!(width_entry::<u16>(3).refresh().await, Ok(6));
}
