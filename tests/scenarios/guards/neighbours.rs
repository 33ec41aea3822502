//! One party that stalls or floods, and a run that has nothing to do with it.

use std::cell::Cell;

use actix_web::HttpResponse;
use actix_web::web::{Bytes, post};
use futures::stream;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpSocket;
use tokio::sync::watch;

use super::double::{Double, launcher};
use super::*;
use crate::harness::web::Web;

/// As many as a server has request connections, and two more.
const STALLED: usize = 12;

/// A whole run, with a tool call and a viewer.
async fn a_bystander_is_served(world: &World, server: &Server) {
    let run = server.start("say 50; tool charge; finish").await;
    assert_eq!(server.follow(&run).ended().await.text, words(50));
    server.succeeded(&run).await;
    assert_eq!(world.tools.effects_of(&run).len(), 1);
}

#[tokio::test]
async fn a_viewer_that_never_reads_and_runners_that_stall_or_flood_hold_nobody_up() {
    let world = World::new().await;
    let (launcher, server) = (launcher(&world).await, world.serve().await);
    let mut stalling = Double::start(&world, &launcher).await;
    let mut stalled = stalling.connect(&server).await;
    let half_a_frame = [0x81, 0xff, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, b'{'];
    stalled.socket.0.get_mut().write_all(&half_a_frame).await.unwrap();

    let mut flooding = Double::start(&world, &launcher).await;
    let mut line = flooding.connect(&server).await;
    let request = format!(
        "GET /v1/runs/{}/events HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\n\r\n",
        flooding.run, world.token
    );
    let viewer = TcpSocket::new_v4().unwrap();
    viewer.set_recv_buffer_size(4096).unwrap();
    let mut viewer = viewer.connect(server.address).await.unwrap();
    viewer.write_all(request.as_bytes()).await.unwrap();

    // More than the kernel buffers for a viewer.
    let note = "x".repeat(256 << 10);
    for _ in 0..20 {
        flooding.deliver(&mut line, &note).await;
    }
    let is_served = Cell::new(false);
    let flood = async {
        while !is_served.get() {
            flooding.deliver(&mut line, &note[..1024]).await;
        }
    };
    let bystander = async {
        a_bystander_is_served(&world, &server).await;
        is_served.set(true);
    };
    tokio::join!(flood, bystander);
    assert_eq!(flooding.notes(&server).await.len() as u64, flooding.delivered);
}

#[tokio::test]
async fn a_tool_that_never_ends_its_replies_holds_only_its_callers_up() {
    let (begun, mut calls) = watch::channel(0);
    let stall = move || {
        begun.send_modify(|calls| *calls += 1);
        async { HttpResponse::Ok().streaming(stream::pending::<std::io::Result<Bytes>>()) }
    };
    let tool = Web::serve(move |routes| _ = routes.route("/", post().to(stall.clone())));
    let world = World::new().await;
    world.configure(&format!("tools.lookup.url = '{}'", tool.url));
    let server = world.serve().await;
    for _ in 0..STALLED {
        server.start("tool lookup").await;
    }
    until("every call to begin", async || *calls.borrow_and_update() == STALLED).await;

    a_bystander_is_served(&world, &server).await;
    assert_eq!(server.list("/v1/runs?status=running", "runs").await.len(), STALLED);
}
