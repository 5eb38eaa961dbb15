mod rate;

use std::time::Duration;

pub(crate) use self::rate::Account;
pub use self::rate::Rate;

/// The stall timeout when none is set, and the one for a relay or a dial whose peer still answers.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const PATIENT_STALL_TIMEOUT: Duration = Duration::from_secs(600);

/// What one connection may hold and how long it may wait.
///
/// Set them for a whole loop on the [`Builder`](crate::Builder), for a listener or a dial in its
/// options, or for one connection with [`ConnView::set_limits`](crate::ConnView::set_limits).
/// Each of those replaces all the limits. To change one and keep the rest, use
/// [`Builder::adjust_limits`](crate::Builder::adjust_limits) or
/// [`ConnView::adjust_limits`](crate::ConnView::adjust_limits), or start from
/// [`Cx::limits`](crate::Cx::limits).
///
/// ```
/// # use std::time::Duration;
/// let subscriber = twinloop::Limits::new()
///     .backpressure(false)
///     .max_output(32 << 20)
///     .soft_output(8 << 20, Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Limits {
    pub(crate) low_watermark: usize,
    pub(crate) high_watermark: usize,
    pub(crate) backpressure: bool,
    pub(crate) max_output: usize,
    pub(crate) soft_output: usize,
    pub(crate) soft_output_time: Duration,
    /// The backlog up to which a write needs no checks: the least of the three limits on it.
    pub(crate) calm_output: usize,
    pub(crate) max_input: usize,
    pub(crate) max_reserved: usize,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) stall_timeout: Option<Duration>,
    pub(crate) read_rate: Option<Rate>,
    pub(crate) write_rate: Option<Rate>,
    pub(crate) linger: Duration,
    pub(crate) handshake_timeout: Duration,
    pub(crate) half_closed_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            low_watermark: 64 << 10,
            high_watermark: 256 << 10,
            backpressure: true,
            max_output: 64 << 20,
            soft_output: usize::MAX,
            soft_output_time: Duration::MAX,
            calm_output: 256 << 10,
            max_input: 64 << 20,
            max_reserved: 1024,
            idle_timeout: None,
            stall_timeout: None,
            read_rate: None,
            write_rate: None,
            linger: Duration::from_secs(5),
            handshake_timeout: Duration::from_secs(10),
            half_closed_timeout: Duration::from_secs(300),
        }
    }
}

impl Limits {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets when backpressure starts and ends. With more than `high` bytes of output queued, the
    /// loop stops reading the connections that produce that output, until only `low` bytes remain.
    /// Those are the connections [linked](crate::Cx::link) to this one, and this one itself if it
    /// was not dialled and has no link. The defaults are 64 KiB and 256 KiB. A `low` above `high`
    /// is taken as `high`.
    pub fn watermarks(self, low: usize, high: usize) -> Self {
        Self { low_watermark: low.min(high), high_watermark: high, ..self }.with_calm_output()
    }

    /// Whether output above the high [watermark](Self::watermarks) stops reading, as it does by
    /// default.
    ///
    /// Without it, the output is bounded only by the limits that reset the connection, such as
    /// [`max_output`](Self::max_output). That suits subscribers, and clients that write all their
    /// requests before they read.
    pub fn backpressure(self, backpressure: bool) -> Self {
        Self { backpressure, ..self }
    }

    /// Resets the connection if more than `bytes` are already queued when it is written to. A
    /// single reply may therefore be larger than this. The default is 64 MiB.
    pub fn max_output(self, bytes: usize) -> Self {
        Self { max_output: bytes, ..self }.with_calm_output()
    }

    /// Resets a connection that has had more than `bytes` queued for all of `time`. Off by default.
    pub fn soft_output(self, bytes: usize, time: Duration) -> Self {
        Self { soft_output: bytes, soft_output_time: time, ..self }.with_calm_output()
    }

    /// Ends a connection whose handler leaves more than `bytes` of input unconsumed, or
    /// [needs](crate::Input::need) more than that. The peer gets the earlier replies, and then a
    /// reset. The default is 64 MiB.
    pub fn max_input(self, bytes: usize) -> Self {
        Self { max_input: bytes, ..self }
    }

    /// With this many [reserved](crate::Cx::reserve) replies due, the connection is not ready until
    /// no more than half as many are due. The default is 1,024.
    pub fn max_reserved(self, replies: usize) -> Self {
        Self { max_reserved: replies, ..self }
    }

