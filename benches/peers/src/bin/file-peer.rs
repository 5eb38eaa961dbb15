//! The peers of the `file-*` workloads: for each line, a thousand reads of 4 KiB, 64 at once.
//!
//! Each of 64 tasks keeps its own buffer. The one client is served on a blocking socket, so the
//! runtime does nothing but the reads.

use std::future::Future;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use clap::Parser;
use compio::buf::{IntoInner, IoBuf};
use compio::driver::ProactorBuilder;
use compio::io::AsyncReadAt;
use futures_util::future::join_all;
use glommio::io::{BufferedFile, DmaFile};
use rustix::fs::OFlags;
use twinloop_peers::pages::{AT_ONCE, PAGE, Reads, check, with_file};

#[derive(Parser)]
struct Args {
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: std::net::SocketAddr,
    /// Bypass the page cache.
    #[arg(long)]
    direct: bool,
    runtime: Runtime,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Runtime {
    /// `spawn_blocking` around `pread`, which is what `tokio::fs` does, without its copy.
    Tokio,
    Compio,
    Glommio,
    /// One blocking `pread` after another.
    Floor,
}

fn main() -> Result<()> {
    let args = Args::parse();
    match args.runtime {
        Runtime::Tokio => on_tokio(&args),
        Runtime::Compio => on_compio(&args),
        Runtime::Glommio => on_glommio(&args),
        Runtime::Floor => {
            let (file, mut buffer) = (with_file(|path| open(path, &args))??, vec![0; 2 * PAGE]);
            let page = aligned(&buffer);
            serve(&args, "floor", |reads| {
                while let Some(offset) = reads.next() {
                    file.read_exact_at(&mut buffer[page.clone()], offset).expect("a read");
                    check(offset, &buffer[page.clone()]);
                }
            })
        }
    }
}

fn serve(args: &Args, name: &str, mut read_all: impl FnMut(&Rc<Reads>)) -> Result<()> {
    let reads = Rc::new(Reads::default());
    twinloop_peers::echo_after(args.listen, name, || {
        reads.begin_line();
        read_all(&reads);
    })
}

fn open_flags(args: &Args) -> i32 {
    if args.direct { OFlags::DIRECT.bits() as i32 } else { 0 }
}

fn open(path: &Path, args: &Args) -> std::io::Result<std::fs::File> {
    std::fs::File::options().read(true).custom_flags(open_flags(args)).open(path)
}

/// A page of `buffer` that suits direct I/O.
fn aligned(buffer: &[u8]) -> std::ops::Range<usize> {
    let start = buffer.as_ptr().align_offset(PAGE);
    start..start + PAGE
}

/// Runs `reader` for each buffer, as a task of its own, and takes the buffers back.
async fn with_each<T: Future>(
    buffers: &mut Vec<Vec<u8>>,
    reader: impl Fn(Vec<u8>) -> T,
) -> Vec<T::Output> {
    buffers.resize_with(AT_ONCE, || vec![0; 2 * PAGE]);
    let mut outputs = Vec::new();
    for task in Vec::from_iter(buffers.drain(..).map(reader)) {
        outputs.push(task.await);
    }
    outputs
}

fn on_tokio(args: &Args) -> Result<()> {
    let file = Arc::new(with_file(|path| open(path, args))??);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (tasks, mut buffers) = (tokio::task::LocalSet::new(), Vec::new());
    serve(args, "tokio", |reads| {
        let reader = |mut buffer: Vec<u8>| {
            let (file, reads) = (file.clone(), reads.clone());
            tokio::task::spawn_local(async move {
                while let Some(offset) = reads.next() {
                    let (file, page) = (file.clone(), aligned(&buffer));
                    let read =
                        move || file.read_exact_at(&mut buffer[page], offset).map(|()| buffer);
                    buffer = tokio::task::spawn_blocking(read).await.unwrap().expect("a read");
                    check(offset, &buffer[aligned(&buffer)]);
                }
                buffer
            })
        };
        let ended = tasks.block_on(&runtime, with_each(&mut buffers, reader));
        buffers.extend(ended.into_iter().map(|buffer| buffer.expect("a task")));
    })
}

fn on_compio(args: &Args) -> Result<()> {
    let mut proactor = ProactorBuilder::new();
    proactor.single_issuer(true).defer_taskrun(true);
    let runtime = compio::runtime::Runtime::builder().with_proactor(proactor).build()?;
    let mut options = compio::fs::OpenOptions::new();
    options.read(true).custom_flags(open_flags(args));
    let (file, mut buffers) =
        (with_file(|path| runtime.block_on(options.open(path)))??, Vec::new());
    serve(args, "compio", |reads| {
        let reader = |mut buffer: Vec<u8>| {
            let (file, reads) = (file.clone(), reads.clone());
            compio::runtime::spawn(async move {
                while let Some(offset) = reads.next() {
                    let page = aligned(&buffer);
                    let (len, filled) =
                        file.read_at(buffer.slice(page), offset).await.expect("a read");
                    check(offset, &filled[..len]);
                    buffer = filled.into_inner();
                }
                buffer
            })
        };
        let ended = runtime.block_on(with_each(&mut buffers, reader));
        buffers.extend(ended.into_iter().map(|buffer| buffer.expect("a task")));
    })
}

fn on_glommio(args: &Args) -> Result<()> {
    let failed = |error: glommio::GlommioError<()>| anyhow!("{error}");
    let executor = glommio::LocalExecutorBuilder::default().make().map_err(failed)?;
    // glommio hands out buffers from a pool of its own.
    macro_rules! serve_from {
        ($file:ty, $read:ident) => {{
            let file =
                Rc::new(with_file(|path| executor.run(<$file>::open(path)))?.map_err(failed)?);
            serve(args, "glommio", |reads| {
                let reader = |_| {
                    let (file, reads) = (file.clone(), reads.clone());
                    glommio::spawn_local(async move {
                        while let Some(offset) = reads.next() {
                            check(offset, &file.$read(offset, PAGE).await.expect("a read"));
                        }
                    })
                };
                executor.run(async { join_all((0..AT_ONCE).map(reader)).await });
            })
        }};
    }
    if args.direct {
        serve_from!(DmaFile, read_at_aligned)
    } else {
        serve_from!(BufferedFile, read_at)
    }
}
