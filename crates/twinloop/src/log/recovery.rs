//! Finding out what a log holds after any kind of ending, and making exactly that durable.
//!
//! `survey` and `replay` only read, so a log that turns out to be damaged stays as it is.

use std::io;
use std::path::Path;

use super::Position;
use super::folder::{FRESH, Folder, SPARE, segment_path};
use super::format::{
    FRAME_HEADER, Frame, Header, LogId, Parsed, SECTOR, START_FRAME, Start, segment_name,
    segment_number,
};
use super::scanner::{LARGEST_WINDOW, Scanner, damage};
use super::segments::{Segment, Segments};
use super::shards::loops_in_name;
use super::steps::Disk;
use crate::file::{self, Buffer, File, OpenOptions};

/// What is given each record.
pub(super) type Replay<'a> = &'a mut dyn FnMut(Position, &[u8]) -> io::Result<()>;

/// A log as it was found.
pub(super) struct Survey {
    id: LogId,
    first: u64,
    /// The log up to its last whole batch, all of which is durable.
    segments: Segments,
    /// The last whole batch, as a part of the newest segment. It may be only in the page cache.
    last: Segment,
    last_bytes: Vec<u8>,
    /// Where the log ends before that batch.
    previous_end: u64,
    /// The numbers of all segment files, in order, whether they are needed or not.
    numbers: Vec<u64>,
}

/// A log that is ready for appends.
pub(super) struct Recovered {
    pub id: LogId,
    pub folder: Folder,
    pub first: u64,
    pub segments: Segments,
    pub newest: File,
}

/// Opens a segment. It is taken to end where its file does.
async fn open(disk: &Disk, folder: &Path, number: u64) -> io::Result<(File, Header, Segment)> {
    let file = disk.run(file::open(segment_path(folder, number), OpenOptions::new())).await?;
    let bytes = disk.run(file.read_at(0, Buffer::zeroed(Header::LEN))).await?;
    let header = Header::decode(&bytes).map_err(|why| damage(file.path(), 0, why))?;
    let end = header.start + disk.run(file.size()).await?.saturating_sub(SECTOR);
    Ok((file, header, Segment { number, start: header.start, end }))
}

/// The newest segment's last whole batch, and what that notes.
async fn last_batch(
    disk: &Disk,
    id: LogId,
    file: &File,
    segment: Segment,
) -> io::Result<(Segment, Start)> {
    let mut scanner = Scanner::new(id, file.clone(), segment, 0, LARGEST_WINDOW);
    let (mut last, mut start, mut noted) = (None, segment.start, None);
    while let Some(frame) = scanner.next(disk).await? {
        match frame {
            Frame::Start(this) => noted = Some(this),
            Frame::Record(_) => {}
            Frame::End => {
                last =
                    noted.map(|noted| (Segment { start, end: scanner.position, ..segment }, noted));
                start = scanner.position;
            }
        }
    }
    // A segment's first batch is durable before the file has its name, so it is never torn.
    let (error, is_torn) = (scanner.damage(), scanner.position > start || !scanner.is_at_zeros());
    let Some(last) = last else { return Err(error) };
    if scanner.finds_synced_past(disk, start).await? {
        return Err(error);
    }
    if is_torn {
        let (file, offset) = (file.path().display(), segment.offset_of(start));
        tracing::warn!(%file, offset, "the log ends in an unfinished batch, which is left out");
    }
    Ok(last)
}

