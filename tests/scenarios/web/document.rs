//! `/openapi.json` against the server that gives it.

use std::collections::BTreeSet;

use reqwest::Method;

use crate::harness::api::Reply;
use crate::harness::{AGENT, Api, Run, Value, World, json};

const NO_ID: &str = "00000000-0000-4000-8000-000000000000";

struct Document(Value);

struct Operation<'a> {
    method: Method,
    path: &'a str,
    described: &'a Value,
}

impl Document {
    fn operations(&self) -> impl Iterator<Item = Operation<'_>> {
        self.0["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
            item.as_object().unwrap().iter().map(move |(method, described)| Operation {
                method: method.to_uppercase().parse().unwrap(),
                path,
                described,
            })
        })
    }

    /// Sends the request, and checks that the document allows the reply.
    async fn send(&self, api: &Api, operation: &Operation<'_>, path: &str, body: &Value) -> Reply {
        let request = api.request(operation.method.clone(), path);
        let reply = Reply::of(if body.is_null() { request } else { request.json(body) }).await;
        let what = format!("{} {path} gave {} {}", operation.method, reply.status, reply.body);
        let response = &operation.described["responses"][reply.status.to_string()];
        assert!(response.is_object(), "undocumented status: {what}");
        if let Some(code) = reply.body["code"].as_str() {
            let listed = response["description"].as_str().unwrap().contains(&format!("`{code}`"));
            assert!(listed, "undocumented code: {what}");
        }
        let Some(content) = response.get("content") else {
            assert_eq!(reply.body, "", "undocumented body: {what}");
            return reply;
        };
        let media_type = reply.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
        let content = content.get(media_type).unwrap_or_else(|| panic!("{media_type}: {what}"));
        if media_type != "text/event-stream" {
            self.check(&content["schema"], &reply.body, &what);
        }
        reply
    }

    fn check(&self, schema: &Value, value: &Value, what: &str) {
        let schema = json!({ "allOf": [schema], "components": self.0["components"] });
        let validator = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        if let Err(error) = validator.validate(value) {
            panic!("{error} at {}: {what}", error.instance_path());
        }
    }
}

impl Operation<'_> {
    fn id(&self) -> &str {
        self.described["operationId"].as_str().unwrap()
    }

    fn path_for(&self, run: &str, id: &str) -> String {
        let filled = [
            ("{run}", run),
            ("{id}", id),
            ("{server}", id),
            ("{company}", "acme"),
            ("{name}", "KEY"),
        ];
        filled
            .iter()
            .fold(self.path.into(), |path: String, (name, value)| path.replace(name, value))
    }

    fn takes(&self, scheme: &str) -> bool {
        let schemes = self.described["security"].as_array().unwrap();
        schemes.is_empty() || schemes.iter().any(|it| it.get(scheme).is_some())
    }
}

async fn each_route_takes_the_tokens_that_it_says(document: &Document, api: &Api, run: &Run) {
    let callers = [
        ("nobody", api.with_token("")),
        ("view", api.with_token(&api.view_token(run, json!({})).await)),
        ("company", api.as_company("acme", "write").await),
        ("operator", api.clone()),
    ];
    let mut ids = BTreeSet::new();
    for operation in document.operations() {
        assert!(ids.insert(operation.id().to_owned()), "two are named {}", operation.id());
        assert_ne!(operation.described["summary"], "", "{}", operation.id());
        let query = match operation.id() {
            "relayRun" => "?after=0.0&live=false",
            "importRun" => "?agent=agent",
            "dropDeliveries" => "?webhook=app",
            _ => "",
        };
        let path = operation.path_for(&run.to_string(), NO_ID) + query;
        for (scheme, caller) in &callers {
            let reply = document.send(caller, &operation, &path, &Value::Null).await;
            let what = format!("{} as {scheme}: {}", operation.id(), reply.body);
            assert_eq!(!matches!(reply.status, 401 | 403), operation.takes(scheme), "{what}");
            assert_ne!(reply.body["detail"], "There is no such route.", "{what}");
        }
        let other = Reply::of(api.request(Method::PATCH, &path)).await;
        assert!(other.headers["allow"].to_str().unwrap().contains(operation.method.as_str()));
        other.expect_problem(405, "method_not_allowed");
    }
}

#[tokio::test]
async fn the_document_describes_the_routes_their_tokens_and_their_replies() {
    let world = World::new().await;
    let server = world.serve().await;
    let document = Document(server.with_token("").get("/openapi.json").await.expect(200));
    let call = async |id: &str, [run, other]: [&str; 2], body: Value, status| {
        let operation = document.operations().find(|it| it.id() == id).unwrap();
        let path = operation.path_for(run, other);
        document.send(&server, &operation, &path, &body).await.expect(status)
    };
    let none = ["", ""];

    // A run in each state that has fields of its own.
    world.tools.refuse_next(500);
    let prompt = "say 2; ask; tool charge; usage 5 7 0.5; finish";
    let body = json!({ "agent": AGENT, "prompt": prompt, "company": "acme", "criteria": ["a"] });
    let run = Run(call("startRun", none, body, 201).await);
    let id = run.to_string();
    server.reaches(&run, "waiting").await;
    let open = call("listDecisions", none, Value::Null, 200).await;
    let of_run = [id.as_str(), open["decisions"][0]["id"].as_str().unwrap()];
    call("steerRun", of_run, json!({ "text": "Hurry." }), 202).await;
    let answer = json!({ "answers": { "color": { "options": ["option-1"] } } });
    call("answerDecision", of_run, answer, 200).await;
    server.reaches(&run, "held").await;
    assert!(call("getRun", of_run, Value::Null, 200).await["hold"].is_object());
    call("resolveRun", of_run, json!({ "action": "happened", "result": 1 }), 202).await;
    crate::harness::until("the run to succeed", async || {
        call("waitForRun", of_run, Value::Null, 200).await["status"] == "succeeded"
    })
    .await;
    for (name, data) in server.follow(&run).ended().await.events {
        let schema = json!({ "$ref": format!("#/components/schemas/Event.{name}") });
        document.check(&schema, &data, &name);
    }
    let stopped = server.start("sleep 600000").await.to_string();
    call("stopRun", [&stopped, ""], json!({ "reason": "Enough." }), 202).await;

    // Something in each list.
    call("createToken", none, json!({ "company": "acme", "access": "read" }), 201).await;
    call("pause", none, json!({ "company": "other" }), 204).await;
    call("setBudget", none, json!({ "max_duration": "1h", "max_cost_usd": 9 }), 200).await;
    call("setSecret", none, json!({ "value": "s" }), 204).await;
    call("getDecision", of_run, Value::Null, 200).await;

    each_route_takes_the_tokens_that_it_says(&document, &server, &run).await;
}
