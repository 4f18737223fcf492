//! The service's hit ratio, beside those that its pages would have with tags written by hand, and with `tables`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use cache_core::{Named, Policy, depends_on};
use fastrand::Rng;
use serde_json::json;
use sqlx::PgPool;

use crate::site::Site;

const PAPERS: i64 = 5;
const AUTHORS: i64 = 10;
const ARTICLES: i64 = 100;
const READS: usize = 6_000;
const READS_PER_WRITE: usize = 50;

#[tokio::test]
#[ignore = "takes minutes: tests/full long"]
async fn at_length_without_tags_it_is_within_five_points_of_tags_by_hand() {
    let site = Site::start().await;
    site.postgres.run(&format!(
        "TRUNCATE papers, authors, articles, accounts, sessions RESTART IDENTITY;
         INSERT INTO papers SELECT n, n * {ARTICLES} + 1 FROM generate_series(0, {PAPERS} - 1) AS n;
         INSERT INTO accounts SELECT tenant, '', tenant FROM papers;
         INSERT INTO sessions SELECT tenant, tenant FROM papers;
         INSERT INTO authors (tenant, name) SELECT n / {AUTHORS}, n FROM generate_series(0, {PAPERS} * {AUTHORS} - 1) AS n;
         INSERT INTO articles (tenant, author_id, title, body)
         SELECT n / {ARTICLES}, n / {ARTICLES} * {AUTHORS} + n % {AUTHORS} + 1, n, '' FROM generate_series(0, {PAPERS} * {ARTICLES} - 1) AS n;
         SELECT cache.watch('authors', 'author:{{id}}'), cache.watch('papers', 'featured:{{tenant}}'),
             cache.watch('articles', 'article:{{id}}', 'articles-by:{{author_id}}', 'articles:{{tenant}}')"
    ));
    site.catch_up().await;
    let pod = &site.pods[0];
    let pages = |name| pod.cache.named::<String, String>(name, Policy::new(Duration::from_secs(3600)));
    let (by_hand, by_tables) =
        (Twin::new(pages("by hand")), Twin::new(pages("tables").tables(["papers", "authors", "articles"])));

    let (mut random, mut hits) = (Rng::with_seed(0), 0);
    for read in 0..READS {
        let paper = popular(&mut random, PAPERS) - 1;
        let (author, article) =
            (paper * AUTHORS + popular(&mut random, AUTHORS), paper * ARTICLES + popular(&mut random, ARTICLES));
        let pod = pod.with_token(&paper.to_string());
        if read % READS_PER_WRITE == 0 {
            let (method, path, body) = match random.u8(..10) {
                0..2 => ("PUT", format!("/authors/{author}/name"), read.to_string()),
                2..5 => {
                    ("POST", "/articles".into(), json!({ "author_id": author, "title": "New", "body": "" }).to_string())
                }
                5..9 => ("PUT", format!("/articles/{article}/title"), read.to_string()),
                _ => ("POST", format!("/articles/{article}/feature"), String::new()),
            };
            assert!(pod.send(method, &path, &body).await.page.status.is_success());
        }

        let path = match random.u8(..8) {
            0 => "/".to_owned(),
            1 => "/articles".to_owned(),
            2..6 => format!("/articles/{article}"),
            _ => format!("/authors/{author}"),
        };
        let answer = pod.get(&path).await;
        hits += usize::from(answer.is_hit);
        let key = format!("{paper} {path}");
        by_hand.read(&key, &answer.page.text, name_tags(&site.db, paper, &path)).await;
        by_tables.read(&key, &answer.page.text, async {}).await;
    }

    let points = |hits: usize| hits as f64 * 100.0 / READS as f64;
    let [learnt, by_hand, by_tables] = [hits, by_hand.hits(), by_tables.hits()].map(points);
    let figures = format!("hits: {learnt:.1}% without tags, {by_hand:.1}% by hand, {by_tables:.1}% with `tables`");
    println!("{figures}");
    assert!(by_hand - by_tables >= 20.0 && by_hand - learnt <= 5.0, "{figures}");
}

/// From 1 to `count`, each about as often as Zipf's law says.
fn popular(random: &mut Rng, count: i64) -> i64 {
    ((count + 1) as f64).powf(random.f64()) as i64
}

/// Caches the same pages in another way.
struct Twin {
    pages: Named<String, String>,
    loads: AtomicUsize,
}

impl Twin {
    fn new(pages: Named<String, String>) -> Self {
        Self { pages, loads: AtomicUsize::new(0) }
    }

    async fn read(&self, key: &str, text: &str, naming_tags: impl Future<Output = ()>) {
        let load = async || {
            self.loads.fetch_add(1, Relaxed);
            naming_tags.await;
            anyhow::Ok(text.to_owned())
        };
        assert_eq!(self.pages.get_or_load_borrowed(key, load).await.unwrap(), text);
    }

    fn hits(&self) -> usize {
        READS - self.loads.load(Relaxed)
    }
}

/// The fewest tags that keep a page right.
async fn name_tags(db: &PgPool, paper: i64, path: &str) {
    let query = sqlx::query_scalar(
        "WITH shown AS (
             SELECT * FROM articles WHERE $2 = '/articles/' || id OR $2 = '/' AND id = (SELECT featured_id FROM papers WHERE tenant = $1)
         )
         SELECT unnest(ARRAY['article:' || id, 'author:' || author_id]) FROM shown
         UNION SELECT unnest(ARRAY['author:' || id, 'articles-by:' || id]) FROM authors WHERE $2 = '/authors/' || id
         UNION SELECT 'featured:' || $1 WHERE $2 = '/'
         UNION SELECT unnest(ARRAY['articles:' || $1, 'author:' || author_id])
         FROM (SELECT * FROM articles WHERE tenant = $1 AND $2 IN ('/', '/articles') ORDER BY id DESC LIMIT 3) AS newest",
    );
    let tags: Vec<String> = query.bind(paper.to_string()).bind(path).fetch_all(db).await.unwrap();
    tags.into_iter().for_each(depends_on);
}
