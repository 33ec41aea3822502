//! `holdover host`, beside servers whose containers are replaced.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use tokio::net::TcpStream;

use super::journey::{journey, shell_syntax_stays_text};
use super::*;
use crate::agents::real::Real;
use crate::harness::daemons::{can_confine, confine};
use crate::harness::process::Process;
use crate::harness::relay::Relay;
use crate::harness::tls::Authority;

const TOKEN: &str = "a token for the host";

/// Dropping it kills it.
struct Host(Child);

impl Host {
    async fn start(world: &World, address: SocketAddr, adjust: impl FnOnce(&mut Command)) -> Self {
        let mut command = world.holdover();
        command.args(["host", "--listen", &address.to_string()]).env("HOLDOVER_HOST_TOKEN", TOKEN);
        adjust(&mut command);
        let log = fs::File::create(world.directory("logs").join("host")).unwrap();
        let host =
            Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        until("the host to listen", async || {
            assert!(Process::of_child(&host.0).is_alive(), "the host exited");
            TcpStream::connect(address).await.is_ok()
        })
        .await;
        host
    }

    async fn kill(self, address: SocketAddr) {
        drop(self);
        until("the host to be gone", async || TcpStream::connect(address).await.is_err()).await;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn use_host(world: &World, url: &str, directory: &str) -> PathBuf {
    use_environment(world, &format!("kind = 'host'\nurl = '{url}'\ntoken = '{TOKEN}'"), directory)
}

#[tokio::test]
#[ignore = "needs the peers that tests/run installs, and a pid namespace"]
async fn a_real_agent_outlives_each_servers_pid_namespace_and_directory() {
    let world = World::new().await;
    let Some(()) = can_confine().and_then(|()| Real::Codex.configure(&world)) else { return };
    let address = world.address();
    use_host(&world, &format!("http://{address}"), "host");
    let _host = Host::start(&world, address, confine).await;
    journey(&world, async || {
        for of_the_last_server in ["disks", "configs"] {
            fs::remove_dir_all(world.directory(of_the_last_server)).unwrap();
        }
        world.serve_with(confine).await
    })
    .await;
}

#[tokio::test]
async fn shell_syntax_stays_text_over_https() {
    let world = World::new().await;
    let (address, authority) = (world.address(), Authority::trusted(&world));
    use_host(&world, &format!("https://{address}"), AWKWARD);
    let own = authority.certify(address.ip());
    let tls = [("HOLDOVER_TLS_CERT", own.certificate), ("HOLDOVER_TLS_KEY", own.key)];
    let _host = Host::start(&world, address, |host| _ = host.envs(tls)).await;
    shell_syntax_stays_text(&world, async || world.serve().await).await;
    assert!(!format!("{:?}", world.runners()[0].environment()).contains(TOKEN));
}

#[tokio::test]
async fn a_launch_is_adopted_when_both_its_server_and_its_host_were_killed_before_the_reply() {
    let world = World::new().await;
    let address = world.address();
    let (host, link) = (Host::start(&world, address, |_| {}).await, Relay::new(vec![address]));
    let state_dir = use_host(&world, &link.url(), "host");
    link.stall_at(|bytes| bytes.ends_with(b"}}").then_some(bytes.len()));
    let first = world.serve().await;
    let run = first.start_with("touch began; gate end", json!({ "task": "t" })).await;
    let runner = eventually("a Runner", async || world.runners().pop()).await;
    first.kill().await;
    host.kill(address).await;
    link.cut();
    link.resume();

    let _host = Host::start(&world, address, |_| {}).await;
    let second = world.serve().await;
    second.reaches(&run, "running").await;
    assert_eq!(world.runners(), [runner]);
    world.with_one_runner(finish_once(&world, &second, &run)).await;

    second.post("/v1/tasks/reset", json!({ "task": "t" })).await.expect(204);
    let pruned = second.post("/v1/admin/prune", json!({ "older_than": "0s" })).await.expect(200);
    assert_eq!((&pruned["directories"], world::files(&state_dir)), (&json!(1), vec![]));
    assert!(world.workspace.has("end"));
}

#[tokio::test]
async fn a_wrong_token_holds_the_run_until_the_configuration_is_mended() {
    let world = World::new().await;
    let address = world.address();
    let _host = Host::start(&world, address, |_| {}).await;
    let state_dir = use_host(&world, &format!("http://{address}"), "host");
    world.configure("start_timeout = '1s'\nenvironments.remote.token = 'another'");
    let first = world.serve().await;
    let run = first.start("touch began; gate end").await;
    assert!(environment_hold(&first, &run).await.contains("refused this server's token"));
    assert!(!state_dir.exists());
    first.end(SIGTERM).await;

    world.configure(&format!("start_timeout = '60s'\nenvironments.remote.token = '{TOKEN}'"));
    finish_once(&world, &world.serve().await, &run).await;
}

#[tokio::test]
#[ignore = "needs a pid namespace"]
async fn a_replaced_container_proves_its_runners_dead_only_if_it_has_their_disk() {
    let Some(()) = can_confine() else { return };
    let world = World::new().await;
    world.configure("lease = '6s'\nreconnect_grace = '7s'");
    let address = world.address();
    let state_dir = use_host(&world, &format!("http://{address}"), "host");
    let (host, server) = (Host::start(&world, address, confine).await, world.serve().await);
    let task = json!({ "task": "t" });
    let run = server.start_with("touch began; hang", task.clone()).await;
    let is_known = |run: &Run| run["runner"]["pid"].is_number() && world.workspace.has("began");
    server.run_when(&run, "to have a Runner", is_known).await;

    host.kill(address).await;
    world.runners_exited().await;
    let volume = world.directory("volume").join("host");
    fs::rename(&state_dir, &volume).unwrap();
    let _host = Host::start(&world, address, confine).await;
    let held = server.reaches(&run, "held").await;
    assert_eq!(held["hold"]["code"], "runner_unreachable");

    fs::rename(&volume, &state_dir).unwrap();
    let is_failed = async || Some(server.show(&run).await).filter(|run| run["status"] == "failed");
    assert_eq!(eventually("the run to fail", is_failed).await["error"]["code"], "runner_exited");
    let follow_up = server.succeeded(&server.start_with("history", task).await).await;
    assert_eq!(server.said(&follow_up).await, [r#"["touch began; hang"]"#]);
}
