//! `serve` as a process, and `keygen`.

use std::net::TcpListener;

use procfs::process::LimitValue;

use super::Shell;
use crate::harness::*;

#[tokio::test]
async fn keygen_prints_only_values_that_serve_accepts() {
    let world = World::new().await;
    let shell = Shell(&world);
    let (key, other) = (shell.run(&["keygen"]).await.ok(), shell.run(&["keygen"]).await.ok());
    assert_ne!(key, other);
    let secret = shell.run(&["keygen", "--webhook"]).await.ok();
    assert!(secret.starts_with("whsec_"), "{secret}");
    world.configure(&format!("tools.charge.secret = '{}'", secret.trim_end()));
    world.serve_with(|serve| _ = serve.env("HOLDOVER_KEY", key)).await.end(Signal::SIGINT).await;
}

#[tokio::test]
async fn serve_raises_its_limit_on_open_files() {
    let world = World::new().await;
    let lowered = |serve: &mut std::process::Command| {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", r#"ulimit -Sn 100 && exec "$@""#, "sh"]).arg(serve.get_program());
        let variables = serve.get_envs().filter_map(|(name, value)| Some((name, value?)));
        shell.args(serve.get_args()).env_clear().envs(variables);
        *serve = shell;
    };
    let server = world.serve_with(lowered).await;
    let process = procfs::process::Process::new(server.process.pid).unwrap();
    let limit = process.limits().unwrap().max_open_files;
    let (LimitValue::Value(soft), LimitValue::Value(hard)) = (limit.soft_limit, limit.hard_limit)
    else {
        panic!("Linux always limits open files");
    };
    assert_eq!(soft, hard);
}

#[tokio::test]
async fn a_signal_ends_a_start_up_that_hangs() {
    let world = World::new().await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    silent.set_nonblocking(true).unwrap();
    let url = format!("postgres://u@{}/db?connect_timeout=600", silent.local_addr().unwrap());
    let server = world.spawn(|serve| _ = serve.env("HOLDOVER_DATABASE_URL", url));
    let _dialled = eventually("the server to dial", async || silent.accept().ok()).await;
    server.end(SIGTERM).await;
}

#[tokio::test]
async fn a_second_interrupt_does_not_wait_for_a_tool_call() {
    let world = World::new().await;
    let server = world.serve().await;
    world.tools.hold_replies();
    server.start("tool charge").await;
    world.tools.called(1).await;
    let interrupt = async || {
        server.signal(Signal::SIGINT);
        !server.process.is_alive()
    };
    until("the server to exit", interrupt).await;
    assert_eq!(server.exited().await.code(), Some(130));
    world.tools.release();
}
