//! The tools' own account of every request and every effect, and the breaches that it shows.

use std::collections::{HashMap, HashSet};

use holdover_storage::CallId;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::breach::{Breach, Findings};
use super::script::{Call, Tool};

struct Request {
    id: CallId,
    call: Call,
    key: String,
    at: Timestamp,
    /// False if its key was void.
    took_effect: bool,
}

#[derive(Default)]
pub struct Ledger {
    requests: Vec<Request>,
    void_keys: HashSet<String>,
    /// The holds of each call for which the operator said "not happened". Each allows one more
    /// effect, since a frozen server may yet send the request that was thought lost.
    said_not_happened: HashMap<CallId, HashSet<String>>,
    /// When the operator first allowed a call that has to wait for that, by label.
    allowed: HashMap<String, Timestamp>,
}

impl Ledger {
    /// Records a request, and says whether to answer it with a result.
    pub fn enter(&mut self, id: CallId, call: &Call, key: &str) -> bool {
        let is_first = self.requests_for(call).next().is_none();
        let (took_effect, at) = (!self.void_keys.contains(key), Timestamp::now());
        self.requests.push(Request { id, call: call.clone(), key: key.into(), at, took_effect });
        took_effect && !(is_first && call.fails)
    }

    /// Says whether a request with this key took effect. If none did, none ever will.
    pub fn find_or_void(&mut self, key: &str) -> bool {
        let found = self.requests.iter().any(|request| request.key == key && request.took_effect);
        if !found {
            self.void_keys.insert(key.into());
        }
        found
    }

    fn requests_for(&self, call: &Call) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(|request| request.call.label == call.label)
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    pub fn allow(&mut self, call: &Call) {
        self.allowed.entry(call.label.clone()).or_insert_with(Timestamp::now);
    }

    /// What an honest operator says of a call whose outcome is unknown. `hold` tells holds apart.
    pub fn resolution(&mut self, id: CallId, hold: &str) -> Value {
        match self.requests.iter().find(|request| request.id == id && request.took_effect) {
            Some(request) => json!({ "action": "happened", "result": request.call.result() }),
            None => {
                self.said_not_happened.entry(id).or_default().insert(hold.into());
                json!({ "action": "not_happened" })
            }
        }
    }

    pub fn judge(
        &self,
        call: &Call,
        guard: Option<Breach>,
        run_succeeded: bool,
        findings: &Findings,
    ) {
        let label = &call.label;
        let effects: Vec<_> = self.requests_for(call).filter(|it| it.took_effect).collect();
        let Some(first) = effects.first() else {
            if run_succeeded && !call.denied {
                findings.breach(Breach::EffectsLost, format_args!("{label} was never made"));
            }
            return;
        };
        let repeated = match call.tool {
            Tool::Once | Tool::Traceable => {
                effects.len() > 1 + self.said_not_happened.get(&first.id).map_or(0, HashSet::len)
            }
            Tool::Idempotent | Tool::Guarded => {
                effects[1..].iter().any(|again| again.key.is_empty() || again.key != first.key)
            }
            Tool::Read => false,
        };
        if repeated {
            let what = format!("{label}, to {}, took effect {} times", call.tool, effects.len());
            findings.breach(Breach::EffectsRepeated, what);
        }
        if let Some(breach) = guard
            && self.allowed.get(label).is_none_or(|allowed| first.at < *allowed)
        {
            findings.breach(breach, format_args!("{label} was made while it was not allowed"));
        }
    }

    /// When a call's nth request comes, it must have n stored attempts.
    pub fn judge_intents(&self, intents: &[(CallId, Timestamp)], findings: &Findings) {
        let mut made = HashMap::<CallId, usize>::new();
        for Request { id, call, at, .. } in &self.requests {
            let made = made.entry(*id).and_modify(|made| *made += 1).or_insert(1);
            if intents.iter().filter(|(of, stored)| of == id && stored < at).count() < *made {
                let what = format!("request {made} of {}", call.label);
                findings.breach(Breach::CallsBeforeTheirIntent, what);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Breach::*;
    use super::*;

    fn call(tool: Tool) -> Call {
        Call { label: "c".into(), tool, delay_ms: 0, fails: false, denied: false }
    }

    /// For a run that succeeded, and made one call with a request for each of `keys`.
    fn breaches(mut ledger: Ledger, id: CallId, tool: Tool, keys: &[&str]) -> Vec<Breach> {
        keys.iter().for_each(|key| _ = ledger.enter(id, &call(tool), key));
        let guard = (tool == Tool::Guarded).then_some(DecisionsIgnored);
        Findings::of(|findings| ledger.judge(&call(tool), guard, true, findings))
    }

    #[test]
    fn an_effect_that_is_lost_repeated_or_not_allowed_is_a_breach() {
        let of = |tool, keys| breaches(Ledger::default(), CallId::generate(), tool, keys);
        assert_eq!(of(Tool::Once, &["a"]), []);
        assert_eq!(of(Tool::Once, &[]), [EffectsLost]);
        assert_eq!(of(Tool::Once, &["a", "a"]), [EffectsRepeated]);
        assert_eq!(of(Tool::Idempotent, &["a", "a"]), []);
        assert_eq!(of(Tool::Idempotent, &["a", "b"]), [EffectsRepeated]);
        assert_eq!(of(Tool::Idempotent, &["", ""]), [EffectsRepeated]);
        assert_eq!(of(Tool::Guarded, &["a"]), [DecisionsIgnored]);
    }

    #[test]
    fn a_resolution_allows_one_more_effect_however_often_it_is_sent() {
        let after_one_hold = |keys| {
            let (mut ledger, id) = (Ledger::default(), CallId::generate());
            (0..3).for_each(|_| _ = ledger.resolution(id, "hold"));
            breaches(ledger, id, Tool::Once, keys)
        };
        assert_eq!(after_one_hold(&["a", "b"]), []);
        assert_eq!(after_one_hold(&["a", "b", "c"]), [EffectsRepeated]);
    }

    #[test]
    fn each_request_needs_an_earlier_intent_of_its_own() {
        let (mut ledger, id) = (Ledger::default(), CallId::generate());
        (0..2).for_each(|_| _ = ledger.enter(id, &call(Tool::Read), "a"));
        let with = |times: [Timestamp; 2]| {
            Findings::of(|findings| ledger.judge_intents(&times.map(|at| (id, at)), findings))
        };
        assert_eq!(with([Timestamp::MIN, Timestamp::MIN]), []);
        assert_eq!(with([Timestamp::MIN, Timestamp::MAX]), [CallsBeforeTheirIntent]);
    }
}
