//! Renaming an author changes the pages that show the name. The other articles and profiles stay hits.

use axum::http::StatusCode;

use crate::site::Site;

/// They depend on all of the paper's authors.
const LISTS: [&str; 2] = ["/", "/articles"];

const PAGES: [&str; 9] = [
    "/",
    "/articles",
    "/articles/1",
    "/articles/2",
    "/articles/3",
    "/articles/5",
    "/authors/1",
    "/authors/2",
    "/authors/3",
];

#[tokio::test]
async fn renaming_the_featured_author_changes_the_front_page() {
    assert_renaming_changes(1, "Ada", &["/", "/articles/1", "/authors/1"]).await;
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
async fn an_editor_sees_a_renaming_at_once_on_another_pod() {
    let site = Site::start().await;
    for round in 0..12 {
        let (pod, other) = (&site.pods[round % 3], &site.pods[(round + 1) % 3]);
        other.get("/").await;
        let name = format!("Ada {round}.");
        pod.send("PUT", "/authors/1/name", &name).await;
        assert!(other.get("/").await.page.text.contains(&name));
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

    for (path, old_text) in PAGES.into_iter().zip(old_texts) {
        let mut misses = 0;
        for pod in &site.pods {
            let answer = pod.get(path).await;
            assert_eq!(answer.page.text, old_text.replace(old_name, "Anonymous"), "{path}");
            misses += usize::from(!answer.is_hit);
        }
        // The first pod builds a changed page, and the others find it in Redis.
        let expected_misses = usize::from(showing_name.contains(&path) || LISTS.contains(&path));
        assert_eq!(misses, expected_misses, "misses of {path}");
    }
}
