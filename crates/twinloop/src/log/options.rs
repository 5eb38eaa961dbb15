/// The settings of a [`Log`](super::Log). They may differ from one start to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct LogOptions {
    pub(super) segment_size: u64,
    pub(super) high_watermark: u64,
    pub(super) max_unsynced: u64,
}

impl Default for LogOptions {
    fn default() -> Self {
        Self { segment_size: 64 << 20, high_watermark: 8 << 20, max_unsynced: 256 << 20 }
    }
}

impl LogOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size in bytes at which a file is full and the next begins. Dropping old records frees
    /// space a file at a time. 64 MiB by default.
    pub fn segment_size(self, bytes: u64) -> Self {
        Self { segment_size: bytes, ..self }
    }

    /// How many bytes may wait for the disk before [`hold_until`](super::Log::hold_until) and
    /// [`throttle`](super::Log::throttle) pause their connections. 8 MiB by default.
    pub fn high_watermark(self, bytes: u64) -> Self {
        Self { high_watermark: bytes, ..self }
    }

    /// How many bytes may wait for the disk before an append is refused. The limit is checked
    /// before each append, so a single record may be larger. 256 MiB by default.
    pub fn max_unsynced(self, bytes: u64) -> Self {
        Self { max_unsynced: bytes, ..self }
    }
}
