//! `examples/node`, with its client generated from this very server.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use reqwest::Method;
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::harness::api::Reply;
use crate::harness::world::new_key;
use crate::harness::{Api, Run, World, json, peers, until, words};

#[tokio::test]
#[ignore = "needs the peers that tests/run installs"]
async fn the_node_app_gets_its_answer_and_its_webhook_through_a_server_kill() {
    let Some(modules) = peers::installed("node-example") else { return };
    let world = World::new().await;
    let (source, dir) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/node"), world.directory("app"));
    for file in ["app.mjs", "package.json", "page.html"] {
        fs::copy(source.join(file), dir.join(file)).unwrap();
    }
    std::os::unix::fs::symlink(&modules[0], dir.join("node_modules")).unwrap();

    let (address, secret) = (world.address(), format!("whsec_{}", new_key()));
    let config = fs::read_to_string(source.join("holdover.toml")).unwrap();
    world.configure(&config.replace("127.0.0.1:3000", &address.to_string()));
    world.configure(&format!("agents.demo.workspace = {:?}", world.workspace.0));
    let serve = || world.serve_with(|serve| _ = serve.env("WEBHOOK_SECRET", &secret));
    let first = serve().await;

    let command = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&dir).kill_on_drop(true).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", &dir);
        command.env("TMPDIR", world.directory("tmp")).env("npm_config_update_notifier", "false");
        command.env("HOLDOVER_URL", world.balancer.url()).env("HOLDOVER_TOKEN", &world.token);
        command.env("HOST", address.ip().to_string()).env("PORT", address.port().to_string());
        command.env("WEBHOOK_SECRET", &secret);
        command
    };
    for script in ["generate", "check"] {
        let output = command("npm", &["run", script]).output().await.unwrap();
        let said = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
    }
    let _node = command("node", &["app.mjs"]).stdout(Stdio::null()).spawn().unwrap();
    until("the app to listen", async || TcpStream::connect(address).await.is_ok()).await;
    let app = Api::new(&format!("http://{address}"), "");

    let question =
        app.request(Method::POST, "/questions").body("say 9 gate go after 4; finish Blue.");
    let asked = Reply::of(question).await.expect(200);
    let run = Run(json!({ "id": asked["run"] }));
    let page = world.api().with_token(asked["token"].as_str().unwrap()).follow(&run);
    let path = format!("/answers/{run}");
    let (answer, _second) = tokio::join!(app.get(&path), async {
        page.reads("w3").await;
        first.kill().await;
        let second = serve().await;
        world.workspace.touch("go");
        second
    });
    assert_eq!(answer.expect(200), json!({ "status": "succeeded", "summary": "Blue." }));
    assert_eq!(page.ended().await.text, words(9));
    let told = async || app.get("/finished").await.body == json!({ run.to_string(): "succeeded" });
    until("the webhook", told).await;
    assert_eq!(app.post("/finished", json!({ "data": { "id": "unsigned" } })).await.status, 400);
}
