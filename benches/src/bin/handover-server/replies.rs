//! Each line is answered by the other loop, in a place that was reserved for it.

use twinloop::{Channel, ConnId, Cx, Handler, Input, Reply};

pub struct Shard(Channel<(Vec<u8>, Reply)>);

impl Shard {
    pub fn new(cx: &mut Cx) -> Self {
        let answer =
            |_: &mut Self, cx: &mut Cx, (line, reply): (Vec<u8>, Reply)| reply.complete(cx, line);
        Self(cx.channel(answer))
    }
}

impl Handler for Shard {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        while cx.ready(conn)
            && let Some(line) = input.take_until(b'\n')
        {
            let (other, request) = (1 - cx.loop_index(), (line.to_vec(), cx.reserve(conn)));
            assert!(self.0.send_for(cx, conn, other, request).is_ok(), "the other loop has ended");
        }
    }
}
