//! Memcached's meta commands, many at a time. The crates for them have no TLS.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

/// With TLS, Memcached 1.6.18 can stall on commands that do not all fit in its buffer of 16 KB. A larger one is sent by itself.
const GROUP_BYTES: usize = 12 << 10;

const LONGEST_LINE: u64 = 1_024;
const MOST_STATS: usize = 1_000;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// After an error or a dropped call it is out of step, and must not be used again.
pub(crate) struct Connection(BufReader<Box<dyn Stream>>);

/// In groups, each of which is sent when the one before it has been answered.
#[derive(Default)]
pub(crate) struct Commands(Vec<Group>);

#[derive(Default)]
struct Group {
    bytes: Vec<u8>,
    count: usize,
}

#[derive(Default)]
pub(crate) struct Reply {
    /// Whether the item was found, or the write was made.
    pub is_success: bool,
    pub flags: u32,
    pub cas: u64,
    pub bytes: Vec<u8>,
}

impl Commands {
    pub fn add(&mut self, line: &str, data: Option<&[u8]>) {
        let length = line.len() + data.map_or(0, <[u8]>::len);
        let mut group = self.0.pop_if(|last| last.bytes.len() + length <= GROUP_BYTES).unwrap_or_default();
        for part in [line.as_bytes()].into_iter().chain(data) {
            group.bytes.extend(part);
            group.bytes.extend(b"\r\n");
        }
        group.count += 1;
        self.0.push(group);
    }
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self(BufReader::new(stream))
    }

    /// Gives one reply for each command.
    pub async fn run(&mut self, commands: &Commands) -> io::Result<Vec<Reply>> {
        let mut replies = Vec::new();
        for group in &commands.0 {
            self.send(&group.bytes).await?;
            for _ in 0..group.count {
                replies.push(self.reply().await?);
            }
        }
        Ok(replies)
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await?;
        self.0.flush().await
    }

    /// The numbers that a `stats` command gives. There are none if a proxy lacks the command.
    pub async fn stats(&mut self, command: &str) -> io::Result<HashMap<String, u64>> {
        self.send(format!("{command}\r\n").as_bytes()).await?;
        let mut stats = HashMap::new();
        for _ in 0..MOST_STATS {
            let line = self.line().await?;
            let Some((name, value)) = line.strip_prefix("STAT ").and_then(|stat| stat.split_once(' ')) else {
                return Ok(stats);
            };
            stats.extend(value.parse().ok().map(|value| (name.to_owned(), value)));
        }
        Err(unusable("its statistics do not end"))
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line).await?;
        match line.strip_suffix(b"\r\n") {
            Some(line) => Ok(String::from_utf8_lossy(line).into_owned()),
            None => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the connection ended. If the server has TLS, use memcacheds://",
            )),
        }
    }

    async fn reply(&mut self) -> io::Result<Reply> {
        let line = self.line().await?;
        let mut words = line.split(' ');
        let mut reply = Reply::default();
        match words.next().unwrap_or_default() {
            "EN" | "NF" | "NS" | "EX" => return Ok(reply),
            // Before release 1.6.10, `HD` was `OK` for writes.
            "HD" | "OK" | "MN" | "STORED" => {}
            "VA" => {
                let length: u32 = number(words.next().unwrap_or_default())?;
                (&mut self.0).take(length.into()).read_to_end(&mut reply.bytes).await?;
                if !self.line().await?.is_empty() {
                    return Err(unusable("a value is longer than it says"));
                }
            }
            "SERVER_ERROR" => return Err(io::Error::other(line)),
            "CLIENT_ERROR" if line.contains("auth") => {
                return Err(unusable(&format!("check the user and the password: {line}")));
            }
            _ => return Err(unusable(&format!("it is not Memcached 1.6 or later, since it answers {line:?}"))),
        }
        for word in words {
            match word.split_at_checked(1) {
                Some(("f", flags)) => reply.flags = number(flags)?,
                Some(("c", "0")) => return Err(unusable("the server runs with -C, which turns off compare-and-swap")),
                Some(("c", cas)) => reply.cas = number(cas)?,
                _ => {}
            }
        }
        Ok(Reply { is_success: true, ..reply })
    }
}

fn number<T: std::str::FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| unusable("a reply lacks a number"))
}

/// An error that waiting will not end. TLS gives its own this kind too.
fn unusable(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}
