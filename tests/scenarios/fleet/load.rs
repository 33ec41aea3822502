//! Many runs that stream and call tools in stages, each with a viewer.

use futures::{StreamExt, stream};

use super::*;
use crate::harness::viewer::{Seen, Viewer};

pub struct Load {
    pub runs: Vec<Run>,
    viewers: Vec<Viewer>,
    stages: usize,
    words: usize,
}

impl Load {
    /// Each stage is a message that waits at a gate after five of its words, and then a `charge`.
    /// Returns when every run is at its first gate.
    pub async fn start(api: &Api, count: usize, stages: usize, words: usize, pace: u32) -> Self {
        let stage = |n| format!(r#"say {words} gate stage-{n} after 5; tool charge {{"n":{n}}}; "#);
        let script = format!("pace {pace}; {}finish", String::from_iter((0..stages).map(stage)));
        let begin = async |_| {
            let run = api.insist_on(&script).await;
            let viewer = api.follow(&run);
            viewer.reads("w4 ").await;
            (run, viewer)
        };
        // Codex fails if several at once are the first to use its home.
        let first = stream::once(begin(0));
        let others = stream::iter(1..count).map(&begin).buffered(8);
        let (runs, viewers) = first.chain(others).unzip().await;
        Self { runs, viewers, stages, words }
    }

    /// Waits until every run is at this stage's gate.
    pub async fn reached(&self, stage: usize) {
        let length = words(self.words).len() * stage + words(5).len();
        for viewer in &self.viewers {
            let is_there = |seen: &Seen| seen.text.len() >= length;
            let seen = viewer.when("a gate", |seen| is_there(seen) || is_over(seen)).await;
            assert!(is_there(&seen), "before stage {stage}: {:?}", seen.events.last());
        }
    }

    /// Opens a stage's gate once every run is there.
    pub async fn open(&self, world: &World, stage: usize) {
        self.reached(stage).await;
        world.workspace.touch(&format!("stage-{stage}"));
    }

    /// The same, and waits for the stage's first call, so that the others are about to be made.
    pub async fn open_until_called(&self, world: &World, stage: usize) {
        self.open(world, stage).await;
        world.tools.called(stage * self.runs.len() + 1).await;
    }

    pub async fn owners(&self, api: &Api) -> Vec<Value> {
        let owner = async |run| read(api, run, "").await["owner"].take();
        stream::iter(&self.runs).then(owner).collect().await
    }

    /// Every run succeeds in one turn and is never held, each effect happens once, and its viewer
    /// and its transcript have every character once and in order.
    pub async fn verify(&self, world: &World, api: &Api) {
        let messages = vec![words(self.words); self.stages];
        let effects = Vec::from_iter((0..self.stages).map(|n| json!({ "n": n })));
        for (run, viewer) in self.runs.iter().zip(&self.viewers) {
            let seen = viewer.when("the end", is_over).await;
            let end = &seen.events.last().unwrap().1;
            assert!(!was_held(&seen), "{:#}", read(api, run, "").await);
            assert_eq!(end["status"], "succeeded", "{end:#}");
            assert_eq!(seen.named("turn_started").len(), 1);
            assert_eq!(seen.text, messages.concat());
            let transcript = read(api, run, "/transcript").await;
            let said = transcript["messages"].as_array().unwrap().iter();
            let said = said.filter(|message| message["role"] == "agent");
            assert_eq!(Vec::from_iter(said.map(|it| it["text"].as_str().unwrap())), messages);
            assert_eq!(world.tools.effects_of(run), effects);
        }
        world.runners_exited().await;
    }
}

/// On a busy machine, a load can make a statement miss its deadline.
async fn read(api: &Api, run: &Run, part: &str) -> Value {
    insisting(api.request(Method::GET, &format!("/v1/runs/{run}{part}"))).await.expect(200)
}

fn was_held(seen: &Seen) -> bool {
    seen.named("status").iter().any(|event| event["status"] == "held")
}

fn is_over(seen: &Seen) -> bool {
    was_held(seen) || !seen.named("end").is_empty()
}
