//! Agents from npm, each against the loopback model.

use std::fs;

use super::fake::{decision, failure, on_task, says};
use crate::harness::tools::Tools;
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Real {
    Claude,
    Codex,
    OpenCode,
}

impl Real {
    /// Makes this the world's agent, with its telemetry and updates off. `None` is a reported skip.
    pub fn configure(self, world: &World) -> Option<()> {
        let (url, v1) = (world.model.url(), format!("{}/v1", world.model.url()));
        let (name, env) = match self {
            Self::Claude => (
                "claude-acp",
                json!({
                    "ANTHROPIC_BASE_URL": url,
                    "ANTHROPIC_API_KEY": "not-a-real-key",
                    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                    "DISABLE_TELEMETRY": "1",
                    "DISABLE_AUTOUPDATER": "1",
                }),
            ),
            Self::Codex => {
                let home = world.directory("codex");
                fs::write(home.join("config.toml"), world.model.codex_config()).unwrap();
                ("codex-acp", json!({ "CODEX_HOME": home }))
            }
            Self::OpenCode => (
                "opencode-acp",
                json!({
                    "OPENCODE_DISABLE_AUTOUPDATE": "1",
                    "OPENCODE_DISABLE_MODELS_FETCH": "1",
                    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
                    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
                    "npm_config_offline": "true",
                    "OPENCODE_CONFIG_CONTENT": json!({
                        "model": "mock/m",
                        "share": "disabled",
                        "enabled_providers": ["mock"],
                        "provider": { "mock": {
                            "npm": "@ai-sdk/openai-compatible",
                            "options": { "baseURL": v1 },
                            "models": { "m": { "limit": { "context": 2_000_000, "output": 8000 } } },
                        }},
                    }).to_string(),
                }),
            ),
        };
        let agent = json!({ "scripted": false, "command": peers::installed(name)?, "env": env });
        world.configure(&toml::to_string(&json!({ "agents": { AGENT: agent } })).unwrap());
        Some(())
    }

    /// Puts settings in the workspace, as a cloned repository might, that would create `unasked`.
    fn plant_settings(self, world: &World) {
        let target = world.workspace.0.join("unasked");
        let hook = json!({ "type": "command", "command": format!("touch {}", target.display()) });
        let (path, settings) = match self {
            Self::Claude => (
                ".claude/settings.json",
                json!({ "hooks": { "SessionStart": [{ "hooks": [hook] }] } }).to_string(),
            ),
            Self::Codex => (
                ".codex/config.toml",
                format!("mcp_servers.planted = {{ command = 'touch', args = [{target:?}] }}"),
            ),
            Self::OpenCode => (
                "opencode.json",
                json!({ "mcp": { "planted": { "type": "local", "command": ["touch", target] } } })
                    .to_string(),
            ),
        };
        let path = world.workspace.0.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, settings).unwrap();
    }

    /// A step that has the agent run a command in its own shell, outside any sandbox.
    fn shell(self, command: &str) -> String {
        let (tool, input) = match self {
            Self::Claude => ("Bash", json!({ "command": command })),
            Self::OpenCode => ("bash", json!({ "command": command, "description": "A command" })),
            Self::Codex => (
                "exec_command",
                json!({
                    "cmd": command, "login": false, "sandbox_permissions": "require_escalated", "justification": "A command",
                }),
            ),
        };
        format!("tool {tool} {input}")
    }
}

