//! Random reads and writes, after which the cached pods must answer as the uncached one does.
//!
//! `PUBLISHING_SEEDS=17..18` runs other seeds. A seed fixes the requests, and not how the racing ones interleave.

use std::ops::Range;

use axum::http::StatusCode;
use fastrand::Rng;
use futures_util::future::{join, join_all};
use serde_json::json;

use crate::pod::Pod;
use crate::site::Site;

const WRITES: usize = 60;
const RACING_READS: usize = 3;
const READS_AFTER_EACH_WRITE: usize = 20;

#[tokio::test]
async fn cached_pods_never_differ_from_an_uncached_one() {
    run(0).await;
}

#[tokio::test]
#[ignore = "takes minutes: tests/full long"]
async fn at_length_cached_pods_never_differ_from_an_uncached_one() {
    for seed in seeds() {
        run(seed).await;
    }
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("PUBLISHING_SEEDS") else { return 1..4 };
    let (start, end) = range.split_once("..").expect("a range such as 17..18");
    start.parse().unwrap()..end.parse().unwrap()
}

async fn run(seed: u64) {
    let site = Site::start().await;
    let mut visitors = Visitors::new(seed);
    let mut hits = 0;
    for step in 0..WRITES {
        let write = visitors.write();
        write_among_readers(&site, &mut visitors, &write).await;

        for _ in 0..READS_AFTER_EACH_WRITE {
            let path = visitors.path();
            let paper = visitors.paper();
            let cached = visitors.pod(&site).with_token(paper).get(&path).await;
            let uncached = site.uncached.with_token(paper).get(&path).await;
            assert!(!uncached.is_hit);
            assert!(!uncached.page.status.is_server_error(), "{path} failed");
            assert_eq!(cached.page, uncached.page, "seed {seed}, step {step}: {path} differs after {write:?}");
            hits += usize::from(cached.is_hit);
        }
    }

    // A cache that stored nothing would never differ either.
    let reads = WRITES * READS_AFTER_EACH_WRITE;
    println!("seed {seed}: {hits} of {reads} reads were hits");
    assert!(hits * 3 >= reads * 2, "seed {seed}: only {hits} of {reads} reads were hits");
}

/// The reads that race with it may get
/// the old page or the new, so they are not compared. But none of them may leave an old page behind.
async fn write_among_readers(site: &Site, visitors: &mut Visitors, write: &Write) {
    let mut reads = Vec::new();
    for _ in 0..RACING_READS {
        let pod = visitors.pod(site).with_token(visitors.paper());
        let path = visitors.path();
        reads.push(async move { pod.get(&path).await });
    }
    let writer = visitors.pod(site).with_token(visitors.paper());
    let (_, written) = join(join_all(reads), writer.send(write.method, &write.path, &write.body)).await;

    let status = written.page.status;
    assert!(status.is_success() || status == StatusCode::NOT_FOUND, "{write:?} got {status}");
    if status == StatusCode::CREATED {
        visitors.note_created(&write.path, written.page.text.parse().unwrap());
    }
}

#[derive(Debug)]
struct Write {
    method: &'static str,
    path: String,
    body: String,
}

/// Makes up the requests.
struct Visitors {
    random: Rng,
    last_author: i64,
    last_article: i64,
}

impl Visitors {
    fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), last_author: 4, last_article: 5 }
    }

    fn pod<'a>(&mut self, site: &'a Site) -> &'a Pod {
        self.random.choice(&site.pods).unwrap()
    }

    fn paper(&mut self) -> &'static str {
        self.random.choice(["times", "times", "post"]).unwrap()
    }

    fn path(&mut self) -> String {
        match self.random.u8(0..8) {
            0 => "/".to_owned(),
            1 => "/articles".to_owned(),
            2..5 => format!("/articles/{}", self.article()),
            _ => format!("/authors/{}", self.author()),
        }
    }

    fn write(&mut self) -> Write {
        let text = format!("text {}", self.random.u32(..));
        let (method, path, body) = match self.random.u8(0..12) {
            0 => ("POST", "/authors".to_owned(), text),
            1..4 => ("PUT", format!("/authors/{}/name", self.author()), text),
            4..7 => {
                let draft = json!({ "author_id": self.author(), "title": text, "body": "A body." });
                ("POST", "/articles".to_owned(), draft.to_string())
            }
            7..9 => ("PUT", format!("/articles/{}/title", self.article()), text),
            9 => ("DELETE", "/articles".to_owned(), json!([self.article(), self.article()]).to_string()),
            _ => ("POST", format!("/articles/{}/feature", self.article()), String::new()),
        };
        Write { method, path, body }
    }

    fn note_created(&mut self, collection: &str, id: i64) {
        match collection {
            "/authors" => self.last_author = id,
            _ => self.last_article = id,
        }
    }

    /// It may be the next id, so that a "not found" is cached before the row exists.
    fn author(&mut self) -> i64 {
        self.random.i64(1..=self.last_author + 1)
    }

    /// One of the latest few, so that requests meet. It too may be the next id.
    fn article(&mut self) -> i64 {
        self.random.i64(self.last_article - 4..=self.last_article + 1)
    }
}
