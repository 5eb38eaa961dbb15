use std::io::{self, ErrorKind};
use std::net::{SocketAddr, UdpSocket};

use twinloop::udp::{Datagram, Udp};

use crate::support::*;

struct Station {
    udp: Udp,
    echoes: bool,
    heard: Vec<(Vec<u8>, bool)>,
    /// Sent from inside the next hook; the one after that fails.
    last_words: Option<SocketAddr>,
    fails: bool,
}

impl Station {
    fn on_datagram(&mut self, cx: &mut Cx, datagram: Datagram<'_>) {
        self.heard.push((datagram.bytes.into(), datagram.truncated));
        if self.echoes {
            self.udp.reply(cx, &datagram, datagram.bytes).unwrap();
        }
    }
}

impl Handler for Station {
    fn before_sleep(&mut self, cx: &mut Cx) -> io::Result<()> {
        if self.fails {
            return Err(io::Error::other("disk full"));
        }
        self.fails = self.last_words.is_some();
        self.last_words.map_or(Ok(()), |to| self.udp.send_to(cx, to, b"too late"))
    }
}

fn station(lp: &mut Loop, on: &str, echoes: bool) -> (Key<Station>, SocketAddr) {
    let make = |udp| Station { udp, echoes, heard: Vec::new(), last_words: None, fails: false };
    let key = lp.try_add_with(|cx| Udp::bind(cx, on, Station::on_datagram).map(make)).unwrap();
    (key, lp.handler(key).udp.socket().local_addr().unwrap())
}

fn plain_socket(on: &str) -> (UdpSocket, SocketAddr) {
    let socket = UdpSocket::bind(on).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

fn receive(socket: &UdpSocket) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 16];
    loop {
        match socket.recv(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            len => return bytes[..len.unwrap()].into(),
        }
    }
}

fn a_plain_socket_gets_each_datagram_back_as_it_was(engine: EngineKind) {
    for any_port in [ANY_PORT, "[::1]:0"] {
        let mut rig = Rig::new(on(engine));
        let ((_, server), (client, _)) =
            (station(&mut rig.lp, any_port, true), plain_socket(any_port));
        for burst in [&[1200; 20][..], &[100, 100, 7, 100, 0, 0, 1, 200], &[65_507]] {
            let datagrams =
                || burst.iter().zip(0..).map(|(len, n)| Pattern::new(n).next_bytes(*len));
            datagrams().for_each(|bytes| _ = client.send_to(&bytes, server).unwrap());
            rig.serve(|| datagrams().for_each(|bytes| assert!(receive(&client) == bytes)));
        }
    }
}

fn boundaries_survive_batching_at_both_ends(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((_, server), (client, _)) =
        (station(&mut rig.lp, ANY_PORT, true), station(&mut rig.lp, ANY_PORT, false));
    let (mut rng, mut stream, mut sent) =
        (fastrand::Rng::with_seed(4), Pattern::new(1), Vec::new());
    for _ in 0..30 {
        let usual = rng.usize(1..700);
        for _ in 0..rng.usize(1..80) {
            let bytes = stream.next_bytes(if rng.u8(..12) == 0 { rng.usize(..900) } else { usual });
            rig.lp.with(client, |client, cx| client.udp.send_to(cx, server, &bytes)).unwrap();
            sent.push((bytes, false));
        }
        rig.until(|rig| rig.lp.handler(client).heard.len() >= sent.len());
    }
    assert!(rig.lp.handler(client).heard == sent);
    rig.assert_sleeps();
}

fn truncation_is_reported(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((key, server), (client, _)) =
        (station(&mut rig.lp, ANY_PORT, false), plain_socket(ANY_PORT));
    rig.lp.handler(key).udp.set_max_len(4);
    client.send_to(b"1234", server).and(client.send_to(b"12345", server)).unwrap();
    rig.until(|rig| rig.lp.handler(key).heard.len() == 2);
    assert_eq!(rig.lp.handler(key).heard, [(b"1234".into(), false), (b"1234".into(), true)]);
}

