//! `examples/shop`, as a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use reqwest::Method;

use crate::agents::real::{Real, journey};
use crate::harness::api::Reply;
use crate::harness::{Api, Run, SIGTERM, Server, World, json, peers, until, words};

fn program() -> Option<PathBuf> {
    let program = Path::new(env!("CARGO_BIN_EXE_holdover")).with_file_name("examples/shop");
    peers::or_skip(program.exists().then_some(program), "`cargo build --example shop`")
}

/// Starts an instance behind the load balancer, and gives Holdover's API in it.
async fn open(world: &World, program: &Path) -> (Server, Api) {
    let shop = world.spawn(|serve| {
        let mut shop = Command::new(program);
        shop.current_dir(serve.get_current_dir().unwrap()).env_clear();
        for (name, value) in serve.get_envs() {
            let name = if name == "HOLDOVER_LISTEN" { "SHOP_LISTEN".as_ref() } else { name };
            shop.env(name, value.unwrap());
        }
        shop.env("HOLDOVER_PUBLIC_URL", format!("{}/agents", world.balancer.url()));
        shop.env("XDG_STATE_HOME", world.directory("runners"));
        shop.env("SHOP_TILL", world.directory("till"));
        *serve = shop;
    });
    let api = Api::new(&format!("{}/agents", shop.url), &world.token);
    until("the shop to be ready", async || {
        assert!(shop.process.is_alive(), "the shop exited: {}", shop.log());
        Reply::try_of(api.request(Method::GET, "/readyz")).await.is_ok_and(|it| it.status == 200)
    })
    .await;
    world.balancer.add(shop.address);
    (shop, api)
}

async fn answer(api: &Api, run: &Run) {
    let path = format!("/v1/decisions?run={run}");
    let open = async || api.list(&path, "decisions").await.pop();
    let decision = crate::harness::eventually("a decision", open).await;
    let answer = json!({ "answers": { "color": { "text": "green" } } });
    let id = decision["id"].as_str().unwrap();
    api.post(&format!("/v1/decisions/{id}"), answer).await.expect(200);
}

#[tokio::test]
#[ignore = "needs the example, which tests/run builds"]
async fn an_order_outlives_a_killed_shop_and_a_stopped_one() {
    let Some(program) = program() else { return };
    let world = World::new().await;
    let (first, api) = open(&world, &program).await;
    let order = async |customer| {
        let wish = r#"say 3; ask; tool charge {"cents":500}; echo; ask;
                      tool charge {"cents":50000}; echo; finish"#;
        first.post("/orders", json!({ "customer": customer, "wish": wish })).await
    };
    assert_eq!(
        order("nobody").await.expect_problem(403, "denied"),
        "That customer has no account."
    );
    let ordered = order("acme").await.expect(200);
    let run = Run(json!({ "id": ordered["run"] }));
    let page =
        Api::new(&format!("{}/agents", world.balancer.url()), ordered["token"].as_str().unwrap());
    let viewer = page.follow(&run);
    api.reaches(&run, "waiting").await;
    let cast = world.cast(&api, &run).await;
    assert_eq!(Path::new(&cast.runner.arguments()[0]), program, "the shop is its own Runner");
    assert_eq!(api.get("/openapi.json").await.expect(200)["servers"][0]["url"], "/agents");
    let console = api.get("/console/").await.expect(200);
    assert_eq!(api.get("").await.expect(200), console, "the prefix leads to the console");
    assert_eq!(first.get("/v1/runs").await.status, 404, "nothing is outside the prefix");

    let (second, api) = open(&world, &program).await;
    first.kill().await;
    answer(&api, &run).await;
    viewer.reads(r#"{"cents":500}"#).await;

    let (_third, api) = open(&world, &program).await;
    second.end(SIGTERM).await;
    assert_eq!(world.cast(&api, &run).await, cast);
    answer(&api, &run).await;
    let seen = viewer.ended().await;
    let refused = r#"error: {"error":"The call is not allowed: That is over the order's limit."}"#;
    assert_eq!(seen.text, format!(r#"{}{{"cents":500}}{refused}"#, words(3)));
    assert_eq!(seen.named("end")[0]["status"], "succeeded");
    assert_eq!(fs::read_dir(world.directory("till")).unwrap().count(), 1);
}

/// Such a Runner starts its helpers, the MCP server among them, from its own executable too.
#[tokio::test]
#[ignore = "needs the example and the peers, which tests/run provides"]
async fn an_applications_executable_is_the_runner_of_a_real_agent() {
    let world = World::new().await;
    let Some((program, ())) = program().zip(Real::Codex.configure(&world)) else { return };
    let as_runner =
        |serve: &mut Command| _ = serve.arg("--").arg(&program).arg("--holdover-runner");
    let serve = async || world.serve_with(as_runner).await;
    journey(&world, serve, async |server: Server| server.kill().await).await;
}
