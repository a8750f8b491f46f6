//! The plainest queue there is: a list, searched from its start.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::outcome::Kind;
use zoneq_proto::queue::{
    Claim, Counts, Description, Intent, Message, Metadata, Nothing, Refusal, Status,
};
use zoneq_queue::{Receipt, id_to_u128};

#[derive(Default)]
pub struct Model {
    pub queues: BTreeMap<String, Queue>,
    /// Every claim that was ever good.
    pub claims: Vec<Claim>,
    ids: HashSet<u128>,
}

#[derive(Default)]
pub struct Queue {
    metadata: Metadata,
    pub messages: Vec<Message>,
}

fn claim_of(message: &Message) -> Claim {
    Receipt::of(message).claim(message.id)
}

/// What a caller can see of a message.
pub fn visible(message: &Message) -> Message {
    Message { secret: 0, body_number: 0, status: 0, ..message.clone() }
}

/// The model keeps only what a message counts as while it is hidden.
pub fn status_at(message: &Message, now_ms: u64) -> Status {
    if message.visible_ms <= now_ms { Status::Ready } else { message.status() }
}

impl Queue {
    pub fn ready(&mut self, now_ms: u64) -> impl Iterator<Item = &mut Message> {
        self.messages.iter_mut().filter(move |message| message.visible_ms <= now_ms)
    }

    pub fn describe(&self, now_ms: u64) -> Description {
        let mut counts = Counts::default();
        for message in &self.messages {
            counts.bytes += message.body.len() as u64;
            match status_at(message, now_ms) {
                Status::Ready => counts.ready += 1,
                Status::Delayed => counts.delayed += 1,
                Status::Leased => counts.leased += 1,
            }
        }
        let oldest_age_ms = self.messages.first().map(|oldest| now_ms - oldest.enqueued_ms);
        Description { metadata: Some(self.metadata.clone()), counts: Some(counts), oldest_age_ms }
    }

    fn position(&self, claim: &Claim) -> Option<usize> {
        self.messages.iter().position(|message| {
            if claim.by_id { message.id == claim.id } else { claim_of(message) == *claim }
        })
    }
}

impl Model {
    pub fn expire(&mut self, now_ms: u64) {
        for queue in self.queues.values_mut() {
            queue.messages.retain(|message| message.expires_ms.is_none_or(|time| time > now_ms));
        }
    }

    /// Checks the machine's outcome, taking from it only the ids and secrets that it drew.
    pub fn follow(&mut self, name: &str, action: Action, outcome: Kind, now_ms: u64) {
        let refusal = |why: Refusal| Kind::Refusal(why.into());
        let Some(queue) = self.queues.get_mut(name) else {
            let Action::Create(metadata) = action else {
                return assert_eq!(outcome, refusal(Refusal::QueueNotFound));
            };
            self.queues.insert(name.into(), Queue { metadata, messages: Vec::new() });
            return assert_eq!(outcome, Kind::Created(true));
        };
        let mut renew = |message: &mut Message, actual: &Message| {
            assert_ne!(message.secret, actual.secret);
            message.secret = actual.secret;
            self.claims.push(claim_of(message));
        };
        let without_body = |message: &Message| Message { body: Bytes::new(), ..visible(message) };
        match (action, outcome) {
            (Action::Create(same), Kind::Created(false)) => assert_eq!(same, queue.metadata),
            (Action::Create(other), outcome) => {
                assert_ne!(other, queue.metadata);
                assert_eq!(outcome, refusal(Refusal::QueueExists));
            }
            (Action::Delete(_), Kind::Done(Nothing {})) => drop(self.queues.remove(name)),
            (Action::SetMetadata(metadata), Kind::Done(_)) => queue.metadata = metadata,
            (Action::Clear(_), Kind::Done(_)) => queue.messages.clear(),
            (Action::Send(send), Kind::Sent(sent)) => {
                assert_eq!(send.messages.len(), sent.messages.len());
                for (new, actual) in send.messages.into_iter().zip(sent.messages) {
                    assert!(self.ids.insert(id_to_u128(actual.id.unwrap())));
                    let mut message = Message {
                        id: actual.id,
                        sequence: actual.sequence,
                        enqueued_ms: now_ms,
                        expires_ms: new.ttl_ms.map(|ttl_ms| now_ms + ttl_ms),
                        visible_ms: now_ms + new.delay_ms,
                        body: new.body,
                        status: Status::Delayed.into(),
                        ..Message::default()
                    };
                    renew(&mut message, &actual);
                    assert_eq!(visible(&actual), without_body(&message));
                    queue.messages.push(message);
                }
            }
            (Action::Receive(wanted), Kind::Received(received)) => {
                let (mut actuals, mut bytes) = (received.messages.iter(), 0);
                for message in queue.ready(now_ms).take(wanted.max_messages as usize) {
                    let actual = actuals.next().expect("a ready message was not received");
                    message.deliveries += 1;
                    message.set_status(Status::Leased);
                    message.visible_ms = now_ms + wanted.lease_ms;
                    renew(message, actual);
                    assert_eq!(visible(actual), visible(message));
                    bytes += message.body.len();
                    if bytes >= wanted.max_bytes as usize {
                        break;
                    }
                }
                assert_eq!(actuals.next(), None);
                assert_eq!(received.more, queue.ready(now_ms).next().is_some());
            }
            (Action::Complete(complete), Kind::Completed(completed)) => {
                let remove =
                    |claim| queue.position(claim).map(|at| queue.messages.remove(at)).is_some();
                assert_eq!(completed.held, complete.claims.iter().map(remove).collect::<Vec<_>>());
            }
            (Action::Update(update), Kind::Updated(updated)) => {
                assert_eq!(update.changes.len(), updated.renewals.len());
                for (change, renewal) in update.changes.into_iter().zip(updated.renewals) {
                    let position = queue.position(&change.claim.unwrap());
                    assert_eq!(position.is_some(), renewal.message.is_some());
                    let Some((at, actual)) = position.zip(renewal.message) else { continue };
                    let message = &mut queue.messages[at];
                    message.visible_ms = now_ms + change.hide_ms;
                    let intent = change.intent();
                    let is_held = message.deliveries > 0 && intent != Intent::Abandon;
                    message.set_status(if is_held { Status::Leased } else { Status::Delayed });
                    message.body = change.body.unwrap_or(message.body.clone());
                    if intent == Intent::Renew {
                        assert_eq!(actual.secret, message.secret);
                    } else {
                        renew(message, &actual);
                    }
                    assert_eq!(visible(&actual), without_body(message));
                }
            }
            mismatch => panic!("{mismatch:?}"),
        }
    }
}
