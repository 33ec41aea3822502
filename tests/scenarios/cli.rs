//! The command line, against real servers.

mod control;
mod doctor;
mod export;
pub mod job;
mod serve;

use std::fs::{self, File};
use std::process::Command;

use self::job::{Finished, Job, assert_contains};
use crate::harness::*;

/// A shell whose variables point at a world's load balancer.
pub struct Shell<'a>(pub &'a World);

impl Shell<'_> {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.0.holdover();
        command.env("HOLDOVER_URL", self.0.balancer.url()).env("HOLDOVER_TOKEN", &self.0.token);
        command.args(arguments);
        command
    }

    fn start(&self, arguments: &[&str]) -> Job {
        Job::start(&mut self.command(arguments))
    }

    pub async fn run(&self, arguments: &[&str]) -> Finished {
        self.start(arguments).finished().await
    }

    async fn run_with(&self, variable: &str, value: &str, arguments: &[&str]) -> Finished {
        Job::start(self.command(arguments).env(variable, value)).finished().await
    }

    /// Starts a run in the background, and returns it with its id.
    async fn detach(&self, script: &str, flags: &[&str]) -> (Run, String) {
        let printed = self.run(&[&["run", AGENT, script, "--detach"], flags].concat()).await.ok();
        let id = printed.strip_suffix('\n').unwrap();
        (Run(json!({ "id": id })), id.into())
    }
}

