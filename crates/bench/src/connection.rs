//! A buffered connection, for the drivers that speak their protocol by hand.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWrite;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use tokio_util::io::{poll_read_buf, poll_write_buf};

/// Whom to trust, and the name to expect.
pub type Tls = (TlsConnector, ServerName<'static>);

pub struct Connection {
    stream: Either<TcpStream, TlsStream<TcpStream>>,
    pub input: BytesMut,
    pub output: BytesMut,
}

impl Connection {
    pub async fn open(
        address: impl ToSocketAddrs + std::fmt::Debug,
        tls: Option<&Tls>,
    ) -> Result<Self> {
        let tcp = TcpStream::connect(&address)
            .await
            .with_context(|| format!("cannot connect to {address:?}"))?;
        tcp.set_nodelay(true)?;
        let stream = match tls {
            None => Either::Left(tcp),
            Some((connector, name)) => Either::Right(connector.connect(name.clone(), tcp).await?),
        };
        Ok(Self { stream, input: BytesMut::with_capacity(256 << 10), output: BytesMut::new() })
    }

    /// Writes buffered output until more input has arrived. Cancel-safe.
    pub async fn exchange(&mut self) -> Result<()> {
        self.input.reserve(64 << 10);
        let read = poll_fn(|context| -> Poll<io::Result<usize>> {
            let mut stream = Pin::new(&mut self.stream);
            while !self.output.is_empty()
                && poll_write_buf(stream.as_mut(), context, &mut self.output)?.is_ready()
            {
            }
            _ = stream.as_mut().poll_flush(context)?;
            poll_read_buf(stream, context, &mut self.input)
        });
        ensure!(read.await? > 0, "the server closed the connection");
        Ok(())
    }
}
