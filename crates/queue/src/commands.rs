use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::outcome::Kind;
use zoneq_proto::queue::{
    Command, Completed, Messages, Metadata, Nothing, Outcome, Refusal, Renewal, Updated,
};

use crate::queues::Queues;
use crate::step::Step;
use crate::tables;

pub fn execute(queues: &mut Queues, step: &mut Step, command: Command) -> Outcome {
    let kind = try_execute(queues, step, command).unwrap_or_else(|why| Kind::Refusal(why.into()));
    Outcome { kind: Some(kind) }
}

fn try_execute(queues: &mut Queues, step: &mut Step, command: Command) -> Result<Kind, Refusal> {
    let action = command.action.ok_or(Refusal::Unknown)?;
    let Some((id, _)) = queues.find(&command.queue) else {
        let Action::Create(metadata) = action else { return Err(Refusal::QueueNotFound) };
        let id = queues.create(step, command.queue);
        step.rows.store_new(tables::metadata(id), &metadata);
        return Ok(Kind::Created(true));
    };
    let queue = queues.edit(id);
    Ok(match action {
        Action::Create(metadata) => {
            let existing = step.rows.load(tables::metadata(id)).unwrap_or_default();
            if comparable(&existing) != comparable(&metadata) {
                return Err(Refusal::QueueExists);
            }
            Kind::Created(false)
        }
        Action::Delete(_) => {
            queues.delete(step, id);
            Kind::Done(Nothing {})
        }
        Action::SetMetadata(metadata) => {
            step.rows.store(tables::metadata(id), &metadata);
            Kind::Done(Nothing {})
        }
        Action::Clear(_) => {
            queue.clear(step);
            Kind::Done(Nothing {})
        }
        Action::Send(send) => {
            let messages = send.messages.into_iter().map(|new| queue.send(step, new)).collect();
            Kind::Sent(Messages { messages, shelf: queue.shelf, more: false })
        }
        Action::Receive(wanted) => {
            let messages = queue.receive(step, &wanted);
            let more = queue.counts.ready > 0 || queue.has_timers_due(step.now_ms);
            Kind::Received(Messages { messages, shelf: queue.shelf, more })
        }
        Action::Complete(complete) => {
            let held = complete.claims.iter().map(|claim| queue.complete(step, claim)).collect();
            Kind::Completed(Completed { held })
        }
        Action::Update(update) => {
            let renew = |change| Renewal { message: queue.update(step, change) };
            Kind::Updated(Updated { renewals: update.changes.into_iter().map(renew).collect() })
        }
    })
}

/// Metadata names keep their case but compare without it, in any order.
fn comparable(metadata: &Metadata) -> Vec<(String, &[u8])> {
    let pairs = metadata.pairs.iter().map(|pair| (pair.name.to_ascii_lowercase(), &*pair.value));
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort();
    pairs
}
