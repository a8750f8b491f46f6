use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryStreamExt};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::{Status, Streaming};
use zoneq_machine::Machine;
use zoneq_peer::Peers;
use zoneq_proto::catalog::Placement;
use zoneq_proto::peer::Report;
use zoneq_proto::raft::{self as proto, Address, Call, Reply, SnapshotPart, call, snapshot_part};
use zoneq_storage::DataDirectory;

use crate::log_store::LogStore;
use crate::network::{Members, Network};
use crate::replica::Replica;
use crate::state_machine::{Loaded, StateMachine};
use crate::steward::Steward;
use crate::wire::Wire;
use crate::{Group, purge, snapshot};

/// A new group's first ballot can arrive just before the news of the group does.
const START_GRACE: Duration = Duration::from_millis(400);

/// All the replicas that run on one node.
pub struct Groups {
    pub(crate) disk: Arc<DataDirectory>,
    peers: Arc<Peers>,
    replicas: watch::Sender<HashMap<u64, Arc<Replica>>>,
    snapshot_turns: Arc<Semaphore>,
    snapshots_installed: AtomicU64,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Groups {
    pub fn new(disk: Arc<DataDirectory>, peers: Arc<Peers>) -> Arc<Self> {
        let groups = Arc::new(Self {
            disk,
            peers,
            replicas: watch::Sender::default(),
            snapshot_turns: Semaphore::new(snapshot::MAX_SENDING).into(),
            snapshots_installed: AtomicU64::new(0),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        groups.spawn(purge::run(groups.clone()));
        groups
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Starts replica `id` of a group, from whatever the disk has of it.
    pub async fn start<M: Machine>(&self, placement: &Placement, id: u64) -> Group<M> {
        let log = LogStore(self.disk.log.replica(id));
        let is_founding = placement.founders.contains(&id) && log.found(&placement.founders);
        if is_founding {
            self.disk.log.sync().await;
        }
        let led_last = log.0.vote().is_some_and(|vote| vote.committed && vote.replica == id);
        let machine = Loaded::<M>::new(self.disk.store.table(id));
        let network = Network {
            members: Members::new(placement, &self.peers),
            race: Arc::default(),
            cut_streams: Arc::default(),
            snapshots: snapshot::Sender::new(self.peers.clone(), self.snapshot_turns.clone()),
        };
        let replica = Replica::start(id, network, log, StateMachine(machine.clone())).await;
        self.replicas.send_modify(|replicas| _ = replicas.insert(id, replica.clone()));
        self.spawn(Steward::run(replica.clone(), self.peers.changes()));
        if led_last || is_founding && placement.founders[0] == id {
            // With a pre-vote, in case the others have been serving without this one.
            _ = replica.raft.trigger().elect(true).await;
        }
        Group { replica, machine }
    }

    pub(crate) fn replica(&self, id: u64) -> Option<Arc<Replica>> {
        self.replicas.borrow().get(&id).cloned()
    }

    /// The group has to match too, epoch and all.
    fn addressee(&self, to: Option<Address>) -> Option<Arc<Replica>> {
        let to = to?;
        self.replica(to.replica).filter(|replica| to.group == Some(replica.members.group))
    }

    fn all(&self) -> Vec<Arc<Replica>> {
        self.replicas.borrow().values().cloned().collect()
    }

    /// Appends take effect in the order of these calls.
    pub fn answer(self: &Arc<Self>, Call { to, kind }: Call) -> BoxFuture<'static, Reply> {
        let reply = |kind| Reply { kind };
        match (self.addressee(to), kind) {
            (Some(replica), Some(kind)) => replica.answer(kind).map(reply).boxed(),
            (None, Some(kind @ call::Kind::PreVote(_))) => {
                self.clone().answer_once_started(to, kind).map(reply).boxed()
            }
            _ => std::future::ready(Reply::default()).boxed(),
        }
    }

    async fn answer_once_started(
        self: Arc<Self>,
        to: Option<Address>,
        kind: call::Kind,
    ) -> Option<proto::reply::Kind> {
        let (id, mut replicas) = (to?.replica, self.replicas.subscribe());
        _ = timeout(START_GRACE, replicas.wait_for(|all| all.contains_key(&id))).await;
        self.addressee(to)?.answer(kind).await
    }

    pub async fn install(&self, mut parts: Streaming<SnapshotPart>) -> Result<proto::Vote, Status> {
        let first = parts.try_next().await?.and_then(|part| part.kind);
        let Some(snapshot_part::Kind::Start(start)) = first else {
            return Err(Status::invalid_argument("the snapshot has no start"));
        };
        let not_running = || Status::unavailable("the replica is not running");
        let replica = self.addressee(start.to).ok_or_else(not_running)?;
        let snapshot = snapshot::receive(&replica.table, parts).await?;
        let through = snapshot.meta.last_log_id.map(|id| id.index);
        let installing = replica.raft.install_full_snapshot(Wire::from_field(start.vote), snapshot);
        let vote = installing.await.map_err(|_| not_running())?.vote.to_proto();
        if Some(vote) == start.vote {
            self.snapshots_installed.fetch_add(1, Ordering::Relaxed);
            tracing::info!(group = %replica.members.group, through, "caught up from a snapshot");
        }
        Ok(vote)
    }

    pub fn report(&self) -> Report {
        let replicas = self.all();
        let count = |test: fn(&&Arc<Replica>) -> bool| replicas.iter().filter(test).count() as u32;
        Report {
            replicas: replicas.len() as u32,
            leaders: count(|replica| replica.raft.is_leader()),
            asleep: count(|replica| replica.vigil.is_asleep()),
            log_bytes: self.disk.log.bytes(),
            log_syncs: self.disk.log.syncs(),
            snapshots_installed: self.snapshots_installed.load(Ordering::Relaxed),
        }
    }

    /// Gives up every lead, and seeks no other.
    pub async fn hand_off(&self) {
        let replicas = self.all();
        replicas.iter().for_each(|replica| replica.vigil.leave());
        let freed = join_all(replicas.iter().map(|replica| replica.hand_off())).await;
        match freed.iter().filter(|&&is_free| !is_free).count() {
            0 => tracing::info!("handed off every lead"),
            groups => tracing::warn!(groups, "no other replica could take the lead"),
        }
    }

    /// Stops every replica, and checkpoints so that the next start has nothing to apply again.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let replicas = self.replicas.send_replace(HashMap::new());
        join_all(replicas.values().map(|replica| replica.raft.shutdown())).await;
        self.disk.store.checkpoint().await;
    }
}
