//! Reads requests from a connection, and writes responses to it.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{error::Elapsed, timeout};

use super::head::Framing;
use super::{Head, Response};
use crate::error::ApiError;

/// Room for 8 KiB of metadata in the shortest of names.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Escaping can make the longest message six times as long.
const MAX_BODY_BYTES: u64 = 512 << 10;
const MAX_CHUNK_LINE_BYTES: usize = 1024;
const READ_BYTES: usize = 4096;
/// Longer than clients and load balancers keep an idle connection, so that they close it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(620);
/// For the rest of a head, a whole body, or a whole response.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(30);
const LINGER: Duration = Duration::from_secs(5);

pub struct Wire<S> {
    stream: S,
    buffer: BytesMut,
}

/// The connection cannot carry another request.
pub enum Broken {
    Gone,
    Refused(ApiError),
}

impl From<io::Error> for Broken {
    fn from(_: io::Error) -> Self {
        Self::Gone
    }
}

impl From<Elapsed> for Broken {
    fn from(_: Elapsed) -> Self {
        Self::Gone
    }
}

impl From<ApiError> for Broken {
    fn from(error: ApiError) -> Self {
        Self::Refused(error)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// Waits for the first bytes of a request.
    pub async fn next_request(&mut self) -> Result<(), Broken> {
        if self.buffer.is_empty() { timeout(IDLE_TIMEOUT, self.fill()).await? } else { Ok(()) }
    }

    pub async fn head(&mut self) -> Result<Bytes, Broken> {
        if !self.buffer[0].is_ascii_alphabetic() && !self.buffer[0].is_ascii_whitespace() {
            return Err(ApiError::invalid_input("This port expects plain HTTP/1.1 here.").into());
        }
        timeout(TRANSFER_TIMEOUT, self.through_blank_line(1)).await?
    }

    pub async fn body(&mut self, head: &Head<'_>) -> Result<Bytes, Broken> {
        let framing = head.framing()?;
        match framing {
            Framing::Length(0) => return Ok(Bytes::new()),
            Framing::Length(length) if length > MAX_BODY_BYTES => {
                return Err(ApiError::too_large().into());
            }
            _ => {}
        }
        let reading = async {
            if head.expects_continue() {
                self.send(b"HTTP/1.1 100 Continue\r\n\r\n").await?;
            }
            match framing {
                Framing::Length(length) => self.take(length as usize).await,
                Framing::Chunked => self.chunks().await,
            }
        };
        timeout(TRANSFER_TIMEOUT, reading).await?
    }

    pub async fn respond(&mut self, head: &Head<'_>, response: &Response) -> Result<(), Broken> {
        let text = response.encode(head.method != "HEAD");
        Ok(timeout(TRANSFER_TIMEOUT, self.send(text.as_bytes())).await??)
    }

    /// Discards what the client is still sending. Closing with bytes unread would reset the
    /// connection, and the client might never see the response.
    pub async fn close(mut self) {
        let draining = async {
            self.stream.shutdown().await?;
            tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await
        };
        _ = timeout(LINGER, draining).await;
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    async fn fill(&mut self) -> Result<(), Broken> {
        self.buffer.reserve(READ_BYTES);
        if self.stream.read_buf(&mut self.buffer).await? == 0 { Err(Broken::Gone) } else { Ok(()) }
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, Broken> {
        self.buffer.reserve(length.saturating_sub(self.buffer.len()));
        while self.buffer.len() < length {
            self.fill().await?;
        }
        Ok(self.buffer.split_to(length).freeze())
    }

    /// Takes lines, up to the first empty one that starts at `from` or later.
    async fn through_blank_line(&mut self, from: usize) -> Result<Bytes, Broken> {
        let (mut line_start, mut searched) = (0, 0);
        loop {
            for end in memchr::memchr_iter(b'\n', &self.buffer[searched..]).map(|at| searched + at)
            {
                let is_blank = matches!(self.buffer[line_start..end], [] | [b'\r']);
                if is_blank && line_start >= from && end < MAX_HEAD_BYTES {
                    return self.take(end + 1).await;
                }
                line_start = end + 1;
            }
            searched = self.buffer.len();
            if searched >= MAX_HEAD_BYTES {
                return Err(ApiError::invalid_input("The request's headers exceed 64 KiB.").into());
            }
            self.fill().await?;
        }
    }

    async fn chunks(&mut self) -> Result<Bytes, Broken> {
        let malformed =
            || Broken::from(ApiError::invalid_input("The body's chunks are malformed."));
        let mut body = BytesMut::new();
        loop {
            let size = match httparse::parse_chunk_size(&self.buffer) {
                Ok(httparse::Status::Complete((line, size))) => {
                    self.buffer.advance(line);
                    size
                }
                Ok(httparse::Status::Partial) if self.buffer.len() < MAX_CHUNK_LINE_BYTES => {
                    self.fill().await?;
                    continue;
                }
                _ => return Err(malformed()),
            };
            if size == 0 {
                self.through_blank_line(0).await?;
                return Ok(body.freeze());
            }
            if size > MAX_BODY_BYTES - body.len() as u64 {
                return Err(ApiError::too_large().into());
            }
            let chunk = self.take(size as usize + 2).await?;
            body.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or_else(malformed)?);
        }
    }
}
