//! Chooses nodes so that a redundancy tier holds.

use std::collections::{BTreeMap, BTreeSet};

use zoneq_proto::catalog::{Account, Charter, GroupId, Node, Placement, Redundancy, Replica};

use crate::View;

const VOTERS: usize = 3;

/// The epoch that everything starts in. `region` is the number that the catalog gave it.
pub fn first_epoch(region: usize) -> u32 {
    1 << 8 | region as u32
}

/// Names a new cluster and places its catalog, over as many zones of one region as it can.
pub fn found(cluster: u64, mut nodes: Vec<Node>) -> Charter {
    nodes.sort_by_key(|node| node.id);
    let in_region = |region: &str| nodes.iter().filter(|node| node.region == region).collect();
    let regions: BTreeSet<_> = nodes.iter().map(|node| node.region.as_str()).collect();
    // Reversed, because the last of equals wins.
    let mut chosen: Vec<&Node> = (regions.into_iter().rev().map(in_region))
        .max_by_key(|nodes: &Vec<&Node>| (zones(nodes).len().min(VOTERS), nodes.len().min(VOTERS)))
        .unwrap_or_default();
    let mut seen = BTreeSet::new();
    chosen.sort_by_cached_key(|node| !seen.insert(&node.zone));
    // Two voters would stop when either did, which is worse than one.
    chosen.truncate(if chosen.len() < VOTERS { 1 } else { VOTERS });
    let group = GroupId { account: 0, partition: 0, epoch: first_epoch(0) };
    let catalog = Some(founding_placement(group, &chosen, &mut 0));
    Charter { cluster, catalog, nodes }
}

pub fn founding_placement(group: GroupId, nodes: &[&Node], last_replica: &mut u64) -> Placement {
    let replica = |node: &&Node| {
        *last_replica += 1;
        Replica { id: *last_replica, node: node.id }
    };
    let replicas: Vec<_> = nodes.iter().map(replica).collect();
    let founders = replicas.iter().map(|replica| replica.id).collect();
    Placement { group: Some(group), replicas, founders }
}

fn zones<'a>(nodes: &[&'a Node]) -> BTreeMap<&'a str, Vec<&'a Node>> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|&node| zones.entry(node.zone.as_str()).or_default().push(node));
    zones
}

/// The region and zone for a new account, or why the tier cannot be given.
pub fn home(view: &View, tier: Redundancy, region: &str) -> Result<(String, String), String> {
    let regions: BTreeSet<_> = view.nodes().map(|node| node.region.as_str()).collect();
    if !region.is_empty() && !regions.contains(region) {
        let known = Vec::from_iter(regions).join(", ");
        return Err(format!("no node is in region `{region}`; the cluster's regions are {known}"));
    }
    let mut reasons = Vec::new();
    for candidate in regions.into_iter().filter(|&name| region.is_empty() || name == region) {
        match zone_in(view, tier, candidate) {
            Ok(zone) => return Ok((candidate.to_owned(), zone.to_owned())),
            Err(reason) => reasons.push(reason),
        }
    }
    Err(reasons.join("; "))
}

/// Empty for a tier that spans zones.
fn zone_in<'a>(view: &'a View, tier: Redundancy, region: &str) -> Result<&'a str, String> {
    let zones = zones(&view.nodes().filter(|node| node.region == region).collect::<Vec<_>>());
    if tier == Redundancy::Zrs {
        return if zones.len() >= VOTERS {
            Ok("")
        } else {
            Err(format!(
                "`zrs` takes {VOTERS} zones and region `{region}` has {}: add a node in another \
                 zone, or choose another tier",
                zones.len()
            ))
        };
    }
    let mean_load = |nodes: &[&Node]| {
        nodes.iter().map(|node| view.load(node.id).replicas as usize).sum::<usize>() / nodes.len()
    };
    let large_enough = zones.iter().filter(|(_, nodes)| nodes.len() >= voters(tier));
    large_enough.min_by_key(|(_, nodes)| mean_load(nodes)).map(|(&zone, _)| zone).ok_or_else(|| {
        format!(
            "`lrs` takes {VOTERS} nodes in one zone and the largest zone of region `{region}` has \
             {}: add nodes to a zone, or choose another tier",
            zones.values().map(Vec::len).max().unwrap_or(0)
        )
    })
}

fn voters(tier: Redundancy) -> usize {
    if tier == Redundancy::None { 1 } else { VOTERS }
}

/// The least loaded nodes that give the account its tier. The first should lead.
pub fn choose<'a>(view: &'a View, account: &Account, avoid: &[u64]) -> Option<Vec<&'a Node>> {
    let at_home = |node: &&Node| {
        node.region == account.region && (account.zone.is_empty() || node.zone == account.zone)
    };
    let mut nodes: Vec<_> = view.nodes().filter(at_home).collect();
    nodes.sort_by_key(|node| (avoid.contains(&node.id), view.load(node.id).replicas));
    if account.redundancy() == Redundancy::Zrs {
        let mut used = BTreeSet::new();
        nodes.retain(|node| used.insert(&node.zone));
    }
    let mut chosen = nodes.get(..voters(account.redundancy()))?.to_vec();
    chosen.sort_by_key(|node| (avoid.contains(&node.id), view.load(node.id).leaders));
    Some(chosen)
}
