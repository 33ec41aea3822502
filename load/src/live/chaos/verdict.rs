//! Holds what became of a run against its script.

use serde_json::Value;

use super::breach::{Breach, Record};
use super::ledger::Book;
use super::operator::{Case, Seen};
use super::script::{Cue, Ending, INPUT_TOKENS, Script, line};

/// `prompts` are those of all the turns that agents have begun.
pub fn judge(case: &Case<'_>, prompts: &[String], book: &Book, record: &Record) {
    let (script, seen) = (case.script, &*case.seen.borrow());
    let Some(id) = seen.id else { return };
    let breach = |breach, what: String| {
        record.breach(breach, format_args!("{} (run {id}) {what}", script.name))
    };
    for (call, guard) in &script.calls {
        book.judge(call, *guard, seen.run["status"] == "succeeded", record);
    }
    let prompt = script.prompt();
    let turns = prompts.iter().filter(|begun| begun.ends_with(&prompt)).count();
    let finished = !seen.transcript.is_null();
    if turns > 1 || finished && turns == 0 {
        breach(Breach::TurnsRepeatedOrLost, format!("had {turns} turns"));
    }
    if seen.decisions.len()
        > script.questions + script.calls_guarded_by(Breach::DecisionsIgnored).count()
    {
        breach(Breach::DecisionsIgnored, "asked for a decision twice".into());
    }
    if let Some(kind) = wrong_ending(script, seen) {
        breach(kind, format!("was left as {}", seen.run));
    }
    if let Some(problem) = finished.then(|| change_in_transcript(script, seen)).flatten() {
        breach(Breach::TranscriptsChanged, problem);
    }
}

fn wrong_ending(script: &Script, seen: &Seen) -> Option<Breach> {
    let run = &seen.run;
    let as_scripted =
        run["result"]["summary"] == *script.name && run["usage"]["input_tokens"] == INPUT_TOKENS;
    match (script.ending, run["status"].as_str().unwrap_or_default()) {
        (Ending::Finish, "succeeded") if as_scripted => None,
        (Ending::Stop { .. }, "stopped") if run["stop"]["by"] == "operator" => None,
        (Ending::OverBudget, "stopped") if run["stop"]["by"] == "budget" => None,
        _ if seen.done.contains(&Cue::Stop) => Some(Breach::StopsIgnored),
        (Ending::OverBudget, "succeeded") => Some(Breach::BudgetsIgnored),
        (_, "succeeded" | "failed" | "stopped") => Some(Breach::ResultsWrong),
        (_, "held") => Some(Breach::HoldsWrong),
        _ => Some(Breach::RunsUnsettled),
    }
}

/// A run that was stopped may have any beginning of its transcript.
fn change_in_transcript(script: &Script, seen: &Seen) -> Option<String> {
    let whole = script.ending == Ending::Finish;
    let fits = |got: &str, due: &str| if whole { got == due } else { due.starts_with(got) };
    let messages = seen.transcript["messages"].as_array().into_iter().flatten();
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
        return Some(format!(
            "has {prompts} prompts and {steers} steers, with {} sent",
            seen.steers
        ));
    }
    let text: String =
        script.lines.iter().filter_map(|line| line.strip_prefix("agent: ")).collect();
    let viewed = seen.viewed.as_ref().filter(|viewed| !fits(viewed, &text))?;
    Some(format!("showed its viewer {viewed:?} in place of {text:?}"))
}
