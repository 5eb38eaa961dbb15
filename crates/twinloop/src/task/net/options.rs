//! A stream's socket options.

use std::io::{self, ErrorKind};
use std::time::Duration;

use socket2::Socket;

use super::{Stream, TcpStream};

/// Defines a socket option's setter and getter, in terms of socket2's.
macro_rules! options {
    ($($name:literal: $type:ty, $set:ident = $os_set:ident, $get:ident = $os_get:ident;)+) => {$(
        #[doc = concat!("Sets `", $name, "`. It has no effect in a simulation, or once the connection is over.")]
        pub fn $set(&self, value: $type) -> io::Result<()> {
            self.link().with_socket(move |socket| socket.map_or(Ok(()), |it| it.$os_set(value)))
        }

        #[doc = concat!("The value of `", $name, "`.")]
        pub fn $get(&self) -> io::Result<$type> {
            self.with_socket(Socket::$os_get)
        }
    )+};
}

impl<A> Stream<A> {
    /// Calls `run` with the socket, for any option. Do not read or write it, or make it blocking.
    ///
    /// Away from the stream's loop, this and the other option calls block until the loop answers.
    ///
    /// # Errors
    ///
    /// `NotConnected` in a simulation, and once the connection is over.
    pub fn with_socket<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Socket) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        self.link().with_socket(|socket| run(socket.ok_or(ErrorKind::NotConnected)?))
    }

    /// Takes the socket's pending error. The loop has usually taken it already, and then reads and
    /// writes report it.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.link().with_socket(|socket| socket.map_or(Ok(None), Socket::take_error))
    }

    options! {
        "TCP_NODELAY": bool, set_nodelay = set_tcp_nodelay, nodelay = tcp_nodelay;
    }

    /// The user, group and process of a Unix socket's peer.
    #[cfg(target_os = "linux")]
    pub fn peer_cred(&self) -> io::Result<UCred> {
        self.link().peer_addr::<std::path::PathBuf>()?;
        let (uid, gid, pid) = self.with_socket(crate::engine::sys::peer_credentials)?;
        Ok(UCred { uid, gid, pid })
    }
}

impl TcpStream {
    options! {
        "IP_TTL": u32, set_ttl = set_ttl_v4, ttl = ttl_v4;
    }

    #[cfg(target_os = "linux")]
    options! {
        "TCP_QUICKACK": bool, set_quickack = set_tcp_quickack, quickack = tcp_quickack;
    }

    /// Makes the connection end in a reset when the stream is dropped.
    pub fn set_zero_linger(&self) -> io::Result<()> {
        self.set_linger(Some(Duration::ZERO))
    }

    /// With zero, makes the connection end in a reset when the stream is dropped. Any other value
    /// restores the usual close, which sends everything and never blocks.
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        let resets = linger == Some(Duration::ZERO);
        self.link().update(move |entry, _| entry.resets_on_drop = resets);
        Ok(())
    }

    /// Zero if the connection is to end in a reset, and otherwise `None`.
    pub fn linger(&self) -> io::Result<Option<Duration>> {
        let (key, conn) = (self.link().key, self.link().conn);
        self.link().queue.call(move |state, _| {
            state.streams.find(key, conn)?.resets_on_drop.then_some(Duration::ZERO)
        })
    }
}

/// The credentials of a Unix socket's peer.
#[cfg(target_os = "linux")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UCred {
    uid: u32,
    gid: u32,
    pid: i32,
}

#[cfg(target_os = "linux")]
impl UCred {
    /// Its user id.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// Its group id.
    pub fn gid(&self) -> u32 {
        self.gid
    }

    /// Its process id, unless it is in a namespace that this process cannot see.
    pub fn pid(&self) -> Option<i32> {
        (self.pid != 0).then_some(self.pid)
    }
}
