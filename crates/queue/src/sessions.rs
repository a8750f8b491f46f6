//! Routers' sessions, which make it safe to send a batch again.

use std::collections::BTreeMap;

use prost::Message as _;
use zoneq_machine::{Rows, decode_row};
use zoneq_proto::queue::reply::Kind;
use zoneq_proto::queue::{
    Batch, Command, Commands, Nothing, Outcome, Outcomes, SessionRow, outcome,
};

use crate::queue::attach_bodies;
use crate::step::Step;
use crate::tables;

/// A session unused for this long may be ended. It is far longer than any router retries.
pub const SESSION_IDLE_MS: u64 = 10 * 60 * 1000;

/// More than one, so that ending keeps ahead of opening.
const ENDED_PER_OPENING: usize = 16;

/// A batch's receives take nothing more after this much, so that its reply fits in one peer call.
const REPLY_BYTES: u64 = 32 << 20;

pub struct Sessions(BTreeMap<u64, SessionRow>);

impl Sessions {
    pub fn load(rows: &dyn Rows) -> Self {
        let stored = rows.scan(tables::session(0), usize::MAX).into_iter();
        Self(stored.map(|(key, value)| (key.major, decode_row(value))).collect())
    }

    /// Opening is also when idle sessions end, so that an idle partition writes nothing.
    pub fn open(&mut self, step: &mut Step) -> u64 {
        let now_ms = step.now_ms;
        let idle = self.0.extract_if(.., |_, session| now_ms - session.used_ms >= SESSION_IDLE_MS);
        for (id, mut session) in idle.take(ENDED_PER_OPENING) {
            forget_outcomes(step.rows, id, &mut session, u64::MAX);
            step.rows.delete(tables::session(id));
        }
        let (id, session) = (step.new_id(), SessionRow { used_ms: now_ms, ..Default::default() });
        step.rows.store_new(tables::session(id), &session);
        self.0.insert(id, session);
        id
    }

    /// Runs a batch if it is the session's next, or repeats its outcomes if it has run before.
    pub fn run_once(
        &mut self,
        step: &mut Step,
        batch: Batch,
        mut execute: impl FnMut(&mut Step, Command) -> Outcome,
    ) -> Kind {
        let Some(session) = self.0.get_mut(&batch.session) else {
            return Kind::SessionExpired(Nothing {});
        };
        let key = tables::outcomes(batch.session, batch.number);
        if batch.number != session.next_number {
            let Some(mut kept) = step.rows.load::<Outcomes>(key) else {
                return Kind::OutOfOrder(Nothing {});
            };
            kept.outcomes.iter_mut().for_each(|outcome| attach_received_bodies(step, outcome));
            return Kind::Outcomes(kept);
        }
        let Ok(Commands { commands }) = Commands::decode(batch.commands) else {
            return Kind::Malformed(Nothing {});
        };
        step.reply_bytes_left = REPLY_BYTES;
        // An encoded `Outcomes`, which gets each outcome before its bodies are attached.
        let mut kept = Vec::with_capacity(commands.len() * 64);
        let run = |command| {
            let mut outcome = execute(step, command);
            prost::encoding::message::encode(1, &outcome, &mut kept);
            attach_received_bodies(step, &mut outcome);
            outcome
        };
        let outcomes = Outcomes { outcomes: commands.into_iter().map(run).collect() };
        forget_outcomes(step.rows, batch.session, session, batch.answered_below);
        step.rows.insert(key, kept.into());
        session.next_number += 1;
        session.used_ms = step.now_ms;
        step.rows.store(tables::session(batch.session), session);
        Kind::Outcomes(outcomes)
    }
}

fn attach_received_bodies(step: &Step, outcome: &mut Outcome) {
    if step.awaited
        && let Some(outcome::Kind::Received(received)) = &mut outcome.kind
    {
        attach_bodies(step.rows, received.shelf, &mut received.messages);
    }
}

fn forget_outcomes(rows: &mut dyn Rows, id: u64, session: &mut SessionRow, below: u64) {
    while session.answered_below < below.min(session.next_number) {
        rows.delete(tables::outcomes(id, session.answered_below));
        session.answered_below += 1;
    }
}
