use std::io;
use std::ops::Deref;

use super::{DEFAULT_MAX_LEN, Decode, Encode, too_long};
use crate::{ConnId, Cx, Input};

/// Lines that end in `\n` or `\r\n`. The last line of the input needs no ending.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Lines {
    max_len: usize,
    ending: &'static str,
}

/// One line. It dereferences to its bytes without the ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Line<'a>(&'a [u8]);

impl<'a> Line<'a> {
    /// The line without its ending.
    #[inline]
    pub fn content(self) -> &'a [u8] {
        match self.0 {
            [content @ .., b'\r', b'\n'] | [content @ .., b'\n'] | content => content,
        }
    }

    /// The line as it came, with its ending.
    #[inline]
    pub fn raw(self) -> &'a [u8] {
        self.0
    }
}

impl Deref for Line<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.content()
    }
}

impl<T: AsRef<[u8]> + ?Sized> PartialEq<&T> for Line<'_> {
    fn eq(&self, content: &&T) -> bool {
        self.content() == content.as_ref()
    }
}

impl Default for Lines {
    fn default() -> Self {
        Self::new()
    }
}

impl Lines {
    /// Lines of up to 1 MiB, sent with `\n`.
    pub const fn new() -> Self {
        Self { max_len: DEFAULT_MAX_LEN, ending: "\n" }
    }

    /// The most bytes in a line that is received, not counting its ending. The connection's
    /// [input limit](crate::Limits::max_input) applies too.
    pub const fn max_len(self, max_len: usize) -> Self {
        Self { max_len, ..self }
    }

    /// Sends lines with `\r\n`.
    pub const fn crlf(self) -> Self {
        Self { ending: "\r\n", ..self }
    }

    #[inline]
    fn checked<'a>(&self, line: Line<'a>) -> io::Result<Option<Line<'a>>> {
        match line.0.len() <= self.max_len || line.len() <= self.max_len {
            true => Ok(Some(line)),
            false => Err(too_long("line", self.max_len)),
        }
    }
}

impl Decode for Lines {
    type Message<'a> = Line<'a>;

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>) -> io::Result<Option<Line<'a>>> {
        match input.take_until(b'\n') {
            Some(line) => self.checked(Line(line)),
            None => {
                let so_far = input.bytes();
                self.checked(Line(so_far.strip_suffix(b"\r").unwrap_or(so_far))).map(|_| None)
            }
        }
    }

    fn decode_end<'a>(&mut self, input: &mut Input<'a>) -> io::Result<Option<Line<'a>>> {
        match self.decode(input)? {
            None if !input.is_empty() => self.checked(Line(input.consume_all())),
            line => Ok(line),
        }
    }
}

impl<M: AsRef<[u8]>> Encode<M> for Lines {
    /// A message with a newline in it is an error, as the peer would read it as two.
    fn send(&mut self, cx: &mut Cx, conn: ConnId, message: M) -> io::Result<bool> {
        if memchr::memchr(b'\n', message.as_ref()).is_some() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "a line cannot contain a newline",
            ));
        }
        Ok(cx.write_vectored(conn, &[message.as_ref(), self.ending.as_bytes()]))
    }
}
