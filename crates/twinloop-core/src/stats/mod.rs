mod histogram;

pub use self::histogram::Histogram;

/// How many connections have closed for each [reason](crate::CloseReason).
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Closes(pub(crate) [u64; 32]);

/// One loop's counters. All but the first two count from the loop's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Connections that are open, dialling or closing now.
    pub connections: usize,
    /// Bytes of buffer that those connections hold now.
    pub buffered: usize,
    /// Turns of the loop.
    pub turns: u64,
    /// Clients accepted and given to a handler.
    pub accepted: u64,
    /// Clients turned away at the connection limit.
    pub refused: u64,
    /// Times that accepting failed or was paused, usually for lack of descriptors.
    pub accept_errors: u64,
    /// Dials that connected.
    pub dialled: u64,
    /// Dials that did not connect.
    pub dials_failed: u64,
    /// Connections that have closed, or have been detached.
    pub closed: u64,
    /// Connections that have left for another loop or process.
    pub detached: u64,
    /// Connections that have come from another loop or process.
    pub attached: u64,
    /// Reads that brought bytes.
    pub reads: u64,
    /// Sends.
    pub sends: u64,
    /// Bytes read.
    pub bytes_read: u64,
    /// Bytes handed to the kernel.
    pub bytes_written: u64,
    /// Bytes that relays moved by splice, without copying them.
    pub bytes_spliced: u64,
    /// Panics in connections' callbacks.
    pub panics: u64,
    /// The same connections as in `closed`, by reason.
    pub closes: Closes,
    /// How long each turn worked. The histograms are empty until
    /// [`measure_times`](crate::Loop::measure_times) is called.
    pub turn_time: Histogram,
    /// How long the before-sleep hooks took, in the turns that had output waiting for them.
    pub hook_time: Histogram,
    /// How long each sync or durable write of a [file](crate::file) took, a log's among them.
    pub sync_time: Histogram,
}
