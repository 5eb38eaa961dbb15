//! Whose input is read next, on both engines. Sockets whose last read was small go first, so a
//! request waits for one turn of a flood, and not for a read from every flooding socket.

use std::collections::VecDeque;

use crate::Token;

/// A read of this many bytes, or one that fills its buffer, makes a socket a bulk sender until its
/// next read.
const BULK_READ: usize = 16 << 10;

/// After this many small reads a bulk sender has its turn, so that those are never starved.
const MOST_OVERTAKINGS: u8 = 15;

#[inline]
pub(crate) fn is_bulk(len: usize, buffer_size: usize) -> bool {
    len >= BULK_READ.min(buffer_size)
}

/// Sockets in the order that they came.
#[derive(Default)]
struct Lane {
    sockets: VecDeque<Token>,
    /// How many of them were there when the turn began. The others wait, so none is read twice.
    due: usize,
}

impl Lane {
    #[inline]
    fn pop(&mut self) -> Option<Token> {
        self.due = self.due.checked_sub(1)?;
        self.sockets.pop_front()
    }
}

/// The sockets that are known to have input.
#[derive(Default)]
pub(crate) struct ReadQueue {
    light: Lane,
    bulk: Lane,
    /// How many sockets have gone ahead of the first bulk sender.
    overtakings: u8,
}

impl ReadQueue {
    pub fn len(&self) -> usize {
        self.light.sockets.len() + self.bulk.sockets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn push(&mut self, id: Token, is_bulk: bool) {
        if is_bulk { &mut self.bulk } else { &mut self.light }.sockets.push_back(id);
    }

    pub fn begin_turn(&mut self) {
        (self.light.due, self.bulk.due) = (self.light.sockets.len(), self.bulk.sockets.len());
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Token> {
        if self.bulk.due > 0 && (self.light.due == 0 || self.overtakings == MOST_OVERTAKINGS) {
            self.overtakings = 0;
            return self.bulk.pop();
        }
        self.overtakings += u8::from(self.bulk.due > 0);
        self.light.pop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_kind_starves_when_a_turn_has_one_read() {
        let mut queue = ReadQueue::default();
        for id in 0..4 {
            queue.push(Token(id), id >= 2);
        }
        let order = [(); 64].map(|()| {
            queue.begin_turn();
            let Token(id) = queue.pop().unwrap();
            queue.push(Token(id), id >= 2);
            id
        });
        let reads = [0, 1, 2, 3].map(|id| order.iter().filter(|other| **other == id).count());
        assert_eq!((order[0], reads), (0, [30, 30, 2, 2]));
    }
}