/// There is no log if the folder has no segment.
pub(super) async fn survey(disk: &Disk, folder: &Path) -> io::Result<Option<Survey>> {
    let names = disk.run(file::list(folder)).await?;
    if names.iter().any(|name| loops_in_name(name).is_some()) {
        let shown = folder.display();
        let text = format!("{shown} holds a log for each loop: open it with `Log::open_shard`");
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    let mut numbers = Vec::from_iter(names.iter().filter_map(|name| segment_number(name)));
    numbers.sort_unstable();
    let Some((&number, older)) = numbers.split_last() else { return Ok(None) };

    let (file, Header { id, previous_end, .. }, newest) = open(disk, folder, number).await?;
    let (last, Start { first, .. }) = last_batch(disk, id, &file, newest).await?;
    let mut last_bytes = Buffer::zeroed((last.end - last.start) as usize);
    last_bytes = disk.run(file.read_at(newest.offset_of(last.start), last_bytes)).await?;
    // The file may have lost the padding, and nothing else.
    last_bytes.resize((last.end - last.start) as usize);

    // Each segment says where the log ends before it, which leads back to the first record.
    let (mut segments, mut end) = (Segments::default(), previous_end);
    if last.start > newest.start {
        segments.0.push_front(Segment { end: last.start, ..newest });
    }
    let (mut older, mut needed_by) = (older.iter().rev(), file);
    while end > first {
        let Some(&number) = older.next() else {
            let why = format!("the file before it is missing, with positions up to {end}");
            return Err(damage(needed_by.path(), 0, why));
        };
        let (file, header, segment) = open(disk, folder, number).await?;
        if header.id != id {
            return Err(damage(file.path(), 0, "it belongs to another log than the newest file"));
        }
        if segment.start < end {
            segments.0.push_front(Segment { end, ..segment });
            (end, needed_by) = (header.previous_end, file);
        }
    }
    segments.drop_before(first).count();
    let previous_end = segments.0.back().map_or(0, |segment| segment.end);
    let last_bytes = last_bytes.into_vec();
    Ok(Some(Survey { id, first, segments, last, last_bytes, previous_end, numbers }))
}

impl Survey {
    /// A log with one batch, which is empty.
    fn of_new_log(id: LogId) -> Self {
        let mut last_bytes = vec![0; START_FRAME];
        id.push_end(&mut last_bytes, 0);
        id.set_start(&mut last_bytes, 0, Start { synced: 0, first: 0 });
        let (segments, numbers) = Default::default();
        let last = Segment { number: 0, start: 0, end: SECTOR };
        Self { id, first: 0, segments, last, last_bytes, previous_end: 0, numbers }
    }

    /// Checks every record, and gives it to `each`.
    pub async fn replay(&self, disk: &Disk, folder: &Path, each: Replay<'_>) -> io::Result<()> {
        for segment in &self.segments.0 {
            let (file, _, in_file) = open(disk, folder, segment.number).await?;
            // A damaged length must not be believed past the end of the file.
            let readable = Segment { end: segment.end.min(in_file.end), ..*segment };
            let mut scanner = Scanner::new(self.id, file, readable, self.first, LARGEST_WINDOW);
            while let Some((position, record)) = scanner.next_record(disk).await? {
                each(Position(position), record)?;
            }
            if scanner.position < segment.end {
                return Err(scanner.damage());
            }
        }
        // From memory, since these are the bytes that will be made durable.
        let mut position = self.last.start;
        while position < self.last.end {
            let bytes = &self.last_bytes[(position - self.last.start) as usize..];
            let Parsed::Frame(frame) = self.id.parse(position, bytes) else {
                let path = segment_path(folder, self.last.number);
                return Err(io::Error::other(format!("{} changed as it was read", path.display())));
            };
            if let Frame::Record(len) = frame {
                each(Position(position), &bytes[FRAME_HEADER..][..len])?;
            }
            position = frame.next(position);
        }
        Ok(())
    }

    /// Begins a new segment with a copy of the last batch.
    ///
    /// The copy is durable whatever became of the original, and whatever followed the original is
    /// cut off for good. Writing it again in place could tear records that were acknowledged.
    async fn settle(mut self, disk: &Disk, folder: Folder) -> io::Result<Recovered> {
        let Self { id, first, last, previous_end, .. } = self;
        // A process that was killed may have left a segment whose name is not durable.
        disk.run(file::sync_folder(folder.path())).await?;

        // Space first, as the last run may have ended on a full disk.
        folder.discard(disk, SPARE).await;
        folder.discard(disk, FRESH).await;
        if !self.numbers.is_empty() {
            let (file, _, segment) = open(disk, folder.path(), last.number).await?;
            let file = disk.run(file::open(file.path(), OpenOptions::new().write())).await?;
            disk.run(file.truncate(segment.offset_of(last.end))).await?;
        }

        let (number, header) = (last.number + 1, Header { id, start: last.start, previous_end });
        let blank = folder.create(disk, FRESH).await?;
        let newest = folder.install(disk, blank, number, header, &self.last_bytes).await?;
        let kept = &mut self.segments.0;
        kept.push_back(Segment { number, ..last });
        for number in self.numbers {
            if kept.binary_search_by_key(&number, |segment| segment.number).is_err() {
                folder.discard(disk, &segment_name(number)).await;
            }
        }
        Ok(Recovered { id, folder, first, segments: self.segments, newest })
    }
}

/// Opens the log in `path`, or makes one there that is called `new_id`.
pub(super) async fn recover(
    disk: &Disk,
    path: &Path,
    new_id: LogId,
    each: Replay<'_>,
) -> io::Result<Recovered> {
    let folder = Folder::claim(disk, path).await?;
    let found = survey(disk, path).await?.unwrap_or_else(|| Survey::of_new_log(new_id));
    found.replay(disk, path, each).await?;
    found.settle(disk, folder).await
}
