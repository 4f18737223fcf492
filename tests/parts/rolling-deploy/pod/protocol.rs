//! The line protocol. The pod reads `NUMBER COMMAND` from standard input, and writes
//! `NUMBER ANSWER` to standard output when that command ends. Commands run side by side, so one
//! that waits does not hold up the next. The pod ends when its input closes.

use std::sync::Arc;

use anyhow::{Context, bail};
use cache_core::Cache;

use crate::commands::{self, PATIENCE, Pod};

pub async fn serve() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [name, namespace, kind, address] = &arguments[..] else { bail!("usage: NAME NAMESPACE STORE_KIND ADDRESS") };
    let builder = Cache::builder().namespace(namespace).store_timeout(PATIENCE);
    let builder = match kind.as_str() {
        "redis" => builder.redis(address),
        "cluster" => builder.redis_cluster([address]),
        "proxy" => builder.redis_proxy(address),
        "postgres" => builder.store(cache_postgres::Store::new(address)?),
        "sqlite" => builder.store(cache_sqlite::Store::new(address)?),
        _ => bail!("unknown kind of store {kind:?}"),
    };
    let pod = Arc::new(Pod::new(name, builder)?);

    // Reading blocks only the main thread, and the commands run on the runtime's workers.
    for line in std::io::stdin().lines() {
        let line = line?;
        let (number, command) = line.split_once(' ').context("expected a number and a command")?;
        let number = number.to_owned();
        let running = commands::run(pod.clone(), command.to_owned());
        tokio::spawn(async move {
            match running.await {
                Ok(answer) => println!("{number} {answer}"),
                Err(error) => println!("{number} error: {error:#}"),
            }
        });
    }
    Ok(())
}
