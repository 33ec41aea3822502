//! A run that is not its task's first.

use holdover_protocol::command::{
    Command, CommandResult, CommandStatus, CommandType, NextAuthority,
};
use holdover_protocol::message::{Activation, FromRunner, ToRunner};
use holdover_protocol::warm::{Receipt, Standing};
use serde_json::json;

use super::bench::{Bench, LINK};
use crate::run::machine::{Input, News};
use crate::run::state::{HelloAnswer, Phase};

#[test]
fn the_first_checkpoint_has_a_state_even_if_nothing_has_changed() {
    let mut bench = Bench::admitted("");
    bench.stored.lineage.number = 2;
    (bench.stored.state, bench.stored.parts) = Default::default();
    bench.take_over(News::default());
    assert_eq!(bench.commits.last().unwrap().state, Some(Default::default()));
}

#[test]
fn an_arriving_runner_is_answered_before_its_turn_is_committed() {
    let mut bench = Bench::in_turn("", None);
    let receipt = any_receipt(&bench);
    let activation = Activation { transition_id: receipt.transition_id.clone() };
    let core = &mut bench.stored.state.core;
    core.phase = Phase::Opened;
    core.runner.as_mut().unwrap().arriving = Some(Box::new(receipt));
    bench.take_over(News::default());

    let mut hello = bench.hello();
    hello.claims.warm_transition_id = Some(activation.transition_id.clone());
    let HelloAnswer::Challenge(grant) = bench.machine.answer_hello(&hello, bench.now) else {
        panic!()
    };
    bench.input(Input::Attached { link: LINK, hello: Box::new(hello), grant });
    bench.frame(FromRunner::WarmTransitionActivated(activation.clone()));
    let answers = [&ToRunner::WarmTransitionActivatedAck(activation), &ToRunner::Ping];
    assert_eq!(Vec::from_iter(bench.sent().skip(1)), answers);

    bench.pong(None);
    assert_eq!(bench.command_kinds().last(), Some(&CommandType::TurnStart));
}

fn any_receipt(bench: &Bench) -> Receipt {
    let identity = bench.hello().claims.identity;
    let attach = Command::new(1, CommandType::RunAttach, &json!({}), bench.now);
    let result = CommandResult {
        command_id: attach.command_id.clone(),
        command_type: attach.kind,
        controller_seq: attach.controller_seq,
        status: CommandStatus::Completed,
        result: json!({}),
        extra: Default::default(),
    };
    let standing = Standing {
        old_acked_source_seq: 0,
        runner_version: String::new(),
        runner_digest: String::new(),
        lease_id: String::new(),
        lease_expires_at_unix_ms: 0,
        lease_revocation_epoch: 0,
    };
    let next = NextAuthority { identity: identity.clone(), connection: json!({}) };
    Receipt::new(identity, next, &attach, &result, standing)
}

#[test]
fn a_history_of_control_characters_leaves_room_for_the_longest_prompt() {
    let file = "[agents.a]\npaperclip_runner = ['/runner']\ncommand = ['/codex']\nworkspace = '/w'";
    let config = holdover_config::Config::parse(file, "/c.toml".as_ref(), &|_| None).unwrap();
    let mut spec = (*Bench::admitted("").stored.spec).clone();
    spec.agent = config.agents.into_values().next().unwrap();
    let history = "\u{1b}".repeat(23_990) + "the end";
    assert!(spec.turn_text(Some(&history)).contains(&history));

    spec.prompt = "x".repeat(crate::tools::MAX_CONTENT_BYTES - 2);
    let text = spec.turn_text(Some(&history));
    assert!(text.contains("\u{1b}the end") && text.ends_with(&spec.prompt));
    let limit = holdover_protocol::Limits::PAPERCLIP.payload_bytes;
    assert!(json!({ "text": text }).to_string().len() <= limit);
}
