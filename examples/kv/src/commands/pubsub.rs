//! Publish and subscribe. A slow subscriber is evicted, so that no publisher ever waits for one.

use std::collections::BTreeMap;

use twinloop::{Bytes, ConnId, Cx};

use crate::glob;
use crate::parser::Args;
use crate::registry::{Registry, Ticket};
use crate::reply::{self, NIL, Outcome, Reply};
use crate::server::Server;

/// A message of this many bytes is encoded once and shared. A shorter one is cheaper to copy.
const SHARE_FROM: usize = 2048;

/// An index into the pairs of tables.
#[derive(Clone, Copy)]
pub enum Kind {
    Channel,
    Pattern,
}

/// One client's channels and patterns.
#[derive(Default)]
pub struct Subscriptions(pub [BTreeMap<Vec<u8>, Ticket>; 2]);

impl Subscriptions {
    #[inline]
    pub fn count(&self) -> usize {
        self.0.iter().map(BTreeMap::len).sum()
    }

    pub fn cancel(self, registries: &mut [Registry; 2]) {
        for (names, registry) in self.0.iter().zip(registries) {
            names.iter().for_each(|(name, ticket)| registry.leave(name, *ticket));
        }
    }
}

impl Server {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        args: &Args,
        kind: Kind,
    ) -> Outcome<'static> {
        for name in &args[1..] {
            let names = &mut self.clients[conn].subscriptions.0[kind as usize];
            let join = || self.subscribers[kind as usize].join(name, conn);
            names.entry(name.to_vec()).or_insert_with(join);
            self.confirm(cx, conn, args[0], Reply::Bulk(name));
        }
        if let Some(mut view) = cx.conn(conn) {
            view.set_limits(self.subscriber_limits.clone());
        }
        Ok(Reply::Nothing)
    }

    pub(super) fn unsubscribe(
        &mut self,
        cx: &mut Cx,
        conn: ConnId,
        args: &Args,
        kind: Kind,
    ) -> Outcome<'static> {
        let names: Vec<_> = match &args[1..] {
            [] => self.clients[conn].subscriptions.0[kind as usize].keys().cloned().collect(),
            named => named.iter().map(|name| name.to_vec()).collect(),
        };
        if names.is_empty() {
            self.confirm(cx, conn, args[0], NIL);
        }
        for name in &names {
            if let Some(ticket) = self.clients[conn].subscriptions.0[kind as usize].remove(name) {
                self.subscribers[kind as usize].leave(name, ticket);
            }
            self.confirm(cx, conn, args[0], Reply::Bulk(name));
        }
        if self.clients[conn].subscriptions.count() == 0
            && let Some(mut view) = cx.conn(conn)
        {
            view.set_limits(self.settings.client_limits());
        }
        Ok(Reply::Nothing)
    }

    fn confirm(&self, cx: &mut Cx, conn: ConnId, command: &[u8], name: Reply) {
        let count = Reply::count(self.clients[conn].subscriptions.count());
        Reply::Array(vec![Reply::owned(command.to_ascii_lowercase()), name, count]).send(cx, conn);
    }

    pub(super) fn publish(&mut self, cx: &mut Cx, _: ConnId, args: &Args) -> Outcome<'static> {
        let (channel, text) = (args[1], args[2]);
        let [channels, patterns] = &self.subscribers;
        let mut reached = fan_out(cx, channels.members(channel), &[b"message", channel, text]);
        for pattern in patterns.names().filter(|pattern| glob::matches(pattern, channel)) {
            reached +=
                fan_out(cx, patterns.members(pattern), &[b"pmessage", pattern, channel, text]);
        }
        Ok(Reply::count(reached))
    }
}

/// Returns how many connections took the message.
fn fan_out(cx: &mut Cx, conns: impl Iterator<Item = ConnId>, message: &[&[u8]]) -> usize {
    if message.iter().map(|part| part.len()).sum::<usize>() < SHARE_FROM {
        return conns.filter(|conn| reply::send_strings(cx, *conn, message)).count();
    }
    let encode = || {
        let mut encoded = Vec::new();
        reply::strings(message, |bytes| encoded.extend_from_slice(bytes));
        // The output limits count a shared buffer's length, so it should hold nothing more.
        Bytes::from(encoded.into_boxed_slice())
    };
    let mut shared = None;
    conns.filter(|conn| cx.write_shared(*conn, shared.get_or_insert_with(encode))).count()
}
