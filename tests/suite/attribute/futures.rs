//! Functions that return a future without being `async`, and bodies that use a copy of `self`.

use futures_util::future::BoxFuture;

use super::*;

#[derive(Clone)]
struct Shop(Origin);

impl std::fmt::Display for Shop {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad("the shop")
    }
}

impl Shop {
    #[cached(sync, ttl = "1h", skip(self), tags("shop:{name}"))]
    fn borrowing(&self, name: &str) -> impl Future<Output = usize> + Send {
        run(&self.0)
    }

    #[cached(sync, ttl = "1h", stale = "1h", skip(self), tags("shop:{name}"))]
    fn owning(&self, name: &str) -> impl Future<Output = usize> + Send + 'static {
        // The key has the argument, and not what the body makes of it.
        let (origin, name) = (self.0.clone(), 0);
        async move { name + run(&origin).await }
    }

    #[cached(sync, ttl = "1h", skip(self), tags("shop:{name}"))]
    fn boxed(&self, name: &str) -> BoxFuture<'static, usize> {
        let origin = self.0.clone();
        Box::pin(async move { run(&origin).await })
    }

    #[cached(ttl = "1h", stale = "1h", skip(self))]
    async fn label(&self) -> String {
        use std::fmt::{self, Write};
        let mut label = format!("{self} {self:.3} {{self}} ");
        let written: fmt::Result = write!(label, "{self}");
        assert_eq!(written, Ok(()), "{self}");
        label + concat!(" {self}", "")
    }
}

#[tokio::test]
async fn a_returned_future_reads_the_cache_when_it_is_awaited() {
    type Method = for<'a> fn(&'a Shop, &'a str) -> BoxFuture<'a, usize>;
    let methods: [Method; 3] = [
        |shop, name| Box::pin(shop.borrowing(name)),
        |shop, name| Box::pin(shop.owning(name)),
        |shop, name| shop.boxed(name),
    ];
    for method in methods {
        let (cache, shop) = (Cache::default(), Shop(Origin::default()));
        for (name, loads) in [("a", 1), ("a", 1), ("b", 2)] {
            assert_eq!(cache.scope(method(&shop, name)).await, loads);
        }
        let made_earlier = method(&shop, "a");
        cache.invalidate_tag("shop:a").await.unwrap();
        assert_eq!(cache.scope(made_earlier).await, 3);
    }
}

#[tokio::test]
async fn a_format_string_may_name_self_and_other_text_stays_as_it_is() {
    assert_eq!(Shop(Origin::default()).label().await, "the shop the {self} the shop {self}");
}
