//! One kernel timer for a distant deadline, on both engines.
//!
//! A loop nearly always has such a deadline, and sleeps many times before it. A wait with a timeout
//! starts and cancels a timer each time, which is a few percent of the cost of a lone message.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

/// The timeouts that are worth it, and that the kernel takes.
const FAR: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(1 << 30);

/// Setting the timer takes a system call, so this many waits must have had the deadline before.
const WAITS_BEFORE_SETTING: u8 = 4;

/// A deadline is worked out from each wait's timeout, so it comes out a little different each time.
const TOLERANCE: Duration = Duration::from_micros(50);

#[derive(Clone, Copy)]
enum State {
    Off,
    /// So many waits have had this deadline.
    Counting(Instant, u8),
    Set(Instant),
}

/// The engine polls its descriptor, edge-triggered, and need do nothing when it is reported.
pub(crate) struct FarTimer {
    descriptor: OwnedFd,
    state: State,
}

impl FarTimer {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Ok(Self {
            descriptor: timerfd_create(TimerfdClockId::Monotonic, flags)?,
            state: State::Off,
        })
    }

    /// The timeout that a wait needs, which is none if the timer will end it in time.
    #[inline]
    pub fn take_over(&mut self, timeout: Option<Duration>) -> io::Result<Option<Duration>> {
        match (timeout, self.state) {
            (Some(Duration::ZERO), _) | (None, State::Off) => Ok(timeout),
            _ => self.before_sleep(timeout),
        }
    }

    fn before_sleep(&mut self, timeout: Option<Duration>) -> io::Result<Option<Duration>> {
        let now = Instant::now();
        let deadline = timeout.and_then(|timeout| now.checked_add(timeout));
        let is_deadline =
            |at: Instant| deadline.is_some_and(|it| it < at + TOLERANCE && at < it + TOLERANCE);
        if let State::Set(at) = self.state
            && now < at
        {
            if is_deadline(at) {
                return Ok(None);
            }
            if deadline.is_some_and(|deadline| deadline < at) {
                return Ok(timeout);
            }
            // Nothing is due then any more, and an idle loop must not be woken.
            self.set(Duration::ZERO)?;
        }
        let far = timeout.filter(|timeout| FAR.contains(timeout));
        self.state = match (self.state, far) {
            (_, None) => State::Off,
            (State::Counting(at, WAITS_BEFORE_SETTING), Some(delay)) if is_deadline(at) => {
                self.set(delay)?;
                self.state = State::Set(now + delay);
                return Ok(None);
            }
            (State::Counting(at, waits), _) if is_deadline(at) => State::Counting(at, waits + 1),
            (_, Some(delay)) => State::Counting(now + delay, 1),
        };
        Ok(timeout)
    }

    /// A delay of zero turns it off.
    fn set(&self, delay: Duration) -> io::Result<()> {
        let it_value = Timespec::try_from(delay).map_err(io::Error::other)?;
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.descriptor, TimerfdTimerFlags::empty(), &setting)?;
        Ok(())
    }
}

impl AsFd for FarTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
