//! A shop whose clerk is an agent. `docs/embedding.md` says how to run it.
//!
//! It has no login, and takes the customer's word for who they are.

mod till;

use std::env;
use std::net::TcpListener;
use std::time::Duration;

use actix_web::web::{self, Data, Html, Json};
use actix_web::{App, HttpServer};
use holdover::{Action, BoxError, Holdover, NewRun, Problem, Runner, Verdict, ViewToken};
use serde::Deserialize;
use serde_json::json;

use self::till::Till;

const CUSTOMERS: [&str; 2] = ["acme", "globex"];

#[actix_web::main]
async fn main() -> Result<(), BoxError> {
    let runner = Runner::this_program()?;
    let till = Till::open(env::var("SHOP_TILL").unwrap_or("target/till".into()))?;
    let listener = TcpListener::bind(env::var("SHOP_LISTEN").unwrap_or("127.0.0.1:8080".into()))?;
    let holdover = Holdover::builder(runner)
        .prefix("/agents")
        .config(include_str!("holdover.toml"))
        .tool(till.charge_tool())
        .authorize(authorize)
        .start(listener.local_addr()?)
        .await?;
    println!("The shop is at http://{}", listener.local_addr()?);

    let shutdown = holdover.shutdown_on_signal()?;
    let app = move || {
        App::new()
            .app_data(Data::new(holdover.clone()))
            .route("/", web::get().to(async || Html::new(include_str!("page.html"))))
            .route("/orders", web::post().to(order))
            .service(holdover.routes())
    };
    Ok(HttpServer::new(app).shutdown_signal(shutdown).listen(listener)?.run().await?)
}

async fn authorize(action: Action) -> Result<Verdict, BoxError> {
    Ok(match action {
        Action::Start(run) if !CUSTOMERS.contains(&run.company.as_str()) => {
            Verdict::Deny("That customer has no account.".into())
        }
        Action::Call(call) if call.input["cents"].as_u64() > call.metadata["limit"].as_u64() => {
            Verdict::Deny("That is over the order's limit.".into())
        }
        _ => Verdict::Allow,
    })
}

#[derive(Deserialize)]
struct Order {
    customer: String,
    wish: String,
}

/// Starts the clerk, and lets the customer's page watch it.
async fn order(holdover: Data<Holdover>, order: Json<Order>) -> Result<Json<ViewToken>, Problem> {
    let run = NewRun::new("clerk", &order.wish).company(&order.customer);
    let run = holdover.start_run(run.metadata(json!({ "limit": 10_000 }))).await?;
    Ok(Json(holdover.view_token(run.id, Duration::from_secs(3600)).await?))
}
