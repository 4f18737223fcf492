//! A process that changes the followed table in plain SQL, and knows nothing of the cache.

use std::ops::Range;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use crate::entries::{KEYS, Scope, WRITES_PER_AUTHOR, author_of};
use crate::event::{Event, Span, now, tell};
use crate::origin::Database;

/// How long each session keeps its transactions open, in milliseconds. So commits come out of order, and one
/// transaction outlasts whole faults.
const SESSIONS: [Range<u64>; 5] = [0..1, 0..20, 0..100, 0..400, 2_000..12_000];

pub fn schema() -> String {
    format!(
        "CREATE TABLE rows (
            key int PRIMARY KEY,
            version bigint NOT NULL DEFAULT 0,
            author bigint GENERATED ALWAYS AS ((key + version / {WRITES_PER_AUTHOR}) % {KEYS}) STORED
        );
        INSERT INTO rows SELECT generate_series(0, {KEYS} - 1);
        SELECT cache.watch('rows', 'key:{{key}}', 'author:{{author}}')"
    )
}

/// Ends when its standard input closes.
pub async fn run(url: &str) -> anyhow::Result<()> {
    for length in SESSIONS {
        let database = Database::new(url);
        tokio::spawn(async move {
            loop {
                // It fails while the database restarts.
                _ = write(&database, Duration::from_millis(fastrand::u64(length.clone()))).await;
                sleep(Duration::from_millis(fastrand::u64(20..80))).await;
            }
        });
    }
    _ = tokio::io::stdin().read_u8().await;
    Ok(())
}

async fn write(database: &Database, length: Duration) -> anyhow::Result<()> {
    let client = database.client().await?;
    client.batch_execute("BEGIN").await?;
    let update = "UPDATE rows SET version = version + 1
        WHERE key = (SELECT key FROM rows ORDER BY random() LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING key, version";
    let row = client.query_typed_one(update, &[]).await?;
    let (key, version) = (u8::try_from(row.get::<_, i32>(0))?, u64::try_from(row.get::<_, i64>(1))?);
    sleep(length).await;
    if fastrand::u8(..20) == 0 {
        return Ok(client.batch_execute("ROLLBACK").await?);
    }
    let began = now();
    client.batch_execute("COMMIT").await?;
    let span = Span::since(began);
    for scope in [Scope::KeyTag(key), Scope::AuthorTag(author_of(key, version - 1))] {
        tell(&Event::Invalidation { scope, key, span, version, is_confirmed: true });
    }
    Ok(())
}
