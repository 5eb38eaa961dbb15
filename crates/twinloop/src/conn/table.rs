use std::ops::{Index, IndexMut};

use slab::Slab;
use twinloop_engine::Token;

use super::{Conn, ConnId, Slot, State};

/// A loop's connections. Ids come from the program and are checked; slots come from the engine
/// and the loop's own lists.
pub(crate) struct Table {
    slab: Slab<Conn>,
    loop_serial: u32,
    generation: u32,
    background: usize,
}

impl Table {
    pub fn new(loop_serial: u32) -> Self {
        Self { slab: Slab::new(), loop_serial, generation: 0, background: 0 }
    }

    /// How many there are, not counting the loop's own.
    pub fn foreground(&self) -> usize {
        self.slab.len() - self.background
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    /// The slot that the next `insert` fills.
    pub fn next_slot(&self) -> Slot {
        Token(self.slab.vacant_key() as u32)
    }

    pub fn insert(&mut self, mut conn: Conn) -> ConnId {
        self.generation = self.generation.wrapping_add(1);
        let id = ConnId::new(self.loop_serial, self.generation, self.next_slot());
        conn.stamp = id.stamp;
        self.background += usize::from(conn.is(State::BACKGROUND));
        self.slab.insert(conn);
        id
    }

    pub fn remove(&mut self, slot: Slot) -> Conn {
        let conn = self.slab.remove(slot.0 as usize);
        self.background -= usize::from(conn.is(State::BACKGROUND));
        conn
    }

    #[inline]
    pub fn id(&self, slot: Slot) -> ConnId {
        ConnId { stamp: self[slot].stamp, slot }
    }

    #[inline]
    pub fn get(&self, id: ConnId) -> Option<&Conn> {
        self.slab.get(id.slot.0 as usize).filter(|conn| conn.stamp == id.stamp)
    }

    #[inline]
    pub fn get_mut(&mut self, id: ConnId) -> Option<&mut Conn> {
        self.slab.get_mut(id.slot.0 as usize).filter(|conn| conn.stamp == id.stamp)
    }

    /// The connection, unless it is gone or has any of `excluded` set.
    #[inline]
    pub fn unless(&mut self, id: ConnId, excluded: State) -> Option<&mut Conn> {
        self.get_mut(id).filter(|conn| !conn.is(excluded))
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnId, &Conn)> {
        let with_id =
            |(index, conn): (usize, &Conn)| ConnId { stamp: conn.stamp, slot: Token(index as u32) };
        self.slab.iter().map(move |entry| (with_id(entry), entry.1))
    }

    /// The ids of those that `wanted` picks.
    pub fn select(&self, wanted: impl Fn(&Conn) -> bool) -> Vec<ConnId> {
        self.iter().filter(|(_, conn)| wanted(conn)).map(|(id, _)| id).collect()
    }
}

impl Index<Slot> for Table {
    type Output = Conn;

    #[inline]
    fn index(&self, slot: Slot) -> &Conn {
        &self.slab[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Table {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut Conn {
        &mut self.slab[slot.0 as usize]
    }
}
