//! Renaming an author changes the pages that show the name. Every other page stays a hit.

use axum::http::StatusCode;

use crate::site::Site;

const PAGES: [&str; 11] = [
    "/",
    "/articles",
    "/articles/1",
    "/articles/2",
    "/articles/3",
    "/articles/4",
    "/articles/5",
    "/authors/1",
    "/authors/2",
    "/authors/3",
    "/authors/4",
];

#[tokio::test]
async fn renaming_the_featured_author_changes_the_front_page_and_not_the_newest_list() {
    assert_renaming_changes(1, "Ada", &["/", "/articles/1", "/authors/1"]).await;
}

#[tokio::test]
async fn renaming_an_author_of_an_old_article_leaves_the_front_page_a_hit() {
    assert_renaming_changes(2, "Alan", &["/articles/2", "/authors/2"]).await;
}

#[tokio::test]
async fn renaming_an_author_of_new_articles_changes_each_list_that_has_them() {
    assert_renaming_changes(3, "Grace", &["/", "/articles", "/articles/3", "/articles/5", "/authors/3"]).await;
}

#[tokio::test]
async fn a_renaming_in_psql_reaches_every_pod() {
    let site = Site::start().await;
    for pod in &site.pods {
        assert!(pod.get("/").await.page.text.contains("Ada"));
    }
    site.postgres.run("UPDATE authors SET name = 'Lovelace' WHERE id = 1");
    site.catch_up().await;
    for pod in &site.pods {
        assert!(pod.get("/").await.page.text.contains("Lovelace"));
    }
}

#[tokio::test]
async fn an_editor_sees_a_renaming_at_once() {
    let site = Site::start().await;
    for (round, pod) in site.pods.iter().cycle().take(12).enumerate() {
        pod.get("/").await;
        let name = format!("Ada {round}.");
        pod.send("PUT", "/authors/1/name", &name).await;
        assert!(pod.get("/").await.page.text.contains(&name));
    }
}

async fn assert_renaming_changes(author_id: i64, old_name: &str, showing_name: &[&str]) {
    let site = Site::start().await;
    let mut old_texts = Vec::new();
    for path in PAGES {
        for pod in &site.pods {
            pod.get(path).await;
        }
        let answer = site.pods[0].get(path).await;
        assert!(answer.is_hit, "{path} was not stored");
        assert_eq!(answer.page.text.contains(old_name), showing_name.contains(&path), "{path}");
        old_texts.push(answer.page.text);
    }

    let writer = &site.pods[2];
    let renamed = writer.send("PUT", &format!("/authors/{author_id}/name"), "Anonymous").await;
    assert_eq!(renamed.page.status, StatusCode::NO_CONTENT);
    site.catch_up().await;

    for (path, old_text) in PAGES.into_iter().zip(old_texts) {
        let mut misses = 0;
        for pod in &site.pods {
            let answer = pod.get(path).await;
            assert_eq!(answer.page.text, old_text.replace(old_name, "Anonymous"), "{path}");
            misses += usize::from(!answer.is_hit);
        }
        // The first pod builds a changed page, and the others find it in Redis.
        let expected_misses = usize::from(showing_name.contains(&path));
        assert_eq!(misses, expected_misses, "misses of {path}");
    }
}
