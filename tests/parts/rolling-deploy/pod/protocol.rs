//! The line protocol. The pod reads `NUMBER COMMAND` from standard input, and writes
//! `NUMBER ANSWER` to standard output when that command ends. Commands run side by side, so one
//! that waits does not hold up the next. The pod ends when its input closes.

use std::sync::Arc;

use anyhow::Context;

use crate::commands::Pod;

/// The program's one argument is the URL of Redis.
pub async fn serve<F>(name: &'static str, run: fn(Arc<Pod>, String) -> F) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<String>> + Send + 'static,
{
    let redis = std::env::args().nth(1).context("give the URL of Redis")?;
    let pod = Arc::new(Pod::new(name, &redis)?);
    // Reading blocks only the main thread, and the commands run on the runtime's workers.
    for line in std::io::stdin().lines() {
        let line = line?;
        let (number, command) = line.split_once(' ').context("expected a number and a command")?;
        let number = number.to_owned();
        let running = run(pod.clone(), command.to_owned());
        tokio::spawn(async move {
            match running.await {
                Ok(answer) => println!("{number} {answer}"),
                Err(error) => println!("{number} error: {error:#}"),
            }
        });
    }
    Ok(())
}
