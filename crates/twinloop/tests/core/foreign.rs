use std::io::{self, ErrorKind, Read, Write};

use crate::support::*;

fn note(probe: &mut Probe, _: &mut Cx, trigger: Trigger) {
    probe.notes.push(trigger as usize);
}

fn a_watch_reports_once_for_each_request(engine: EngineKind) {
    let mut rig = Rig::new(on(engine));
    let (mut reader, mut writer) = io::pipe().unwrap();
    let watch = rig.cx(|cx| cx.watch(&reader, note)).unwrap();
    rig.cx(|cx| watch.arm(cx, Trigger::Readable));
    rig.assert_sleeps();
    assert_eq!(rig.probe().notes, []);

    writer.write_all(b"ab").unwrap();
    for count in 1..=2 {
        rig.until(|rig| rig.probe().notes.len() == count);
        rig.assert_sleeps();
        // What is still unread counts as readiness, although no new byte has come.
        reader.read_exact(&mut [0]).unwrap();
        rig.cx(|cx| watch.arm(cx, Trigger::Readable));
    }
    rig.assert_sleeps();
    assert_eq!(rig.probe().notes, [Trigger::Readable as usize; 2]);
}

fn a_watch_keeps_the_loop_running_until_it_is_dropped(engine: EngineKind) {
    let mut lp = on(engine).build().unwrap();
    let ((mut reader, writer), key) = (io::pipe().unwrap(), lp.add(Probe::default()));
    let watch = lp.with(key, |_, cx| cx.watch(writer, note)).unwrap();
    lp.with(key, |_, cx| watch.arm(cx, Trigger::Writable));
    while lp.handler(key).notes.is_empty() {
        assert!(lp.turn(Some(PATIENCE)).unwrap());
    }
    drop(watch);
    lp.run().unwrap();
    drop(lp);
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
}

fn a_regular_file_cannot_be_watched(engine: EngineKind) {
    let refused = Rig::new(on(engine)).cx(|cx| cx.watch(tempfile::tempfile().unwrap(), note));
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
}

on_each_engine!(
    a_watch_reports_once_for_each_request,
    a_watch_keeps_the_loop_running_until_it_is_dropped,
    a_regular_file_cannot_be_watched,
);
