//! The handler that reads a client's header before the program hears of that client.

use std::time::Duration;
use std::{fmt, io};

use super::ProxyOptions;
use super::read::{Refusal, parse};
use crate::{Address, ConnId, ConnMap, Cx, Ending, Handler, Input, Timer};

/// Requires a PROXY header, of either version, from each client of the handler that it wraps.
///
/// That handler gets `on_accept` once the header has been read, and `peer_addr` and `local_addr`
/// then give the header's addresses. If the header has no addresses, as in a health check, they
/// give the socket's. TLS can start in `on_accept` as usual, with
/// [`Leftover::Feed`](crate::Leftover::Feed).
///
/// A client whose header is missing, bad, late or untrusted is [rejected](Cx::reject) with a
/// warning, and the wrapped handler gets no callback for it. A stop resets the clients whose
/// headers have not arrived, as it does those in the listener's backlog. Dialled and adopted
/// connections pass untouched.
///
/// If you use several wrappers, make this one the outermost.
pub struct AcceptProxy<H> {
    inner: H,
    options: ProxyOptions,
    /// The clients that `inner` has not heard of.
    waiting: ConnMap<Client>,
}

enum Client {
    AwaitingHeader {
        listener: Address,
        _deadline: Timer,
    },
    /// Its header has been read, and `on_open` comes next.
    Admitted {
        listener: Address,
    },
    Closing,
}

impl<H: Handler> AcceptProxy<H> {
    /// Wraps `inner`.
    pub fn new(options: ProxyOptions, inner: H) -> Self {
        Self { inner, options, waiting: ConnMap::new() }
    }

    /// The wrapped handler.
    pub fn inner(&self) -> &H {
        &self.inner
    }

    fn read_header(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        let header = match parse(input, self.options.max_size) {
            Ok(Some(header)) => header,
            Ok(None) => return,
            Err(refusal) => return self.refuse(cx, conn, refusal),
        };
        input.consume(header.len);
        if let (Some((source, destination)), Some(mut view)) = (header.addresses, cx.conn(conn)) {
            view.set_addresses(source.into(), destination.into());
        }
        // After a transfer, even to the same handler, the loop announces the connection and offers
        // the rest of its input afresh. So `inner` starts as it would with any client.
        if cx.transfer(conn, cx.key::<Self>())
            && let Some(Client::AwaitingHeader { listener, .. }) = self.waiting.remove(conn)
        {
            self.waiting.insert(conn, Client::Admitted { listener });
        }
    }

    /// The client gets back, once, the part of its time in which the loop could not read.
    fn on_deadline(&mut self, cx: &mut Cx, conn: ConnId, lost_before: Duration) {
        let extension = (cx.lost_time() - lost_before).min(self.options.timeout);
        let refuse = move |this: &mut Self, cx: &mut Cx| this.refuse(cx, conn, Refusal::Late);
        match self.waiting.get_mut(conn) {
            Some(Client::AwaitingHeader { _deadline: deadline, .. }) if !extension.is_zero() => {
                *deadline = cx.after(extension, refuse);
            }
            _ => refuse(self, cx),
        }
    }

    fn refuse(&mut self, cx: &mut Cx, conn: ConnId, why: Refusal) {
        if let Some(peer) = cx.conn(conn).and_then(|view| view.peer_addr())
            && cx.may_warn()
        {
            tracing::warn!(%conn, %peer, error = %why, "refused a client");
        }
        self.waiting.insert(conn, Client::Closing);
        cx.reject(conn, why);
    }
}

impl<H: Handler> Handler for AcceptProxy<H> {
    fn wrapped(&mut self) -> Option<&mut dyn Handler> {
        Some(&mut self.inner)
    }

    fn on_accept(&mut self, cx: &mut Cx, conn: ConnId, listener: &Address) {
        if !self.options.applies_to(listener) {
            return self.inner.on_accept(cx, conn, listener);
        }
        let peer = cx.conn(conn).and_then(|mut view| {
            view.set_listed(false);
            view.peer_addr()
        });
        if !peer.is_some_and(|peer| self.options.trusts(&peer)) {
            return self.refuse(cx, conn, Refusal::Untrusted);
        }
        let lost = cx.lost_time();
        let expire = move |this: &mut Self, cx: &mut Cx| this.on_deadline(cx, conn, lost);
        let (listener, _deadline) = (listener.clone(), cx.after(self.options.timeout, expire));
        self.waiting.insert(conn, Client::AwaitingHeader { listener, _deadline });
    }

    fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
        match self.waiting.remove(conn) {
            None => self.inner.on_open(cx, conn),
            Some(Client::Admitted { listener }) => {
                if let Some(mut view) = cx.conn(conn) {
                    view.set_listed(true);
                }
                self.inner.on_accept(cx, conn, &listener);
            }
            Some(other) => _ = self.waiting.insert(conn, other),
        }
    }

    #[inline]
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        match self.waiting.contains(conn) {
            true => self.read_header(cx, conn, input),
            false => self.inner.on_data(cx, conn, input),
        }
    }

    fn on_end(&mut self, cx: &mut Cx, conn: ConnId, rest: &[u8]) {
        match self.waiting.get_mut(conn) {
            None => self.inner.on_end(cx, conn, rest),
            // A health check that only connects deserves no warning.
            Some(client) if rest.is_empty() => {
                *client = Client::Closing;
                cx.close(conn);
            }
            Some(_) => self.refuse(cx, conn, Refusal::Cut),
        }
    }

    fn on_write_failed(&mut self, cx: &mut Cx, conn: ConnId, error: &io::Error) {
        if !self.waiting.contains(conn) {
            self.inner.on_write_failed(cx, conn, error);
        }
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        if self.waiting.remove(conn).is_none() {
            self.inner.on_close(cx, conn, ending);
        }
    }

    fn on_shutdown(&mut self, cx: &mut Cx) {
        // A clean end would look like an empty reply.
        for (conn, client) in self.waiting.iter_mut() {
            *client = Client::Closing;
            cx.abort(conn);
        }
        self.inner.on_shutdown(cx);
    }
}

impl<H> fmt::Debug for AcceptProxy<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("AcceptProxy");
        fields.field("options", &self.options).field("waiting", &self.waiting.len());
        fields.finish_non_exhaustive()
    }
}
