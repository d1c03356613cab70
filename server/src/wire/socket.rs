//! A connection, with or without TLS.

use std::io;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub(super) enum Socket {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Closed,
}

impl Socket {
    pub async fn start_tls(&mut self, acceptor: &TlsAcceptor) -> io::Result<()> {
        let Self::Plain(plain) = std::mem::replace(self, Self::Closed) else {
            return Err(io::ErrorKind::InvalidInput.into());
        };
        *self = Self::Tls(Box::pin(acceptor.accept(plain)).await?.into());
        Ok(())
    }

    /// Without TLS's own goodbye, a client takes the end for a failure.
    pub async fn close(&mut self) {
        if let Self::Tls(socket) = self {
            let _ = socket.shutdown().await;
        }
    }

    /// Returns 0 at the end.
    #[inline]
    pub async fn read(&mut self, buffer: &mut BytesMut) -> io::Result<usize> {
        match self {
            Self::Plain(socket) => socket.read_buf(buffer).await,
            Self::Tls(socket) => socket.read_buf(buffer).await,
            Self::Closed => Ok(0),
        }
    }

    #[inline]
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await,
            Self::Tls(socket) => socket.write_all(bytes).await.and(socket.flush().await),
            Self::Closed => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}
