//! Serving a tower service, such as an axum `Router`, over HTTP/1 and HTTP/2.

use std::io;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::{Service as _, service_fn};
use hyper::{Request, Response};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncRead;
use tower_service::Service;

use super::activity::PREFACE;
use super::{Executor, Io, Timer};
use crate::task::{self, AnyStream, Config};
use crate::{BoxError, Result};

/// The time for a client's first bytes, and for the headers of each HTTP/1 request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// A tower service that answers HTTP requests, such as an axum `Router`. It is implemented for all
/// of them.
pub trait HttpService:
    Service<Request<Incoming>, Response = Response<Self::Body>, Error: Into<BoxError>> + Clone + 'static
{
    /// The body of its responses.
    type Body: Body<Data: Send, Error: Into<BoxError>> + 'static;
}

impl<S, B> HttpService for S
where
    S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>> + Clone + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + 'static,
{
    type Body = B;
}

/// Answers the clients of the builder's listeners with `service`, on all its loops, until a stop;
/// see [`serve_connection`].
///
/// # Errors
///
/// If the builder has no listener, or a loop cannot start or fails.
pub fn serve(config: impl Into<Config>, service: impl HttpService + Send + Sync) -> Result<()> {
    task::serve(config, move |stream| serve_connection(stream, service.clone()))
}

/// Like [`serve`], over TLS. If `tls` names no ALPN protocol, HTTP/2 and HTTP/1.1 are offered.
///
/// # Errors
///
/// As for [`serve`].
#[cfg(feature = "tls-no-provider")]
pub fn serve_tls(
    config: impl Into<Config>,
    mut tls: crate::tls::rustls::ServerConfig,
    service: impl HttpService + Send + Sync,
) -> Result<()> {
    super::offer_both_versions(&mut tls.alpn_protocols);
    let tls = std::sync::Arc::new(tls);
    task::serve(config, move |mut stream| {
        let (session, service) = (crate::tls::Tls::server(tls.clone()), service.clone());
        async move {
            stream.secure(session, crate::Leftover::Feed).await?;
            serve_connection(stream, service).await
        }
    })
}

/// Answers one client with `service`, in HTTP/1 or HTTP/2 as the client chooses, with upgrades.
///
/// Each request has the client's [`Address`](crate::Address) among its extensions. A client has
/// 30 s for its first bytes, and for the headers of each HTTP/1 request. At a stop, the requests
/// that are under way are answered and the connection then closes.
///
/// # Errors
///
/// If the client is too slow with its first bytes, or the connection or hyper fails.
pub async fn serve_connection(
    mut stream: AnyStream,
    service: impl HttpService,
) -> Result<(), BoxError> {
    let is_http2 = task::timeout(HEADER_TIMEOUT, starts_with_preface(&mut stream)).await??;
    let (peer, service) = (stream.peer_addr()?, TowerToHyperService::new(service));
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        service.call(request)
    });
    // hyper takes the date from the real clock, so a simulation with it would not replay.
    let dated = task::with_cx(|cx| cx.engine_name() != "sim");
    if is_http2 {
        let mut http = http2::Builder::new(Executor);
        http.timer(Timer).auto_date_header(dated).enable_connect_protocol();
        // Boxed, so that the task of an HTTP/1 client is no larger for it.
        let connection = Box::pin(http.serve_connection(Io::new(stream), service));
        Ok(task::graceful(connection, |work| work.get_mut().as_mut().graceful_shutdown()).await?)
    } else {
        let mut http = http1::Builder::new();
        http.timer(Timer).header_read_timeout(HEADER_TIMEOUT).auto_date_header(dated);
        let connection = http.serve_connection(Io::new(stream), service).with_upgrades();
        Ok(task::graceful(connection, |connection| connection.graceful_shutdown()).await?)
    }
}

/// Reads until the version is clear, and leaves the bytes to be read again.
async fn starts_with_preface(stream: &mut AnyStream) -> io::Result<bool> {
    let (mut start, reader) = ([0; PREFACE.len()], stream.halves().0);
    let mut seen = reader.peek(&mut start).await?;
    if seen < PREFACE.len() && PREFACE.starts_with(&start[..seen]) {
        let mut buffer = tokio::io::ReadBuf::new(&mut start);
        while buffer.remaining() > 0 && PREFACE.starts_with(buffer.filled()) {
            let before = buffer.remaining();
            let mut reader = std::pin::Pin::new(&mut *reader);
            std::future::poll_fn(|task| reader.as_mut().poll_read(task, &mut buffer)).await?;
            if buffer.remaining() == before {
                break;
            }
        }
        reader.unread(buffer.filled());
        seen = buffer.filled().len();
    }
    Ok(start[..seen] == *PREFACE)
}
