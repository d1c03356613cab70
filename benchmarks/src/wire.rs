//! A Postgres client that does as little as it can, so that one core of it can saturate a server.

use anyhow::{Result, anyhow, bail};
use bytes::BytesMut;
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::data::{Digest, Row};

const BINARY: Option<i16> = Some(1);

pub struct Wire {
    socket: TcpStream,
    input: BytesMut,
    output: BytesMut,
    statements: usize,
    /// The last command tag.
    pub tag: String,
}

impl Wire {
    pub async fn connect(port: u16) -> Result<Self> {
        let socket = TcpStream::connect(("127.0.0.1", port)).await?;
        socket.set_nodelay(true)?;
        let mut wire = Self {
            socket,
            input: BytesMut::new(),
            output: BytesMut::new(),
            statements: 0,
            tag: String::new(),
        };
        frontend::startup_message([("user", "bench"), ("database", "postgres")], &mut wire.output)?;
        wire.exchange().await?;
        Ok(wire)
    }

    async fn send(&mut self) -> Result<()> {
        Ok(self.socket.write_all_buf(&mut self.output).await?)
    }

    /// Sends what is queued, and reads until the server is ready for more.
    async fn exchange(&mut self) -> Result<Digest> {
        self.send().await?;
        let mut digest = Digest::default();
        loop {
            let mut rest = &self.input[..];
            while let Some(&[kind, a, b, c, d]) = rest.first_chunk()
                && let Some((message, after)) =
                    rest.split_at_checked(1 + u32::from_be_bytes([a, b, c, d]) as usize)
            {
                match kind {
                    b'D' => digest += row_digest(&message[7..]),
                    b'C' => {
                        str::from_utf8(&message[5..message.len() - 1])?.clone_into(&mut self.tag)
                    }
                    b'E' => bail!("{}", String::from_utf8_lossy(&message[5..]).replace('\0', " ")),
                    b'Z' | b'G' => {
                        self.input.clear();
                        return Ok(digest);
                    }
                    _ => {}
                }
                rest = after;
            }
            let used = self.input.len() - rest.len();
            bytes::Buf::advance(&mut self.input, used);
            self.input.reserve(64 << 10);
            if self.socket.read_buf(&mut self.input).await? == 0 {
                bail!("the server closed the connection");
            }
        }
    }

    /// By the simple protocol, with results as text.
    pub async fn run(&mut self, sql: &str) -> Result<Digest> {
        frontend::query(sql, &mut self.output)?;
        self.exchange().await
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<String> {
        self.statements += 1;
        let name = format!("s{}", self.statements);
        frontend::parse(&name, sql, [], &mut self.output)?;
        frontend::sync(&mut self.output);
        self.exchange().await.map(|_| name)
    }

    /// As one pipeline, with parameters and results in binary.
    pub async fn execute(&mut self, statement: &str, calls: &[Row]) -> Result<Digest> {
        for call in calls {
            let write = |field: &crate::data::Field, out: &mut BytesMut| {
                field.with_bytes(|bytes| out.extend_from_slice(bytes));
                Ok(IsNull::No)
            };
            frontend::bind("", statement, BINARY, call, write, BINARY, &mut self.output)
                .map_err(|_| anyhow!("could not bind"))?;
            frontend::execute("", 0, &mut self.output)?;
        }
        frontend::sync(&mut self.output);
        self.exchange().await
    }

    pub async fn copy(&mut self, table: &str, csv: impl Iterator<Item: AsRef<[u8]>>) -> Result<()> {
        self.run(&format!("COPY {table} FROM STDIN (FORMAT csv)")).await?;
        for part in csv {
            for piece in part.as_ref().chunks(64 << 10) {
                frontend::CopyData::new(piece)?.write(&mut self.output);
                self.send().await?;
            }
        }
        frontend::copy_done(&mut self.output);
        self.exchange().await.map(drop)
    }
}

fn row_digest(mut fields: &[u8]) -> Digest {
    let mut digest = Digest::ROW;
    while let Some((length, rest)) = fields.split_first_chunk() {
        let value;
        (value, fields) = rest.split_at(i32::from_be_bytes(*length).max(0) as usize);
        digest = digest.with_field(value);
    }
    digest
}
