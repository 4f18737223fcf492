//! Finds where each message of Redis's protocol ends, and leaves its bytes as they are.

use std::ops::Range;

use tokio::io::{self, AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub struct Frame {
    pub bytes: Vec<u8>,
    /// Where its bulk strings are.
    words: Vec<Range<usize>>,
}

impl Frame {
    pub async fn read(from: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Self> {
        let mut frame = Self { bytes: Vec::with_capacity(256), words: Vec::new() };
        let mut values_left = 1;
        while values_left > 0 {
            values_left -= 1;
            let start = frame.bytes.len();
            if from.read_until(b'\n', &mut frame.bytes).await? < 3 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let length: Option<usize> = String::from_utf8_lossy(&frame.bytes[start + 1..]).trim_end().parse().ok();
            match (frame.bytes[start], length) {
                (b'*', Some(length)) => values_left += length,
                (b'$', Some(length)) => {
                    let start = frame.bytes.len();
                    frame.bytes.resize(start + length + 2, 0);
                    from.read_exact(&mut frame.bytes[start..]).await?;
                    frame.words.push(start..start + length);
                }
                _ => {}
            }
        }
        Ok(frame)
    }

    pub fn words(&self) -> Vec<&[u8]> {
        self.words.iter().map(|word| &self.bytes[word.clone()]).collect()
    }
}

pub fn encode(words: &[&[u8]]) -> Vec<u8> {
    redis::Cmd::new().arg(words).get_packed_command()
}
