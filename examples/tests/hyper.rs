//! hyper's servers and clients on twinloop's tasks, and the async examples as programs.

use std::thread;
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use twinloop::hyper::{Executor, Io, Timer};
use twinloop::task::{self, AnyListener, AnyStream, Tasks};
use twinloop::{Address, BoxError, Builder, EngineKind, Group};
use twinloop_testkit::{PATIENCE, Pattern, Program, Signal, connect, example, on_each_engine};

on_each_engine!(
    large_bodies_cross_http1_in_turn,
    large_bodies_cross_http2_side_by_side,
    an_upgrade_keeps_the_bytes_behind_the_request,
    the_header_timeout_closes_a_slow_client,
    keep_alive_pings_find_a_silent_server,
    a_stop_answers_the_request_under_way_and_closes_idle_clients,
    async_echo_echoes_a_flood_and_drains,
    hyper_hello_greets_on_both_versions_and_drains,
    axum_routes_requests,
);

type Body = Full<Bytes>;

fn run(engine: EngineKind, body: impl Future<Output = Result<(), BoxError>> + 'static) {
    let patient = async { task::timeout(PATIENCE, body).await };
    task::block_on_with(Builder::new().engine(engine), patient).unwrap().unwrap().unwrap();
}

async fn answer(mut request: Request<Incoming>) -> Result<Response<Body>, BoxError> {
    match request.uri().path() {
        "/upgrade" => {
            let upgrade = hyper::upgrade::on(&mut request);
            task::spawn(async {
                let parts = auto::upgrade::downcast::<Io<Address>>(upgrade.await?).unwrap();
                let (mut reader, mut writer) = parts.io.into_inner().into_split();
                writer.write_all(&parts.read_buf).await?;
                Ok::<_, BoxError>(reader.copy_to(&mut writer).await?)
            });
            let response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS);
            Ok(response.header(header::UPGRADE, "echo").body(Body::default())?)
        }
        "/stop" => {
            task::with_cx(|cx| cx.stop());
            task::stopping().await;
            task::sleep(Duration::from_millis(5)).await;
            Ok(Response::new("stopped".into()))
        }
        _ => Ok(Response::new(request.into_body().collect().await?.to_bytes().into())),
    }
}

/// Serves `answer` in the background.
fn serve(engine: EngineKind, header_timeout: Duration) -> (Group, Address) {
    let client = move |stream| async move {
        let mut http = auto::Builder::new(Executor);
        http.http1().timer(Timer).header_read_timeout(header_timeout);
        let connection = http.serve_connection_with_upgrades(Io::new(stream), service_fn(answer));
        task::graceful(connection, |connection| connection.graceful_shutdown()).await
    };
    let builder = Builder::new().engine(engine).listen("127.0.0.1:0").drain_timeout(2 * PATIENCE);
    let server = builder.spawn(move |cx| {
        let mut tasks = Tasks::new(cx);
        tasks.spawn(cx, async move {
            while let Ok((stream, _)) = AnyListener::inherited().accept().await {
                task::spawn(client(stream));
            }
        });
        tasks
    });
    let server = server.unwrap();
    let address = server.addresses()[0].clone();
    (server, address)
}

async fn dial_http1(address: &Address) -> Result<http1::SendRequest<Body>, BoxError> {
    let (sender, connection) =
        http1::handshake(Io::new(AnyStream::connect(address).await?)).await?;
    task::spawn(connection.with_upgrades());
    Ok(sender)
}

async fn dial_http2(address: &Address) -> Result<http2::SendRequest<Body>, BoxError> {
    let io = Io::new(AnyStream::connect(address).await?);
    let (sender, connection) = http2::handshake(Executor, io).await?;
    task::spawn(connection);
    Ok(sender)
}

fn get(path: &str) -> Request<Body> {
    Request::get(format!("http://test{path}")).body(Body::default()).unwrap()
}

fn post(body: &Bytes) -> Request<Body> {
    Request::post("http://test/echo").body(body.clone().into()).unwrap()
}

async fn body_of(response: impl Future<Output = hyper::Result<Response<Incoming>>>) -> Bytes {
    let response = response.await.unwrap();
    assert_eq!(response.status(), StatusCode::OK);
    response.into_body().collect().await.unwrap().to_bytes()
}

/// Reads a response's head.
fn head(client: &twinloop_testkit::Stream) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.receive(1)[0].into());
    }
    head
}

fn large_bodies_cross_http1_in_turn(engine: EngineKind) {
    let (_server, address) = serve(engine, 2 * PATIENCE);
    run(engine, async move {
        let mut sender = dial_http1(&address).await?;
        for len in [0, 1, 100_000, 16 << 20] {
            let body = Pattern::new(1).next_bytes(len).into();
            sender.ready().await?;
            assert!(body_of(sender.send_request(post(&body))).await == body);
        }
        Ok(())
    });
}

