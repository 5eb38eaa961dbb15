use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::{fs, io};

use socket2::{Socket, Type};

use super::{configure, stream_socket};
use crate::{Address, BindOptions, SocketOptions};

/// A listening socket of the operating system.
#[derive(Debug)]
pub struct OsListener {
    // Declared first: while the socket is open, no other server takes the path for a stale one.
    _file: Option<SocketFile>,
    socket: Socket,
    address: Address,
    options: SocketOptions,
}

impl OsListener {
    /// Binds and listens.
    ///
    /// A Unix socket file that a dead process left behind is replaced, and the new one is removed
    /// on drop. Any other file at the path is left alone, and is an error.
    pub fn bind(address: &Address, options: &BindOptions) -> io::Result<Self> {
        let socket = stream_socket(address, &options.socket)?;
        let os_address = address.to_os()?;
        let file = match address {
            Address::Tcp(ip) => {
                socket.set_reuse_address(options.reuse_address)?;
                socket.set_reuse_port(options.reuse_port)?;
                if ip.is_ipv6() {
                    socket.set_only_v6(options.only_v6)?;
                }
                socket.bind(&os_address)?;
                None
            }
            Address::Unix(path) => {
                if is_stale(path) {
                    fs::remove_file(path)?;
                }
                socket.bind(&os_address)?;
                Some(SocketFile::claim(path)?)
            }
        };
        socket.listen(i32::try_from(options.backlog).unwrap_or(i32::MAX))?;
        let address = socket.local_addr()?.into();
        Ok(Self { _file: file, socket, address, options: options.socket.clone() })
    }

    /// Takes over a socket that already listens, such as one from a service manager. Its socket
    /// file, if any, stays when it is dropped.
    pub fn from_socket(socket: Socket, options: &SocketOptions) -> io::Result<Self> {
        if socket.r#type()? != Type::STREAM || !socket.is_listener()? {
            let message = "the descriptor is not a listening stream socket";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let address = socket.local_addr()?.into();
        socket.set_nonblocking(true)?;
        socket.set_cloexec(true)?;
        configure(&socket, &address, options)?;
        Ok(Self { _file: None, socket, address, options: options.clone() })
    }

    /// The address that it is bound to.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The socket itself.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Accepts one client; `None` if that client was gone already.
    pub(crate) fn accept(&self) -> io::Result<Option<(Socket, Address)>> {
        match self.socket.accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC) {
            Ok((socket, peer)) => {
                let peer = Address::from(peer);
                // TCP sockets inherit their options from the listener, which saves three calls.
                if let Address::Unix(_) = peer {
                    configure(&socket, &peer, &self.options)?;
                }
                Ok(Some((socket, peer)))
            }
            Err(error) if concerns_one_client(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Linux reports a new socket's pending network error as an error of `accept`.
fn concerns_one_client(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    let network = matches!(error.kind(), HostUnreachable | NetworkUnreachable | NetworkDown);
    network
        || matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted)
        || error.raw_os_error() == Some(libc::EPROTO)
}

/// Whether `path` is a socket file with no socket behind it.
fn is_stale(path: &Path) -> bool {
    // A live server answers a datagram socket with "wrong type", and sees no client.
    let probe = || UnixDatagram::unbound()?.connect(path);
    fs::symlink_metadata(path).is_ok_and(|meta| meta.file_type().is_socket())
        && probe().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Removes a socket file on drop, unless another has taken its place.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl SocketFile {
    fn claim(path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, identity: Self::identity(path)? })
    }

    fn identity(path: &Path) -> io::Result<(u64, u64)> {
        fs::symlink_metadata(path).map(|meta| (meta.dev(), meta.ino()))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if Self::identity(&self.path).is_ok_and(|identity| identity == self.identity)
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(path = ?self.path, %error, "cannot remove the socket file");
        }
    }
}
