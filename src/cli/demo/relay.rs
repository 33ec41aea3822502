//! The plainest load balancer: each connection goes to the next server that accepts it.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const MAX_CONNECTIONS: usize = 64;

pub async fn relay(listener: TcpListener, mut servers: Vec<SocketAddr>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(forward(client, servers.clone()));
            servers.rotate_left(1);
        }
    }
}

async fn forward(mut client: TcpStream, servers: Vec<SocketAddr>) -> std::io::Result<()> {
    // Given several addresses, this takes the first that accepts.
    let mut server = TcpStream::connect(&servers[..]).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}
