//! For each line, makes round trips to a runtime on a second thread, and sends the line back.

use std::collections::VecDeque;
use std::thread;

use anyhow::Result;
use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::runtime::Builder;
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{Framed, LinesCodec};
use twinloop_peers::trips::{Message, Trips};

pub const CAPACITY: usize = 4096;

/// The other thread's runtime watches sockets too, as a shard's would.
pub fn on_other_thread(serve: impl Future<Output = Result<()>> + Send + 'static) {
    thread::spawn(|| Builder::new_current_thread().enable_io().build()?.block_on(serve));
}

/// An `mpsc` channel each way, read with `recv_many`.
pub async fn batched(stream: TcpStream, mut trips: Trips) -> Result<()> {
    let (ask, mut questions) = mpsc::channel::<Message>(CAPACITY);
    let (answer, mut answers) = mpsc::channel(CAPACITY);
    on_other_thread(async move {
        let mut batch = Vec::new();
        while questions.recv_many(&mut batch, CAPACITY).await > 0 {
            for message in batch.drain(..) {
                answer.send(message.answer()).await?;
            }
        }
        Ok(())
    });
    let (mut framed, mut batch) = (Framed::new(stream, LinesCodec::new()), Vec::new());
    while let Some(line) = framed.next().await {
        for message in trips.begin_line() {
            ask.send(message).await?;
        }
        while !trips.are_over() && answers.recv_many(&mut batch, CAPACITY).await > 0 {
            for next in batch.drain(..).filter_map(|answer| trips.after(answer)) {
                ask.send(next).await?;
            }
        }
        framed.send(line?).await?;
    }
    Ok(())
}

/// An `mpsc` channel there, and a `oneshot` back for each message.
pub async fn with_oneshots(stream: TcpStream, mut trips: Trips) -> Result<()> {
    let (requests, mut questions) = mpsc::channel::<(Message, oneshot::Sender<Message>)>(CAPACITY);
    on_other_thread(async move {
        while let Some((message, answer)) = questions.recv().await {
            let _ = answer.send(message.answer());
        }
        Ok(())
    });
    let ask = async |message| {
        let (answer, answered) = oneshot::channel();
        requests.send((message, answer)).await.map(|()| answered)
    };
    let (mut framed, mut due) = (Framed::new(stream, LinesCodec::new()), VecDeque::new());
    while let Some(line) = framed.next().await {
        for message in trips.begin_line() {
            due.push_back(ask(message).await?);
        }
        while let Some(answered) = due.pop_front() {
            if let Some(next) = trips.after(answered.await?) {
                due.push_back(ask(next).await?);
            }
        }
        framed.send(line?).await?;
    }
    Ok(())
}
