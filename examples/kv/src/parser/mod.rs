//! Commands out of bytes: RESP2 arrays, read in place, and inline commands.

mod inline;
#[cfg(test)]
mod tests;

use std::ops::Range;

use smallvec::SmallVec;
use twinloop::Input;

use crate::reply::Error;

/// The most bytes in one argument.
pub const MAX_BULK: usize = 512 << 20;
/// The most bytes in an inline command, or in a line that gives a length.
const MAX_LINE: usize = 64 << 10;
/// The most arguments. Memory is taken as they arrive, never on a client's word.
const MAX_ARGS: i64 = i32::MAX as i64;

/// A command's name and arguments. It is never empty.
pub type Args<'a> = [&'a [u8]];
pub type ArgsBuf<'a> = SmallVec<[&'a [u8]; 8]>;

/// One connection's parser. It keeps its place in an unfinished command, so no byte is read twice.
#[derive(Default)]
pub struct Parser {
    /// Where the arguments so far are: in the input, or in `unquoted` for an inline command.
    spans: Vec<Range<usize>>,
    unquoted: Vec<u8>,
    /// How many arguments are still to come.
    missing: usize,
    /// Where the next line starts, which may be past the bytes that have arrived.
    at: usize,
    /// How much of that line is known to hold no line end.
    searched: usize,
}

impl Parser {
    /// Consumes the next command, if all of it has arrived. After an error the stream is lost.
    pub fn next<'p, 'i: 'p>(
        &'p mut self,
        input: &mut Input<'i>,
    ) -> Result<Option<ArgsBuf<'p>>, Error> {
        loop {
            if let Some(args) = self.next_in_place(input)? {
                return Ok(Some(ArgsBuf::from_slice(&args)));
            }
            if matches!(input.first(), None | Some(b'*')) {
                return Ok(None);
            }
            let Some(len) = self.inline(input)? else { return Ok(None) };
            input.consume(len);
            if !self.spans.is_empty() {
                return Ok(Some(self.args_in(&self.unquoted)));
            }
        }
    }

    /// Like [`next`](Self::next), but stops at an inline command. The result borrows only the
    /// input, so several can be held at once.
    #[inline]
    pub fn next_in_place<'i>(
        &mut self,
        input: &mut Input<'i>,
    ) -> Result<Option<ArgsBuf<'i>>, Error> {
        while input.first() == Some(&b'*') {
            let Some(bytes) = self.array(input)?.and_then(|len| input.take(len)) else {
                input.need(self.at);
                break;
            };
            self.at = 0;
            if !self.spans.is_empty() {
                return Ok(Some(self.args_in(bytes)));
            }
        }
        Ok(None)
    }

    #[inline]
    fn args_in<'a>(&self, bytes: &'a [u8]) -> ArgsBuf<'a> {
        self.spans.iter().map(|span| &bytes[span.clone()]).collect()
    }

    /// Gives back the memory that an unusually large command took.
    pub fn trim(&mut self) {
        if self.at == 0 {
            self.spans.clear();
            self.spans.shrink_to(64);
            self.unquoted.clear();
            self.unquoted.shrink_to(1024);
        }
    }

    /// Returns the length of the array, once its last argument's is known.
    #[inline]
    fn array(&mut self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        if self.at == 0 {
            self.spans.clear();
            let Some(line) = self.line(bytes, "too big mbulk count string")? else {
                return Ok(None);
            };
            let count = integer(&line[1..]).filter(|count| *count <= MAX_ARGS);
            self.missing = count.ok_or_else(|| bad("invalid multibulk length"))?.max(0) as usize;
        }
        while self.missing > 0 {
            let Some(line) = self.line(bytes, "too big bulk count string")? else {
                return Ok(None);
            };
            let [b'$', digits @ ..] = line else {
                return Err(bad(
                    [b"expected '$', got '", line.get(..1).unwrap_or(b" "), b"'"].concat()
                ));
            };
            let len = integer(digits).filter(|len| (0..=MAX_BULK as i64).contains(len));
            let end = self.at + len.ok_or_else(|| bad("invalid bulk length"))? as usize;
            self.spans.push(self.at..end);
            // Like Redis, it skips the CRLF unseen.
            self.at = end + 2;
            self.missing -= 1;
        }
        Ok(Some(self.at))
    }

    /// Passes the next line, if it has arrived, and returns it without its CRLF.
    #[inline(always)]
    fn line<'a>(&mut self, bytes: &'a [u8], too_big: &str) -> Result<Option<&'a [u8]>, Error> {
        let rest = bytes.get(self.at..).unwrap_or_default();
        // These lines are a few bytes long: too short for memchr to pay.
        let mut len = self.searched;
        while len < rest.len() && rest[len] != b'\r' {
            len += 1;
        }
        if len > MAX_LINE {
            return Err(bad(too_big));
        }
        if len + 2 > rest.len() {
            self.searched = len;
            return Ok(None);
        }
        (self.at, self.searched) = (self.at + len + 2, 0);
        Ok(Some(&rest[..len]))
    }

    /// Returns the length of the inline command, if all of it has arrived.
    fn inline(&mut self, bytes: &[u8]) -> Result<Option<usize>, Error> {
        let end = memchr::memchr(b'\n', &bytes[self.searched..]).map(|at| self.searched + at);
        if end.unwrap_or(bytes.len()) > MAX_LINE {
            return Err(bad("too big inline request"));
        }
        let Some(end) = end else {
            self.searched = bytes.len();
            return Ok(None);
        };
        self.searched = 0;
        self.spans.clear();
        self.unquoted.clear();
        inline::split(&bytes[..end], &mut self.unquoted, &mut self.spans)
            .ok_or_else(|| bad("unbalanced quotes in request"))?;
        Ok(Some(end + 1))
    }
}

#[cold]
fn bad(what: impl AsRef<[u8]>) -> Error {
    Error::of(&[b"ERR Protocol error: ", what.as_ref()])
}

/// Reads an integer as strictly as Redis does: no plus sign, leading zero or space.
#[inline]
pub fn integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        [digit @ b'0'..=b'9'] => return Some((digit - b'0').into()),
        [b'1'..=b'9', ..] => (1, text),
        [b'-', b'1'..=b'9', ..] => (-1, &text[1..]),
        _ => return None,
    };
    digits.iter().try_fold(0_i64, |sum, digit| {
        sum.checked_mul(10)?.checked_add(sign * i64::from(char::from(*digit).to_digit(10)?))
    })
}
