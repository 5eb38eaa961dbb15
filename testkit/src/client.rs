use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;
use twinloop_engine::Address;

use crate::PATIENCE;

/// A blocking client of either family, whose calls time out. Its helpers panic on any error.
#[derive(Debug)]
pub struct Stream(pub Socket);

/// Connects a blocking client.
#[track_caller]
pub fn connect(address: &Address) -> Stream {
    let socket = match address {
        Address::Tcp(addr) => TcpStream::connect_timeout(addr, PATIENCE).and_then(|stream| {
            stream.set_nodelay(true)?;
            Ok(stream.into())
        }),
        Address::Unix(path) => UnixStream::connect(path).map(Socket::from),
    };
    match socket {
        Ok(socket) => Stream::new(socket),
        Err(error) => panic!("cannot connect to {address}: {error}"),
    }
}

impl Stream {
    /// Wraps a connected socket.
    pub fn new(socket: impl Into<Socket>) -> Self {
        let socket = socket.into();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(socket)
    }

    /// Writes all of `bytes`.
    #[track_caller]
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        { self }.write_all(bytes.as_ref()).unwrap();
    }

    /// Reads exactly `len` bytes.
    #[track_caller]
    pub fn receive(&self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        { self }.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Asserts that `bytes` come next.
    #[track_caller]
    pub fn expect(&self, bytes: impl AsRef<[u8]>) {
        let (bytes, got) = (bytes.as_ref(), self.receive(bytes.as_ref().len()));
        let start = |bytes: &[u8]| bytes[..bytes.len().min(200)].escape_ascii().to_string();
        assert!(got == bytes, "expected \"{}\", got \"{}\"", start(bytes), start(&got));
    }

    /// Reads up to a clean end of input.
    #[track_caller]
    pub fn receive_to_end(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        { self }.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// Reads and discards until a reset, and panics on any other ending.
    #[track_caller]
    pub fn expect_reset(&self) {
        let ending = io::copy(&mut { self }, &mut io::sink()).map_err(|error| error.kind());
        assert_eq!(ending, Err(io::ErrorKind::ConnectionReset));
    }

    /// Sends FIN.
    #[track_caller]
    pub fn half_close(&self) {
        self.0.shutdown(Shutdown::Write).unwrap();
    }

    /// Closes with a reset.
    pub fn reset(self) {
        self.0.set_linger(Some(Duration::ZERO)).unwrap();
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