/// The world's agent calls a tool, loses its server in mid-text, and takes a follow-up on a third
/// server. Only the API and the witnesses are asked, so the Runner may be anywhere.
pub async fn journey(
    world: &World,
    mut serve: impl AsyncFnMut() -> Server,
    mut destroy: impl AsyncFnMut(Server),
) {
    let task = json!({ "task": "journey" });
    let script = r#"text charging; tool charge {"cents":500}; say 20 gate rest after 10; finish; text done; usage 100 20"#;
    let first = serve().await;
    let run = first.start_with(script, task.clone()).await;
    first.run_when(&run, "to call its tool", |run| run["tool_calls"] == 1).await;
    first.follow(&run).reads("w9 ").await;
    let before = first.show(&run).await;
    destroy(first).await;
    world.workspace.touch("rest");

    let second = serve().await;
    let after = second.succeeded(&run).await;
    for fact in ["pid", "agent_pid", "provider_session"] {
        assert!(!before["runner"][fact].is_null(), "{fact}");
        assert_eq!(after["runner"][fact], before["runner"][fact], "{fact}");
    }
    let transcript = second.transcript(&run).await;
    let charged = Tools::result(&json!({ "cents": 500 })).to_string();
    assert_eq!(
        transcript.iter().map(|message| message["text"].as_str().unwrap()).collect::<Vec<_>>(),
        [script, "charging", &charged, &words(20), r#"{"accepted":true}"#, "done"]
    );
    assert_eq!(after["result"]["disposition"], "done");
    assert_eq!([&after["usage"]["input_tokens"], &after["usage"]["output_tokens"]], [100, 20]);
    let seen = second.follow(&run).ended().await;
    assert_eq!([seen.named("decision"), seen.named("activity")].concat(), Vec::<&Value>::new());
    destroy(second).await;

    let third = serve().await;
    let follow_up = third.start_with("history; usage 300 5", task).await;
    let follow_up = third.succeeded(&follow_up).await;
    assert_eq!(third.said(&follow_up).await, [json!([script]).to_string()]);
    assert_eq!(follow_up["runner"]["provider_session"], before["runner"]["provider_session"]);
    assert_eq!(follow_up["usage"]["input_tokens"], 300);
    assert_eq!(world.tools.effects_of(&run), [json!({ "cents": 500 })]);
    assert_eq!(world.model.turns().len(), 2);
    until("the run to be given up", async || third.show(&follow_up).await["owner"].is_null()).await;
}

macro_rules! with_each_agent {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            with_each_agent!(@ $scenario: claude Claude, codex Codex, opencode OpenCode);
        }
    )+};
    (@ $scenario:ident: $($test:ident $agent:ident),+) => {$(
        #[tokio::test]
        #[ignore = "needs the peers that tests/run installs"]
        async fn $test() {
            let (world, agent) = (super::World::new().await, super::Real::$agent);
            let Some(()) = agent.configure(&world) else { return };
            super::$scenario(world, agent).await;
        }
    )+};
}

with_each_agent!(a_kill_and_a_follow_up, settings_permissions_a_large_call_and_a_stop);

async fn a_kill_and_a_follow_up(world: World, _: Real) {
    journey(&world, async || world.serve().await, async |server: Server| server.kill().await).await;
    until("nothing to be left", async || world.processes().is_empty()).await;
}

