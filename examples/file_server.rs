//! Files by `sendfile`: `cargo run --example file_server -- --root DIR`, then fetch one with curl.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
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
fn open(root: &Path, target: &str) -> Option<(File, u64)> {
    let path = percent_decode_str(target.split('?').next()?).decode_utf8().ok()?;
    let path = root.join(path.trim_start_matches('/')).canonicalize().ok()?;
    let file = (path.starts_with(root) && path.is_file()).then(|| File::open(path))?.ok()?;
    let len = file.metadata().ok()?.len();
    Some((file, len))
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
            Some(Some((file, len))) => {
                head(cx, conn, "200 OK", len);
                cx.write_file(conn, file, 0..len);
            }
            Some(None) => head(cx, conn, "404 Not Found", 0),
            None => head(cx, conn, "501 Not Implemented", 0),
        }
        // A body is not read, so it must not be taken for the next request.
        let is_last = |header: &httparse::Header<'_>| match &*header.name.to_ascii_lowercase() {
            "connection" => header.value.eq_ignore_ascii_case(b"close"),
            name => name == "content-length" || name == "transfer-encoding",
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
    let root = root
        .ok_or_else(|| std::io::Error::other(format!("{} is not a folder", args.root.display())))?;
    let limits = Limits::new().max_input(16 << 10).idle_timeout(Duration::from_secs(60));
    args.server.builder().limits(limits).run(|_| Files { root: root.clone() })
}
