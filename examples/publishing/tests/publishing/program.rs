//! The program as a reader of the manual starts it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use test_servers::{Postgres, Process};

use crate::pod::HOST;

#[test]
fn the_program_fills_an_empty_database_and_ends_on_an_interrupt() {
    let postgres = Postgres::start();
    let mut command = Command::new(env!("CARGO_BIN_EXE_publishing"));
    command.args(["--database", &postgres.url()]);
    let mut process = Process::spawn(command.args(["--listen", "127.0.0.1:0"]).stdout(Stdio::piped()));
    let first_line = BufReader::new(process.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let address = first_line.strip_prefix("Listening on ").unwrap();

    assert!(front_page(address).contains("; stored"));
    assert!(front_page(address).contains("; hit"));

    process.interrupt();
    assert!(process.0.wait().unwrap().success());
}

fn front_page(address: &str) -> String {
    let mut client = TcpStream::connect(address).unwrap();
    write!(client, "GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    response
}
