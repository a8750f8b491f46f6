//! openraft's values in zoneq's own formats, so that upgrading openraft changes no stored byte.

use openraft::EntryPayload;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, TransferLeaderRequest,
    VoteRequest, VoteResponse,
};
use zoneq_proto::raft::{self as proto, entry::Payload, reply::Kind};

use crate::types::{Command, Entry, LogId, Membership, StoredMembership, Types, Vote};

pub trait Wire: Sized {
    type Proto;

    fn to_proto(self) -> Self::Proto;

    fn from_proto(proto: Self::Proto) -> Self;

    /// For a field that every sender sets.
    fn from_field(field: Option<Self::Proto>) -> Self
    where
        Self::Proto: Default,
    {
        Self::from_proto(field.unwrap_or_default())
    }
}

impl Wire for Vote {
    type Proto = proto::Vote;

    fn to_proto(self) -> proto::Vote {
        let LeaderId { term, node_id } = self.leader_id;
        proto::Vote { term, replica: node_id, committed: self.committed }
    }

    fn from_proto(vote: proto::Vote) -> Self {
        let leader_id = LeaderId { term: vote.term, node_id: vote.replica };
        Self { leader_id, committed: vote.committed }
    }
}

impl Wire for LogId {
    type Proto = proto::LogId;

    fn to_proto(self) -> proto::LogId {
        let LeaderId { term, node_id } = self.leader_id;
        proto::LogId { term, leader: node_id, index: self.index }
    }

    fn from_proto(id: proto::LogId) -> Self {
        Self::new(LeaderId { term: id.term, node_id: id.leader }, id.index)
    }
}

impl Wire for Membership {
    type Proto = proto::Membership;

    fn to_proto(self) -> proto::Membership {
        let configs = self.get_joint_config().iter();
        let configs = configs.map(|ids| proto::Voters { replicas: ids.iter().copied().collect() });
        proto::Membership {
            configs: configs.collect(),
            replicas: self.nodes().map(|(&id, ())| id).collect(),
        }
    }

    fn from_proto(membership: proto::Membership) -> Self {
        let configs = membership.configs.into_iter().map(|set| set.replicas.into_iter().collect());
        Self::new_with_defaults(configs.collect(), membership.replicas)
    }
}

impl Wire for StoredMembership {
    type Proto = proto::StoredMembership;

    fn to_proto(self) -> proto::StoredMembership {
        proto::StoredMembership {
            log_id: self.log_id().map(Wire::to_proto),
            membership: Some(self.membership().clone().to_proto()),
        }
    }

    fn from_proto(stored: proto::StoredMembership) -> Self {
        Self::new(stored.log_id.map(Wire::from_proto), Wire::from_field(stored.membership))
    }
}

impl Wire for Entry {
    type Proto = proto::Entry;

    fn to_proto(self) -> proto::Entry {
        let payload = match self.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(Command(bytes)) => Some(Payload::Command(bytes)),
            EntryPayload::Membership(members) => Some(Payload::Membership(members.to_proto())),
        };
        proto::Entry { id: Some(self.log_id.to_proto()), payload }
    }

    fn from_proto(entry: proto::Entry) -> Self {
        let payload = match entry.payload {
            None => EntryPayload::Blank,
            Some(Payload::Command(bytes)) => EntryPayload::Normal(Command(bytes)),
            Some(Payload::Membership(members)) => {
                EntryPayload::Membership(Wire::from_proto(members))
            }
        };
        Self { log_id: Wire::from_field(entry.id), payload }
    }
}

impl Wire for AppendEntriesRequest<Types> {
    type Proto = proto::Append;

    fn to_proto(self) -> proto::Append {
        proto::Append {
            vote: Some(self.vote.to_proto()),
            previous: self.prev_log_id.map(Wire::to_proto),
            entries: self.entries.into_iter().map(Wire::to_proto).collect(),
            committed: self.leader_commit.map(Wire::to_proto),
        }
    }

    fn from_proto(append: proto::Append) -> Self {
        Self {
            vote: Wire::from_field(append.vote),
            prev_log_id: append.previous.map(Wire::from_proto),
            entries: append.entries.into_iter().map(Wire::from_proto).collect(),
            leader_commit: append.committed.map(Wire::from_proto),
        }
    }
}

impl Wire for VoteRequest<Types> {
    type Proto = proto::Ballot;

    fn to_proto(self) -> proto::Ballot {
        proto::Ballot {
            vote: Some(self.vote.to_proto()),
            last: self.last_log_id.map(Wire::to_proto),
            transfer_from: self.leadership_transfer_from.map(Wire::to_proto),
        }
    }

    fn from_proto(ballot: proto::Ballot) -> Self {
        Self {
            vote: Wire::from_field(ballot.vote),
            last_log_id: ballot.last.map(Wire::from_proto),
            leadership_transfer_from: ballot.transfer_from.map(Wire::from_proto),
        }
    }
}

impl Wire for VoteResponse<Types> {
    type Proto = proto::Verdict;

    fn to_proto(self) -> proto::Verdict {
        proto::Verdict {
            vote: Some(self.vote.to_proto()),
            granted: self.vote_granted,
            last: self.last_log_id.map(Wire::to_proto),
        }
    }

    fn from_proto(verdict: proto::Verdict) -> Self {
        Self {
            vote: Wire::from_field(verdict.vote),
            vote_granted: verdict.granted,
            last_log_id: verdict.last.map(Wire::from_proto),
        }
    }
}

impl Wire for TransferLeaderRequest<Types> {
    type Proto = proto::Transfer;

    fn to_proto(self) -> proto::Transfer {
        proto::Transfer {
            from: Some(self.from_leader().to_proto()),
            to: *self.to_node_id(),
            last: self.last_log_id().copied().map(Wire::to_proto),
        }
    }

    fn from_proto(transfer: proto::Transfer) -> Self {
        Self::new(Wire::from_field(transfer.from), transfer.to, transfer.last.map(Wire::from_proto))
    }
}

pub fn append_reply(result: AppendResult<Types>) -> Kind {
    match result {
        Ok(matched) => Kind::Appended(proto::Appended { matched: matched.map(Wire::to_proto) }),
        Err(AppendError::HigherVote(vote)) => Kind::HigherVote(vote.to_proto()),
        Err(AppendError::Conflict { log_id, hint }) => Kind::Conflict(proto::Conflict {
            at: Some(log_id.to_proto()),
            hint: hint.into_iter().flat_map(|hint| hint.log_ids).map(Wire::to_proto).collect(),
        }),
    }
}

pub fn append_result(reply: Kind) -> Option<AppendResult<Types>> {
    Some(match reply {
        Kind::Appended(appended) => Ok(appended.matched.map(Wire::from_proto)),
        Kind::HigherVote(vote) => Err(AppendError::HigherVote(Wire::from_proto(vote))),
        Kind::Conflict(conflict) => {
            let ids: Vec<_> = conflict.hint.into_iter().map(Wire::from_proto).collect();
            let hint = (!ids.is_empty()).then(|| ConflictHint::new(ids));
            Err(AppendError::Conflict { log_id: Wire::from_field(conflict.at), hint })
        }
        Kind::Verdict(_) | Kind::Transferred(_) => return None,
    })
}
