//! Addresses as people type them.

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};

use twinloop_engine::Address;

/// Something to listen on or to dial: `127.0.0.1:80`, `[::1]:80`, `localhost:80`, `unix:PATH`, or
/// `unix:@NAME` for an abstract socket of Linux.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint {
    /// An address that needs no look-up.
    Address(Address),
    /// A host name and a port.
    Host(String, u16),
}

impl Endpoint {
    /// Whether it leaves the choice of a port to the system.
    pub(crate) fn is_any_port(&self) -> bool {
        self.port() == Some(0)
    }

    pub(crate) fn port(&self) -> Option<u16> {
        match self {
            Self::Address(address) => address.as_tcp().map(|tcp| tcp.port()),
            Self::Host(_, port) => Some(*port),
        }
    }
}

const NO_PORT: &str = "it needs a host and a port, as in 127.0.0.1:7000, or unix:PATH";
const NO_BRACKETS: &str = "an IPv6 address needs brackets and a port, as in [::1]:7000";

pub(crate) fn parse(text: &str) -> Result<Endpoint, &'static str> {
    if let Some((scheme, path)) = text.split_once(':')
        && scheme.eq_ignore_ascii_case("unix")
    {
        return unix(path.trim_start());
    }
    if let Ok(addr) = text.parse() {
        return Ok(Endpoint::Address(Address::Tcp(addr)));
    }
    if let Some(advice) = advice_on_other_spelling(text) {
        return Err(advice);
    }
    let (host, port) = text.rsplit_once(':').filter(|_| !text.ends_with(']')).ok_or(NO_PORT)?;
    let host = host.trim_end();
    if is_ipv6(text) || is_ipv6(host) {
        return Err(NO_BRACKETS);
    }
    let port = port.trim_start().parse();
    with_port(host, port.map_err(|_| "the port must be one number from 0 to 65535, and come last")?)
}

fn unix(name: &str) -> Result<Endpoint, &'static str> {
    let path = match name.strip_prefix('@') {
        None if name.is_empty() => return Err("the path after unix: is missing"),
        None => name.into(),
        Some("") => return Err("the name after unix:@ is missing"),
        Some(name) => format!("\0{name}"),
    };
    Ok(Endpoint::Address(Address::Unix(path.into())))
}

/// What to write in place of a form that `ss`, `ip addr`, nginx or HAProxy uses.
fn advice_on_other_spelling(text: &str) -> Option<&'static str> {
    Some(match text.to_ascii_lowercase().split_once('@') {
        _ if text.contains("://") => "it is a URL; give only HOST:PORT",
        _ if text.starts_with(['/', '.', '~']) => "for a Unix socket, write unix:PATH",
        Some(("" | "abns" | "abnsz", _)) => "for an abstract Unix socket, write unix:@NAME",
        Some(("unix" | "uxst", _)) => "for a Unix socket, write unix:PATH",
        Some(_) => "leave out the part up to @, and write HOST:PORT or [IPV6]:PORT",
        None if text.contains('/') => "leave out the / and what follows it, and write HOST:PORT",
        None if text.contains(',') => "it is a list; give each address by itself",
        None => return None,
    })
}

/// Whether `text` is an IPv6 address, with or without a zone as in `fe80::1%eth0`.
fn is_ipv6(text: &str) -> bool {
    text.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

pub(crate) fn with_port(host: &str, port: u16) -> Result<Endpoint, &'static str> {
    // `ss` puts the zone after the brackets.
    let bare = match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((ip, zone)) if zone.is_empty() || zone.starts_with('%') => format!("{ip}{zone}"),
        _ => host.into(),
    };
    if let Ok(ip) = bare.parse() {
        Ok(Endpoint::Address(Address::Tcp(SocketAddr::new(ip, port))))
    } else if let Some((ip, zone)) = bare.split_once('%') {
        match is_ipv6(ip) && is_name(zone) {
            // The resolver knows the interfaces' names.
            true => Ok(Endpoint::Host(bare, port)),
            false => Err(
                "leave out the % and the interface; only IPv6 has one, as in [fe80::1%eth0]:7000",
            ),
        }
    } else if host.is_empty() {
        Err("the host is missing: 127.0.0.1 is this machine only, 0.0.0.0 is every interface")
    } else if host == "*" {
        Err("in place of *, write 0.0.0.0 for every IPv4 interface, or [::] for IPv6 as well")
    } else if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        Err("an IPv4 address is four numbers from 0 to 255")
    } else if is_name(host) {
        Ok(Endpoint::Host(host.to_ascii_lowercase(), port))
    } else {
        Err("the host is neither an IP address nor a host name")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Host(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Host(host, port) => write!(f, "{host}:{port}"),
        }
    }
}
