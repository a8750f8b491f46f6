//! What a replica does with other replicas' calls.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, maybe_done};
use openraft::raft::{VoteRequest, VoteResponse};
use tokio::task::unconstrained;
use zoneq_proto::raft::{Append, Ballot, Transfer, call, reply};

use crate::replica::Replica;
use crate::types::Types;
use crate::wire::{Wire, append_reply};

impl Replica {
    pub fn answer(self: Arc<Self>, call: call::Kind) -> BoxFuture<'static, Option<reply::Kind>> {
        match call {
            call::Kind::Append(append) => {
                // One poll queues it for openraft, so appends get there in the order they came.
                let mut appending = Box::pin(maybe_done(self.append(append)));
                _ = unconstrained(&mut appending).now_or_never();
                async move {
                    (&mut appending).await;
                    appending.as_mut().take_output()?
                }
                .boxed()
            }
            call::Kind::Vote(ballot) => self.judge(ballot, false).boxed(),
            call::Kind::PreVote(ballot) => self.judge(ballot, true).boxed(),
            call::Kind::Transfer(transfer) => self.transfer(transfer).boxed(),
        }
    }

    async fn append(self: Arc<Self>, append: Append) -> Option<reply::Kind> {
        self.hear_from(Wire::from_field(append.vote));
        self.raft.append_entries(Wire::from_proto(append)).await.ok().map(append_reply)
    }

    async fn judge(self: Arc<Self>, ballot: Ballot, is_pre_vote: bool) -> Option<reply::Kind> {
        let request = VoteRequest::<Types>::from_proto(ballot);
        // A leader that campaigns has lost its office.
        self.vigil.stop_vouching_for(request.vote.leader_id.node_id);
        // A sleeping leader's lease has run out, so openraft alone would give way.
        let was_asleep = self.vigil.wake();
        let verdict = if !is_pre_vote {
            self.raft.vote(request).await.ok()?
        } else if was_asleep || self.vouches() {
            VoteResponse::new(self.vote(), None, false)
        } else {
            self.raft.pre_vote(request).await.ok()?
        };
        Some(reply::Kind::Verdict(verdict.to_proto()))
    }

    async fn transfer(self: Arc<Self>, transfer: Transfer) -> Option<reply::Kind> {
        self.vigil.stop_vouching_for(transfer.from?.replica);
        if transfer.to == self.id && self.vigil.is_leaving() {
            return Some(reply::Kind::Transferred(false));
        }
        let taken = self.raft.handle_transfer_leader(Wire::from_proto(transfer)).await.ok()?;
        Some(reply::Kind::Transferred(taken.is_ok()))
    }
}
