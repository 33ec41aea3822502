//! The files of `deploy/compose`, with processes for containers and loopback addresses for names.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::daemons::Daemon;
use crate::harness::*;

fn recipe(file: &str, names: &[(&str, SocketAddr)]) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy/compose").join(file);
    names.iter().fold(fs::read_to_string(path).unwrap(), |text, (name, address)| {
        assert!(text.contains(name), "{file} has no {name}");
        text.replace(name, &address.to_string())
    })
}

fn make_env(dir: &Path) -> HashMap<String, String> {
    fs::write(dir.join("make-env"), recipe("make-env", &[])).unwrap();
    let run = || Command::new("bash").arg(dir.join("make-env")).output().unwrap().status.success();
    assert!(run());
    let text = fs::read_to_string(dir.join(".env")).unwrap();
    assert!(!run() && fs::read_to_string(dir.join(".env")).unwrap() == text, "the key is lost");
    let pairs = text.lines().map(|line| line.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

async fn answers(address: SocketAddr, path: &str) {
    let api = Api::new(&format!("http://{address}"), "");
    until(&format!("{address}{path}"), async || {
        Reply::try_of(api.request(Method::GET, path)).await.is_ok_and(|reply| reply.status == 200)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs HAProxy"]
async fn both_servers_are_replaced_under_a_turn_on_the_host() {
    let world = World::new().await;
    let [proxy, host, a, b] = [(); 4].map(|()| world.address());
    let variables = make_env(&world.directory("compose"));
    let names = [("server-a:7420", a), ("server-b:7420", b), (":7420", proxy)];
    let (flags, files) =
        (["-db", "-n", "450", "-f", "config"], [("config", recipe("haproxy.cfg", &names))]);
    let Some(_proxy) = Daemon::start("haproxy", &flags, &files, proxy).await else { return };

    let mut command = world.holdover();
    command.args(["host", "--listen", &host.to_string()]);
    command.env("HOLDOVER_HOST_TOKEN", &variables["HOLDOVER_HOST_TOKEN"]);
    command.stdout(Stdio::null());
    let _host = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    answers(host, "/healthz").await;

    world.configure(&recipe("holdover.toml", &[("host:7421", host)]));
    world.configure(&format!(
        "environments.host.state_dir = {:?}\nagents.demo.workspace = {:?}",
        world.directory("runners/host"),
        world.workspace.0,
    ));
    let up = async |address: SocketAddr| {
        let server = world.spawn(|serve| {
            serve.envs(&variables).env("HOLDOVER_LISTEN", address.to_string());
            serve.env("HOLDOVER_PUBLIC_URL", format!("http://{proxy}"));
        });
        answers(address, "/readyz").await;
        server
    };
    let old = [(up(a).await, a), (up(b).await, b)];
    answers(proxy, "/readyz").await;

    let api = Api::new(&format!("http://{proxy}"), &variables["HOLDOVER_TOKEN"]);
    let run = api.start_with("say 40 gate rest after 20; finish", json!({ "agent": "demo" })).await;
    let viewer = api.follow(&run);
    viewer.reads("w19 ").await;
    let mut new = Vec::new();
    for (server, address) in old {
        server.end(SIGTERM).await;
        new.push(up(address).await);
    }
    world.workspace.touch("rest");

    let seen = viewer.ended().await;
    assert_eq!(seen.text, words(40));
    assert_eq!(seen.named("turn_started").len(), 1);
    let end = seen.named("end")[0];
    assert_eq!(
        (&end["status"], &end["runner"]["environment"]),
        (&json!("succeeded"), &json!("host"))
    );
    assert_eq!(api.get("/internal/v1/servers").await.status, 403);
}
