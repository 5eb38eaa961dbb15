//! What only a real kernel can show, and in which the engines must not differ.

mod support;

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{fs, panic};

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, waitpid};
use twinloop_engine::file::{self, File, OpenOptions, Output};
use twinloop_engine::{
    Address, BindOptions, Close, Engine, EngineKind, EngineOptions, Event, Interest, Socket,
    SocketOptions, Token, as_last_work, open, sys,
};
use twinloop_testkit::{Stream, Usage, connect, in_time, isolated, on_each_engine};

use self::support::next_event;

on_each_engine!(
    words_before_a_reset_open_the_connection,
    a_cancelled_connect_that_had_connected_is_reset,
    a_unix_connect_is_made_before_its_listener_can_go,
    accepting_slows_while_sockets_wait_for_their_turn,
    a_watched_socket_is_unchanged_and_released_at_once,
    an_unpollable_descriptor_is_always_ready,
    a_deadline_that_many_waits_share_ends_the_last_and_no_later_one,
    more_drained_descriptors_than_one_poll_reports_are_all_heard,
    a_dropped_engine_does_not_interrupt_its_thread,
    an_engine_that_has_not_run_works_after_a_fork,
    a_killed_process_frees_a_watched_port_at_once,
);

const ID: Token = Token(0);

fn start(kind: EngineKind) -> Box<dyn Engine> {
    open(kind, &EngineOptions::new()).unwrap().engine
}

/// Starts a connect, and returns the server's end before the engine has waited.
fn dial(engine: &mut dyn Engine) -> (Stream, Address) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().into();
    engine.connect(ID, &address, None, &SocketOptions::new()).unwrap();
    engine.submit();
    (Stream::new(listener.accept().unwrap().0), address)
}

/// Waits for the connect to succeed, and reads until the input ends.
fn open_and_read(engine: &mut dyn Engine, peer: &Address) -> (Vec<u8>, Result<(), ErrorKind>) {
    let Event::Connected(_, outcome) = next_event(engine) else { panic!("expected an outcome") };
    engine.adopt(ID, outcome.unwrap(), peer).unwrap();
    engine.set_reading(ID, true);
    let mut input = Vec::new();
    loop {
        match next_event(engine) {
            Event::Data(_, bytes) => input.extend(bytes),
            Event::InputEnded(_, end) => return (input, end.map_err(|error| error.kind())),
            other => panic!("unexpected {other:?}"),
        }
    }
}

fn words_before_a_reset_open_the_connection(kind: EngineKind) {
    let mut engine = start(kind);
    let (server, address) = dial(&mut *engine);
    server.send("too many clients\n");
    Socket::Os(server.0).reset();
    let expected = (b"too many clients\n".into(), Err(ErrorKind::ConnectionReset));
    assert_eq!(open_and_read(&mut *engine, &address), expected);
}

fn a_cancelled_connect_that_had_connected_is_reset(kind: EngineKind) {
    let mut engine = start(kind);
    let (server, _) = dial(&mut *engine);
    engine.cancel_connect(ID);
    drop(next_event(&mut *engine));
    assert_eq!((&server).read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

fn a_unix_connect_is_made_before_its_listener_can_go(kind: EngineKind) {
    // A child that another test starts would hold the listener for a moment.
    isolated(|| {
        let (mut engine, folder) = (start(kind), tempfile::tempdir().unwrap());
        let listener = UnixListener::bind(folder.path().join("s")).unwrap();
        let address = Address::Unix(folder.path().join("s"));
        engine.connect(ID, &address, None, &SocketOptions::new()).unwrap();
        drop(listener);
        let expected = (Vec::new(), Err(ErrorKind::ConnectionReset));
        assert_eq!(open_and_read(&mut *engine, &address), expected);
    });
}

fn accepting_slows_while_sockets_wait_for_their_turn(kind: EngineKind) {
    const BUSY: u32 = 200;
    let mut engine = start(kind);
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0)).into();
    let address = engine.bind(ID, &any_port, &BindOptions::default()).unwrap();
    let mut clients = Vec::new();
    for id in (0..BUSY).map(Token) {
        clients.push(connect(&address));
        let Event::Accepted(_, socket, peer) = next_event(&mut *engine) else { panic!() };
        engine.adopt(id, socket, &peer).unwrap();
        engine.set_reading(id, true);
    }
    let mut accepted_in = |turns| {
        let mut accepted = 0;
        for _ in 0..turns {
            clients.iter().for_each(|client| client.send("x"));
            engine.wait(Some(Duration::ZERO)).unwrap();
            while let Some(event) = engine.next_event() {
                accepted += usize::from(matches!(event, Event::Accepted(..)));
            }
        }
        accepted
    };
    accepted_in(10);
    let _waiting = Vec::from_iter((0..120).map(|_| connect(&address)));
    let accepted = accepted_in(30);
    assert!((1..=60).contains(&accepted), "{accepted} clients were accepted");
}

fn watch(engine: &mut dyn Engine, descriptor: impl sys::AsDescriptor, interest: Interest) {
    engine.adopt_watched(ID, sys::duplicate_for_watching(descriptor).unwrap()).unwrap();
    engine.watch(ID, interest);
}

