//! Server processes, each with a relay on both of its ways to the world.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use anyhow::{Context, Result};
use tokio::net::TcpStream;
use url::Url;

use super::database_relay::DatabaseRelay;
use super::disk::ServerDisk;
use super::relay::{Port, Wire};
use super::traffic::Traffic;
use crate::live::cluster::Cluster;
use crate::server::ServerProcess;

pub struct Node {
    pub process: ServerProcess,
    pub database: Rc<DatabaseRelay>,
    pub sockets: Rc<SocketRelay>,
    _ports: [Port; 2],
}

/// The way in to one server, for Runners and peers.
#[derive(Default)]
pub struct SocketRelay {
    pub wire: Wire,
    traffic: Rc<Traffic>,
    /// `None` until the server listens.
    server: Cell<Option<SocketAddr>>,
}

impl SocketRelay {
    async fn serve(self: Rc<Self>, client: TcpStream) -> io::Result<()> {
        let server = self.server.get().ok_or(io::ErrorKind::ConnectionRefused)?;
        self.wire.carry(client, server, &*self.traffic).await
    }
}

/// Starts nodes, and balances Runners over them. It has no health check: a frozen one gets its share.
pub struct Network<'a> {
    pub cluster: &'a Cluster<'a>,
    pub disk: &'a ServerDisk,
    pub traffic: Rc<Traffic>,
    rotation: Rc<RefCell<VecDeque<Rc<SocketRelay>>>>,
    public: Port,
}

impl<'a> Network<'a> {
    pub async fn new(cluster: &'a Cluster<'a>, disk: &'a ServerDisk) -> Result<Self> {
        let rotation = Rc::<RefCell<VecDeque<Rc<SocketRelay>>>>::default();
        let relays = rotation.clone();
        let public = Port::open(move |client| {
            let mut relays = relays.borrow_mut();
            let next = relays.pop_front().inspect(|relay| relays.push_back(relay.clone()));
            next.unwrap_or_default().serve(client)
        });
        Ok(Self { cluster, disk, traffic: Rc::default(), rotation, public: public.await? })
    }

    pub async fn add_node(&self) -> Result<Node> {
        let mut url = Url::parse(&self.cluster.database.url)?;
        let postgres =
            SocketAddr::from((Ipv4Addr::LOCALHOST, url.port().context("Postgres has no port")?));
        let database = Rc::new(DatabaseRelay::new(postgres, self.traffic.clone()));
        let sockets = Rc::new(SocketRelay { traffic: self.traffic.clone(), ..Default::default() });
        let (to_postgres, to_server) = (database.clone(), sockets.clone());
        let database_port = Port::open(move |client| to_postgres.clone().serve(client)).await?;
        let advertised = Port::open(move |client| to_server.clone().serve(client)).await?;
        url.set_port(Some(database_port.address.port())).ok().context("Postgres has no host")?;
        url.set_query(Some("sslmode=disable"));

        let starting = self.cluster.start_server_with(|server| {
            self.disk.give_to(server);
            server.env("HOLDOVER_DATABASE_URL", url.as_str());
            server.env("HOLDOVER_PUBLIC_URL", format!("http://{}", self.public.address));
            server.env("HOLDOVER_ADVERTISE_URL", format!("http://{}", advertised.address));
        });
        let process = starting.await?;
        sockets.server.set(Some(process.address));
        self.rotation.borrow_mut().push_back(sockets.clone());
        self.cluster.api.balancer.add(&process);
        Ok(Node { process, database, sockets, _ports: [database_port, advertised] })
    }

    /// Sends it nothing more. Its port may soon be another's.
    pub fn remove(&self, node: &Node) {
        self.rotation.borrow_mut().retain(|relay| !Rc::ptr_eq(relay, &node.sockets));
        self.cluster.api.balancer.remove(&node.process);
    }
}
