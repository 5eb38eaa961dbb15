//! What the topics share.

mod log;
mod probe;
mod rig;
mod twice;

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
pub use twinloop::*;
pub use twinloop_testkit::{
    PATIENCE, Pattern, Stream, Usage, connect, eventually, in_time, isolated, on_each_engine,
};

pub use self::log::Warnings;
pub use self::probe::{Heard, Probe};
pub use self::rig::Rig;
pub use self::twice::Twice;

pub const ANY_PORT: &str = "127.0.0.1:0";
pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = ms(100);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn on(engine: EngineKind) -> Builder {
    Builder::new().engine(engine)
}

/// With a small send buffer, output that a peer does not read stays in the loop's queue.
pub fn narrow(engine: EngineKind) -> Builder {
    on(engine).socket_options(SocketOptions::new().send_buffer(64 * KIB).recv_buffer(64 * KIB))
}

pub fn noise(len: usize) -> Vec<u8> {
    Pattern::new(0).next_bytes(len)
}

/// Stands for any socket error in [`Rig::expect_ending`].
pub fn broken() -> CloseReason {
    CloseReason::Error(ErrorKind::Other.into())
}

/// Leaves every other callback at its default.
pub struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        echo(cx, conn, input);
    }
}

pub fn echo(cx: &mut Cx, conn: ConnId, input: &mut Input) {
    cx.write(conn, input.consume_all());
}

pub fn echo_lines(cx: &mut Cx, conn: ConnId, input: &mut Input) {
    while cx.ready(conn)
        && let Some(line) = input.take_until(b'\n')
    {
        cx.write(conn, line);
    }
}

/// An echo server in the background, and its address.
pub fn echo_server(builder: Builder) -> (Group, Address) {
    let group = builder.listen(ANY_PORT).spawn(|_| Echo).unwrap();
    let address = group.addresses()[0].clone();
    (group, address)
}

#[track_caller]
pub fn ping(client: &Stream) {
    client.send("ping\n");
    client.expect("ping\n");
}

/// Connects, and waits until an echo server has taken the client on.
#[track_caller]
pub fn served(address: &Address) -> Stream {
    let client = connect(address);
    ping(&client);
    client
}

/// Sends `len` bytes and FIN one way, and checks what comes out.
pub fn pour(from: &Stream, to: &Stream, seed: u64, len: usize) {
    thread::scope(|scope| {
        scope.spawn(|| {
            from.send(Pattern::new(seed).next_bytes(len));
            from.half_close();
        });
        assert_eq!(Pattern::new(seed).check_to_end(to), len as u64);
    });
}

/// Sends `len` bytes to an echo server while checking what comes back.
pub fn echo_in_bulk(client: &Stream, seed: u64, len: usize) {
    pour(client, client, seed, len);
}

#[track_caller]
pub fn assert_nothing_arrived(client: &Stream) {
    let flags = libc::MSG_DONTWAIT | libc::MSG_PEEK;
    let peeked = client.0.recv_with_flags(&mut [std::mem::MaybeUninit::uninit()], flags);
    assert_eq!(peeked.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
}

/// Asserts that the peer resets the connection without sending a byte.
#[track_caller]
pub fn expect_only_a_reset(mut client: &Stream) {
    let read = io::Read::read(&mut client, &mut [0]);
    assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

/// A port that refuses clients, and that no other test can take while the socket lives.
pub fn closed_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&ANY_PORT.parse::<SocketAddr>().unwrap().into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// Sets the limit on descriptors, for an isolated test. `None` is the most that is allowed.
pub fn limit_descriptors(limit: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: limit.or(maximum), maximum }).unwrap();
}

/// The first half blocks a thread until the second is called or dropped.
pub fn gate() -> (impl FnOnce() + Send + 'static, impl FnOnce()) {
    let (key, lock) = mpsc::channel::<()>();
    (move || _ = lock.recv(), move || drop(key))
}

/// Turns the loop until the kernel has taken `total` bytes for `client`, which reads none of them.
/// Its receive buffer is kept small, so that most of them stay unacknowledged.
pub fn leave_in_kernel(rig: &mut Rig, client: &Stream, conn: ConnId, total: usize) {
    client.0.set_recv_buffer_size(64 * KIB).unwrap();
    eventually("the kernel has the reply", || {
        rig.step();
        rig.info(conn).bytes_written == total as u64
    });
}
