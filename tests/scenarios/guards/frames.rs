//! Tickets, handshakes and frames that are used twice or in the wrong place, at a live server.

use holdover_protocol::handshake::Resume;

use super::double::{Double, Socket, event, launcher};
use super::*;

#[tokio::test]
async fn a_ticket_and_a_handshake_are_good_once_and_for_their_own_run() {
    let world = World::new().await;
    let first = launcher(&world).await;
    let (spent, other) = (Double::start(&world, &first).await, Double::start(&world, &first).await);
    let mut runner = spent.clone();

    let astray = Double { run: other.run.clone(), ..spent.clone() };
    let mut renamed = astray.clone();
    renamed.hello.claims.identity = other.hello.claims.identity.clone();
    assert!(astray.greet(&first).await.is_none() && renamed.greet(&first).await.is_none());

    let with_ticket = runner.connect(&first).await.handshake;
    let mut line = runner.connect(&first).await;
    let second = launcher(&world).await;
    let owned = first.owns(&runner.run).await;
    for server in [&first, &second] {
        assert!(spent.greet(server).await.is_none(), "a spent ticket was challenged");
        for ([hello, proof], is_challenged) in [(&with_ticket, false), (&line.handshake, true)] {
            let answer = eventually("a challenge", async || {
                let mut socket = Socket::open(server, &runner.run).await?;
                socket.send(hello).await;
                let challenge = socket.next().await;
                socket.send(proof).await;
                let welcome = socket.next().await;
                (challenge.is_some() == is_challenged).then_some(welcome)
            });
            assert_eq!(answer.await, None, "a recorded proof was welcomed");
        }
    }
    // None of that has moved the run, or cut its Runner off.
    runner.deliver(&mut line, "sound").await;
    assert_eq!(second.show(&runner.run).await["generation"], owned["generation"]);

    first.kill().await;
    second.owns(&runner.run).await;
    assert!(spent.greet(&second).await.is_none(), "a takeover revived the ticket");
    runner.connect(&second).await;
    assert_eq!(runner.notes(&second).await, ["sound"; 4]);
}

#[tokio::test]
async fn a_replayed_reordered_or_foreign_frame_ends_its_connection_and_leaves_no_trace() {
    let world = World::new().await;
    let server = launcher(&world).await;
    let mut runner = Double::start(&world, &server).await;
    let mut other = Double::start(&world, &server).await;
    let others_line = other.connect(&server).await;
    let mut earlier = runner.connect(&server).await;

    for (fault, logged) in [
        ("replayed", Some("expected frame")),
        ("reordered", Some("expected frame")),
        ("altered", Some("failed authentication")),
        ("unsealed", Some("malformed secure frame")),
        ("under an earlier connection's key", Some("failed authentication")),
        ("in another run's name", Some("names another Runner")),
        ("beyond a cursor that the hello made up", None),
    ] {
        let mut line = runner.connect(&server).await;
        let last = runner.deliver(&mut line, "sound").await;
        let next = runner.delivered + 1;
        let frame = match fault {
            "replayed" => last,
            "reordered" => [line.seal(next, fault), line.seal(next, fault)][1].clone(),
            "altered" => {
                let mut frame = line.seal(next, fault);
                let digit = frame.len() - 3;
                let changed = if frame[digit..].starts_with('0') { "1" } else { "0" };
                frame.replace_range(digit..=digit, changed);
                frame
            }
            "unsealed" => line.codec.encode_event(&event(next, fault)),
            "under an earlier connection's key" => {
                let counter = |frame: &str| frame.parse::<Value>().unwrap()["counter"].as_u64();
                let due = counter(&line.seal(next, fault));
                let frames = std::iter::repeat_with(|| earlier.seal(next, fault));
                frames.take(10).find(|frame| counter(frame) == due).unwrap()
            }
            "in another run's name" => {
                let message = others_line.codec.encode_event(&event(next, fault));
                line.channel.sealer.seal(message).unwrap()
            }
            _ => {
                let (acked_source_seq, next_source_event_seq) = (next + 9, next + 10);
                runner.hello.resume =
                    Resume { acked_source_seq, next_source_event_seq, ..Resume::default() };
                line = eventually("a welcome", async || runner.try_connect(&server).await).await;
                line.seal(next_source_event_seq, fault)
            }
        };
        let logged_before = server.log().len();
        line.socket.send(&frame).await;
        line.socket.closed().await;
        let log = server.log().split_off(logged_before);
        assert!(logged.is_none_or(|cause| log.contains(cause)), "{fault}: {log}");
        let sound = vec!["sound"; runner.delivered as usize];
        assert_eq!(runner.notes(&server).await, sound, "{fault}");
    }
    runner.connect(&server).await;
    assert_eq!(runner.notes(&server).await, vec!["sound"; runner.delivered as usize]);
    assert_eq!(other.notes(&server).await, ["sound"]);
}
