//! Requests from hyper's pooling client, to a server on the same loop that parses nothing.

use std::io;

use http_body_util::BodyExt;
use hyper::Uri;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::tasks::join;
use crate::{HttpClient, TcpListener, TcpStream, spawn};

const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello";

/// Starts the server, and returns where it is.
pub async fn listen() -> io::Result<Uri> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let uri = format!("http://{}/", listener.local_addr()?).parse().map_err(io::Error::other);
    spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            spawn(answer(stream));
        }
    });
    uri
}

/// 1,000 requests, 50 at once.
pub async fn request(client: &HttpClient, uri: &Uri) -> io::Result<()> {
    let asker = async |nth, client: HttpClient, uri: Uri| {
        for _ in 0..20 {
            let response = client.get(uri.clone()).await.expect("a response");
            let body = response.into_body().collect().await.expect("a body");
            assert!(body.to_bytes() == "hello", "a body is wrong");
        }
        nth
    };
    join((0..50).map(|nth| spawn(asker(nth, client.clone(), uri.clone())))).await
}

async fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut request = Vec::with_capacity(4096);
    while stream.read_buf(&mut request).await? > 0 {
        if request.ends_with(b"\r\n\r\n") {
            stream.write_all(RESPONSE).await?;
            request.clear();
        }
    }
    Ok(())
}
