//! `twinloop echo`, as a real program.

use std::net::TcpListener;
use std::process::Command;
use std::thread;

use twinloop::Address;
use twinloop_testkit::*;

on_each_engine!(
    it_echoes_with_each_of_its_flags,
    it_listens_on_several_addresses,
    the_flag_outranks_the_environment,
    a_bad_flag_or_a_failed_start_is_a_short_message,
    a_signal_drains_and_exits_zero,
    a_second_signal_ends_the_drain,
    it_restarts_at_once_after_kill_9,
);

const ANY_PORT: &str = "127.0.0.1:0";

fn echo(flags: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twinloop"));
    command.env_remove("TWINLOOP_ENGINE").arg("echo").args(flags);
    command
}

fn served(address: &Address) -> Stream {
    let client = connect(address);
    client.send("ping");
    client.expect("ping");
    client
}

fn socket_in(directory: &tempfile::TempDir) -> String {
    format!("unix:{}/socket", directory.path().display())
}

fn it_echoes_with_each_of_its_flags(engine: EngineKind) {
    for flags in [&[][..], &["--threads", "2"], &["--busy-poll", "50"]] {
        let server = Program::serve(&mut echo(flags), engine);
        for client in [served(&server.address), served(&server.address)] {
            thread::scope(|scope| {
                scope.spawn(|| {
                    (client.send(Pattern::new(1).next_bytes(8 << 20)), client.half_close())
                });
                assert_eq!(Pattern::new(1).check_to_end(&client), 8 << 20);
            });
        }
    }
}

fn it_listens_on_several_addresses(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Program::serve(&mut echo(&["--listen", &socket_in(&directory)]), engine);
    assert_eq!(server.address.to_string(), socket_in(&directory));
    served(&server.address);
    served(&server.next_address());
}

fn the_flag_outranks_the_environment(engine: EngineKind) {
    let alias = if engine == EngineKind::Aio { "IO-URING" } else { "Epoll" };
    for (flags, variable) in [(&[][..], alias), (&["--engine", alias], "nonsense")] {
        let mut command = echo(&["--listen", ANY_PORT]);
        let server = Program::start(command.args(flags).env("TWINLOOP_ENGINE", variable));
        assert_eq!(server.engine, engine.to_string());
    }
}

fn a_bad_flag_or_a_failed_start_is_a_short_message(engine: EngineKind) {
    let owner = TcpListener::bind(ANY_PORT).unwrap();
    let (taken, engine) = (owner.local_addr().unwrap().to_string(), engine.to_string());
    for (variable, flags, cause) in [
        (&*engine, &["--frobnicate"][..], "--frobnicate"),
        (&engine, &["--threads", "0"], "0 threads"),
        (&engine, &["--threads", "many"], "--threads"),
        (&engine, &["--busy-poll", "soon"], "--busy-poll"),
        (&engine, &["--listen", &taken], "in use"),
        (&engine, &["--listen", "7000"], "needs a host and a port"),
        (&engine, &["--listen", "127.0.0.1:70000"], "65535"),
        (&engine, &["--engine", "kqueue"], "unknown engine \"kqueue\""),
        ("kqueue", &[], "\"kqueue\" in TWINLOOP_ENGINE"),
    ] {
        let mut command = echo(&["--listen", ANY_PORT]);
        let output = command.args(flags).env("TWINLOOP_ENGINE", variable).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty());
        assert!(message.contains(cause) && message.lines().count() < 8, "{message}");
    }
}

fn a_signal_drains_and_exits_zero(engine: EngineKind) {
    for (signal, threads) in [(Signal::INT, "1"), (Signal::TERM, "1"), (Signal::TERM, "3")] {
        let directory = tempfile::tempdir().unwrap();
        let flags = ["--listen", &socket_in(&directory), "--threads", threads];
        let server = Program::serve(&mut echo(&flags), engine);
        let clients = [(); 3].map(|()| served(&server.address));
        server.signal(signal);
        clients.into_iter().for_each(|client| assert_eq!(client.receive_to_end(), b""));
        assert_eq!(server.wait().code(), Some(0));
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}

fn a_second_signal_ends_the_drain(engine: EngineKind) {
    let directory = tempfile::tempdir().unwrap();
    let server = Program::serve(&mut echo(&["--listen", &socket_in(&directory)]), engine);
    // It leaves more unread than the socket holds, so the drain cannot finish.
    let client = served(&server.address);
    client.0.set_send_buffer_size(8 << 10).unwrap();
    client.send(vec![0; 300 << 10]);
    server.signal(Signal::TERM);
    eventually("the drain begins", || directory.path().read_dir().unwrap().count() == 0);
    let start = std::time::Instant::now();
    server.signal(Signal::INT);
    assert_eq!(server.wait().code(), Some(0));
    assert!(start.elapsed().as_secs() < 25, "it waited out the drain");
}

fn it_restarts_at_once_after_kill_9(engine: EngineKind) {
    let (directory, engine) = (tempfile::tempdir().unwrap(), engine.to_string());
    for mut address in [ANY_PORT.into(), socket_in(&directory)] {
        // The old clients stay, which also keeps other tests off the port.
        let mut clients = Vec::new();
        for _ in 0..10 {
            let server = Program::start(&mut echo(&["--listen", &address, "--engine", &engine]));
            clients.push(served(&server.address));
            address = server.address.to_string();
            server.signal(Signal::KILL);
        }
    }
}
