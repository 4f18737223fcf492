use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::{Process, free_port, wait_for};

/// A stand-in for DynamoDB. `moto.py` has the faults that it can have.
pub struct Moto {
    pub process: Process,
    pub port: u16,
}

impl Moto {
    /// For a process that takes the SDK's usual credentials. With these it looks nowhere else.
    pub const ENVIRONMENT: [(&str, &str); 3] =
        [("AWS_ACCESS_KEY_ID", "made"), ("AWS_SECRET_ACCESS_KEY", "up"), ("AWS_EC2_METADATA_DISABLED", "true")];

    pub fn start() -> Self {
        crate::others::assert_allowed("moto");
        let port = free_port();
        let process =
            Process::spawn(Command::new("moto-python").args(["-c", include_str!("moto.py"), &port.to_string()]));
        wait_for("moto to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { process, port }
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("dynamodb://cache?region=us-east-1&endpoint={}", self.endpoint())
    }

    /// Says what becomes of the next requests. Returns how many faults of the last plan were left.
    pub fn plan(&self, faults: &[&str]) -> usize {
        let (mut stream, body, mut reply) =
            (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), faults.join(","), String::new());
        write!(stream, "POST /plan HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply.lines().last().unwrap().parse().unwrap()
    }
}
