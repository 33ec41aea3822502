//! `holdover demo`: a run outlives its server, in front of the user.

mod evidence;
mod relay;
mod stage;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::builder::styling::{AnsiColor, Style};
use holdover_load::orphans::Orphans;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use self::evidence::{Evidence, Sighting};
use self::stage::Stage;
use super::events::{Event, Events};
use super::output::text;
use super::terminal::{self, paint, print};
use super::{Exit, runtime};

const BEFORE: &str = "I am an agent in the middle of a long answer. My words reach you\n\
                      through a web server, and that server is about to be killed\n";
const AFTER: &str = "halfway through this sentence. I did not notice. I am the same\n\
                     process in the same turn, and another server has picked me up\n\
                     from Postgres. Not a word was lost, and none came twice.\n";
/// A second message, which waits for the kill: however slow the machine, the turn is unfinished.
const CLOSING: &str = "That is Holdover.\n";
const GATE: &str = "killed";
const WORD_MS: u64 = 50;
const TIME_LIMIT: Duration = Duration::from_secs(90);

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const AGENT: Style = AnsiColor::Cyan.on_default();
const BAD: Style = AnsiColor::Red.on_default().bold();
const GOOD: Style = AnsiColor::Green.on_default().bold();

pub fn run() -> Result<Exit> {
    // Dropped last, when nothing is left that could write to it.
    let dir;
    let _orphans = Orphans::adopt()?;
    let runtime = runtime()?;
    let _context = runtime.enter();
    // The handlers stay to the end, so a second Ctrl-C cannot cut the clean-up short.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    dir = tempfile::Builder::new()
        .prefix("holdover-demo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make a temporary directory. Set TMPDIR to a place that you can write")?;
    runtime.block_on(async {
        tokio::select! {
            shown = show(dir.path()) => return shown,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        terminal::note(" Interrupted: cleaning up.");
        Ok(Exit::Interrupted)
    })
}

async fn show(dir: &Path) -> Result<Exit> {
    paint(BOLD, "A run outlives its server\n\n")?;
    print("Starting a private Postgres, two servers and a load balancer…\n")?;
    let mut stage = Stage::set(dir).await?;
    for server in &stage.servers {
        paint(
            DIM,
            &format!("  {}  pid {}  {}\n", server.name, server.process.pid(), server.process.url()),
        )?;
    }
    print("\nA scripted agent starts to answer:\n\n")?;
    let watched = tokio::time::timeout(TIME_LIMIT, watch(&mut stage)).await;
    let watched = watched.with_context(|| format!("the run did not end within {TIME_LIMIT:?}"));
    let verdict = watched.flatten().and_then(|evidence| report(&evidence));
    if verdict.as_ref().is_err_and(|error| !error.is::<terminal::Closed>()) {
        stage.print_logs();
    }
    verdict?;
    print("\nNext: `holdover dev` starts a server of your own.\n")?;
    Ok(Exit::Success)
}

/// Runs the agent, kills its server in mid-sentence, and notes all that happens.
async fn watch(stage: &mut Stage) -> Result<Evidence> {
    let (first, second) = (json!([BEFORE, AFTER].concat()), json!(CLOSING));
    let script = format!("pace {WORD_MS}; text {first}; gate {GATE}; text {second}; finish");
    let client = stage.client()?;
    let mut evidence = Evidence::new([BEFORE, AFTER, CLOSING].concat());
    let body = json!({ "agent": "demo", "prompt": script });
    let id = text(&client.post(&["v1", "runs"]).body(&body).send().await?["id"]);
    let path = ["v1", "runs", &id];
    let look = async || Ok::<_, anyhow::Error>(Sighting::of(&client.get(&path).send().await?));

    let mut events = Events::to_end(&client, &id);
    let mut page = Page::default();
    while let Some(Event { name, data, .. }) = events.next().await? {
        match name.as_str() {
            "turn_started" => evidence.turns += 1,
            "owner" if evidence.kill.is_some() && evidence.takeover.is_none() => {
                let heir = stage.server(&data["server"])?.name;
                evidence.takeover = Some((Instant::now(), heir));
                page.interject(GOOD, &format!("{heir} takes over"))?;
            }
            "text" => {
                let words = text(&data["text"]);
                evidence.words.push((Instant::now(), words.clone()));
                page.write(&words)?;
            }
            "end" => evidence.end = Some((Instant::now(), data)),
            _ => {}
        }
        if evidence.kill.is_none() && evidence.viewed().len() >= BEFORE.len() {
            let before = look().await?;
            let owner = stage.server(&before.owner)?;
            evidence.kill = Some((Instant::now(), owner.name));
            evidence.before = Some(before);
            owner.process.kill()?;
            page.interject(BAD, &format!("kill -9 {} ({})", owner.process.pid(), owner.name))?;
        } else if evidence.takeover.is_some() && evidence.after.is_none() {
            evidence.after = Some(look().await?);
            stage.open_gate(GATE)?;
        }
    }
    evidence.transcript = client.get(&["v1", "runs", &id, "transcript"]).send().await?;
    Ok(evidence)
}

fn report(evidence: &Evidence) -> Result<()> {
    paint(BOLD, "\nTimeline\n")?;
    for (at, what) in evidence.timeline() {
        paint(DIM, &format!("  {:5.2} s  ", at.as_secs_f64()))?;
        terminal::say(what)?;
    }
    if let Some(pause) = evidence.pause() {
        print("\n  The text paused for ")?;
        paint(BOLD, &format!("{} ms", pause.as_millis()))?;
        print(&format!(". The agent writes a word every {WORD_MS} ms.\n"))?;
    }
    paint(BOLD, "\nChecked\n")?;
    let checks = evidence.checks();
    for (holds, claim) in &checks {
        if *holds { paint(GOOD, "  ✓ ") } else { paint(BAD, "  ✗ NOT TRUE: ") }?;
        terminal::say(claim)?;
    }
    let ending = evidence.end.as_ref().map_or(&Value::Null, |(_, run)| run);
    ensure!(checks.iter().all(|(holds, _)| *holds), "the demo failed. The run ended as {ending}");
    Ok(())
}

/// The agent's text, behind a margin.
#[derive(Default)]
struct Page {
    mid_line: bool,
}

impl Page {
    fn write(&mut self, words: &str) -> Result<()> {
        for piece in words.split_inclusive('\n') {
            if !self.mid_line {
                paint(DIM, "  │ ")?;
            }
            paint(AGENT, piece)?;
            self.mid_line = !piece.ends_with('\n');
        }
        Ok(())
    }

    fn interject(&mut self, style: Style, what: &str) -> Result<()> {
        let line_end = if std::mem::take(&mut self.mid_line) { "\n" } else { "" };
        paint(style, &format!("{line_end}  ├── {what}\n"))
    }
}