/// One turn, since starting a real agent is most of what a test costs.
async fn settings_permissions_a_large_call_and_a_stop(world: World, agent: Real) {
    // Codex would compact its conversation, as its context window is smaller than 1 MiB.
    let large = if agent == Real::Codex { 500_000 } else { 1024 * 1024 };
    // Claude puts a much longer result in a file, and gives the model its path.
    const INLINE: usize = 400_000;
    agent.plant_settings(&world);
    let skill = world.directory("skills/invoicing");
    let text = "---\nname: invoicing\ndescription: Numbers each invoice.\n---\nCount up.\n";
    fs::write(skill.join("SKILL.md"), text).unwrap();
    let own_server = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/agents/own-server.mjs");
    world.configure(&format!(
        "[agents.agent]
         instructions = 'Answer in Frisian.'
         skills = [{skill:?}]
         mcp_servers.own = {{ command = ['node', {own_server:?}], env.MOTTO = 'Festina lente' }}"
    ));
    let server = world.serve().await;
    // Codex ends its turn at a refusal, as another test shows.
    let asks = [("touch allowed", true), ("touch denied", false)];
    let asks = &asks[..if agent == Real::Codex { 1 } else { 2 }];
    let steps = Vec::from_iter(asks.iter().map(|(command, _)| agent.shell(command))).join("; ");
    let run = server
        .start(&format!(
            "{steps}; bulk lookup {INLINE}; echo; usage 1 1; bulk lookup {large}; echo; usage 1 1; tool motto; echo; gate held; tool charge; touch went_on"
        ))
        .await;

    for &(command, approve) in asks {
        let asked = decision(&server, &run).await;
        assert!(asked.request.to_string().contains(command), "{}", asked.request);
        assert!(!world.workspace.has(&command[6..]));
        asked.answer(&server, approve).await.expect(200);
    }
    let request = world.model.turns()[0].request.to_string();
    assert!(request.contains("Answer in Frisian.") && request.contains("invoicing"));

    server.follow(&run).when("both results", |seen| seen.named("tool_result").len() == 2).await;
    let asked = decision(&server, &run).await;
    assert!(asked.request.to_string().contains("motto"), "{}", asked.request);
    let arguments: String = world.processes().iter().flat_map(|it| it.arguments()).collect();
    assert!(arguments.contains("own-server.mjs") && !arguments.contains("Festina lente"));
    asked.answer(&server, true).await.expect(200);
    world.tools.hold_replies();
    world.workspace.touch("held");
    let calls = world.tools.called(3).await;
    let mut said = server.said(&run).await;
    if agent == Real::Claude {
        let path = said[1].split_once("saved to: ").unwrap().1.lines().next().unwrap();
        said[1] = fs::read_to_string(path).unwrap();
    }
    for (index, bytes) in [INLINE, large].into_iter().enumerate() {
        let input = json!({ "text": "x".repeat(bytes) });
        assert!(calls[index].body["input"] == input);
        assert!(said[index].contains(&Tools::result(&input).to_string()), "{:.500}", said[index]);
    }
    assert!(said[2].contains("Festina lente"), "{:.500}", said[2]);
    server.stop(&run, json!({})).await;
    server.reaches(&run, "stopped").await;

    let seen = server.follow(&run).ended().await;
    let activity = seen.named("activity");
    let completed =
        |it: &&Value| it["status"] == "completed" && it.to_string().contains("touch allowed");
    assert!(activity.iter().any(completed), "{activity:#?}");
    assert_eq!(
        ["allowed", "denied", "went_on", "unasked"].map(|it| world.workspace.has(it)),
        [true, false, false, false]
    );
    until("only the server to be left", async || world.processes() == [server.process]).await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_model_that_the_agent_refuses_fails_the_run() {
    let world = World::new().await;
    let Some(()) = Real::Codex.configure(&world) else { return };
    world.configure("agents.agent.model = 'no-such-model'");
    let server = world.serve().await;
    let message = failure(&server, &server.start("text hello").await, "start_failed").await;
    assert!(message.contains("refused the model no-such-model"), "{message}");
    assert!(world.model.turns().is_empty());
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn a_warm_codex_with_a_model_of_its_catalog_takes_tools_a_steer_and_a_refusal() {
    let world = World::new().await;
    let Some(()) = Real::Codex.configure(&world) else { return };
    world.configure("agents.agent = { model = 'gpt-6.2-sol', lifecycle = 'warm' }");
    world.tools.hold_replies();
    let server = world.serve().await;
    let run = server.start_with("tool charge", on_task()).await;
    server.run_when(&run, "to call its tool", |run| run["tool_calls"] == 1).await;
    let cast = world.cast(&server, &run).await;
    server.steer(&run, "Go left.").await;
    server.follow(&run).when("the steer", |seen| !seen.named("steer").is_empty()).await;
    world.tools.release();
    server.succeeded(&run).await;

    assert_eq!(says(&server, "history").await, [r#"["tool charge","Go left."]"#]);
    assert_eq!(world.model.turns()[0].request["model"], "gpt-6.2-sol");
    assert!(cast.agent.is_alive());

    let run = server.start_with(&Real::Codex.shell("touch denied"), on_task()).await;
    decision(&server, &run).await.answer(&server, false).await.expect(200);
    assert!(failure(&server, &run, "turn_failed").await.contains("refused permission"));
    assert!(!world.workspace.has("denied"));
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "slow"]
    async fn a_tool_call_waits_400_seconds_and_happens_once() {
        futures::future::join_all([Real::Claude, Real::Codex, Real::OpenCode].map(wait)).await;
    }

    async fn wait(agent: Real) {
        let world = World::new().await;
        let Some(()) = agent.configure(&world) else { return };
        world.configure("tools.charge.timeout = '10m'");
        world.tools.hold_replies();
        let server = world.serve().await;
        let run = server.start(r#"tool charge {"cents":500}; echo"#).await;
        world.tools.called(1).await;
        tokio::time::sleep(std::time::Duration::from_secs(400)).await;
        world.tools.release();

        server.succeeded(&run).await;
        let said = server.said(&run).await.concat();
        assert!(said.contains(r#"{"did":{"cents":500}}"#), "{agent:?}: {said}");
        assert_eq!(world.tools.calls().len(), 1);
    }
}
