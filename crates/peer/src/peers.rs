use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use zoneq_proto::catalog::Node;
use zoneq_proto::peer::{Greeting, Nothing};
use zoneq_secret::ClusterSecret;

use crate::dial::{DIAL_TIMEOUT, dial};
use crate::{Address, CLUSTER_HEADER, DialError, Handler, Link, TARGET_HEADER};

const FOUND_TIMEOUT: Duration = Duration::from_secs(10);

/// One process's links to the cluster's nodes. Each is made when first needed.
pub struct Peers {
    pub(crate) tls: TlsConnector,
    pub(crate) server_tls: ServerConfig,
    pub(crate) incarnation: u64,
    pub(crate) cluster: OnceLock<u64>,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) stop: CancellationToken,
    local: OnceLock<Node>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    addresses: HashMap<u64, Address>,
    links: HashMap<u64, Arc<Link>>,
}

impl Peers {
    pub fn new(secret: &ClusterSecret, stop: CancellationToken) -> Arc<Self> {
        let (server_tls, client_tls) = secret.peer_authority().mutual();
        Arc::new(Self {
            tls: Arc::new(client_tls).into(),
            server_tls,
            incarnation: rand::random(),
            cluster: OnceLock::new(),
            changes: watch::Sender::new(()),
            stop,
            local: OnceLock::new(),
            known: Mutex::default(),
        })
    }

    /// Makes this process a node. Calls to it then skip the network.
    pub fn host(&self, node: Node, handler: Weak<dyn Handler>) {
        self.known.lock().links.insert(node.id, Link::local(node.id, self.incarnation, handler));
        self.local.set(node).expect("a process is one node");
    }

    pub fn local_node(&self) -> Option<Node> {
        self.local.get().cloned()
    }

    /// Until this is called, only `hello` and `found` work.
    pub fn enter(&self, cluster: u64) {
        self.cluster.get_or_init(|| cluster);
    }

    /// Notes a node's address as the catalog has it.
    pub fn register(&self, node: &Node) {
        let address = node.address.parse().ok();
        let mut known = self.known.lock();
        known.links.get(&node.id).inspect(|link| link.register(address.clone()));
        known.addresses.extend(address.map(|address| (node.id, address)));
    }

    /// Notes a node's address as the node itself gives it.
    pub fn meet(self: &Arc<Self>, node: &Node) -> Arc<Link> {
        self.known.lock().addresses.extend(node.address.parse().map(|address| (node.id, address)));
        let link = self.link(node.id);
        link.announce(node.address.parse().ok());
        link
    }

    pub fn link(self: &Arc<Self>, node: u64) -> Arc<Link> {
        let Known { addresses, links } = &mut *self.known.lock();
        let connect = || Link::remote(node, self, addresses.get(&node).cloned());
        links.entry(node).or_insert_with(connect).clone()
    }

    /// Changes whenever a link's health does.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub async fn hello(&self, address: &Address) -> Result<Greeting, DialError> {
        let mut client = dial(&self.tls, address).await?;
        Ok(timeout(DIAL_TIMEOUT, client.hello(Nothing {})).await??.into_inner())
    }

    pub async fn found(&self, address: &Address) -> Result<Greeting, DialError> {
        let mut client = dial(&self.tls, address).await?;
        Ok(timeout(FOUND_TIMEOUT, client.found(Nothing {})).await??.into_inner())
    }

    pub(crate) fn addressed<T>(&self, target: u64, message: T) -> tonic::Request<T> {
        let mut request = tonic::Request::new(message);
        let cluster = self.cluster.get().copied().unwrap_or_default();
        request.metadata_mut().insert(CLUSTER_HEADER, cluster.into());
        request.metadata_mut().insert(TARGET_HEADER, target.into());
        request
    }
}