fn the_queue_is_bounded_and_a_bad_datagram_costs_only_itself(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let ((key, _), (peer, to)) = (station(&mut rig.lp, ANY_PORT, false), plain_socket(ANY_PORT));
    let taken = rig.lp.with(key, |Station { udp, .. }, cx| {
        udp.set_max_queued(1000);
        assert_eq!(udp.send_to(cx, to, &[0; 65_508]).unwrap_err().kind(), ErrorKind::InvalidInput);
        udp.send_to(cx, "127.0.0.1:0".parse().unwrap(), b"no such port").unwrap();
        let taken = (0..1000).take_while(|_| udp.send_to(cx, to, b"").is_ok()).count();
        assert_eq!(udp.send_to(cx, to, b"x").unwrap_err().kind(), ErrorKind::WouldBlock);
        taken
    });
    rig.serve(|| (0..taken).for_each(|_| assert_eq!(receive(&peer), b"")));
    assert_eq!(rig.lp.handler(key).udp.send_errors(), 1);
}

fn a_datagram_waits_for_a_hook_that_began_after_it(engine: EngineKind) {
    let mut lp = on(engine).build().unwrap();
    let ((key, _), (peer, to)) = (station(&mut lp, ANY_PORT, false), plain_socket(ANY_PORT));
    lp.with(key, |station, cx| {
        station.udp.send_to(cx, to, b"in time!").unwrap();
        station.last_words = Some(to);
    });
    assert!(lp.run().is_err());
    assert_eq!(receive(&peer), b"in time!");
    peer.set_nonblocking(true).unwrap();
    assert_eq!(peer.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
}

fn a_taken_port_is_named(engine: EngineKind) {
    let (mut lp, (_taken, address)) = (on(engine).build().unwrap(), plain_socket(ANY_PORT));
    let bound = lp.try_add_with(|cx| Udp::bind(cx, address, |_: &mut Echo, _, _| {}).map(|_| Echo));
    assert!(bound.unwrap_err().to_string().starts_with(&format!("cannot listen on {address}")));
}

fn a_name_goes_to_the_loops_resolver(engine: EngineKind) {
    let resolver = |_: &str, port| Ok(vec![SocketAddr::from(([127, 0, 0, 2], port))]);
    let mut lp = on(engine).resolver(resolver).build().unwrap();
    assert_eq!(station(&mut lp, "localhost:0", false).1.ip().to_string(), "127.0.0.2");
}

/// Sends a run of equal datagrams from a station, and tells whether the kernel got it in one call.
fn sends_in_one_call(rig: &mut Rig, key: Key<Station>) -> bool {
    let (peer, to) = plain_socket(ANY_PORT);
    nix::sys::socket::setsockopt(&peer, nix::sys::socket::sockopt::UdpGroSegment, &true).unwrap();
    for _ in 0..3 {
        rig.lp.with(key, |station, cx| station.udp.send_to(cx, to, b"run")).unwrap();
    }
    rig.serve(|| receive(&peer)) == b"runrunrun"
}

fn a_refused_datagram_leaves_batching_on(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (key, _) = station(&mut rig.lp, ANY_PORT, false);
    let no_port = "127.0.0.1:0".parse().unwrap();
    rig.lp.with(key, |station, cx| station.udp.send_to(cx, no_port, b"invalid")).unwrap();
    assert!(sends_in_one_call(&mut rig, key));
    assert_eq!(rig.lp.handler(key).udp.send_errors(), 1);
}

fn an_ipv4_peer_of_an_ipv6_socket_has_its_own_address(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (socket, server) = plain_socket("[::ffff:127.0.0.2]:0");
    let (client, address) = plain_socket(ANY_PORT);
    let server = SocketAddr::new(server.ip().to_canonical(), server.port());
    let on_datagram = move |station: &mut Station, cx: &mut Cx, datagram: Datagram<'_>| {
        assert_eq!((datagram.from, datagram.to), (address, Some(server.ip())));
        station.on_datagram(cx, datagram);
    };
    let make = |udp| Station { udp, echoes: true, heard: vec![], last_words: None, fails: false };
    rig.lp.try_add_with(|cx| Udp::from_std(cx, socket, on_datagram).map(make)).unwrap();
    client.connect(server).and_then(|()| client.send(b"four")).unwrap();
    assert_eq!(rig.serve(|| receive(&client)), b"four");
}

