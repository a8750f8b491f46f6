//! Packs a partition's waiting proposals into entries, and proposes a tick when a timer is due.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use prost::Message as _;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use zoneq_proto::FORMAT_VERSION;
use zoneq_proto::peer::Redirect;
use zoneq_proto::queue::{Entry, Proposal, Reply};

use crate::partition::HostedPartition;

/// Proposals that may wait. Each router has only a few in flight.
pub const MAX_WAITING: usize = 4096;
/// While these are being replicated, the next entry fills.
const MAX_SMALL_IN_FLIGHT: usize = 2;
/// Waiting would gain little for entries of this size, so more of them may be in flight.
const LARGE_ENTRY_BYTES: usize = 128 << 10;
const MAX_IN_FLIGHT: usize = 16;
/// An entry ends with the proposal that reaches this size.
const ENTRY_BYTES: usize = 1 << 20;
/// Timers that are closer together than this share a tick.
const MIN_TICK_DELAY: Duration = Duration::from_millis(5);
/// The wait for a timer is measured again this often, in case the clocks have moved.
const MAX_TICK_DELAY: Duration = Duration::from_secs(60);
/// When nothing commits for this long, waiting proposals are sent back, not hoarded.
const STALL: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(50);

type Done = oneshot::Sender<Result<Reply, Redirect>>;

pub struct Work {
    /// None to ask only for an entry, which runs the timers that are due.
    pub proposal: Option<Proposal>,
    pub done: Done,
}

pub async fn run(partition: Arc<HostedPartition>, mut waiting: mpsc::Receiver<Work>) {
    let mut in_flight = FuturesUnordered::new();
    let mut leading = partition.group.leading();
    // Whether this replica has applied all that earlier leaders wrote, and so knows their timers.
    let mut is_current = false;
    let mut small_in_flight = 0;
    loop {
        let watches_timers = in_flight.is_empty() && *leading.borrow();
        let has_room = small_in_flight < MAX_SMALL_IN_FLIGHT && in_flight.len() < MAX_IN_FLIGHT;
        let work = tokio::select! {
            biased;
            Some((applied, was_small)) = in_flight.next() => {
                small_in_flight -= usize::from(was_small);
                if !std::mem::replace(&mut is_current, applied) {
                    partition.waiters.wake_all();
                }
                continue;
            }
            Some(first) = waiting.recv(), if has_room => gather(first, &mut waiting),
            () = sleep(STALL), if !has_room => {
                while let Ok(stale) = waiting.try_recv() {
                    _ = stale.done.send(Err(Redirect::default()));
                }
                continue;
            }
            _ = leading.changed() => {
                is_current = false;
                continue;
            }
            () = timer_due(&partition, is_current), if watches_timers => Vec::new(),
        };
        let (proposals, waiters): (Vec<_>, Vec<_>) = work
            .into_iter()
            .map(|work| {
                let has_proposal = work.proposal.is_some();
                (work.proposal, (work.done, has_proposal))
            })
            .unzip();
        match encode(&partition, proposals.into_iter().flatten().collect()) {
            Ok(entry) => {
                let is_small = entry.len() < LARGE_ENTRY_BYTES;
                let applied = partition.group.propose(entry).await;
                let receivers = &partition.waiters;
                small_in_flight += usize::from(is_small);
                in_flight.push(async move {
                    let applied = applied.await.inspect(|applied| receivers.wake(&applied.woken));
                    (reply(waiters, applied.map(|applied| applied.replies)), is_small)
                });
            }
            Err(redirect) => is_current = reply(waiters, Err(redirect)),
        }
    }
}

fn gather(first: Work, waiting: &mut mpsc::Receiver<Work>) -> Vec<Work> {
    let size = |work: &Work| work.proposal.as_ref().map_or(0, Proposal::encoded_len);
    let mut bytes = size(&first);
    let mut work = vec![first];
    while bytes < ENTRY_BYTES
        && let Ok(next) = waiting.try_recv()
    {
        bytes += size(&next);
        work.push(next);
    }
    work
}

fn encode(partition: &HostedPartition, proposals: Vec<Proposal>) -> Result<Bytes, Redirect> {
    let entry = Entry {
        version: FORMAT_VERSION,
        time_ms: partition.now_ms()?,
        seed_high: rand::random(),
        seed_low: rand::random(),
        epoch: partition.group.id().epoch,
        proposals,
    };
    Ok(entry.encode_to_vec().into())
}

/// Returns whether the entry was applied.
fn reply(waiters: Vec<(Done, bool)>, result: Result<Vec<Reply>, Redirect>) -> bool {
    let mut replies = result.map(Vec::into_iter);
    for (done, has_proposal) in waiters {
        let own = replies.as_mut().map(|rest| has_proposal.then(|| rest.next()).flatten());
        _ = done.send(own.map(Option::unwrap_or_default).map_err(|redirect| *redirect));
    }
    replies.is_ok()
}

async fn timer_due(partition: &HostedPartition, mut is_current: bool) {
    while !is_current {
        sleep(RETRY).await;
        is_current = partition.group.read_barrier().await.is_ok();
        partition.waiters.wake_all();
    }
    let Ok(Some(due_ms)) = partition.group.read(|machine, _| machine.next_due()) else {
        return std::future::pending().await;
    };
    let mut delay = MIN_TICK_DELAY;
    loop {
        sleep(delay).await;
        delay = match partition.now_ms() {
            Ok(now_ms) if now_ms >= due_ms => return,
            Ok(now_ms) => Duration::from_millis(due_ms - now_ms).min(MAX_TICK_DELAY),
            Err(_) => RETRY,
        };
    }
}
