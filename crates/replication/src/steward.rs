//! Lets idle groups sleep, and starts elections as soon as a leader's node is gone.
//!
//! Heartbeats only tell followers that the leader is alive, and one ping between two nodes says
//! that for all their groups. So a follower that has heard from its leader *vouches* for it, for as
//! long as the leader's process stays up: it neither campaigns nor grants a pre-vote. An idle
//! leader can then stop sending. None of this bears on safety, only on when elections happen.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use zoneq_peer::Health;
use zoneq_storage::fatal;

use crate::replica::Replica;
use crate::types::Vote;

const IDLE_BEFORE_SLEEP: Duration = Duration::from_secs(2);
/// How often a replica that has not settled is looked at.
const POLL: Duration = Duration::from_millis(100);
/// Elections that are started by hand after a leader's node goes, before timers take over.
const QUICK_CAMPAIGNS: u32 = 6;

/// What a replica's other tasks tell its steward.
#[derive(Default)]
pub struct Vigil {
    /// The leader last heard from, and the health of its node at that time.
    heard: Mutex<Option<(Vote, Health)>>,
    used: AtomicBool,
    asleep: AtomicBool,
    leaving: AtomicBool,
    changed: Notify,
}

impl Vigil {
    pub fn is_asleep(&self) -> bool {
        self.asleep.load(Relaxed)
    }

    /// Keeps a leader awake for a while. Returns true if it was asleep.
    pub fn wake(&self) -> bool {
        self.used.store(true, Relaxed);
        let was_asleep = self.asleep.swap(false, Relaxed);
        if was_asleep {
            self.changed.notify_one();
        }
        was_asleep
    }

    pub fn is_leaving(&self) -> bool {
        self.leaving.load(Relaxed)
    }

    /// From now on the replica does not seek the lead.
    pub fn leave(&self) {
        self.leaving.store(true, Relaxed);
        self.changed.notify_one();
    }

    pub fn stop_vouching_for(&self, leader: u64) {
        if self.heard.lock().take_if(|(vote, _)| vote.leader_id.node_id == leader).is_some() {
            self.changed.notify_one();
        }
    }
}

impl Replica {
    pub fn hear_from(&self, leader: Vote) {
        let mut heard = self.vigil.heard.lock();
        if heard.is_none_or(|(known, _)| known < leader) {
            *heard = Some((leader, self.health_of(leader.leader_id.node_id)));
            self.vigil.changed.notify_one();
        }
    }

    pub fn vouches(&self) -> bool {
        let vote = self.vote();
        let health = self.health_of(vote.leader_id.node_id);
        let mut heard = self.vigil.heard.lock();
        // Forgotten for good, since the leader may have lost its office while out of sight.
        heard.take_if(|&mut (known, then)| known == vote && then != health);
        matches!(health, Health::Up(_)) && *heard == Some((vote, health))
    }
}

pub struct Steward {
    replica: Arc<Replica>,
    last_used: Instant,
    healths: Vec<Health>,
    /// The vote whose leader has gone, and the elections started since.
    campaign: Option<(Vote, u32)>,
}

impl Steward {
    pub async fn run(replica: Arc<Replica>, mut peer_changes: watch::Receiver<()>) {
        let mut votes = replica.raft.watch_vote_progress();
        let mut steward = Self {
            replica: replica.clone(),
            last_used: Instant::now(),
            healths: Vec::new(),
            campaign: None,
        };
        loop {
            let next_look = steward.look().await;
            tokio::select! {
                () = sleep(next_look.unwrap_or_default()), if next_look.is_some() => {}
                () = replica.vigil.changed.notified() => {}
                _ = peer_changes.changed() => {}
                changed = votes.changed() => {
                    if changed.is_err() {
                        // Its followers would go on vouching for it while the process answers
                        // pings.
                        let why = replica.raft.is_initialized().await.expect_err("it has stopped");
                        fatal("running a replica", why);
                    }
                    // Metrics, which `look` reads, are published a moment later.
                    sleep(Duration::from_millis(1)).await;
                }
            }
        }
    }

    /// Returns when to look again, or `None` if only an event can change anything.
    async fn look(&mut self) -> Option<Duration> {
        let replica = &*self.replica.clone();
        let is_leader = replica.raft.is_leader();
        if replica.leading.send_if_modified(|was| std::mem::replace(was, is_leader) != is_leader) {
            tracing::debug!(group = %replica.members.group, is_leader, "the role has changed");
        }
        let healths: Vec<_> = replica.members.links.values().map(|link| link.health()).collect();
        let members_changed = std::mem::replace(&mut self.healths, healths) != self.healths;
        if replica.vigil.used.swap(false, Relaxed) || members_changed || !is_leader {
            self.last_used = Instant::now();
        }
        let asleep = is_leader && self.last_used.elapsed() >= IDLE_BEFORE_SLEEP;
        replica.vigil.asleep.store(asleep, Relaxed);
        let vouches = replica.vouches();
        let config = replica.raft.runtime_config();
        if config.is_tick_enabled() == asleep {
            config.tick(!asleep);
        }
        let may_campaign = !vouches && !replica.vigil.is_leaving();
        if config.is_elect_enabled() != may_campaign {
            config.elect(may_campaign);
        }
        if is_leader && members_changed {
            _ = replica.raft.trigger().reset_backoff(replica.members.links.keys().copied()).await;
        }
        if asleep || vouches {
            self.campaign = None;
            None
        } else if is_leader || !may_campaign {
            Some(POLL)
        } else {
            Some(self.replace_lost_leader().await.unwrap_or(POLL))
        }
    }

    async fn replace_lost_leader(&mut self) -> Option<Duration> {
        let Replica { raft, .. } = &*self.replica;
        let vote = self.replica.vote();
        let leader = vote.leader_id.node_id;
        if !vote.committed || self.replica.health_of(leader) != Health::Down {
            return None;
        }
        let tried = self.campaign.filter(|&(lost, _)| lost == vote).map_or(0, |(_, tried)| tried);
        if tried == QUICK_CAMPAIGNS {
            return None;
        }
        self.campaign = Some((vote, tried + 1));
        // A transfer to the lost leader itself ends its lease, which would hold up any vote.
        _ = raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await;
        _ = raft.trigger().elect(true).await;
        // The other survivor refuses until it has seen the node go too.
        Some(Duration::from_millis(rand::random_range(10..20) << tried))
    }
}
