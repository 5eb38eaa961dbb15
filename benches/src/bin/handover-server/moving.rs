//! Each line moves its connection to the other loop.

use twinloop::{ConnId, Cx, Handler, Input};

pub struct Mover;

impl Handler for Mover {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        if let Some(line) = input.take_until(b'\n') {
            let (other, line) = (1 - cx.loop_index(), line.to_vec());
            cx.move_to(conn, other, move |_: &mut Self, cx, moved| match moved {
                Ok(conn) => cx.put(conn, line),
                Err(error) => cx.reject(conn, error),
            });
        }
    }
}
