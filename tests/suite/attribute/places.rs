//! The kinds of function that the attribute goes on.

use std::collections::HashMap;
use std::fmt::Display;
use std::marker::PhantomData;
use std::num::ParseIntError;
use std::sync::Arc;

use async_trait::async_trait;
use cache_core::CacheKey;
use tokio::time::sleep;

use super::*;

#[derive(Clone, Default)]
struct Repo {
    tenant: &'static str,
    origin: Origin,
}

impl Repo {
    #[cached(sync, ttl = "1h", stale = "1h", key = "{self.tenant}:{id}")]
    async fn by_reference(&self, id: u64) -> String {
        format!("{} {id} {}", self.tenant, run(&self.origin).await)
    }

    #[cached(sync, ttl = "1h", stale = "1h", key = "{self.tenant}:{id}")]
    async fn by_arc(self: Arc<Self>, id: u64) -> String {
        format!("{} {id} {}", self.tenant, run(&self.origin).await)
    }

    #[cached(sync, ttl = "1h", stale = "1h", key = "{self.tenant}:{id}")]
    async fn by_borrowed_arc(self: &Arc<Self>, id: u64) -> String {
        format!("{} {id} {}", self.tenant, run(&self.origin).await)
    }

    #[cached(sync, ttl = "1h", stale = "1h", key = "{repo.tenant}:{id}")]
    async fn associated(repo: &Self, id: u64) -> String {
        format!("{} {id} {}", repo.tenant, run(&repo.origin).await)
    }
}

trait Native {
    fn native(&self, id: u64) -> impl Future<Output = String> + Send;
}

impl Native for Repo {
    #[cached(sync, ttl = "1h", stale = "1h", key = "{self.tenant}:{id}")]
    async fn native(&self, id: u64) -> String {
        format!("{} {id} {}", self.tenant, run(&self.origin).await)
    }
}

#[async_trait]
trait Boxed: Sync {
    async fn boxed(&self, id: u64) -> String;
    async fn with_patterns(&self, pair: (u64, &str), count: usize) -> anyhow::Result<String>;
}

#[async_trait]
impl Boxed for Repo {
    #[cached(sync, ttl = "1h", stale = "1h", key = "{self.tenant}:{id}")]
    async fn boxed(&self, id: u64) -> String {
        format!("{} {id} {}", self.tenant, run(&self.origin).await)
    }

    #[cached(sync, ttl = "1h", key = "{self.tenant}:{id}:{text}:{count}")]
    async fn with_patterns(&self, (id, text): (u64, &str), mut count: usize) -> anyhow::Result<String> {
        count += text.parse::<usize>()?;
        Ok(format!("{} {} {}", self.tenant, id + count as u64, run(&self.origin).await))
    }
}

#[tokio::test]
async fn every_kind_of_method_is_cached_per_tenant() {
    let methods: [fn(Arc<Repo>, u64) -> _; 7] = [
        |repo, id| tokio::spawn(async move { repo.by_reference(id).await }),
        |repo, id| tokio::spawn(repo.by_arc(id)),
        |repo, id| tokio::spawn(async move { repo.by_borrowed_arc(id).await }),
        |repo, id| tokio::spawn(async move { Repo::associated(&repo, id).await }),
        |repo, id| tokio::spawn(async move { repo.native(id).await }),
        |repo, id| tokio::spawn(async move { (&*repo as &dyn Boxed).boxed(id).await }),
        |repo, id| tokio::spawn(async move { repo.with_patterns((id, "0"), 0).await.unwrap() }),
    ];
    for method in methods {
        let origin = Origin::default();
        let calls = [("acme", 1, "acme 1 1"), ("globex", 1, "globex 1 2"), ("acme", 2, "acme 2 3")];
        for (tenant, id, answer) in calls.into_iter().chain(calls) {
            assert_eq!(method(Arc::new(Repo { tenant, origin: origin.clone() }), id).await.unwrap(), answer);
        }
    }
}

