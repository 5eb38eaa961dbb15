//! The write-ahead log, for tasks.

use std::io;
use std::ops::Deref;
use std::path::Path;

use super::fs::ask;
use super::with_cx;
use crate::log::{self, LogOptions, Position, Records};

/// A [write-ahead log](crate::log) with futures in place of callbacks. Clones are the same log, so
/// the tasks of a loop can share it, and their records share syncs.
///
/// ```
/// # use twinloop::task::{self, Log};
/// # use twinloop::log::LogOptions;
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path().to_owned();
/// task::block_on(async {
///     let log = Log::open(folder, LogOptions::new(), |_position, _record| Ok(())).await?;
///     let position = log.append("hello").await?;
///     log.durable(position).await
/// })??;
/// # Ok::<(), twinloop::Error>(())
/// ```
///
/// Each method is described by the one of the same name on [`log::Log`], which this dereferences to.
/// If the log fails, the loop stops with that error.
#[derive(Clone, Debug)]
pub struct Log(log::Log);

impl Log {
    /// Opens the log in `folder`, creating it if need be, and calls `replay` with each record,
    /// oldest first.
    pub async fn open(
        folder: impl AsRef<Path>,
        options: LogOptions,
        replay: impl FnMut(Position, &[u8]) -> io::Result<()> + 'static,
    ) -> io::Result<Self> {
        let folder = folder.as_ref();
        ask(|cx, answer| {
            log::Log::open_in_background(cx, folder, options, replay, answer.callback())
        })
        .await
        .map(Self)
    }

    /// Waits until the log has room, adds a record, and returns its position. If the future is
    /// dropped before it ends, nothing has been added.
    pub async fn append(&self, record: impl AsRef<[u8]>) -> io::Result<Position> {
        while !self.has_room() {
            self.durable(self.end()).await?;
        }
        with_cx(|cx| self.0.append(cx, record))
    }

    /// Waits until `position` is durable.
    pub async fn durable(&self, position: Position) -> io::Result<()> {
        if self.is_durable(position) {
            return Ok(());
        }
        ask(|cx, answer| {
            self.0.when_durable(cx, position, |tasks, cx| answer.callback()(tasks, cx, Ok(())))
        })
        .await
    }

    /// Reads the records at and after `from`, until they come to `max_bytes` or there are no more.
    pub async fn read(&self, from: Position, max_bytes: usize) -> io::Result<Records> {
        ask(|cx, answer| self.0.read(cx, from, max_bytes, answer.callback())).await
    }

    /// Durably drops the records before `position`. Once begun, it goes on if the future is dropped.
    pub async fn drop_before(&self, position: Position) -> io::Result<()> {
        ask(|cx, answer| self.0.drop_before(cx, position, answer.callback())).await
    }

    /// Durably cuts off the record at `position` and all after it. Once begun, it goes on if the
    /// future is dropped.
    pub async fn cut_from(&self, position: Position) -> io::Result<()> {
        ask(|cx, answer| self.0.cut_from(cx, position, answer.callback())).await
    }
}

impl From<log::Log> for Log {
    fn from(log: log::Log) -> Self {
        Self(log)
    }
}

impl Deref for Log {
    type Target = log::Log;

    fn deref(&self) -> &log::Log {
        &self.0
    }
}
