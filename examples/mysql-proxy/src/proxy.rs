//! The client port. Each client that logs in has one back end until it leaves.

use std::fmt::Display;

use twinloop::pool::{Checkout, Lease, PoolError};
use twinloop::{Address, ConnId, ConnMap, Cx, Ending, Guard, Handler, Input};

use crate::conversation::{Conversation, Stop};
use crate::gate::Gate;
use crate::handshake::Hello;
use crate::packet::{self, ERR, Fault};
use crate::upstream::{Pools, Setup, Upstream};

pub struct Proxy {
    gate: Gate,
    pools: Pools,
    /// By the client's connection.
    sessions: ConnMap<Session>,
    /// The client of each leased back end.
    clients: ConnMap<ConnId>,
}

struct Session {
    stage: Stage,
    lease: Option<Lease<Upstream>>,
    /// Keeps back the client's input while the session cannot take it.
    hold: Option<Guard>,
}

/// `sequence` is that of the answer that the login still needs.
enum Stage {
    Waiting {
        _checkout: Checkout<Upstream>,
    },
    Preparing {
        setup: Setup,
        sequence: u8,
    },
    Open {
        conversation: Conversation,
        _links: [Guard; 2],
    },
    /// The back end was lost between commands. The next one gets this error.
    Orphaned(Fault),
}

impl Proxy {
    pub fn new(gate: Gate, pools: Pools) -> Self {
        Self { gate, pools, sessions: ConnMap::new(), clients: ConnMap::new() }
    }

    fn borrow(&mut self, cx: &mut Cx, client: ConnId, hello: Hello, sequence: u8) {
        let pool = self.pools.matching(hello.flags);
        let _checkout = pool.checkout(cx, move |proxy: &mut Self, cx, lease| {
            let fault = match lease {
                Ok(lease) => return proxy.prepare(cx, client, lease, &hello, sequence),
                Err(error @ PoolError::Unavailable(_)) => Fault::new(1429, "HY000", error),
                Err(error) => Fault::new(1040, "08004", error),
            };
            fault.close(cx, client, sequence);
        });
        let (stage, hold) = (Stage::Waiting { _checkout }, Some(cx.hold(client)));
        self.sessions.insert(client, Session { stage, lease: None, hold });
    }

    fn prepare(
        &mut self,
        cx: &mut Cx,
        client: ConnId,
        lease: Lease<Upstream>,
        hello: &Hello,
        sequence: u8,
    ) {
        let salt = lease.state().unwrap_or_default();
        let setup = Setup::begin(cx, lease.conn(), &self.gate.account, &salt, hello);
        self.clients.insert(lease.conn(), client);
        let session = &mut self.sessions[client];
        (session.stage, session.lease) = (Stage::Preparing { setup, sequence }, Some(lease));
    }

    fn on_client_data(&mut self, cx: &mut Cx, client: ConnId, input: &mut Input) {
        let session = &mut self.sessions[client];
        match (&mut session.stage, &session.lease) {
            (Stage::Open { conversation, .. }, Some(lease)) => {
                let (passed, stop) = conversation.hear_client(input);
                cx.write(lease.conn(), input.consume(passed));
                match stop {
                    None => {}
                    Some(Stop::Busy) => session.hold = Some(cx.hold(client)),
                    Some(Stop::Unsupported(command)) => {
                        let message = format!("command {command:#04x} is not supported");
                        Fault::new(1047, "08S01", message).close(cx, client, 1);
                        self.end(cx, client);
                    }
                    Some(_) => self.end(cx, client),
                }
            }
            (Stage::Orphaned(fault), _) => fault.close(cx, client, 1),
            _ => {}
        }
    }

