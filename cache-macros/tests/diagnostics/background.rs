#![allow(unused)]
use std::rc::Rc;

use cache_core::cached;

#[derive(Clone)]
struct NotSend(Rc<()>);

struct NotClone;

#[cached(ttl = "1s", stale = "1s")]
async fn body_is_not_send() -> u64 {
    let count = Rc::new(1);
    async {}.await;
    *count
}

#[cached(ttl = "1s", stale = "1s", skip(db))]
async fn argument_is_not_send(db: Rc<u64>) -> u64 {
    *db
}

#[cached(ttl = "1s", stale = "1s")]
async fn error_is_not_send() -> Result<u64, NotSend> {
    Ok(1)
}

#[cached(ttl = "1s", stale = "1s", local)]
async fn value_is_not_clone() -> NotClone {
    NotClone
}

fn main() {}
