//! The simulator: that its faults happen, that it replays, and that the loop runs on it unchanged.
#![cfg(feature = "sim")]

mod disk;
mod faults;
mod groups;
mod harness;
mod hosts;
#[cfg(feature = "log")]
mod log;
mod moving;
mod pool;
mod rates;
#[cfg(feature = "reconnect")]
mod reconnect;
mod relay;
mod sharded_log;
mod silent_peers;
mod stalls;
mod work;

use std::time::Duration;

use twinloop::{ConnId, Cx, Ending, Handler, Input};

const SECOND: Duration = Duration::from_secs(1);

/// Echoes, and notes the size of each read and each ending.
#[derive(Default)]
struct Echo {
    reads: Vec<usize>,
    endings: Vec<String>,
}

impl Handler for Echo {
    fn on_data(&mut self, cx: &mut Cx, conn: ConnId, input: &mut Input) {
        self.reads.push(input.len());
        cx.write(conn, input.consume_all());
    }

    fn on_close(&mut self, _: &mut Cx, _: ConnId, ending: &Ending) {
        self.endings.push(ending.to_string());
    }
}

fn echo(_: &mut Cx) -> Echo {
    Echo::default()
}
