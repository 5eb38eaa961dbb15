//! The handler that relays one session. The sides at either end do the checking.

use std::time::Duration;

use twinloop::{Address, ConnId, Cx, Error, Handler, Input};

use super::stage::Shared;

pub struct Proxy {
    pub stage: Shared,
    pub session: usize,
    pub delay: Option<Duration>,
}

impl Proxy {
    fn relay(&mut self, cx: &mut Cx, client: ConnId) {
        let server = cx.dial(&self.stage.borrow().servers[&self.session]);
        if !cx.relay(client, server) {
            cx.abort(client);
            cx.abort(server);
        }
    }
}

impl Handler for Proxy {
    fn on_accept(&mut self, cx: &mut Cx, client: ConnId, _: &Address) {
        let Some(delay) = self.delay else { return self.relay(cx, client) };
        let hold = cx.hold(client);
        let start = move |proxy: &mut Self, cx: &mut Cx| {
            proxy.relay(cx, client);
            drop(hold);
        };
        cx.after(delay, start).detach();
    }

    fn on_data(&mut self, _: &mut Cx, _: ConnId, _: &mut Input) {
        panic!("broken promise: the handler of a held or relayed connection gets no input");
    }

    fn on_dial_failed(&mut self, _: &mut Cx, _: ConnId, _: Error) {}
}
