//! Text that Postgres, UTF-8 or a JSON parser could trip over, wherever text comes in.

use actix_web::web::post;

use super::*;
use crate::agents::fake::with_the_fake;
use crate::harness::tools::Tools;
use crate::harness::web::Web;

const AWKWARD: &str = "a\0b \u{202e}שלום مرحبا 你好 नमस्ते 👩\u{200d}🚀 e\u{301} \u{feff}\u{ffff}\u{10ffff} \\u0000 \x1b[2J";

with_the_fake!(an_agent_is_heard_and_answered_whatever_its_json_holds);

#[tokio::test]
async fn any_text_comes_back_whole_from_every_field_after_a_takeover() {
    let world = World::new().await;
    let first = world.serve().await;
    let (quoted, input) = (json!(AWKWARD), json!({ AWKWARD: AWKWARD }));
    let script = format!("tool charge {input}; ask; echo; steered; finish {quoted}");
    let fields =
        json!({ "company": "شركة", "task": "任务 🚀", "criteria": [AWKWARD], "metadata": input });
    let run = first.start_with(&script, fields).await;
    let decision = format!("/v1/decisions/{}", decision_id(&first, &run).await);
    let steer = format!("/v1/runs/{run}/steer");
    first.post(&steer, json!({ "text": AWKWARD })).await.expect(202);
    first.kill().await;

    let second = world.serve().await;
    for (path, body) in [
        (&steer, r#"{"text":"\ud83d"}"#),
        (&decision, r#"{"answers":{"color":{"text":"\ude80"}}}"#),
    ] {
        let reply = Reply::of(second.request(Method::POST, path).body(body)).await;
        assert!(reply.expect_problem(400, "invalid_request").contains("text: "));
    }
    second
        .post(&decision, json!({ "answers": { "color": { "text": AWKWARD } } }))
        .await
        .expect(200);
    let run = second.succeeded(&run).await;

    assert_eq!((&run["result"]["summary"], &run["metadata"]), (&quoted, &input));
    assert_eq!(world.tools.effects_of(&run), std::slice::from_ref(&input));
    assert_eq!(second.attempts(&run).await[0]["result"], Tools::result(&input));
    let said = second.said(&run).await;
    assert_eq!(said[0].parse::<Value>().unwrap()["customText"], quoted);
    assert_eq!(said[1..], [AWKWARD]);
    let failed = second.reaches(&second.start(&format!("fail {quoted}")).await, "failed").await;
    assert!(text(&failed["error"]["message"]).contains(AWKWARD));
}

#[tokio::test]
async fn a_tools_result_with_half_a_character_is_still_json() {
    let cut = async || {
        b"{\"half\":\"a\\ud83d\",\"bytes\":\"b\xf0\x9f\",\"whole\":\"\\ud83d\\ude80\"}".to_vec()
    };
    let tool = Web::serve(move |routes| _ = routes.route("/", post().to(cut)));
    let world = World::new().await;
    world.configure(&format!("tools.lookup.url = '{}'", tool.url));
    let server = world.serve().await;

    let run = server.succeeded(&server.start("tool lookup").await).await;
    let mended = json!({ "half": "a\u{fffd}", "bytes": "b\u{fffd}", "whole": "🚀" });
    assert_eq!(server.attempts(&run).await[0]["result"], mended);
}

async fn an_agent_is_heard_and_answered_whatever_its_json_holds(world: World) {
    let server = world.serve().await;
    let script = format!(
        r#"update {{"sessionUpdate":"agent_message_chunk","content":{{"type":"text","text":"a\ud83d\u0000"}}}};
           tool charge {{"half":"\ude80"}}; tool charge {{"deep":{}}}; reply {{"_meta":{{"half":"\ud83d"}}}}"#,
        nested(500)
    );
    let run = server.succeeded(&server.start(&script).await).await;

    let (said, input) = (server.said(&run).await, json!({ "half": "\u{fffd}" }));
    assert_eq!(said[..2], ["a\u{fffd}\0".into(), Tools::result(&input).to_string()]);
    assert!(said[2].contains("too deeply nested"), "{}", said[2]);
    assert_eq!(world.tools.effects_of(&run), [input]);
}
