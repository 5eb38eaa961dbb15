//! The program that `cargo xtask package` builds outside the checkout.

use twinloop::{ConnId, Cx, Handler, Input, Loop};

struct Echo;

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        cx.write(conn, input.consume_all());
    }
}

struct Client;

impl Handler for Client {
    fn on_data(&mut self, cx: &mut Cx, _: ConnId, input: &mut Input) {
        if let Some(line) = input.take_until(b'\n') {
            print!("{}", String::from_utf8_lossy(line));
            cx.stop();
        }
    }
}

fn main() -> twinloop::Result<()> {
    let mut lp = Loop::new()?;
    let echo = lp.add(Echo);
    let address = lp.listen(echo, "127.0.0.1:0")?;
    lp.add_with(|cx| {
        let conn = cx.dial(address);
        cx.write(conn, "echoed\n");
        Client
    });
    lp.run()
}
