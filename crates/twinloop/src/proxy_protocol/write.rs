//! Making a header for a back end.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ppp::{v1, v2};

use crate::{ConnId, ConnView, Cx};

/// A version of the protocol. It is parsed from `1`, `v1`, `2` or `v2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// A line of text, as HAProxy's `send-proxy` sends.
    V1,
    /// Binary, as its `send-proxy-v2` sends.
    V2,
}

impl FromStr for Version {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        match text.trim() {
            "1" | "v1" | "V1" => Ok(Self::V1),
            "2" | "v2" | "V2" => Ok(Self::V2),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "the versions are v1 and v2")),
        }
    }
}

/// Writes to `backend` a header with the addresses of `client`. Call it before any other write, and
/// before setting a transform such as TLS. `backend` may still be dialling.
///
/// If the client is gone, `backend` is aborted, so that it never goes on without a header.
pub fn send(cx: &mut Cx, client: ConnId, backend: ConnId, version: Version) {
    match cx.conn(client).map(|client| header_for(&client, version)) {
        Some(Ok(header)) => cx.put(backend, header),
        _ => cx.abort(backend),
    }
}

/// A header with the addresses of `client`. For a client of a Unix socket, the header has no
/// addresses.
///
/// ```
/// # #[cfg(feature = "task")]
/// # async fn example(client: twinloop::task::TcpStream) -> std::io::Result<()> {
/// use tokio::io::AsyncWriteExt;
/// use twinloop::proxy_protocol::{Version, header_for};
///
/// let header = client.with_conn(|client| header_for(client, Version::V2))??;
/// let mut backend = twinloop::task::TcpStream::connect("localhost:6379").await?;
/// backend.write_all(&header).await?;
/// # Ok(())
/// # }
/// ```
///
/// # Errors
///
/// If the client has no socket: it is still dialling, or has closed.
pub fn header_for(client: &ConnView<'_>, version: Version) -> io::Result<Vec<u8>> {
    let destination = client.local_addr()?.as_tcp();
    let source = client.peer_addr().and_then(|peer| peer.as_tcp());
    Ok(header(source.zip(destination), version))
}

/// A header with this source and destination, or with none, as a health check sends.
pub fn header(addresses: Option<(SocketAddr, SocketAddr)>, version: Version) -> Vec<u8> {
    let addresses = addresses.map(|(source, destination)| {
        match source.is_ipv4() == destination.is_ipv4() {
            true => (source, destination),
            // A header has one family for both.
            false => (as_ipv6(source), as_ipv6(destination)),
        }
    });
    let builder = match (version, addresses) {
        (Version::V1, _) => {
            return addresses.map_or(v1::Addresses::Unknown, Into::into).to_string().into();
        }
        (Version::V2, Some(addresses)) => v2::Builder::with_addresses(
            v2::Version::Two | v2::Command::Proxy,
            v2::Protocol::Stream,
            addresses,
        ),
        (Version::V2, None) => v2::Builder::new(
            v2::Version::Two | v2::Command::Local,
            v2::AddressFamily::Unspecified | v2::Protocol::Unspecified,
        ),
    };
    builder.build().expect("two addresses fit in a header")
}

fn as_ipv6(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(ip) => (ip.to_ipv6_mapped(), address.port()).into(),
        IpAddr::V6(_) => address,
    }
}
