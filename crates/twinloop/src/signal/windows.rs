//! Ctrl-C, which the system reports on a thread of its own.

use std::io;

use crate::{ConnId, Cx};

#[derive(Default)]
pub(crate) struct Signals {}

impl Signals {
    pub fn on_data(&mut self, _: &mut Cx, _: ConnId, _count: usize) {}

    /// A process has one handler, which the first loop sets for its whole group.
    pub(super) fn register(&mut self, cx: &mut Cx) -> io::Result<()> {
        let (control, mut heard) = (cx.control(), false);
        let stop = move || {
            if std::mem::replace(&mut heard, true) { control.stop_now() } else { control.stop() }
        };
        if cx.loop_index() == 0 {
            ctrlc::set_handler(stop).map_err(io::Error::other)
        } else {
            Ok(())
        }
    }
}
