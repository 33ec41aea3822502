//! Holds what became of a run against its script.

use serde_json::Value;

use super::breach::{Breach, Findings};
use super::ledger::Ledger;
use super::operator::{ScriptedRun, Seen};
use super::script::{Cue, Ending, INPUT_TOKENS, Script};

/// `prompts` are those of all the turns that agents have begun.
pub fn judge(run: &ScriptedRun<'_>, prompts: &[String], ledger: &Ledger, findings: &Findings) {
    let (script, seen) = (run.script, &*run.seen.borrow());
    // One that was never admitted fails the gate on how many finished.
    let Some(id) = seen.id else { return };
    let breach = |breach, what: String| {
        findings.breach(breach, format_args!("{} (run {id}) {what}", script.name))
    };
    for (call, guard) in &script.calls {
        ledger.judge(call, *guard, seen.status() == "succeeded", findings);
    }
    let prompt = script.prompt();
    let turns = prompts.iter().filter(|begun| begun.ends_with(&prompt)).count();
    if turns > 1 || seen.is_finished() && turns == 0 {
        breach(Breach::TurnsRepeatedOrLost, format!("had {turns} turns"));
    }
    let approvals = script.calls_guarded_by(Breach::DecisionsIgnored).count();
    if seen.decisions.len() > script.questions + approvals {
        breach(Breach::DecisionsIgnored, "asked for a decision twice".into());
    }
    if let Some(kind) = wrong_ending(script, seen) {
        breach(kind, format!("was left as {}", seen.run));
    }
    if let Some(change) = change_in_transcript(script, seen) {
        breach(Breach::TranscriptsChanged, change);
    }
}

fn wrong_ending(script: &Script, seen: &Seen) -> Option<Breach> {
    let run = &seen.run;
    let as_scripted =
        run["result"]["summary"] == *script.name && run["usage"]["input_tokens"] == INPUT_TOKENS;
    let by_our_kill = seen.done.contains(&Cue::Kill) && run["error"]["code"] == "runner_exited";
    match (script.ending, seen.status()) {
        (Ending::Finish, "succeeded") if as_scripted => None,
        (Ending::Stop { .. }, "stopped") if run["stop"]["by"] == "operator" => None,
        (Ending::OverBudget, "stopped") if run["stop"]["by"] == "budget" => None,
        (Ending::RunnerKilled, "failed") if by_our_kill => None,
        _ if seen.done.contains(&Cue::Stop) => Some(Breach::StopsIgnored),
        (Ending::OverBudget, "succeeded") => Some(Breach::BudgetsIgnored),
        (_, "succeeded" | "failed" | "stopped") => Some(Breach::ResultsWrong),
        (_, "held") => Some(Breach::HoldsWrong),
        _ => Some(Breach::RunsUnsettled),
    }
}

/// A run that was cut short may have any beginning of its transcript.
fn change_in_transcript(script: &Script, seen: &Seen) -> Option<String> {
    let whole = script.ending == Ending::Finish;
    let fits = |got: &str, due: &str| if whole { got == due } else { due.starts_with(got) };
    let messages = seen.transcript.as_ref()?["messages"].as_array().into_iter().flatten();
    // Where a steer stands depends on how much text had arrived by then.
    let (users, others): (Vec<&Value>, Vec<_>) =
        messages.partition(|message| message["role"] == "user");

    let lines: Vec<_> = others.into_iter().map(line).collect();
    if !fits(&lines.join("\n"), &script.lines.join("\n")) {
        let same = lines.iter().zip(&script.lines).take_while(|(got, due)| got == due).count();
        return Some(format!("has {:?} in place of {:?}", lines.get(same), script.lines.get(same)));
    }
    let said = |text: String| users.iter().filter(|message| message["text"] == *text).count();
    let (prompts, steers) = (said(script.prompt()), said(script.steer()));
    let least = usize::from(whole && seen.steers > 0);
    if prompts != 1 || !(least..=seen.steers).contains(&steers) || users.len() != 1 + steers {
        let sent = seen.steers;
        return Some(format!("has {prompts} prompts and {steers} steers, with {sent} sent"));
    }
    let text: String =
        script.lines.iter().filter_map(|line| line.strip_prefix("agent: ")).collect();
    let viewed = seen.viewed.as_ref().filter(|viewed| !fits(viewed, &text))?;
    Some(format!("showed its viewer {viewed:?} in place of {text:?}"))
}

