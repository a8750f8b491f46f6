//! The queue state machine over the real store, against a naive model.

mod model;
mod replica;
mod scenarios;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zoneq_proto::queue::command::Action;
use zoneq_proto::queue::{
    Browse, Change, Claim, Complete, List, Metadata, NewMessage, Nothing, Pair, Probe, Receive,
    Refusal, Send, Update, answer, outcome, query,
};
use zoneq_queue::claim_by_id;

use crate::model::{Model, status_at, visible};
use crate::replica::Replica;

const QUEUES: [&str; 2] = ["jobs", "mail"];

#[derive(Clone, Debug)]
enum Event {
    Batch { commands: Vec<(&'static str, Action)>, sent_twice: bool },
    Wait(u64),
    Look,
    Checkpoint,
    Crash,
}

fn action() -> impl Strategy<Value = Action> {
    let body = || vec(any::<u8>(), 0..12).prop_map(bytes::Bytes::from);
    let hide_ms = || prop_oneof![3 => Just(0), 2 => 1..60_u64];
    let ttl_ms = prop_oneof![Just(None), Just(Some(150)), (1..300_u64).prop_map(Some)];
    let new = (body(), hide_ms(), ttl_ms).prop_map(|(body, delay_ms, ttl_ms)| NewMessage {
        body,
        delay_ms,
        ttl_ms,
    });
    // The sequence number stands for how many claims ago it was given out.
    let claim = || {
        (0..12_u64, prop::bool::weighted(0.1)).prop_map(|(sequence, by_id)| Claim {
            sequence,
            by_id,
            ..Claim::default()
        })
    };
    let change = (claim(), hide_ms(), option::of(body()), 0..3);
    let change = change.prop_map(|(claim, hide_ms, body, intent)| Change {
        claim: Some(claim),
        hide_ms,
        body,
        intent,
        keeps_properties: false,
    });
    let pair = "[ab]".prop_map(|name| Pair { name, value: "v".into() });
    let metadata = vec(pair, 0..2).prop_map(|pairs| Metadata { pairs });
    prop_oneof![
        12 => metadata.clone().prop_map(Action::Create),
        1 => Just(Action::Delete(Nothing {})),
        1 => Just(Action::Clear(Nothing {})),
        2 => metadata.prop_map(Action::SetMetadata),
        40 => vec(new, 1..6).prop_map(|messages| Action::Send(Send { messages })),
        30 => (1..6_u32, 1..60_u32, 1..60_u64).prop_map(|(max_messages, max_bytes, lease_ms)| {
            Action::Receive(Receive { max_messages, max_bytes, lease_ms })
        }),
        30 => vec(claim(), 1..6).prop_map(|claims| Action::Complete(Complete { claims })),
        20 => vec(change, 1..3).prop_map(|changes| Action::Update(Update { changes })),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    let commands = vec((prop::sample::select(&QUEUES[..]), action()), 1..4);
    prop_oneof![
        50 => (commands, prop::bool::weighted(0.1))
            .prop_map(|(commands, sent_twice)| Event::Batch { commands, sent_twice }),
        25 => (1..25_u64).prop_map(Event::Wait),
        15 => Just(Event::Look),
        4 => Just(Event::Checkpoint),
        1 => Just(Event::Crash),
    ]
}

fn fill_in_claims(action: &mut Action, given_out: &[Claim]) {
    let fill = |claim: &mut Claim| {
        if let Some(&earlier) = given_out.iter().rev().nth(claim.sequence as usize) {
            *claim = if claim.by_id { claim_by_id(earlier.id.unwrap()) } else { earlier };
        }
    };
    match action {
        Action::Complete(complete) => complete.claims.iter_mut().for_each(fill),
        Action::Update(update) => {
            update.changes.iter_mut().flat_map(|it| &mut it.claim).for_each(fill)
        }
        _ => {}
    }
}

fn compare(replica: &mut Replica, model: &mut Model) {
    let now_ms = replica.now_ms;
    for name in QUEUES {
        let described = replica.query(name, query::Kind::Describe(Nothing {}));
        let Some(queue) = model.queues.get_mut(name) else {
            assert_eq!(described, answer::Kind::Refusal(Refusal::QueueNotFound.into()));
            continue;
        };
        assert_eq!(described, answer::Kind::Description(queue.describe(now_ms)));
        let ready: Vec<_> = queue.ready(now_ms).map(|message| visible(message)).collect();
        let answer::Kind::Peeked(peeked) = replica.query(name, query::Kind::Peek(4096)) else {
            panic!()
        };
        assert!(peeked.messages.iter().all(|message| message.secret == 0));
        assert_eq!(peeked.messages.iter().map(visible).collect::<Vec<_>>(), ready);
        let all = Browse { from_sequence: 0, max_messages: 4096, max_bytes: u32::MAX };
        let answer::Kind::Peeked(browsed) = replica.query(name, query::Kind::Browse(all)) else {
            panic!()
        };
        let expected =
            queue.messages.iter().map(|message| (visible(message), status_at(message, now_ms)));
        assert!(
            browsed
                .messages
                .iter()
                .map(|message| (visible(message), message.status()))
                .eq(expected)
        );
        let probed = replica.query(name, query::Kind::Probe(Probe::default()));
        assert_eq!(probed, answer::Kind::HasReady(!ready.is_empty()));
    }
    let all = query::Kind::List(List { limit: 10, ..List::default() });
    let answer::Kind::Listing(listing) = replica.query("", all) else { panic!() };
    assert!(listing.queues.iter().map(|queue| &queue.name).eq(model.queues.keys()));
}

fn check(events: Vec<Event>, buffer_bytes: usize) {
    let (mut replica, mut model) = (Replica::new(buffer_bytes), Model::default());
    for event in events {
        match event {
            Event::Batch { mut commands, sent_twice } => {
                commands.iter_mut().for_each(|(_, action)| fill_in_claims(action, &model.claims));
                let batch = replica.batch(commands.clone());
                let outcomes = replica.submit(batch.clone());
                if sent_twice {
                    let repeated = replica.submit(batch);
                    // The repeat leaves out received messages that the batch went on to destroy.
                    let destroys =
                        |(_, it): &(_, _)| matches!(it, Action::Clear(_) | Action::Delete(_));
                    assert!(repeated == outcomes || commands.iter().any(destroys));
                }
                assert_eq!(outcomes.len(), commands.len());
                for ((queue, action), outcome) in commands.into_iter().zip(outcomes) {
                    model.follow(queue, action, outcome, replica.now_ms);
                }
            }
            Event::Wait(duration_ms) => {
                replica.now_ms += duration_ms;
                model.expire(replica.now_ms);
            }
            Event::Look => compare(&mut replica, &mut model),
            Event::Checkpoint => replica.checkpoint(),
            Event::Crash => replica.crash(),
        }
    }
    compare(&mut replica, &mut model);
    check_that_nothing_leaks(replica, &model);
}

fn check_that_nothing_leaks(mut replica: Replica, model: &Model) {
    replica.now_ms += 1000;
    for name in model.queues.keys() {
        let everything = Receive { max_messages: 4096, max_bytes: u32::MAX, lease_ms: 1 };
        let outcome::Kind::Received(left) = replica.run(name, Action::Receive(everything)) else {
            panic!()
        };
        let claims =
            left.messages.iter().map(|it| zoneq_queue::Receipt::of(it).claim(None)).collect();
        replica.run(name, Action::Complete(Complete { claims }));
    }
    replica.run("none", Action::Clear(Nothing {}));
    assert_eq!(replica.machine.next_due(), None);
    // The applied index, the partition, the session and its last outcomes; and each queue and its
    // metadata.
    assert_eq!(replica.stored_rows(), 4 + 2 * model.queues.len());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: std::env::var("PROPTEST_CASES").map_or(96, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_machine_agrees_with_the_model(
        events in vec(event(), 1..300),
        buffer_bytes in prop::sample::select(&[8 << 10, 64 << 20][..]),
    ) {
        check(events, buffer_bytes);
    }
}