    /// Closes a connection that has neither received nor sent for this long. A connection is not
    /// idle while it is paused or held, or has output under way or offloaded results due. If it is
    /// relayed or has unconsumed input, it ends in a reset instead of FIN. Off by default.
    pub fn idle_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { idle_timeout: timeout.into(), ..self }
    }

    /// Resets a connection whose peer has acknowledged none of its waiting output for this long.
    /// The loop checks four times in each such period.
    ///
    /// The default is 60 s, but 10 minutes for a relayed or dialled connection whose peer has
    /// stopped reading but still answers TCP's probes. A timeout that is set here applies to those
    /// too.
    pub fn stall_timeout(self, stall_timeout: Duration) -> Self {
        Self { stall_timeout: Some(stall_timeout), ..self }
    }

    /// How long a close waits for the peer's end of input, once the peer has acknowledged
    /// everything. The default is 5 s.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }

    /// The time for a [transform](crate::Cx::set_transform)'s handshake. The default is 10 s.
    pub fn handshake_timeout(self, handshake_timeout: Duration) -> Self {
        Self { handshake_timeout, ..self }
    }

    /// Ends a [relay](crate::Cx::relay) in which this connection has finished sending, and has
    /// been sent nothing for this long. The default is 300 s.
    pub fn half_closed_timeout(self, half_closed_timeout: Duration) -> Self {
        Self { half_closed_timeout, ..self }
    }

    /// Limits how fast input is taken, which pushes back on the peer. Off by default.
    ///
    /// Each read, of up to 96 KiB by default, is kept back whole until the rate allows it. So at a
    /// low rate, bulk input comes in steps.
    pub fn read_rate(self, rate: impl Into<Option<Rate>>) -> Self {
        Self { read_rate: rate.into(), ..self }
    }

    /// Limits how fast output is sent. What waits counts towards the watermarks and the limits on
    /// output, but not towards the stall timeout. Off by default.
    ///
    /// Under a transform, both rates count plain bytes. A relay with either does not splice.
    pub fn write_rate(self, rate: impl Into<Option<Rate>>) -> Self {
        Self { write_rate: rate.into(), ..self }
    }

    /// The stall timeout, for a peer that deserves patience or for any other.
    pub(crate) fn stall_time(&self, patient: bool) -> Duration {
        self.stall_timeout.unwrap_or(if patient { PATIENT_STALL_TIMEOUT } else { STALL_TIMEOUT })
    }

    fn with_calm_output(self) -> Self {
        Self { calm_output: self.high_watermark.min(self.soft_output).min(self.max_output), ..self }
    }
}

/// Reading the limits back.
impl Limits {
    /// The low and the high [`watermarks`](Self::watermarks).
    pub fn get_watermarks(&self) -> (usize, usize) {
        (self.low_watermark, self.high_watermark)
    }

    /// The setting of [`backpressure`](Self::backpressure).
    pub fn get_backpressure(&self) -> bool {
        self.backpressure
    }

    /// The bytes of [`max_output`](Self::max_output).
    pub fn get_max_output(&self) -> usize {
        self.max_output
    }

    /// If it is set, the bytes and the time of [`soft_output`](Self::soft_output).
    pub fn get_soft_output(&self) -> Option<(usize, Duration)> {
        (self.soft_output < usize::MAX).then_some((self.soft_output, self.soft_output_time))
    }

    /// The bytes of [`max_input`](Self::max_input).
    pub fn get_max_input(&self) -> usize {
        self.max_input
    }

    /// The replies of [`max_reserved`](Self::max_reserved).
    pub fn get_max_reserved(&self) -> usize {
        self.max_reserved
    }

    /// If it is set, the [`idle_timeout`](Self::idle_timeout).
    pub fn get_idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout
    }

    /// Unless the defaults apply, the [`stall_timeout`](Self::stall_timeout).
    pub fn get_stall_timeout(&self) -> Option<Duration> {
        self.stall_timeout
    }

    /// If it is set, the [`read_rate`](Self::read_rate).
    pub fn get_read_rate(&self) -> Option<&Rate> {
        self.read_rate.as_ref()
    }

    /// If it is set, the [`write_rate`](Self::write_rate).
    pub fn get_write_rate(&self) -> Option<&Rate> {
        self.write_rate.as_ref()
    }

    /// The time to [`linger`](Self::linger).
    pub fn get_linger(&self) -> Duration {
        self.linger
    }

    /// The [`handshake_timeout`](Self::handshake_timeout).
    pub fn get_handshake_timeout(&self) -> Duration {
        self.handshake_timeout
    }

    /// The [`half_closed_timeout`](Self::half_closed_timeout).
    pub fn get_half_closed_timeout(&self) -> Duration {
        self.half_closed_timeout
    }
}
