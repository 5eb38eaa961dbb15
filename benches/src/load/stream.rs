//! The generator's non-blocking streams, plain or under TLS.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;

use mio::net::TcpStream;
use rustls::ClientConnection;

/// rustls reads 4 KiB at a time, which would cost a system call each.
const TLS_READ_BYTES: usize = 16 * 1024;

pub enum Stream {
    Plain(TcpStream),
    Tls(BufReader<TcpStream>, Box<ClientConnection>),
}

impl Stream {
    /// Takes a session whose handshake is over.
    pub fn new(socket: TcpStream, session: Option<ClientConnection>) -> Self {
        match session {
            None => Self::Plain(socket),
            Some(tls) => Self::Tls(BufReader::with_capacity(TLS_READ_BYTES, socket), tls.into()),
        }
    }

    /// Whether a read that does not fill its buffer shows that nothing more has arrived.
    pub fn short_read_drains(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    pub fn shutdown_write(&self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.shutdown(Shutdown::Write),
            Self::Tls(socket, _) => socket.get_ref().shutdown(Shutdown::Write),
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (socket, tls) = match self {
            Self::Plain(socket) => return socket.read(buffer),
            Self::Tls(socket, tls) => (socket, tls),
        };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            tls.read_tls(socket)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match self {
            Self::Plain(socket) => socket.write(bytes),
            Self::Tls(_, tls) => tls.writer().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Self::Tls(socket, tls) = self
            && tls.wants_write()
        {
            tls.write_tls(socket.get_mut())?;
        }
        Ok(())
    }
}
