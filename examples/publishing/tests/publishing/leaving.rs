//! A client closes its socket while its write waits for the database's lock.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::pod::HOST;
use crate::site::{Site, eventually};

const PAGES: [&str; 3] = ["/", "/articles/1", "/authors/1"];

#[tokio::test]
async fn a_write_whose_client_leaves_commits_and_reaches_every_pod() {
    let site = Site::start().await;
    let server = Server::start(site.pods[0].router.clone()).await;
    for pod in &site.pods {
        for path in PAGES {
            pod.get(path).await;
            assert!(pod.get(path).await.is_hit, "{path} was not stored");
        }
    }

    // The write cannot commit while this transaction is open.
    let mut gate = site.db.begin().await.unwrap();
    sqlx::query("SELECT FROM authors FOR UPDATE").execute(&mut *gate).await.unwrap();
    let mut client = TcpStream::connect(server.address).await.unwrap();
    let request = format!("PUT /authors/1/name HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 8\r\n\r\nLovelace");
    client.write_all(request.as_bytes()).await.unwrap();
    let is_waiting = async || site.postgres.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1";
    eventually("the write is with the database", is_waiting).await;
    assert_eq!(server.running_handlers(), 1);

    drop(client);
    eventually("the server drops the handler", async || server.running_handlers() == 0).await;
    assert!(site.uncached.get("/authors/1").await.page.text.contains("Ada"));
    gate.rollback().await.unwrap();

    let is_committed = async || site.uncached.get("/authors/1").await.page.text.contains("Lovelace");
    eventually("the write commits", is_committed).await;
    // The pages live for an hour, so only an invalidation can change them.
    for pod in &site.pods {
        for path in PAGES {
            let is_new = async || pod.get(path).await.page.text.contains("Lovelace");
            eventually(&format!("{path} has the new name"), is_new).await;
        }
    }
}

/// Serves a router on a real socket.
struct Server {
    address: SocketAddr,
    /// Each handler holds a receiver of this until it ends or is dropped.
    handlers: watch::Sender<()>,
}

impl Server {
    async fn start(router: Router) -> Self {
        let handlers = watch::Sender::new(());
        let counter = handlers.clone();
        let router = router.layer(from_fn(move |request: Request, next: Next| {
            let running = counter.subscribe();
            async move {
                let response = next.run(request).await;
                drop(running);
                response
            }
        }));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { address, handlers }
    }

    fn running_handlers(&self) -> usize {
        self.handlers.receiver_count()
    }
}
