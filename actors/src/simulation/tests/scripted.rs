//! Faults that random schedules have found, written out so that they do not depend on a seed. Each
//! left a run that no server worked on, which [`play`] reports as a schedule that does not settle.

use std::rc::Rc;
use std::time::Duration;

use crate::simulation::executor::sleep;
use crate::simulation::faults::Storm;
use crate::simulation::plan::{self, Plan, Step};
use crate::simulation::server::{Boot, Server};
use crate::simulation::store::Claim;
use crate::simulation::{SECOND, World, play};

/// With no faults but its own. The seeds still vary the latencies and the order of tasks.
fn play_calmly<Story: Future<Output = ()> + 'static>(story: impl Fn(Rc<World>) -> Story) {
    (0..4).for_each(|seed| _ = play(seed, Storm::default, &story));
}

async fn start_server(world: &Rc<World>) -> (Rc<Server>, Rc<Boot>) {
    let server = Server::start(world);
    sleep(SECOND).await;
    let boot = server.boot().unwrap();
    (server, boot)
}

fn first_run(world: &World) -> Rc<Plan> {
    Plan::scripted(world, world.new_id(), &plan::task("task"), Vec::new())
}

/// Its task's first run is closed. Unlike that one, it is admitted without an owner.
async fn follow_up(world: &World, boot: &Rc<Boot>) -> Rc<Plan> {
    let first = first_run(world);
    boot.clone().admit(first.clone()).await;
    sleep(60 * SECOND).await;
    assert!(world.store.borrow().runs[&first.run].head.is_none());
    Plan::scripted(world, first.session, &first.spec, Vec::new())
}

fn begin_admission(world: &World, boot: &Boot, plan: &Plan) {
    assert!(world.execute(|store, _| store.begin_admission(boot.id, plan.run)));
}

/// The server never hears of it.
fn commit_admission(world: &World, boot: &Boot, plan: &Rc<Plan>) {
    assert!(world.execute(|store, witness| boot.commit_admission(plan, store, witness)).is_some());
}

#[test]
fn a_server_that_owns_a_run_unawares_stays_watched_by_its_peers() {
    play_calmly(async |world| {
        let ((server, boot), _peer) = (start_server(&world).await, start_server(&world).await);
        let (busy, plan) = (boot.busy().await.unwrap(), first_run(&world));
        begin_admission(&world, &boot, &plan);
        commit_admission(&world, &boot, &plan);
        sleep(SECOND / 10).await;

        drop(busy);
        // Long enough for it to ask to rest, and too short for it to act on the answer.
        sleep(Duration::from_micros(1)).await;
        server.process.freeze(Duration::from_secs(100_000));
        world.servers.borrow_mut().remove(0);
    });
}

#[test]
fn a_follow_up_that_lands_after_its_server_gave_up_is_announced() {
    play_calmly(async |world| {
        let (_, boot) = start_server(&world).await;
        let plan = follow_up(&world, &boot).await;
        let _busy = boot.busy().await.unwrap();
        begin_admission(&world, &boot, &plan);
        commit_admission(&world, &boot, &plan);
    });
}

#[test]
fn a_run_that_its_own_server_claims_again_unawares_does_not_wait_at_a_call_for_ever() {
    play_calmly(async |world| {
        let (_, boot) = start_server(&world).await;
        let script = vec![Step::Call { tool: "note", name: "call".into() }, Step::Await];
        let plan = Plan::scripted(&world, world.new_id(), &plan::task("task"), script);
        boot.clone().admit(plan.clone()).await;
        let waiting = || world.store.borrow().runs[&plan.run].summary.waiting.clone();
        while waiting().is_none_or(|waiting| waiting.kind != "tool") {
            sleep(Duration::from_micros(100)).await;
        }
        // An audit's claim, which its server gave up on long ago, lands between the call's commit
        // and its intent.
        world.execute(|store, witness| {
            let locked = store.begin_claim(boot.id, &Claim::OwnExcept { driven: Vec::new() });
            assert_eq!(store.commit_claim(boot.id, locked), [plan.run]);
            witness.claimed(plan.run, boot.id);
        });
    });
}

async fn admit_across_a_rest(world: &World, boot: &Rc<Boot>, plan: &Rc<Plan>) {
    let busy = boot.busy().await.unwrap();
    begin_admission(world, boot, plan);
    drop(busy);
    sleep(SECOND).await;
    commit_admission(world, boot, plan);
}

#[test]
fn a_first_run_whose_admission_overlaps_its_servers_rest_is_worked_on() {
    play_calmly(async |world| {
        let (_, boot) = start_server(&world).await;
        admit_across_a_rest(&world, &boot, &first_run(&world)).await;
    });
}

#[test]
fn a_follow_up_whose_admission_overlaps_its_servers_rest_is_worked_on() {
    play_calmly(async |world| {
        let (_, boot) = start_server(&world).await;
        admit_across_a_rest(&world, &boot, &follow_up(&world, &boot).await).await;
    });
}
