//! Memcached's meta commands, many at a time. The crates for them have no TLS.

use std::collections::HashMap;
use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadHalf, WriteHalf};

const LONGEST_LINE: u64 = 1_024;
const MOST_STATS: usize = 1_000;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// After an error or a dropped call it is out of step, and must not be used again.
pub(crate) struct Connection {
    reader: Reader,
    writer: WriteHalf<Box<dyn Stream>>,
}

struct Reader(BufReader<ReadHalf<Box<dyn Stream>>>);

#[derive(Default)]
pub(crate) struct Commands {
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
        for part in [line.as_bytes()].into_iter().chain(data) {
            self.bytes.extend(part);
            self.bytes.extend(b"\r\n");
        }
        self.count += 1;
    }
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Reader(BufReader::new(reader)), writer }
    }

    /// Gives one reply for each command. It reads while it writes, or both sides could wait for a full buffer.
    pub async fn run(&mut self, commands: &Commands) -> io::Result<Vec<Reply>> {
        let write = async {
            self.writer.write_all(&commands.bytes).await?;
            self.writer.flush().await
        };
        let read = async {
            let mut replies = Vec::with_capacity(commands.count);
            while replies.len() < commands.count {
                replies.push(self.reader.reply().await?);
            }
            Ok(replies)
        };
        Ok(tokio::try_join!(biased; write, read)?.1)
    }

    /// The numbers that a `stats` command gives. There are none if a proxy lacks the command.
    pub async fn stats(&mut self, command: &str) -> io::Result<HashMap<String, u64>> {
        self.writer.write_all(format!("{command}\r\n").as_bytes()).await?;
        self.writer.flush().await?;
        let mut stats = HashMap::new();
        for _ in 0..MOST_STATS {
            let line = self.reader.line().await?;
            let Some((name, value)) = line.strip_prefix("STAT ").and_then(|stat| stat.split_once(' ')) else {
                return Ok(stats);
            };
            stats.extend(value.parse().ok().map(|value| (name.to_owned(), value)));
        }
        Err(unusable("its statistics do not end"))
    }
}

impl Reader {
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