fn a_watched_socket_is_unchanged_and_released_at_once(kind: EngineKind) {
    isolated(|| {
        let (mut engine, socket) = (start(kind), UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = socket.local_addr().unwrap();
        watch(&mut *engine, &socket, Interest::Read);
        engine.wait(Some(Duration::ZERO)).unwrap();
        engine.close(ID, Close::Reset);
        assert_eq!(socket2::SockRef::from(&socket).linger().unwrap(), None);
        drop(socket);
        UdpSocket::bind(address).unwrap();
        assert!(matches!(next_event(&mut *engine), Event::Closed(ID)));
    });
}

fn more_drained_descriptors_than_one_poll_reports_are_all_heard(kind: EngineKind) {
    let mut engine = start(kind);
    let pairs = [(); 200].map(|()| UnixDatagram::pair().unwrap());
    for (id, (socket, _)) in (0..).map(Token).zip(&pairs) {
        engine.adopt_watched(id, sys::duplicate_for_watching(socket).unwrap()).unwrap();
    }
    for _ in 0..3 {
        for (id, (_, peer)) in (0..).map(Token).zip(&pairs) {
            engine.watch_drained(id);
            peer.send(b"x").unwrap();
        }
        for _ in &pairs {
            let Event::Ready(id, Interest::Read) = next_event(&mut *engine) else { panic!() };
            assert_eq!(pairs[id.0 as usize].0.recv(&mut [0]).unwrap(), 1);
        }
    }
}

#[test]
fn a_wrapped_file_leaves_its_lock_to_the_caller() {
    let folder = tempfile::tempdir().unwrap();
    let (path, locking) = (folder.path().join("file"), OpenOptions::new().create().lock());
    let lock = || file::open(&path, locking).into_request().run();
    let Ok(Output::File(owner)) = lock() else { panic!("the first open failed") };
    drop(File::from_std(owner.as_std().unwrap().clone(), &path, locking));
    assert_eq!(lock().unwrap_err().kind(), ErrorKind::ResourceBusy);
}

fn a_deadline_that_many_waits_share_ends_the_last_and_no_later_one(kind: EngineKind) {
    const FAR: Duration = Duration::from_millis(200);

    /// Waits for a deadline many times, and is woken each time. Returns the deadline.
    fn wait_often(engine: &mut dyn Engine) -> Instant {
        let deadline = Instant::now() + FAR;
        for _ in 0..20 {
            engine.waker().wake();
            wait(engine, deadline);
        }
        deadline
    }

    fn wait(engine: &mut dyn Engine, deadline: Instant) {
        engine.wait(Some(deadline.saturating_duration_since(Instant::now()))).unwrap();
        assert!(engine.next_event().is_none());
    }

    in_time(move || {
        let mut engine = start(kind);
        let deadline = wait_often(&mut *engine);
        while Instant::now() < deadline {
            wait(&mut *engine, deadline);
        }
        // This deadline is given up for a later one. If it has passed already, it is reported first.
        let given_up = wait_often(&mut *engine);
        let (was_ahead, deadline) = (Instant::now() + FAR / 2 < given_up, given_up + FAR);
        wait(&mut *engine, deadline);
        assert!(!was_ahead || Instant::now() >= deadline, "the wait ended early");
    });
}

fn an_unpollable_descriptor_is_always_ready(kind: EngineKind) {
    for interest in [Interest::Read, Interest::Write] {
        let mut engine = start(kind);
        watch(&mut *engine, fs::File::open("/dev/null").unwrap(), interest);
        for _ in 0..2 {
            assert!(matches!(next_event(&mut *engine), Event::Ready(ID, got) if got == interest));
            engine.watch(ID, interest);
        }
    }
}

fn a_dropped_engine_does_not_interrupt_its_thread(kind: EngineKind) {
    isolated(|| {
        // A read with a timeout is one of the calls that the kernel does not restart.
        let (mut quiet, _peer) = UnixStream::pair().unwrap();
        quiet.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut drop_and_read = || {
            drop(start(kind));
            assert_eq!(quiet.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        };
        drop_and_read();
        let descriptors = Usage::own().descriptors();
        as_last_work(drop_and_read);
        assert_eq!(Usage::own().descriptors(), descriptors);
    });
}

/// Runs `body` in a child process, and returns its id. The test must be isolated.
#[allow(unsafe_code)]
fn fork(body: impl FnOnce()) -> libc::pid_t {
    // SAFETY: the process's only other thread is the harness's, which waits and holds no lock.
    let child = unsafe { libc::fork() };
    assert!(child >= 0, "{}", io::Error::last_os_error());
    if child == 0 {
        let failed = panic::catch_unwind(panic::AssertUnwindSafe(body)).is_err();
        // SAFETY: this only ends the process, which must not return to the harness.
        unsafe { libc::_exit(failed.into()) };
    }
    child
}

fn status_of(child: libc::pid_t) -> WaitStatus {
    waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap().1
}

fn an_engine_that_has_not_run_works_after_a_fork(kind: EngineKind) {
    isolated(|| {
        let (mut engine, listener) = (start(kind), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap().into();
        engine.connect(ID, &address, None, &SocketOptions::new()).unwrap();
        let child = fork(|| {
            Stream::new(listener.accept().unwrap().0).send("hello");
            assert_eq!(open_and_read(&mut *engine, &address), (b"hello".into(), Ok(())));
        });
        assert_eq!(status_of(child).exit_status(), Some(0));
    });
}

fn a_killed_process_frees_a_watched_port_at_once(kind: EngineKind) {
    isolated(|| {
        let mut socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        for _ in 0..5 {
            let child = fork(|| {
                let mut engine = start(kind);
                watch(&mut *engine, &socket, Interest::Read);
                engine.wait(Some(Duration::ZERO)).unwrap();
                kill_process(getpid(), Signal::KILL).unwrap();
            });
            assert_eq!(status_of(child).terminating_signal(), Some(libc::SIGKILL));
            drop(socket);
            socket = UdpSocket::bind(address).unwrap();
        }
    });
}
