//! A Runner's state machine under a controller that has the key. Each line is one message.

use std::time::Duration;

use holdover_protocol::channel::Channel;
use holdover_protocol::handshake::{Challenged, Hello};
use holdover_protocol::runner::{Draft, Durable, Now, Outcome, Record, Runner, Transmit};
use serde_json::json;

use crate::{START, config, grant, identity, ticket};

const PAUSE: Duration = Duration::from_millis(100);

pub fn check(lines: &str) {
    let mut now = START;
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
