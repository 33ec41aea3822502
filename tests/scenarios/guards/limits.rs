//! What is past a limit is refused, by a server that has little memory to spare.

use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};

use actix_web::HttpResponse;
use actix_web::web::{Bytes, post};
use futures::future::join_all;
use futures::stream;
use holdover_storage::RunId;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::double::{Double, Socket, launcher};
use super::*;
use crate::harness::web::Web;

const MIB: usize = 1 << 20;
const SPARE_BYTES: u64 = 128 << 20;
/// More than the server could hold.
const ENDLESS_BYTES: usize = 1024 * MIB;
const UNPROVEN_SOCKETS: usize = 1024;
const TIME_FOR_A_HELLO: Duration = Duration::from_millis(1800);

/// From now on the server aborts if it takes more than [`SPARE_BYTES`] of further memory.
fn cap_memory(server: &Server) {
    let pid = server.process.pid;
    let used = procfs::process::Process::new(pid).unwrap().status().unwrap().vmdata.unwrap() * 1024;
    let arguments = [format!("--pid={pid}"), format!("--data={}", used + SPARE_BYTES)];
    assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
}

fn allow_many_sockets() {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
}

/// Writes until the server will take no more.
async fn pour(socket: &mut (impl AsyncWrite + Unpin)) {
    let lot = vec![b' '; MIB];
    for _ in 0..ENDLESS_BYTES / MIB {
        if socket.write_all(&lot).await.is_err() {
            return;
        }
    }
}

