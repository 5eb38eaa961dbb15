//! Binding, inheriting, pausing and closing listeners.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::support::*;

on_each_engine!(
    an_activated_socket_keeps_the_options_of_the_address_that_it_replaces,
    a_failed_start_names_its_cause,
    a_stale_socket_file_is_replaced_and_nothing_else_is,
    a_name_is_bound_through_the_resolver,
    clients_wait_while_accepting_is_paused,
    unlisten_frees_the_address_and_keeps_the_connections,
    an_inherited_listener_loses_no_client_across_a_restart,
    only_a_listening_socket_can_be_inherited,
    running_out_of_descriptors_slows_accepting_and_spins_nothing,
);

fn a_failed_start_names_its_cause(engine: EngineKind) {
    let (_owner, taken) = echo_server(on(engine));
    let directory = tempfile::tempdir().unwrap();
    let within = |name: &str| format!("unix:{}/{name}", directory.path().display());
    for (endpoint, cause) in [
        (taken.to_string(), "in use"),
        ("127.0.0.1".into(), "needs a host and a port"),
        (within("missing/socket"), "No such file"),
        (within(&"long".repeat(50)), "shorter"),
    ] {
        let error = on(engine).listen(&endpoint).spawn(|_| Echo).unwrap_err().to_string();
        assert!(error.contains(&endpoint) && error.contains(cause), "{error}");
    }
}

fn a_stale_socket_file_is_replaced_and_nothing_else_is(engine: EngineKind) {
    // Alone, since a child that another test forks would keep the stale socket alive for a moment.
    isolated(|| {
        let directory = tempfile::tempdir().unwrap();
        let [stale, file] = ["stale", "file"].map(|name| directory.path().join(name));
        drop(UnixListener::bind(&stale).unwrap());
        fs::write(&file, "precious").unwrap();
        let start = |path| on(engine).listen(Address::Unix(path)).spawn(|_| Echo);

        let server = start(stale.clone()).unwrap();
        for taken in [&stale, &file] {
            assert_eq!(start(taken.clone()).unwrap_err().kind(), ErrorKind::AddrInUse);
        }
        served(&server.addresses()[0]);
        server.shutdown().unwrap();
        assert!(!stale.exists());
        assert_eq!(fs::read(&file).unwrap(), b"precious");
    });
}

fn a_name_is_bound_through_the_resolver(engine: EngineKind) {
    let resolver = |_: &str, port| Ok(vec![([127, 0, 0, 1], port).into()]);
    let group = on(engine).resolver(resolver).listen("db.test:0").spawn(|_| Echo).unwrap();
    served(&group.addresses()[0]);
}

fn clients_wait_while_accepting_is_paused(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    rig.on_data(echo);
    let address = rig.address.clone();
    rig.cx(|cx| cx.set_accepting(&address, false));
    let client = connect(&address);
    rig.assert_sleeps();
    assert_eq!(rig.lp.stats().accepted, 0);
    rig.cx(|cx| cx.set_accepting(&address, true));
    rig.serve(|| ping(&client));
}

fn unlisten_frees_the_address_and_keeps_the_connections(engine: EngineKind) {
    isolated(|| {
        let mut rig = Rig::new(on(engine));
        rig.on_data(echo);
        let ((client, _), address) = (rig.accept(), rig.address.clone());
        assert!(rig.cx(|cx| cx.unlisten(&address) && !cx.unlisten(&address)));
        let _successor = TcpListener::bind(address.as_tcp().unwrap()).unwrap();
        rig.serve(move || ping(&client));
        rig.lp.run().unwrap();
    });
}

fn an_inherited_listener_loses_no_client_across_a_restart(engine: EngineKind) {
    let socket = TcpListener::bind(ANY_PORT).unwrap();
    let address = Address::Tcp(socket.local_addr().unwrap());
    for spread in [Spread::RoundRobin, Spread::ReusePort] {
        let (early, inherited) = ([(); 4].map(|()| connect(&address)), socket.try_clone().unwrap());
        let group = on(engine).threads(2).spread(spread).spawn_with(move |lp| {
            let key = lp.add(Echo);
            lp.with(key, |_, cx| cx.listen_on(&inherited, ListenOptions::new()))?;
            Ok(())
        });
        let group = group.unwrap();
        assert_eq!(group.addresses(), std::slice::from_ref(&address));
        early.into_iter().for_each(|client| ping(&client));
        assert!(group.control().stats().wait().unwrap().iter().all(|stats| stats.accepted == 2));
        group.shutdown().unwrap();
    }
}

fn only_a_listening_socket_can_be_inherited(engine: EngineKind) {
    let (mut rig, (socket, _)) = (Rig::new(on(engine)), closed_port());
    let error = rig.cx(|cx| cx.listen_on(&socket, ListenOptions::new())).unwrap_err();
    assert!(error.to_string().contains("not a listening"), "{error}");
    let file = tempfile::tempfile().unwrap();
    assert!(rig.cx(|cx| cx.listen_on(&file, ListenOptions::new())).is_err());
}

fn running_out_of_descriptors_slows_accepting_and_spins_nothing(engine: EngineKind) {
    isolated(|| {
        // These keep the low numbers from the clients, which share the process with the server.
        let mut rig = Rig::new(on(engine));
        let low = [(); 64].map(|()| fs::File::open("/dev/null").unwrap());
        let mut clients = Vec::from([(); 200].map(|()| connect(&rig.address)));
        let mut spare = Vec::from(low);
        spare.drain(..20);
        limit_descriptors(Some(64));
        rig.on_data(echo);
        rig.until(|rig| rig.lp.stats().accept_errors > 0);
        assert!(rig.spend(5 * A_WHILE) < 50);
        rig.serve(|| ping(&clients[0]));

        // Descriptors that the loop knows nothing of come free, and then its own do.
        let stuck_at = rig.lp.stats().accepted;
        drop(spare);
        rig.until(|rig| rig.lp.stats().accepted > stuck_at);
        rig.serve(|| clients.drain(..).for_each(|client| ping(&client)));
    });
}

fn an_activated_socket_keeps_the_options_of_the_address_that_it_replaces(engine: EngineKind) {
    let sockets = [(); 2].map(|()| std::net::TcpListener::bind(ANY_PORT).unwrap());
    let [strict, other] = sockets.each_ref().map(|socket| socket.local_addr().unwrap());
    let given = |socket: std::net::TcpListener| ListeningSocket {
        socket: socket.into(),
        binding: Binding::Given,
    };
    let builder = on(engine)
        .listen("unix:/replaced")
        .listen_with(
            ("0.0.0.0", strict.port()),
            ListenOptions::new().limits(Limits::new().max_input(7)),
        )
        .socket_activation()
        .inherit_listeners(sockets.map(given).into());

    struct TellsLimit;
    impl Handler for TellsLimit {
        fn on_open(&mut self, cx: &mut Cx, conn: ConnId) {
            let is_strict = cx.conn(conn).unwrap().limits().get_max_input() == 7;
            cx.write(conn, if is_strict { "strict" } else { "default" });
        }
    }
    let _group = builder.spawn(|_| TellsLimit).unwrap();
    connect(&strict.into()).expect("strict");
    connect(&other.into()).expect("default");
}
