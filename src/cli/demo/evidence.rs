//! What the demo saw, and which of its claims that bears out.

use std::time::{Duration, Instant};

use procfs::process::Process;
use serde_json::Value;

use crate::cli::output::{items, text};

/// A run at one moment.
pub struct Sighting {
    pub owner: Value,
    /// The Runner's pid and start time, if the kernel says that it is alive.
    runner: Option<(i32, u64)>,
    provider_session: Option<String>,
}

impl Sighting {
    pub fn of(run: &Value) -> Self {
        let alive = |pid: i64| {
            let stat = Process::new(pid.try_into().ok()?).ok()?.stat().ok()?;
            (stat.state != 'Z').then_some((stat.pid, stat.starttime))
        };
        Self {
            owner: run["owner"].clone(),
            runner: run["runner"]["pid"].as_i64().and_then(alive),
            provider_session: run["runner"]["provider_session"].as_str().map(str::to_owned),
        }
    }
}

pub struct Evidence {
    start: Instant,
    expected: String,
    pub turns: usize,
    pub words: Vec<(Instant, String)>,
    pub before: Option<Sighting>,
    /// When, and which server.
    pub kill: Option<(Instant, &'static str)>,
    pub takeover: Option<(Instant, &'static str)>,
    pub after: Option<Sighting>,
    pub end: Option<(Instant, Value)>,
    pub transcript: Value,
}

impl Evidence {
    pub fn new(expected: String) -> Self {
        Self {
            start: Instant::now(),
            expected,
            turns: 0,
            words: Vec::new(),
            before: None,
            kill: None,
            takeover: None,
            after: None,
            end: None,
            transcript: Value::Null,
        }
    }

    pub fn viewed(&self) -> String {
        self.words.iter().map(|(_, words)| words.as_str()).collect()
    }

    /// The longest wait for a word that ended after the kill. The first such wait may be short, for
    /// a word that was already on its way.
    fn longest_gap(&self) -> Option<(Instant, Instant)> {
        let (kill, _) = self.kill?;
        let gaps = self.words.windows(2).map(|pair| (pair[0].0, pair[1].0));
        gaps.filter(|(_, to)| *to > kill).max_by_key(|(from, to)| *to - *from)
    }

    pub fn pause(&self) -> Option<Duration> {
        self.longest_gap().map(|(from, to)| to - from)
    }

    pub fn timeline(&self) -> Vec<(Duration, String)> {
        let resumed = self.takeover.and_then(|(takeover, _)| {
            self.words.iter().map(|(at, _)| *at).find(|at| *at >= takeover)
        });
        let moments = [
            Some((self.start, "the run is sent".into())),
            self.words.first().map(|(at, _)| (*at, "the first word arrives".into())),
            self.kill.map(|(at, server)| (at, format!("{server}, its owner, is killed"))),
            self.takeover.map(|(at, server)| (at, format!("{server} has claimed it"))),
            resumed.map(|at| (at, "the text goes on".into())),
            self.end
                .as_ref()
                .map(|(at, run)| (*at, format!("the run has {}", text(&run["status"])))),
        ];
        moments.into_iter().flatten().map(|(at, what)| (at - self.start, what)).collect()
    }

    /// Each claim, and whether it is true.
    pub fn checks(&self) -> Vec<(bool, String)> {
        let both = |holds: fn(&Sighting, &Sighting) -> bool| {
            self.before.as_ref().zip(self.after.as_ref()).is_some_and(|(a, b)| holds(a, b))
        };
        let runner = self.before.as_ref().and_then(|before| before.runner);
        let pid = runner.map_or("unknown".into(), |(pid, _)| pid.to_string());
        let spoken = items(&self.transcript["messages"]).iter().filter(|it| it["role"] == "agent");
        let stored: String = spoken.map(|message| text(&message["text"])).collect();
        let characters = self.expected.chars().count();
        vec![
            (
                both(|a, b| !b.owner.is_null() && a.owner != b.owner),
                "the other server took the run over".into(),
            ),
            (
                both(|a, b| a.runner.is_some() && a.runner == b.runner),
                format!("the same Runner process was alive before and after (pid {pid})"),
            ),
            (
                both(|a, b| {
                    a.provider_session.is_some() && a.provider_session == b.provider_session
                }),
                "the agent kept its session".into(),
            ),
            (self.turns == 1, "its turn started once".into()),
            (
                self.viewed() == self.expected,
                format!("you saw all {characters} characters, once each and in order"),
            ),
            (stored == self.expected, "the stored transcript says the same".into()),
            (
                self.end.as_ref().is_some_and(|(_, run)| run["status"] == "succeeded"),
                "the run succeeded".into(),
            ),
        ]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn sighting(owner: &str, pid: u32, session: &str) -> Option<Sighting> {
        let runner = json!({ "pid": pid, "provider_session": session });
        Some(Sighting::of(&json!({ "owner": owner, "runner": runner })))
    }

    fn good() -> Evidence {
        let mut evidence = Evidence::new("one two".into());
        let at = |ms| evidence.start + Duration::from_millis(ms);
        evidence.words = vec![(at(0), "on".into()), (at(11), "e ".into()), (at(90), "two".into())];
        evidence.kill = Some((at(10), "a"));
        evidence.end = Some((at(99), json!({ "status": "succeeded" })));
        evidence.turns = 1;
        evidence.before = sighting("a", std::process::id(), "s");
        evidence.after = sighting("b", std::process::id(), "s");
        evidence.transcript = json!({ "messages": [{ "role": "agent", "text": "one two" }] });
        evidence
    }

    #[test]
    fn each_claim_fails_on_its_own_fault() {
        let faults: [fn(&mut Evidence); 7] = [
            |it| it.after = sighting("a", std::process::id(), "s"),
            |it| it.after = sighting("b", u32::MAX, "s"),
            |it| it.after = sighting("b", std::process::id(), "other"),
            |it| it.turns = 2,
            |it| it.words.push(it.words[2].clone()),
            |it| it.transcript["messages"][0]["text"] = json!("one"),
            |it| it.end = Some((it.start, json!({ "status": "failed" }))),
        ];
        assert_eq!(good().checks().iter().filter(|(holds, _)| *holds).count(), faults.len());
        for (index, fault) in faults.into_iter().enumerate() {
            let mut evidence = good();
            fault(&mut evidence);
            let checks = evidence.checks();
            let failed: Vec<_> = (0..checks.len()).filter(|&claim| !checks[claim].0).collect();
            assert_eq!(failed, [index]);
        }
    }

    #[test]
    fn a_word_in_flight_does_not_hide_the_pause() {
        assert_eq!(good().pause(), Some(Duration::from_millis(79)));
    }
}
