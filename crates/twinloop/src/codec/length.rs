use std::io;

use bytes::{Buf, BufMut};

use super::{DEFAULT_MAX_LEN, Decode, Encode, too_long};
use crate::{ConnId, Cx, Input};

/// Messages that each begin with a length prefix. The length does not include the prefix.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct LengthPrefixed {
    width: usize,
    little_endian: bool,
    max_len: usize,
}

impl Default for LengthPrefixed {
    fn default() -> Self {
        Self::new()
    }
}

impl LengthPrefixed {
    /// Four bytes of length, big-endian, and messages of up to 1 MiB.
    pub const fn new() -> Self {
        Self { width: 4, little_endian: false, max_len: DEFAULT_MAX_LEN }
    }

    /// How many bytes the length has.
    ///
    /// # Panics
    ///
    /// Unless it is from 1 to 8.
    #[track_caller]
    pub const fn width(self, width: usize) -> Self {
        assert!(matches!(width, 1..=8), "a length prefix has from 1 to 8 bytes");
        Self { width, ..self }
    }

    /// Puts the length's low byte first.
    pub const fn little_endian(self) -> Self {
        Self { little_endian: true, ..self }
    }

    /// The most bytes in a message. A longer one is refused as soon as its prefix arrives. The
    /// connection's [input limit](crate::Limits::max_input) applies too.
    pub const fn max_len(self, max_len: usize) -> Self {
        Self { max_len, ..self }
    }

    fn check(&self, len: u64) -> io::Result<usize> {
        let limit = (u64::MAX >> (64 - 8 * self.width)).min(self.max_len as u64);
        if len <= limit { Ok(len as usize) } else { Err(too_long("message", limit as usize)) }
    }
}

impl Decode for LengthPrefixed {
    type Message<'a> = &'a [u8];

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> io::Result<Option<&'a [u8]>> {
        let (width, mut prefix) = (self.width, input.bytes());
        let len = if self.little_endian {
            prefix.try_get_uint_le(width)
        } else {
            prefix.try_get_uint(width)
        };
        let Ok(len) = len else { return Ok(None) };
        Ok(input.take(self.check(len)?.saturating_add(width)).map(|frame| &frame[width..]))
    }
}

impl<M: AsRef<[u8]>> Encode<M> for LengthPrefixed {
    fn send(&mut self, cx: &mut Cx, conn: ConnId, message: M) -> io::Result<bool> {
        let len = self.check(message.as_ref().len() as u64)? as u64;
        let prefix = &mut [0; 8][..self.width];
        match self.little_endian {
            true => { &mut *prefix }.put_uint_le(len, self.width),
            false => { &mut *prefix }.put_uint(len, self.width),
        }
        Ok(cx.write_vectored(conn, &[prefix, message.as_ref()]))
    }
}
