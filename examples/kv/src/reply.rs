//! Replies, and their encoding in RESP2.

use std::fmt;

use twinloop::{ConnId, Cx};

use crate::db::Blob;

/// A reply, which can borrow from the database so that a value is copied only to the client.
pub enum Reply<'a> {
    /// The command has sent its own replies, or will later.
    Nothing,
    /// A constant, already encoded.
    Fixed(&'static str),
    Integer(i64),
    Bulk(&'a [u8]),
    Owned(Blob),
    Array(Vec<Reply<'a>>),
}

pub const OK: Reply = Reply::Fixed("+OK\r\n");
pub const NIL: Reply = Reply::Fixed("$-1\r\n");
pub const NIL_ARRAY: Reply = Reply::Fixed("*-1\r\n");

pub type Outcome<'a> = Result<Reply<'a>, Error>;

impl Reply<'_> {
    pub fn owned(bytes: impl AsRef<[u8]>) -> Self {
        Self::Owned(Blob::from_slice(bytes.as_ref()))
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(count as i64)
    }

    /// Queues the reply, and tells whether the connection took it.
    #[inline]
    pub fn send(&self, cx: &mut Cx, conn: ConnId) -> bool {
        match self {
            Self::Nothing => true,
            Self::Fixed(text) => cx.write(conn, text),
            Self::Integer(n) => cx.write_with(conn, |out| header(b':', *n, |b| _ = out.put(b))),
            Self::Bulk(bytes) => cx.write_with(conn, |out| bulk(bytes, |b| _ = out.put(b))),
            Self::Owned(bytes) => Reply::Bulk(bytes).send(cx, conn),
            // One write for each item, so that the output limit can stop a huge array early.
            Self::Array(items) => {
                begin_array(cx, conn, items.len()) && items.iter().all(|item| item.send(cx, conn))
            }
        }
    }
}

/// Queues a reply or an error.
#[inline]
pub fn send(cx: &mut Cx, conn: ConnId, outcome: Outcome) {
    match outcome {
        Ok(reply) => reply.send(cx, conn),
        Err(Error(text)) => cx.write_with(conn, |out| _ = out.put("-").put(text).put("\r\n")),
    };
}

pub fn begin_array(cx: &mut Cx, conn: ConnId, len: usize) -> bool {
    cx.write_with(conn, |out| header(b'*', len as i64, |b| _ = out.put(b)))
}

pub fn send_strings(cx: &mut Cx, conn: ConnId, items: &[&[u8]]) -> bool {
    cx.write_with(conn, |out| strings(items, |b| _ = out.put(b)))
}

/// Encodes an array of strings, which is the form of a command and of a published message.
pub fn strings(items: &[&[u8]], mut put: impl FnMut(&[u8])) {
    header(b'*', items.len() as i64, &mut put);
    items.iter().for_each(|item| bulk(item, &mut put));
}

#[inline]
fn bulk(bytes: &[u8], mut put: impl FnMut(&[u8])) {
    header(b'$', bytes.len() as i64, &mut put);
    put(bytes);
    put(b"\r\n");
}

#[inline]
fn header(kind: u8, number: i64, mut put: impl FnMut(&[u8])) {
    put(&[kind]);
    put(itoa::Buffer::new().format(number).as_bytes());
    put(b"\r\n");
}

/// The text of an error reply, with its code.
#[derive(Debug, PartialEq)]
pub struct Error(Vec<u8>);

impl Error {
    /// Joins the parts. Some come from a client, so line breaks become spaces.
    #[cold]
    pub fn of(parts: &[&[u8]]) -> Self {
        let on_one_line = |byte| if byte == b'\r' || byte == b'\n' { b' ' } else { byte };
        Self(parts.concat().into_iter().map(on_one_line).collect())
    }

    /// An error with the usual code, `ERR`.
    pub fn new(message: impl AsRef<[u8]>) -> Self {
        Self::of(&[b"ERR ", message.as_ref()])
    }

    /// The text after the code.
    pub fn message(&self) -> &[u8] {
        self.0.splitn(2, |byte| *byte == b' ').last().unwrap_or_default()
    }

    pub fn syntax() -> Self {
        Self::new("syntax error")
    }

    pub fn wrong_type() -> Self {
        Self::of(&[b"WRONGTYPE Operation against a key holding the wrong kind of value"])
    }

    pub fn arity(command: &str) -> Self {
        Self::new(format!("wrong number of arguments for '{command}' command"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(self.message()).escape_debug().fmt(f)
    }
}

impl std::error::Error for Error {}
