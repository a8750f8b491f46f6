//! What the model's small cases cannot reach.

use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Batch, Counts, Metadata, NewMessage, Nothing, Receive, Send, answer, outcome, proposal, query,
    reply,
};
use zoneq_queue::SESSION_IDLE_MS;

use crate::replica::Replica;

fn with_queue() -> Replica {
    let mut replica = Replica::new(64 << 20);
    replica.run("jobs", Action::Create(Metadata::default()));
    replica
}

fn send(count: usize, body: &'static str, delay_ms: u64, ttl_ms: Option<u64>) -> Action {
    Action::Send(Send { messages: vec![NewMessage { body: body.into(), delay_ms, ttl_ms }; count] })
}

fn counts(replica: &mut Replica) -> Counts {
    let described = replica.query("jobs", query::Kind::Describe(Nothing {}));
    let answer::Kind::Description(description) = described else { panic!() };
    description.counts.unwrap()
}

#[test]
fn a_mass_of_timers_is_spread_over_entries() {
    let mut replica = with_queue();
    replica.run("jobs", send(10_000, "", 50, None));
    replica.run("mail", Action::Create(Metadata::default()));
    replica.run("mail", send(1, "", 51, None));
    replica.now_ms += 51;
    replica.tick();
    assert_eq!(replica.machine.seems_ready("mail"), Some(true), "the neighbour had to wait");
    assert!(replica.machine.next_due().is_some());
    assert_eq!(counts(&mut replica), Counts { ready: 10_000, ..Counts::default() });
}

#[test]
fn expired_messages_are_never_received_however_many_wait_to_be_cleared() {
    for live in [0, 1] {
        let mut replica = with_queue();
        replica.run("jobs", send(9000, "expired", 0, Some(10)));
        replica.run("jobs", send(live, "live", 0, None));
        replica.checkpoint();
        replica.now_ms += 10;
        let mut bodies = Vec::new();
        loop {
            let wanted = Receive { max_messages: 4096, max_bytes: u32::MAX, lease_ms: 1000 };
            let outcome::Kind::Received(taken) = replica.run("jobs", Action::Receive(wanted))
            else {
                panic!()
            };
            bodies.extend(taken.messages.into_iter().map(|message| message.body));
            if !taken.more {
                break;
            }
        }
        assert_eq!(bodies, vec!["live"; live]);
        assert_eq!(counts(&mut replica).messages(), live as u64);
    }
}

#[test]
fn one_batchs_receives_fit_in_one_reply() {
    let mut replica = with_queue();
    replica.run("jobs", send(70, "x".repeat(1 << 20).leak(), 0, None));
    let one = Action::Receive(Receive { max_messages: 1, max_bytes: 1, lease_ms: 1000 });
    let batch = replica.batch(vec![("jobs", one); 70]);
    let taken = replica.submit(batch).into_iter().map(|outcome| match outcome {
        outcome::Kind::Received(taken) if taken.more => taken.messages.len(),
        other => panic!("{other:?}"),
    });
    assert_eq!(taken.sum::<usize>(), 32);
}

#[test]
fn time_never_runs_backwards() {
    let mut replica = with_queue();
    let latest_ms = replica.now_ms;
    replica.now_ms -= 600_000;
    let outcome::Kind::Sent(sent) = replica.run("jobs", send(1, "", 0, None)) else { panic!() };
    assert_eq!(sent.messages[0].enqueued_ms, latest_ms);
}

#[test]
fn batches_apply_once_and_in_order_across_a_crash() {
    let mut replica = with_queue();
    let first = replica.batch(vec![("jobs", send(1, "", 0, None))]);
    let second = Batch {
        answered_below: first.number,
        ..replica.batch(vec![("jobs", send(1, "", 0, None))])
    };
    let out_of_order = reply::Kind::OutOfOrder(Nothing {});
    assert_eq!(replica.propose(proposal::Kind::Batch(second.clone())), out_of_order);
    let outcomes = [replica.submit(first.clone()), replica.submit(second.clone())];
    replica.checkpoint();
    replica.crash();
    assert_eq!([replica.submit(first.clone()), replica.submit(second)], outcomes);
    replica.run("jobs", send(0, "", 0, None));
    assert_eq!(replica.propose(proposal::Kind::Batch(first)), out_of_order);
    assert_eq!(counts(&mut replica).ready, 2);
}

#[test]
fn an_idle_session_ends_and_is_refused_from_then_on() {
    let mut replica = with_queue();
    let late = replica.batch(vec![("jobs", send(1, "", 0, None))]);
    let rows = replica.stored_rows();
    replica.now_ms += SESSION_IDLE_MS;
    replica.open_session();
    assert_eq!(
        replica.propose(proposal::Kind::Batch(late)),
        reply::Kind::SessionExpired(Nothing {})
    );
    assert_eq!((counts(&mut replica).ready, replica.stored_rows()), (0, rows - 1));
}
