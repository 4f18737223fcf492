//! Which rows each kind of query depends on. `random` checks that those are enough.

use crate::support::*;

async fn reads(pod: &Pod, sql: &str, arguments: &[Argument]) -> String {
    pod.store(sql, arguments).await;
    let reads = pod.explain(sql, arguments).await.reads;
    let rows = reads.iter().filter(|it| !it.starts_with("the definition")).map(|it| it.replace("public.", ""));
    Vec::from_iter(rows.map(|it| it.replace("rows of ", "").replace("every row of", "all"))).join(", ")
}

#[tokio::test]
async fn each_kind_of_query_depends_on_the_narrowest_key() {
    let server = database(&format!(
        "{BLOG}
         CREATE VIEW bylines AS SELECT slug, title, name FROM articles JOIN users ON users.id = author_id;
         CREATE FUNCTION name_of(int) RETURNS text LANGUAGE sql STABLE AS 'SELECT name FROM users WHERE id = $1';
         CREATE TABLE likes (user_id int, article_id int, PRIMARY KEY (user_id, article_id));
         CREATE TABLE visits (id int PRIMARY KEY, page text) PARTITION BY HASH (id);
         CREATE TABLE visits_0 PARTITION OF visits FOR VALUES WITH (MODULUS 1, REMAINDER 0)"
    ))
    .await;
    let pod = Pod::alone(&server).await;
    let arguments = [int(1), text("engine"), Argument::Ints(vec![Some(1), Some(2)]), Argument::Int(None)];
    let mut wrong = Vec::new();
    for (sql, expected) in [
        (NAME, "users by id"),
        ("select NAME from \"users\" u /* $2 */ where $1 = u.id;", "users by id"),
        ("SELECT * FROM users WHERE id = 2", "users by id"),
        ("SELECT * FROM users WHERE id = ANY ($3)", "users by id"),
        ("SELECT * FROM users WHERE id IN ($1, 3) AND name <> $2", "users by id"),
        ("SELECT * FROM articles WHERE slug = lower($2)", "articles by slug"),
        ("SELECT * FROM articles WHERE id = $1 OR slug = $2", "articles by id, articles by slug"),
        ("SELECT * FROM articles WHERE author_id = $1 ORDER BY id DESC LIMIT 5", "articles by author_id"),
        ("SELECT count(*) FROM comments WHERE article_id = $1", "comments by article_id"),
        ("SELECT * FROM likes WHERE user_id = $1 AND article_id = 2", "likes by user_id and article_id"),
        ("SELECT * FROM likes WHERE user_id = $1", "likes by user_id"),
        ("SELECT * FROM articles JOIN users ON users.id = author_id WHERE slug = $2", "articles by slug, users by id"),
        ("SELECT * FROM articles a, users u WHERE u.id = author_id AND slug = $2", "articles by slug, users by id"),
        (
            "SELECT * FROM articles a LEFT JOIN comments ON a.id = article_id LEFT JOIN users u ON u.id = user_id WHERE slug = $2",
            "articles by slug, comments by article_id, users by id",
        ),
        (
            "SELECT (SELECT json_agg(c) FROM comments c WHERE article_id = a.id) FROM articles a WHERE slug = $2",
            "articles by slug, comments by article_id",
        ),
        (
            "SELECT * FROM users WHERE id IN (SELECT user_id FROM comments WHERE article_id = $1)",
            "comments by article_id, users by id",
        ),
        (
            "SELECT * FROM users u WHERE id = $1 AND NOT EXISTS (SELECT FROM articles WHERE author_id = u.id)",
            "articles by author_id, users by id",
        ),
        ("WITH own AS (SELECT * FROM articles) SELECT * FROM own WHERE slug = $2", "articles by slug"),
        ("SELECT * FROM bylines WHERE slug = $2", "articles by slug, users by id"),
        ("SELECT * FROM unnest($3) AS wanted (id) JOIN users USING (id)", "users by id"),
        ("SELECT * FROM visits WHERE id = $1", "visits by id"),
        ("SELECT * FROM visits_0 WHERE id = $1", "visits by id"),
        ("SELECT * FROM articles WHERE $1 IS NULL OR author_id = $1", "articles by author_id"),
        ("SELECT * FROM articles WHERE $4 IS NULL OR author_id = $4", "all articles"),
        ("SELECT * FROM articles WHERE title = $2", "all articles"),
        ("SELECT * FROM articles WHERE id > $1", "all articles"),
        ("SELECT * FROM articles WHERE NOT id = $1", "all articles"),
        ("SELECT * FROM articles WHERE id = $1 OR title = $2", "all articles"),
        ("SELECT * FROM (SELECT * FROM users ORDER BY id LIMIT 2) AS first WHERE id = $1", "all users"),
        ("SELECT * FROM articles a LEFT JOIN users u ON a.id = $1 AND u.id = $1", "all articles, users by id"),
        ("SELECT name_of($1)", "all users"),
        ("SELECT now(), random()", ""),
    ] {
        let found = reads(&pod, sql, &arguments).await;
        wrong.extend((found != expected).then(|| format!("{sql}: {found}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn a_join_outlasts_every_write_but_those_to_its_own_rows() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let sql = "SELECT title, name FROM articles JOIN users ON users.id = author_id WHERE slug = $1";
    for (write, expected) in [
        ("UPDATE users SET name = 'Turing' WHERE id = 2", None),
        ("INSERT INTO articles VALUES (4, 'loom', 1, 'Loom')", None),
        ("DELETE FROM comments", None),
        ("UPDATE users SET name = 'Lovelace' WHERE id = 1", Some("Engine|Lovelace")),
        ("UPDATE articles SET author_id = 2 WHERE id = 1", Some("Engine|Turing")),
        ("UPDATE users SET name = 'King' WHERE id = 1", None),
        ("UPDATE articles SET slug = 'mill' WHERE id = 1", Some("")),
        ("UPDATE articles SET slug = 'engine' WHERE id = 4", Some("Loom|King")),
        ("TRUNCATE articles, comments", Some("")),
    ] {
        pod.store(sql, &[text("engine")]).await;
        pod.write(write).await;
        let answer = pod.read(sql, &[text("engine")]).await;
        assert_eq!((!answer.is_hit).then(|| answer.rows.concat()).as_deref(), expected, "{write}");
    }
}

#[tokio::test]
async fn past_a_thousand_keys_a_use_depends_on_its_table() {
    let server = database(&format!(
        "{BLOG}
         INSERT INTO users SELECT id, 'Reader' FROM generate_series(10, 2000) AS id;
         INSERT INTO comments SELECT id, 3, id, '' FROM generate_series(10, 2000) AS id"
    ))
    .await;
    let pod = Pod::alone(&server).await;
    let by_ids = "SELECT name FROM users WHERE id = ANY ($1)";
    let ids = |count| [Argument::Ints((1..=count).map(Some).collect())];
    assert_eq!(reads(&pod, by_ids, &ids(1_000)).await, "users by id");
    assert_eq!(reads(&pod, by_ids, &ids(1_001)).await, "all users");
    assert_eq!(reads(&pod, by_ids, &ids(100_000)).await, "all users");

    let readers = "SELECT name FROM comments JOIN users ON users.id = user_id WHERE article_id = $1";
    assert_eq!(reads(&pod, readers, &[int(1)]).await, "comments by article_id, users by id");
    assert_eq!(reads(&pod, readers, &[int(3)]).await, "all users, comments by article_id");
    pod.write("UPDATE users SET name = 'Last' WHERE id = 2000").await;
    assert!(pod.read(readers, &[int(3)]).await.rows.contains(&"Last".to_owned()));

    let statements = pod.cache.fleet().survey().await.unwrap().statements();
    let listed = statements.iter().find(|it| it.text == readers).unwrap();
    assert_eq!((listed.is_stored, listed.loads), (true, 2));
    assert!(listed.cause.contains("over 1,000 rows"), "{listed:?}");
}

#[tokio::test]
async fn a_value_that_does_not_fit_the_column_is_no_error() {
    let server = database(&format!("{BLOG} CREATE TABLE codes (code varchar(2) PRIMARY KEY)")).await;
    let pod = Pod::alone(&server).await;
    assert_eq!(reads(&pod, NAME, &[Argument::Big(Some(i64::MAX))]).await, "users by id");
    assert_eq!(reads(&pod, "SELECT * FROM codes WHERE code = $1", &[text("too long")]).await, "codes by code");

    // The query never makes this cast, and the probe does.
    let guarded = "SELECT name FROM users WHERE $1 ~ '^[0-9]+$' AND id = CASE WHEN $1 ~ '^[0-9]+$' THEN $1::int END";
    assert_eq!(pod.read(guarded, &[text("one")]).await.rows, [""; 0]);
    assert_eq!(pod.read(guarded, &[text("1")]).await.rows, ["Ada"]);
}
