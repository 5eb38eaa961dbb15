//! `Cx`: passing listeners to the process that replaces this one.

use std::io;

use super::{Cx, Message};
use crate::listener::ListeningSocket;

/// Passing listeners on. The feature `upgrade` is built from these, and is easier to use.
impl Cx {
    /// The sockets that this loop accepts on, for the next process's
    /// [`Builder::inherit_listeners`](crate::Builder::inherit_listeners).
    pub fn listening_sockets(&mut self) -> io::Result<Vec<ListeningSocket>> {
        self.listeners.sockets(&mut self.env)
    }

    /// Suspends or resumes accepting on this loop's sockets. While they are suspended, new clients
    /// wait in the backlog. The loop still takes the clients that have already been accepted for
    /// it, which a pause by [`set_accepting`](Self::set_accepting) would stop.
    pub fn suspend_listeners(&mut self, suspended: bool) {
        self.listeners.suspend(&mut self.env, suspended);
    }

    /// Closes this loop's listeners, once it has taken on the clients that were accepted for it, and
    /// leaves their socket files to the next process.
    pub fn give_up_listeners(&mut self) {
        self.listeners.leave_files(&mut self.env);
        self.inbox.mailbox.tell(Message::CloseListeners);
    }

    /// Makes this loop responsible for removing the socket files of its inherited listeners, and
    /// closes the inherited sockets that no loop has asked for.
    pub fn take_charge_of_listeners(&mut self) {
        self.listeners.take_charge(&mut self.env);
    }
}
