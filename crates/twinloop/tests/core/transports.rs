//! TCP over IPv4 and IPv6, Unix sockets, and their options.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use socket2::Socket;

use crate::support::*;

on_each_engine!(
    a_socket_that_is_no_stream_is_refused,
    a_client_talks_to_a_server_on_any_engine_over_any_transport,
    urgent_data_does_not_strand_the_bytes_after_it,
    a_passed_descriptor_does_not_strand_the_bytes_after_it,
    sockets_have_the_default_options,
    options_can_be_set_for_a_listener_a_dial_and_a_connection,
);

fn a_client_talks_to_a_server_on_any_engine_over_any_transport(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let mut endpoints = vec![ANY_PORT.into(), format!("unix:{}/s", directory.path().display())];
    match std::net::TcpListener::bind("[::1]:0") {
        Ok(_) => endpoints.push("[::1]:0".into()),
        Err(error) => eprintln!("SKIPPED IPv6: {error}"),
    }
    for server_engine in twinloop_testkit::engines() {
        for endpoint in &endpoints {
            let server = on(server_engine).listen(endpoint).spawn(|_| Echo).unwrap();
            let (mut rig, address) = (Rig::new(on(engine)), &server.addresses()[0]);
            let conn = rig.cx(|cx| cx.dial(address.to_string()));
            rig.cx(|cx| cx.write(conn, noise(4 * MIB)));
            rig.await_call(conn, Heard::Open);
            assert_eq!(rig.info(conn).peer.as_ref(), Some(address));
            rig.cx(|cx| cx.shutdown_write(conn));
            assert_eq!(rig.expect_ending(conn, CloseReason::Closed), 0);
            assert!(rig.record(conn).input == noise(4 * MIB), "{server_engine} on {address}");
        }
    }
}

fn urgent_data_does_not_strand_the_bytes_after_it(engine: EngineKind) {
    for read_between in [false, true] {
        let mut rig = Rig::new(on(engine));
        let (client, conn) = rig.accept();
        client.send("before ");
        client.0.send_out_of_band(b"!").unwrap();
        if read_between {
            rig.await_read(conn, 7);
            rig.assert_sleeps();
        }
        client.send("after");
        rig.await_read(conn, 12);
        assert_eq!(rig.record(conn).input, b"before after");
    }
}

fn a_passed_descriptor_does_not_strand_the_bytes_after_it(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let mut rig = Rig::at(on(engine), Address::Unix(directory.path().join("socket")));
    let ((client, conn), (mut pipe, passed)) = (rig.accept(), std::io::pipe().unwrap());
    {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, rights) = (SendAncillaryBuffer::new(&mut space), [passed.as_fd()]);
        assert!(control.push(SendAncillaryMessage::ScmRights(&rights)));
        sendmsg(&client.0, &[IoSlice::new(b"before ")], &mut control, SendFlags::empty()).unwrap();
    }
    client.send("after");
    rig.await_read(conn, 12);
    assert_eq!(rig.record(conn).input, b"before after");
    // The pipe ends only if the loop has not kept the descriptor.
    drop(passed);
    assert_eq!(in_time(move || std::io::copy(&mut pipe, &mut std::io::sink()).unwrap()), 0);
}

/// A duplicate of a connection's socket, found among this process's descriptors, and whether the
/// original closes on exec.
fn socket_of(rig: &mut Rig, conn: ConnId) -> (Socket, bool) {
    let (info, own) = (rig.info(conn), pidfd_open(getpid(), PidfdFlags::empty()).unwrap());
    let numbers = std::fs::read_dir("/proc/self/fd").unwrap();
    let mut numbers = numbers.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let found = numbers.find_map(|number| {
        let duplicate: OwnedFd = pidfd_getfd(&own, number, PidfdGetfdFlags::empty()).ok()?;
        let socket = Socket::from(duplicate);
        let ends = [socket.local_addr().ok()?, socket.peer_addr().ok()?].map(Address::from);
        (ends.map(Some) == [info.local.clone(), info.peer.clone()]).then_some((socket, number))
    });
    let (socket, number) = found.unwrap();
    let details = std::fs::read_to_string(format!("/proc/self/fdinfo/{number}")).unwrap();
    let flags = details.lines().find_map(|line| line.strip_prefix("flags:")).unwrap();
    (socket, i32::from_str_radix(flags.trim(), 8).unwrap() & libc::O_CLOEXEC != 0)
}

/// Both ends of a connection of the loop to itself, the dialled one first.
fn dial_itself(rig: &mut Rig, options: DialOptions) -> [ConnId; 2] {
    let address = rig.address.clone();
    let dialled = rig.cx(|cx| cx.dial_with(address, options));
    rig.until(|rig| rig.probe().opened.len() == 2);
    [dialled, *rig.probe().opened.iter().find(|conn| **conn != dialled).unwrap()]
}

fn sockets_have_the_default_options(engine: EngineKind) {
    isolated(|| {
        let mut rig = Rig::new(on(engine));
        for conn in dial_itself(&mut rig, DialOptions::new()) {
            let (socket, closes_on_exec) = socket_of(&mut rig, conn);
            assert!(closes_on_exec && socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(300));
        }
    });
}

fn options_can_be_set_for_a_listener_a_dial_and_a_connection(engine: EngineKind) {
    isolated(|| {
        let mut rig = Rig::new(on(engine));
        let options = SocketOptions::new().nodelay(false).keepalive(None);
        let options = options.send_buffer(20_000).recv_buffer(30_000);
        let listening = ListenOptions::new().socket_options(options.clone());
        rig.address = rig.cx(|cx| cx.listen_with(ANY_PORT, listening)).unwrap();
        for conn in dial_itself(&mut rig, DialOptions::new().socket_options(options)) {
            let (socket, _) = socket_of(&mut rig, conn);
            assert!(!socket.tcp_nodelay().unwrap() && !socket.keepalive().unwrap());
            // Linux doubles the sizes, for its own bookkeeping.
            assert_eq!(socket.send_buffer_size().unwrap(), 40_000);
            assert_eq!(socket.recv_buffer_size().unwrap(), 60_000);

            let later = SocketOptions::new().keepalive(Duration::from_secs(7));
            rig.cx(|cx| cx.conn(conn).unwrap().set_options(&later)).unwrap();
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            assert_eq!(socket.tcp_keepalive_time().unwrap(), Duration::from_secs(7));
        }
    });
}

fn a_socket_that_is_no_stream_is_refused(engine: EngineKind) {
    let (socket, _peer) = std::os::unix::net::UnixDatagram::pair().unwrap();
    let error = Rig::new(on(engine)).cx(|cx| cx.adopt(OwnedFd::from(socket))).unwrap_err();
    assert!(error.to_string().contains("not a stream socket"), "{error}");
}
