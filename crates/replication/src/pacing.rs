//! Spends fewer calls on followers, where no commit waits for them.
//!
//! Waking a follower and syncing its log costs far more than the entries that a call carries.

use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use futures::{FutureExt, Stream, StreamExt, stream};
use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use tokio::time::{Sleep, sleep};

use crate::types::Types;

/// How long news of a commit waits for entries to travel with.
const NOTICE_DELAY: Duration = Duration::from_millis(25);
/// The pause between calls to the follower that is not needed. If the other one stalls, it is also
/// the most that a commit is held up.
const REST: Duration = Duration::from_millis(3);
/// A call of this size is worth its cost, and no pause follows it.
const FULL_CALL_BYTES: usize = 256 << 10;

type Append = AppendEntriesRequest<Types>;

/// Which follower of a three-replica group answers first. It and the leader are a majority.
#[derive(Default)]
pub struct Race {
    furthest_index: AtomicU64,
    winner: AtomicU64,
}

impl Race {
    pub fn note(&self, follower: u64, matched_index: u64) {
        if self.furthest_index.fetch_max(matched_index, Relaxed) < matched_index {
            self.winner.store(follower, Relaxed);
        }
    }

    pub fn is_losing(&self, follower: u64) -> bool {
        ![0, follower].contains(&self.winner.load(Relaxed))
    }
}

/// While `is_spare`, pauses after each small request, so that the next one holds more entries.
pub fn rest_between(
    mut requests: impl Stream<Item = Append> + Unpin,
    is_spare: impl Fn() -> bool,
) -> impl Stream<Item = Append> + Unpin {
    let mut rest: Option<Pin<Box<Sleep>>> = None;
    stream::poll_fn(move |context| {
        if let Some(rest) = rest.as_mut().filter(|_| is_spare()) {
            ready!(rest.poll_unpin(context));
        }
        rest = None;
        let next = ready!(requests.poll_next_unpin(context));
        if is_spare() && next.as_ref().is_some_and(|append| bytes(append) < FULL_CALL_BYTES) {
            rest = Some(Box::pin(sleep(REST)));
        }
        Poll::Ready(next)
    })
}

fn bytes(append: &Append) -> usize {
    let sizes = append.entries.iter().map(|entry| match &entry.payload {
        EntryPayload::Normal(command) => command.0.len(),
        _ => 0,
    });
    sizes.sum()
}

/// Holds back a request that only tells of a commit, since the next one with entries will tell of
/// it too. That delays only the follower's applying.
pub fn merge_commit_notices(
    requests: impl Stream<Item = Append> + Unpin,
) -> impl Stream<Item = Append> + Unpin {
    let mut requests = requests.fuse();
    let mut held = None;
    // It is left running when a notice is overtaken, which is cheaper than a timer for each.
    let mut timer = None;
    stream::poll_fn(move |context| {
        while let Poll::Ready(next) = requests.poll_next_unpin(context) {
            let earlier = held.take();
            match next {
                Some(notice) if notice.entries.is_empty() => held = Some(notice),
                next => return Poll::Ready(next.or(earlier)),
            }
        }
        if held.is_some() {
            ready!(timer.get_or_insert_with(|| Box::pin(sleep(NOTICE_DELAY))).poll_unpin(context));
            timer = None;
            return Poll::Ready(held.take());
        }
        timer.take_if(|timer| timer.is_elapsed());
        Poll::Pending
    })
}