#[tokio::test]
async fn run_prints_the_text_and_exits_as_the_run_ended() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));

    let script = r#"text One two; tool lookup {"q":1}; text Three; finish All done"#;
    let done = shell.run(&["run", AGENT, script]).await.expect(0);
    assert_eq!(done.stdout, "One two\nThree\n");
    assert_contains(&done.stderr, &[r#"lookup called with {"q":1}"#, "succeeded (done): All done"]);

    let failed = shell.run(&["run", AGENT, "fail No luck"]).await.expect(3);
    assert_contains(&failed.stderr, &["failed (turn_failed)", "No luck"]);

    let spender = ["run", AGENT, "usage 90 20; gate never", "--max-tokens", "100"];
    assert_contains(&shell.run(&spender).await.expect(4).stderr, &["stopped (by budget)"]);

    let unreported = shell.run(&["run", AGENT, "say 1", "--criterion", "It works"]).await;
    assert_contains(&unreported.expect(3).stderr, &["result_missing"]);
}

#[tokio::test]
async fn a_run_can_be_looked_at_in_every_way() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let prompt = world.directory("input").join("prompt");
    let script = "text Привет\r\ntool charge {\"cents\":5}\r\nusage 12 34 0.5\r\nfinish Paid\r\n";
    fs::write(&prompt, format!("\u{feff}{script}")).unwrap();
    let flags = ["--task", "a/b c", "--company", "acme", "--metadata", r#"{"n":1}"#];
    let mut command = shell.command(&[&["run", AGENT, "-", "-d", "--json"], &flags[..]].concat());
    let job = Job::start_with(&mut command, |it| _ = it.stdin(File::open(prompt).unwrap()));
    let run = server.succeeded(&Run(job.finished().await.json())).await;
    let id = &run.to_string();
    assert_eq!(server.transcript(&run).await[0]["text"], script);

    let look = async |command| shell.run(&[command, id]).await.ok();
    let facts = [id, "acme", "a/b c", r#"{"n":1}"#, "12 tokens in, 34 out, $0.5000 (complete)"];
    assert_contains(&look("show").await, &facts);
    assert_contains(&look("why").await, &["succeeded (done): Paid"]);
    assert_contains(&look("transcript").await, &["user:\n", "agent:\n  Привет\n", "tool charge"]);
    assert_contains(&look("calls").await, &["charge", r#"{"did":{"cents":5}}"#]);
    assert_contains(&look("usage").await, &[" 12 ", " 34 ", " 0.5"]);
    assert_eq!(look("logs").await, "Привет\n");

    assert_eq!(shell.run(&["show", id, "--json"]).await.json()["result"], run["result"]);
    let lines = shell.run(&["logs", id, "--json"]).await.ok();
    let last: Value = serde_json::from_str(lines.lines().last().unwrap()).unwrap();
    assert_eq!((&last["event"], &last["data"]["id"]), (&json!("end"), &run["id"]));
}

#[tokio::test]
async fn runs_are_filtered_and_paged() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    shell.run(&["pause", "--agent", AGENT]).await.ok();
    let mut ids = Vec::new();
    for company in ["a&b", "other", "a&b", "a&b"] {
        let (run, id) = shell.detach("finish", &["--company", company]).await;
        server.run_when(&run, "to be paused", |run| run["waiting_on"]["kind"] == "pause").await;
        ids.push(id);
    }
    let list = async |flags: &[&str]| {
        let page =
            shell.run(&[&["runs", "--json", "--company", "a&b"], flags].concat()).await.json();
        let runs = page["runs"].as_array().unwrap().iter();
        let ids: Vec<_> = runs.map(|run| run["id"].as_str().unwrap().to_owned()).collect();
        (ids, page["next_cursor"].as_str().map(str::to_owned))
    };
    let (first, cursor) = list(&["--limit", "2"]).await;
    assert_eq!(first, [&*ids[3], &*ids[2]]);
    assert_eq!(list(&["--cursor", &cursor.unwrap()]).await, (vec![ids[0].clone()], None));
    assert_eq!(list(&["--all", "--status", "unfinished"]).await.0.len(), 3);

    let table = shell.run(&["runs", "--limit", "1"]).await.expect(0);
    assert_contains(table.stdout.lines().nth(1).unwrap(), &[&ids[3], "queued", "pause", "a&b"]);
    assert_contains(&table.stderr, &["--cursor"]);
    assert_eq!(shell.run(&["runs", "--status", "failed"]).await.ok(), "");
}

#[tokio::test]
async fn logs_follows_through_a_kill_and_an_outage_with_every_character_once() {
    let world = World::new().await;
    let (owner, shell) = (world.serve().await, Shell(&world));
    let (_, id) = shell.detach("pace 2; say 600 gate rest after 300; gate end", &[]).await;
    let follower = shell.start(&["logs", "-f", &id]);
    follower.printed("w299 ").await;
    assert_eq!(shell.run(&["logs", &id]).await.ok(), words(300) + "\n");

    world.workspace.touch("rest");
    owner.kill().await;
    follower.printed("Trying again").await;
    let _heir = world.serve().await;
    follower.printed("took over").await;
    world.workspace.touch("end");
    assert_eq!(follower.finished().await.ok(), words(600) + "\n");
}

#[tokio::test]
async fn wait_outlasts_a_server_and_exits_as_the_run_ended() {
    let world = World::new().await;
    let (owner, shell) = (world.serve().await, Shell(&world));
    let (run, id) = shell.detach("gate end; fail No luck", &[]).await;
    owner.reaches(&run, "running").await;
    assert_eq!(shell.run(&["wait", &id, "--timeout", "1ms"]).await.expect(6).stdout, "running\n");

    let waiting = shell.start(&["wait", &id, "--retry-for", "5m"]);
    owner.kill().await;
    waiting.printed("Trying again").await;
    let _heir = world.serve().await;
    world.workspace.touch("end");
    assert_contains(&waiting.finished().await.expect(3).stdout, &["failed (turn_failed): No luck"]);
}

#[tokio::test]
async fn an_agents_plan_and_its_own_tools_are_shown_beside_its_text() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    let shown = shell.run(&["run", AGENT, "plan Read, Write; activity Read a file; say 1"]).await;
    assert_contains(&shown.stderr, &["[plan: Read", "; Write", "[Read a file: done]"]);
    assert_eq!(shown.ok(), "w0 \n");
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                    _holdover holdover "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let complete = async |words: &[&str]| {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, env!("CARGO_BIN_EXE_holdover"), "holdover"]).args(words);
        Job::start(&mut bash).finished().await.ok()
    };
    assert_eq!(complete(&["doc"]).await, "doctor\n");
    assert_eq!(complete(&["logs", "--fo"]).await, "--follow\n");
}

#[tokio::test]
async fn previews_do_not_double_the_text() {
    let world = World::new().await;
    world.configure("agents.agent.keep_deltas = false");
    let _server = world.serve().await;
    let printed = Shell(&world).run(&["run", AGENT, "pace 5; say 60; say 2"]).await.ok();
    assert_eq!(printed, format!("{}\n{}\n", words(60), words(2)));
}

#[tokio::test]
async fn run_waits_out_a_drain_and_starts_one_run() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let id = server.ready().await;
    assert_contains(&shell.run(&["servers"]).await.ok(), &[&id, "true"]);
    assert_contains(&shell.run(&["drain"]).await.ok(), &[&id]);
    shell.run(&["run", AGENT, "say 2", "--retry-for", "0s"]).await.fails_as(7, &["draining"]);

    let patient = ["run", AGENT, "say 2", "--retry-for", "5m", "--idempotency-key", "k"];
    let waiting = shell.start(&patient);
    waiting.printed("Trying again").await;
    shell.run(&["drain", &id, "--resume"]).await.ok();
    assert_eq!(waiting.finished().await.ok(), "w0 w1 \n");
    assert_eq!(shell.run(&patient).await.ok(), "w0 w1 \n");
    assert_contains(&shell.run(&["activity"]).await.ok(), &["CHECKPOINTS", " ms"]);
    assert_eq!(server.list("/v1/runs", "runs").await.len(), 1);
}

