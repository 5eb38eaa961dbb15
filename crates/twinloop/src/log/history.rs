//! A log's operations on records that it already has: reading, dropping and cutting.

use std::io::{self, ErrorKind};

use super::state::{Cut, Done, once_durable};
use super::{Log, Position, Records, reader, steps, writer};
use crate::{Cx, Handler};

/// Has `done` called with the current handler, in a later callback.
#[track_caller]
pub(super) fn with_handler<H: Handler, T: 'static>(
    cx: &Cx,
    done: impl FnOnce(&mut H, &mut Cx, io::Result<T>) + 'static,
) -> Done<T> {
    let key = cx.key::<H>();
    Box::new(move |cx, result| cx.defer(key, move |handler, cx| done(handler, cx, result)))
}

/// The callbacks of these methods are given the current handler, and the methods panic if `H` is not
/// its type. If the log fails, the loop stops and they are not called.
impl Log {
    /// Reads the records at and after `from`, until their size reaches `max_bytes` or there are no
    /// more. The last record is returned whole, so the total can exceed `max_bytes`. A `max_bytes`
    /// of 0 reads one record, usually with one read of the disk.
    ///
    /// Only durable records are read: if `from` is not durable yet, the read waits for it. It fails
    /// with `NotFound` if `from` is before [`first`](Self::first), and with `InvalidInput` if it is
    /// not a position that the log gave. Positions that were cut off are skipped.
    #[track_caller]
    pub fn read<H: Handler>(
        &self,
        cx: &mut Cx,
        from: Position,
        max_bytes: usize,
        done: impl FnOnce(&mut H, &mut Cx, io::Result<Records>) + 'static,
    ) {
        let done = with_handler(cx, done);
        let (shared, awaited) = (self.0.clone(), from.0.max(self.0.borrow().latest_cut));
        once_durable(&self.0, cx, awaited, move |cx| {
            steps::spawn(
                cx,
                async move |disk| reader::read(disk, &shared, from.0, max_bytes).await,
                done,
            );
        });
    }

    /// Drops the records before `position`, as after a snapshot. `done` is called when that is
    /// durable, and files that hold only such records are then removed.
    ///
    /// It fails with `InvalidInput`, and drops nothing, if the log did not give that position.
    #[track_caller]
    pub fn drop_before<H: Handler>(
        &self,
        cx: &mut Cx,
        position: Position,
        done: impl FnOnce(&mut H, &mut Cx, io::Result<()>) + 'static,
    ) {
        let done = with_handler(cx, done);
        if let Err(error) = self.check_within(position) {
            return done(cx, Err(error));
        }
        let (log, shared) = (self.clone(), self.0.clone());
        once_durable(&self.0, cx, position.0, move |cx| {
            let check =
                async move |disk: &_| reader::check_boundary(disk, &shared, position.0).await;
            steps::spawn(cx, check, move |cx, verdict| match verdict {
                Ok(()) if position > log.first() => log.note_first(cx, position, done),
                verdict => done(cx, verdict),
            });
        });
    }

    /// Has the next batch note that the log begins at `position`.
    fn note_first(&self, cx: &mut Cx, position: Position, done: Done<()>) {
        let mut state = self.0.borrow_mut();
        state.next_first = state.next_first.max(position.0);
        state.batches.filling().waiters.call(|cx| done(cx, Ok(())));
        writer::schedule(&self.0, &mut state, cx);
    }

    /// Cuts off the record at `position` and all that have been appended after it, as a Raft
    /// follower must. `done` is called when that is durable, and they never reappear.
    ///
    /// Records that are appended after this call stay, and become durable with the cut or later.
    /// Reads that begin after it do not see what it cuts. It fails with `InvalidInput`, and cuts
    /// nothing, if the log did not give that position.
    #[track_caller]
    pub fn cut_from<H: Handler>(
        &self,
        cx: &mut Cx,
        position: Position,
        done: impl FnOnce(&mut H, &mut Cx, io::Result<()>) + 'static,
    ) {
        let done = with_handler(cx, done);
        if let Err(error) = self.check_within(position) {
            return done(cx, Err(error));
        }
        let mut state = self.0.borrow_mut();
        state.batches.seal();
        state.latest_cut = state.batches.end();
        state.batches.filling().cut = Some(Cut { from: position.0, done });
        writer::schedule(&self.0, &mut state, cx);
    }

    fn check_within(&self, position: Position) -> io::Result<()> {
        self.0.borrow().check_alive()?;
        match self.end() {
            end if position <= end => Ok(()),
            end => {
                let text =
                    format!("position {position} is past the end of the log, which is {end}");
                Err(io::Error::new(ErrorKind::InvalidInput, text))
            }
        }
    }
}
