//! Reading a file whole, by its name, from the page cache.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::tasks::join;
use crate::{fs, spawn};

/// A file, and how a batch reads it.
#[derive(Clone, Copy)]
pub struct Batch {
    file_bytes: usize,
    readers: usize,
    reads_each: usize,
}

pub const SMALL: Batch = Batch { file_bytes: 4 << 10, readers: 50, reads_each: 20 };
pub const LARGE: Batch = Batch { file_bytes: 4 << 20, readers: 4, reads_each: 2 };

#[derive(Clone)]
pub struct Stored {
    path: Arc<Path>,
    contents: Arc<[u8]>,
    batch: Batch,
}

impl Stored {
    pub async fn create(folder: &Path, batch: Batch) -> io::Result<Self> {
        let (path, contents) = (folder.join("file"), vec![1; batch.file_bytes]);
        fs::write(&path, contents.clone()).await?;
        Ok(Self { path: path.into(), contents: contents.into(), batch })
    }

    pub async fn read_batch(&self) -> io::Result<()> {
        let reader = async |nth, Self { path, contents, batch }| {
            for _ in 0..batch.reads_each {
                let read = fs::read(&path).await.expect("a read");
                assert!(read == *contents, "a read gave wrong bytes");
            }
            nth
        };
        join((0..self.batch.readers).map(|nth| spawn(reader(nth, self.clone())))).await
    }
}