fn the_sockets_own_options_keep_the_mark_and_the_boundaries(engine: EngineKind) {
    use nix::sys::socket::{self, ControlMessageOwned, TimestampingFlag, setsockopt, sockopt};

    let mut rig = Rig::new(on(engine));
    let ((sender, _), (key, address)) =
        (station(&mut rig.lp, ANY_PORT, false), station(&mut rig.lp, ANY_PORT, false));
    let own = rig.lp.handler(key).udp.socket();
    let stamps = TimestampingFlag::SOF_TIMESTAMPING_RX_SOFTWARE
        | TimestampingFlag::SOF_TIMESTAMPING_SOFTWARE;
    setsockopt(own, sockopt::Timestamping, &stamps).unwrap();
    setsockopt(own, sockopt::ReceiveTimestampns, &true).unwrap();
    setsockopt(own, sockopt::Ipv4Tos, &0xb8).unwrap();
    // GRO begins once the socket has seen some traffic, so the second run arrives joined.
    for (total, has_gro) in [(20, false), (40, true)] {
        let own = rig.lp.handler(key).udp.socket();
        assert_eq!(socket::getsockopt(own, sockopt::UdpGroSegment), Ok(has_gro));
        for _ in 0..20 {
            rig.lp.with(sender, |sender, cx| sender.udp.send_to(cx, address, b"run")).unwrap();
        }
        rig.until(|rig| rig.lp.handler(key).heard.iter().flat_map(|it| &it.0).count() == 3 * total);
        assert_eq!(rig.lp.handler(key).heard, vec![(b"run".to_vec(), false); total]);
    }

    let (peer, to) = plain_socket(ANY_PORT);
    setsockopt(&peer, sockopt::IpRecvTos, &true).unwrap();
    rig.lp.with(key, |station, cx| station.udp.send_to(cx, to, b"marked")).unwrap();
    rig.serve(|| {
        let (fd, mut control) = (std::os::fd::AsRawFd::as_raw_fd(&peer), vec![0; 64]);
        let flags = socket::MsgFlags::empty();
        let message = socket::recvmsg::<()>(fd, &mut [], Some(&mut control), flags).unwrap();
        assert_eq!(message.cmsgs().unwrap().next(), Some(ControlMessageOwned::Ipv4Tos(0xb8)));
    });
}

fn the_port_of_a_dropped_socket_binds_at_once(engine: EngineKind) {
    // A child that another test starts would hold the socket for a moment.
    isolated(|| {
        let mut rig = Rig::new(on(engine));
        let bind =
            |cx: &mut Cx, on: SocketAddr| Udp::bind(cx, on, |_: &mut Probe, _, _| {}).unwrap();
        let mut udp = rig.cx(|cx| bind(cx, ANY_PORT.parse().unwrap()));
        let address = udp.socket().local_addr().unwrap();
        for _ in 0..10 {
            rig.step();
            drop(udp);
            udp = rig.cx(|cx| bind(cx, address));
        }
    });
}

on_each_engine!(
    the_port_of_a_dropped_socket_binds_at_once,
    a_refused_datagram_leaves_batching_on,
    an_ipv4_peer_of_an_ipv6_socket_has_its_own_address,
    the_sockets_own_options_keep_the_mark_and_the_boundaries,
    a_name_goes_to_the_loops_resolver,
    a_plain_socket_gets_each_datagram_back_as_it_was,
    boundaries_survive_batching_at_both_ends,
    truncation_is_reported,
    the_queue_is_bounded_and_a_bad_datagram_costs_only_itself,
    a_datagram_waits_for_a_hook_that_began_after_it,
    a_taken_port_is_named,
);
