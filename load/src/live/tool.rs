//! Tools on a loopback port, which answer at once.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// The length of the `text` tool's result, as JSON.
pub const TEXT_BYTES: usize = 5000;

type Calls = Mutex<Vec<Instant>>;

/// An HTTP server on a free loopback port.
pub struct Endpoint {
    pub url: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Endpoint {
    pub fn start(
        routes: impl Fn(&mut web::ServiceConfig) + Clone + Send + 'static,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let url = format!("http://{}", listener.local_addr()?);
        let app = move || App::new().configure(&routes);
        let server = HttpServer::new(app).workers(1).disable_signals().listen(listener)?.run();
        Ok(Self { url, _server: AbortOnDropHandle::new(tokio::spawn(server)) })
    }

    /// The table of the tool at `/{name}`, with one further `setting`.
    pub fn tool(&self, name: &str, setting: &str) -> String {
        let url = &self.url;
        format!("[tools.{name}]\nurl = '{url}/{name}'\ndescription = 'For load.'\n{setting}\n")
    }
}

pub struct Tool {
    endpoint: Endpoint,
    calls: Arc<Calls>,
}

impl Tool {
    /// As an agent's `tools`. `guarded` needs approval, and `broken` has an unknown outcome.
    pub const NAMES: &str = "['noop', 'text', 'guarded', 'broken']\n";

    pub fn start() -> Result<Self> {
        let calls = Arc::<Calls>::default();
        let noted = web::Data::from(calls.clone());
        let endpoint = Endpoint::start(move |routes| {
            routes.app_data(noted.clone()).default_service(web::to(answer));
        })?;
        Ok(Self { endpoint, calls })
    }

    pub fn config(&self) -> String {
        let tool = |name| self.endpoint.tool(name, &format!("approval = {}", name == "guarded"));
        ["noop", "text", "guarded", "broken"].map(tool).concat()
    }

    /// When each call came, since this was last asked.
    pub fn take_calls(&self) -> Vec<Instant> {
        std::mem::take(&mut self.calls.lock())
    }
}

async fn answer(calls: web::Data<Calls>, request: HttpRequest, _body: web::Bytes) -> HttpResponse {
    calls.lock().push(Instant::now());
    match request.path() {
        "/broken" => HttpResponse::InternalServerError().finish(),
        "/text" => HttpResponse::Ok().json("x".repeat(TEXT_BYTES - 2)),
        _ => HttpResponse::Ok().json(json!({})),
    }
}
