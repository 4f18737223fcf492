//! Browsers, each with an item of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Context;

pub const CLIENTS: usize = 48;

struct Connection(BufReader<TcpStream>);

struct Answer {
    location: Option<String>,
    version: u64,
}

impl Connection {
    fn open(address: &String) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self(BufReader::new(stream)))
    }

    fn send(&mut self, method: &str, path: &str) -> anyhow::Result<Answer> {
        let request = format!("{method} {path} HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 0\r\n\r\n");
        self.0.get_mut().write_all(request.as_bytes())?;
        let lines = (&mut self.0).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = lines.collect::<Result<Vec<_>, _>>()?;
        let field = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; field("content-length: ").context("the pod closed the connection")?.parse()?];
        self.0.read_exact(&mut body)?;
        let body = String::from_utf8(body)?;
        let version = body.parse().with_context(|| format!("{method} {path}: {head:?} {body}"))?;
        Ok(Answer { location: field("location: ").map(str::to_owned), version })
    }
}

/// The clients have every pair of a writing and a reading pod between them. Each read leaves the item in that pod's
/// memory, for the next round's write to outdate.
pub fn count_old_reads(pods: &[String], route: &str, rounds: usize, clients: usize) -> anyhow::Result<usize> {
    let begun = AtomicUsize::new(0);
    let browse = |client: usize| {
        let (writer, step) = (client % pods.len(), 1 + client / pods.len() % (pods.len() - 1));
        let mut writing = Connection::open(&pods[writer])?;
        let mut reading = Connection::open(&pods[(writer + step) % pods.len()])?;
        reading.send("GET", &format!("/items/{client}"))?;
        let mut old = 0;
        while begun.fetch_add(1, Relaxed) < rounds {
            let written = writing.send("POST", &format!("/{route}/{client}"))?;
            let read = reading.send("GET", &written.location.context("a write redirects")?)?;
            old += usize::from(read.version < written.version);
        }
        Ok(old)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..clients).map(|client| scope.spawn(move || browse(client))));
        threads.into_iter().map(|client| client.join().expect("a client does not panic")).sum()
    })
}
