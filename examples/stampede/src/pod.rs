//! A process that serves the catalog. It ends when its standard input closes, so it cannot outlive
//! the run.

use std::net::SocketAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use axum::serve::ListenerExt;
use cache_core::{Cache, Connection};
use example_catalog::database::{Database, Tables, Usage};
use example_catalog::sharing::Sharing;
use example_catalog::{Catalog, Mode, TTL};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::sleep;

use crate::flush;

const GLANCE: Duration = Duration::from_millis(10);

/// Sent through a pipe, since the URLs may hold passwords.
#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub mode: Mode,
    pub is_adaptive: bool,
    /// Gives each row of a table a namespace of its own, and so an empty cache.
    pub row: u32,
    pub database: String,
    pub tables: Tables,
    pub sharing: Sharing,
}

#[derive(Serialize, Deserialize)]
pub struct Findings {
    pub usage: Usage,
    /// Calls that had to wait for a load, once the cold start was over.
    pub later_waits: u64,
}

impl Settings {
    pub fn for_row(&self, mode: Mode, is_adaptive: bool) -> Self {
        Self { mode, is_adaptive, row: fastrand::u32(..), ..self.clone() }
    }

    pub async fn cache(&self) -> anyhow::Result<Cache> {
        // Here the store competes for a core with every pod and client, so it gets a longer deadline.
        let builder = self.sharing.apply_to(Cache::builder())?.store_timeout(Duration::from_secs(2));
        let cache = builder
            .adaptive_limit(self.is_adaptive)
            .namespace(format!("{}:{}", self.tables.prefix(), self.row))
            .build()?;
        loop {
            match cache.health().connection() {
                Connection::Connecting => sleep(GLANCE).await,
                Connection::Unreachable { reason, .. } | Connection::Denied { reason, .. } => bail!("{reason}"),
                _ => return Ok(cache),
            }
        }
    }
}

pub struct Pod {
    pub address: SocketAddr,
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Pod {
    pub async fn start(settings: &Settings) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child =
            command.arg("--as-pod").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let line = serde_json::to_string(settings)? + "\n";
        child.stdin.as_mut().context("no pipe to the pod")?.write_all(line.as_bytes()).await?;
        let mut output = BufReader::new(child.stdout.take().context("no pipe from the pod")?);
        Ok(Self { address: receive(&mut output).await?, child, output })
    }

    pub async fn finish(mut self) -> anyhow::Result<Findings> {
        drop(self.child.stdin.take());
        let findings = receive(&mut self.output).await?;
        self.child.wait().await?;
        Ok(findings)
    }
}

pub async fn serve() -> anyhow::Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    let settings: Settings = receive(&mut input).await?;
    let (cache, database) = (settings.cache().await?, Database::connect(&settings.database, settings.tables).await?);
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(1024)?;
    println!("{}", serde_json::to_string(&listener.local_addr()?)?);
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let catalog = Catalog { cache: cache.clone(), database: database.clone() };
    let router = example_catalog::router(catalog.clone(), settings.mode).merge(flush::router(catalog, settings.mode));
    tokio::spawn(axum::serve(listener, router).into_future());

    let watched = cache.clone();
    let cold_misses = tokio::spawn(async move {
        while watched.stats().entries() == 0 {
            sleep(GLANCE).await;
        }
        sleep(TTL / 2).await;
        watched.stats().total().misses
    });
    input.read_line(&mut String::new()).await?;
    let cold_misses = if cold_misses.is_finished() { cold_misses.await? } else { 0 };
    let findings = Findings { usage: database.close().await, later_waits: cache.stats().total().misses - cold_misses };
    cache.shutdown().await;
    Ok(tokio::task::block_in_place(|| serde_json::to_writer(std::io::stdout(), &findings))?)
}

async fn receive<T: DeserializeOwned>(pipe: &mut (impl AsyncBufRead + Unpin)) -> anyhow::Result<T> {
    let mut line = String::new();
    pipe.read_line(&mut line).await?;
    serde_json::from_str(&line).context("a pod ended early")
}