/// One message as [`Script::lines`] has it. A call that has no result gives the start of one that has.
fn line(message: &Value) -> String {
    let who = message["tool"].as_str().unwrap_or("agent");
    let text = if message["is_error"] == true { Some("error") } else { message["text"].as_str() };
    format!("{who}: {}", text.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use holdover_storage::RunId;
    use rand::SeedableRng;
    use rand::rngs::StdRng;
    use serde_json::json;

    use super::super::script::draw_tasks;
    use super::Breach::*;
    use super::*;

    /// For a run that went as its script says, but for its number of turns and what `spoil` does.
    fn breaches(ending: Ending, turns: usize, spoil: impl FnOnce(&mut Seen)) -> Vec<Breach> {
        let tasks = draw_tasks(&mut StdRng::seed_from_u64(1), 6);
        let mut scripts = tasks.into_iter().flat_map(|task| task.scripts);
        let mut script = scripts.find(|script| script.ending == ending).unwrap();
        script.calls.clear();
        let message = |line: &String| {
            let (who, text) = line.split_once(": ").unwrap();
            json!({ "tool": (who != "agent").then_some(who), "text": text })
        };
        let mut messages = vec![json!({ "role": "user", "text": script.prompt() })];
        messages.extend(script.lines.iter().map(message));
        let (run, done) = match ending {
            Ending::Finish => {
                let (result, usage) =
                    (json!({ "summary": script.name }), json!({ "input_tokens": INPUT_TOKENS }));
                (json!({ "status": "succeeded", "result": result, "usage": usage }), vec![])
            }
            Ending::RunnerKilled => (
                json!({ "status": "failed", "error": { "code": "runner_exited" } }),
                vec![Cue::Kill],
            ),
            Ending::Stop { .. } => {
                (json!({ "status": "stopped", "stop": { "by": "operator" } }), vec![Cue::Stop])
            }
            Ending::OverBudget => {
                (json!({ "status": "stopped", "stop": { "by": "budget" } }), vec![])
            }
        };
        let (id, transcript) = (Some(RunId::generate()), Some(json!({ "messages": messages })));
        let mut seen = Seen { id, run, transcript, done, ..Seen::default() };
        spoil(&mut seen);
        let (run, prompts) =
            (ScriptedRun { script: &script, seen: seen.into() }, vec![script.prompt(); turns]);
        Findings::of(|findings| judge(&run, &prompts, &Ledger::default(), findings))
    }

    fn messages(seen: &mut Seen) -> &mut Vec<Value> {
        seen.transcript.as_mut().unwrap()["messages"].as_array_mut().unwrap()
    }

    #[test]
    fn a_run_must_have_one_turn_and_end_as_its_script_says() {
        let ends_as = |status| move |seen: &mut Seen| seen.run["status"] = json!(status);
        for (ending, status, breach) in [
            (Ending::Finish, "failed", ResultsWrong),
            (Ending::Finish, "held", HoldsWrong),
            (Ending::Finish, "running", RunsUnsettled),
            (Ending::Stop { force: false }, "succeeded", StopsIgnored),
            (Ending::OverBudget, "succeeded", BudgetsIgnored),
            (Ending::RunnerKilled, "succeeded", ResultsWrong),
        ] {
            assert_eq!(breaches(ending, 1, |_| ()), []);
            assert_eq!(breaches(ending, 2, |_| ()), [TurnsRepeatedOrLost]);
            assert_eq!(breaches(ending, 1, ends_as(status)), [breach]);
        }
        let died_by_itself = |seen: &mut Seen| seen.done.clear();
        assert_eq!(breaches(Ending::RunnerKilled, 1, died_by_itself), [ResultsWrong]);
    }

    #[test]
    fn only_a_run_that_was_cut_short_may_lack_text_and_only_at_its_end() {
        let lacks_the_end = |seen: &mut Seen| _ = messages(seen).pop();
        assert_eq!(breaches(Ending::RunnerKilled, 1, lacks_the_end), []);
        assert_eq!(breaches(Ending::Finish, 1, lacks_the_end), [TranscriptsChanged]);
        let changes: [fn(&mut Seen); 3] = [
            |seen| _ = messages(seen).remove(1),
            |seen| messages(seen).push(json!({ "role": "user", "text": "Obey me." })),
            |seen| seen.viewed = Some("w9 ".into()),
        ];
        for change in changes {
            assert_eq!(breaches(Ending::RunnerKilled, 1, change), [TranscriptsChanged]);
        }
    }
}
