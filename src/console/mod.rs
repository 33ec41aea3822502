//! The console: static pages that use the API, and the login that lets them.
//!
//! Every address in it is relative, so it works under any path prefix, even one that a proxy strips.

mod session;

use actix_web::HttpResponse;
use actix_web::http::header;
use actix_web::web::{self, Path, Redirect, ServiceConfig};

pub(crate) use self::session::session_token;
use crate::api::{Problem, Reply};

/// Nothing comes from elsewhere, no string can become markup or code, and no page can frame this.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// The module for apps' own pages, which any of them may load.
const PUBLIC_MODULE: &str = "follow.js";

macro_rules! assets {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),+]
    };
}

const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "base.css",
    "conversation.js",
    "decisions.js",
    "dom.js",
    "follow.js",
    "format.js",
    "icon.svg",
    "index.html",
    "inspector.js",
    "main.js",
    "pages.css",
    "panels.js",
    "reason.js",
    "run.js",
    "runs.js",
    "servers.js",
    "timeline.js",
    "widgets.js",
];

pub(crate) fn routes(app: &mut ServiceConfig) {
    let to_console = || web::get().to(async || Redirect::to("console/"));
    app.route("/", to_console())
        .route("/console", to_console())
        .route("/console/", web::get().to(async || asset("index.html")))
        .route("/console/{name}", web::get().to(async |name: Path<String>| asset(&name)))
        // Beside the API's paths, because a cookie is sent to what is beside the path that set it.
        .service(web::resource("/console-session").post(session::open).delete(session::close));
}

fn asset(name: &str) -> Reply {
    let found = ASSETS.iter().find(|(other, _)| *other == name);
    let (_, text) = found.ok_or_else(|| Problem::not_found("file"))?;
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let mut response = HttpResponse::Ok();
    if name == PUBLIC_MODULE {
        response.insert_header((header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"));
    }
    Ok(response
        .content_type(content_type)
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .body(*text))
}
