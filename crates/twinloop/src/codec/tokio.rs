use std::io;

use bytes::BytesMut;
use tokio_util::codec::{Decoder, Encoder};

use super::{Decode, Encode};
use crate::{BoxError, ConnId, Cx, Input};

/// A buffer larger than this is freed once it is empty.
const KEPT_CAPACITY: usize = 4096;

/// A tokio-util [`Decoder`] or [`Encoder`] as a codec. It has state, so keep one for each
/// connection, in a [`ConnMap`](crate::ConnMap).
///
/// The decoder works on a copy of the input, and the input is consumed in step with it. So the
/// input limit, transfers and transforms work as they do with any other codec.
#[derive(Debug, Default)]
pub struct TokioCodec<C> {
    /// The codec itself.
    pub inner: C,
    copy: BytesMut,
    scratch: BytesMut,
}

impl<C> TokioCodec<C> {
    /// Wraps a codec.
    pub fn new(inner: C) -> Self {
        Self { inner, copy: BytesMut::new(), scratch: BytesMut::new() }
    }

    fn run<T, E: Into<BoxError>>(
        &mut self,
        input: &mut Input<'_>,
        decode: impl FnOnce(&mut C, &mut BytesMut) -> Result<Option<T>, E>,
    ) -> io::Result<Option<T>> {
        self.copy.extend_from_slice(input.get(self.copy.len()..).unwrap_or_default());
        let decoded = decode(&mut self.inner, &mut self.copy);
        input.consume(input.len().saturating_sub(self.copy.len()));
        if input.is_empty() {
            // What is left of its capacity does not tell how large the allocation is.
            self.copy = BytesMut::new();
        }
        decoded.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

impl<C: Decoder<Error: Into<BoxError>>> Decode for TokioCodec<C> {
    type Message<'a> = C::Item;

    fn decode(&mut self, input: &mut Input<'_>) -> io::Result<Option<C::Item>> {
        self.run(input, C::decode)
    }

    fn decode_end(&mut self, input: &mut Input<'_>) -> io::Result<Option<C::Item>> {
        self.run(input, C::decode_eof)
    }
}

impl<M, C: Encoder<M, Error: Into<BoxError>>> Encode<M> for TokioCodec<C> {
    fn send(&mut self, cx: &mut Cx, conn: ConnId, message: M) -> io::Result<bool> {
        let encoded = self.inner.encode(message, &mut self.scratch);
        let written = encoded.map(|()| cx.write(conn, &self.scratch));
        self.scratch.clear();
        if self.scratch.capacity() > KEPT_CAPACITY {
            self.scratch = BytesMut::new();
        }
        written.map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))
    }
}
