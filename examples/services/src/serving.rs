//! The options that the catalog and the proxy share.

use std::net::SocketAddr;

use anyhow::Context;
use cache_core::{Cache, CacheBuilder};
use example_catalog::sharing::Sharing;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::{TcpListener, TcpSocket};

const SECONDS: [f64; 15] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

/// Room for a stampede's connections, which would otherwise wait a second to try again.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub struct Serving {
    /// The public address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    sharing: Sharing,
    /// Serves Prometheus text at /metrics on this other address
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
}

fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text.trim()).context("expected a host and a port")?;
    found.min_by_key(SocketAddr::is_ipv6).context("the host has no address")
}

impl Serving {
    pub fn cache(&self, namespace: &str) -> anyhow::Result<CacheBuilder> {
        self.sharing.apply_to(Cache::builder().namespace(namespace)).context("cannot use --store")
    }

    /// Starts logs and metrics.
    pub fn observe(&self) -> anyhow::Result<()> {
        tracing_subscriber::fmt().with_writer(std::io::stderr).init();
        let Some(address) = self.metrics else { return Ok(()) };
        let exporter = PrometheusBuilder::new().with_http_listener(address).set_buckets(&SECONDS)?;
        exporter.install().with_context(|| format!("cannot serve --metrics on {address}"))
    }

    pub fn listen(&self) -> anyhow::Result<TcpListener> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let socket = if self.listen.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_nodelay(true)?;
        socket.bind(self.listen).with_context(|| format!("cannot --listen on {}", self.listen))?;
        let listener = socket.listen(BACKLOG)?;
        println!("Listening on {}", listener.local_addr()?);
        Ok(listener)
    }
}
