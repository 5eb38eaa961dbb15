//! Each line is a job for a worker.

use twinloop::{ConnId, Cx, Handler, Input};

pub struct Offloader;

impl Handler for Offloader {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn)
            && let Some(line) = input.take_until(b'\n')
        {
            let line = line.to_vec();
            let reply = move |_: &mut Self, cx: &mut Cx, line| cx.put_owned(conn, line);
            cx.offload(conn, move || line, reply).expect("room for a job");
        }
    }
}
