//! A client closes its socket while its write waits for the database's lock.

use std::net::SocketAddr;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::pod::HOST;
use crate::site::{PATIENCE, Site, eventually};

const PAGES: [&str; 3] = ["/", "/articles/1", "/authors/1"];

#[tokio::test]
async fn a_write_whose_client_leaves_commits_and_reaches_every_pod() {
    let mut site = Site::start().await;
    let writers_db = single_connection(&site.db).await;
    let writer = site.new_pod(writers_db.clone()).await;
    let server = Server::start(writer.router.clone()).await;
    site.pods.push(writer);
    for pod in &site.pods {
        for path in PAGES {
            pod.get(path).await;
            assert!(pod.get(path).await.is_hit, "{path} was not stored");
        }
    }
    eventually("the connection is free", async || writers_db.num_idle() == 1).await;

    // No other write can commit while this transaction is open.
    let gate = site.db.begin_with("BEGIN IMMEDIATE").await.unwrap();
    let mut client = TcpStream::connect(server.address).await.unwrap();
    let request = format!("PUT /authors/1/name HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 8\r\n\r\nLovelace");
    client.write_all(request.as_bytes()).await.unwrap();
    eventually("the write is with the database", async || writers_db.num_idle() == 0).await;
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

/// A query takes this pool's connection and hands its statement to SQLite within one poll. The test has one
/// thread, so once it sees that the connection is taken, the statement is on its way.
async fn single_connection(db: &SqlitePool) -> SqlitePool {
    let options = SqliteConnectOptions::clone(&db.connect_options()).busy_timeout(PATIENCE);
    let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
    pool.connect_with(options).await.unwrap()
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
