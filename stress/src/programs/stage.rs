//! All that a run knows, on all its hosts, and the verdict at its end.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use twinloop::{Address, ConnId, Endpoint, Key};

use super::actor::Actor;
use super::program::{HOSTS, Mishap, Op, Program, SideId};
use super::side::{Life, Side};

pub type Shared = Rc<RefCell<Stage>>;

pub struct Stage {
    pub program: Program,
    /// What each host listens on and is dialled as.
    pub names: [&'static str; HOSTS],
    pub actors: [Vec<Key<Actor>>; HOSTS],
    pub sides: Vec<Side>,
    pub by_conn: BTreeMap<ConnId, SideId>,
    /// The listeners of each session.
    pub servers: BTreeMap<usize, Address>,
    pub proxies: BTreeMap<usize, Address>,
    pub hook_fails: bool,
}

#[derive(Debug)]
pub struct Report {
    /// What the promises fix about each side of the gentle sessions.
    pub fixed: Vec<Outcome>,
    pub endings: Vec<String>,
    pub bytes: u64,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    side: SideId,
    clean: bool,
    sent: u64,
    /// How many bytes came before the end of input, unless it closed without waiting for them.
    received: Option<u64>,
}

impl Stage {
    pub fn new(program: &Program, names: [&'static str; HOSTS]) -> Shared {
        let sides = (0..program.sides.len()).map(Side::new).collect();
        let (actors, by_conn, servers, proxies, hook_fails) = Default::default();
        let program = program.clone();
        let stage = Self { program, names, actors, sides, by_conn, servers, proxies, hook_fails };
        Rc::new(RefCell::new(stage))
    }

    pub fn sides_on(&self, host: usize) -> Vec<SideId> {
        (0..self.sides.len()).filter(|id| self.program.sides[*id].host == host).collect()
    }

    /// Where a session's dialler goes. Half of them go by name, to exercise the look-up.
    pub fn entrance(&self, session: usize) -> Endpoint {
        let (host, address) = match self.program.relays[session] {
            Some(relay) => (relay.host, &self.proxies[&session]),
            None => (self.program.sides[2 * session + 1].host, &self.servers[&session]),
        };
        match address.as_tcp().filter(|tcp| session % 2 == 1 && !tcp.ip().is_loopback()) {
            Some(tcp) => Endpoint::Host(self.names[host].into(), tcp.port()),
            None => Endpoint::Address(address.clone()),
        }
    }

    /// The first side that still has something to do.
    pub fn unsettled(&self) -> Option<&Side> {
        self.sides.iter().find(|side| {
            let role = &self.program.sides[side.id];
            let struck = role.host == 0 && self.program.mishap.is_some();
            match side.life {
                Life::Unborn => self.program.is_gentle(side.id) || (side.id % 2 == 0 && !struck),
                Life::Over => !struck && side.next_step < role.steps.len(),
                _ => true,
            }
        })
    }

    pub fn verdict(&self) -> Report {
        if let Some(side) = self.unsettled() {
            side.require(false, "every dial and connection comes to an end");
        }
        self.sides.iter().for_each(|side| self.judge(side));
        let fates = self.sides.iter().filter_map(|side| side.fate.as_ref());
        let gentle = self.sides.iter().filter(|side| self.program.is_gentle(side.id));
        Report {
            fixed: gentle.map(|side| self.fixed_outcome(side)).collect(),
            endings: fates.map(|fate| fate.how.clone()).collect(),
            bytes: self.sides.iter().map(|side| side.offered).sum(),
        }
    }

    fn judge(&self, side: &Side) {
        let peer = &self.sides[side.id ^ 1];
        let peer_sent = peer.fate.as_ref().map_or(0, |fate| fate.sent);
        side.require(side.offered <= peer_sent, "bytes that are reported unsent do not arrive");

        // A dial that is given up as it succeeds looks like an empty connection from the other end.
        let relay = self.program.relays[side.id / 2];
        let peer_opened = peer.fate.as_ref().is_some_and(|fate| fate.opened);
        let stillborn = side.offered == 0 && (relay.is_some() || !peer_opened);
        // A stopping proxy closes a relay that has fallen silent, finished or not.
        let stopped = relay.is_some() && matches!(self.program.mishap, Some(Mishap::Stop(_)));
        if side.saw_end && !stillborn && !stopped {
            side.require(side.offered == peer.written(), "a clean end comes after every byte");
        }
    }

    fn fixed_outcome(&self, side: &Side) -> Outcome {
        let (role, peer) = (&self.program.sides[side.id], &self.program.sides[side.id ^ 1]);
        let listens = !role.does(Op::Close);
        let outcome = Outcome {
            side: side.id,
            clean: side.fate.as_ref().is_some_and(|fate| fate.clean),
            sent: side.fate.as_ref().map_or(0, |fate| fate.sent),
            received: (listens && side.saw_end).then_some(side.offered),
        };
        let received = listens.then_some(peer.output() as u64);
        let promised = Outcome { side: side.id, clean: true, sent: role.output() as u64, received };
        side.require(outcome == promised, &format!("the outcome is {promised:?}"));
        outcome
    }
}
