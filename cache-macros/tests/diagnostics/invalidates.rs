use cache_core::invalidates;

struct Transaction<'connection>(&'connection str);
trait PgExecutor<'connection>: Send {}
struct Pool;

#[invalidates("article:{slug}")]
async fn in_a_transaction(transaction: &mut Transaction<'_>, slug: &str) {
    let _ = (transaction, slug);
}

#[invalidates("articles")]
async fn on_any_executor(db: impl PgExecutor<'_>) {
    let _ = db;
}

#[invalidates("articles")]
async fn into_a_buffer(out: &mut String) {
    out.clear();
}

#[invalidates("articles")]
async fn without_a_clone(pool: &Pool) {
    let _ = pool;
}

#[invalidates("article:{slgu}")]
async fn misspelt(slug: &str) {
    let _ = slug;
}

#[invalidates]
async fn nothing() {}

#[invalidates("articles", tag_with = |id| [id])]
async fn unknown_option() {}

#[invalidates(id)]
async fn not_a_tag(id: u64) {}

#[invalidates("articles")]
fn not_async() {}

fn main() {}
