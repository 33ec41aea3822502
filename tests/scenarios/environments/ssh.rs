//! A real sshd, and the real client.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use super::journey::{SECRET, journey, shell_syntax_stays_text};
use super::*;
use crate::agents::real::Real;
use crate::harness::daemons::Sshd;
use crate::harness::tls::Authority;

/// `None` is a reported skip.
async fn use_ssh(world: &World, directory: &str) -> Option<(Sshd, PathBuf)> {
    let sshd = Sshd::start(world).await?;
    let config = &sshd.client_config;
    let settings = format!("kind = 'ssh'\ndestination = 'runners'\noptions = ['-F', {config:?}]");
    let state_dir = use_environment(world, &settings, directory);
    Some((sshd, state_dir))
}

fn use_program(world: &World, program: &Path) {
    world.configure(&format!("environments.remote.program = {program:?}"));
}

/// The name that a program's copy must have.
fn staged_name(program: &Path) -> String {
    let sum = Command::new("sha256sum").arg(program).output().unwrap().stdout;
    format!("holdover-{}", String::from_utf8_lossy(&sum[..64]))
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs, and sshd"]
async fn a_real_agent_makes_the_journey_over_wss_under_a_copy_of_the_servers_own_program() {
    let world = World::new().await;
    let Some(()) = Real::Codex.configure(&world) else { return };
    let Some((_sshd, state_dir)) = use_ssh(&world, "ssh").await else { return };
    let authority = Authority::trusted(&world);
    journey(&world, async || {
        for runner in world.runners() {
            assert!(runner.flag("--connect-url").unwrap().starts_with("wss://"));
            assert!(Path::new(&runner.arguments()[0]).starts_with(state_dir.join("bin")));
        }
        authority.serve(&world).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs, and sshd"]
async fn paperclips_runner_makes_it_too() {
    let Some(world) = World::with_paperclip().await else { return };
    let Some(_sshd) = use_ssh(&world, "ssh").await else { return };
    use_program(&world, &stand_in_program(&world));
    let authority = Authority::trusted(&world);
    journey(&world, async || authority.serve(&world).await).await;
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn shell_syntax_stays_text_and_ssh_is_shown_no_secret() {
    let world = World::new().await;
    let Some(_sshd) = use_ssh(&world, AWKWARD).await else { return };
    use_program(&world, &stand_in_program(&world));
    let seen = world.directory("seen").join("by ssh");
    let witness =
        format!(r#"(echo "$@"; env) >>{}; PATH=${{PATH#*:}} exec ssh "$@""#, quoted(&seen));
    let path =
        format!("{}:/usr/bin:/bin", script(&world, "ssh", &witness).parent().unwrap().display());

    let serve = async || world.serve_with(|server| _ = server.env("PATH", &path)).await;
    shell_syntax_stays_text(&world, serve).await;
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("-- runners"), "{seen}");
    for secret in [SECRET, "ticket", &world.key, &world.token, "postgres"] {
        assert!(!seen.contains(secret), "{secret} is in {seen}");
    }
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn a_launch_that_the_machine_prints_back_shows_no_secret_on_the_run() {
    let world = World::new().await;
    let Some(_sshd) = use_ssh(&world, "ssh").await else { return };
    use_program(&world, &script(&world, "echoing", r#"grep -o '"GIVEN":[^}]*' >&2; exit 1"#));
    world.configure(&format!("start_timeout = '1s'\n[agents.agent.env]\nGIVEN = '{SECRET}'"));
    let server = world.serve().await;
    let run = server.start("say 1").await;
    let message = environment_hold(&server, &run).await;
    assert!(message.contains(r#""GIVEN":[redacted]"#) && !message.contains(SECRET), "{message}");
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn an_unknown_host_key_holds_the_run_whatever_the_users_configuration_says() {
    let world = World::new().await;
    let Some((sshd, state_dir)) = use_ssh(&world, "ssh").await else { return };
    use_program(&world, &stand_in_program(&world));
    fs::write(&sshd.known_hosts, "").unwrap();
    world.configure("start_timeout = '1s'");
    let server = world.serve().await;
    let run = server.start("say 1").await;
    assert!(environment_hold(&server, &run).await.contains("Host key verification failed"));
    assert!(!state_dir.exists());
    server.stop(&run, json!({})).await;
    until("the run to stop", async || server.show(&run).await["status"] == "stopped").await;
}

#[tokio::test]
#[ignore = "needs sshd"]
async fn a_new_release_is_staged_beside_the_old_and_a_dead_servers_late_launch_starts_nothing() {
    let world = World::new().await;
    let Some((_sshd, state_dir)) = use_ssh(&world, "ssh").await else { return };
    let reply = world.workspace.0.join("reply");
    let late = format!(
        r#"request=$(cat); {}; printf %s "$request" | {} site >{} 2>&1"#,
        pause(&world, "asked"),
        holdover(&world),
        quoted(&reply)
    );
    let (old, new) = (script(&world, "old", &late), stand_in_program(&world));
    use_program(&world, &old);
    let first = world.serve().await;
    let run = first.start("touch began; gate end").await;
    world.workspace.take("asked").await;
    let [old, new_copy] = [&old, &new].map(|it| state_dir.join("bin").join(staged_name(it)));
    let identity = || fs::metadata(&old).map(|it| (it.ino(), it.len(), it.mtime_nsec())).unwrap();
    let running = identity();
    first.kill().await;

    use_program(&world, &new);
    let second = world.serve().await;
    world.with_one_runner(finish_once(&world, &second, &run)).await;
    assert_eq!((identity(), fs::read(new_copy).unwrap()), (running, fs::read(new).unwrap()));

    world.workspace.touch("asked-over");
    let replied = async || fs::read_to_string(&reply).ok().filter(|it| it.ends_with("}\n"));
    assert!(eventually("the late launch's reply", replied).await.contains(r#"{"exited":"#));
    assert_eq!(world.runners(), []);
}
