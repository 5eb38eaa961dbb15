//! The bytes that are sent. They follow from the position alone, so nothing is stored to check them.

use anyhow::{Context, Result, bail};

/// The most that one read or write moves. The pattern stays small enough for the cache.
pub const CHUNK_BYTES: usize = 256 * 1024;

/// An endless run of random printable lines of one length.
pub struct Pattern {
    /// One period and a chunk more, so that a chunk from any position is contiguous.
    bytes: Vec<u8>,
    period: usize,
    line_bytes: usize,
}

impl Pattern {
    pub fn new(line_bytes: usize) -> Self {
        // An odd count keeps the period out of step with any server's power-of-two buffers.
        let period = ((CHUNK_BYTES / line_bytes + 2) | 1) * line_bytes;
        let mut rng = fastrand::Rng::with_seed(0);
        let mut bytes: Vec<u8> = (1..=period)
            .map(|count| if count % line_bytes == 0 { b'\n' } else { rng.u8(b'!'..=b'~') })
            .collect();
        bytes.extend_from_within(..CHUNK_BYTES);
        Self { bytes, period, line_bytes }
    }

    /// The same, but each line begins with the length of its rest, in four big-endian bytes.
    pub fn framed(frame_bytes: usize) -> Result<Self> {
        let rest = frame_bytes.checked_sub(4).context("a frame has at least 4 bytes")?;
        let (mut this, prefix) = (Self::new(frame_bytes), u32::try_from(rest)?.to_be_bytes());
        for frame in this.bytes.chunks_mut(frame_bytes) {
            let len = frame.len().min(prefix.len());
            frame[..len].copy_from_slice(&prefix[..len]);
        }
        Ok(this)
    }

    /// Where a stream starts. Streams differ, so bytes sent to the wrong connection are caught.
    pub fn origin(&self, stream: usize) -> u64 {
        stream as u64 * self.line_bytes as u64
    }

    /// Up to `len` bytes from `position`, and at most a chunk.
    pub fn chunk(&self, position: u64, len: u64) -> &[u8] {
        let start = (position % self.period as u64) as usize;
        &self.bytes[start..][..len.min(CHUNK_BYTES as u64) as usize]
    }

    /// Checks at most a chunk, read at `offset` of the stream that starts at `origin`.
    pub fn check(&self, origin: u64, offset: u64, read: &[u8]) -> Result<()> {
        let sent = self.chunk(origin + offset, read.len() as u64);
        if read == sent {
            return Ok(());
        }
        let at = read.iter().zip(sent).take_while(|(read, sent)| read == sent).count();
        bail!("byte {} is corrupt: {:#04x}, not {:#04x}", offset + at as u64, read[at], sent[at])
    }
}
