//! The HTTP server: actix-web's own, but for how its sockets are read.
//!
//! actix reads all that a socket has before it passes any on, and never shrinks the buffer. A
//! Runner's replay would so leave its connection with up to 256 KiB for good.

use std::io;
use std::net::TcpListener;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use actix_http::HttpService;
use actix_http::error::DispatchError;
use actix_service::{IntoServiceFactory, ServiceFactoryExt, fn_service, map_config};
use actix_web::dev::{AppConfig, Server};
use actix_web::{App, web};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::api::{self, Api};

/// actix makes its buffer larger when it has less room than this.
const GROWS_BELOW: usize = 1024;

pub(crate) fn serve(listener: TcpListener, api: web::Data<Api>) -> io::Result<Server> {
    let service = move || {
        let app = App::new().app_data(api.clone()).configure(api::routes).into_factory();
        let app =
            map_config(app.map_err(|error| error.error_response()), |()| AppConfig::default());
        let closing = api.closing.clone();
        let http = HttpService::build()
            .graceful_shutdown_signal(move || closing.clone().cancelled_owned())
            .client_disconnect_timeout(Duration::from_secs(1))
            // Otherwise a viewer that has left is noticed only by a write.
            .h1_allow_half_closed(false)
            .h1(app);
        let accept = async |socket: TcpStream| {
            socket.set_nodelay(true)?;
            let peer = socket.peer_addr().ok();
            Ok::<_, DispatchError>((Paced { socket, filled: false }, peer))
        };
        fn_service(accept).and_then(http)
    };
    let server = Server::build().disable_signals().shutdown_timeout(5);
    Ok(server.listen("holdover", listener, service)?.run())
}

/// A socket that yields after each read which nearly fills the reader's buffer.
struct Paced {
    socket: TcpStream,
    filled: bool,
}

impl AsyncRead for Paced {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.filled) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.filled = buffer.remaining() < GROWS_BELOW;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Paced {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
