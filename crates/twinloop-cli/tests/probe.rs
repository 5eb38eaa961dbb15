//! `twinloop probe`, as a real program.

use std::process::Command;

use serde_json::Value;
use twinloop_testkit::{EngineKind, available};

fn probe(flags: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twinloop"));
    let output = command.arg("probe").args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn it_says_which_engines_work() {
    let report = probe(&[]);
    if available(EngineKind::Aio) {
        assert_eq!(report, "nio: available\naio: available\nauto: aio\n");
    } else {
        assert!(report.starts_with("nio: available\naio: unavailable: "), "{report}");
        assert!(report.ends_with("use the nio engine\nauto: nio\n"), "{report}");
    }
}

#[test]
fn json_is_one_object_with_the_same_facts() {
    let report: Value = serde_json::from_str(&probe(&["--json"])).unwrap();
    let has_ring = available(EngineKind::Aio);
    assert_eq!(report["auto"], if has_ring { "aio" } else { "nio" });
    assert_eq!(report["nio"]["available"], true);
    assert_eq!(report["aio"]["available"], has_ring);
    assert_eq!(report["aio"]["reason"].is_null(), has_ring);
}
