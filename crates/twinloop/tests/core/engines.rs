//! Choosing an engine, and rings that the system denies.

use std::process::Command;
use std::{env, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use twinloop_testkit::{available, engines};

use crate::support::*;

on_each_engine!(the_builders_choice_is_the_engine_that_runs);

fn the_builders_choice_is_the_engine_that_runs(engine: EngineKind) {
    let (group, address) = echo_server(on(engine));
    assert_eq!(group.engine_name(), engine.to_string());
    served(&address);
}

#[test]
fn auto_takes_the_ring_where_it_works() {
    let lp = on(EngineKind::Auto).build().unwrap();
    assert_eq!(lp.engine_name(), engines().last().unwrap().to_string());
    assert_eq!(lp.fallback_reason().is_none(), lp.engine_name() == "aio");
}

#[test]
fn names_and_aliases_parse_in_any_case() {
    for (kind, names) in [
        (EngineKind::Auto, &["auto", " AUTO\n"][..]),
        (EngineKind::Nio, &["nio", "Epoll", " reactor "]),
        (EngineKind::Aio, &["aio", "uring", "IO_URING", "io-uring", "Proactor"]),
    ] {
        names.iter().for_each(|name| assert_eq!(name.parse::<EngineKind>().unwrap(), kind));
    }
    let error = "kqueue".parse::<EngineKind>().unwrap_err().to_string();
    assert!(error.contains("kqueue") && error.contains("auto, nio or aio"), "{error}");
}

#[test]
fn the_environment_decides_unless_the_builder_has() {
    const CHILD: &str = "TWINLOOP_TEST_REPORT_ENGINES";

    if env::var_os(CHILD).is_some() {
        let name = |builder: Builder| builder.build().map(|lp| lp.engine_name());
        return println!("{:?} {:?}", name(Builder::new()), name(on(EngineKind::Nio)));
    }
    let best = format!("Ok(\"{}\")", engines().last().unwrap());
    let unknown = "Err(unknown engine \"fast\" in TWINLOOP_ENGINE: choose auto, nio or aio)";
    let mut cases =
        vec![(" Epoll ", "Ok(\"nio\")"), ("", &best), ("auto", &best), ("fast", unknown)];
    cases.extend(available(EngineKind::Aio).then_some(("io_uring", "Ok(\"aio\")")));
    for (value, chosen) in cases {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
        let output = child.env(CHILD, "1").env("TWINLOOP_ENGINE", value).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        assert!(report.contains(&format!("{chosen} Ok(\"nio\")")), "{value:?}: {report}");
    }
}

/// Fails one system call, on this thread and those that it starts.
fn deny(call: i64, errno: i32) {
    let (rules, arch) = ([(call, Vec::new())].into(), env::consts::ARCH.try_into().unwrap());
    let filter =
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), arch);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

#[test]
fn a_denied_ring_is_explained_and_auto_falls_back() {
    if !available(EngineKind::Aio) {
        return;
    }
    for (call, errno, cause) in [
        (libc::SYS_io_uring_setup, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::ENOSYS, "seccomp"),
        (libc::SYS_io_uring_enter, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_register, libc::EPERM, "seccomp"),
        (libc::SYS_io_uring_setup, libc::ENOMEM, "memlock"),
        (libc::SYS_io_uring_register, libc::ENOMEM, "memlock"),
        (libc::SYS_io_uring_setup, libc::EINVAL, "6.1"),
    ] {
        in_time(move || {
            deny(call, errno);
            let error = on(EngineKind::Aio).build().unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("use the nio engine"), "{error}");
            let lp = on(EngineKind::Auto).build().unwrap();
            assert_eq!(lp.fallback_reason().unwrap().to_string(), error);

            let (group, address) = echo_server(on(EngineKind::Auto).threads(2));
            assert_eq!(group.engine_name(), "nio");
            let _on_each_loop = [(); 2].map(|()| served(&address));
        });
    }
}

#[test]
fn a_ring_denied_to_later_loops_leaves_no_half_started_group() {
    if !available(EngineKind::Aio) {
        return;
    }
    isolated(|| {
        let (descriptors, threads) = (Usage::own().descriptors(), Usage::own().threads());
        let builder = on(EngineKind::Aio).threads(3).listen(ANY_PORT);
        let started = builder.on_listening(|_, _| panic!("it said it was ready")).spawn(|_| {
            deny(libc::SYS_io_uring_setup, libc::ENOMEM);
            Echo
        });
        assert!(matches!(started, Err(Error::Engine(EngineError::Memlock))), "{started:?}");
        assert_eq!(Usage::own().descriptors(), descriptors);
        eventually("its threads end", || Usage::own().threads() == threads);
    });
}