fn large_bodies_cross_http2_side_by_side(engine: EngineKind) {
    let (_server, address) = serve(engine, 2 * PATIENCE);
    run(engine, async move {
        let mut sender = dial_http2(&address).await?;
        let exchanges = (0..100).map(|seed| {
            let body = Pattern::new(seed).next_bytes(2000 * seed as usize).into();
            (task::spawn(body_of(sender.send_request(post(&body)))), body)
        });
        for (echoed, body) in exchanges.collect::<Vec<_>>() {
            assert!(echoed.await? == body);
        }
        Ok(())
    });
}

fn an_upgrade_keeps_the_bytes_behind_the_request(engine: EngineKind) {
    let (_server, address) = serve(engine, 2 * PATIENCE);
    let eager = connect(&address);
    eager.send("GET /upgrade HTTP/1.1\r\nhost: test\r\nupgrade: echo\r\n\r\nearly");
    assert!(head(&eager).starts_with("HTTP/1.1 101"));
    eager.expect("early");

    run(engine, async move {
        let mut request = get("/upgrade");
        request.headers_mut().insert(header::UPGRADE, "echo".parse()?);
        let response = dial_http1(&address).await?.send_request(request).await?;
        let upgraded = hyper::upgrade::on(response).await?;
        let mut stream = upgraded.downcast::<Io<Address>>().unwrap().io.into_inner();
        stream.write_u8(7).await?;
        assert_eq!(stream.read_u8().await?, 7);
        Ok(())
    });
}

fn the_header_timeout_closes_a_slow_client(engine: EngineKind) {
    let (_server, address) = serve(engine, Duration::from_millis(10));
    let client = connect(&address);
    client.send("GET / HTTP/1.1\r\nhost: te");
    assert_eq!(client.receive_to_end(), b"");
}

fn keep_alive_pings_find_a_silent_server(engine: EngineKind) {
    run(engine, async {
        let (near, _silent) = task::UnixStream::pair()?;
        let (mut builder, soon) = (http2::Builder::new(Executor), Duration::from_millis(5));
        builder.timer(Timer).keep_alive_interval(soon).keep_alive_timeout(soon);
        let (mut sender, connection) = builder.handshake(Io::new(near)).await?;
        task::spawn(connection);
        let error = sender.send_request(get("/")).await.unwrap_err();
        assert!(error.is_timeout(), "{error:?}");
        Ok(())
    });
}

fn a_stop_answers_the_request_under_way_and_closes_idle_clients(engine: EngineKind) {
    let (server, address) = serve(engine, 2 * PATIENCE);
    let (silent, idle, busy) = (connect(&address), connect(&address), connect(&address));
    idle.send("GET / HTTP/1.1\r\nhost: test\r\n\r\n");
    assert!(head(&idle).starts_with("HTTP/1.1 200"));
    busy.send("GET /stop HTTP/1.1\r\nhost: test\r\n\r\n");
    assert!(head(&busy).starts_with("HTTP/1.1 200"));
    assert_eq!(
        [silent, idle, busy].map(|client| client.receive_to_end()),
        [&b""[..], b"", b"stopped"]
    );
    server.join().unwrap();
}

fn async_echo_echoes_a_flood_and_drains(engine: EngineKind) {
    let server = Program::serve(example("async_echo").args(["--threads", "2"]), engine);
    let clients = [connect(&server.address), connect(&server.address)];
    for client in &clients {
        thread::scope(|scope| {
            scope.spawn(|| client.send(Pattern::new(1).next_bytes(8 << 20)));
            Pattern::new(1).check(&client.receive(8 << 20));
        });
    }
    server.signal(Signal::TERM);
    assert_eq!(clients.map(|client| client.receive_to_end()), [b"", b""]);
    assert!(server.wait().success());
}

fn hyper_hello_greets_on_both_versions_and_drains(engine: EngineKind) {
    let server = Program::serve(&mut example("hyper_hello"), engine);
    run(engine, async move {
        let (mut old, mut new) =
            (dial_http1(&server.address).await?, dial_http2(&server.address).await?);
        assert_eq!(body_of(old.send_request(get("/"))).await, "Hello, World!");
        assert_eq!(body_of(new.send_request(get("/"))).await, "Hello, World!");
        server.signal(Signal::TERM);
        assert!(task::spawn_blocking(|| server.wait()).await?.success());
        Ok(())
    });
}

fn axum_routes_requests(engine: EngineKind) {
    let server = Program::serve(&mut example("axum"), engine);
    let address = server.address.clone();
    run(engine, async move {
        let mut sender = dial_http2(&address).await?;
        assert_eq!(body_of(sender.send_request(get("/hello/you"))).await, "Hello, you!\n");
        assert_eq!(body_of(sender.send_request(get("/sleep/1"))).await, "Awake.\n");
        assert_eq!(body_of(sender.send_request(post(&"ping".into()))).await, "ping");
        assert_eq!(sender.send_request(get("/absent")).await?.status(), StatusCode::NOT_FOUND);
        Ok(())
    });
}
