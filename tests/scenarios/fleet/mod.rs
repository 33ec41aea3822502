//! Many servers at once: one owner for each run, any server for any request, nothing done twice.

mod budgets;
mod companies;
mod compose;
mod controls;
mod decisions;
mod deploys;
mod effects;
mod holds;
mod hosted;
mod load;
mod outages;
mod ownership;
mod stopping;
mod viewing;

use std::process::Command;

use jiff::Timestamp;
use reqwest::{Method, RequestBuilder};

use crate::harness::api::Reply;
use crate::harness::*;

/// Longer than any wait, so a takeover that a test sees did not come from a lease's end.
const ENDLESS_LEASE: &str = "lease = '6m'";
const SHORT_LEASE: &str = "lease = '9s'";

/// Starts a server that no Runner reaches, since the load balancer does not know it.
async fn serve_aside(world: &World) -> Server {
    let server = world.spawn(|_| {});
    server.ready().await;
    server
}

fn with_env<'a>(name: &'a str, value: &'a str) -> impl FnOnce(&mut Command) + 'a {
    move |serve| _ = serve.env(name, value)
}

fn time(value: &Value) -> Timestamp {
    value.as_str().unwrap_or_else(|| panic!("{value} is no time")).parse().unwrap()
}

/// Sends a request again after a 503 or a cut connection, as clients are told to.
async fn insisting(request: RequestBuilder) -> Reply {
    eventually("an answer other than 503", async || {
        Reply::try_of(request.try_clone().unwrap()).await.ok().filter(|reply| reply.status != 503)
    })
    .await
}

/// The requests and waits that these scenarios share.
impl Api {
    /// Starts a run, and waits until its agent is at work.
    async fn begin(&self, script: &str, fields: Value) -> Run {
        let run = self.start_with(&format!("text Begun.; {script}"), fields).await;
        self.follow(&run).reads("Begun.").await;
        self.show(&run).await
    }

    /// Starts one run, however many tries that takes.
    async fn insist_on(&self, script: &str) -> Run {
        let request = self.admission(script, json!({}));
        let reply = insisting(request.header("Idempotency-Key", rand::random::<u64>())).await;
        assert!([200, 201].contains(&reply.status), "{reply:?}");
        Run(reply.body)
    }

    async fn waits_on(&self, run: &Run, kind: &str) -> Run {
        let what = format!("to wait on {kind}");
        let run = self.run_when(run, &what, |run| run["waiting_on"]["kind"] == kind).await;
        assert!(time(&run["waiting_on"]["since"]) >= time(&run["created_at"]), "{:#}", run.0);
        assert_ne!(run["waiting_on"]["remedy"].as_str().unwrap(), "");
        run
    }

    /// Waits for a hold, which must say what happened and name the command that clears it.
    async fn held(&self, run: &Run, code: &str) -> Run {
        // While its owner is late with a renewal, that is what a run says it waits on.
        let is_attended = |run: &Run| run["waiting_on"]["kind"] != "owner";
        let attended = async || Some(self.reaches(run, "held").await).filter(is_attended);
        let run = eventually("its owner to renew", attended).await;
        let (hold, waiting) = (&run["hold"], &run["waiting_on"]);
        assert_eq!(hold["code"], code, "{hold}");
        assert!(hold["message"].as_str().unwrap().ends_with('.'), "{hold}");
        assert!(hold["remedy"].as_str().unwrap().starts_with(&format!("holdover resolve {run} ")));
        assert_eq!((&waiting["kind"], &waiting["remedy"]), (&json!("operator"), &hold["remedy"]));
        run
    }

    /// Resolves the hold that `held` shows, and waits until that is gone.
    async fn clear(&self, held: &Run, resolution: Value) {
        self.post(&format!("/v1/runs/{held}/resolve"), resolution).await.expect(202);
        until("a hold to clear", async || self.show(held).await["hold"] != held["hold"]).await;
    }

    /// Waits for the run's one open decision, and returns its path.
    async fn decision_of(&self, run: &Run) -> String {
        assert_eq!(self.waits_on(run, "decision").await["status"], "waiting");
        let open = self.open_decisions(run).await;
        assert_eq!(open.len(), 1, "{open:?}");
        format!("/v1/decisions/{}", open[0]["id"].as_str().unwrap())
    }

    async fn set_budget(&self, company: &str, budget: Value) {
        let path = format!("/v1/admin/companies/{company}/budget");
        Reply::of(self.request(Method::PUT, &path).json(&budget)).await.expect(200);
    }

    /// Opens the run's event stream. The future ends when that does, with all that it carried.
    async fn stream(&self, run: &Run) -> impl Future<Output = String> + use<> {
        let request = self.request(Method::GET, &format!("/v1/runs/{run}/events"));
        let response = request.timeout(PATIENCE).send().await.unwrap();
        assert_eq!(response.status(), 200);
        async { response.text().await.unwrap() }
    }

    /// How often a finished run took on this status.
    async fn times_it_was(&self, run: &Run, status: &str) -> usize {
        let log = self.follow(run).ended().await;
        log.named("status").iter().filter(|event| event["status"] == status).count()
    }

    /// The agent's last message, which an `echo` made of JSON.
    async fn echoed(&self, run: &Run) -> Value {
        let echo = self.said(run).await.pop().unwrap();
        serde_json::from_str(&echo).unwrap_or_else(|_| panic!("{echo} is no JSON"))
    }
}
