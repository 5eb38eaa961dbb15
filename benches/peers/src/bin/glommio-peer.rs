//! An echo server on glommio.

use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Parser;
use futures_util::{AsyncReadExt, AsyncWriteExt};
use glommio::net::{TcpListener, TcpStream};
use glommio::{LocalExecutorBuilder, Placement};
use twinloop_peers::Cli;

#[derive(clap::Subcommand)]
enum Service {
    /// Write back whatever is read.
    Echo {
        /// Microseconds to spin for before sleeping.
        #[arg(long, default_value_t = 0)]
        spin: u64,
    },
}

fn main() -> Result<()> {
    let Cli { listen, service: Service::Echo { spin } } = Cli::parse();
    // glommio spins only when it has been given a core.
    let builder = LocalExecutorBuilder::new(Placement::Fixed(rustix::thread::sched_getcpu()));
    let executor = builder.spin_before_park(Duration::from_micros(spin)).make();
    let served: io::Result<()> = executor.map_err(|error| anyhow!("{error}"))?.run(async {
        let listener = TcpListener::bind(listen)?;
        twinloop_peers::announce(listener.local_addr()?, "glommio");
        loop {
            glommio::spawn_local(echo(listener.accept().await?)).detach();
        }
    });
    Ok(served?)
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = vec![0; 4096];
    while let len @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..len]).await?;
    }
    Ok(())
}
