//! A world whose agent is `fake.mjs`.

use crate::harness::*;

/// Makes a test of each `async fn NAME(World)`.
macro_rules! with_the_fake {
    ($($scenario:ident),+ $(,)?) => {
        mod fake {$(
            #[tokio::test]
            #[ignore = "needs Node"]
            async fn $scenario() {
                let Some(world) = $crate::agents::fake::world().await else { return };
                super::$scenario(world).await;
            }
        )+}
    };
}
pub(crate) use with_the_fake;

pub async fn world() -> Option<World> {
    let node = peers::or_skip(which::which("node").ok(), "node")?;
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/agents/fake.mjs");
    let world = World::new().await;
    world.configure(&format!(
        "agents.agent = {{ scripted = false, command = [{node:?}, {script:?}] }}"
    ));
    Some(world)
}

/// How often the agent has noted one of its `starts` or `turns`.
pub fn count(world: &World, file: &str) -> u64 {
    world.workspace.0.join(file).metadata().map_or(0, |file| file.len())
}

pub fn on_task() -> Value {
    json!({ "task": "one" })
}

/// What the agent says in a successful run of the one task.
pub async fn says(api: &Api, script: &str) -> Vec<String> {
    let run = api.start_with(script, on_task()).await;
    api.said(&api.succeeded(&run).await).await
}

/// Waits for the run to fail with this code, and gives the message.
pub async fn failure(api: &Api, run: &Run, code: &str) -> String {
    let run = api.reaches(run, "failed").await;
    assert_eq!(run["error"]["code"], code, "{}", run["error"]);
    run["error"]["message"].as_str().unwrap().into()
}

pub struct Decision {
    id: String,
    pub request: Value,
}

/// Waits for the run's one open decision.
pub async fn decision(api: &Api, run: &Run) -> Decision {
    let open = eventually("a decision", async || {
        api.reaches(run, "waiting").await;
        api.open_decisions(run).await.pop()
    })
    .await;
    Decision { id: open["id"].as_str().unwrap().into(), request: open["request"].clone() }
}

impl Decision {
    pub async fn answer(&self, api: &Api, approve: bool) -> api::Reply {
        api.post(&format!("/v1/decisions/{}", self.id), json!({ "approve": approve })).await
    }
}
