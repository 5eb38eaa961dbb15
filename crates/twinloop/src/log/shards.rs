//! A log for each loop of a group, in one folder.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::format::segment_number;
use super::{Log, LogOptions, Position};
use crate::{Cx, file};

impl Log {
    /// Like [`open`](Self::open), for this loop's log among those of its group. The log of loop 1 of 4
    /// is in `folder/shard-1-of-4`.
    ///
    /// # Errors
    ///
    /// As for `open`, and `InvalidInput` if `folder` has the logs of another number of loops, or is
    /// itself a log. With another number, keys would be looked for on the wrong loop.
    pub fn open_shard(
        cx: &mut Cx,
        folder: impl AsRef<Path>,
        options: LogOptions,
        replay: impl FnMut(Position, &[u8]) -> io::Result<()>,
    ) -> io::Result<Self> {
        let (folder, loops) = (folder.as_ref(), cx.loop_count());
        let refuse = |why| Err(io::Error::new(ErrorKind::InvalidInput, why));
        if folder.as_os_str().is_empty() {
            return refuse("the log's path is empty".to_owned());
        }
        let names = match cx.disk_blocking(file::list(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        for name in &names {
            let shown = folder.display();
            if segment_number(name).is_some() {
                return refuse(format!("{shown} holds a single log: open it with `Log::open`"));
            }
            if let Some(other) = loops_in_name(name).filter(|it| *it != loops) {
                return refuse(format!(
                    "{shown} holds the logs of {other} loops, and this group has {loops}: start it \
                     with {other} threads"
                ));
            }
        }
        let own = folder.join(format!("shard-{}-of-{loops}", cx.loop_index()));
        Self::open(cx, own, options, replay)
    }
}

/// The size of the group, if this is the name of one loop's log.
pub(super) fn loops_in_name(name: &OsStr) -> Option<usize> {
    name.to_str()?.strip_prefix("shard-")?.split_once("-of-")?.1.parse().ok()
}
