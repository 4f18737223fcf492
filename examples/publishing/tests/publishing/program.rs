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

    let signed_in = send(address, "POST /session", "", r#"{"email": "Editor@times.example", "password": "secret"}"#);
    let token = signed_in.lines().last().unwrap();
    assert!(send(address, "GET /", token, "").contains("; stored"));
    assert!(send(address, "GET /", token, "").contains("; hit"));

    process.interrupt();
    assert!(process.0.wait().unwrap().success());
}

fn send(address: &str, target: &str, token: &str, body: &str) -> String {
    let mut client = TcpStream::connect(address).unwrap();
    write!(client, "{target} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\nAuthorization: bearer {token}\r\n")
        .unwrap();
    write!(client, "Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    response
}
