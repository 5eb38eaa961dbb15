//! Reading a small file whole, by its name, from the page cache.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::tasks::join;
use crate::{fs, spawn};

static CONTENTS: [u8; 4096] = [1; 4096];

pub async fn create(folder: &Path) -> io::Result<Arc<Path>> {
    let path = folder.join("file");
    fs::write(&path, CONTENTS.to_vec()).await.map(|()| path.into())
}

/// 1,000 reads, 50 at once.
pub async fn read(path: &Arc<Path>) -> io::Result<()> {
    let reader = async |nth, path: Arc<Path>| {
        for _ in 0..20 {
            assert!(fs::read(&path).await.expect("a read") == CONTENTS, "a read gave wrong bytes");
        }
        nth
    };
    join((0..50).map(|nth| spawn(reader(nth, path.clone())))).await
}
