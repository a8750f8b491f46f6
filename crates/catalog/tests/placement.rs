//! Every tier's rule holds on random topologies, or the account is refused.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message as _;
use zoneq_catalog::{Catalog, View, found};
use zoneq_machine::{Key, Machine, Rows};
use zoneq_proto::catalog::command::Kind;
use zoneq_proto::catalog::{
    Command, CreateAccount, Join, Node, Redundancy, Reply, StartPartition, reply,
};

#[derive(Default)]
struct Memory(BTreeMap<Key, Bytes>);

impl Rows for Memory {
    fn get(&self, key: Key) -> Option<Bytes> {
        self.0.get(&key).cloned()
    }

    fn scan(&self, from: Key, limit: usize) -> Vec<(Key, Bytes)> {
        self.0
            .range(from..from.end_of_table())
            .take(limit)
            .map(|(&key, row)| (key, row.clone()))
            .collect()
    }

    fn insert(&mut self, key: Key, value: Bytes) {
        assert_eq!(self.0.insert(key, value), None);
    }

    fn put(&mut self, key: Key, value: Bytes) {
        self.0.insert(key, value);
    }

    fn delete(&mut self, key: Key) {
        self.0.remove(&key);
    }

    fn drop_owner(&mut self, owner: u64) {
        self.0.retain(|key, _| key.owner() != owner);
    }
}

/// Sends the command twice, each time to a catalog fresh from its rows. Returns whether it was
/// taken.
fn run(rows: &mut Memory, kind: Kind) -> bool {
    let entry = Bytes::from(Command { version: 1, kind: Some(kind) }.encode_to_vec());
    let mut apply = || Catalog::load(rows).unwrap().apply(rows, entry.clone(), true).unwrap();
    let first = apply();
    assert_eq!(apply(), first);
    matches!(first, Reply { kind: Some(reply::Kind::Revision(_)) })
}

fn view(rows: &Memory) -> View {
    let mut view = View::default();
    Catalog::load(rows)
        .unwrap()
        .changes_after(0)
        .records
        .into_iter()
        .for_each(|record| view.learn(record));
    view
}

fn holds(tier: Redundancy, nodes: &[&Node]) -> bool {
    let distinct =
        |part: fn(&Node) -> String| nodes.iter().map(|it| part(it)).collect::<BTreeSet<_>>().len();
    let shape = (
        nodes.len(),
        distinct(|it| it.id.to_string()),
        distinct(|it| it.region.clone()),
        distinct(|it| it.zone.clone()),
    );
    shape
        == match tier {
            Redundancy::Zrs => (3, 3, 1, 3),
            Redundancy::Lrs => (3, 3, 1, 1),
            _ => (1, 1, 1, 1),
        }
}

fn is_possible(tier: Redundancy, nodes: &[Node]) -> bool {
    let triples = nodes
        .iter()
        .flat_map(|a| nodes.iter().flat_map(move |b| nodes.iter().map(move |c| [a, b, c])));
    tier == Redundancy::None || { triples }.any(|triple| holds(tier, &triple))
}

fn check(places: Vec<(String, String)>) {
    let node = |(id, (region, zone))| Node { id, region, zone, ..Node::default() };
    let nodes: Vec<_> = (1..).zip(places).map(node).collect();
    let mut rows = Memory::default();
    assert!(run(
        &mut rows,
        Kind::Join(Join { charter: Some(found(9, nodes.clone())), node: None })
    ));
    let mut replica_ids: BTreeSet<_> =
        view(&rows).catalog().unwrap().founders.iter().copied().collect();
    let nodes_of = |rows: &Memory, account, partition| -> Vec<&Node> {
        let placement = view(rows).placement(account, partition).unwrap().clone();
        placement.replicas.iter().map(|replica| &nodes[replica.node as usize - 1]).collect()
    };
    assert_eq!(
        holds(Redundancy::Zrs, &nodes_of(&rows, 0, 0)),
        is_possible(Redundancy::Zrs, &nodes)
    );

    for tier in [Redundancy::Zrs, Redundancy::Lrs, Redundancy::None] {
        let name = format!("tier{}", tier as i32);
        let create = CreateAccount {
            name: name.clone(),
            redundancy: tier.into(),
            partitions: 6,
            ..Default::default()
        };
        assert_eq!(run(&mut rows, Kind::CreateAccount(create)), is_possible(tier, &nodes));
        let Some(account) = view(&rows).account(&name).map(|it| it.account.id) else { continue };
        for partition in 0..6 {
            assert!(run(
                &mut rows,
                Kind::StartPartition(StartPartition { account, partition, avoid: vec![1] })
            ));
            assert!(holds(tier, &nodes_of(&rows, account, partition)));
            let founders = view(&rows).placement(account, partition).unwrap().founders.clone();
            assert!(founders.into_iter().all(|id| replica_ids.insert(id)));
        }
        assert!(!run(
            &mut rows,
            Kind::StartPartition(StartPartition { account, partition: 6, avoid: vec![] })
        ));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_tier_holds_or_is_refused(places in vec(("[rs]", "[a-d]"), 1..14)) {
        check(places);
    }
}
