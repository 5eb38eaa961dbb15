//! Where load may go: loopback addresses and nowhere else.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use socket2::SockRef;

use super::TlsClient;

/// How long a connection may take to open, directly or through a proxy.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An address on this machine. The generator takes no other kind.
#[derive(Clone, Copy, Debug, serde::Deserialize, serde::Serialize)]
pub struct Loopback(SocketAddr);

impl Loopback {
    /// Asks the kernel for a free port.
    pub const ANY_PORT: Self = Self(SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0));

    pub fn addr(self) -> SocketAddr {
        self.0
    }

    /// Opens a lasting connection.
    pub(super) fn connect(self) -> Result<TcpStream> {
        let socket = TcpStream::connect_timeout(&self.0, CONNECT_TIMEOUT);
        lasting(socket.with_context(|| format!("cannot connect to {self}"))?)
    }
}

fn lasting(socket: TcpStream) -> Result<TcpStream> {
    socket.set_nodelay(true)?;
    // Ending with a reset leaves no ports in TIME_WAIT for the next trial to run short of.
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    Ok(socket)
}

impl FromStr for Loopback {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let addr: SocketAddr =
            text.parse().with_context(|| format!("`{text}` is not of the form 127.0.0.1:7000"))?;
        ensure!(
            addr.ip().is_loopback(),
            "{addr} is not a loopback address; load goes nowhere else"
        );
        Ok(Self(addr))
    }
}

impl fmt::Display for Loopback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The listener behind a proxy under test.
pub struct Upstream(TcpListener);

impl Upstream {
    pub fn bind(addr: Loopback) -> Result<Self> {
        let listener = TcpListener::bind(addr.0).with_context(|| format!("cannot bind {addr}"))?;
        // On Linux this bounds `accept` too.
        SockRef::from(&listener).set_read_timeout(Some(CONNECT_TIMEOUT))?;
        Ok(Self(listener))
    }

    pub fn addr(&self) -> Result<Loopback> {
        Ok(Loopback(self.0.local_addr()?))
    }

    pub(super) fn accept(&self) -> Result<TcpStream> {
        let addr = self.addr()?;
        lasting(self.0.accept().with_context(|| format!("the proxy did not dial {addr}"))?.0)
    }
}

/// The server under test.
pub struct Target {
    pub server: Loopback,
    /// Present when the server is a proxy.
    pub upstream: Option<Upstream>,
    /// Present when the server speaks TLS.
    pub tls: Option<TlsClient>,
}
