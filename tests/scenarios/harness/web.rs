//! An HTTP server for a stand-in, on a loopback port of its own.

use actix_web::dev::ServerHandle;
use actix_web::web::{JsonConfig, ServiceConfig};
use actix_web::{App, HttpServer};

use super::BACKSTAGE;

pub struct Web {
    pub url: String,
    handle: ServerHandle,
}

impl Web {
    pub fn serve(routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static) -> Self {
        let limit = JsonConfig::default().limit(64 << 20);
        let app = move || App::new().app_data(limit.clone()).configure(routes.clone());
        let server = HttpServer::new(app).workers(1).disable_signals();
        // Closing an idle connection can race its reuse, and make a call's outcome unknown.
        let server = server.keep_alive(None).bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", server.addrs()[0]);
        let running = server.run();
        let handle = running.handle();
        BACKSTAGE.spawn(running);
        Self { url, handle }
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        BACKSTAGE.spawn(self.handle.stop(false));
    }
}
