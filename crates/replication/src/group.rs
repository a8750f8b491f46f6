use std::sync::Arc;

use bytes::Bytes;
use openraft::ReadPolicy;
use openraft::errors::{ClientWriteError, LinearizableReadError};
use openraft::impls::ProgressResponder;
use tokio::sync::watch;
use zoneq_machine::{Machine, Rows};
use zoneq_peer::Link;
use zoneq_proto::catalog::GroupId;
use zoneq_proto::peer::Redirect;

use crate::replica::Replica;
use crate::state_machine::Loaded;
use crate::types::Command;

/// This node's replica of a group that runs the machine `M`.
pub struct Group<M> {
    pub(crate) replica: Arc<Replica>,
    pub(crate) machine: Arc<Loaded<M>>,
}

impl<M: Machine> Group<M> {
    pub fn id(&self) -> GroupId {
        self.replica.members.group
    }

    /// The links to every replica's node, this one's included.
    pub fn links(&self) -> impl ExactSizeIterator<Item = &Arc<Link>> {
        self.replica.members.links.values()
    }

    /// Whether this replica believes that it leads. It lags, and proves nothing.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.replica.leading.subscribe()
    }

    /// Points to the leader, unless this replica believes that it is the one.
    pub fn check_leading(&self) -> Result<(), Redirect> {
        if self.replica.raft.is_leader() {
            return Ok(());
        }
        let vote = self.replica.vote();
        Err(Redirect { leader: vote.committed.then_some(vote.leader_id.node_id), may_apply: false })
    }

    /// Puts an entry in the log, after any that earlier calls put there. The result then waits for
    /// it to be applied.
    pub async fn propose(
        &self,
        entry: Bytes,
    ) -> impl Future<Output = Result<M::Reply, Redirect>> + use<M> {
        if self.replica.vigil.wake() {
            // openraft refuses writes until a leader that has slept has heard from a majority.
            _ = self.read_barrier().await;
        }
        let (responder, applied) = ProgressResponder::complete_only();
        _ = self.replica.raft.client_write_ff(Command(entry), Some(responder)).await;
        async {
            let unknown = Redirect { leader: None, may_apply: true };
            match applied.await.or(Err(unknown))? {
                Ok(written) => {
                    let reply = written.data.and_then(|reply| reply.downcast().ok());
                    Ok(*reply.expect("a command's reply comes from this machine"))
                }
                Err(ClientWriteError::ForwardToLeader(to)) => {
                    Err(Redirect { leader: to.leader_id, may_apply: false })
                }
                Err(_) => Err(unknown),
            }
        }
    }

    /// Confirms with a majority that this replica leads, and waits until it has applied all that
    /// was committed. What `read` shows after that is linearizable.
    pub async fn read_barrier(&self) -> Result<(), Redirect> {
        let confirmed = self.replica.raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
        confirmed.map(drop).map_err(|error| match error.into_api_error() {
            Some(LinearizableReadError::ForwardToLeader(to)) => {
                Redirect { leader: to.leader_id, may_apply: false }
            }
            _ => Redirect::default(),
        })
    }

    /// Looks at what has been applied here. It fails while a snapshot is being installed.
    pub fn read<T>(&self, read: impl FnOnce(&M, &dyn Rows) -> T) -> Result<T, Redirect> {
        self.machine.read(read).ok_or_else(Redirect::default)
    }

    /// Waits until what has been applied here meets a condition.
    pub async fn applied_until(&self, condition: impl Fn(&M) -> bool) {
        let mut applied = self.replica.raft.watch_apply_progress();
        while self.read(|machine, _| condition(machine)) != Ok(true)
            && applied.changed().await.is_ok()
        {}
    }
}
