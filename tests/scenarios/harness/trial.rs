//! A run that a scenario disturbs, and that must end as an undisturbed one does.

use serde_json::{Value, json};

use super::viewer::Viewer;
use super::world::Cast;
use super::{Api, Run, World};

pub struct Trial<'a> {
    pub run: Run,
    pub cast: Cast,
    /// Behind the load balancer since the run began.
    pub viewer: Viewer,
    world: &'a World,
    undisturbed: Value,
}

impl<'a> Trial<'a> {
    /// Plays the script once without its gates and pauses. Then starts it as it is.
    pub async fn begin(world: &'a World, api: &Api, script: &str) -> Self {
        let steps = script.split(';').map(str::trim).filter_map(|step| {
            let is_pacing = ["gate", "touch", "pace"].iter().any(|verb| step.starts_with(verb));
            step.split(" gate ").next().filter(|_| !is_pacing)
        });
        let control = api.start(&steps.collect::<Vec<_>>().join("; ")).await;
        let undisturbed = outcome(world, api, &control).await;
        world.runners_exited().await;

        let run = api.start(&format!("touch began; {script}")).await;
        let viewer = world.api().follow(&run);
        world.workspace.take("began").await;
        Self { cast: world.cast(api, &run).await, run, viewer, world, undisturbed }
    }

    /// Opens the script's last gate, `end`, once the first processes are seen to serve it still.
    pub async fn finish(&self, api: &Api) -> Run {
        assert_eq!(self.world.cast(api, &self.run).await, self.cast);
        assert_eq!(self.world.runners(), [self.cast.runner]);
        self.world.workspace.touch("end");
        self.verify(api).await
    }

    /// Waits for the run to succeed, and checks that nothing was lost and nothing done twice.
    pub async fn verify(&self, api: &Api) -> Run {
        let disturbed = outcome(self.world, api, &self.run).await;
        for (part, expected) in self.undisturbed.as_object().unwrap() {
            assert_eq!(&disturbed[part], expected, "{part}, against an undisturbed run's");
        }
        self.world.database.closed(&self.run).await;
        let run = api.show(&self.run).await;
        assert_eq!(run["runner"]["pid"], self.cast.runner.pid);
        assert_eq!(run["runner"]["agent_pid"], self.cast.agent.pid);
        assert_eq!(run["runner"]["provider_session"], self.cast.provider_session);
        self.world.expect_one_turn(api, &run).await;
        assert!(!self.world.workspace.has("began"), "the agent began its script twice");
        assert_eq!(self.viewer.ended().await.text, api.said(&run).await.concat());
        self.cast.runner.exited().await;
        self.cast.agent.exited().await;
        run
    }
}

/// All that a successful run leaves, but for its prompt, ids and times.
async fn outcome(world: &World, api: &Api, run: &Run) -> Value {
    let log = api.follow(run).ended().await;
    let run = api.succeeded(run).await;
    let receipts = api.usage_receipts(&run).await;
    let receipts = receipts.iter().map(|it| [&it["input_tokens"], &it["output_tokens"]]);
    let statuses = log.named("status");
    json!({
        "transcript": api.transcript(&run).await[1..],
        "result": run["result"],
        "successes": statuses.iter().filter(|event| event["status"] == "succeeded").count(),
        "tool results": log.named("tool_result").len(),
        "usage": run["usage"],
        "usage receipts": Vec::from_iter(receipts),
        "effects": world.tools.effects_of(&run),
    })
}