#[tokio::test]
async fn run_starts_one_run_when_the_reply_is_lost() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    // The request gets through, and its reply does not.
    world.balancer.stall_at(|read| read.ends_with(b"}").then_some(read.len()));
    let job = shell.start(&["run", AGENT, "say 2", "--retry-for", "5m"]);
    until("the admission", async || !server.list("/v1/runs", "runs").await.is_empty()).await;
    assert!(world.balancer.is_stalled());
    world.balancer.cut();
    world.balancer.resume();
    assert_eq!(job.finished().await.ok(), "w0 w1 \n");
    assert_eq!(server.list("/v1/runs", "runs").await.len(), 1);
}

#[tokio::test]
async fn a_prompt_may_be_utf_16_and_is_refused_if_it_is_not_unicode() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    let prompt = world.directory("input").join("prompt");
    let run = async |bytes: Vec<u8>| {
        fs::write(&prompt, bytes).unwrap();
        let stdin = File::open(&prompt).unwrap();
        let mut command = shell.command(&["run", AGENT, "-"]);
        Job::start_with(&mut command, |it| _ = it.stdin(stdin)).finished().await
    };
    let utf_16 = "\u{feff}text Café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(run(utf_16).await.ok(), "Café\n");
    run(b"say 1\ntext Caf\xe9".into()).await.fails_with(&["line 2 is not UTF-8"]);
}

#[tokio::test]
async fn neither_ctrl_c_nor_a_closed_pipe_ends_the_run() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let job = shell.start(&["run", AGENT, "say 2; gate end"]);
    job.printed("w1 ").await;
    job.process.signal(Signal::SIGINT);
    let interrupted = job.finished().await.expect(130);
    let run = Run(server.list("/v1/runs", "runs").await.remove(0));
    assert_contains(&interrupted.stderr, &[&format!("holdover logs -f {run}")]);

    for arguments in [&["logs", "-f", &run.to_string()][..], &["runs"], &["keygen"]] {
        let (_, unread) = std::io::pipe().unwrap();
        let job = Job::start_with(&mut shell.command(arguments), |it| _ = it.stdout(unread));
        assert_eq!(job.finished().await.expect(141).stderr, "");
    }
    world.workspace.touch("end");
    server.succeeded(&run).await;
}

#[tokio::test]
async fn agent_text_cannot_drive_the_terminal() {
    let world = World::new().await;
    let (server, shell) = (world.serve().await, Shell(&world));
    let hostile = json!("<\x1b[2J\x1b]0;title\x07\u{9b}31m\r\x08\u{202e}>");
    let script = format!(
        r#"text {hostile}; activity {hostile}; tool lookup {{"q":{hostile}}}; fail {hostile}"#
    );
    let (run, id) = shell.detach(&script, &[]).await;
    server.reaches(&run, "failed").await;

    for command in ["logs", "show", "why", "transcript", "calls", "export"] {
        for flags in [&[][..], &["--json"]] {
            let shown = shell.run(&[&[command, &id], flags].concat()).await.expect(0);
            let all = shown.stdout + &shown.stderr;
            assert_contains(&all, &["\\u001b[2J", "\\u009b31m"]);
            let is_live = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
            assert!(!all.contains(is_live), "{command} {flags:?}: {all:?}");
        }
    }
    let exact = shell.run(&["transcript", &id, "--json"]).await.json();
    assert_eq!(exact["messages"][1]["text"], hostile);
}

#[tokio::test]
async fn an_error_is_one_line_with_its_remedy_and_no_secret() {
    let world = World::new().await;
    let (_server, shell) = (world.serve().await, Shell(&world));
    let runs = async |variable, value: &str| shell.run_with(variable, value, &["runs"]).await;
    runs("HOLDOVER_TOKEN", "").await.fails_with(&["HOLDOVER_TOKEN is not set"]);
    runs("HOLDOVER_TOKEN", "wrong").await.fails_as(8, &["unauthorized", "HOLDOVER_TOKEN"]);
    runs("HOLDOVER_URL", "localhost:7420").await.fails_with(&["HOLDOVER_URL must look like"]);
    let nobody = format!("http://{}", world.address());
    runs("HOLDOVER_URL", &nobody).await.fails_as(7, &[&nobody, "refused", "HOLDOVER_URL"]);
    runs("HOLDOVER_URL", &world.tools.url()).await.fails_with(&["not as Holdover does"]);
    shell.run(&["run", "nobody", "Hello"]).await.fails_with(&["unknown_agent"]);
    for command in ["show", "logs", "wait", "export"] {
        shell.run(&[command, &uuid::Uuid::nil().to_string()]).await.fails_as(9, &["not_found"]);
    }
    shell.run(&["show", "../admin/tokens"]).await.expect(2);
    shell.run(&["run", AGENT, "Hello", "--max-cost-usd", "NaN"]).await.expect(2);
    let overflowing = "18446744073709551615s 1000ms";
    shell.run(&["run", AGENT, "Hello", "--max-duration", overflowing]).await.expect(2);
    shell.run(&["secret", "delete", "acme", ".."]).await.expect(2);

    let help = shell.run(&["runs", "--help"]).await.ok();
    assert!(!help.contains(&world.token) && !help.contains(&world.balancer.url()), "{help}");
}
