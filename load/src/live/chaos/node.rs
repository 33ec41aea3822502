//! A server process, with a relay on each of its ways to the world.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use anyhow::{Context, Result};
use url::Url;

use super::relay::{Door, Port};
use super::uplink::Uplink;
use crate::live::cluster::Cluster;
use crate::server::ServerProcess;

pub struct Node {
    pub process: ServerProcess,
    pub uplink: Rc<Uplink>,
    pub door: Rc<Door>,
    _ports: [Port; 2],
}

/// Starts nodes, and balances Runners over them. It has no health check: a frozen one gets its share.
pub struct Network<'a> {
    pub cluster: &'a Cluster<'a>,
    /// The most database connections that any one server has had open.
    pub peak_connections: Rc<Cell<usize>>,
    rotation: Rc<RefCell<VecDeque<Rc<Door>>>>,
    public: Port,
}

impl<'a> Network<'a> {
    pub async fn new(cluster: &'a Cluster<'a>) -> Result<Self> {
        let rotation = Rc::<RefCell<VecDeque<Rc<Door>>>>::default();
        let doors = rotation.clone();
        let public = Port::open(move |client| {
            let mut doors = doors.borrow_mut();
            let next = doors.pop_front().inspect(|door| doors.push_back(door.clone()));
            next.unwrap_or_default().admit(client)
        });
        Ok(Self { cluster, peak_connections: Rc::default(), rotation, public: public.await? })
    }

    pub async fn add_node(&self) -> Result<Node> {
        let mut url = Url::parse(&self.cluster.database.url)?;
        let postgres =
            SocketAddr::from((Ipv4Addr::LOCALHOST, url.port().context("Postgres has no port")?));
        let uplink = Rc::new(Uplink::new(postgres, self.peak_connections.clone()));
        let door = Rc::<Door>::default();
        let (to_postgres, to_server) = (uplink.clone(), door.clone());
        let database = Port::open(move |client| to_postgres.clone().serve(client)).await?;
        let advertised = Port::open(move |client| to_server.clone().admit(client)).await?;
        url.set_port(Some(database.address.port())).ok().context("Postgres has no host")?;
        url.set_query(Some("sslmode=disable"));

        let variables = [
            ("HOLDOVER_DATABASE_URL", url.into()),
            ("HOLDOVER_PUBLIC_URL", format!("http://{}", self.public.address)),
            ("HOLDOVER_ADVERTISE_URL", format!("http://{}", advertised.address)),
        ];
        let process = self.cluster.start_server_with(&variables).await?;
        door.server.set(Some(process.address));
        self.rotation.borrow_mut().push_back(door.clone());
        self.cluster.api.balancer.add(&process);
        Ok(Node { process, uplink, door, _ports: [database, advertised] })
    }

    /// Sends it nothing more. Its port may soon be another's.
    pub fn remove(&self, node: &Node) {
        self.rotation.borrow_mut().retain(|door| !Rc::ptr_eq(door, &node.door));
        self.cluster.api.balancer.remove(&node.process);
    }
}
