//! A migration changes the analysis, and the answers, at once.

use crate::support::*;

#[tokio::test]
async fn each_migration_changes_what_a_statement_depends_on() {
    let server = database(&format!(
        "{BLOG}
         CREATE VIEW shown AS SELECT name AS label FROM users WHERE id = 1;
         CREATE FUNCTION label() RETURNS text LANGUAGE sql AS 'SELECT name FROM users WHERE id = 2';
         CREATE FUNCTION pick(bigint) RETURNS text LANGUAGE sql AS 'SELECT name FROM users WHERE id = $1';
         CREATE SCHEMA first;
         CREATE ROLE reader; GRANT USAGE ON SCHEMA first TO reader; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader"
    ))
    .await;
    let owner = Pod::alone(&server).await;
    let pod = owner.with(owner.db.with_setting("role", "reader").with_setting("search_path", "first, public"));
    for (sql, migration, write) in [
        (
            "TABLE shown",
            "CREATE OR REPLACE VIEW shown AS SELECT title AS label FROM articles WHERE id = 1",
            "UPDATE articles SET title = 'Mill' WHERE id = 1",
        ),
        (
            "SELECT label()",
            "CREATE OR REPLACE FUNCTION label() RETURNS text LANGUAGE sql AS 'SELECT body FROM comments WHERE id = 1'",
            "UPDATE comments SET body = 'Fine' WHERE id = 1",
        ),
        (
            "SELECT title FROM articles WHERE slug = 'TAPE'",
            "CREATE EXTENSION citext SCHEMA public; ALTER TABLE articles ALTER slug TYPE citext",
            "UPDATE articles SET title = 'Reel' WHERE id = 2",
        ),
        (
            "SELECT name FROM users WHERE id = 3",
            "ALTER TABLE users ENABLE ROW LEVEL SECURITY; CREATE POLICY silent ON users USING (id NOT IN (SELECT user_id FROM comments))",
            "DELETE FROM comments WHERE id = 2",
        ),
        (
            "SELECT body FROM comments WHERE id = 1",
            "CREATE TABLE first.comments AS SELECT 1 AS id, text 'Hides it' AS body; GRANT SELECT ON first.comments TO reader",
            "UPDATE first.comments SET body = 'Changed'",
        ),
        (
            "SELECT pick(1)",
            "CREATE FUNCTION public.pick(int) RETURNS text LANGUAGE sql AS 'SELECT title FROM articles WHERE id = $1'",
            "UPDATE articles SET title = 'Picked' WHERE id = 1",
        ),
        (
            "SELECT title FROM articles WHERE id = 3",
            "CREATE TABLE newer (LIKE articles INCLUDING ALL); GRANT SELECT ON newer TO reader; \
             ALTER TABLE articles RENAME TO older; ALTER TABLE newer RENAME TO articles",
            "INSERT INTO articles VALUES (3, 'bug', 3, 'Bug')",
        ),
    ] {
        let before = pod.store(sql, &[]).await;
        owner.after(&server, migration).await;
        let migrated = fetch(&pod.db, sql, &[]).await.unwrap();
        assert_ne!(migrated, before, "{migration}");
        assert_eq!(pod.read(sql, &[]).await.rows, migrated, "{migration}");

        owner.after(&server, "SELECT cache.watch_all('public'), cache.watch_all('first')").await;
        assert_eq!(pod.store(sql, &[]).await, migrated, "{migration}");
        owner.write(write).await;
        assert_ne!(pod.read(sql, &[]).await.rows, migrated, "{write}");
    }

    pod.store(NAME, &[int(1)]).await;
    owner.write("REVOKE SELECT ON users FROM reader").await;
    assert!(pod.try_read(NAME, &[int(1)]).await.is_err());
}

#[tokio::test]
async fn a_new_index_narrows_once_it_is_watched_and_leaves_other_tables_alone() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let by_name = "SELECT id FROM users WHERE name = $1";
    let comment = "SELECT body FROM comments WHERE id = $1";
    pod.store(comment, &[int(1)]).await;
    for (migration, expected) in [
        ("CREATE INDEX ON users (name)", "every row of public.users"),
        ("SELECT cache.watch_all('public')", "rows of public.users by name"),
    ] {
        pod.write(migration).await;
        pod.store(by_name, &[text("Ada")]).await;
        let explanation = pod.explain(by_name, &[text("Ada")]).await.to_string();
        assert!(explanation.contains(expected), "{explanation}");
    }
    assert!(pod.read(comment, &[int(1)]).await.is_hit);
}

#[tokio::test]
async fn a_temporary_table_that_hides_a_watched_one_is_not_stored() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let names = pod.cache.named::<(), Vec<String>>("names", cache_core::Policy::new(HOUR));
    let mut connection = pod.db.acquire().await.unwrap();
    execute(&mut *connection, "CREATE TEMPORARY TABLE users AS SELECT 1 AS id, 'Mine' AS name").await.unwrap();
    assert_eq!(
        names.get_or_load_borrowed(&(), || fetch(&mut *connection, NAME, const { &[int(1)] })).await.unwrap(),
        ["Mine"]
    );
    assert_eq!(names.peek(&()).await.unwrap(), None);
}

#[tokio::test]
async fn a_type_or_a_text_search_configuration_that_no_table_has_is_a_dependency_too() {
    let server = database(
        "CREATE TYPE status AS ENUM ('draft'); CREATE TYPE pair AS (a int);
         CREATE TEXT SEARCH CONFIGURATION words (COPY = english)",
    )
    .await;
    let pod = Pod::alone(&server).await;
    for (sql, migration) in [
        ("SELECT enum_range(NULL::status)::text", "ALTER TYPE status ADD VALUE 'live'"),
        ("SELECT enum_first(NULL::status)::text", "ALTER TYPE status RENAME VALUE 'draft' TO 'new'"),
        ("SELECT to_json(ROW(1)::pair)::text", "ALTER TYPE pair RENAME ATTRIBUTE a TO b"),
        (
            "SELECT to_tsvector('words', 'foxes')::text",
            "ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING FOR asciiword WITH simple",
        ),
    ] {
        let before = pod.store(sql, &[]).await;
        pod.after(&server, migration).await;
        assert_ne!(pod.store(sql, &[]).await, before, "{migration}");
    }
}

#[tokio::test]
async fn a_commit_waits_for_a_table_that_was_watched_after_its_transaction_began() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    pod.after(&server, "CREATE TABLE late AS SELECT text 'old' AS word").await;
    let mut transaction = pod.db.begin().await.unwrap();
    pod.after(&server, "SELECT cache.watch_all('public')").await;
    pod.store("TABLE late", &[]).await;
    execute(&mut *transaction, "UPDATE late SET word = 'new'").await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(pod.read("TABLE late", &[]).await.rows, ["new"]);
}
