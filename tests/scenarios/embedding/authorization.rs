//! The application's own say over runs and tool calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use holdover::testing::{AGENT, Called, Crash, Rig};
use holdover::{Action, Builder, Code, Effect, NewRun, Verdict};

use super::functions::{Ledger, cents};

#[tokio::test]
async fn what_the_application_does_not_allow_is_not_done_even_after_a_takeover() {
    let (ledger, servers) = (Ledger::default(), Arc::new(AtomicUsize::new(0)));
    let tools = ledger.clone();
    let setup = move |app: Builder| {
        let is_successor = servers.fetch_add(1, Ordering::SeqCst) > 0;
        app.tool(tools.tool("pay").effect(Effect::Idempotent)).authorize(move |action| async move {
            match action {
                Action::Start(run) if run.company == "banned" => Ok(Verdict::Deny(run.by)),
                Action::Start(run) if run.company == "unlucky" => Err("its store is down".into()),
                Action::Call(call) if call.input["cents"] == 13 => panic!("a bug in the hook"),
                Action::Call(call) if is_successor || call.input["cents"] == 200 => {
                    Ok(Verdict::Deny("Not any more.".into()))
                }
                _ => Ok(Verdict::Allow),
            }
        })
    };
    let mut rig = Rig::start(setup).await.unwrap();

    let refusal = async |company| {
        rig.holdover().start_run(NewRun::new(AGENT, "finish").company(company)).await.unwrap_err()
    };
    let denied = refusal("banned").await;
    assert_eq!((denied.code(), denied.to_string().as_str()), (Code::Denied, "application"));
    assert_eq!(refusal("unlucky").await.code(), Code::AuthorizationUnavailable);

    for (amount, expected) in [(200, "not allowed: Not any more."), (13, "could not be checked")] {
        let called = rig.call("pay", &cents(amount)).await.unwrap();
        assert!(matches!(&called, Called::Error(it) if it.contains(expected)), "{called:?}");
    }
    assert!(ledger.keys("pay").is_empty());

    // The first attempt may have happened, so the agent is not told that the call failed.
    let called = rig.call_through_crash("pay", &cents(9), Crash::After).await.unwrap();
    assert_eq!((called, ledger.keys("pay").len()), (Called::Held, 1));
}
