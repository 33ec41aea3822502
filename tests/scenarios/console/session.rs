//! What of the login a browser does not show.

use reqwest::Method;
use reqwest::header::HeaderValue;

use crate::harness::api::Reply;
use crate::harness::*;

struct Session {
    set_cookie: String,
    proof: String,
}

impl Session {
    async fn open(server: &Server, origin: &str) -> Self {
        let request = server.request(Method::POST, "/console-session").header("origin", origin);
        let reply = Reply::of(request).await;
        let set_cookie = reply.headers["set-cookie"].to_str().unwrap().to_owned();
        Self { set_cookie, proof: reply.expect(200)["proof"].as_str().unwrap().to_owned() }
    }

    fn cookie(&self) -> &str {
        self.set_cookie.split(';').next().unwrap()
    }
}

async fn status(server: &Server, cookie: &str, proof: &str) -> u16 {
    let request = server.with_token("").request(Method::GET, "/v1/admin/servers");
    let cookie = HeaderValue::from_bytes(cookie.as_bytes()).unwrap();
    Reply::of(request.header("cookie", cookie).header("holdover-console", proof)).await.status
}

#[tokio::test]
async fn a_session_needs_both_its_halves_and_a_token_that_still_holds() {
    let world = World::new().await;
    let (first, second) = (world.serve().await, world.serve().await);
    let plain = Session::open(&first, "http://localhost:7420").await;
    let secure = Session::open(&first, "https://holdover.example").await;
    assert!(secure.set_cookie.ends_with("; Secure") && !plain.set_cookie.contains("Secure"));

    let both = format!("naïve=1; {}; {}", secure.cookie(), plain.cookie());
    assert_eq!(status(&second, &both, &plain.proof).await, 200);
    assert_eq!(status(&second, plain.cookie(), &secure.proof).await, 401);
    assert_eq!(status(&second, plain.cookie(), "").await, 401);
    assert_eq!(status(&second, "", &plain.proof).await, 401);
    assert_eq!(status(&second, &format!("{}00", plain.cookie()), &plain.proof).await, 401);

    let changed = world.serve_with(|serve| _ = serve.env("HOLDOVER_TOKEN", "another")).await;
    assert_eq!(status(&changed, plain.cookie(), &plain.proof).await, 401);
}
