use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use socket2::SockAddr;

/// Where a stream socket is bound or connected.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Address {
    /// TCP over IPv4 or IPv6.
    Tcp(SocketAddr),
    /// A Unix socket. The path is empty for a socket with no name, as most clients are.
    Unix(PathBuf),
}

impl Address {
    /// The IP address and port, unless this is a Unix socket.
    pub fn as_tcp(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(addr) => Some(*addr),
            Self::Unix(_) => None,
        }
    }

    pub(crate) fn to_os(&self) -> io::Result<SockAddr> {
        match self {
            Self::Tcp(addr) => Ok((*addr).into()),
            Self::Unix(path) => SockAddr::unix(path),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(addr: SocketAddr) -> Self {
        Self::Tcp(addr)
    }
}

impl From<SockAddr> for Address {
    fn from(addr: SockAddr) -> Self {
        match addr.as_socket() {
            Some(addr) => Self::Tcp(addr),
            #[cfg(unix)]
            None => Self::Unix(addr.as_pathname().map(PathBuf::from).unwrap_or_default()),
            #[cfg(not(unix))]
            None => Self::Unix(PathBuf::new()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(addr) => addr.fmt(f),
            Self::Unix(path) => {
                // A peer chooses its own path, so control characters must not reach a log.
                f.write_str("unix:")?;
                path.to_string_lossy().chars().try_for_each(|c| match c.is_control() {
                    true => write!(f, "{}", c.escape_default()),
                    false => write!(f, "{c}"),
                })
            }
        }
    }
}
