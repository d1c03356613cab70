//! The changes of one commit, encoded as the log stores them.

use crate::cell::Cell;
use crate::codec::{Decoded, Encode, Reader};
use crate::error::Malformed;
use crate::row;
use crate::schema::TableId;
use crate::span::Span;

const ROW: u8 = 0;
const SPAN: u8 = 1;

pub(crate) enum Mutation<'a> {
    Row { key: &'a [u8], row: &'a [u8] },
    Span(Span),
}

pub(crate) fn encode_row(table: TableId, key: &[u8], cells: &[Cell], out: &mut Vec<u8>) {
    out.put_varint(table.0);
    out.push(ROW);
    out.put_bytes(key);
    let length_at = out.len();
    out.extend_from_slice(&[0; 4]);
    row::encode(cells, out);
    let len = (out.len() - length_at - 4) as u32;
    out[length_at..length_at + 4].copy_from_slice(&len.to_le_bytes());
}

pub(crate) fn encode_span(table: TableId, span: &Span, out: &mut Vec<u8>) {
    out.put_varint(table.0);
    out.push(SPAN);
    out.put_bytes(&postcard::to_stdvec(span).expect("spans are plain data"));
}

pub(crate) fn decode(bytes: &[u8]) -> impl Iterator<Item = Decoded<(TableId, Mutation<'_>)>> {
    let mut reader = Reader(bytes);
    std::iter::from_fn(move || (!reader.is_empty()).then(|| decode_one(&mut reader)))
}

fn decode_one<'a>(reader: &mut Reader<'a>) -> Decoded<(TableId, Mutation<'a>)> {
    let table = TableId(reader.varint()?);
    let mutation = match reader.byte()? {
        ROW => {
            let key = reader.bytes()?;
            let len = u32::from_le_bytes(reader.array()?);
            Mutation::Row { key, row: reader.take(len as usize)? }
        }
        SPAN => Mutation::Span(postcard::from_bytes(reader.bytes()?).map_err(|_| Malformed)?),
        _ => return Err(Malformed),
    };
    Ok((table, mutation))
}
