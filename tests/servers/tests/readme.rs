//! Runs the README's first example, which `tests/full packages` has built in a project of its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use test_servers::{Postgres, Process, wait_for};

fn page() -> std::io::Result<String> {
    let (mut stream, mut page) = (TcpStream::connect("127.0.0.1:8080")?, String::new());
    stream.write_all(b"GET /articles/1 HTTP/1.0\r\nHost: news.example\r\n\r\n")?;
    stream.read_to_string(&mut page).map(|_| page)
}

#[test]
#[ignore = "needs the example: tests/full packages"]
fn the_readmes_example_serves_hits_until_a_write() {
    let example = std::env::var("README_EXAMPLE").unwrap();
    drop(std::net::TcpListener::bind("127.0.0.1:8080").expect("the example's port is free"));
    let database = Postgres::start();
    database.run("CREATE TABLE articles (id int PRIMARY KEY, title text); INSERT INTO articles VALUES (1, 'Old')");
    let _example = Process::spawn(Command::new(example).env("DATABASE_URL", database.url()));
    wait_for("a hit", || page().is_ok_and(|page| page.contains("; hit") && page.ends_with("Old")));
    // The page's lifetime is 45 s.
    let written_at = std::time::Instant::now();
    database.run("UPDATE articles SET title = 'New'");
    wait_for("the write to show", || page().unwrap().ends_with("New"));
    assert!(written_at.elapsed().as_secs() < 30);
}
