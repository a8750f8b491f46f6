use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use zoneq_directory::Directory;
use zoneq_listener::Listener;
use zoneq_node::Node;
use zoneq_peer::{Address, Peers};
use zoneq_secret::ClusterSecret;
use zoneq_storage::{DataDirectory, Options};

/// One member of a cluster: a router's side of it, and perhaps a node.
pub struct Member {
    pub directory: Arc<Directory>,
    pub stop: CancellationToken,
    node: Option<Arc<Node>>,
}

pub fn bind(address: SocketAddr, flag: &str) -> Result<Listener> {
    Listener::bind(address)
        .with_context(|| format!("cannot listen on {address} (see `--listen` and `{flag}`)"))
}

pub fn open_disk(path: &Path, options: &Options) -> Result<DataDirectory> {
    DataDirectory::open(path, options)
        .with_context(|| format!("cannot use the data directory {path:?}"))
}

impl Member {
    pub fn new(secret: &ClusterSecret, seeds: Vec<Address>) -> Self {
        let stop = CancellationToken::new();
        Self {
            directory: Directory::new(Peers::new(secret, stop.clone()), seeds),
            stop,
            node: None,
        }
    }

    pub fn host(&mut self, disk: DataDirectory, listener: Listener, address: &Address) {
        let node = Node::start(disk, address, self.directory.clone());
        tokio::spawn(self.directory.peers().clone().serve(listener, node.clone()));
        self.node = Some(node);
    }

    /// Keeps in touch with the cluster until `work` is done. It fails if this member is a stranger
    /// there.
    pub async fn follow_cluster<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            stranger = self.directory.run() => Err(stranger.into()),
            done = work => Ok(done),
        }
    }

    pub async fn hand_off(&self) {
        if let Some(node) = &self.node {
            node.hand_off().await;
        }
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        if let Some(node) = &self.node {
            node.stop().await;
        }
    }
}