#[tokio::test]
async fn patterns_lifetimes_question_marks_and_early_returns_work_as_before() {
    struct Point {
        x: u8,
        y: u8,
    }

    #[cached(sync, ttl = "1h", skip(origin))]
    async fn sum<'a, 'b>(
        origin: &'a Origin,
        texts: &'a [&'b str],
        mut total: u8,
        Point { x, y }: Point,
        _: bool,
    ) -> Result<u8, ParseIntError>
    where
        'b: 'a,
    {
        run(origin).await;
        if texts.is_empty() {
            return Ok(0);
        }
        for text in texts {
            total += text.parse::<u8>()?;
        }
        Ok(total + x * y)
    }

    let origin = Origin::default();
    for _ in 0..2 {
        assert_eq!(send(sum(&origin, &["1", "2"], 3, Point { x: 2, y: 5 }, true)).await, Ok(16));
        assert_eq!(sum(&origin, &["1", "2"], 3, Point { x: 2, y: 6 }, true).await, Ok(18));
        assert_eq!(sum(&origin, &[], 3, Point { x: 2, y: 5 }, true).await, Ok(0));
    }
    assert!(sum(&origin, &["x"], 3, Point { x: 2, y: 5 }, true).await.is_err());
    assert_eq!(origin.loads(), 4);
}

#[tokio::test]
async fn each_instantiation_has_its_own_entries_unless_only_a_skipped_parameter_differs() {
    struct Table<T>(PhantomData<T>);

    impl<T: Sync> Table<T> {
        #[cached(ttl = "1h", skip(origin))]
        async fn rows(origin: &Origin) -> usize {
            run(origin).await
        }
    }

    trait Counted {
        #[cached(ttl = "1h", skip(origin))]
        async fn count(origin: &Origin) -> usize {
            run(origin).await
        }
    }

    impl Counted for u8 {}
    impl Counted for u16 {}

    #[cached(ttl = "1h", skip(origin))]
    async fn sized<T, const N: usize>(origin: &Origin) -> usize
    where
        T: Send,
    {
        run(origin).await
    }

    #[cached(ttl = "1h", skip(origin, log))]
    async fn shown(origin: &Origin, value: impl CacheKey + Display + Send + Sync, log: impl Display + Send) -> usize {
        drop(format!("{log} {value}"));
        run(origin).await
    }

    let origin = &Origin::default();
    for _ in 0..2 {
        assert_eq!([Table::<u8>::rows(origin).await, Table::<u16>::rows(origin).await], [1, 2]);
        assert_eq!([u8::count(origin).await, u16::count(origin).await], [3, 4]);
        assert_eq!(
            [sized::<u8, 1>(origin).await, sized::<u8, 2>(origin).await, sized::<i8, 1>(origin).await],
            [5, 6, 7]
        );
        assert_eq!(
            [shown(origin, 1_u64, 'a').await, shown(origin, 1_usize, 'a').await, shown(origin, 1_u64, 0).await],
            [8, 9, 8]
        );
    }
}

#[tokio::test]
async fn components_do_not_run_together() {
    #[cached(ttl = "1h", skip(origin))]
    async fn plain(origin: &Origin, a: &str, b: &str) -> usize {
        run(origin).await
    }

    #[cached(ttl = "1h", key = "{a}:{b}", skip(origin))]
    async fn templated(origin: &Origin, a: &str, b: &str) -> usize {
        run(origin).await
    }

    #[allow(clippy::option_option)]
    #[cached(ttl = "1h", skip(origin))]
    async fn nested(origin: &Origin, a: Option<Option<u8>>) -> usize {
        run(origin).await
    }

    let origin = &Origin::default();
    for _ in 0..2 {
        assert_eq!([plain(origin, "ab", "c").await, plain(origin, "a", "bc").await], [1, 2]);
        assert_eq!([templated(origin, "a:b", "c").await, templated(origin, "a", "b:c").await], [3, 4]);
        assert_eq!([nested(origin, None).await, nested(origin, Some(None)).await], [5, 6]);
    }
}

