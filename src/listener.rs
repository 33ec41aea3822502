//! The listening socket, and the addresses at which others can reach it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs};

use socket2::{Domain, Socket, Type};
use url::Url;

/// Every Runner of a server that has died dials at the same moment.
const BACKLOG: i32 = 4096;

/// Takes `host:port`.
pub fn bind(listen: &str) -> io::Result<TcpListener> {
    let address = listen.to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    match bind_to(address) {
        // "All interfaces" has to work on a machine without IPv6 too.
        Err(error) if address.ip().is_unspecified() && error.kind() != io::ErrorKind::AddrInUse => {
            bind_to((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        bound => bound,
    }
}

fn bind_to(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

/// Where a process on this machine reaches the listener.
pub(crate) fn local_url(address: SocketAddr) -> Url {
    url(address, || None)
}

/// Where another machine is most likely to reach the listener.
pub(crate) fn network_url(address: SocketAddr) -> Url {
    url(address, || {
        let addresses = nix::ifaddrs::getifaddrs().ok()?.filter_map(|interface| {
            let found = interface.address?;
            let v4 = found.as_sockaddr_in().map(|v4| v4.ip()).filter(|ip| !ip.is_link_local());
            let v6 = found.as_sockaddr_in6().map(|v6| v6.ip());
            let v6 = v6.filter(|ip| address.is_ipv6() && !ip.is_unicast_link_local());
            v4.map(IpAddr::V4).or(v6.map(IpAddr::V6))
        });
        addresses.filter(|ip| !ip.is_loopback()).min_by_key(IpAddr::is_ipv6)
    })
}

/// The same, for a listener that terminates TLS.
pub(crate) fn secure_url(address: SocketAddr) -> Url {
    let mut url = network_url(address);
    // The port is set again because a URL leaves out its scheme's own. Neither can fail for `http`.
    let _ = url.set_scheme("https").and(url.set_port(Some(address.port())));
    url
}

fn url(mut address: SocketAddr, for_all_interfaces: impl FnOnce() -> Option<IpAddr>) -> Url {
    if address.ip().is_unspecified() {
        address.set_ip(for_all_interfaces().unwrap_or(Ipv4Addr::LOCALHOST.into()));
    }
    // Built again, because a URL cannot hold an IPv6 scope.
    let address = SocketAddr::new(address.ip(), address.port());
    format!("http://{address}").parse().expect("a socket address is a valid authority")
}
