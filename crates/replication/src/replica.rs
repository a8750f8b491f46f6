use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::{Config, SnapshotPolicy};
use tokio::sync::{Notify, watch};
use zoneq_peer::Health;
use zoneq_storage::{Table, fatal};

use crate::log_store::LogStore;
use crate::network::{Members, Network};
use crate::snapshot::Sender;
use crate::state_machine::StateMachine;
use crate::steward::Vigil;
use crate::types::{Raft, Vote};

const HAND_OFF_TIMEOUT: Duration = Duration::from_secs(1);

/// One member of one Raft group, whatever its machine.
pub struct Replica {
    pub id: u64,
    pub raft: Raft,
    pub members: Members,
    pub table: Table,
    pub snapshots: Sender,
    pub cut_streams: Arc<Notify>,
    pub vigil: Vigil,
    pub leading: watch::Sender<bool>,
}

fn config() -> Arc<Config> {
    let config = Config {
        heartbeat_interval: 150,
        heartbeat_min_interval: Some(150),
        election_timeout_min: 500,
        election_timeout_max: 1000,
        enable_pre_vote: Some(true),
        // It would skip the pre-vote, and so unseat whoever has led in the meantime.
        enable_leader_restore: Some(false),
        // The node checkpoints and purges by the size of the log that all its groups share.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        max_payload_entries: 1024,
        api_channel_size: Some(256),
        notification_channel_size: Some(1024),
        state_machine_channel_size: Some(32),
        ..Config::default()
    };
    config.validate().expect("the timeouts are in order").into()
}

impl Replica {
    pub async fn start(
        id: u64,
        network: Network,
        log: LogStore,
        machine: StateMachine,
    ) -> Arc<Self> {
        let (members, snapshots) = (network.members.clone(), network.snapshots.clone());
        let (table, cut_streams) = (machine.0.table().clone(), network.cut_streams.clone());
        let raft = Raft::new(id, config(), network, log, machine).await;
        let raft = raft.unwrap_or_else(|error| fatal("starting a replica", error));
        let (vigil, leading) = Default::default();
        Arc::new(Self { id, raft, members, table, snapshots, cut_streams, vigil, leading })
    }

    pub fn vote(&self) -> Vote {
        self.raft.metrics().borrow_watched().vote
    }

    pub fn health_of(&self, replica: u64) -> Health {
        self.members.links.get(&replica).map_or(Health::Down, |link| link.health())
    }

    /// If it leads, passes the lead to the voter that is furthest along. Returns whether it is
    /// now free of the lead.
    pub async fn hand_off(&self) -> bool {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let successor = (metrics.replication.iter().flatten())
            .filter(|&(&id, _)| id != self.id && matches!(self.health_of(id), Health::Up(_)))
            .filter(|&(&id, _)| metrics.membership_config.voter_ids().any(|voter| voter == id))
            // At random among equals, so that one node does not inherit every group.
            .max_by_key(|&(_, matched)| (matched, rand::random::<u8>()));
        if let Some((&successor, _)) = successor {
            _ = self.raft.trigger().transfer_leader(successor).await;
            let waiting = self.raft.wait(Some(HAND_OFF_TIMEOUT));
            _ = waiting.metrics(|now| now.current_leader.is_some_and(|id| id != self.id), "").await;
        }
        !self.raft.is_leader()
    }
}