#[tokio::test]
async fn two_pods_with_equal_maps_share_one_entry() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn filtered(cache: &Cache, origin: &Origin, filters: &HashMap<u32, String>) -> usize {
        run(origin).await
    }

    let (fleet, origin) = (Fleet::redis(), Origin::default());
    for _ in 0..2 {
        let filters = (0..100).map(|number| (number, number.to_string())).collect();
        assert_eq!(filtered(&fleet.cache().await, &origin, &filters).await, 1);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_background_load_has_its_own_copies_of_borrowed_arguments() {
    #[cached(ttl = "1s", stale = "1h", cache = own(), skip(origin))]
    async fn joined(origin: &Origin, text: &str, items: &[u8], maybe: Option<&str>, mut owned: String) -> String {
        owned += text;
        format!("{owned} {items:?} {maybe:?} {}", run(origin).await)
    }

    let origin = Origin::default();
    let call = async || joined(&origin, &"b".repeat(2), &Vec::from([1]), Some(&"c".repeat(2)), "a".to_owned()).await;
    call().await;
    sleep(secs(2)).await;
    assert_eq!(call().await, r#"abb [1] Some("cc") 1"#);
    settle().await;
    assert_eq!(call().await, r#"abb [1] Some("cc") 2"#);
}

#[tokio::test]
async fn a_function_can_come_from_a_macro_and_use_the_expansions_own_names() {
    macro_rules! lookup {
        ($name:ident($($argument:ident: $type:ty),*) for $ttl:expr, $body:block) => {
            #[cached(sync, ttl = $ttl, stale = $ttl, skip(origin))]
            async fn $name(origin: &Origin, $($argument: $type),*) -> (String, usize) {
                ($body, run(origin).await)
            }
        };
    }

    lookup!(clash(key: &str, shape: u8, site: u8, miss: u8, job: Option<&str>) for "1h", { format!("{key}{shape}{site}{miss}{job:?}") });

    let origin = Origin::default();
    for _ in 0..2 {
        assert_eq!(clash(&origin, "k", 1, 2, 3, None).await, ("k123None".to_owned(), 1));
    }
}

#[tokio::test]
async fn a_recursive_function_loads_each_step_once() {
    #[cached(sync, ttl = "1h", stale = "1h", skip(origin))]
    async fn fibonacci(origin: &Origin, n: u64) -> u64 {
        run(origin).await;
        if n < 2 { n } else { Box::pin(fibonacci(origin, n - 1)).await + Box::pin(fibonacci(origin, n - 2)).await }
    }

    let origin = Origin::default();
    assert_eq!((fibonacci(&origin, 30).await, origin.loads()), (832_040, 31));
}

#[tokio::test]
async fn instrument_above_spans_each_load_and_below_spans_each_call() {
    #[tracing::instrument(skip(origin))]
    #[cached(sync, ttl = "1h", stale = "1h", skip(origin))]
    async fn each_load(origin: &Origin, id: u64) -> usize {
        run(origin).await
    }

    #[cached(sync, ttl = "1h", stale = "1h", skip(origin))]
    #[tracing::instrument(skip(origin))]
    async fn each_call(origin: &Origin, id: u64) -> usize {
        run(origin).await
    }

    let (origin, logs) = (Origin::default(), Logs::capture());
    for _ in 0..3 {
        assert_eq!([send(each_call(&origin, 7)).await, send(each_load(&origin, 7)).await], [1, 2]);
    }
    settle().await;
    let closed = |span: &str| logs.count(&format!("{span}{{id=7}}: suite::attribute::places: close"));
    assert_eq!((closed("each_call"), closed("each_load")), (3, 1), "{}", logs.text());
}
