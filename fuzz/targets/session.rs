//! A Runner's state machine under a controller that has the key. Each line is one message.
#![no_main]

use std::time::Duration;

use holdover_fuzz::{grant, identity, ticket};
use holdover_protocol::channel::Channel;
use holdover_protocol::endpoint::Endpoint;
use holdover_protocol::handshake::{Challenged, Hello};
use holdover_protocol::runner::{Config, Draft, Durable, Now, Outcome, Record, Runner, Transmit};
use jiff::Timestamp;
use serde_json::json;

const PAUSE: Duration = Duration::from_millis(100);

libfuzzer_sys::fuzz_target!(|lines: &str| {
    let mut now = Now { wall: Timestamp::UNIX_EPOCH, steady: Duration::ZERO };
    let mut disk = Durable::new(identity());
    let mut runner = Runner::new(config(), &ticket(), disk.clone(), now).unwrap();
    let mut channel = prove(&mut runner, now);

    for line in lines.lines() {
        runner.handle_frame(&channel.sealer.seal(line.into()).unwrap(), now);
        store(&mut runner, &mut disk);
        while let Some(command) = runner.poll_command() {
            let event = Draft::new("item.delta", &json!({}));
            runner.finish_command(command, Outcome::Completed(json!({})), [event], now);
            store(&mut runner, &mut disk);
        }
        while runner.poll_transmit(now).is_some() {}
        if runner.poll_exit().is_some() || !runner.is_connected() {
            break;
        }
        let pause = runner.poll_timeout(now).min(PAUSE);
        now = Now { wall: now.wall + pause, steady: now.steady + pause };
        runner.handle_timeout(now);
    }
    // An ACK is stored only with the next write.
    disk.apply(Record::Acked(runner.durable().acked()));
    let [stored, held] = [&disk, runner.durable()].map(|it| serde_json::to_string(it).unwrap());
    assert_eq!(stored, held, "what a relaunch would read");
    serde_json::from_str::<Durable>(&held).expect("a relaunch reads the whole state");
});

fn config() -> Config {
    Config {
        identity: identity(),
        endpoint: Endpoint::Connect { connect_url: "ws://controller".into(), ca_bundle_path: None },
        runner_version: "1".into(),
        runner_digest: "digest".into(),
        max_runtime: None,
        reconnect_grace: Duration::from_secs(420),
        silence_timeout: Duration::from_secs(20),
        max_outbox_bytes: 4096,
        seed: [0; 32],
    }
}

fn prove(runner: &mut Runner, now: Now) -> Channel {
    let sent = |runner: &mut Runner| match runner.poll_transmit(now) {
        Some(Transmit::Text(text)) => text,
        other => panic!("the handshake ended with {other:?}"),
    };
    runner.handle_opened(now);
    let hello = Hello::decode(&sent(runner)).unwrap();
    let (challenged, challenge) = Challenged::new(&hello, &grant(), "nonce".into());
    runner.handle_frame(&challenge, now);
    challenged.verify(&sent(runner)).unwrap()
}

/// Through JSON, as a disk would have it.
fn store(runner: &mut Runner, disk: &mut Durable) {
    let written = serde_json::to_string(&runner.take_records()).unwrap();
    for record in serde_json::from_str::<Vec<Record>>(&written).unwrap() {
        disk.apply(record);
    }
}