/// An array of about this size, which takes a hundred times that once it is parsed.
fn tiny_values(bytes: usize) -> String {
    format!("[{}0]", "[0],".repeat(bytes / 4))
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_and_one_at_it_is_taken() {
    let world = World::new().await;
    let server = world.serve().await;
    cap_memory(&server);
    let start = async |prompt: &str, metadata: &str| {
        let body = format!(r#"{{"agent":"agent","prompt":"{prompt}","metadata":{metadata}}}"#);
        Reply::of(server.request(Method::POST, "/v1/runs").body(body)).await
    };
    let prompt = |bytes| format!("finish{}", " ".repeat(bytes - r#""finish""#.len()));

    for (prompt, metadata, status, code, cause) in [
        (prompt((400 << 10) + 1), "0".into(), 413, "too_large", "400 KiB"),
        (prompt(9), tiny_values(500 << 10), 413, "too_large", "16 KiB"),
        (prompt(9), tiny_values(3 * MIB - 100), 413, "too_large", "more values"),
        (prompt(9), nested(101), 400, "invalid_request", "100 levels"),
        (prompt(9), nested(100_000), 400, "invalid_request", "recursion limit"),
    ] {
        let detail = start(&prompt, &metadata).await.expect_problem(status, code);
        assert!(detail.contains(cause), "{detail:?} does not say {cause}");
    }
    let bearer = format!("authorization: Bearer {}", world.token);
    for (rest, status) in [
        (format!("{bearer}\r\ncontent-length: {ENDLESS_BYTES}\r\n\r\n"), "413"),
        (format!("content-length: {ENDLESS_BYTES}\r\n\r\n"), "401"),
        ("a-header-without-end: a".into(), "431"),
    ] {
        let (mut from, mut to) = TcpStream::connect(server.address).await.unwrap().into_split();
        to.write_all(format!("POST /v1/runs HTTP/1.1\r\nhost: a\r\n{rest}").as_bytes())
            .await
            .unwrap();
        let mut line = [0; "HTTP/1.1 200".len()];
        tokio::select! {
            read = from.read_exact(&mut line) => { read.unwrap(); }
            () = async { pour(&mut to).await; std::future::pending().await } => {}
        }
        assert!(line.ends_with(status.as_bytes()), "{}", line.escape_ascii());
    }

    let run = Run(start(&prompt(400 << 10), &nested(100)).await.expect(201));
    assert_eq!(server.succeeded(&run).await["metadata"].to_string(), nested(100));
    assert_eq!(server.list("/v1/runs", "runs").await.len(), 1);
}

#[tokio::test]
async fn a_tools_result_past_a_limit_is_an_error_to_the_agent() {
    let endless = async || {
        let lots = stream::repeat_with(|| Ok::<_, std::io::Error>(Bytes::from(vec![b'x'; MIB])));
        HttpResponse::Ok().streaming(lots)
    };
    let tools = Web::serve(move |routes| {
        routes.route("/charge", post().to(endless));
        routes.route("/upsert", post().to(async || tiny_values(7 * MIB)));
        routes.route("/lookup", post().to(async || nested(101)));
    });
    let world = World::new().await;
    for tool in ["charge", "upsert", "lookup"] {
        world.configure(&format!("tools.{tool}.url = '{}/{tool}'", tools.url));
    }
    let server = world.serve().await;
    cap_memory(&server);

    let run = server.start("tool charge; echo; tool upsert; echo; tool lookup; echo").await;
    let said = server.said(&server.succeeded(&run).await).await;
    assert_eq!(said.len(), 3);
    for (error, cause) in said.iter().zip(["over 2048 KiB", "over 2048 KiB", "100 levels"]) {
        assert!(error.starts_with("error: ") && error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_frame_past_its_limit_ends_the_connection_before_and_after_the_proof() {
    let world = World::new().await;
    let server = launcher(&world).await;
    let mut runner = Double::start(&world, &server).await;
    cap_memory(&server);

    let unproven = Socket::open(&server, &runner.run).await.unwrap();
    for mut socket in [unproven, runner.connect(&server).await.socket] {
        let (text, masked_and_long, mask) = (0x81, 0xff, [0; 4]);
        let head = [&[text, masked_and_long][..], &ENDLESS_BYTES.to_be_bytes(), &mask].concat();
        socket.0.get_mut().write_all(&head).await.unwrap();
        pour(socket.0.get_mut()).await;
        socket.closed().await;
    }
    assert!(server.log().contains("a frame within the size limit"));
    runner.connect(&server).await;
    assert_eq!(runner.notes(&server).await, ["sound"; 2]);
}

#[tokio::test]
async fn sockets_that_prove_nothing_are_closed_however_many_come() {
    allow_many_sockets();
    let world = World::new().await;
    let server = world.serve().await;
    let run = server.start("text Begun.; gate go; tool charge").await;
    server.follow(&run).reads("Begun.").await;
    cap_memory(&server);

    let (began, let_in) = (Instant::now(), Cell::new(0));
    let silent = async || {
        if let Some(mut socket) = Socket::open(&server, &run).await {
            let_in.set(let_in.get() + 1);
            // No place is free until the first has had its time. A slow machine only adds to that.
            assert!(let_in.get() <= UNPROVEN_SOCKETS || began.elapsed() >= TIME_FOR_A_HELLO);
            assert_eq!(socket.next().await, None);
        }
    };
    let crowd = join_all((0..UNPROVEN_SOCKETS + 200).map(|_| silent()));
    world.workspace.touch("go");
    assert_eq!(tokio::join!(crowd, server.succeeded(&run)).1["generation"], 1);
    // Each has given its place back.
    server.succeeded(&server.start("finish").await).await;
}

#[tokio::test]
async fn silent_strangers_who_keep_every_place_taken_are_refused_and_runners_are_not() {
    allow_many_sockets();
    let world = World::new().await;
    let (owner, heir) = (world.serve().await, world.serve().await);
    let run = owner.start("text Begun.; gate go; tool charge").await;
    owner.follow(&run).reads("Begun.").await;
    cap_memory(&heir);

    let refused = Cell::new(0);
    let stranger = async || {
        loop {
            if let Some(mut socket) = Socket::open(&heir, RunId::generate()).await {
                socket.closed().await;
            } else {
                refused.set(refused.get() + 1);
                tokio::time::sleep(TIME_FOR_A_HELLO).await;
            }
        }
    };
    let takeover = async {
        // In a line, each of so few would have a place within a few seconds.
        until("strangers to be refused", async || refused.get() >= 100).await;
        assert!(Socket::open(&heir, &run).await.is_some(), "a Runner was not let wait");
        owner.kill().await;
        world.workspace.touch("go");
        heir.succeeded(&run).await;
    };
    tokio::select! {
        _ = join_all((0..2 * UNPROVEN_SOCKETS).map(|_| stranger())) => {}
        () = takeover => {}
    }
}

#[tokio::test]
async fn a_full_queue_and_a_full_server_refuse_a_run_and_store_nothing() {
    let world = World::new().await;
    world.configure("max_runs = 2");
    let server = world.serve().await;
    cap_memory(&server);
    server.pause_agent(AGENT).await;
    let start = async |task| Reply::of(server.admission("finish", json!({ "task": task }))).await;

    for _ in 0..100 {
        start("long").await.expect(201);
    }
    start("long").await.expect_problem(429, "queue_full");
    let second = Run(start("second").await.expect(201));
    start("third").await.expect_problem(503, "at_capacity");
    assert_eq!(world.database.rows("SELECT FROM runs").await.len(), 101);

    server.stop(&second, json!({})).await;
    until("room for a run", async || start("third").await.status == 201).await;
}

#[tokio::test]
async fn the_viewers_of_one_run_cannot_take_every_seat_and_each_gives_its_own_back() {
    let world = World::new().await;
    world.configure("max_viewers = 3\nmax_viewers_per_run = 2");
    let server = world.serve().await;
    let (popular, other) = (server.start("hang").await, server.start("hang").await);
    let watch = async |run: &Run| {
        let events = server.request(Method::GET, &format!("/v1/runs/{run}/events"));
        events.send().await.unwrap().error_for_status().ok()
    };
    let refused = async |run: &Run, setting| {
        for route in ["events", "wait", "transcript"] {
            let reply = server.get(&format!("/v1/runs/{run}/{route}")).await;
            assert!(reply.headers.contains_key("retry-after"));
            assert!(reply.expect_problem(503, "at_capacity").contains(setting));
        }
        server.show(run).await;
    };

    let mut seated = vec![watch(&popular).await.unwrap(), watch(&popular).await.unwrap()];
    refused(&popular, "max_viewers_per_run").await;
    seated.push(watch(&other).await.unwrap());
    refused(&other, "max_viewers allows").await;

    seated.clear();
    for run in [&other, &popular, &popular] {
        seated.push(eventually("a free seat", async || watch(run).await).await);
    }
}
