use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;

/// One piece of a [`Batch`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Part {
    /// Bytes that only this batch holds.
    Owned(Vec<u8>),
    /// Bytes that other batches may hold too.
    Shared(Bytes),
    /// A range of a buffer that input was read into.
    Window(Arc<Vec<u8>>, Range<usize>),
}

impl Deref for Part {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Shared(bytes) => bytes,
            Self::Window(buffer, range) => &buffer[range.clone()],
        }
    }
}

/// Output on its way to a socket: `parts`, then `tail`.
///
/// An engine only reads a batch, through [`slices`](Self::slices), and hands it back unchanged.
#[derive(Debug, Default)]
pub struct Batch {
    /// The finished pieces, oldest first.
    pub parts: VecDeque<Part>,
    /// The newest bytes, where small writes are gathered.
    pub tail: Vec<u8>,
    /// How many bytes at the front have been sent already.
    pub skip: usize,
    /// The most bytes to send.
    pub limit: usize,
}

impl Batch {
    /// The most slices that one send takes.
    pub const MAX_SLICES: usize = 256;

    /// The bytes to send, in order, as at most [`MAX_SLICES`](Self::MAX_SLICES) non-empty slices.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let pieces = self.parts.iter().map(|part| &**part).chain([&self.tail[..]]);
        pieces
            .scan((self.skip, self.limit), |(skip, left), piece| {
                let start = piece.len().min(*skip);
                let len = (piece.len() - start).min(*left);
                *skip -= start;
                (*left > 0).then(|| {
                    *left -= len;
                    &piece[start..start + len]
                })
            })
            .filter(|slice| !slice.is_empty())
            .take(Self::MAX_SLICES)
    }

    /// The bytes to send, if they are in one piece: the usual case, which needs no gathering.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        let only = match self.parts.front() {
            None => &self.tail[..],
            Some(part) if self.parts.len() == 1 && self.tail.is_empty() => part,
            Some(_) => return None,
        };
        let rest = only.get(self.skip..)?;
        Some(&rest[..rest.len().min(self.limit)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_are_the_window_between_skip_and_limit() {
        let parts = [Part::Owned(b"abc".into()), Part::Owned(vec![]), Part::Shared("de".into())];
        let mut batch = Batch { parts: parts.into(), tail: b"fgh".into(), skip: 0, limit: 0 };
        for skip in 0..10 {
            for limit in 0..10 {
                (batch.skip, batch.limit) = (skip, limit);
                let expected: Vec<u8> = "abcdefgh".bytes().skip(skip).take(limit).collect();
                assert_eq!(batch.slices().collect::<Vec<_>>().concat(), expected);
                assert!(batch.slices().all(|slice| !slice.is_empty()));
            }
        }
    }
}
