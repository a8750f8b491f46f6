use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parking_lot::RwLock;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Status, Streaming};
use zoneq_catalog::Catalog;
use zoneq_directory::{CannotFound, Directory};
use zoneq_peer::{Address, Handler};
use zoneq_proto::FORMAT_VERSION;
use zoneq_proto::catalog::{self as records, Charter, Join, Placement, command, record};
use zoneq_proto::peer::group_request::Kind as Asked;
use zoneq_proto::peer::group_response::Kind as Answered;
use zoneq_proto::peer::{Greeting, GroupRequest, GroupResponse, Redirect, answer, call};
use zoneq_proto::raft::{SnapshotPart, Vote};
use zoneq_replication::{Group, Groups};
use zoneq_storage::DataDirectory;

use crate::partition::HostedPartition;
use crate::{catalog, proposer};

const JOIN_ATTEMPT: Duration = Duration::from_secs(10);
const JOIN_RETRY: Duration = Duration::from_millis(100);

pub struct Node {
    record: records::Node,
    disk: Arc<DataDirectory>,
    directory: Arc<Directory>,
    groups: Arc<Groups>,
    /// By replica id.
    hosted: RwLock<HashMap<u64, Hosted>>,
    tasks: TaskTracker,
    stop: CancellationToken,
}

#[derive(Clone)]
enum Hosted {
    Catalog(Arc<Group<Catalog>>),
    Partition(Arc<HostedPartition>),
}

impl Node {
    /// `address` is where peers reach it. It runs nothing until it has joined a cluster.
    pub fn start(disk: DataDirectory, address: &Address, directory: Arc<Directory>) -> Arc<Self> {
        let (region, zone) = disk.region_and_zone();
        let (id, address) = (disk.node_id(), address.to_string());
        let disk = Arc::new(disk);
        let node = Arc::new(Self {
            record: records::Node { id, address, region, zone, version: FORMAT_VERSION },
            groups: Groups::new(disk.clone(), directory.peers().clone()),
            disk,
            directory,
            hosted: RwLock::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        let handler: Arc<dyn Handler> = node.clone();
        node.directory.peers().host(node.record.clone(), Arc::downgrade(&handler));
        if let Some(charter) = node.disk.charter() {
            node.directory.enter(charter);
        }
        node.spawn(node.clone().run());
        node
    }

    /// Passes every lead to another node. The replicas go on following.
    pub async fn hand_off(&self) {
        self.groups.hand_off().await;
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.hosted.write().clear();
        self.groups.stop().await;
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    async fn run(self: Arc<Self>) {
        let charter = self.disk.join(self.directory.joined().await);
        tracing::info!(cluster = %format_args!("{:016x}", charter.cluster), "in the cluster");
        if let Some(catalog) = &charter.catalog {
            self.host(catalog).await;
        }
        tokio::join!(self.register(charter), self.follow_placements());
    }

    async fn register(&self, charter: Charter) {
        let join =
            command::Kind::Join(Join { charter: Some(charter), node: Some(self.record.clone()) });
        while self.directory.command(join.clone(), Instant::now() + JOIN_ATTEMPT).await.is_err() {
            tracing::warn!(
                "the catalog has no leader yet, so this node is still waiting to register"
            );
            sleep(JOIN_RETRY).await;
        }
    }

    async fn follow_placements(&self) {
        let (mut revisions, mut seen) = (self.directory.revisions(), 0);
        while revisions.wait_for(|&revision| revision > seen).await.is_ok() {
            let mut placements = Vec::new();
            for record in self.directory.view().changes_after(seen) {
                seen = record.revision;
                if let Some(record::Kind::Placement(placement)) = &record.kind {
                    placements.push(placement.clone());
                }
            }
            for placement in placements {
                self.host(&placement).await;
            }
        }
    }

    async fn host(&self, placement: &Placement) {
        let own = placement.replicas.iter().find(|replica| replica.node == self.record.id);
        let Some(id) = own.map(|own| own.id).filter(|id| !self.hosted.read().contains_key(id))
        else {
            return;
        };
        let hosted = if placement.group_id().is_catalog() {
            Hosted::Catalog(self.groups.start(placement, id).await.into())
        } else {
            let (work, waiting) = mpsc::channel(proposer::MAX_WAITING);
            let partition =
                Arc::new(HostedPartition::new(self.groups.start(placement, id).await, work));
            self.spawn(proposer::run(partition.clone(), waiting));
            Hosted::Partition(partition)
        };
        self.hosted.write().insert(id, hosted);
    }

    fn serve(&self, request: GroupRequest) -> BoxFuture<'static, Result<Answered, Redirect>> {
        let to = request.to.unwrap_or_default();
        let hosted = self.hosted.read().get(&to.replica).cloned().filter(|hosted| {
            to.group
                == Some(match hosted {
                    Hosted::Catalog(group) => group.id(),
                    Hosted::Partition(partition) => partition.group.id(),
                })
        });
        match hosted.zip(request.kind) {
            Some((Hosted::Partition(partition), Asked::Proposal(proposal))) => {
                partition.propose(proposal).map_ok(Answered::Reply).boxed()
            }
            Some((Hosted::Partition(partition), Asked::Query(query))) => {
                async move { partition.query(query).await.map(Answered::Answer) }.boxed()
            }
            Some((Hosted::Catalog(group), Asked::CatalogCommand(command))) => {
                async move { catalog::command(&group, command).await.map(Answered::CatalogReply) }
                    .boxed()
            }
            Some((Hosted::Catalog(group), Asked::Watch(watch))) => {
                async move { catalog::watch(&group, watch).await.map(Answered::Changes) }.boxed()
            }
            _ => std::future::ready(Err(Redirect::default())).boxed(),
        }
    }
}

#[tonic::async_trait]
impl Handler for Node {
    fn call(
        self: Arc<Self>,
        request: call::Request,
    ) -> BoxFuture<'static, Option<answer::Response>> {
        use answer::Response;
        match request {
            call::Request::Raft(call) => {
                self.groups.answer(call).map(Response::Raft).map(Some).boxed()
            }
            call::Request::Group(request) => {
                (self.serve(request).unwrap_or_else(Answered::Redirect))
                    .map(|kind| Some(Response::Group(GroupResponse { kind: Some(kind) })))
                    .boxed()
            }
            call::Request::Report(_) => {
                std::future::ready(Some(Response::Report(self.groups.report()))).boxed()
            }
            call::Request::Ping(_) => std::future::ready(None).boxed(),
        }
    }

    fn greeting(&self) -> Greeting {
        Greeting { node: Some(self.record.clone()), charter: self.directory.charter() }
    }

    async fn found(&self) -> Result<Greeting, Status> {
        let found = self.directory.found(Some(&|charter| self.disk.join(charter))).await;
        found.map_err(|error: CannotFound| Status::failed_precondition(error.to_string()))?;
        Ok(self.greeting())
    }

    async fn snapshot(&self, parts: Streaming<SnapshotPart>) -> Result<Vote, Status> {
        self.groups.install(parts).await
    }
}
