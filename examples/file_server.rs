//! Files by `sendfile`: `cargo run --example file_server -- --root DIR`, then fetch one with curl.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use libc::{EACCES, ELOOP, EMFILE, ENAMETOOLONG, ENFILE, ENOENT, ENOMEM, ENOTDIR, EPERM};
use percent_encoding::percent_decode_str;
use twinloop::{ConnId, Cx, Handler, Input, Limits};

/// Serves the files under a folder, by HTTP/1.1 GET.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    server: twinloop::cli::ServerArgs,
    /// The folder to serve
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
}

struct Files {
    root: PathBuf,
}

/// The regular file that a request's target names, unless that lies outside `root`.
fn open(root: &Path, target: &str) -> io::Result<(File, u64)> {
    // A target may be a whole URL.
    let path = match target.strip_prefix("http://") {
        Some(rest) => rest.split_once('/').unwrap_or_default().1,
        None => target.trim_start_matches('/'),
    };
    let path: Vec<_> = percent_decode_str(path.split('?').next().unwrap_or(path)).collect();
    let path = Path::new(OsStr::from_bytes(&path));
    // No answer may tell what lies outside, so these are refused before the disk is asked.
    if path.has_root() || path.components().any(|part| part == Component::ParentDir) {
        return Err(ErrorKind::NotFound.into());
    }
    let (mut found, mut is_file) = (root.to_owned(), false);
    for part in path {
        found.push(part);
        let mut metadata = found.symlink_metadata()?;
        if metadata.is_symlink() {
            found = found.canonicalize()?;
            if !found.starts_with(root) {
                return Err(ErrorKind::NotFound.into());
            }
            metadata = found.metadata()?;
        }
        is_file = metadata.is_file();
    }
    if !is_file {
        return Err(ErrorKind::NotFound.into());
    }
    let file = File::open(found)?;
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// Caches keep a 404, so it is only for a file that is not there.
fn status(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        None | Some(ENOENT | ENOTDIR | ENAMETOOLONG | ELOOP) => "404 Not Found",
        Some(EACCES | EPERM) => "403 Forbidden",
        Some(EMFILE | ENFILE | ENOMEM) => "503 Service Unavailable",
        Some(_) => "500 Internal Server Error",
    }
}

fn head(cx: &mut Cx, conn: ConnId, status: &str, len: u64) {
    cx.write_with(conn, |out| write!(out, "HTTP/1.1 {status}\r\ncontent-length: {len}\r\n\r\n"));
}

impl Files {
    /// Answers one request, and tells whether another may follow it.
    fn answer(&self, cx: &mut Cx, conn: ConnId, request: &httparse::Request<'_, '_>) -> bool {
        match request
            .path
            .filter(|_| request.method == Some("GET"))
            .map(|path| open(&self.root, path))
        {
            Some(Ok((file, len))) => {
                head(cx, conn, "200 OK", len);
                cx.write_file(conn, file, 0..len);
            }
            Some(Err(error)) => head(cx, conn, status(&error), 0),
            None => head(cx, conn, "501 Not Implemented", 0),
        }
        // A body is not read, so it must not be taken for the next request.
        let is_last = |header: &httparse::Header<'_>| {
            let is = |name| header.name.eq_ignore_ascii_case(name);
            (is("connection") && header.value.eq_ignore_ascii_case(b"close"))
                || is("content-length")
                || is("transfer-encoding")
        };
        request.version == Some(1) && !request.headers.iter().any(is_last)
    }
}

impl Handler for Files {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn) {
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(input.bytes()) {
                Ok(httparse::Status::Partial) => return,
                Ok(httparse::Status::Complete(len)) => {
                    input.consume(len);
                    if !self.answer(cx, conn, &request) {
                        cx.close(conn);
                    }
                }
                Err(error) => {
                    head(cx, conn, "400 Bad Request", 0);
                    cx.reject(conn, error);
                }
            }
        }
    }
}

fn main() -> twinloop::Result<()> {
    let args = Args::parse();
    let root = args.root.canonicalize().ok().filter(|root| root.is_dir());
    let root =
        root.ok_or_else(|| io::Error::other(format!("{} is not a folder", args.root.display())))?;
    let limits = Limits::new().max_input(16 << 10).idle_timeout(Duration::from_secs(60));
    args.server.builder().limits(limits).run(|_| Files { root: root.clone() })
}
