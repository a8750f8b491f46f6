//! Keeps the shared log near its limit.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::Groups;
use crate::replica::Replica;

/// Entries that a slow follower is reading, or needs after a snapshot, are kept until the log is
/// this many times its limit.
const GROWTH_FOR_FOLLOWERS: u64 = 4;
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(30);
/// openraft puts a purge off while a follower's stream is reading those entries.
const PURGE_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);

pub async fn run(groups: Arc<Groups>) {
    let log = &groups.disk.log;
    loop {
        let cut = log.oversize().await;
        let must_purge = log.bytes() > log.limit_bytes() * GROWTH_FOR_FOLLOWERS;
        let purges = (cut.purges.iter())
            .filter_map(|&(id, index)| Some((groups.replica(id)?, index)))
            .filter(|(replica, _)| must_purge || !replica.snapshots.is_sending());
        join_all(purges.map(|(replica, index)| purge(replica, index, must_purge))).await;
        let disk = groups.disk.clone();
        if !spawn_blocking(move || disk.log.release(&cut)).await.unwrap_or(false) {
            sleep(RETRY).await;
        }
    }
}

async fn purge(replica: Arc<Replica>, through: u64, must: bool) -> Option<()> {
    let raft = &replica.raft;
    let through = through.min(raft.metrics().borrow_watched().last_applied?.index);
    if raft.metrics().borrow_watched().snapshot.index() < Some(through) {
        raft.trigger().snapshot().await.ok()?;
        let waiting = raft.wait(Some(CHECKPOINT_TIMEOUT));
        waiting.metrics(|now| now.snapshot.index() >= Some(through), "checkpoint").await.ok()?;
    }
    raft.trigger().purge_log(through).await.ok()?;
    if must {
        replica.cut_streams.notify_waiters();
    }
    let waiting = raft.wait(Some(PURGE_TIMEOUT));
    waiting.metrics(|now| now.purged.index() >= Some(through), "purge").await.ok().map(drop)
}
