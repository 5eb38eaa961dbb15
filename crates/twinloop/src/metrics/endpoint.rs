//! A listener that answers one HTTP request on each connection.

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::registry::Registry;

use super::{CONTENT_TYPE, encode};
use crate::{Address, ConnId, Cx, Handler, Input, Limits, ListenOptions, Loop, Result, ToEndpoint};

const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves the whole group's figures at `/metrics`, and returns the bound address. Call it in the
/// set-up of every loop, since it also makes that loop [measure its times](Loop::measure_times).
///
/// Scrapers are exempt from the connection limit. There is no authentication, so choose an address
/// that only they can reach.
///
/// # Errors
///
/// As for [`Cx::listen`].
pub fn serve(lp: &mut Loop, on: impl ToEndpoint) -> Result<Address> {
    serve_with(lp, on, Arc::default())
}

/// Like [`serve`], with the program's `own` metrics on the same page.
pub fn serve_with(lp: &mut Loop, on: impl ToEndpoint, own: Arc<Registry>) -> Result<Address> {
    lp.measure_times();
    let limits = Limits::new().max_input(MAX_REQUEST_BYTES).idle_timeout(IDLE_TIMEOUT);
    let key = lp.add_layer(|_| Metrics { own });
    lp.listen_with(key, on, ListenOptions::new().limits(limits).exempt_from_limit(true))
}

struct Metrics {
    own: Arc<Registry>,
}

impl Handler for Metrics {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(input.bytes());
        let path = request.path.and_then(|target| target.split('?').next());
        let wants_body = request.method != Some("HEAD");
        let status = match (parsed, request.method, path) {
            (Ok(httparse::Status::Partial), ..) => return,
            (Ok(_), Some("GET" | "HEAD"), Some("/metrics" | "/metrics/")) => {
                return self.scrape(cx, conn, wants_body);
            }
            (Ok(_), Some("GET" | "HEAD"), _) => "404 Not Found",
            (Ok(_), ..) => "405 Method Not Allowed",
            (Err(_), ..) => "400 Bad Request",
        };
        let hint = "This port serves only GET /metrics, over plain HTTP.\n";
        cx.write(conn, response(status, "text/plain", hint, wants_body));
        cx.close(conn);
    }
}

impl Metrics {
    fn scrape(&self, cx: &mut Cx, conn: ConnId, wants_body: bool) {
        let reply = cx.reserve(conn);
        cx.finish(conn);
        cx.when(cx.control().stats(), move |this: &mut Self, cx, loops| {
            let response = match loops.ok().and_then(|loops| encode(&loops, &this.own).ok()) {
                Some(page) => response("200 OK", CONTENT_TYPE, &page, wants_body),
                None => response("500 Internal Server Error", "text/plain", "", wants_body),
            };
            reply.complete(cx, response);
        });
    }
}

fn response(status: &str, content_type: &str, body: &str, wants_body: bool) -> String {
    let (len, body) = (body.len(), if wants_body { body } else { "" });
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
    )
}
