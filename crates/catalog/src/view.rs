use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use zoneq_machine::Key;
use zoneq_proto::catalog::record::Kind;
use zoneq_proto::catalog::{Account, Charter, GroupId, Node, Placement, Record};

use crate::ring::Ring;

/// The catalog's records, indexed. Its state machine and every router each keep one.
#[derive(Default)]
pub struct View {
    nodes: BTreeMap<u64, Node>,
    accounts: BTreeMap<String, Arc<AccountView>>,
    account_names: HashMap<u64, String>,
    /// By account and partition.
    placements: BTreeMap<(u64, u32), Arc<Placement>>,
    loads: HashMap<u64, Load>,
    /// The latest record of each thing, by revision.
    records: BTreeMap<u64, Record>,
    revisions: BTreeMap<Key, u64>,
}

/// What has been placed on a node.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub replicas: u32,
    /// Replicas that are meant to lead.
    pub leaders: u32,
}

pub struct AccountView {
    pub account: Account,
    ring: OnceLock<Ring>,
}

impl AccountView {
    pub fn partition_of(&self, root_name: &str) -> u32 {
        self.ring.get_or_init(|| Ring::new(self.account.partitions)).partition_of(root_name)
    }

    pub fn group(&self, partition: u32) -> GroupId {
        GroupId { account: self.account.id, partition, epoch: self.account.epoch }
    }
}

/// The row that holds a thing's record.
pub(crate) fn key_of(kind: &Kind) -> Key {
    let key = |class: u64, id, partition: u32| {
        Key::new(Key::ROOT, 2, id, class << 32 | u64::from(partition))
    };
    match kind {
        Kind::Node(node) => key(1, node.id, 0),
        Kind::Account(account) => key(2, account.id, 0),
        Kind::Placement(placed) => key(3, placed.group_id().account, placed.group_id().partition),
    }
}

pub(crate) fn charter_contents(charter: &Charter) -> impl Iterator<Item = Kind> {
    let nodes = charter.nodes.iter().cloned().map(Kind::Node);
    nodes.chain(charter.catalog.clone().map(Kind::Placement))
}

impl View {
    /// Knows enough to find the catalog, which supplies the rest.
    pub fn from_charter(charter: &Charter) -> Self {
        let mut view = Self::default();
        charter_contents(charter).for_each(|kind| view.index(kind));
        view
    }

    /// Takes in a record, unless a later one of the same thing is here already.
    pub fn learn(&mut self, record: Record) {
        let Some(kind) = record.kind.clone() else { return };
        let known = self.revisions.entry(key_of(&kind)).or_default();
        if *known < record.revision {
            self.records.remove(&std::mem::replace(known, record.revision));
            self.records.insert(record.revision, record);
            self.index(kind);
        }
    }

    fn index(&mut self, kind: Kind) {
        match kind {
            Kind::Node(node) => drop(self.nodes.insert(node.id, node)),
            Kind::Account(account) => {
                self.account_names.insert(account.id, account.name.clone());
                let name = account.name.clone();
                self.accounts
                    .insert(name, Arc::new(AccountView { account, ring: OnceLock::new() }));
            }
            Kind::Placement(placement) => {
                let GroupId { account, partition, .. } = placement.group_id();
                self.count(&placement, 1);
                if let Some(old) = self.placements.insert((account, partition), placement.into()) {
                    self.count(&old, -1);
                }
            }
        }
    }

    fn count(&mut self, placement: &Placement, change: i32) {
        for replica in &placement.replicas {
            let load = self.loads.entry(replica.node).or_default();
            load.replicas = load.replicas.saturating_add_signed(change);
            if placement.founders.first() == Some(&replica.id) {
                load.leaders = load.leaders.saturating_add_signed(change);
            }
        }
    }

    pub fn revision(&self) -> u64 {
        self.records.last_key_value().map_or(0, |(&revision, _)| revision)
    }

    /// Oldest first.
    pub fn changes_after(&self, revision: u64) -> impl Iterator<Item = &Record> {
        self.records.range(revision.saturating_add(1)..).map(|(_, record)| record)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn node(&self, id: u64) -> Option<&Node> {
        self.nodes.get(&id)
    }

    pub fn load(&self, node: u64) -> Load {
        self.loads.get(&node).copied().unwrap_or_default()
    }

    /// In name order.
    pub fn accounts(&self) -> impl Iterator<Item = &Arc<AccountView>> {
        self.accounts.values()
    }

    pub fn account(&self, name: &str) -> Option<&Arc<AccountView>> {
        self.accounts.get(name)
    }

    pub(crate) fn account_by_id(&self, id: u64) -> Option<&Arc<AccountView>> {
        self.account(self.account_names.get(&id)?)
    }

    /// Absent until the partition's first queue is created.
    pub fn placement(&self, account: u64, partition: u32) -> Option<&Arc<Placement>> {
        self.placements.get(&(account, partition))
    }

    pub fn catalog(&self) -> Option<&Arc<Placement>> {
        self.placement(0, 0)
    }
}