    fn on_server_data(&mut self, cx: &mut Cx, client: ConnId, server: ConnId, input: &mut Input) {
        let session = &mut self.sessions[client];
        match (&mut session.stage, &mut session.lease) {
            (Stage::Open { conversation, .. }, _) => {
                let (passed, stop) = conversation.hear_server(input);
                cx.write(client, input.consume(passed));
                if stop.is_some() {
                    return self.lose_server(cx, client, "it sent an unexpected packet");
                }
                // A command that was held back may be able to go now.
                session.hold.take_if(|_| conversation.awaits_client());
            }
            (Stage::Preparing { setup, sequence }, Some(lease)) => {
                let salt = lease.state_mut().get_or_insert_default();
                let answer = match setup.advance(cx, server, &self.gate.account, salt, input) {
                    Ok(Some(answer)) => answer,
                    Ok(None) => return,
                    Err(error) => return self.lose_server(cx, client, error),
                };
                packet::send(cx, client, *sequence, answer);
                if answer.starts_with(&[ERR]) {
                    return self.end(cx, client);
                }
                let _links = [cx.link(client, server), cx.link(server, client)];
                session.stage = Stage::Open { conversation: Conversation::default(), _links };
                session.hold = None;
            }
            _ => {}
        }
        self.end_if_draining(cx, client);
    }

    /// Tells the client, as soon as it is listening.
    fn lose_server(&mut self, cx: &mut Cx, client: ConnId, why: impl Display) {
        let session = &mut self.sessions[client];
        if let Some(lease) = session.lease.take() {
            self.clients.remove(lease.conn());
        }
        let fault = Fault::new(1158, "08S01", format!("lost the server: {why}"));
        let sequence = match &session.stage {
            Stage::Open { conversation, .. } if conversation.is_idle() && !cx.is_stopping() => {
                (session.stage, session.hold) = (Stage::Orphaned(fault), None);
                return;
            }
            Stage::Open { conversation, .. } => conversation.room_for_error(),
            Stage::Preparing { sequence, .. } => Some(*sequence),
            _ => None,
        };
        sequence.into_iter().for_each(|sequence| fault.close(cx, client, sequence));
        self.end(cx, client);
    }

    /// Closes the client. Its back end is lent again only if nothing is under way on it.
    fn end(&mut self, cx: &mut Cx, client: ConnId) {
        cx.close(client);
        self.gate.forget(client);
        let Some(Session { stage, lease: Some(lease), .. }) = self.sessions.remove(client) else {
            return;
        };
        self.clients.remove(lease.conn());
        if let Stage::Open { conversation, .. } = stage {
            if conversation.is_idle() {
                lease.release(cx);
            } else if conversation.is_in_result_set() {
                // An orderly close would read the remaining rows.
                cx.abort(lease.conn());
            }
        }
    }

    /// A drain lets commands and transactions finish.
    fn end_if_draining(&mut self, cx: &mut Cx, client: ConnId) {
        let is_at_work = |session: &Session| match &session.stage {
            Stage::Open { conversation: it, .. } => !it.is_idle() || it.is_in_transaction(),
            _ => false,
        };
        if cx.is_stopping() && !self.sessions.get(client).is_some_and(is_at_work) {
            self.end(cx, client);
        }
    }
}

impl Handler for Proxy {
    fn on_accept(&mut self, cx: &mut Cx, client: ConnId, _: &Address) {
        self.gate.greet::<Self>(cx, client);
    }

    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(&client) = self.clients.get(conn) {
            self.on_server_data(cx, client, conn, input);
        } else if self.sessions.contains(conn) {
            self.on_client_data(cx, conn, input);
        } else if self.gate.holds(conn)
            && let Some((hello, sequence)) = self.gate.admit(cx, conn, input)
        {
            self.borrow(cx, conn, hello, sequence);
        }
    }

    fn on_hangup(&mut self, cx: &mut Cx, client: ConnId) {
        // An open session is held for the commands that it has sent ahead, and those still run.
        if self.sessions.get(client).is_some_and(|session| session.lease.is_none()) {
            self.end(cx, client);
        }
    }

    fn on_close(&mut self, cx: &mut Cx, conn: ConnId, ending: &Ending) {
        match self.clients.get(conn) {
            Some(&client) => self.lose_server(cx, client, &ending.reason),
            None => self.end(cx, conn),
        }
    }

    fn on_shutdown(&mut self, cx: &mut Cx) {
        let mut clients = cx.connections();
        clients.retain(|conn| !self.clients.contains(*conn));
        clients.into_iter().for_each(|client| self.end_if_draining(cx, client));
    }
}
