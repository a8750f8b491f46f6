//! A replica's calls to the others. All groups share each node's link.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::Notify;
use zoneq_peer::{Lane, Link, Peers};
use zoneq_proto::catalog::{GroupId, Placement};
use zoneq_proto::peer::{answer, call};
use zoneq_proto::raft::call::Kind;
use zoneq_proto::raft::{Address, Call, reply};

use crate::pacing::{Race, merge_commit_notices, rest_between};
use crate::snapshot::Sender;
use crate::state_machine::{Snapshot, SnapshotRows};
use crate::types::{Types, Vote};
use crate::wire::{Wire, append_result};

/// Calls to one follower that may be unanswered at a time.
const APPEND_WINDOW: usize = 8;

type Failure = RPCError<Types>;

/// The links to a group's replicas, this one's included.
#[derive(Clone)]
pub struct Members {
    pub group: GroupId,
    pub links: Arc<BTreeMap<u64, Arc<Link>>>,
}

impl Members {
    pub fn new(placement: &Placement, peers: &Arc<Peers>) -> Self {
        let links = placement.replicas.iter().map(|replica| (replica.id, peers.link(replica.node)));
        Self { group: placement.group_id(), links: Arc::new(links.collect()) }
    }
}

pub struct Network {
    pub members: Members,
    pub snapshots: Sender,
    pub race: Arc<Race>,
    /// Fails the streams to followers, which frees the entries that they are reading.
    pub cut_streams: Arc<Notify>,
}

impl Network {
    fn client(&self, replica: u64, append_lane: Lane) -> Client {
        Client {
            to: Address { group: Some(self.members.group), replica },
            link: self.members.links.get(&replica).cloned(),
            append_lane,
            race: (self.members.links.len() == 3 && append_lane == Lane::Entries)
                .then(|| self.race.clone()),
            cut_streams: self.cut_streams.clone(),
            snapshots: self.snapshots.clone(),
        }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, replica: u64, (): &()) -> Client {
        self.client(replica, Lane::Entries)
    }

    async fn new_heartbeat_client(&mut self, replica: u64, (): &()) -> Client {
        self.client(replica, Lane::Control)
    }
}

pub struct Client {
    to: Address,
    link: Option<Arc<Link>>,
    append_lane: Lane,
    /// Set where one follower is enough for a majority.
    race: Option<Arc<Race>>,
    cut_streams: Arc<Notify>,
    snapshots: Sender,
}

fn unreachable(why: impl ToString) -> Unreachable<Types> {
    Unreachable::from_string(why.to_string())
}

impl Client {
    /// Sends at once. There is no timeout, since a link that stalls fails all its calls.
    fn call<T>(
        &self,
        lane: Lane,
        kind: Kind,
        expected: fn(reply::Kind) -> Option<T>,
    ) -> impl Future<Output = Result<T, Failure>> + use<T> {
        let request = call::Request::Raft(Call { to: Some(self.to), kind: Some(kind) });
        let answer = self.link.as_ref().map(|link| link.call(lane, request));
        async move {
            let answer = answer.ok_or_else(|| unreachable("the replica has no node"))?;
            let reply = match answer.await.map_err(unreachable)? {
                answer::Response::Raft(reply) => reply.kind.and_then(expected),
                _ => None,
            };
            Ok(reply.ok_or_else(|| unreachable("the replica is not running"))?)
        }
    }

    fn append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> impl Future<Output = Result<AppendResult<Types>, Failure>> + use<> {
        self.call(self.append_lane, Kind::Append(request.to_proto()), append_result)
    }
}

fn verdict(reply: reply::Kind) -> Option<VoteResponse<Types>> {
    let reply::Kind::Verdict(verdict) = reply else { return None };
    Some(Wire::from_proto(verdict))
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotRows;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, Failure> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, Failure>>, Failure>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (client, follower) = (&*self, self.to.replica);
        let is_spare = move || client.race.as_ref().is_some_and(|race| race.is_losing(follower));
        let note = move |result: &Result<AppendResult<Types>, Failure>| {
            if let (Some(race), Ok(Ok(Some(matched)))) = (&client.race, result) {
                race.note(follower, matched.index);
            }
        };
        let requests = rest_between(merge_commit_notices(requests), is_spare);
        let results =
            requests.map(|request| client.append(request)).buffered(APPEND_WINDOW).inspect(note);
        let mut cut = Box::pin(client.cut_streams.notified());
        let mut results = Box::pin(results);
        let results = stream::poll_fn(move |context| match cut.poll_unpin(context) {
            Poll::Ready(()) => {
                cut.set(client.cut_streams.notified());
                Poll::Ready(Some(Err(unreachable("the follower is too far behind").into())))
            }
            Poll::Pending => results.poll_next_unpin(context),
        });
        std::future::ready(Ok(results.boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, Failure> {
        self.call(Lane::Control, Kind::Vote(request.to_proto()), verdict).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, Failure> {
        self.call(Lane::Control, Kind::PreVote(request.to_proto()), verdict).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, Failure> {
        let done = |reply| (reply == reply::Kind::Transferred(true)).then_some(Ok(()));
        self.call(Lane::Control, Kind::Transfer(request.to_proto()), done).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let (Some(link), SnapshotRows::Local(Some(view))) = (&self.link, snapshot.snapshot) else {
            return Err(unreachable("there is nothing to send, or nowhere to send it").into());
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = self.snapshots.send(link, self.to, vote, view) => {
                Ok(SnapshotResponse::new(sent.map_err(unreachable)?))
            }
        }
    }

    /// It grows long because the steward cuts it short when the node comes back.
    fn backoff(&self) -> Option<Backoff> {
        let double = |delay: &Duration| Some((*delay * 2).min(Duration::from_secs(2)));
        Some(Backoff::new(std::iter::successors(Some(Duration::from_millis(5)), double)))
    }
}
