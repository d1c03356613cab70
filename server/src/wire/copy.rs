//! The messages of `COPY`.

use barrow_sql::{CopyOut, Cursor, Error, Prepared, code};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::{
    CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA as COPY_DATA,
};
use tokio::task::block_in_place;

use super::connection::Connection;
use super::results::next_batch;
use super::{Failure, Result, protocol_violation};

/// Data is gathered into pieces that are worth leaving the thread that serves connections for.
const PIECE_BYTES: usize = 256 << 10;

/// The message that begins a `COPY`, in either direction.
fn response<M>(new: fn(i8, i16, Vec<i16>) -> M, columns: usize, is_binary: bool) -> M {
    new(is_binary.into(), columns as i16, vec![is_binary.into(); columns])
}

impl Connection {
    /// Returns the command tag.
    pub(super) async fn copy_in(&mut self, prepared: &Prepared) -> Result<String> {
        let mut copy = self.session.start_copy(prepared)?;
        self.transport.send(response(
            CopyInResponse::new,
            copy.column_count(),
            copy.is_binary(),
        ))?;
        self.flush().await?;
        let mut piece = Vec::new();
        loop {
            let mut frame = self.transport.read_frame().await?;
            match self.transport.decode(&mut frame)? {
                Frontend::CopyData(data) => piece.extend_from_slice(&data.data),
                Frontend::CopyDone(_) => break,
                Frontend::CopyFail(fail) => {
                    return Err(Error::new(
                        code::CANCELED,
                        format!("COPY from stdin failed: {}", fail.message),
                    )
                    .into());
                }
                Frontend::Flush(_) | Frontend::Sync(_) => {}
                _ => {
                    return Err(Failure::Fatal(protocol_violation(
                        "unexpected message during COPY",
                    )));
                }
            }
            if piece.len() >= PIECE_BYTES {
                block_in_place(|| copy.write(&piece))?;
                piece.clear();
            }
        }
        let response = block_in_place(|| {
            // Its failure is kept for the finish, which reports it.
            let _ = copy.write(&piece);
            self.session.finish_copy(copy)
        })?;
        self.send_notices(response.notices())?;
        Ok(response.tag())
    }

    /// Each row is a message, as clients count on.
    pub(super) async fn copy_out(&mut self, cursor: &Cursor, copy: &CopyOut) -> Result<()> {
        self.transport.send(response(
            CopyOutResponse::new,
            copy.column_count(),
            copy.is_binary(),
        ))?;
        // A line of names is a message of its own, but the binary header shares the first.
        let mut header = copy.header();
        if !copy.is_binary() && !header.is_empty() {
            self.transport.send_with(COPY_DATA, |out| out.append(&mut header));
        }
        while let Some(batch) = next_batch(cursor, u64::MAX).await? {
            let write_row = copy.rows(&batch);
            for row in 0..batch.num_rows() {
                self.transport.send_with(COPY_DATA, |out| {
                    out.append(&mut header);
                    write_row(row, out);
                });
                if self.transport.is_full() {
                    self.flush().await?;
                }
            }
        }
        if copy.is_binary() {
            self.transport
                .send_with(COPY_DATA, |out| out.extend([header, copy.trailer()].concat()));
        }
        self.transport.send(CopyDone::new())
    }
}
