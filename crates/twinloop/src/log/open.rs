//! The ways to open a log.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::format::LogId;
use super::state::State;
use super::{Log, LogOptions, Position, history, recovery, steps, writer};
use crate::file::Request;
use crate::{Cx, Handler};

impl Log {
    /// Opens the log in `folder`, and calls `replay` with each record, oldest first. It creates the
    /// folder and the log if they do not exist. When it returns, all the records are durable.
    ///
    /// It blocks the loop, so it is meant for start-up. Later, use
    /// [`open_in_background`](Self::open_in_background).
    ///
    /// # Errors
    ///
    /// `ResourceBusy` if the log is open already, and `InvalidData`, with the file and the byte, if
    /// it is damaged. Those, and an error from `replay`, leave the log as it was.
    pub fn open(
        cx: &mut Cx,
        folder: impl AsRef<Path>,
        options: LogOptions,
        mut replay: impl FnMut(Position, &[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let id = LogId(cx.random());
        steps::block_on(
            |request| cx.disk_blocking(request.into()),
            async |disk| Self::recover(disk, folder.as_ref(), id, options, &mut replay).await,
        )
        .inspect(|log| writer::finish_at_stop(&log.0, cx))
    }

    /// Like [`open`](Self::open), but it does not block the loop. `done` is called later with the
    /// current handler and the result.
    ///
    /// # Panics
    ///
    /// If `H` is not the type of the current handler.
    #[track_caller]
    pub fn open_in_background<H: Handler>(
        cx: &mut Cx,
        folder: impl Into<PathBuf>,
        options: LogOptions,
        mut replay: impl FnMut(Position, &[u8]) -> io::Result<()> + 'static,
        done: impl FnOnce(&mut H, &mut Cx, io::Result<Self>) + 'static,
    ) {
        let (folder, done) = (folder.into(), history::with_handler(cx, done));
        let id = LogId(cx.random());
        let steps =
            async move |disk: &_| Self::recover(disk, &folder, id, options, &mut replay).await;
        steps::spawn(cx, steps, |cx, log| {
            let log = log.inspect(|log| writer::finish_at_stop(&log.0, cx));
            done(cx, log);
        });
    }

    async fn recover(
        disk: &steps::Disk,
        folder: &Path,
        new_id: LogId,
        options: LogOptions,
        replay: recovery::Replay<'_>,
    ) -> io::Result<Self> {
        let recovered = recovery::recover(disk, folder, new_id, replay).await?;
        Ok(Self(Rc::new(RefCell::new(State::new(recovered, options)))))
    }
}

/// Calls `each` with every record of the log in `folder`, as [`Log::open`] would, for a tool that
/// prints or checks a log. It needs no loop, takes no lock and changes nothing.
///
/// # Errors
///
/// As for `Log::open`, and `NotFound` if there is no log. A log that is being written meanwhile may
/// look damaged.
pub fn inspect(
    folder: impl AsRef<Path>,
    mut each: impl FnMut(Position, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let folder = folder.as_ref();
    steps::block_on(Request::run, async |disk| match recovery::survey(disk, folder).await? {
        Some(found) => found.replay(disk, folder, &mut each).await,
        None => {
            let text = format!("there is no log in {}", folder.display());
            Err(io::Error::new(ErrorKind::NotFound, text))
        }
    })
}
