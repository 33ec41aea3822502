//! The HTTP server: actix-web's own, but with TLS of ours, and sockets that a handler can take.
//!
//! actix keeps about 50 KiB of buffers for each connection, which is half of all that a run costs.
//! So a Runner's socket leaves it as soon as the upgrade is agreed.

use std::cell::RefCell;
use std::io;
use std::net::TcpListener;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use actix_http::HttpService;
use actix_http::error::DispatchError;
use actix_service::{IntoServiceFactory, ServiceFactoryExt, fn_service, map_config};
use actix_web::dev::{AppConfig, Server};
use actix_web::web::ServiceConfig;
use actix_web::{App, HttpRequest, HttpResponse};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

pub use crate::listener::bind;
pub use crate::tls::Tls;
use crate::tls::Transport;

/// How long a new connection is kept from actix, if it says nothing.
const FIRST_BYTES_TIMEOUT: Duration = Duration::from_secs(1);
/// How long actix then waits for a request's head, before it answers 408.
const HEAD_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves `routes`. Connections that are kept alive are closed once `closing` is cancelled.
pub fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    closing: CancellationToken,
    routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static,
) -> io::Result<Server> {
    let service = move || {
        let app = App::new().configure(&routes).into_factory();
        let app =
            map_config(app.map_err(|error| error.error_response()), |()| AppConfig::default());
        let (closing, tls) = (closing.clone(), tls.clone());
        let http = HttpService::build()
            .graceful_shutdown_signal(move || after_first_read(closing.clone()))
            .client_request_timeout(HEAD_TIMEOUT)
            .client_disconnect_timeout(Duration::from_secs(1))
            // Otherwise a viewer that has left is noticed only by a write.
            .h1_allow_half_closed(false)
            .on_connect_ext(|socket: &Lent, data| drop(data.insert(socket.clone())))
            .h1(app);
        let accept = move |socket: TcpStream| {
            let tls = tls.clone();
            async move {
                socket.set_nodelay(true)?;
                let peer = socket.peer_addr()?;
                let mut socket = match tls {
                    Some(tls) => tls.accept(socket, peer).await?,
                    None => Transport::Left(socket),
                };
                let _ = tokio::time::timeout(FIRST_BYTES_TIMEOUT, first_bytes(&mut socket)).await;
                Ok::<_, DispatchError>((Lent(Rc::new(RefCell::new(Some(socket)))), Some(peer)))
            }
        };
        fn_service(accept).and_then(http)
    };
    let server = Server::build().disable_signals().shutdown_timeout(5);
    Ok(server.listen("holdover", listener, service)?.run())
}

/// actix looks at the shutdown signal and at its timers before it reads. On a socket that has
/// nothing to read yet, a server that is exiting would hang up on a request that is on its way, and
/// one that was frozen would answer it with 408.
async fn first_bytes(socket: &mut Transport) -> io::Result<()> {
    match socket {
        Transport::Left(plain) => plain.peek(&mut [0]).await.map(drop),
        Transport::Right(tls) => tls.fill_buf().await.map(drop),
    }
}

/// Ends with `closing`, but not on the first poll, in which actix reads those first bytes.
async fn after_first_read(closing: CancellationToken) {
    tokio::task::yield_now().await;
    closing.cancelled().await;
}

/// Takes the request's socket away from the server, and sends the head of `upgrade` on it. A client
/// says nothing more until it has that. `None` if the server is a host application's.
pub(crate) async fn take_upgraded(
    request: &HttpRequest,
    upgrade: &HttpResponse,
) -> Option<io::Result<Transport>> {
    let mut socket = request.conn_data::<Lent>()?.0.take()?;
    let send = async move {
        let mut head = b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\n".to_vec();
        for (name, value) in upgrade.headers() {
            head.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        head.extend(b"\r\n");
        socket.write_all(&head).await?;
        socket.flush().await?;
        Ok(socket)
    };
    Some(send.await)
}

/// A socket that actix has the use of until it is taken. After that a write fails, which ends the
/// connection for actix.
#[derive(Clone)]
struct Lent(Rc<RefCell<Option<Transport>>>);

impl Lent {
    fn with<T>(
        &self,
        act: impl FnOnce(Pin<&mut Transport>) -> Poll<io::Result<T>>,
    ) -> Option<Poll<io::Result<T>>> {
        self.0.borrow_mut().as_mut().map(|socket| act(Pin::new(socket)))
    }
}

impl AsyncRead for Lent {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        // An end of file would make actix drop the handler that has taken it.
        self.with(|socket| socket.poll_read(cx, buffer)).unwrap_or(Poll::Pending)
    }
}

impl AsyncWrite for Lent {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let taken = || Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        self.with(|socket| socket.poll_write(cx, bytes)).unwrap_or_else(taken)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.with(|socket| socket.poll_flush(cx)).unwrap_or(Poll::Ready(Ok(())))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.with(|socket| socket.poll_shutdown(cx)).unwrap_or(Poll::Ready(Ok(())))
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use tokio::io::AsyncReadExt;

    use super::*;

    #[actix_web::test]
    async fn a_server_that_is_closing_answers_a_request_that_it_has_not_begun_to_read() {
        let (listener, closing) = (bind("127.0.0.1:0").unwrap(), CancellationToken::new());
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        client.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.unwrap();
        closing.cancel();
        let server = serve(listener, None, closing, |_| {}).unwrap();
        let handle = server.handle();
        actix::spawn(server);

        let mut reply = String::new();
        let read = client.read_to_string(&mut reply).await;
        handle.stop(false).await;
        assert!(reply.starts_with("HTTP/1.1 404"), "{read:?} {reply}");
    }

    /// actix counts its timeout from a cached time, which is stale just after a thaw.
    #[actix_web::test]
    async fn a_server_that_was_frozen_answers_a_request_that_arrived_meanwhile() {
        let (listener, frozen) = (bind("127.0.0.1:0").unwrap(), CancellationToken::new());
        let (address, freezing) = (listener.local_addr().unwrap(), frozen.clone());
        let freeze = move || {
            freezing.cancel();
            thread::sleep(HEAD_TIMEOUT + Duration::from_secs(1));
            HttpResponse::Ok()
        };
        let server = serve(listener, None, CancellationToken::new(), move |routes| {
            routes.route("/freeze", actix_web::web::to(freeze.clone()));
        });
        let server = server.unwrap();
        let handle = server.handle();
        actix::spawn(server);
        let send = async |path| {
            let mut client = TcpStream::connect(address).await.unwrap();
            let request = format!("GET {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
            client.write_all(request.as_bytes()).await.unwrap();
            client
        };
        let _cause = send("/freeze").await;
        frozen.cancelled().await;

        // The workers take connections in turn, so one of these goes to the frozen one.
        let workers = thread::available_parallelism().unwrap().get();
        for mut client in futures::future::join_all((0..workers).map(|_| send("/"))).await {
            let mut reply = String::new();
            let read = client.read_to_string(&mut reply).await;
            assert!(reply.starts_with("HTTP/1.1 404"), "{read:?} {reply}");
        }
        handle.stop(false).await;
    }
}
